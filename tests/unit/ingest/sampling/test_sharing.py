"""Several archivers on one prefix, against a dictionary that keeps the highest version as the server does."""

from itertools import permutations

import pytest

from archiver.ingest.sampling.jobs import JobGroup
from archiver.ingest.sampling.queue import summarise
from archiver.ingest.sampling.sample import Sample
from archiver.ingest.sampling.sharing import SharedPass
from archiver.ingest.sampling.slots import Pilot, SlotSize
from archiver.records.snapshots.rows import key_of

T0 = 1_800_000_000


def sample(at, interval=180, site="A", pilots=(), **idle):
    taken = Sample(T0 + at, interval, schedd_pools=dict.fromkeys(idle, "cm"))
    for schedd, count in idle.items():
        if count is None:
            taken.add_missing("queue", schedd, "no answer")
        else:
            job = JobGroup("Idle", key_of(ScheddName=schedd, Type="other"), desired=(site, "B"))
            taken.add("queue", schedd, summarise({job: count}, schedd, "cm", {}))
    if pilots:
        taken.add("slots", "".join(pilots), [(Pilot(site, SlotSize(8, 100)), list(pilots))])
    return taken


class Archive:
    def __init__(self):
        self.shared, self.stored = None, {}

    def share(self, sampler, taken, **options):
        shared = SharedPass.decode(self.shared)
        documents = shared.add(sampler, taken, taken.at + 1, **options)
        self.shared = shared.encode()
        return documents

    def store(self, documents):
        for document in documents:
            if document.version > self.stored.get(document.key, (0,))[0]:
                self.stored[document.key] = document.version, document.body

    def add(self, sampler, taken, **options):
        self.store(self.share(sampler, taken, **options))

    def rows(self, kind, level, *names):
        return sorted(
            (key.time - T0, *(body.get(name) for name in names))
            for key, (_, body) in self.stored.items()
            if (key.kind, body["Level"]) == (kind, level)
        )


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_rows_end_right_in_whatever_order_they_arrive(order):
    archive = Archive()
    writes = [
        archive.share("a", sample(0, site="Old", ap1=3, pilots="xy")),
        archive.share("b", sample(2, ap2=4, ap3=None, pilots="yz")),
        archive.share("c", sample(5, ap1=10, ap3=100)),
    ]
    for number in order:
        archive.store(writes[number])
    assert archive.rows("queue", "total", "Idle") == [(0, 114)]
    assert archive.rows("queue", "pass", "SourcesAnswered", "Missing") == [(0, 3, None)]
    assert archive.rows("demand", "type", "Site", "Pressure") == [(0, "A", 114), (0, "B", 114)]
    assert sum(count for _, count in archive.rows("demand", "task", "Pressure")) == 114
    assert archive.rows("slots", "total", "Pilots", "Cores") == [(0, 3, 24)]


@pytest.mark.parametrize("intervals", [(180, 180), (60, 180), (120, 180), (180, 100)])
def test_time_weighted_sums_are_right_with_any_two_intervals(intervals):
    archive = Archive()
    for at in range(0, 900, 20):
        for sampler, interval, idle in zip("ab", intervals, ({"ap1": 3}, {"ap2": 4}), strict=True):
            if at % interval == 0:
                archive.add(sampler, sample(at, interval, **idle))
    step = min(intervals)
    assert archive.rows("queue", "total", "Idle", "IdleSeconds") == [(at, 7, 7 * step) for at in range(0, 900, step)]


def test_jobs_from_cron_add_up_once_their_period_is_known():
    archive = Archive()
    for at in range(0, 2400, 600):
        archive.add("a", sample(at, ap1=3))
        archive.add("b", sample(at + 300, ap2=4))
    assert [idle for at, idle in archive.rows("queue", "total", "Idle") if at >= 900] == [7] * 5


def test_an_archiver_that_stops_is_soon_missing_and_is_forgotten_after_a_day():
    archive = Archive()
    archive.add("b", sample(0, ap2=4))
    for at in (0, 180, 360, 540, 90_000):
        archive.add("a", sample(at, ap1=3))
    assert [idle for _, idle in archive.rows("queue", "total", "Idle")] == [7, 7, 7, 3, 3]
    assert [missing for _, missing in archive.rows("queue", "pass", "Missing")] == [None, None, None, ["ap2"], None]
    assert (540, "ap2", None) in archive.rows("schedds", "schedd", "ScheddName", "Answered")


def test_a_daemon_with_new_settings_replaces_its_old_sample():
    archive = Archive()
    archive.add("old", sample(0, ap1=3, ap2=4))
    archive.add("new", sample(180, ap1=3), replaces="old")
    assert archive.rows("queue", "total", "Idle") == [(0, 7), (180, 3)]


def test_a_change_that_is_sent_again_starts_no_pass():
    archive = Archive()
    for sampler, taken in [("a", sample(0, ap1=3)), *[("b", sample(5, ap2=4))] * 2]:
        archive.add(sampler, taken)
    assert archive.rows("queue", "total", "Idle") == [(0, 7)]


def test_neither_a_wrong_clock_nor_a_damaged_document_stops_the_passes():
    archive = Archive()
    archive.share("fast", sample(10**6, ap2=4))
    archive.add("a", sample(0, ap1=3))
    archive.shared = "not what we wrote"
    archive.add("a", sample(180, ap1=3))
    assert archive.rows("queue", "total", "Idle") == [(0, 3), (180, 3)]


def test_an_archiver_that_is_alone_shares_no_sample_until_another_comes(logged):
    archive = Archive()
    for at in (0, 180, 360):
        archive.add("a", sample(at, ap1=3))
    shared = SharedPass.decode(archive.shared)
    assert (shared.samples["a"].answers, shared.row_ids) == ({}, None)
    assert archive.share("b", sample(365, ap2=4)) == []
    assert "has made this pass alone" in str(logged)
    archive.add("a", sample(540, ap1=3))
    archive.add("b", sample(720, ap2=5))
    assert archive.rows("queue", "total", "Idle") == [(0, 3), (180, 3), (360, 3), (540, 7), (720, 8)]


def test_a_newcomer_lists_the_sources_of_a_lone_archiver_as_missing_until_that_one_joins():
    archive = Archive()
    for at in (0, 180):
        archive.add("a", sample(at, ap1=3))
    archive.add("b", sample(360, ap2=4))
    assert archive.rows("queue", "pass", "Missing")[-1] == (360, ["ap1"])
    archive.add("a", sample(360, ap1=3))
    assert archive.rows("queue", "pass", "Missing")[-1] == (360, None)
    assert archive.rows("queue", "total", "Idle") == [(0, 3), (180, 3), (360, 7)]


def test_a_spare_adds_no_rows_to_the_pass_of_a_lone_archiver():
    archive = Archive()
    for at in (0, 180, 360):
        archive.add("a", sample(at, site="First", ap1=3))
        archive.add("a", sample(at, site="Spare", ap1=3))
    assert archive.rows("demand", "task", "Pressure") == [(0, 3), (180, 3), (360, 3)]
