"""Projects the archive's growth from its own rate, and checks that the shards, nodes and disks will do for it."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from archiver.config import Config
from archiver.core.errors import IncompleteError
from archiver.core.times import DAY, epoch_seconds
from archiver.doctor.findings import Finding, Subject
from archiver.questions.grouping import group_by
from archiver.questions.measures import percentile
from archiver.records.document import UNDATED
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS, KINDS
from archiver.records.transfers.model import TRANSFERS
from archiver.store.archive import Archive
from archiver.store.client import Client, Storage
from archiver.store.indices import with_our_names
from archiver.store.query import TIME, between
from archiver.store.searches import count, first_and_last_time, newest

GB = 10**9
LARGEST_SHARD, USUAL_SHARD, DISK_OF_A_NODE = 50 * GB, 35 * GB, 2000 * GB
_RESERVE = 0.15  # of a disk. By default a server puts no new shard on a fuller one
_DAYS_SAMPLED, _SHORTEST_SAMPLE = 14, 0.9 * DAY
_FEWEST_JOBS = 1000  # an index of fewer is mostly overhead
_BEGINNING = percentile("Beginning", TIME, 1)  # a history has a few jobs that ended long before
_DAYS_OF_AN_INDEX = {"week": 7, "month": 31, "year": 365, None: 0}


class Growth(NamedTuple):
    """How one kind of record grows."""

    documents_a_day: float
    bytes_each: float  # in one copy
    shards: int  # of its newest index
    copies: int
    stored: int  # bytes, in all copies

    @property
    def bytes_a_day(self) -> float:
        return self.documents_a_day * self.bytes_each * self.copies

    @property
    def month(self) -> float:
        """The bytes of a month's index, in one copy."""
        return self.documents_a_day * self.bytes_each * _DAYS_OF_AN_INDEX["month"]

    def within_a_year(self, kind: str, config: Config) -> float:
        """Return the bytes that a year adds. An index goes only once all of it has expired."""
        keep = config.retention.of(kind) or math.inf
        most = self.bytes_a_day * (keep / DAY + _DAYS_OF_AN_INDEX[KINDS[kind].index_span])
        return min(self.bytes_a_day * 365, max(most - self.stored, 0))


def check_size(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
    archive, storage = Archive.open(config, client, skips_closed=True), client.storage()
    if not (storage.indices and archive.indices("jobs")):
        return
    try:
        growth = growth_of(archive, client, storage)
    except IncompleteError:  # another check names the index
        return
    if "jobs" in growth:
        yield from size_findings(subject, archive.config, growth, storage.disks)
    else:
        yield subject.ok(
            "size", f"telling how the archive will grow takes a whole day's jobs, and at least {_FEWEST_JOBS:,}"
        )


def growth_of(archive: Archive, client: Client, storage: Storage) -> dict[str, Growth]:
    """Take each kind's rate from the two weeks up to the newest job. The result is empty if those tell too little."""
    now, settings, growth = int(time.time()), client.index_settings("index.number_of_*"), {}
    latest = newest(archive, "jobs", between(1, now), _source=[TIME])
    end = epoch_seconds(latest[TIME]) + 1 if latest else now
    since = end - _DAYS_SAMPLED * DAY
    first, _ = first_and_last_time(archive, "jobs", between(since, end)) or (end, end)
    if end - first < _SHORTEST_SAMPLE or count(archive, "jobs", between(since, end)) < _FEWEST_JOBS:
        return {}
    for kind in KINDS:
        names = with_our_names(storage.indices.keys() & settings.keys(), client.prefix, kind)
        if not (indices := [name for name in names if not name.endswith(UNDATED)]):
            continue
        documents, size = map(sum, zip(*(storage.indices[index] for index in indices), strict=True))
        shards, replicas = (int(settings[indices[-1]][f"index.number_of_{name}"]) for name in ("shards", "replicas"))
        if documents and (rate := _documents_a_day(archive, kind, since, end)):
            copies = min(1 + replicas, len(storage.disks))
            growth[kind] = Growth(rate, size / documents, shards, copies, size)
    return growth


def _documents_a_day(archive: Archive, kind: str, since: int, end: int) -> float:
    """Add up the schedds' mean rates. The days before a schedd's records begin do not count as quiet days."""
    keys = ["ScheddName"] * ("ScheddName" in KINDS[kind].fields)
    earlier = group_by(archive, kind, between(since - (end - since), end), keys, [_BEGINNING])
    began = {schedd.key: max(schedd.total(_BEGINNING) / 1000, since) for schedd in earlier}
    schedds = group_by(archive, kind, between(since, end), keys)
    return sum(schedd.count / max((end - began.get(schedd.key, since)) / DAY, 1) for schedd in schedds)


def size_findings(
    subject: Subject, config: Config, growth: Mapping[str, Growth], disks: list[tuple[int, int]]
) -> Iterator[Finding]:
    """`disks` has the total and the available bytes of each data node."""
    for alike in (JOB_KINDS, [TRANSFERS]):  # jobs and attempts have one template for a site's settings
        if kinds := [kind for kind in alike if kind in growth]:
            largest = max(kinds, key=lambda kind: growth[kind].month)
            yield from _shard_findings(subject, config, largest, growth[largest], len(disks))
    room = sum(max(available - _RESERVE * total, 0) for total, available in disks)
    year = sum(of_kind.within_a_year(kind, config) for kind, of_kind in growth.items())
    absent = " or ".join(kind for kind in HISTORY_KINDS if kind not in growth)
    message = (
        f"at {growth['jobs'].documents_a_day:,.0f} jobs a day{f' and with no {absent},' * bool(absent)} the archive "
        f"grows by {_gb(year)} within a year, and the data nodes have room for {_gb(room)} until they are "
        f"{1 - _RESERVE:.0%} full"
    )
    if year <= room:
        yield subject.ok("size", message)
        return
    lacking = (year - room) / (1 - _RESERVE)
    nodes = math.ceil((sum(total for total, _ in disks) + lacking) / DISK_OF_A_NODE)
    spread = f", on {nodes} data nodes in all" * (nodes > len(disks))
    yield subject.warning("size", message, f"Add {_gb(lacking)} of disk{spread}, or shorten the ages in [retention].")


def _shard_findings(subject: Subject, config: Config, kind: str, growth: Growth, nodes: int) -> Iterator[Finding]:
    if growth.month / growth.shards <= LARGEST_SHARD:
        return
    needed, prefix = math.ceil(growth.month / USUAL_SHARD), config.index_prefix
    message = (
        f"a month of {kind} will take {_gb(growth.month)}, which is {_gb(growth.month / growth.shards)} in a shard"
    )
    if kind in JOB_KINDS:
        fix = f"Set number_of_shards to {needed} in the template {prefix}-jobs@custom. That applies from next month."
    else:  # `PREFIX@custom` would multiply the shards of every index
        fix = f"Before each month, create its index {prefix}-{kind}-YYYY.MM with number_of_shards set to {needed}."
    more = f" Give each shard a data node: the cluster has {nodes}." * (nodes < needed)
    yield subject.warning("size", message, fix + more)


def _gb(size: float) -> str:
    return f"{size / GB:,.{int(size < 10 * GB)}f} GB"
