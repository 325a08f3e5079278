"""A pool in which each condition of `problems` is met once, beside subjects that only come close."""

from itertools import count

from archiver.config import Config
from archiver.core.times import iso_time
from archiver.ingest.pipeline import open_pipeline
from archiver.ingest.sources.batch import Batch
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.kinds import GAUGE_KINDS
from archiver.records.snapshots.rows import Row, documents, key_of, pass_row
from archiver.records.transfers.documents import transfer_document
from archiver.store.templates import install_templates
from tests.ads import ad, convert

ODD = "it's $(x) `y`; {{z}} *"  # users can name their jobs' site
CACHE = "ca'c\\\"he"


def store(archive, rows, ads=()):
    config = Config(url=[archive.server.url], index_prefix=archive.prefix, state_dir=archive.state_dir / "writer")
    pipeline = open_pipeline(config)
    install_templates(pipeline.client, config)
    counts = pipeline.archive("test", Batch(list(ads), rows))
    assert (counts.stored >= len(rows), counts.refused) == (True, 0)
    archive.server.refresh(f"{archive.prefix}-*")
    return pipeline.open_archive()


def one_pass(at, interval=180, **kinds):
    return [
        document
        for kind, rows in kinds.items()
        for document in documents(kind, GAUGE_KINDS[kind], at, interval, [*rows, pass_row(1, [])])
    ]


def snapshot(at, *, trouble):
    def schedd(name, **values):
        usual = {"Answered": True, "RecentDaemonCoreDutyCycle": 0.3, "MaxJobsRunning": 4321, "TotalIdleJobs": 7}
        usual |= {"PercentOfJobLimit": 50, "TotalRunningJobs": 2160}
        return Row("schedd", key_of(ScheddName=name), usual | (values if trouble else {}))

    def site(name, idle, **values):
        sizes = {"Pilots": 9, "Cores": 400, "IdleCores": idle, "ClaimedCores": 400 - idle}
        return Row("site", key_of(Site=name), sizes | values)

    def request(site, **values):
        key = key_of(ScheddName="holds", UserName="ann", Site=(site,), DESIRED_Sites=(site,), RequestMemory=64000)
        return Row("request", key, {"Idle": 50, "IdleCores": 50, "RequestCpus": 1, "OldestQDate": at - 7200} | values)

    def negotiator(name, seconds, age):
        cycle = {"Duration": seconds, "Phase4Duration": seconds, "End": at - age}
        values = {f"LastNegotiationCycle{part}0": value for part, value in cycle.items()}
        return Row("negotiator", key_of(Pool="cm", NegotiatorName=name), values)

    held = {"Held": 500 if trouble else 0, "HoldReason": "disk quota exceeded", "ReasonClass": "other"}
    silent = Row("schedd", key_of(ScheddName="silent"), {"Answered": False, "Error": "timed out"})
    return one_pass(
        at,
        queue=[
            Row("schedd", key_of(ScheddName="holds"), {"Held": held["Held"]}),
            Row("hold", key_of(ScheddName="holds", UserName="ann"), held),
            Row("schedd", key_of(ScheddName="always holds"), {"Held": 9200 if trouble else 9000}),
            request("full"),
            request("stranded"),
            request("invented by a user", Idle=9),
            request("pilots on their way", OldestQDate=at - 600),
            request("unwanted", LastRejMatchReason="concurrency limit x reached", LastRejMatchTime=at),
            *([request("wanted"), request("gpus", IdleGpus=50), request("empty")] if trouble else []),
        ],
        schedds=[
            schedd("sound"),
            schedd("busy", RecentDaemonCoreDutyCycle=0.99),
            schedd("limit", PercentOfJobLimit=100, TotalRunningJobs=4321),
            schedd("limit, with no job waiting", PercentOfJobLimit=100, TotalRunningJobs=4321, TotalIdleJobs=0),
            silent if trouble else schedd("silent"),
        ],
        slots=[
            site("wanted", 300),
            Row("size", key_of(Site="wanted", Cpus=8, Memory=16000), {"Pilots": 9}),
            site("unwanted", 300, TotalGpus=8, IdleGpus=8),
            site("full", 20),
            *(Row("site", key_of(Site=name), {"Pilots": 0, "Cores": 0}) for name in ("empty", "pilots on their way")),
            site("stranded", 300, StrandedCores=300),
            site("gpus", 0, TotalGpus=8, IdleGpus=6),
        ],
        negotiators=[negotiator("slow", 777 if trouble else 20, 30), negotiator("hung", 20, 4000 if trouble else 30)],
    )


def history(now):
    numbers = count(1)

    def runs(site, host, jobs, banner="", age=600, **attributes):
        where = {"MATCH_EXP_JOB_GLIDEIN_Site": f'"{site}"', "LastRemoteHost": f'"slot1@{host}"', "Cmd": '"sim"'}
        times = {"submitted": now - 9 * 3600, "end": now - age, "JobCurrentStartDate": now - age - 8 * 3600}
        return "".join(ad(next(numbers), **where | times | attributes) + (banner or "***\n") for _ in range(jobs))

    def attempts(site, host, jobs, **attributes):
        ran = {"JobStatus": 2, "CompletionDate": None, "EpochWriteDate": now - 600, "NumShadowStarts": 1}
        return runs(site, host, jobs, "*** EPOCH ClusterId=1 ProcId=0 RunInstanceId=0\n", **ran | attributes)

    evicted = {"ExitCode": None, "VacateReasonCode": 1013, "VacateReason": '"the pilot was killed"'}
    removed = {"JobStatus": 3, "ExitCode": None, "RemoveReason": '"via condor_rm (by user alice)"'}
    gpus = {"RequestGPUs": 2, "GPUsAverageUsage": 0.0, "RemoteWallClockTime": 8 * 3600, "Owner": '"hoarder"'}
    return convert(
        "".join(
            runs("a", f"a{n}", 10) + attempts("a", f"a{n}", 10) + attempts("c", f"c{n}", 5, **evicted) for n in range(4)
        )
        + "".join(runs(ODD, f"b{n}", 5, ExitCode=42) for n in range(4))
        + runs("a", "hole", 60, ExitCode=127)
        + runs("a", "mended", 30, age=3 * 3600, ExitCode=1)
        + runs("a", "mended", 6, age=2 * 3600)
        + runs("a", "taken out", 30, age=7 * 3600, ExitCode=1)
        + runs("a", "unlucky", 30, **removed)
        + runs("a", "gpu", 4, **gpus)
        + attempts("a", "flaky", 30, **evicted),
        archiving=True,
    ).documents


def transfers(now):
    def files(count, endpoint, failed=(), error=None):
        body = {"@timestamp": iso_time(now), "EpochWriteDate": now, "Endpoint": endpoint, "Site": "a"}
        body["archived"] = {"schema_version": SCHEMA_VERSION}  # or a daemon would derive it again
        body |= {"TransferFailed": int(bool(error)), "FailedEndpoints": list(failed), "ErrorClass": error}
        return [{name: value for name, value in body.items() if value or value == 0}] * count

    bodies = [
        *files(8, "sound", [CACHE]),
        *files(4, CACHE, [CACHE], "timeout"),
        *files(11, "busy", ["busy"], "server"),
        *files(12, "busy"),
        *files(30, "misspelt", ["misspelt"], "not_found"),
    ]
    return [transfer_document(body | {"TransferId": str(n)}) for n, body in enumerate(bodies)]
