"""The demo's made-up pool: its sites and its work. Times are seconds from now, so the past is negative.

What there is to find:
- `BLACK_HOLE` has failed every job for twenty hours. Its site, `GLEXEC_SITE`, has shadow errors too.
- `GREEDY_USER` asks for several times the memory and cores that the jobs use, and is kept to a group's quota.
- `WAITING_USER` may run only at `FULL_SITE`, which production fills, and at `HELD_SITE`, whose pilots are held.
- `OVERSIZED_TASK` fits no slot, `HELD_TASK` goes over its memory, and a licence limits another task.
- `EVICTING_SITE` evicts jobs, `LIMITED_SCHEDD` is at its limit, and `MISSING_SCHEDD` was silent for a while.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from archiver.core.times import DAY, HOUR

START = -7 * DAY - 6 * HOUR  # the pool is empty before this
POOL = "collector.example.org"
FULL_SITE, EVICTING_SITE, HELD_SITE, GLEXEC_SITE = "T1_US_FNAL", "T2_US_MIT", "T2_IT_Bari", "T2_UK_London_IC"
KIT, CERN, CAMPUS_SITE = "T1_DE_KIT", "T2_CH_CERN", "Campus"
SCHEDDS = tuple(f"{name}.example.org" for name in ("prod1", "prod2", "crab1", "crab2", "submit.campus"))
_PROD, LIMITED_SCHEDD, _CRAB, MISSING_SCHEDD, CAMPUS_SCHEDD = SCHEDDS
JOB_LIMITS = dict.fromkeys(SCHEDDS, 200) | {LIMITED_SCHEDD: 6}
PRODUCTION_USER, WAITING_USER, GREEDY_USER, DAG_USER = "cmsprod", "user04", "user05", "user06"
OVERSIZED_TASK, HELD_TASK = "260301_101500:user03_crab_skim", "260301_083000:user02_crab_ttbar"
QUOTAS = {"production": 100, "analysis": 70, "biology": 34, "physics": 12}  # in cores
CAPPED_GROUP = "physics"  # the other groups may use what is left over
LICENCE, LICENCES = "solver", 2

PILOT_SECONDS, RETIREMENT_SECONDS, MB_A_CORE = 2 * DAY, 6 * HOUR, 4000
PILOTS_HELD_SINCE, BLACK_HOLE_SINCE, SILENCE = -52 * HOUR, -20 * HOUR, range(-21 * HOUR // 2, -9 * HOUR)


class Machine(NamedTuple):
    """A worker node, which runs one pilot after another."""

    site: str
    host: str
    cores: int
    phase: int  # the time at which one of its pilots starts
    gpu_model: str | None = None

    @property
    def gpus(self) -> int:
        return 2 if self.gpu_model else 0

    def pilot_end(self, at: int) -> int | None:
        """Return the end of the pilot that runs at time `at`, or None if no pilot runs then."""
        started = at - (at - self.phase) % PILOT_SECONDS
        return None if self.site == HELD_SITE and started > PILOTS_HELD_SINCE else started + PILOT_SECONDS


def _machines(site: str, count: int, cores: int, name: str = "wn", gpu_models: tuple[str, ...] = ()) -> list[Machine]:
    domain = f"{site.lower().replace('_', '-')}.example.org"
    phases = (PILOT_SECONDS * number // count - (len(site) + cores) * 777 for number in range(count))
    return [
        Machine(site, f"{name}{number + 1:02}.{domain}", cores, phase, gpu_models[number] if gpu_models else None)
        for number, phase in enumerate(phases)
    ]


MACHINES = (
    *_machines(FULL_SITE, 4, 16),
    *_machines(KIT, 5, 8),
    *_machines(CERN, 3, 8),
    *_machines(EVICTING_SITE, 2, 8),
    *_machines(HELD_SITE, 6, 1),
    *_machines(GLEXEC_SITE, 5, 2),
    *_machines(CAMPUS_SITE, 5, 8, "node"),
    *_machines(CAMPUS_SITE, 2, 4, "gpu", ("NVIDIA A100-SXM4-40GB", "NVIDIA L40S")),
)
BLACK_HOLE = "wn03.t2-uk-london-ic.example.org"


@dataclass(frozen=True, eq=False)
class Task:
    """Jobs that are alike, and the rate at which they are submitted."""

    user: str
    group: str
    schedd: str
    sites: tuple[str, ...]  # empty means any site
    attributes: Mapping[str, Any] = field(repr=False)  # name the task in its jobs' ads
    cores: int = 1
    memory: int = 2000  # MiB asked for
    used_memory: int = 1400
    minutes: int = 210  # a job's usual run time
    busy: float = 0.7  # the share of its cores that a job uses
    gpu_use: float | None = None  # the share of its GPU that a job uses, if the job asks for a GPU
    read_gb: float = 0.3
    failing: float = 0.03
    per_hour: float = 0
    max_idle: int = 15
    since: int = START


def _production(request: str, step: str, priority: int, schedd: str, *sites: str, **more: Any) -> Task:
    names = {"CMS_Type": "Production", "CMS_JobType": "Merge" if "Merge" in step else "Production"}
    names |= {"WMAgent_RequestName": request, "WMAgent_SubTaskName": f"/{request}/{step}"}
    attributes = {**names, "JobPrio": priority, "MaxWallTimeMins": 360, "ProjectName": "cms"}
    return Task(PRODUCTION_USER, "production", schedd, sites, attributes, busy=0.84, **more)


def _analysis(name: str, schedd: str, *sites: str, **more: Any) -> Task:
    user = name.partition(":")[2].partition("_")[0]
    names = {"CMS_Type": "Analysis", "CRAB_UserHN": user, "CRAB_ReqName": name}
    attributes = {**names, "JobPrio": 10, "MaxWallTimeMins": 360, "ProjectName": "cms"}
    return Task(user, "analysis", schedd, sites, attributes, **more)


def _campus(user: str, program: str, project: str, group: str, *, licensed: bool = False, **more: Any) -> Task:
    attributes = {"Cmd": f"/home/{user}/{program}", "ProjectName": project, "JobPrio": 0}
    attributes |= {"ConcurrencyLimits": LICENCE} if licensed else {}
    return Task(user, group, CAMPUS_SCHEDD, () if "gpu_use" in more else (CAMPUS_SITE,), attributes, **more)


_HIGGS = "pdmvserv_task_HIG-Run3Summer24DR-00101__v1_T_260227_120000_1001"
_TOP = "pdmvserv_task_TOP-Run3Summer24GS-00202__v1_T_260228_090000_2002"
TASKS = (
    _production(_HIGGS, "HIG-Run3Summer24DR-00101_0", 110_000, _PROD, FULL_SITE,
                cores=8, memory=16000, used_memory=12000, per_hour=6, max_idle=30),
    _production(_HIGGS, "MergeAODSIM", 130_000, _PROD, KIT, CERN, minutes=60, per_hour=1),
    _production(_TOP, "TOP-Run3Summer24GS-00202_0", 85_000, LIMITED_SCHEDD, KIT, CERN,
                cores=4, memory=8000, used_memory=8400, per_hour=4),
    _analysis("260301_070000:user01_crab_zmumu", _CRAB, CERN, EVICTING_SITE, HELD_SITE, GLEXEC_SITE,
              minutes=250, per_hour=6.5, max_idle=30),
    _analysis(HELD_TASK, MISSING_SCHEDD, CERN, GLEXEC_SITE, used_memory=1600, per_hour=3),
    _analysis(OVERSIZED_TASK, _CRAB, CERN, EVICTING_SITE, memory=48000, per_hour=20, since=-14 * HOUR),
    _analysis("260301_091000:user04_crab_dijet", MISSING_SCHEDD, HELD_SITE, busy=0.3, per_hour=1, max_idle=25),
    _analysis("260301_110000:user04_crab_ntuples", _CRAB, FULL_SITE, cores=2, per_hour=20, since=-30 * HOUR),
    _campus(GREEDY_USER, "simulate", "climate", CAPPED_GROUP,
            cores=4, memory=16000, used_memory=1500, minutes=120, busy=0.24, per_hour=3, max_idle=10),
    _campus(DAG_USER, "fit.py", "genomes", "biology", gpu_use=0.65, minutes=150, busy=0.9, read_gb=1, per_hour=0.7),
    _campus("user07", "notebook.sh", "proteins", "biology", gpu_use=0.02, minutes=240, busy=0.1, per_hour=0.2),
    _campus("user07", "dock", "proteins", "biology", licensed=True, minutes=180, busy=0.95, per_hour=2, max_idle=6),
)  # fmt: skip

DAG_NAME = "variants.dag"
DAG_STARTS = range(-7 * DAY - 2 * HOUR, 0, DAY)
_STEP = _campus(DAG_USER, "", "genomes", "biology", memory=8000, busy=0.8, read_gb=1.5, failing=0)
# Each step's name, nodes and jobs. A step starts when the previous step is done.
DAG_STEPS = (
    ("split", 1, replace(_STEP, minutes=20, memory=1000, used_memory=600, busy=0.4)),
    ("align", 16, replace(_STEP, cores=4, minutes=70, used_memory=6000, failing=0.15)),
    ("call", 8, replace(_STEP, cores=2, minutes=40, used_memory=2200, failing=0.05)),
    ("merge", 1, replace(_STEP, minutes=30, memory=16000, used_memory=11000, busy=0.4)),
)
