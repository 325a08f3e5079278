"""The cursor under any mix of appends, repeats, rotation, truncation and crashes.

The daemon is simulated here so that thousands of histories can be tried; test_remote.py runs the real one.
"""

import shutil
import tempfile
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from archiver.classad.model import RawAd
from archiver.ingest.sources.history import pages, sync
from archiver.ingest.sources.history.reader import HistoryReader
from archiver.ingest.sources.history.sync import HistorySync, NeedsCatchUpError
from archiver.state import State
from archiver.state.history_cursor import WINDOW, ListedRecord, Listing

SCAN_LIMIT = 400


class SimulatedReader:
    name, kind = "schedd:ap1", "jobs"
    page_size, lacks_tool = 150, False
    keys, room_for, _has_low_data_mode = HistoryReader.keys, HistoryReader.room_for, False

    def __init__(self):
        self.records, self.started, self.streams, self.scanned = [], 0, False, 0
        self.before_fetch, self.written = lambda: None, {}

    def listing(self, stop_at=None):
        return self.newest(None, stop_at)

    def newest(self, limit, stop_at=None, _known=()):
        found = []
        for entry in self.records[: -SCAN_LIMIT - 1 : -1]:
            self.scanned += 1
            if entry.job_id == stop_at or len(found) == limit:
                break
            found.append(entry)
        return Listing(found[::-1])

    def stream_all(self):
        return self.whole_ads(lambda _: True) if self.streams else None

    def fetch_halves(self):
        for half in (0, 1):
            yield islice(self.whole_ads(lambda entry, half=half: entry.cluster % 2 == half), self.page_size)

    def whole_ads(self, matches):
        self.before_fetch()
        return (RawAd(entry.id, "", entry.time) for entry in self.records[::-1][:SCAN_LIMIT] if matches(entry))

    def job_of(self, raw):
        return self.entry_of(raw).job

    def entry_of(self, raw):
        return next(entry for entry in self.records if entry.id == raw.text)

    def fetch(self, requests):
        return [self.answer(*request) for request in requests]

    def answer(self, expected, _listed, span, stop_early):
        self.before_fetch()
        in_reach = self.records[::-1][:SCAN_LIMIT]
        if span:
            matches = [entry for entry in in_reach if span.first <= self.written[entry] <= span.last]
            matches = matches[: len(span.records)]
            assert len(matches) <= 1.05 * self.page_size
        else:
            matches = [entry for entry in in_reach if entry.job in expected]
            matches = matches[: expected.total() if stop_early else None]
        for entry in matches:
            if entry.job in expected:
                expected[entry.job] -= 1
                yield RawAd(entry.id, "", entry.time)

    def hit_scan_limit(self, count):
        return count == SCAN_LIMIT


def whole_pass(one_pass, quick):
    yield from one_pass.follow(quick=quick)
    if one_pass.has_more:
        yield from one_pass.follow()


class Archiving(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp(dir="/dev/shm" if Path("/dev/shm").is_dir() else None))
        self.state, self.reader, self.archive = State(self.directory), SimulatedReader(), set()
        self.owed, self.jobs, self.has_repeats = {}, 0, False
        self.append(60)
        self.make_pass(crash_after=None, quick=False)

    def teardown(self):
        self.reader.before_fetch = lambda: None
        self.make_pass(crash_after=None, quick=True)
        shutil.rmtree(self.directory)

    @rule(count=st.sampled_from([1, 2, 7, 49, 50, 51, 130, 450]), at_once=st.sampled_from([1, 4, 1000]))
    def append(self, count, at_once=1):
        for number in range(self.jobs, self.jobs + count):
            name = f"ap1#{number}.0"
            self.reader.records.append(ListedRecord(name, 10_000 + 10 * number, name, number))
            self.reader.written[self.reader.records[-1]] = 1 + number // at_once
            self.owed[name] = self.reader.records[-1].time
        self.jobs += count

    @precondition(lambda self: self.reader.records)
    @rule(back=st.sampled_from([1, 2, 25, 49, 50, 51]) | st.integers(1, 120), times=st.integers(1, 3))
    def write_a_job_again(self, back, times):
        self.has_repeats = True
        self.reader.records += [self.reader.records[-min(back, len(self.reader.records))]] * times

    @rule(keep=st.integers(0, 150))
    def rotate(self, keep):
        self.reader.records = self.reader.records[-keep:] if keep else []

    @rule(lost=st.integers(0, 60))
    def crash_the_schedd_and_lose_the_end_of_the_file(self, lost):
        for entry in self.reader.records[-lost:] if lost else []:
            self.owed.pop(entry.id, None)
        self.reader.records = self.reader.records[:-lost] if lost else self.reader.records
        self.reader.started += 1

    @rule(count=st.sampled_from([1, 30, 390]))
    def finish_jobs_during_the_next_fetch(self, count):
        def append_once():
            self.reader.before_fetch, self.is_racing = lambda: None, True
            self.append(count)

        self.reader.before_fetch = append_once

    @rule()
    def install_or_remove_the_tool(self):
        self.reader.streams = not self.reader.streams

    @rule(crash_after=st.none() | st.integers(0, 5), quick=st.booleans())
    def make_pass(self, crash_after, quick):
        self.is_racing = False
        one_pass = HistorySync(
            self.reader, self.state, "archive", lambda keys: [key for key in keys if key.id not in self.archive]
        )
        try:
            for number, batch in enumerate(whole_pass(one_pass, quick)):
                self.archive.update(raw.text for raw in batch.ads[: 1 if number == crash_after else None])
                assert not batch.refused
                if number == crash_after:
                    return
                if batch.acknowledge:
                    batch.acknowledge()
        except NeedsCatchUpError:
            self.make_pass(crash_after, quick=False)
            return
        if not self.is_racing:
            self.check()

    def check(self):
        in_reach = self.reader.listing()
        assert {entry.id for entry in in_reach} <= self.archive
        if in_reach:  # an emptied history shows its gap with its next record
            gaps = self.state.gaps.open()
            lost = {name: time for name, time in self.owed.items() if name not in self.archive}
            # A repeat of a lost job can make a gap seem to end early.
            spans = [(gap.since, float("inf") if self.has_repeats else gap.until) for gap in gaps]
            assert not [name for name, time in lost.items() if not any(since <= time <= end for since, end in spans)]


@pytest.fixture(autouse=True)
def small_pages(monkeypatch, logged):
    monkeypatch.setattr(pages, "MAX_IDS", 60)
    monkeypatch.setattr(sync, "QUICK_RECORDS", 100)


TestEveryJobIsArchivedOrInAGap = pytest.mark.slow(Archiving.TestCase)
TestEveryJobIsArchivedOrInAGap.settings = settings(max_examples=400, stateful_step_count=14, phases=["generate"])


def test_a_pass_with_nothing_new_scans_only_the_window():
    machine = Archiving()
    machine.append(300)
    machine.make_pass(None, quick=True)
    machine.reader.scanned = 0
    assert not list(HistorySync(machine.reader, machine.state, "archive", list).follow(quick=True))
    assert machine.reader.scanned == WINDOW
    machine.teardown()


def test_rotation_that_loses_nothing_is_no_gap():
    machine = Archiving()
    machine.append(20)
    machine.rotate(keep=23)
    machine.make_pass(None, quick=True)
    assert (len(machine.archive), machine.state.gaps.open()) == (80, [])
    machine.teardown()


def test_a_record_that_is_listed_but_never_sent_becomes_a_dead_letter():
    machine = Archiving()
    machine.append(3)
    fetch = machine.reader.fetch
    machine.reader.fetch = lambda requests: [iter(()) for _ in requests]
    batches = list(HistorySync(machine.reader, machine.state, "archive", list).follow())
    assert Counter(len(batch.refused) for batch in batches)[3] == 1
    machine.reader.fetch = fetch
    machine.teardown()


def numbered(first, count):
    return [ListedRecord(f"ap1#{n}.0", 100 + n, f"ap1#{n}.0", n) for n in range(first, first + count)]


def first_run(reader, state, between_halves=(), refused=()):
    """Return the ids that were sent."""
    sent, arrivals = [], iter([(), between_halves])
    reader.before_fetch = lambda: reader.records.extend(next(arrivals, ()))
    reader.written = {entry: entry.time for entry in [*reader.records, *between_halves]}

    def missing(keys):
        return [place for place in keys if place.id not in sent or place.id in refused]

    for batch in whole_pass(HistorySync(reader, state, "archive", missing), quick=False):
        sent += [raw.text for raw in batch.ads]
        if batch.acknowledge:
            batch.acknowledge()
    return sent


@pytest.mark.parametrize(("count", "lost"), [(1, 0), (298, 0), (299, 0), (399, 0), (450, 50)])
def test_a_first_run_sends_each_record_once_whatever_the_page_size(tmp_path, count, lost):
    reader, state = SimulatedReader(), State(tmp_path)
    reader.records = numbered(0, count)
    sent = first_run(reader, state, refused=[entry.id for entry in reader.records[::7]])
    assert sorted(sent) == sorted(entry.id for entry in reader.records[lost:])
    assert [(gap.since, gap.until) for gap in state.gaps.open()] == ([(0, 100 + lost)] if lost else [])
    assert not list(HistorySync(reader, state, "archive", list).follow(quick=True))


@pytest.mark.parametrize(("count", "arrivals"), [(450, 0), (450, 1), (450, 2), (399, 9), (300, 250), (100, 700)])
def test_what_slides_past_the_scan_limit_between_the_halves_is_a_gap(tmp_path, count, arrivals):
    reader, state = SimulatedReader(), State(tmp_path)
    reader.records, reader.page_size = numbered(0, count), 1000
    sent = first_run(reader, state, numbered(count, arrivals))
    [gap] = state.gaps.open()
    assert max(entry.time for entry in reader.records if entry.id not in sent) < gap.until <= reader.records[-399].time


@pytest.mark.parametrize("page_size", [150, 1000])
def test_a_first_run_that_is_interrupted_still_reports_its_gap_and_only_once(tmp_path, page_size):
    reader, state = SimulatedReader(), State(tmp_path)
    reader.records, reader.page_size = numbered(0, 450), page_size
    reader.written = {entry: entry.time for entry in reader.records}
    archive = {raw.text for raw in next(HistorySync(reader, state, "archive", list).follow()).ads}

    def run(method, *args, **options):
        one_pass = HistorySync(reader, state, "archive", lambda keys: [key for key in keys if key.id not in archive])
        for batch in method(one_pass, *args, **options):
            archive.update(raw.text for raw in batch.ads)
            if batch.acknowledge:
                batch.acknowledge()
        return one_pass.gaps_found

    assert (run(HistorySync.follow), run(HistorySync.follow, compare_all=True), len(archive)) == (1, 0, 400)
    assert [(gap.since, gap.until) for gap in state.gaps.open()] == [(0, 150)]


@pytest.mark.parametrize("position", [50, 51])
def test_an_old_job_that_was_written_again_does_not_shorten_a_first_runs_gap(tmp_path, position):
    reader, state = SimulatedReader(), State(tmp_path)
    reader.records, reader.page_size = numbered(0, 450), 1000
    reader.records[position] = reader.records[position - 48]
    first_run(reader, state)
    assert [gap.until >= 150 for gap in state.gaps.open()] == [True]


def test_a_few_small_ads_at_the_end_of_a_history_do_not_make_a_page_huge():
    small, large = RawAd("A = 1", "", 1), RawAd("\n".join(["A = 1"] * 1000), "", 1)
    assert pages.page_size([small] * 20, 600) == 410 * 2**20 // 65_000
    assert pages.page_size([large] * 20, 600) == 410 * 2**20 // (1000 * 330 + 2 * 5999)


def test_a_page_leaves_room_for_the_listing_but_keeps_half_its_size():
    assert [pages.size_beside_listing(7000, listed) for listed in (0, 65_000, 10**6)] == [7000, 7000 - 1600, 3500]
