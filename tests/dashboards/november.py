"""Jobs around a November in Chicago, and what the dashboards about usage must say of that month.

Summer time ends on the 2nd. Ann's job crosses into the month, and Bob's crosses out of it after a restart at another
site. Only the first run of Bob's job held a GPU. Dan's job ran just after the month, and Eve's still runs.
"""

from datetime import datetime
from zoneinfo import ZoneInfo

from tests.queues import read_queue, running
from tests.runs import HOUR, evicted, ran

ZONE = "America/Chicago"


def at(text):
    return int(datetime.fromisoformat(f"2025-{text}").replace(tzinfo=ZoneInfo(ZONE)).timestamp())


SINCE, UNTIL = at("11-01"), at("12-01")
_BOB = {"user": "bob", "cores": 2, "RequestMemory": 1024, "ProjectName": "fluids", "JobBatchName": "flow"}
_RESTARTED = {"NumShadowStarts": 2, "JobStartDate": at("11-30T20"), "RemoteWallClockTime": 5 * HOUR}
_A100 = {"RequestGPUs": 2, "GPUsAverageUsage": 0.5, "MachineAttrGPUs_DeviceName0": "A100"}
_RECORDS = (
    ran(1, at("10-31T22"), 5, cores=4, busy=0.5, user="ann", ProjectName="stars", JobBatchName="sky"),
    evicted(2, at("11-30T20"), 2, site="South", host="node2", RequestGPUs=1, **_BOB),
    ran(2, at("11-30T23"), 3, **_BOB, **_RESTARTED),
    ran(3, at("11-30T12"), 1, site="South", host="node2", **_BOB),
    ran(4, at("11-02"), 26, user="cat", ProjectName="stars", ExitCode=1, **_A100),
    ran(5, at("12-01T01"), 7, user="dan", ProjectName="stars"),
)


def fill(archive):
    archive.store(*_RECORDS)
    read_queue(archive, at("12-01T09"), running(6, at("11-30T18"), user="eve", ProjectName="fluids"))


TILES = {
    "Finished jobs": 3,
    "Core hours": 4 * 3 + 2 * (2 + 1) + 2 + 26 + 6,
    "Running core hours": 6,
    "GPU hours": 2 + 2 * 26,
}
CORE_HOURS = {"Projects": {"stars": 12 + 26, "fluids": 8 + 6}, "Sites": {"North": 12 + 2 + 26 + 6, "South": 4 + 2}}
CORE_HOURS_BY_DAY = {("stars", "11-01"): 12, ("stars", "11-02"): 25, ("stars", "11-03"): 1, ("fluids", "11-30"): 14}
GPU_TILES = {"GPU hours": 54, "GPU efficiency (%)": 25}
GPU_HOURS_AND_JOBS = {"cat": [52, 1], "bob": [2, 0]}
