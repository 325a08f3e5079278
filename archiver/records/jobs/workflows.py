"""Derives the same fields, such as run, step and node, for the jobs of every workflow system."""

import posixpath
import re
from itertools import pairwise
from typing import Any

from archiver.condor.codes import Universe
from archiver.records.fields import Values

_WORKER_PROGRAMS = {"vine_worker": "TaskVine", "work_queue_worker": "WorkQueue"}
_NEXTFLOW_TASK = re.compile(r"(.*)/([0-9a-f]{2}/[0-9a-f]{30})/?")
# Matched against the reversed name, so that it starts at the end and never backtracks.
_NODE_NUMBERS_REVERSED = re.compile(r"(?>\d++(?:DI)?[_.:-])++|\d++")
_WORD = re.compile(r"""(?>'[^']*+'|"[^"]*+"|\S)++""")
_ADDRESS = re.compile(r"[\w.\[][\w.:\]-]*:\d+(?:;.*)?")
_MAX_ARGUMENT_CHARACTERS = 16384
# Only a job with one of these marks in its text is named from its command line and directory.
COMMAND_MARKS = ("--snakefile", "_worker", ".command.run")
# Every attribute that is read here, for queries that ask for only some.
ATTRIBUTES = (
    *("Cmd", "Args", "Arguments", "Iwd", "TransferInput", "JobUniverse", "ClusterId", "JobBatchName"),
    *("DAGManJobId", "DAGNodeName", "DAGManNodeRetry", "CRAB_Workflow", "CRAB_ReqName", "CRAB_Id", "CRAB_Retry"),
    *("WMAgent_RequestName", "WMAgent_SubTaskName", "WMAgent_JobID", "bps_run", "bps_job_label", "bps_job_name"),
    *("pegasus_wf_uuid", "pegasus_root_wf_uuid", "pegasus_wf_name", "pegasus_wf_xformation", "pegasus_wf_dag_job_id"),
    *("nextflow_process", "DAG_NodesTotal"),
)


def add_workflow_fields(job: Values, values: Values, fields: dict[str, Any]) -> None:
    """Set the workflow fields, `Task` and `SubTask`. Reads `ScheddName`."""
    command = _file_name(job.get("Cmd", ""))
    schedd = fields["ScheddName"]
    # The systems that are built on DAGMan come before it.
    workflow = _cms(job) or _pegasus(values) or _bps(values) or _by_command(job, values, command)
    if workflow := workflow or _dag(job, schedd, command):
        workflow.setdefault("WorkflowRole", "node")
        workflow.setdefault("WorkflowName", workflow["WorkflowRun"])
        if workflow.get("WorkflowRetry") is None:
            workflow["WorkflowRetry"] = job.get("DAGManNodeRetry")
        if not workflow["WorkflowNode"]:
            workflow["WorkflowNode"] = job.get("DAGNodeName")
        if _is_dagman(job, command):
            sub_run = _dag_run(schedd, job.get("ClusterId"))
            workflow |= {"WorkflowRole": "manager", "WorkflowStep": "DAGMan", "WorkflowSubRun": sub_run}
        elif not workflow["WorkflowStep"]:
            workflow["WorkflowStep"] = _step_of_node(job.get("DAGNodeName", "")) or command
        fields |= {name: value for name, value in workflow.items() if value is not None and value != ""}
    if task := fields.get("WorkflowName") or job.get("JobBatchName") or command:
        fields["Task"] = task
    if "WorkflowStep" in fields:
        fields["SubTask"] = fields["WorkflowStep"]


def _file_name(path: str) -> str:
    """Return the last part of a Unix or Windows path."""
    return path.replace("\\", "/").rpartition("/")[2]


def _is_dagman(job: Values, command: str) -> bool:
    return job.get("JobUniverse") == Universe.SCHEDULER and (
        "dagman" in command or "DAG_NodesTotal" in job or "CRAB_ReqName" in job or "CRAB_Workflow" in job
    )


def _dag_run(schedd: str, cluster: int | None) -> str | None:
    return None if cluster is None else f"{schedd}#{cluster}"


def _step_of_node(node: str) -> str:
    """Return the name without its splices and its numbering: `left+fit2_07` gives `fit2`, and `Job53` gives `Job`."""
    name = node.rpartition("+")[2]
    numbers = _NODE_NUMBERS_REVERSED.match(name[::-1])
    step = name[: -numbers.end()] if numbers else name
    return "" if step.isdecimal() else step


def _text(values: Values, name: str) -> str | None:
    return value if type(value := values.get(name)) is str else None


def _workflow(system: str, run: str | None, step: str | None, node: str | None, **more: Any) -> dict[str, Any]:
    return {"WorkflowSystem": system, "WorkflowRun": run, "WorkflowStep": step, "WorkflowNode": node, **more}


def _cms(job: Values) -> dict[str, Any] | None:
    if task := job.get("CRAB_Workflow") or job.get("CRAB_ReqName"):
        number = job.get("CRAB_Id", "")
        # Automatic splitting numbers its probe jobs 0-N, and its tail jobs 1-N and up.
        step = "probe" if number.startswith("0-") else "tail" if "-" in number else "analysis"
        if job.get("JobUniverse") == Universe.LOCAL:  # CRAB's own process for the task
            return _workflow("CRAB3", task, "task process", None, WorkflowRole="manager")
        return _workflow("CRAB3", task, step, number, WorkflowRetry=job.get("CRAB_Retry"))
    if request := job.get("WMAgent_RequestName"):
        step = job.get("WMAgent_SubTaskName", "").rpartition("/")[2]
        return _workflow("WMAgent", request, step, str(job.get("WMAgent_JobID", "")))
    return None


def _pegasus(values: Values) -> dict[str, Any] | None:
    if "pegasus_wf_uuid" not in values:
        return None
    run = _text(values, "pegasus_root_wf_uuid") or _text(values, "pegasus_wf_uuid")
    step, node = _text(values, "pegasus_wf_xformation"), _text(values, "pegasus_wf_dag_job_id")
    return _workflow("Pegasus", run, step, node, WorkflowName=_text(values, "pegasus_wf_name") or run)


def _bps(values: Values) -> dict[str, Any] | None:
    if "bps_run" not in values:
        return None
    return _workflow("bps", _text(values, "bps_run"), _text(values, "bps_job_label"), _text(values, "bps_job_name"))


def _dag(job: Values, schedd: str, command: str) -> dict[str, Any] | None:
    if "DAGManJobId" not in job and not _is_dagman(job, command):
        return None
    run = _dag_run(schedd, job.get("DAGManJobId", job.get("ClusterId")))
    return _workflow("DAGMan", run, None, None, WorkflowName=job.get("JobBatchName") or run)


def _by_command(job: Values, values: Values, command: str) -> dict[str, Any] | None:
    arguments, directory = job.get("Arguments") or job.get("Args", ""), job.get("Iwd")
    if command.endswith(".command.run"):
        task = _NEXTFLOW_TASK.fullmatch(directory or "")
        run, node = task.groups() if task else (directory, None)
        return _workflow("Nextflow", run, _text(values, "nextflow_process") or job.get("JobBatchName") or "task", node)
    if "--snakefile" in arguments and "--target-jobs" in arguments:
        words = _words(arguments)
        batch, attempt = job.get("JobBatchName", ""), _option(words, "--attempt") or ""
        rule = re.sub(r"-(?:\d+|[0-9a-f-]{36})$", "", batch[:256])
        rule = rule or (_option(words, "--target-jobs") or "").partition(":")[0]
        retry = max(int(attempt) - 1, 0) if attempt.isdecimal() and len(attempt) < 9 else None
        return _workflow("Snakemake", directory, rule, batch, WorkflowRetry=retry)
    if "_worker" in command or "_worker" in job.get("TransferInput", ""):
        return _worker(job, command, arguments)
    return None


def _worker(job: Values, command: str, arguments: str) -> dict[str, Any] | None:
    files = [command, *(_file_name(path.strip()) for path in job.get("TransferInput", "").split(","))]
    system = next((_WORKER_PROGRAMS[name] for name in files if name in _WORKER_PROGRAMS), None)
    if system is None:
        return None
    words, directory = _words(arguments), job.get("Iwd", "")
    manager = _option(words, "-M", "-N", "--manager-name", "--master-name") or _host_and_port(words)
    debug_log = _option(words, "-o", "--debug-file")
    debug_log = debug_log and posixpath.join(directory, debug_log)
    details = {"WorkerManager": manager, "WorkerScratchDir": directory, "WorkerDebugLog": debug_log}
    return _workflow(system, manager or directory, "worker", None, WorkflowRole="worker", **details)


def _words(arguments: str) -> list[str]:
    return [word.replace("'", "").replace('"', "") for word in _WORD.findall(arguments, 0, _MAX_ARGUMENT_CHARACTERS)]


def _option(words: list[str], *names: str) -> str | None:
    for word, following in zip(words, [*words[1:], None], strict=False):
        name, equals, value = word.partition("=")
        if name in names:
            return value if equals else following
        if word[:2] in names:  # a short option with its value attached
            return word[2:]
    return None


def _host_and_port(words: list[str]) -> str | None:
    # An option has one value at most, so a bare word before a number is the manager's host.
    for host, port in pairwise(words):
        if port.isdecimal() and not host.startswith("-") and not host.isdecimal():
            return f"{host}:{port}"
    catalogs = {word for before, word in pairwise(words) if before in ("-C", "--catalog")}
    return next((word for word in words if word not in catalogs and _ADDRESS.fullmatch(word[:256])), None)
