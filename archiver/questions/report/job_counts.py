"""Which jobs a panel's figure counts, so that a page can link the figure to a list of those jobs."""

from archiver.questions.formatting import ENTITY_OF_FIELD
from archiver.questions.measures import Aggregate, Is, Metric
from archiver.questions.report.panel import Panel, Positive
from archiver.records.ledger import LEDGER

# The fields besides the filter's by which a list of finished jobs can be narrowed, each under its entity.
LISTED_BY = {
    ENTITY_OF_FIELD[field]: field
    for field in ("Cause", "Outcome", "Type", "Campaign", "WorkflowSystem", "WorkflowStep", "GpuModel")
}
# The sorts of job that the parameter `only` picks, each with its condition for finished jobs and for any other state.
SORTS: dict[str, dict[str, Is]] = {
    "GPU jobs": {
        "": Positive("Gpus"),
        **{state.lower(): Positive(f"{state}Gpus", or_field="Gpus") for state in ("Running", "Idle", "Held")},
    },
    "workflow nodes": {"": Is("WorkflowRole", ("node", "worker"))},
}
ANYWHERE = "anywhere"  # marks a count that, at a site, has the jobs that name no site too
_FAILED = {"failed": "1"}
_FINISHED = {Aggregate("count"): {}, Aggregate("sum", "Jobs"): {}, Aggregate("sum", "JobFailed"): _FAILED}
_STATES = {
    **{field: state.lower() for state in ("Running", "Idle", "Held") for field in (state, f"Total{state}Jobs")},
    "Pressure": "idle",
}


def jobs_counted(panel: Panel, value: Metric) -> dict[str, str] | None:
    """Return the parameters that list a value's jobs, within its row. None if it counts no jobs, or no list can."""
    if value.per or value.factor != 1:
        return None
    if panel.rows.searched_kind in ("jobs", LEDGER):
        which = _FINISHED.get(value.of)
    else:
        which = {"state": state} if panel.is_latest and (state := _STATES.get(value.of.field)) else None
    keys = [column.field for column in panel.by]
    if which is None or not all(key in ENTITY_OF_FIELD for key in keys):
        return None
    for condition in (*panel.rows.where, *value.where):
        if not isinstance(condition, Is) or condition.negated:
            return None
        if sort := _sort_with(condition):
            which = which | {"only": sort}
        elif condition == Is("JobFailed", (1,)):
            which = which | _FAILED
        elif len(condition.values) == 1 and condition.field in ENTITY_OF_FIELD:
            which = which | {ENTITY_OF_FIELD[condition.field]: str(condition.values[0])}
        elif condition != Is(condition.field) or condition.field not in keys:  # a row's own key is sure to exist
            return None
    return which


def _sort_with(condition: Is) -> str | None:
    def test(of: Is) -> tuple[object, ...]:
        return type(of), of.field, of.values

    return next((sort for sort, tests in SORTS.items() if test(condition) in map(test, tests.values())), None)
