import time

import pytest

from archiver.state import State
from archiver.state.backoff import Backoff, clear_all


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"garbage" * 999)])
def test_open_gaps_outlive_the_state_file(tmp_path, damage):
    state = State(tmp_path, owns=True)
    for since in (1000, 5000):
        state.gaps.record("schedd:ap", "rotated", since, since + 100)
    state.gaps.dismiss(1)
    before = state.gaps.open()
    damage(state.database.path)
    state.database.check_writable()
    assert state.gaps.open() == before
    assert [(gap.id, gap.since) for gap in before] == [(2, 5000)]


def test_a_comparison_dated_in_the_future_counts_as_never_made(tmp_path, monkeypatch):
    state, real = State(tmp_path), time.time
    with monkeypatch.context() as clock:
        clock.setattr(time, "time", lambda: real() + 10**8)
        state.note_verified("schedd:ap")
        assert state.verified_at("schedd:ap")
    assert state.verified_at("schedd:ap") is None


def test_an_archive_keeps_its_id_while_its_nodes_change_one_by_one(tmp_path):
    state = State(tmp_path, owns=True)
    changes = (["a"], ["b", "a"], ["b"], ["c", "b"])
    assert [state.archive_id("condor", urls, f"new {urls}") for urls in changes] == ["new ['a']"] * 4
    assert state.archive_id("condor", ["a"], "another cluster") == "another cluster"
    assert state.archive_id("test", ["c"], "another prefix") == "another prefix"
    assert State(tmp_path).archive_id("condor", ["c"], "new") == "new ['a']"


def test_the_wait_after_a_timeout_doubles_and_ends_with_a_restart(tmp_path):
    state = State(tmp_path)
    backoff = Backoff(state, "query")
    assert [backoff.timed_out(60, started=7, longest=500) for _ in range(4)] == [120, 240, 480, 500]
    assert (backoff.remaining(7), backoff.remaining(8)) == (pytest.approx(500, abs=60), 0)
    assert backoff.timed_out(60, started=8) == 120
    state.save_cursor("schedd:ap", [1])
    assert (clear_all(state), backoff.remaining(8), state.cursor("schedd:ap")) == (1, 0, [1])
