"""The demo's pool, with the things that make a dashboard go wrong.

`LEAVER` runs 900 jobs twice, and each run ends in the middle of a bucket. The latest pass is half written. Some jobs
have no site. There are more users, tasks, hosts and free slots than a table shows. Two stretches were sampled by cron.
"""

import json
from collections import Counter
from random import Random

from archiver.classad.model import AdKind, RawAd
from archiver.demo.jobs import sample_ads
from archiver.demo.snapshots import sample_snapshots
from archiver.ingest.sampling.jobs import JobGroup
from archiver.ingest.sampling.queue import summarise
from archiver.records.problems import ProblemRow
from archiver.records.snapshots.model import Demand, Queue, Slots
from archiver.records.snapshots.rows import Row, documents, key_of, pass_row

HOUR, DAY = 3600, 86400
MIDNIGHT = 1_772_409_600  # 2026-03-02T00:00:00Z
LATEST = MIDNIGHT + HOUR
HALF_WRITTEN, NOW = LATEST + 150, LATEST + 200
# The last pass of each stretch, its hours, and the seconds between its passes.
STRETCHES = [(MIDNIGHT - 9 * DAY - 1800, 12, 1800), (LATEST - 2400, 1.5, 600), (LATEST, 0.5 + 150 / HOUR, 150)]
PASSES = {
    last - n * interval: interval for last, hours, interval in STRETCHES for n in range(round(hours * HOUR / interval))
}
LEAVER, SITE, SCHEDD = "leaver", "T2_US_MIT", "big.example.org"
LEAVER_ENDS = LATEST - 1200  # its last pass, and the first of the four in a bucket of ten minutes
BETWEEN_RUNS = LATEST - 3000
WAITING_REQUEST, LARGEST_SLOT, WORST_HOST = "only-waiting", 96, "worst.example.org"


def is_sampled(start, seconds):
    """Whether no sample was missed in that time."""
    return sum(interval for at, interval in PASSES.items() if start <= at < start + seconds) == seconds


def _group(state, user, task, **more):
    work = key_of(ScheddName=SCHEDD, Type="production", UserName=user, UserId=user, Task=task)
    return JobGroup(state, work, request=key_of(RequestCpus=1, RequestMemory=1000), priority=5, **more)


def _queue(at):
    jobs = Counter({_group("Running", "nowhere", "local"): 7, _group("Idle", "patient", WAITING_REQUEST): 50_000})
    jobs[_group("Held", "patient", WAITING_REQUEST, hold=key_of(ReasonClass="user"))] = 3
    if at <= LEAVER_ENDS and not BETWEEN_RUNS - 600 <= at < BETWEEN_RUNS + 1200 and at != STRETCHES[0][0]:
        jobs[_group("Running", LEAVER, "sweep", site=SITE)] = 900
        jobs[_group("Idle", LEAVER, "sweep", desired=(SITE, "T1_DE_KIT"))] = 40
    jobs[_group("Idle", "patient", "training", gpus=2)] = 4
    for number in range(30 if at >= LATEST - 600 else 0):
        jobs[_group("Running", f"crowd{number}", f"task{number}", site=f"T3_XX_N{number}")] = 10 + number
    return summarise(jobs, SCHEDD, "second.example.org", {})


def _problems(at):
    found = [("site_starved", "Site", SITE, 25), ("schedd_full", "ScheddName", SCHEDD, 900)]
    found += [("host_failing", "Host", WORST_HOST, 3)] if at > LEAVER_ENDS else []
    for urgency, (kind, field, name, jobs) in enumerate(found, 1):
        words = {"Message": f"{name}: {kind}.", "Severity": "warning", "Command": "condor-archiver problems"}
        figures = {"Urgency": urgency, "Since": MIDNIGHT, "Jobs": jobs, "Cores": 2 * jobs, "Problems": 1}
        yield Row("problem", key_of(Kind=kind, Subject=name, **{field: name}), words | figures)
    yield pass_row(1, [])


def _own_rows(at, interval):
    queue = _queue(at)
    yield from documents("queue", Queue, at, interval, queue.queue)
    yield from documents("demand", Demand, at, interval, queue.demand_by_task)
    in_use = {"RunningCores": 500 if at < MIDNIGHT - 9 * DAY else 200, "ProductionCores": 0, "AnalysisCores": 0}
    yield from documents("demand", Demand, at, interval, [Row("site", key_of(Site="T3_XX_Peak"), in_use)])
    cores = {"Cores": 96, "ClaimedCores": 80, "IdleCores": 16, "StrandedCores": 5}
    gpus = {"TotalGpus": 8, "ClaimedGpus": at % 7, "IdleGpus": 8 - at % 7}
    yield from documents("slots", Slots, at, interval, [Row("site", key_of(Site="T3_XX_Gpus"), gpus)])
    yield from documents("problems", ProblemRow, at, interval, _problems(at))
    if at > BETWEEN_RUNS + 1800:  # a new site, which appears in the middle of a bucket
        yield from documents("slots", Slots, at, interval, [Row("site", key_of(Site="T3_XX_Big"), cores)])
    if at == LATEST:
        slots = [(f"T3_XX_N{number}", 1, 500 + number) for number in range(30)] + [("T3_XX_Big", LARGEST_SLOT, 1)]
        rows = [Row("free", key_of(Site=site, Cpus=cores, Memory=2000), {"Pilots": n}) for site, cores, n in slots]
        # More shapes with one number of cores than a table shows. The more memory, the less time is left.
        rows += [
            Row("free", key_of(Site="T3_XX_Roomy", Cpus=32, Memory=1000 * n, WallTimeMins=100 - n), {"Pilots": 1})
            for n in range(1, 13)
        ]
        rows.append(Row("free", key_of(Site="T3_XX_Cramped", Cpus=32, Memory=500), {"Pilots": 1}))
        yield from documents("slots", Slots, at, interval, rows)


def snapshots():
    for last, hours, interval in STRETCHES:
        yield from sample_snapshots(last, hours=hours + 1e-6, interval=interval)
    for at, interval in PASSES.items():
        yield from _own_rows(at, interval)
    yield from [
        each for each in sample_snapshots(HALF_WRITTEN, hours=150.5 / HOUR, interval=150) if each.key.kind == "queue"
    ][:12]


def _job(number, owner, end, **more):
    job = {"GlobalJobId": f"{SCHEDD}#{number}.0#{end - DAY}", "ClusterId": number, "ProcId": 0, "Owner": owner}
    job |= {
        "JobStatus": 4,
        "QDate": end - DAY,
        "EnteredCurrentStatus": end,
        "RequestCpus": 1,
        "RequestMemory": 1000,
        **more,
    }
    return RawAd("".join(f"{name} = {json.dumps(value)}\n" for name, value in job.items()), "test", role=AdKind.HISTORY)


def _ran(end, host, site=SITE):
    where = {"LastRemoteHost": f"slot1@{host}", "MATCH_GLIDEIN_CMSSite": site}
    return where | {"JobCurrentStartDate": end - HOUR, "RemoteWallClockTime": HOUR, "RemoteUserCpu": 900}


def ads():
    yield from sample_ads(NOW - 1)
    random, jobs = Random(5), []
    for number in range(500):  # two jobs on each of 250 hosts
        end = NOW - random.randrange(1, random.choice([HOUR, DAY, 30 * DAY]))
        ran = _ran(end, f"busy{number // 2}.example.org") | {"JobBatchName": f"batch{number % 40}"}
        jobs.append((random.choice([LEAVER, f"crowd{number % 30}"]), end, ran | {"CompletionDate": end, "ExitCode": 0}))
    twice_a_day = range(NOW - 60, NOW - 30 * DAY, -DAY // 2)
    jobs += [(LEAVER, end, _ran(end, WORST_HOST) | {"CompletionDate": end, "ExitCode": 1}) for end in twice_a_day]
    removed = {"JobStatus": 3, "RemoveReason": "via condor_rm (by user leaver)"}
    for end in range(NOW - 90, NOW - 2 * HOUR, -600):
        jobs += [(LEAVER, end, removed), (LEAVER, end, removed | _ran(end, "fine.example.org", "T2_XX_Fine"))]
    jobs.append(("crowd0", NOW - 99, _ran(NOW - 99, "one.example.org", "T3_XX_One") | {"ExitCode": 1}))
    yield from (_job(number, owner, end, **more) for number, (owner, end, more) in enumerate(jobs, 1))
