"""Queued jobs whose hours can be added up on paper, and a reading of their queue."""

from archiver.classad.model import RawAd
from archiver.classad.values import to_old_syntax
from archiver.ingest.sampling.jobs import projection
from archiver.ingest.sampling.queue import sample_queue
from archiver.upkeep.unfinished import store_queues
from tests.ads import job_id
from tests.runs import HOUR, SUBMITTED

SCHEDD = "ap1@localhost"


def running(number, start, cores=1, host="node1", site="North", user="alice", schedd=SCHEDD, **attributes):
    """The attributes of a job in its first run. `tests.runs.ran` gives the record of the same job."""
    usual = {
        "GlobalJobId": job_id(number, schedd, SUBMITTED),
        "ClusterId": number,
        "ProcId": 0,
        "QDate": SUBMITTED,
        "JobStatus": 2,
        "Owner": user,
        "RequestCpus": cores,
        "NumShadowStarts": 1,
        "RemoteWallClockTime": 0.0,
        "RemoteHost": f"slot1@{host}",
        "MachineAttrGLIDEIN_Site0": site,
        **dict.fromkeys(["JobStartDate", "JobCurrentStartDate", "ShadowBday", "EnteredCurrentStatus"], start),
    }
    return {name: value for name, value in (usual | attributes).items() if value is not None}


def stopped(number, start, hours, status=1, host="node1", **options):
    """The same job once that run is over. By default the job is idle."""
    after = {"JobStatus": status, "LastJobStatus": 2, "EnteredCurrentStatus": start + int(hours * HOUR)}
    after |= {"RemoteHost": None, "ShadowBday": None, "LastRemoteHost": f"slot1@{host}"}
    after |= dict.fromkeys(["RemoteWallClockTime", "LastRemoteWallClockTime"], hours * HOUR)
    return running(number, start, **after | options)


def queue_at(archive, clock, *jobs, schedd=SCHEDD, read_at=None):
    """Sample a queue whose schedd's clock says `clock`. The schedd sends only the attributes that are asked for."""
    asked = {"ServerTime", *projection(archive.config)}
    texts = (
        "\n".join(f"{name} = {to_old_syntax(value)}" for name, value in job.items() if name in asked)
        for job in ({**job, "ServerTime": clock} for job in jobs)
    )
    ads = [RawAd(text, schedd) for text in texts]
    queue = sample_queue(archive.pipeline.converter.normaliser, ads, schedd, "cm").started
    queue.read_at = read_at or queue.read_at
    return queue


def read_queue(archive, clock, *jobs, **options):
    """Do what the daemon does with a schedd's answer."""
    assert store_queues(archive.pipeline, [queue_at(archive, clock, *jobs, **options)]) == []
