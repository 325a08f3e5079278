"""Finding a workflow's run, with the DAGs nested in it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from archiver.questions.filters import decode_argument, matching, task_spellings
from archiver.questions.grouping import group_by
from archiver.records.privacy import PrivacyRules
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, any_of, between, term, terms, times_of
from archiver.store.searches import documents

_CLUSTER = re.compile(r"(?:(?P<schedd>[^#]+)#)?(?P<cluster>[0-9]{1,18})(?:\.0(?:#[0-9]+)?)?")
_BATCH_OF_A_DAG = re.compile(r"([0-9]{1,18})\.0")


@dataclass(frozen=True)
class WorkflowRun:
    id: str
    name: str
    system: str | None  # None for a task whose jobs belong to no workflow


def find_runs(archive: Archive, typed: str, scope: Json) -> list[WorkflowRun]:
    """The runs that a run's id, a DAGMan job's id or a name may mean, tried in that order."""
    text, privacy = decode_argument(typed), PrivacyRules(archive.config.privacy)
    if keys := _job_groups(archive, all_of(scope, terms("WorkflowRun", task_spellings(text, privacy)))):
        return _distinct(_run(group) for group in keys)
    found = _CLUSTER.fullmatch(text)
    if found and (keys := _job_groups(archive, all_of(scope, _under_dagman(found)))):
        # A nested DAG's own job belongs to the parent's run, but what was asked for is the nested one.
        return _distinct(_run(group, f"{group['ScheddName']}#{int(found['cluster'])}") for group in keys)
    keys = _job_groups(archive, all_of(scope, matching("task", [text], privacy)))
    parents = _parents(keys)
    return _distinct(_run(group, _top(group["WorkflowRun"], parents)) for group in keys)


def _under_dagman(found: re.Match[str]) -> Json:
    cluster = int(found["cluster"])
    own_job = all_of(term("ClusterId", cluster), term("WorkflowRole", "manager"))
    schedd = [term("ScheddName", found["schedd"])] if found["schedd"] else []
    return all_of(any_of(own_job, term("DAGManJobId", cluster)), *schedd)


def _job_groups(archive: Archive, query: Json) -> list[Json]:
    """The distinct combinations of the fields that tell runs apart."""
    fields = ["WorkflowRun", "Task", "WorkflowSystem", "WorkflowSubRun", "ScheddName", "JobBatchId"]
    keys = (dict(zip(fields, group.key, strict=True)) for group in group_by(archive, "jobs", query, fields))
    return [key for key in keys if key["WorkflowRun"] or key["Task"]]


def _run(group: Json, dag: str | None = None) -> WorkflowRun:
    """The run of a group of jobs. For plain DAGMan its id is `dag`; other systems give nested DAGs one id."""
    if not group["WorkflowRun"]:
        return WorkflowRun(group["Task"], group["Task"], None)
    identity = dag if dag and group["WorkflowSystem"] == "DAGMan" else group["WorkflowRun"]
    return WorkflowRun(identity, group["Task"] or identity, group["WorkflowSystem"])


def _distinct(runs: Iterable[WorkflowRun]) -> list[WorkflowRun]:
    return list({run.id: run for run in runs}.values())


def _parents(keys: list[Json]) -> dict[str, str]:
    """The DAG that each DAG is nested in: as its DAGMan job says or, while that still runs, its nodes' batch id."""
    batches = ((group, _BATCH_OF_A_DAG.fullmatch(group["JobBatchId"] or "")) for group in keys)
    guessed = {group["WorkflowRun"]: f"{group['ScheddName']}#{top[1]}" for group, top in batches if top}
    return guessed | {group["WorkflowSubRun"]: group["WorkflowRun"] for group in keys if group["WorkflowSubRun"]}


def _top(run: str, parents: dict[str, str]) -> str:
    seen = {run}
    while (parent := parents.get(run, run)) not in seen:
        seen.add(parent)
        run = parent
    return run


def jobs_of(archive: Archive, run: WorkflowRun, scope: Json) -> Json:
    """The query for a run's jobs, at any depth."""
    if run.system is None:
        return all_of(scope, term("Task", run.id))
    if run.system != "DAGMan":
        return all_of(scope, term("WorkflowRun", run.id))
    since_start = between(times_of(scope).since, None)  # a DAGMan job ends after its nodes, so perhaps after the range
    known, added = {run.id}, [run.id]
    while added:
        managers = all_of(terms("WorkflowRun", added), term("WorkflowRole", "manager"), since_start)
        found = documents(archive, "jobs", managers, _source=["WorkflowSubRun"])
        added = list({manager.get("WorkflowSubRun", run.id) for manager in found} - known)
        known.update(added)
    # A nested DAG that is still running has no document yet, but its nodes inherit the top one's batch id.
    schedd, _, cluster = run.id.rpartition("#")
    inherited = all_of(term("ScheddName", schedd), term("JobBatchId", f"{cluster}.0"))
    return all_of(scope, any_of(terms("WorkflowRun", sorted(known)), inherited))
