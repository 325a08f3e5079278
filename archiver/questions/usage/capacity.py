"""The core hours that the pool had to offer, which are sampled from its slots."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from archiver.core.errors import IncompleteError
from archiver.core.periods import PERIOD_NAMES, Period
from archiver.core.times import HOUR, TimeRange
from archiver.questions.grouping import Group, Key, group_by
from archiver.questions.measures import total
from archiver.questions.usage.keys import RowKey
from archiver.questions.usage.selection import UsageSelection
from archiver.records.snapshots.trends import TRENDS
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, between, term

_SITE = "site"
_CORES, _TAKEN_BACK = total("Cores", "Cores"), total("Unavailable cores", "UnavailableCores")
_PAGE = 5000


@dataclass
class Capacity:
    """The available core hours under as many of the first keys as are sites or periods."""

    keys: int
    hours: float  # the length of the period so far
    sampled_hours: int
    core_hours: Counter[RowKey] = field(default_factory=Counter)
    unwatched: Counter[RowKey] = field(default_factory=Counter)  # hours outside the trends' days, less those inside

    def by_keys(self, length: int) -> dict[RowKey, float | None]:
        """Return the core hours under the first keys. None if most of the time lies before or after the trends."""
        core_hours, unwatched = _by_first(self.core_hours, length), _by_first(self.unwatched, length)
        return {key: None if unwatched[key] > 0 else hours for key, hours in core_hours.items()}


def _by_first(numbers: Counter[RowKey], length: int) -> Counter[RowKey]:
    sums = Counter[RowKey]()
    for key, number in numbers.items():
        sums.update({key[:length]: number})
    return sums


def capacity_of(archive: Archive, selection: UsageSelection, times: TimeRange) -> Capacity | None:
    """Take each day's mean over its sampled hours. A day without any is like the nearest day that has some."""
    of_whole_sites = archive.visible is None and selection.narrowed_by <= {_SITE, *PERIOD_NAMES}
    if not (of_whole_sites and times.since and times.until and not times.is_empty and archive.index_states(TRENDS)):
        return None
    job_filter, keys = selection.job_filter, selection.leading([_SITE, *PERIOD_NAMES])
    day = Period("day", job_filter.zone)
    slots = all_of(term("Kind", "slots"), between(times.since // HOUR * HOUR, times.until))

    def groups(query: Json, *by: Key) -> list[Group]:
        sums = _CORES, _TAKEN_BACK
        return list(group_by(archive.for_hints(), TRENDS, all_of(slots, query), [day, *by], sums, page_size=_PAGE))

    try:
        pool = sites = groups(term("Level", "total"))
        if pool and _SITE in (*selection.base_keys(selection.by[:keys]), *job_filter.names):
            sites = groups(all_of(term("Level", _SITE), job_filter.name_query(archive.config)), "Site")
    except IncompleteError:  # the other figures do not depend on the trends
        return None
    if not sites:
        return None
    samples = {group.key[0]: group.count for group in pool}
    means: dict[int, dict[str | None, float]] = defaultdict(dict)
    for group in sites:
        sampled, site, *_ = (*group.key, None)
        if sampled in samples and (cores := group.total(_CORES) - group.total(_TAKEN_BACK)):
            means[sampled][site] = cores / samples[sampled]
    capacity, sampled_days = Capacity(keys, (times.until - times.since) / HOUR, sum(samples.values())), sorted(samples)
    for start, end in day.split(times.since, times.until):
        midnight, hours = day.start(start), (end - start) / HOUR
        after = bisect_left(sampled_days, midnight)
        nearest = min(sampled_days[max(after - 1, 0) : after + 1], key=lambda sampled: abs(sampled - midnight))
        # The trends are up to two hours behind, so a day that has just begun is not after them.
        is_watched = sampled_days[0] <= midnight and end <= day.next_start(sampled_days[-1]) + 3 * HOUR
        periods = {name: Period(name, day.zone).label(start) for name in PERIOD_NAMES}
        for site, cores in means[nearest].items():
            if selection.matches(values := {_SITE: site, **periods}):
                key = selection.row_key(values, keys)
                capacity.core_hours.update({key: cores * hours})
                capacity.unwatched.update({key: -hours if is_watched else hours})
    return capacity
