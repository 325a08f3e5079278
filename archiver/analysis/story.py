"""One job's story: its wait, its attempts, its end, what it used, and how it compares with its task."""

from typing import Any

from archiver.analysis import figures
from archiver.analysis.figures import seconds_of
from archiver.analysis.meanings import exit_meaning, reason_meaning, signal_meaning
from archiver.analysis.selection import all_of, between, documents, order, term
from archiver.store.connection import Connection
from archiver.store.searches import Json, search
from archiver.text import iso_time

_COMPARED = {  # the field, and what turns it into the unit of the name
    "run_seconds": ("LastRunWallClockHr", 3600),
    "wait_seconds": ("QueueHrs", 3600),
    "memory_mb": ("MemoryMB", 1),
    "cpu_efficiency_percent": ("CommittedCpuEff", 1),
}
_WORKFLOW = {
    **{part.lower(): f"Workflow{part}" for part in ("System", "Run", "Step", "Node", "Role", "Retry")},
    "manager": "WorkerManager",
    "scratch_dir": "WorkerScratchDir",
    "debug_log": "WorkerDebugLog",
}
_DAG_STATUS = {1: "DAGMan met an error", 2: "a node failed", 3: "a node aborted the DAG", 4: "the DAG was removed"}
_DAG_STATUS |= {5: "the DAG has a cycle", 6: "the DAG was halted"}
_SHADOW_LINGERS = 300  # seconds for which it may log after the job's end


def tell(connection: Connection, job: Json, *, finished: bool = True) -> Json:
    """`job` is the job's document or, while there is none, that of its latest attempt."""
    get = job.get
    same_job = term("GlobalJobId", get("GlobalJobId", ""))
    attempts = documents(connection, "attempts", same_job, sort=[order("@timestamp"), order("Attempt")])
    first_start = get("JobStartDate") or get("JobCurrentStartDate")
    waited = max(first_start - job["QDate"], 0) if first_start and "QDate" in job else seconds_of(job, "QueueHrs")
    return {
        "id": get("GlobalJobId"),
        "job": figures.short_id(job),
        "schedd": get("ScheddName"),
        "user": get("UserName"),
        "task": get("Task"),
        "workflow": {name: job[field] for name, field in _WORKFLOW.items() if field in job} or None,
        "command": get("Cmd"),
        "arguments": get("Arguments") or get("Args"),
        "files": {"directory": get("Iwd"), "output": get("Out"), "error": get("Err"), "log": get("UserLog")},
        "submitted": _time(get("QDate")),
        "wait_seconds": waited,
        "first_started": _time(first_start),
        "starts": get("NumShadowStarts") or get("NumJobStarts"),
        "last_run": _run(job) if first_start or "Host" in job else None,
        "attempts": [_attempt(attempt, job) for attempt in attempts],
        "hold": _hold(job),
        "eviction": _reason(job, "VacateReason"),
        "end": _end(job) if finished else None,
        "resources": _resources(job),
        "shadow_errors": _shadow_errors(connection, job, finished=finished),
        "comparison": _compare(connection, job) if finished and "Task" in job else None,
    }


def _time(epoch: int | None) -> str | None:
    return iso_time(epoch) if epoch else None


def _run(job: Json) -> Json:
    return {
        "started": _time(job.get("JobCurrentStartDate") or job.get("JobStartDate")),
        "run_seconds": seconds_of(job, "LastRunWallClockHr"),
        "site": job.get("Site"),
        "host": job.get("Host"),
    }


def _attempt(attempt: Json, job: Json) -> Json:
    was_evicted = attempt.get("Outcome") == "Evicted"
    reason = (_reason(attempt, "HoldReason") or _reason(attempt, "VacateReason")) if was_evicted else None
    # The record of a run that a removal cut short says only that it did not finish; the job's record knows why.
    is_last = attempt.get("Attempt") == job.get("NumShadowStarts")
    at_the_end = job.get("RecordTime", 0) - attempt.get("RecordTime", 0) < _SHADOW_LINGERS
    told = job if was_evicted and not reason and is_last and at_the_end and job.get("Outcome") == "Removed" else attempt
    ending = {"ended": attempt.get("@timestamp"), "outcome": told.get("Outcome"), "cause": told.get("Cause")}
    return {"attempt": attempt.get("Attempt"), **_run(attempt), **ending, "reason": reason}


def _reason(job: Json, name: str) -> Json | None:
    text, code, subcode = job.get(name), job.get(f"{name}Code"), job.get(f"{name}SubCode")
    if not text and not code:
        return None
    return {"text": text, "code": code, "subcode": subcode, "meaning": reason_meaning(code, subcode)}


def _hold(job: Json) -> Json | None:
    reason = _reason(job, "HoldReason") or _reason(job, "LastHoldReason")
    return reason and {**reason, "times": job.get("NumHolds"), "released": job.get("ReleaseReason")}


def _end(job: Json) -> Json:
    outcome = job.get("Outcome")
    code = job.get("AppExitCode", job.get("ExitCode")) if outcome in ("Success", "Failure") else None
    signal = job.get("ExitSignal") if outcome == "Signal" else None
    if outcome == "Removed":
        is_worker = job.get("WorkflowRole") == "worker"
        meaning = "a worker's normal end" if is_worker else "it was taken out of the queue before it finished"
    elif outcome == "Signal":
        meaning = signal_meaning(signal)
    elif job.get("DAG_Status") in _DAG_STATUS:
        meaning = _DAG_STATUS[job["DAG_Status"]]
    else:
        meaning = "the ad does not say" if code is None else exit_meaning(code, is_cms="AppExitCode" in job)
    return {
        "time": job.get("@timestamp"),
        "outcome": outcome,
        "cause": job.get("Cause"),
        "exit_code": code,
        "signal": signal,
        "meaning": meaning,
        "reason": job.get("RemoveReason") if outcome == "Removed" else job.get("ExitReason"),
    }


def _resources(job: Json) -> Json:
    pairs = {
        "memory_mb": (figures.requested(job, "Memory"), figures.peak_memory_mb(job)),
        "disk_mb": (figures.requested_disk_mb(job), figures.peak_disk_mb(job)),
        "cpus": (figures.requested(job, "Cpus"), figures.cores_used(job)),
        "gpus": (figures.requested(job, "GPUs"), job.get("GPUsAverageUsage")),
        "run_seconds": (figures.time_limit_seconds(job), seconds_of(job, "LastRunWallClockHr")),
    }
    return {name: {"requested": asked, "used": used} for name, (asked, used) in pairs.items()}


def _shadow_errors(connection: Connection, job: Json, *, finished: bool) -> list[Json]:
    errors = []
    if {"ScheddName", "ClusterId", "ProcId"} <= job.keys():
        # The log names a job by its number alone, which the schedd may have used before.
        until = job["RecordTime"] + _SHADOW_LINGERS if finished and "RecordTime" in job else None
        same_number = [term(field, job[field]) for field in ("ScheddName", "ClusterId", "ProcId")]
        query = all_of(*same_number, between(job.get("QDate"), until))
        errors = [
            {"time": event.get("@timestamp"), "class": event.get("ReasonClass"), "message": event.get("Message")}
            for event in documents(connection, "events", query, sort=[order("@timestamp")])
        ]
    if not errors and "LastShadowException" in job:
        errors = [{"time": None, "class": None, "message": job["LastShadowException"]}]
    return errors


def _compare(connection: Connection, job: Json) -> Json | None:
    alike = [term(field, job[field]) for field in ("Task", "SubTask", "UserName") if field in job]
    counts = {"failed": term("JobFailed", 1)}
    if "Cause" in job:
        counts["same_cause"] = term("Cause", job["Cause"])
    if "Host" in job:
        counts["on_host"] = term("Host", job["Host"])
        counts["failed_on_host"] = all_of(counts["on_host"], counts["failed"])
    aggs: Json = {
        name: {"percentiles": {"field": field, "percents": [50, 95]}} for name, (field, _) in _COMPARED.items()
    }
    aggs["counts"] = {"filters": {"filters": {"jobs": {"match_all": {}}, **counts}}}
    others = all_of(*alike, but=[term("GlobalJobId", job.get("GlobalJobId", ""))])
    found = search(connection, "jobs", {"size": 0, "query": others, "aggs": aggs}).get("aggregations")
    if not found or not found["counts"]["buckets"]["jobs"]["doc_count"]:
        return None
    comparison: Json = dict.fromkeys(("jobs", "failed", "same_cause", "on_host", "failed_on_host"))
    comparison |= {name: bucket["doc_count"] for name, bucket in found["counts"]["buckets"].items()}
    for name, (field, factor) in _COMPARED.items():
        values = {"job": job.get(field), "median": found[name]["values"]["50.0"], "p95": found[name]["values"]["95.0"]}
        comparison[name] = {key: _scaled(value, factor) for key, value in values.items()}
    return comparison


def _scaled(value: Any, factor: float) -> float | None:
    return round(value * factor, 3) if isinstance(value, int | float) else None
