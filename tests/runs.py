"""Records of jobs and attempts whose hours can be added up on paper."""

from datetime import UTC, datetime

from archiver.classad.values import to_old_syntax
from tests.ads import record

HOUR = 3600


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


SUBMITTED = at("2025-10-01")


def ran(number, start, hours, cores=1, busy=1, host="node1", site="North", user="alice", **attributes):
    """A job whose only run took `hours` from `start`, with this share of its cores `busy`. Text needs no quotes."""
    seconds = int(hours * HOUR)
    usual = {
        "Owner": user,
        "RequestCpus": cores,
        "NumShadowStarts": 1,
        "LastRemoteHost": f"slot1@{host}",
        "MachineAttrGLIDEIN_Site0": site,
        **dict.fromkeys(["JobStartDate", "JobCurrentStartDate"], start),
        **dict.fromkeys(["RemoteWallClockTime", "LastRemoteWallClockTime", "CommittedTime"], seconds),
        **dict.fromkeys(["RemoteUserCpu", "CumulativeRemoteUserCpu"], seconds * cores * busy),
    }
    texts = {name: None if value is None else to_old_syntax(value) for name, value in (usual | attributes).items()}
    return record(number, submitted=SUBMITTED, end=start + seconds, **texts)


def exited(number, start, hours, **options):
    """The epoch record of a run that exited. HTCondor writes it while the job still counts as running."""
    running = {"JobStatus": 2, "CompletionDate": None, "CommittedTime": 0, "EpochWriteDate": start + int(hours * HOUR)}
    return ran(number, start, hours, **running | options).replace("Offset = 0", "EPOCH")


def evicted(number, start, hours, **options):
    """The epoch record of a job's first run, which used no CPU and was lost."""
    return exited(number, start, hours, busy=0, ExitCode=None, **options)


def held(number, start, hours, **options):
    """The same for a run that went over its memory."""
    return evicted(number, start, hours, **{"HoldReasonCode": 34} | options)


def mirror(number, start, hours, **options):
    """The job that the job router sent on, which repeats the usage of the routed job."""
    return ran(number, start, hours, RoutedToJobId="1.0", LastRemoteHost=None, **options)


def dagman(number, start, hours, **options):
    return ran(number, start, hours, busy=0, JobUniverse=7, Cmd="condor_dagman", LastRemoteHost=None, **options)
