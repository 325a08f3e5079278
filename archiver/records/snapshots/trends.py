"""The `trends` kind: an hour of snapshots as means and peaks."""

from collections import defaultdict
from typing import Any, NamedTuple

from pydantic import create_model

from archiver.records.fields import Count, Keyword, Measure, described
from archiver.records.snapshots.model import OTHER, WEIGHT_SUFFIX, AtSite, Snapshot, weight

TRENDS = "trends"
TREND_NAMES = "trend_names"  # the users' names in the trends, which have a retention of their own
PEAK = "Peak"
_WEIGHTED = (
    *("Running", "Idle", "Held", "Unmaterialized", "RunningCores", "RunningGpus", "Pressure", "Pilots"),
    *("ClaimedCores", "IdleCores", "RetiringCores", "UnavailableCores", "ClaimedGpus", "IdleGpus"),
)


class RollUp(NamedTuple):
    """What is kept of one kind of snapshot."""

    level: str  # the level that is read
    gauges: tuple[str, ...]
    keys: tuple[str, ...] = ("Site",)


ROLL_UPS = {
    "queue": RollUp(
        "group",
        ("Running", "Idle", "Held", "Unmaterialized", "RunningCores", "IdleCores", "RunningGpus", "IdleGpus"),
        ("Site", "Type", "UserName", "UserId", "ScheddName"),
    ),
    "demand": RollUp("site", ("Pressure", "UniquePressure", "PressureCores")),
    "slots": RollUp(
        "site",
        (
            *("Pilots", "Cores", "ClaimedCores", "IdleCores", "RetiringCores", "UnavailableCores"),
            *("MemoryMB", "ClaimedMemoryMB", "TotalGpus", "ClaimedGpus", "IdleGpus"),
        ),
    ),
    "factories": RollUp("site", ("RunningPilots", "IdlePilots", "HeldPilots")),
}
LEVEL_OF_KEY = {"Site": "site", "Type": "type", "UserName": "user", "UserId": "user", "ScheddName": "schedd"}


class _TrendKeys(AtSite, Snapshot):
    """An hour of one kind of snapshot. `@timestamp` is the hour's start. Select one `Kind` and one `Level`.

    Means add up over the rows of a level. Peaks do not, so each level has its own.

    Levels:
    - `total`: one row, for the pool. `demand` has none, since a job counts at each of its sites.
    - `site`: one row a site. In `queue`, idle and held jobs are in the row that has no site.
    - `type`, `user`, `schedd`: for `queue`, one row for each.
    - `group`: for `queue`, by site, type, user and schedd together, with means only.
    - `pass`: one row, which is written last and marks the hour as complete.
    """

    Kind: Keyword = described("The kind of snapshot: `queue`, `demand`, `slots` or `factories`.")
    Samples: Count = described("On the `pass` row: the passes that the hour had.")
    Type: Keyword = described("The type of the jobs.")
    UserName: Keyword = described("Their user.")
    UserId: Keyword = described("`UserName` with its domain, as on jobs.")
    ScheddName: Keyword = described("Their schedd.")


def _gauge_fields() -> dict[str, Any]:
    """Declare a mean and a peak for each gauge of `ROLL_UPS`, and the weighted means that Kibana charts."""
    kinds = defaultdict(list)
    for kind, roll_up in ROLL_UPS.items():
        for gauge in roll_up.gauges:
            kinds[gauge].append(f"`{kind}`")
    fields = {gauge: described(f"The hour's mean of this field of {' or '.join(kinds[gauge])}.") for gauge in kinds}
    fields |= {PEAK + gauge: described(f"The highest `{gauge}` in one pass.") for gauge in kinds}
    fields |= {gauge + WEIGHT_SUFFIX: weight(gauge) for gauge in _WEIGHTED}
    return {name: (Measure, field) for name, field in fields.items()}


Trend = create_model("Trend", __base__=_TrendKeys, __doc__=_TrendKeys.__doc__, **_gauge_fields())


def without_user(row: dict[str, Any]) -> dict[str, Any]:
    """Return the row with `OTHER` for its user, and without peaks, since the peaks of several users do not add up."""
    if "UserName" not in row:
        return row
    kept = {name: value for name, value in row.items() if not name.startswith(PEAK)}
    return kept | {"UserName": OTHER, "UserId": OTHER}
