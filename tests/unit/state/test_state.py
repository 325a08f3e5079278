import contextlib
import json
import sqlite3
import time
from itertools import chain

import psutil
import pytest

from archiver.core.workers import WorkerTimeoutError, call_isolated
from archiver.state import State, keys
from archiver.state.backoff import BackingOffError, Backoff, SilentError, clear_all
from archiver.state.state import MIGRATIONS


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


def test_the_file_stays_open_between_transactions_but_not_across_a_fork(tmp_path):
    def is_open():
        return str(state.database.path) in [file.path for file in psutil.Process().open_files()]

    state = State(tmp_path)
    for backlog in (1, 2):
        state.note_backlog("schedd:ap", backlog)
    assert is_open()
    assert not call_isolated(is_open, 30)
    state.note_backlog("schedd:ap", 3)
    with contextlib.closing(sqlite3.connect(state.database.path, timeout=0)) as other, other:
        other.execute("UPDATE sources SET backlog = backlog + 1")
    assert state.sources()[0].backlog == 4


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
    backoff, restarted = Backoff(state, "query", 200, daemon_started=7), Backoff(state, "query", 200, daemon_started=8)
    assert [backoff.timed_out() for _ in range(4)] == [400, 800, 1600, 1800]
    with pytest.raises(BackingOffError, match="left alone for"):
        backoff.check()
    restarted.check()
    assert restarted.timed_out() == 400
    state.save(keys.crashes(source="schedd:ap"), [1])
    assert (clear_all(state), state.get(keys.crashes(source="schedd:ap"))) == (1, [1])
    restarted.check()


def state_of_334fa83(directory, rows):
    db = sqlite3.connect(directory / "state.db")
    db.executescript(";".join([*chain.from_iterable(MIGRATIONS[:3]), "PRAGMA user_version = 3"]))
    with db:
        db.executemany("INSERT INTO cursors VALUES (?, ?)", rows)
    db.close()
    return State(directory)


AP = {"source": "schedd:ap"}
# The names and values as 334fa83 wrote them. a0e1a5e wrote the first four, in the same form.
RELEASED = [
    (
        keys.history_cursor(**AP),
        "schedd:ap",
        '{"window":[["a#1.0#5",9,"a#1.0#5",1],["",0,"",null]],"daemon_started":3,"archive":"A"}',
    ),
    (keys.last_pass(archive="A", source="snapshots:pool"), "A snapshots:pool", "1700000100"),
    (
        keys.seen_in_pools(archive="A"),
        "A snapshots seen",
        '{"schedds":{"ap":{"clock":4,"pool":"cm","listed":5}},"sites":{"T2":5}}',
    ),
    (
        keys.shadow_log(archive="A", schedd="ap", path="/l"),
        "A shadow-log ap /l",
        '{"17":{"offset":80,"head":"ab","live":true}}',
    ),
    (keys.archives(), "archives", '{"A":{"prefix":"condor","urls":["http://es:9200"]}}'),
    (keys.daemon_settings(archive="A"), "A settings", '{"file":null,"settings":{"records.charge":["x"],"n":1}}'),
    (keys.erasures(archive="A"), "A erasures", '[["salt","digest",1700000000]]'),
    (keys.reprocess_progress(request="0f"), "reprocess:0f", '{"condor-jobs-2024.01":null,"condor-jobs-2024.02":7}'),
    (keys.transfers_linked(archive="A"), "A transfers linked", "[20,10]"),
    (keys.pool_gauges(), "pool gauges", '[["jobs",{"status":"idle"},3,1700000300.5]]'),
    (keys.first_run(**AP), "schedd:ap first run", "1700000000.25"),
    (keys.restarted(**AP), "schedd:ap restarted", "1700000000.5"),
    (keys.sightings(source="pool:cm"), "pool:cm schedds", '{"ap":[100,50,49,50,1000.5,900.5]}'),
    (keys.crashes(**AP), "schedd:ap crashes", "[100,200]"),
    (keys.suspects(**AP), "schedd:ap suspects", '[["0a","crash"],["0b","habit"]]'),
    (keys.tears(**AP), "schedd:ap tears", "[5,6]"),
    (keys.cron_passes(archive="A", sampler="s"), "A snapshots runs s", "[60,120]"),
    (keys.last_sampler(archive="A"), "A snapshots sampler", '"s"'),
]


def test_every_key_reads_what_a_release_saved_and_writes_the_same(tmp_path):
    state = state_of_334fa83(tmp_path, [(name, text) for _, name, text in RELEASED])
    for key, _, _ in RELEASED:
        state.save(key, state.get(key))
    rows = state.database.transact(
        lambda db: {name: json.loads(text) for name, text in db.execute("SELECT * FROM cursors")}
    )
    assert rows == {name: json.loads(text) for _, name, text in RELEASED}


def test_a_silent_daemon_is_probed_every_30_s_however_long_its_last_wait(tmp_path, monkeypatch):
    def probe():
        if now < recovers:
            raise WorkerTimeoutError("it has stalled", "Look.")

    def outcome(after):
        nonlocal now
        now += after
        try:
            return backoff.check()
        except (BackingOffError, SilentError) as error:
            return type(error)

    now, recovers, backoff = 1000, 1500, Backoff(State(tmp_path), "query", 200, probe=probe)
    monkeypatch.setattr(time, "time", lambda: now)
    assert [backoff.timed_out(), backoff.timed_out()] == [30, 400]
    assert list(map(outcome, (399, 1, 29, 1, 70))) == [BackingOffError, SilentError, BackingOffError, SilentError, None]


def test_a_released_wait_still_skips_the_next_pass(tmp_path):
    wait = '{"at":1000.5,"pause":300,"started":7}'
    state = state_of_334fa83(tmp_path, [(f"backoff {name}", wait) for name in ("a", "a (next attempt)", "b")])
    Backoff(state, "b", 150, 7).check()
    with pytest.raises(BackingOffError):
        Backoff(state, "a", 150, 7).check()
    Backoff(state, "a", 150, 7).check()
    assert (Backoff(state, "a", 150, 7).timed_out(), clear_all(state)) == (600, 2)


def test_a_value_that_does_not_fit_its_type_counts_as_absent(tmp_path):
    state = state_of_334fa83(tmp_path, [("schedd:ap", '{"window":3}'), ("schedd:ap tears", "[5,")])
    assert (state.get(keys.history_cursor(**AP)), state.get(keys.tears(**AP))) == (None, None)
