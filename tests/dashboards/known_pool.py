"""A pool small enough to add up on paper, and what every panel must say of it.

There are four passes, three minutes apart. Production runs 10, 20, 30 and 40 jobs. The analysis schedd is silent in
the second pass. A campus user appears in the last. A fifth pass was cut short before it was closed.
"""

import json

from pytest import approx  # noqa: PT013

from archiver.classad.model import AdKind, RawAd
from archiver.records.document import snapshot_document
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.kinds import GAUGE_KINDS, KINDS
from archiver.records.snapshots.model import weighted_fields
from tests.transfers import result, transfers

START, INTERVAL, HOUR = 1_772_409_600, 180, 3600  # 2026-03-02T00:00:00Z
CUT_SHORT = START + 4 * INTERVAL
PROD, CRAB, CAMPUS = "prod.example.org", "crab.example.org", "submit.example.org"
A, B, LOCAL = "T1_XX_A", "T2_XX_B", "campus.example.org"
ODD = '<img><b>*"[red] or $(x) &amp;'
REASON = "</td></script><b>over</b> \x1b[2J"

_PRODUCTION = {"ScheddName": PROD, "Type": "production", "UserName": "cmsprod", "Task": "ReqA", "SubTask": "Reco"}
_PRODUCTION |= {"Pool": "global", "Project": "cms"}
_ANALYSIS = {"ScheddName": CRAB, "Type": "analysis", "UserName": "ann", "Task": "TaskB", "SubTask": "analysis"}
_CAMPUS = {"ScheddName": CAMPUS, "Type": "other", "UserName": ODD, "Task": "sim"}


def _columns(names, *values):
    return {name: value for name, value in zip(names.split(), values, strict=True) if value is not None}


def _jobs(work, site, running, cores, idle, held, desired, unique, memory, minutes, oldest, to_come=0, gpus=0, **marks):
    counts = "Running RunningCores Idle Held Unmaterialized"
    asked = _columns("RequestCpus RequestMemory MaxWallTimeMins RunningGpus", cores, memory, minutes, running * gpus)
    yield "queue", "group", work | marks | asked | _columns(f"Site {counts}", site, running, running * cores, 0, 0, 0)
    yield "queue", "group", work | marks | _columns(counts, 0, 0, idle, held, to_come)
    request = "Site Idle IdleCores RequestCpus RequestMemory MaxWallTimeMins OldestQDate"
    waiting = _columns(request, desired, idle, idle * cores, cores, memory, minutes, oldest)
    yield "queue", "request", work | waiting | {"IdleGpus": idle * gpus}
    yield "demand", "task", work | _columns("Site Pressure UniquePressure", desired, idle, unique)


def _schedd(name, *values):
    names = """TotalRunningJobs TotalIdleJobs TotalHeldJobs ShadowsRunning PercentOfJobLimit MaxJobsRunning
        TotalSchedulerJobsRunning MaxDagmansRunning RecentDaemonCoreDutyCycle SubmitsPerMinute StartsPerMinute
        ExitsPerMinute TransferQueueNumUploading TransferQueueNumWaitingToUpload TransferQueueNumDownloading
        TransferQueueNumWaitingToDownload"""
    figures = _columns(names, *values)
    load = int(max(figures["PercentOfJobLimit"], 100 * figures["RecentDaemonCoreDutyCycle"]))
    state = {"Answered": True, "Silent": 0, "PercentLoad": load, "Urgency": load}
    return "schedds", "schedd", {"ScheddName": name, **state, **figures}


def _problem(n, kind, field, name, **more):
    about = {"Kind": kind, "Subject": name, field: name, "Severity": "warning", "Message": f"{name} is in trouble."}
    return "problems", "problem", about | {"Since": START, "LastSeen": START + n * INTERVAL, "Problems": 1, **more}


def _queues(n):
    running, campus_running = 10 * (n + 1), 4 * (n == 3)
    marks = {"JobPrio": 90000, "PriorityBlock": "B2", "WorkflowSystem": "WMAgent"}
    yield from _jobs(_PRODUCTION, A, running, 4, 100, 0, [A, B], 0, 8000, 600, START - HOUR, 498, **marks)
    for row in (("max_idle", 100, 498, 0), ("hold", None, 0, 1)):
        limit = _columns("LimitedBy LimitValue Unmaterialized ClustersOfUnknownSize", *row)
        yield "queue", "unmaterialized", _PRODUCTION | limit
    over = _columns("RunningOverRequest RunningOverMemory RunningOverTime", 3, 2, 1)
    yield "queue", "group", _PRODUCTION | marks | over | {"Site": A}
    yield "queue", "total", {"Running": 1000, "Idle": 1000}  # no panel may count this level too
    yield "queue", "schedd", {"ScheddName": PROD, "Running": running, "DagmansRunning": 0}
    yield "queue", "schedd", {"ScheddName": CAMPUS, "Running": campus_running, "DagmansRunning": 0}
    yield _schedd(PROD, running, 100, 0, running + 1, running * 2, 50, 0, 200, (n + 1) / 10, 2, 3, 4, 1, 2, 3, 5)
    if n == 1:
        yield (
            "schedds",
            "schedd",
            _columns("ScheddName Answered Silent Urgency Error", CRAB, False, 1, 999, "timed out"),
        )
        yield _problem(n, "schedd_silent", "ScheddName", CRAB)
        yield _problem(n, "endpoint_failing", "Endpoint", "cmsprod.example.org")
    else:
        yield from _jobs(_ANALYSIS, B, 8, 1, 12, 4, [B], 12, 2000, 60, START - 60, WorkflowSystem="CRAB3")
        yield "queue", "hold", _ANALYSIS | {"Site": B, "Held": 4, "ReasonClass": "memory", "HoldReason": REASON}
        nodes = " ".join(f"DAG_Nodes{state}" for state in ("Total", "Done", "Failed", "Queued", "Ready", "Unready"))
        dagmans = _columns("DagmansRunning DagmansIdle DagmansHeld", 2, 1, 0)
        yield "queue", "dagman", _ANALYSIS | dagmans | _columns(nodes, 50, 20, 1, 24, 3, 2)
        yield "queue", "schedd", {"ScheddName": CRAB, "Running": 8, "DagmansRunning": 2}
        yield _schedd(CRAB, 8, 12, 4, 9, 8, 100, 2, 500, 0.5, 4, 8, 12, 4, 0, 0, 0)
    if n == 3:
        yield from _jobs(_CAMPUS, B, 4, 2, 6, 0, ["(any)"], 0, 1000, None, START, gpus=2)
        demand = "Site RunningCores ProductionCores AnalysisCores Running Pressure UniquePressure"
        for row in ((A, 160, 160, 0, 40, 100, 0), (B, 16, 0, 8, 12, 112, 12), ("(any)", 0, 0, 0, 0, 6, 0)):
            yield "demand", "site", _columns(demand, *row)
    elif n < 3:  # so site A has 40, 80, 120 and 160 cores in use
        yield "demand", "site", _columns("Site RunningCores ProductionCores AnalysisCores", A, *[4 * running] * 2, 0)
    if n >= 2:
        yield _problem(n, "site_starved", "Site", B, Jobs=5 * n, Since=START + 300)


def _resources(n):
    slots = """Site Pilots MulticorePilots SingleCorePilots Cores ClaimedCores IdleCores RetiringCores UnavailableCores
        StrandedCores MemoryMB ClaimedMemoryMB"""
    first = _columns(slots, A, 20, 20, 0, 200, 40 * (n + 1), 150 - 40 * n, 10, 0, 5, 1000, 500)
    yield "slots", "site", first | {"Tier": "T1", "Country": "XX", "MulticoreReady": "yes"}
    yield "slots", "type", first | {"Tier": "T1", "Pool": "global"}
    second = _columns("MulticoreReady TotalGpus ClaimedGpus", "no", 10, 8 * (n == 3))
    second |= _columns(slots, B, 50, 0, 50, 50, 16, 30, 0, 4, 2, 1000, 100)
    yield "slots", "site", second
    yield "slots", "type", second | {"Pool": "campus"}
    yield "slots", "size", _columns("Site Pilots Cpus Memory", A, 20, 10, 25000)
    yield "slots", "free", _columns("Site Pilots Cpus Memory WallTimeMins", B, 3, 1, 2500, 90)
    entry = """FactoryName EntryName Site EntryStatus RunningPilots IdlePilots HeldPilots MaxHeldPilots GLIDEIN_CPUS
        GLIDEIN_MaxMemMBs"""
    yield "factories", "entry", _columns(entry, "F1", "e1", A, "ok", 20, 5, 0, 99, 10, 25000)
    yield "factories", "entry", _columns(entry, "F2", "e2", B, "held at limit", 50, 0, 10 * n, 30, 1, 2500)
    cycle = ["Duration", *(f"Phase{number}Duration" for number in (1, 2, 3, 4)), "Matches", "Rejections"]
    cycle = _columns(" ".join(f"LastNegotiationCycle{name}0" for name in cycle), 10 * (n + 1), 1, 2, 3, 19, 7, 9)
    yield (
        "negotiators",
        "negotiator",
        {"NegotiatorName": "N", "LastNegotiationCycleEnd0": START + n * INTERVAL - 5, **cycle},
    )
    quota = _columns("NegotiatorName Group EffectiveQuota WeightedResourcesUsed Requested", "N", "cms", 150, 160, 560)
    yield "negotiators", "group", quota
    for row in (("N", "cmsprod", 160, 1600, 10), ("N", "ann", 8, 8000, 1000)):
        yield (
            "negotiators",
            "submitter",
            _columns("NegotiatorName UserName WeightedResourcesUsed Priority PriorityFactor", *row),
        )
    source, at = "Source ScheddName LagSeconds LastSuccess Gaps DeadLetters Stored Failing Error", START + n * INTERVAL
    yield "health", "source", _columns(source, "schedd:prod", PROD, 60, at - 60, 0, n, 100 * n, 0, None)
    lag = (30, 600, 30, 12)[n]
    trouble = (1, "timed out") if n == 1 else (0, None)
    yield "health", "source", _columns(source, "schedd:crab", CRAB, lag, at - lag, 1, 0, 5, *trouble)


def _document(kind, key, at, values):
    user_id = {"UserId": values["UserName"]} if "UserName" in values else {}  # these users' ads have no domain
    return snapshot_document(kind, f"{at}-{key}", at, KINDS[kind].model(**values, **user_id))


def documents():
    for n in range(5):
        at = START + n * INTERVAL
        rows = [*_queues(n), *(_resources(n) if at != CUT_SHORT else ())]
        for kind in GAUGE_KINDS if at != CUT_SHORT else ():
            missing = [CRAB] if n == 1 and kind in ("queue", "demand", "schedds") else None
            rows.append(
                (
                    kind,
                    "pass",
                    {"Passes": 1, "SourcesAnswered": 2, "SourcesMissing": len(missing or ()), "Missing": missing},
                )
            )
        for key, (kind, level, values) in enumerate(rows):
            twins = weighted_fields(GAUGE_KINDS[kind]).items()
            weights = {twin: values[gauge] * INTERVAL for gauge, twin in twins if gauge in values}
            yield _document(kind, key, at, {"Level": level, "Interval": INTERVAL, **values, **weights})
    event = "ScheddName JobId Site ReasonClass EventSource Message"
    yield _document("events", 0, START + 1, _columns(event, CRAB, "7.0", B, "glexec_setup", "shadow_log", "denied"))
    yield _document("events", 0, START + 2, _columns(event, CRAB, "8.0", B, "glexec_setup", "shadow_log", "denied"))
    yield _document("events", 0, START + 3, _columns(event, PROD, "9.0", A, "memory", "hold", REASON))
    for key, row in enumerate([(A, "Evicted", 4, 4), (A, "Success", 0, 12), (B, "Success", 0, 1)]):
        cause = {"Cause": "evicted", "RunFailed": 0, "Task": "ReqA"} if row[1] == "Evicted" else {}
        note = {"archived": {"schema_version": SCHEMA_VERSION}}
        yield _document("attempts", key, START, _columns("Site Outcome Badput CoreHr", *row) | cause | note)


def _ad(number, schedd, owner, host, cores, wait, wall, committed, cpu, used, asked, **more):
    """Times are in hours, and memory in MiB."""
    end = START + 60 * number
    start = end - wall * HOUR
    job = {
        **_columns("GlobalJobId ClusterId Owner", f"{schedd}#{number}.0#{START - 9 * HOUR}", number, owner),
        **_columns("JobStatus QDate JobCurrentStartDate CompletionDate", 4, start - wait * HOUR, start, end),
        **_columns("RemoteWallClockTime CommittedTime RemoteUserCpu", wall * HOUR, committed * HOUR, cpu * HOUR),
        **_columns("RequestCpus RequestMemory ResidentSetSize_RAW LastRemoteHost", cores, asked, used * 1024, host),
        **more,
    }
    return RawAd(
        "".join(f"{name} = {json.dumps(value)}\n" for name, value in job.items()), "known", role=AdKind.HISTORY
    )


def _transfers():
    """Three files arrive: 900 MB in 10 s, 100 MB in 40 s after another cache failed, and 200 MB in 10 s. Two fail."""

    def through(*caches, size, seconds, **more):
        tries = {f"Endpoint{number}": cache for number, cache in enumerate(caches)} | {"Attempts": len(caches)}
        tries["CacheHit0"] = len(caches) == 1 and size > 0
        return result("osdf:///data/x", size, seconds, DeveloperData=tries, **more)

    failed = through("far", size=0, seconds=12.0, TransferSuccess=False, TransferError="no such file")
    unanswered = through(size=0, seconds=8.0, TransferSuccess=False, TransferError="the director is away")
    for number, site, *results in (
        (1, A, through("near", size=900 * 10**6, seconds=10.0), result("https://web/y", 200 * 10**6, 10.0)),
        (3, B, through("near", "far", size=100 * 10**6, seconds=40.0), failed),
        (4, B, unanswered),
    ):
        written = START + 5 - (number == 4)
        text = transfers(number, *results, owner=None, written=written, Owner="ann", MATCH_GLIDEIN_CMSSite=site)
        yield RawAd(text, "known", role=AdKind.TRANSFER)


def ads():
    request = {"WMAgent_RequestName": "ReqA", "WMAgent_SubTaskName": "/ReqA/Reco", "MATCH_GLIDEIN_CMSSite": A}
    request |= {"BytesRecvd": 2e9, "BytesSent": 1e9, "BlockReadKbytes": 1_000_000, "BlockWriteKbytes": 500_000}
    task = {"CRAB_UserHN": "ann", "CRAB_ReqName": "TaskB", "CRAB_Retry": 1, "MATCH_GLIDEIN_CMSSite": B}
    failure = {"ExitCode": 85, "Chirp_WMCore_cmsRun_ExitCode": 8021}
    dagman = {"JobUniverse": 7, "Cmd": "condor_dagman", "JobBatchName": "run.dag"}
    signal = {"ExitBySignal": True, "ExitSignal": 9, "RequestGPUs": 2, "GPUsAverageUsage": 0.5}
    signal |= {"MachineAttrGPUs_DeviceName0": "A100", "ProjectName": "stars"}
    request |= {"ProjectName": "cms", "AcctGroup": "production"}
    return [
        *_transfers(),
        _ad(1, PROD, "cmsprod", "slot1@a1", 4, 1, 2, 2, 6, 4000, 8000, ExitCode=0, **request),
        _ad(2, PROD, "cmsprod", "slot1@a1", 4, 2, 3, 2, 2, 6000, 8000, **failure, **request),
        _ad(3, CRAB, "crab", "slot1@b1", 1, 2, 1, 1, 0.5, 1000, 2000, ExitCode=0, **task),
        _ad(4, CAMPUS, ODD, f"slot1@n1.{LOCAL}", 2, 3, 1, 1, 0.7, 100, 1000, Cmd="/bin/sim", **signal),
        _ad(5, CAMPUS, "dan", "submit", 1, 0, 8, 0, 0, 10, 100, ExitCode=1, **dagman),
    ]


def _at(seconds):
    return f"2026-03-02T00:{seconds // 60:02}:{seconds % 60:02}Z"


def _job(number, schedd, *rest):
    return [_at(60 * number), f"{schedd}#{number}.0#{START - 9 * HOUR}", *rest]


_TWO_TO_THREE = approx(2.5, abs=0.5)  # the servers interpolate percentiles differently
_POOL_TILES = {"running-jobs": 52, "idle-jobs": 118, "held-jobs": 4}
_CLAIMED = {"cores-claimed": (176, 250)}
_ASKED_BY_PRODUCTION = ["ReqA", 4, 8000, 40, 160, 0, 600]
_POOL_JOBS = {"jobs-in-the-queues": {"Running": 32, "Idle": 110.5, "Held": 3, "Not made yet": 498}}
_BY_MACHINE = {"failed-runs-by-machine": [["a1", "exit 8021", 1], [f"n1.{LOCAL}", "signal 9", 1]]}
_OUTCOMES = {"finished-jobs-by-outcome": {"Success": 2, "Failure": 1, "Signal": 1}}
_OF_PRODUCTION = [20, 2, 40, 80, 0, 40_000 / 1024, 0]
_OF_CAMPUS = [2, 1, 35, 100, 2, approx(1000 / 1024), 0]
_OF_ANALYSIS = [1, 1, 50, 100, 0, 2000 / 1024, 0]
_CORES = {"cores-by-state": {"Claimed": 116, "Idle": 120, "Retiring": 10, "Unavailable": 4}}

# A number is a tile, a pair a tile with its scale, a dict the series of one bucket that holds all four passes,
# and a list the rows of a table.
ANSWERS = {
    "overview": {
        **_CLAIMED,
        **_POOL_TILES,
        **_POOL_JOBS,
        **_OUTCOMES,
        "cores-in-use-by-type": {"production": 100, "analysis": 6, "other": 2},
        "cores-in-use-by-site": {A: 100, B: 8},
        "users": [["cmsprod", 40, 160, 100, 0, 498], ["ann", 8, 8, 12, 4, 0], [ODD, 4, 8, 6, 0, 0]],
        "problems-by-kind": {"site_starved": 0.5, "schedd_silent": 0.25, "endpoint_failing": 0.25},
        "problems-in-this-time-range": [  # with the pass that was cut short
            [B, "site_starved", _at(300), _at(720), 20],
            [CRAB, "schedd_silent", _at(0), _at(180), None],
        ],
    },
    "production": {
        "finished-jobs-by-campaign": [[None, 20, 2, 1]],
        "running-jobs": 40,
        "cores-in-use": 160,
        "idle-jobs": 100,
        "held-jobs": 0,
        "cores-in-use-by-request": {"ReqA": 100},
        "cores-in-use-by-site": [[A, 160]],
        "idle-jobs-by-desired-site": [[A, 100, 0], [B, 100, 0]],
        "requests": [["ReqA", "Reco", 90000, 40, 160, 100, 0, 498]],
        "what-running-jobs-ask-for": [_ASKED_BY_PRODUCTION],
    },
    "analysis": {
        "running-jobs": 8,
        "cores-in-use": 8,
        "idle-jobs": 12,
        "held-jobs": 4,
        "cores-in-use-by-user": {"ann": 6},
        "idle-jobs-by-desired-site": [[B, 12, 12]],
        "finished-jobs-by-outcome": {"Success": 1},
        "tasks": [["ann", "TaskB", 8, 8, 12, 4, 0]],
        "dagmans-by-user": [["ann", CRAB, 2, 1, 0]],
    },
    "task": {
        **_POOL_TILES,
        **_POOL_JOBS,
        **_OUTCOMES,
        "progress-of-dags": [["TaskB", 50, 20, 1, 24, 3, 2]],
        "subtasks": [
            ["ReqA", "Reco", 40, 160, 100, 0, 498],
            ["TaskB", "analysis", 8, 8, 12, 4, 0],
            ["sim", None, 4, 8, 6, 0, 0],
        ],
        "what-running-jobs-ask-for": [
            _ASKED_BY_PRODUCTION,
            ["TaskB", 1, 2000, 8, 8, 0, 60],
            ["sim", 2, 1000, 4, 8, 8, None],
        ],
        "run-time-and-memory-of-finished-jobs": [
            ["ReqA", "Reco", 2, _TWO_TO_THREE, approx(3, abs=0.06), 6000, 8000],
            ["TaskB", "analysis", 1, 1, 1, 1000, 2000],
            ["sim", None, 1, 1, 1, 100, 1000],
        ],
        "running-jobs-by-site": [[A, 40], [B, 12]],
        "causes-of-failure": [["exit 8021", 1], ["signal 9", 1]],
    },
    "user": {
        **_BY_MACHINE,
        **_POOL_TILES,
        **_POOL_JOBS,
        **_OUTCOMES,
        "running-jobs-over-their-request": [["cmsprod", "ReqA", 3, 2, 1]],
        "tasks": [
            ["cmsprod", "ReqA", 40, 160, 100, 0, 498],
            ["ann", "TaskB", 8, 8, 12, 4, 0],
            [ODD, "sim", 4, 8, 6, 0, 0],
        ],
        "why-jobs-are-held": [["ann", "memory", REASON, 4]],
    },
    "site": {
        **_CLAIMED,
        **_CORES,
        **_BY_MACHINE,
        "production-now": (160, 176),
        "analysis-now": (8, 176),
        "idle-jobs-that-may-run-there": 118,
        "cores-in-use-over-the-time-range": [[A, 100, 0, 100, 160], [B, 0, 8, 16, 16]],
        "production-and-analysis": {"Production": 100, "Analysis": 6, "Other": 2},
        "pressure": {"May run there": 110.5, "May run only there": 9},
        "cores-in-use-by-user": [["cmsprod", 160], [ODD, 8], ["ann", 8]],
        "work-and-demand-by-site": [[A, 160, 40, 100, 0], [B, 16, 12, 112, 12], ["(any)", 0, 0, 6, 0]],
        "finished-jobs-by-site": [[A, 2, 40], [B, 1, 50], [LOCAL, 1, 35]],
        "failed-runs-by-site": [[A, 1, 3, approx(100 / 3)], [LOCAL, 1, 1, 100], [B, 0, 1, 0]],
    },
    "idle": {
        "why-jobs-are-not-made-yet": [
            ["cmsprod", "ReqA", "max_idle", 498, 100, 0],
            ["cmsprod", "ReqA", "hold", 0, None, 1],
        ],
        "jobs-not-made-yet": 498,
        "idle-jobs": 118,
        "held-jobs": 4,
        "idle-jobs-by-desired-site": [[B, 112, 12], [A, 100, 0], ["(any)", 6, 0]],
        "what-idle-jobs-ask-for": [
            ["cmsprod", "ReqA", 4, 100, 8000, 600, "2026-03-01T23:00:00Z"],
            ["ann", "TaskB", 1, 12, 2000, 60, "2026-03-01T23:59:00Z"],
            [ODD, "sim", 2, 6, 1000, None, _at(0)],
        ],
        "largest-free-slots": [[B, 1, 2500, 3, 90]],
        "schedds-and-their-limits": [[PROD, 0, 80, 40, 50], [CRAB, 0, 50, 8, 100]],
        "why-jobs-are-held": [["ann", "memory", REASON, 4]],
    },
    "schedds": {
        "fullest-schedd-of-its-job-limit": 80,
        "busiest-schedd-duty-cycle": 0.5,
        "silent-schedds": 0,
        "schedds-now": [[PROD, 0, 80, 40, 50, 0.4, 100, 0, 0, 200], [CRAB, 0, 50, 8, 100, 0.5, 12, 4, 2, 500]],
        "running-jobs-by-schedd": {PROD: 25, CRAB: 8, CAMPUS: 1},
        "duty-cycle": {CRAB: 0.5, PROD: 0.25},
        "job-rates": {"Submitted": 5, "Started": 9, "Exited": 13},
        "transfer-queues": {"Sending input": 4, "Waiting to send": 2, "Fetching output": 3, "Waiting to fetch": 5},
        "shadow-errors-by-site": [[B, "glexec_setup", "shadow_log", 2], [A, "memory", "hold", 1]],
        "schedds-that-did-not-answer": [[CRAB, "timed out", 1]],
    },
    "pilots": {
        "cores-by-pool-and-tier": [["global", "T1", 200, 160, 30], ["campus", None, 50, 16, 30]],
        **_CLAIMED,
        "idle-cores": (60, 250),
        "stranded-cores": (7, 60),
        "sites-ready-for-multicore": [[B, "no", 0, 50], [A, "yes", 20, 0]],
        **_CORES,
        "utilisation": {"Cores (%)": 46.4, "Memory (%)": 30},
        "sizes-of-pilots": [[A, 10, 20, 25000]],
        "cores-by-site": [[A, 200, 160, 30, 5, 10, 20], [B, 50, 16, 30, 2, 0, 50]],
    },
    "factories": {
        "running-pilots": 70,
        "idle-pilots": 5,
        "held-pilots": 30,
        "pilots-by-state": {"Running": 70, "Idle": 5, "Held": 15},
        "pilots-by-site": [[B, 50, 0, 30], [A, 20, 5, 0]],
        "entries-in-trouble": [["e2", "F2", "held at limit", 30, 0, 50, 30]],
        "entries": [[B, "e2", 50, 0, 30, 1, 2500], [A, "e1", 20, 5, 0, 10, 25000]],
    },
    "negotiation": {
        "longest-cycle-s": 40,
        "matches-in-the-last-cycle": 7,
        "groups-quotas-and-use": [["cms", "N", 150, 160, 560]],
        "cycle-time": {"N": 25},
        "phases-of-a-cycle": {"Fetching ads": 1, "Filtering slots": 2, "Sorting submitters": 3, "Matching": 19},
        "matches-and-rejections": {"Matches": 7, "Rejections": 9},
        "production-by-priority-block": [["B2", 40, 100]],
        "users-priorities": [["cmsprod", "N", 160, 1600, 10], ["ann", "N", 8, 8000, 1000]],
    },
    "failures": {
        "failed-jobs": (2, 4),
        "failed-runs": (2, 5),
        "failure-rate": 40,
        "core-hours-of-failed-runs": 14,
        "failed-runs-by-cause": {"exit 8021": 1, "signal 9": 1},
        "failed-jobs-by-cause": {"exit 8021": 1, "signal 9": 1},
        "failure-rate-by-site": [[A, round(100 / 3, 10), 1, 3], [LOCAL, 100, 1, 1], [B, 0, 0, 1]],
        "causes-by-site": [["exit 8021", A, 1, 12], ["signal 9", LOCAL, 1, 2]],
        "failures-by-machine": [["a1", 1, 2, 50, 20], [f"n1.{LOCAL}", 1, 1, 100, 2], ["b1", 0, 1, 0, 1]],
        "failures-by-task": [["ReqA", 1, 3, round(100 / 3, 10)], ["sim", 1, 1, 100], ["TaskB", 0, 1, 0]],
        "cms-exit-codes": [[8021, "FileRead", 1, 12]],
    },
    "efficiency": {
        "cpu-efficiency": 40,
        "core-hours-without-cpu-use": (13.8, 23),
        "badput-core-hours": (4, 23),
        "memory-efficiency": approx(100 * (2 * 4000 + 3 * 6000 + 1000 + 100) / (5 * 8000 + 2000 + 1000)),
        "cpu-efficiency-by-type": {"production": 40, "other": 35, "analysis": 50},
        "memory-requested-and-used": [["cmsprod", 8000, 5000], ["ann", 2000, 1000], [ODD, 1000, 100]],
        "waste-by-task": [
            ["ReqA", 12, 20, 40, 4, 65],
            ["sim", 1.3, 2, 35, 0, 10],
            ["TaskB", 0.5, 1, 50, 0, 50],
        ],
        "evictions-by-site": {A: 1},
        "attempts-by-site": [[A, 4, 2, 1, 25], [B, 0, 1, 0, 0]],
    },
    "usage": {
        "finished-jobs": 4,
        "core-hours": 23,
        "gpu-hours": 2,
        "running-core-hours": 0,
        "core-hours-by-project": {"cms": 20, "stars": 2, "(none)": 1},
        "core-hours-by-group": {"production": 20, "(none)": 3},
        "projects": [
            ["cms", *_OF_PRODUCTION],
            ["stars", *_OF_CAMPUS],
            [None, *_OF_ANALYSIS],
        ],
        "groups": [["production", *_OF_PRODUCTION], [None, 3, 2, 40, 100, 2, approx(3000 / 1024), 0]],
        "sites": [[A, *_OF_PRODUCTION], [LOCAL, *_OF_CAMPUS], [B, *_OF_ANALYSIS]],
        "users-of-each-project": [
            ["cms", "cmsprod", 20, 2, 0, 0],
            ["stars", ODD, 2, 1, 2, 0],
            [None, "ann", 1, 1, 0, 0],
        ],
    },
    "gpus": {
        "gpu-hours": 2,
        "gpu-efficiency": 25,
        "gpu-hours-by-user": {ODD: 2},
        "gpus-claimed": (8, 10),
        "gpus-waited-for": 12,
        "who-holds-gpus-now": [[ODD, B, 8, 4]],
        "who-waits-for-gpus-now": [[ODD, 12, 6, _at(0)]],
        **{
            panel: [[key, 2, 2, 0.5, 25, 1, 1, 3]]
            for panel, key in {"users": ODD, "projects": "stars", "models": "A100"}.items()
        },
    },
    "transfers": {
        "failed-files": (2, 5),
        "volume-gb": approx(1.2),
        "rate-mb-s": approx(20),  # the mean of the three rates would be 37.5
        "failed-files-by-class": {"not_found": 1, "director": 1},
        "rate-by-endpoint": approx({"near": 90, "web": 20, "far": 2.5}),
        "protocols": [
            approx(["osdf", 4, 2, 50, 1, 70 / HOUR, 20]),
            approx(["https", 1, 0, 0, 0.2, 10 / HOUR, 20]),
        ],
        "endpoints": [
            approx(["far", 2, 1, 50, 0.1, 52 / HOUR, 2.5]),
            approx(["near", 1, 0, 0, 0.9, 10 / HOUR, 90]),
            approx(["web", 1, 0, 0, 0.2, 10 / HOUR, 20]),
        ],
        "sites": [approx([B, 3, 2, 200 / 3, 0.1, 60 / HOUR, 2.5]), approx([A, 2, 0, 0, 1.1, 20 / HOUR, 55])],
        "failed-tries-by-endpoint": [["far", 1], ["near", 1]],
        "failures-of-the-director-and-origins": [["director", B, 1]],
        "hits-by-cache": [["far", 1, 0], ["near", 1, 1]],
        "latest-failures": [
            [_at(5), "ann", "input", "far", "osdf:///data/x", "no such file"],
            [_at(4), "ann", "input", None, "osdf:///data/x", "the director is away"],
        ],
    },
    "workflows": {
        "running-jobs-by-step": {"Reco": 25, "analysis": 6},
        "cpu-by-step": [["Reco", 20, 8], ["analysis", 1, 0.5]],
        "memory-by-step": [["Reco", 8000, 6000], ["analysis", 2000, 1000]],
        "time-by-step": [
            ["Reco", 5, 2, 1.5, _TWO_TO_THREE, approx(3, abs=0.06), 3, 3],
            ["analysis", 1, 1, 2, 1, 1, 1, 2],
        ],
        "i-o-by-step": [["Reco", 4, 2, 2.048, 1.024], ["analysis", None, None, None, None]],
        "retries-by-step": [["analysis", 1]],
        "runs": [
            ["ReqA", "WMAgent", 20, 2, 1, "2026-03-01T19:02:00Z", _at(120)],
            ["TaskB", "CRAB3", 1, 1, 0, "2026-03-01T21:03:00Z", _at(180)],
        ],
    },
    "jobs": {
        "finished-jobs": 4,
        "failure-rate": 40,
        "core-hours": 23,
        "median-wait-h": 2,
        "newest-jobs": [
            _job(5, CAMPUS, "dan", "local", "Failure", "exit 1", 8, 10, "run.dag"),
            _job(4, CAMPUS, ODD, LOCAL, "Signal", "signal 9", 1, 100, "sim"),
            _job(3, CRAB, "ann", B, "Success", None, 1, 1000, "TaskB"),
            _job(2, PROD, "cmsprod", A, "Failure", "exit 8021", 3, 6000, "ReqA"),
            _job(1, PROD, "cmsprod", A, "Success", None, 2, 4000, "ReqA"),
        ],
        "newest-errors": [
            [_at(3), PROD, "9.0", A, REASON],
            [_at(2), CRAB, "8.0", B, "denied"],
            [_at(1), CRAB, "7.0", B, "denied"],
        ],
    },
    "trends": {  # the silent schedd's means are those of the three passes in which it answered
        "mean-jobs-in-the-queues": {"Running": 34, "Idle": 113.5, "Held": 4, "Not made yet": 498},
        "peaks-of-the-whole-pool": {"Peak cores in use": 176, "Peak running": 52, "Peak idle": 118},
        "mean-cores-in-use-by-type": {"production": 100, "analysis": 8, "other": 2},
        "mean-cores-in-use-by-site": {A: 100, B: 10},
        "mean-cores-in-use-by-user": {"cmsprod": 100, "ann": 8, ODD: 2},
        "mean-cores-by-state": {"Claimed": 116, "Idle": 120, "Retiring": 10, "Unavailable": 4},
        # These snapshots have no figure for idle GPUs, so that is unknown.
        "mean-gpus-by-state": {"Claimed": 2, "Idle": None},
        "mean-demand-by-site": {B: approx(112 / 3), A: approx(100 / 3), "(any)": 2},
        "use-by-site": [[A, 100, 160, 40, 0], [B, 10, 16, 12, 8], [None, 0, 0, 0, 0]],
        "use-by-user": [["cmsprod", 100, 160, 40, 0], ["ann", 8, 8, 8, 0], [ODD, 2, 8, 4, 8]],
    },
    "health": {
        "sources": [
            ["schedd:crab", _at(528), _at(540), 0, 1, 0, 5, 600],
            ["schedd:prod", _at(480), _at(540), 0, 0, 3, 300, 60],
        ],
        "latest-snapshot": [[None, _at(540), 0]],
        "snapshots-taken": {"Complete": 3, "Incomplete": 1},
        "lag-by-source": {"schedd:crab": 10, "schedd:prod": 1},
        "archived-jobs-by-schedd": {PROD: 2, CRAB: 1, CAMPUS: 2},
        "failed-passes": [["schedd:crab", "timed out", 1, _at(180)]],
    },
}
