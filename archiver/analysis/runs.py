"""Finding a workflow's run, with the DAGs nested in it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from archiver.analysis.selection import all_of, any_of, as_stored, documents, spellings, task_query, term, terms
from archiver.records.privacy import PrivacyRules
from archiver.store.connection import Connection
from archiver.store.searches import Json, groups

_CLUSTER = re.compile(r"(?:(?P<schedd>[^#]+)#)?(?P<cluster>[0-9]{1,18})(?:\.0(?:#[0-9]+)?)?")
_BATCH_OF_A_DAG = re.compile(r"([0-9]{1,18})\.0")
_TERMS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Run:
    id: str
    name: str
    system: str | None  # None for a task whose jobs belong to no workflow


def find_runs(connection: Connection, typed: str, scope: Json) -> list[Run]:
    """The runs that a run's id, a DAGMan job's id or a name may mean, tried in that order."""
    text, privacy = as_stored(typed), PrivacyRules(connection.config.privacy)
    if kinds := _kinds_of_job(connection, all_of(scope, terms("WorkflowRun", spellings(text, privacy)))):
        return _distinct(_run(kind) for kind in kinds)
    found = _CLUSTER.fullmatch(text)
    if found and (kinds := _kinds_of_job(connection, all_of(scope, _under_dagman(found)))):
        # A nested DAG's own job belongs to the parent's run, but what was asked for is the nested one.
        return _distinct(_run(kind, f"{kind['ScheddName']}#{int(found['cluster'])}") for kind in kinds)
    kinds = _kinds_of_job(connection, all_of(scope, task_query(text, privacy)))
    parents = _parents(kinds)
    return _distinct(_run(kind, _top(kind["WorkflowRun"], parents)) for kind in kinds)


def _under_dagman(found: re.Match[str]) -> Json:
    cluster = int(found["cluster"])
    own_job = all_of(term("ClusterId", cluster), term("WorkflowRole", "manager"))
    schedd = [term("ScheddName", found["schedd"])] if found["schedd"] else []
    return all_of(any_of(own_job, term("DAGManJobId", cluster)), *schedd)


def _kinds_of_job(connection: Connection, query: Json) -> list[Json]:
    fields = ["WorkflowRun", "Task", "WorkflowSystem", "WorkflowSubRun", "ScheddName", "JobBatchId"]
    keys = (bucket["key"] for bucket in groups(connection, "jobs", query, fields))
    return [key for key in keys if key["WorkflowRun"] or key["Task"]]


def _run(kind: Json, dag: str | None = None) -> Run:
    """`dag` is the run's id if it is plain DAGMan's. The other systems give nested DAGs one id themselves."""
    if not kind["WorkflowRun"]:
        return Run(kind["Task"], kind["Task"], None)
    identity = dag if dag and kind["WorkflowSystem"] == "DAGMan" else kind["WorkflowRun"]
    return Run(identity, kind["Task"] or identity, kind["WorkflowSystem"])


def _distinct(runs: Iterable[Run]) -> list[Run]:
    return list({run.id: run for run in runs}.values())


def _parents(kinds: list[Json]) -> dict[str, str]:
    """The DAG that each DAG is nested in: as its DAGMan job says or, while that still runs, its nodes' batch id."""
    batches = ((kind, _BATCH_OF_A_DAG.fullmatch(kind["JobBatchId"] or "")) for kind in kinds)
    guessed = {kind["WorkflowRun"]: f"{kind['ScheddName']}#{top[1]}" for kind, top in batches if top}
    return guessed | {kind["WorkflowSubRun"]: kind["WorkflowRun"] for kind in kinds if kind["WorkflowSubRun"]}


def _top(run: str, parents: dict[str, str]) -> str:
    seen = {run}
    while (parent := parents.get(run, run)) not in seen:
        seen.add(run := parent)
    return run


def jobs_of(connection: Connection, run: Run, scope: Json) -> Json:
    """The query for a run's jobs, at any depth."""
    if run.system is None:
        return all_of(scope, term("Task", run.id))
    if run.system != "DAGMan":
        return all_of(scope, term("WorkflowRun", run.id))
    known, newest = {run.id}, [run.id]
    while newest:
        managers = all_of(_in_runs(newest), term("WorkflowRole", "manager"))
        found = documents(connection, "jobs", managers, _source=["WorkflowSubRun"])
        newest = list({manager.get("WorkflowSubRun", run.id) for manager in found} - known)
        known.update(newest)
    # A nested DAG that is still running has no document yet, but its nodes inherit the top one's batch id.
    schedd, _, cluster = run.id.rpartition("#")
    inherited = all_of(term("ScheddName", schedd), term("JobBatchId", f"{cluster}.0"))
    return all_of(scope, any_of(_in_runs(sorted(known)), inherited))


def _in_runs(runs: list[str]) -> Json:
    starts = range(0, len(runs), _TERMS_AT_ONCE)
    return any_of(*(terms("WorkflowRun", runs[start : start + _TERMS_AT_ONCE]) for start in starts))
