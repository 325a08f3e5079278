"""Synthetic history ads shaped like those of a CMS schedd, with about 230 attributes each.

Job N is the same ad whenever the schedd, seed and start are the same, so `first` carries on where an earlier call
stopped. Four jobs end a second, slightly out of order, from forty tasks at a time. Two tasks in three are analysis,
the others production. 4% of jobs are removed and 12% of the rest fail. Every Environment holds a made-up token.
"""

import argparse
import functools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from random import Random

START = int(datetime(2026, 10, 1, tzinfo=UTC).timestamp())
SCHEDD = "ap1@localhost"
FIRST_CLUSTER = 1000  # clear of the ids that a test pool gives to real jobs
JOBS_PER_SECOND = 4
LIVE_TASKS = 40
JOBS_PER_TASK = 100
REMOVED_SHARE = 0.04
FAILED_SHARE = 0.12
FAILURE_CODES = (8001, 8020, 8028, 50660, 60324)
TOKEN_MARK = "secret-"
SITES = tuple(
    f"T{tier}_{country}_{place}"
    for country in ("CH", "DE", "FR", "IT", "UK", "US")
    for tier, place in ((1, "North"), (2, "East"), (2, "West"), (3, "South"))
)
IO_COUNTERS = tuple(
    operation + measure
    for operation in ("Cache", "Open", "Read", "Seek", "Stage", "Write")
    for measure in ("Bytes", "Errors", "Ops", "Segments", "TimeMsecs", "VOps")
)

# Each task fills in the {fields} once, which leaves a template whose %(fields) each of its jobs fills in.
EVERY_JOB = """\
AccountingGroup = "analysis.{user}"
Arguments = "--job=%(number)d --lumi-mask=lumis_%(number)d.json --random-seed=%(random_seed)d"
BytesRecvd = %(received)d.0
BytesSent = %(sent)d.0
ClusterId = %(cluster)d
Cmd = "/srv/tasks/{task}/run_job.sh"
CondorPlatform = "$CondorPlatform: X86_64-AlmaLinux_9.4 $"
CondorVersion = "$CondorVersion: 23.9.6 2024-08-08 BuildID: 748275 $"
CumulativeSlotTime = %(wall)d.0
DAGNodeName = "Job%(number)d"
DESIRED_Sites = "{sites}"
DiskUsage = %(disk)d
EnteredCurrentStatus = %(end)d
Environment = "LANG=C API_TOKEN={token} TASK={request}"
Err = "stderr.%(number)d"
ExitBySignal = false
GlobalJobId = "%(id)s"
ImageSize = %(image)d
In = "/dev/null"
Iwd = "/srv/tasks/{task}"
JobCurrentReconnectAttempt = undefined
JobCurrentStartDate = %(began)d
JobCurrentStartExecutingDate = %(executing)d
JobFinishedHookDone = %(end)d
JobLeaseDuration = 2400
JobPrio = {priority}
JobStartDate = %(began)d
JobUniverse = 5
LastJobLeaseRenewal = %(end)d
LastJobStatus = 2
LastMatchTime = %(began)d
LastRemoteHost = "slot1_%(slot)d@glidein_%(pilot)d@worker%(worker)d.example.org"
LastRemoteWallClockTime = %(wall)d.0
LeaveJobInQueue = false
MATCH_EXP_JOBGLIDEIN_CMSSite = "%(site)s"
MachineAttrGLIDEIN_CMSSite0 = "%(site)s"
MaxWallTimeMins = {minutes}
MemoryUsage = ((ResidentSetSize + 1023) / 1024)
MyType = "Job"
NumJobStarts = 1
NumShadowStarts = 1
Out = "stdout.%(number)d"
Owner = "{user}"
PeriodicRemove = (JobStatus == 2 && MemoryUsage > RequestMemory) || (JobStatus == 5 && time() - EnteredCurrentStatus \
> 10 * 60)
ProcId = 0
QDate = %(queued)d
RemoteSysCpu = %(system_cpu)d.0
RemoteUserCpu = %(user_cpu)d.0
RemoteWallClockTime = %(wall)d.0
RequestCpus = {cores}
RequestDisk = DiskUsage
RequestMemory = {memory}
Requirements = stringListMember(GLIDEIN_CMSSite,DESIRED_Sites) && (TARGET.Memory >= RequestMemory) && (TARGET.Disk \
>= RequestDisk) && (TARGET.Arch == "X86_64")
ResidentSetSize = %(rounded_resident)d
ResidentSetSize_RAW = %(resident)d
ShouldTransferFiles = "YES"
TargetType = "Machine"
TransferInput = "{inputs}"
TransferInputStats = [  ]
User = "{user}@example.org"
WhenToTransferOutput = "ON_EXIT_OR_EVICT"
x509userproxysubject = "/DC=org/DC=example/OU=People/CN={user}"
"""
ANALYSIS = """\
CMS_Type = "Analysis"
CRAB_AsyncDest = "{destination}"
CRAB_ReqName = "{request}"
CRAB_UserHN = "{user}"
CRAB_Workflow = "{request}"
DAGManJobId = {dagman}
"""
PRODUCTION = """\
CMS_Type = "Production"
WMAgent_RequestName = "{campaign}"
WMAgent_SubTaskName = "/{campaign}/Processing"
"""
COMPLETED = """\
{payload_code} = %(code)d
CommittedTime = %(wall)d
CompletionDate = %(end)d
ExitCode = %(exit_code)d
JobStatus = 4
ToE = [ Who = "itself"; How = "OF_ITS_OWN_ACCORD"; HowCode = 0; When = %(end)d ]
"""
REMOVED = """\
CommittedTime = 0
JobStatus = 3
RemoveReason = "via condor_rm (by user {user})"
"""
COUNTERS = "".join(
    f"ChirpCMSSW{name} = %({name})d\nChirpCMSSW_cmsRun1_{name} = %(step{name}).3f\n" for name in IO_COUNTERS
)


@dataclass(frozen=True)
class Task:
    owner: str
    cores: int
    memory: int
    sites: list[str]
    completed_template: str
    removed_template: str


@dataclass(frozen=True)
class Job:
    """One ad's `text`, with no banner, and the facts that a test may expect to find in the archive."""

    id: str
    cluster: int
    owner: str
    site: str
    end: int
    removed: bool
    code: int | None  # the payload's; ExitCode is its low byte
    text: str

    def banner(self, offset: int = 0) -> str:
        completion = -1 if self.removed else self.end
        return (
            f'*** Offset = {offset} ClusterId = {self.cluster} ProcId = 0 Owner = "{self.owner}" '
            f"CompletionDate = {completion}\n"
        )


@functools.lru_cache(4 * LIVE_TASKS)
def _task(number: int, seed: int) -> Task:
    draw = Random(f"task {number} of {seed}")
    user = f"user{draw.randrange(200):03}"
    sites = draw.sample(SITES, draw.choice((1, 1, 3, 8, 20)))
    cores, memory = draw.choice((1, 1, 1, 4, 8)), draw.choice((2000, 2500, 4000, 16000))
    is_analysis = number % 3 != 0
    fields = {
        "task": number,
        "user": user,
        "cores": cores,
        "memory": memory,
        "sites": ",".join(sites),
        "priority": draw.choice((0, 10, 85000)),
        "minutes": draw.choice((600, 1315, 2750)),
        "request": f"260930_{number:06}:{user}_crab_selection_{draw.randbytes(4).hex()}",
        "campaign": f"prod_Campaign{number % 7}_{number}",
        "destination": draw.choice(SITES),
        "dagman": number * 10,
        "token": TOKEN_MARK + draw.randbytes(8).hex(),
        "inputs": ",".join(f"part_{part}.tar.gz" for part in range(8)),
        "payload_code": "Chirp_CRAB3_Job_ExitCode" if is_analysis else "Chirp_WMCore_cmsRun_ExitCode",
    }
    local = "".join(
        f"Site_Flag{n} = {draw.choice(('true', 'false'))}\n"
        f'Site_Label{n} = "label_{draw.randbytes(5).hex()}"\n'
        f"Site_Limit{n} = {draw.randrange(100_000)}\n"
        for n in range(30)
    )
    common = EVERY_JOB + COUNTERS + local + (ANALYSIS if is_analysis else PRODUCTION)
    templates = ("".join(sorted((common + end).format_map(fields).splitlines(True))) for end in (COMPLETED, REMOVED))
    return Task(user, cores, memory, sites, *templates)


def _identity(number: int, schedd: str, seed: int, start: int) -> tuple[Random, str, int, int, int]:
    """The first draws of a job: enough for its id, without the cost of its text."""
    draw = Random(seed << 40 | number)
    end = start + number // JOBS_PER_SECOND + draw.randrange(3)
    began = end - draw.randrange(60, 40_000)
    queued = began - draw.randrange(10, 20_000)
    return draw, f"{schedd}#{FIRST_CLUSTER + number}.0#{queued}", queued, began, end


def job(number: int, schedd: str = SCHEDD, seed: int = 1, start: int = START) -> Job:
    draw, job_id, queued, began, end = _identity(number, schedd, seed, start)
    task = _task(number // (LIVE_TASKS * JOBS_PER_TASK) * LIVE_TASKS + number % LIVE_TASKS, seed)
    unit = draw.random
    wall, cluster, site = end - began, FIRST_CLUSTER + number, draw.choice(task.sites)
    removed = unit() < REMOVED_SHARE
    code = draw.choice(FAILURE_CODES) if unit() < FAILED_SHARE else 0
    resident = int(task.memory * 1024 * draw.uniform(0.2, 1.05))
    fields = {
        "number": number,
        "cluster": cluster,
        "id": job_id,
        "site": site,
        "queued": queued,
        "began": began,
        "executing": began + 5,
        "end": end,
        "wall": wall,
        "user_cpu": wall * task.cores * draw.uniform(0.2, 0.98),
        "system_cpu": wall * unit() / 50,
        "resident": resident,
        "rounded_resident": (resident // 250_000 + 1) * 250_000,
        "image": 2 * resident,
        "disk": unit() * 1e7,
        "sent": unit() * 1e7,
        "received": unit() * 1e8,
        "code": code,
        "exit_code": code & 0xFF,
        "slot": unit() * 9,
        "pilot": draw.getrandbits(24),
        "worker": unit() * 5000,
        "random_seed": draw.getrandbits(32),
    }
    for name in IO_COUNTERS:
        fields[name] = unit() * 10 ** (1 + int(unit() * 9))
        fields["step" + name] = unit() * 1e5
    text = (task.removed_template if removed else task.completed_template) % fields
    return Job(job_id, cluster, task.owner, site, end, removed, None if removed else code, text)


def jobs(count: int, first: int = 0, schedd: str = SCHEDD, seed: int = 1, start: int = START) -> Iterator[Job]:
    return (job(number, schedd, seed, start) for number in range(first, first + count))


def job_ids(count: int, first: int = 0, schedd: str = SCHEDD, seed: int = 1, start: int = START) -> list[str]:
    return [_identity(number, schedd, seed, start)[1] for number in range(first, first + count)]


def ad_text(number: int, **options) -> str:
    return job(number, **options).text


def history_records(count: int, first: int = 0, offset: int = 0, **options) -> Iterator[str]:
    """Each ad with the banner that follows it in a history file. The first starts at `offset`."""
    last_line = 0
    for each in jobs(count, first, **options):
        banner = each.banner(last_line)  # as a schedd does, which gives the start of the file's last line
        last_line = offset + len(each.text)
        offset = last_line + len(banner)
        yield each.text + banner


def history_text(count: int, first: int = 0, **options) -> str:
    return "".join(history_records(count, first, **options))


def write_history(path: Path, count: int, first: int = 0, **options) -> Path:
    """Append to a history file, in constant memory."""
    with path.open("a") as file:
        file.writelines(history_records(count, first, file.tell(), **options))
    return path


def write_per_job_files(directory: Path, count: int, first: int = 0, **options) -> list[Path]:
    """Write each file under a hidden name and rename it, as a schedd does."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for each in jobs(count, first, **options):
        unfinished = directory / f".history.{each.cluster}.0.tmp"
        unfinished.write_text(each.text)
        paths.append(unfinished.rename(directory / f"history.{each.cluster}.0"))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many jobs")
    parser.add_argument("--first", type=int, default=0, help="the number of the first")
    parser.add_argument("--schedd", default=SCHEDD)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--start", type=int, default=START, help="when job 0 ends, in seconds since 1970")
    parser.add_argument("--per-job-dir", type=Path, help="write one file a job here, not a history to standard output")
    options = vars(parser.parse_args())
    if directory := options.pop("per_job_dir"):
        write_per_job_files(directory, **options)
    else:
        sys.stdout.writelines(history_records(**options))


if __name__ == "__main__":
    main()
