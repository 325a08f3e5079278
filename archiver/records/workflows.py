"""Common fields for the jobs of workflow systems. `job` holds known attributes, and `values` all, in lower case."""

import posixpath
import re
import shlex
from typing import Any

from archiver.records.derived import Values

_WORKER_PROGRAMS = {"vine_worker": "TaskVine", "work_queue_worker": "WorkQueue"}
_NEXTFLOW_TASK = re.compile(r"(.*)/([0-9a-f]{2}/[0-9a-f]{30})/?")
_NODE_NUMBER = re.compile(r"(?:[_.:-]?(?:ID)?\d{1,20}){1,8}$")
# Every attribute that is read here, for queries that ask for only some.
ATTRIBUTES = (
    *("Cmd", "Args", "Arguments", "Iwd", "TransferInput", "JobUniverse", "ClusterId", "JobBatchName"),
    *("DAGManJobId", "DAGNodeName", "DAGManNodeRetry", "CRAB_Workflow", "CRAB_ReqName", "CRAB_Id", "CRAB_Retry"),
    *("WMAgent_RequestName", "WMAgent_SubTaskName", "WMAgent_JobID", "bps_run", "bps_job_label", "bps_job_name"),
    *("pegasus_wf_uuid", "pegasus_root_wf_uuid", "pegasus_wf_name", "pegasus_wf_xformation", "pegasus_wf_dag_job_id"),
    "nextflow_process",
)


def add_workflow_fields(job: Values, values: Values, fields: dict[str, Any]) -> None:
    """Also sets `Task` and `SubTask`. Needs `ScheddName` in `fields`."""
    command = job.get("Cmd", "").rpartition("/")[2]
    schedd = fields["ScheddName"]
    # The systems that are built on DAGMan come before it.
    found = (
        _cms(job) or _pegasus(values) or _bps(values) or _by_command(job, values, command) or _dag(job, schedd, command)
    )
    if found:
        found.setdefault("WorkflowRole", "node")
        found.setdefault("WorkflowName", found["WorkflowRun"])
        found.setdefault("WorkflowRetry", job.get("DAGManNodeRetry"))
        if _is_dagman(job, command):
            found |= {"WorkflowRole": "manager", "WorkflowSubRun": f"{schedd}#{job.get('ClusterId')}"}
        for name, value in found.items():
            if value is not None and value != "":
                fields[name] = value
    if task := fields.get("WorkflowName") or job.get("JobBatchName") or command:
        fields["Task"] = task
    if "WorkflowStep" in fields:
        fields["SubTask"] = fields["WorkflowStep"]


def _is_dagman(job: Values, command: str) -> bool:
    return job.get("JobUniverse") == 7 and ("dag" in command or "DAG_NodesTotal" in job or "CRAB_ReqName" in job)


def _text(values: Values, name: str) -> str | None:
    return value if type(value := values.get(name)) is str else None


def _marks(system: str, run: str | None, step: str | None, node: str | None, **more: Any) -> dict[str, Any]:
    return {"WorkflowSystem": system, "WorkflowRun": run, "WorkflowStep": step, "WorkflowNode": node, **more}


def _cms(job: Values) -> dict[str, Any] | None:
    if task := job.get("CRAB_Workflow") or job.get("CRAB_ReqName"):
        number = job.get("CRAB_Id", "")
        # Automatic splitting numbers its probe jobs 0-N, and its tail jobs 1-N and up.
        step = "probe" if number.startswith("0-") else "tail" if "-" in number else "analysis"
        step = "DAGMan" if job.get("JobUniverse") == 7 else step
        return _marks("CRAB3", task, step, number or job.get("DAGNodeName"), WorkflowRetry=job.get("CRAB_Retry"))
    if request := job.get("WMAgent_RequestName"):
        step = job.get("WMAgent_SubTaskName", "").rpartition("/")[2]
        return _marks("WMAgent", request, step, str(job.get("WMAgent_JobID", "")))
    return None


def _pegasus(values: Values) -> dict[str, Any] | None:
    if "pegasus_wf_uuid" not in values:
        return None
    run = _text(values, "pegasus_root_wf_uuid") or _text(values, "pegasus_wf_uuid")
    step, node = _text(values, "pegasus_wf_xformation"), _text(values, "pegasus_wf_dag_job_id")
    return _marks("Pegasus", run, step, node, WorkflowName=_text(values, "pegasus_wf_name") or run)


def _bps(values: Values) -> dict[str, Any] | None:
    if "bps_run" not in values:
        return None
    return _marks("bps", _text(values, "bps_run"), _text(values, "bps_job_label"), _text(values, "bps_job_name"))


def _dag(job: Values, schedd: str, command: str) -> dict[str, Any] | None:
    is_manager = _is_dagman(job, command)
    if "DAGManJobId" not in job and not is_manager:
        return None
    run, node = f"{schedd}#{job.get('DAGManJobId', job.get('ClusterId'))}", job.get("DAGNodeName", "")
    step = "DAGMan" if is_manager else _NODE_NUMBER.sub("", node[:256]) or command
    return _marks("DAGMan", run, step, node, WorkflowName=job.get("JobBatchName") or run)


def _by_command(job: Values, values: Values, command: str) -> dict[str, Any] | None:
    arguments, directory = job.get("Arguments") or job.get("Args", ""), job.get("Iwd")
    if command.endswith(".command.run"):
        task = _NEXTFLOW_TASK.fullmatch(directory or "")
        run, node = task.groups() if task else (directory, None)
        return _marks("Nextflow", run, _text(values, "nextflow_process") or job.get("JobBatchName") or "task", node)
    if "--snakefile" in arguments and "--target-jobs" in arguments:
        batch, attempt = job.get("JobBatchName", ""), _option(_words(arguments), "--attempt") or ""
        rule = re.sub(r"-(?:\d+|[0-9a-f-]{36})$", "", batch[:256])
        rule = rule or (_option(_words(arguments), "--target-jobs") or "").partition(":")[0]
        retry = max(int(attempt) - 1, 0) if attempt.isdecimal() and len(attempt) < 9 else None
        return _marks("Snakemake", directory, rule, batch, WorkflowRetry=retry)
    if "_worker" in command or "_worker" in job.get("TransferInput", ""):
        return _worker(job, command, arguments)
    return None


def _worker(job: Values, command: str, arguments: str) -> dict[str, Any] | None:
    files = [command, *(path.strip().rpartition("/")[2] for path in job.get("TransferInput", "").split(","))]
    system = next((_WORKER_PROGRAMS[name] for name in files if name in _WORKER_PROGRAMS), None)
    if system is None:
        return None
    words, directory = _words(arguments), job.get("Iwd", "")
    manager = _option(words, "-M", "-N", "--manager-name", "--master-name") or _host_and_port(words)
    debug_log = _option(words, "-o", "--debug-file")
    return _marks(
        system,
        manager or directory,
        "worker",
        None,
        WorkflowRole="worker",
        WorkerManager=manager,
        WorkerScratchDir=directory,
        WorkerDebugLog=debug_log and posixpath.join(directory, debug_log),
    )


def _words(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments[:4096])
    except ValueError:
        return arguments[:4096].split()


def _option(words: list[str], *names: str) -> str | None:
    for word, following in zip(words, [*words[1:], None], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            return value if equals else following
    return None


def _host_and_port(words: list[str]) -> str | None:
    for before, host, port in zip(["", *words], words, words[1:], strict=False):
        is_option_value = before in ("-t", "-d", "-o", "-C", "-P", "-s")
        if port.isdecimal() and not host.startswith("-") and not host.isdecimal() and not is_option_value:
            return f"{host}:{port}"
    return None
