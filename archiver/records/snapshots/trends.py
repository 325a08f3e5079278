"""The `trends` kind: an hour of snapshots as means and peaks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import create_model

from archiver.records.fields import Count, Keyword, Measure, described
from archiver.records.snapshots.model import OTHER, PASS, WEIGHT_SUFFIX, AtSite, Snapshot, SnapshotPass, weight
from archiver.records.snapshots.rows import GroupKey, Row, RowSums, key_of

TRENDS = "trends"
TREND_NAMES = "trend_names"  # the users' names in them, which have a retention of their own
PEAK = "Peak"
MAX_ROWS = 5000  # of one level and hour; the smallest of the rest are added together
_DECIMALS = 6
_WEIGHTED = (
    *("Running", "Idle", "Held", "RunningCores", "RunningGpus", "Pressure", "Pilots"),
    *("ClaimedCores", "IdleCores", "RetiringCores", "UnavailableCores", "ClaimedGpus", "IdleGpus"),
)


class RollUp(NamedTuple):
    """What is kept of one kind of snapshot."""

    level: str  # the one that is read
    gauges: tuple[str, ...]
    keys: tuple[str, ...] = ("Site",)


ROLL_UPS = {
    "queue": RollUp(
        "group",
        ("Running", "Idle", "Held", "RunningCores", "IdleCores", "RunningGpus", "IdleGpus"),
        ("Site", "Type", "UserName", "ScheddName"),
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
LEVEL_OF_KEY = {"Site": "site", "Type": "type", "UserName": "user", "ScheddName": "schedd"}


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
    """Return the row as one of `OTHER`'s. Those have no peaks, since the peaks of several users do not add up."""
    if "UserName" not in row:
        return row
    return {name: value for name, value in row.items() if not name.startswith(PEAK)} | {"UserName": OTHER}


class Hour:
    """Adds up the rows of one kind of snapshot in one hour.

    `gauges_read` has the gauges that each pass has figures for. Its other gauges are unknown, and not 0.
    """

    def __init__(
        self, kind: str, passes: Collection[SnapshotPass], gauges_read: Mapping[int, Collection[str]], samples: int
    ) -> None:
        self.kind, self.roll_up, self._passes = kind, ROLL_UPS[kind], passes
        self._gauges_read, self._samples = gauges_read, samples
        self._answered = {snapshot.time: snapshot for snapshot in passes if snapshot.answered}
        self._fewest_missing = min((len(snapshot.missing) for snapshot in self._answered.values()), default=0)
        self._shares: dict[tuple[str | None, str], dict[int, float]] = {}
        self._means: defaultdict[GroupKey, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        # The sums of each pass, by level and key.
        self._sums: defaultdict[tuple[str, GroupKey], defaultdict[int, Counter[str]]] = defaultdict(
            lambda: defaultdict(Counter)
        )

    def add(self, time: int, names: Mapping[str, str | None], values: Mapping[str, float]) -> None:
        """Add the gauges that one pass has under these names. A pass that no source answered is left out."""
        if time not in self._answered:
            return
        key = key_of(**{name: names.get(name) for name in self.roll_up.keys})
        means = self._means[key]
        for gauge, value in values.items():
            means[gauge] += value * self._shares_of(names.get("ScheddName"), gauge).get(time, 0)
        for level_and_key in self._rows_for(key):
            self._sums[level_and_key][time].update(values)

    def _shares_of(self, schedd: str | None, gauge: str) -> dict[int, float]:
        """Return each pass's share of a mean. A pass that could not read the gauge or the schedd has none."""
        if (schedd, gauge) not in self._shares:
            seconds = {
                time: snapshot.interval or 1
                for time, snapshot in self._answered.items()
                if gauge in self._gauges_read[time]
                # Other rows do not say which source they are from, so only the fullest passes can be trusted.
                and (schedd not in snapshot.missing if schedd else len(snapshot.missing) == self._fewest_missing)
            }
            whole = sum(seconds.values())
            self._shares[schedd, gauge] = {time: part / whole for time, part in seconds.items()}
        return self._shares[schedd, gauge]

    def _rows_for(self, key: GroupKey) -> Iterator[tuple[str, GroupKey]]:
        """Yield the level and key of each row that a group counts in."""
        if self.kind != "demand":
            yield "total", ()
        for name in self.roll_up.keys:
            yield LEVEL_OF_KEY[name], tuple(item for item in key if item[0] == name)

    def rows(self) -> list[Row]:
        """Return the hour's rows, with the `pass` row last."""
        gauges = [
            gauge for gauge in self.roll_up.gauges if any(gauge in self._gauges_read[time] for time in self._answered)
        ]
        levels = {level: RowSums(level, gauges) for level in ("total", "group", *LEVEL_OF_KEY.values())}
        if self._answered and self.kind in ("queue", "slots"):  # an empty pool has no rows to read
            levels["total"].add((), {})
        for key, means in sorted(self._means.items()):
            if len(self.roll_up.keys) > 1:
                levels["group"].add(key, means)
            for level, part in self._rows_for(key):
                levels[level].add(part, means)
        for sums in levels.values():
            sums.fold(gauges[:2], limit=MAX_ROWS)
        rows = [self._finished(row) for sums in levels.values() for row in sums.rows()]
        return [row._replace(key=(("Kind", self.kind), *row.key)) for row in (*rows, self._pass_row())]

    def _finished(self, row: Row) -> Row:
        """Round the means, and add the peaks."""
        means = {gauge: round(mean, _DECIMALS) for gauge, mean in row.values.items()}
        if row.level == "group" or OTHER in dict(row.key).values():
            return row._replace(values=means)
        passes = self._sums[row.level, row.key].values()
        # Where schedds took turns to be silent, no single pass saw as much as the mean.
        peaks = {PEAK + gauge: max([mean, *(sums[gauge] for sums in passes)]) for gauge, mean in means.items()}
        return row._replace(values=means | peaks)

    def _pass_row(self) -> Row:
        missing = sorted(
            frozenset.intersection(*(snapshot.missing for snapshot in self._answered.values() or self._passes))
        )
        values = {"Passes": 1, "Samples": self._samples, "SourcesMissing": len(missing), "Missing": missing or None}
        return Row(PASS, (), values | ({} if self._answered else {"SourcesAnswered": 0}))
