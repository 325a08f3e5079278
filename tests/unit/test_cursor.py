"""The cursor under any mix of appends, repeats, rotation, truncation and crashes.

The daemon is simulated here so that thousands of histories can be tried; test_remote.py runs the real one.
"""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from archiver.ads.model import RawAd
from archiver.sources.history import cursor, passes
from archiver.sources.history.cursor import Entry
from archiver.sources.history.passes import HistoryPass, NeedsCatchUpError
from archiver.state import State

SCAN_LIMIT = 400


class SimulatedReader:
    name, kind, odd = "schedd:ap1", "jobs", 0

    def __init__(self):
        self.records, self.started, self.streams, self.scanned = [], 0, False, 0
        self.before_fetch = lambda: None

    def listing(self, stop_at=None, most=None):
        found = []
        for entry in self.records[: -SCAN_LIMIT - 1 : -1]:
            self.scanned += 1
            if entry.job_id == stop_at or len(found) == most:
                break
            found.append(entry)
        return found[::-1]

    def fetch(self, expected, clusters, stop_early):
        self.before_fetch()
        matches = [entry for entry in self.records[::-1][:SCAN_LIMIT] if entry.job_id in expected]
        for entry in matches[: expected.total() if stop_early else None]:
            expected[entry.job_id] -= 1
            yield RawAd(entry.id, "", entry.time)

    def is_cut(self, count):
        return count == SCAN_LIMIT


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

    @rule(count=st.sampled_from([1, 2, 7, 49, 50, 51, 130, 450]))
    def append(self, count):
        for number in range(self.jobs, self.jobs + count):
            name = f"ap1#{number}.0"
            self.reader.records.append(Entry(name, 10_000 + 10 * number, name, number))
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
        one_pass = HistoryPass(
            self.reader, self.state, "archive", lambda places: [each for each in places if each.id not in self.archive]
        )
        try:
            for number, batch in enumerate(one_pass.follow(quick=quick)):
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
    monkeypatch.setattr(passes, "PAGE", 60)
    monkeypatch.setattr(passes, "QUICK_RECORDS", 100)


TestEveryJobIsArchivedOrInAGap = Archiving.TestCase
TestEveryJobIsArchivedOrInAGap.settings = settings(max_examples=400, stateful_step_count=14, phases=["generate"])


def test_a_pass_with_nothing_new_scans_only_the_window():
    machine = Archiving()
    machine.append(300)
    machine.make_pass(None, quick=True)
    machine.reader.scanned = 0
    assert not list(HistoryPass(machine.reader, machine.state, "archive", list).follow(quick=True))
    assert machine.reader.scanned == cursor.WINDOW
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
    machine.reader.fetch = lambda expected, *_, **__: iter(())
    batches = list(HistoryPass(machine.reader, machine.state, "archive", list).follow())
    assert Counter(len(batch.refused) for batch in batches)[3] == 1
    machine.reader.fetch = fetch
    machine.teardown()
