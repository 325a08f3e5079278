"""The scheduler, with real workers that run small functions."""

import os
import signal
import time
from functools import partial
from multiprocessing import RawValue

import psutil
import pytest

from archiver.config import Config
from archiver.core import warm_workers, workers
from archiver.core.errors import ExitStatus, SourceError, StoreError
from archiver.daemon.loop import Loop
from archiver.daemon.scheduler import ScheduledTask, Scheduler, TaskQueue, TaskResult
from archiver.ingest.pipeline import Counts, open_pipeline
from archiver.ingest.sources.history.query import NotOfferedError
from archiver.state.backoff import clear_all
from archiver.state.source_id import SourceId, SourceKind
from tests.lab import wait_until
from tests.lab.pool import has_ended


@pytest.fixture
def pipeline(tmp_path):
    return open_pipeline(Config(state_dir=tmp_path, workers=1))


@pytest.fixture
def scheduler(pipeline):
    scheduler = Scheduler(pipeline, once=False)
    yield scheduler
    scheduler.stop()


def task(name, run, kind=SourceKind.SCHEDD, interval=0.01, heartbeat_timeout=30, **options):
    return ScheduledTask(SourceId(kind, name), run, interval, heartbeat_timeout, **options)


def once(pipeline, *tasks):
    return Loop(pipeline, [list(tasks)], once=True).run_to_end()


def errors(pipeline):
    return {source.name: source.error for source in pipeline.state.sources()}


def hang(_pipeline, _queue):
    time.sleep(60)


def fail(_pipeline, _queue):
    raise SourceError("it is away", "Start it.")


def test_a_failure_is_recorded_and_holds_up_no_other_task(pipeline):
    summary = once(pipeline, task("a", fail), task("b", lambda *_: TaskResult(Counts(stored=3), warnings=["odd job"])))
    assert (summary.status, summary.counts.stored) == (ExitStatus.UNFINISHED, 3)
    assert errors(pipeline) == {"schedd:a": "it is away. Start it.", "schedd:b": None}
    assert pipeline.state.sources()[1].warnings == ["odd job"]


def test_a_command_counts_every_source_of_jobs_and_no_snapshot(pipeline):
    kinds = [kind for kind in SourceKind if kind is not SourceKind.POOL]
    summary = once(pipeline, *(task("a", lambda *_: TaskResult(Counts(stored=1)), kind) for kind in kinds))
    assert {"schedd:a", "per-job:a", "files:a"} <= summary.results_by_source.keys()
    assert summary.counts.stored == len(kinds) - 3  # snapshots, shadow logs and upkeep


@pytest.mark.slow
def test_a_query_that_timed_out_waits_until_its_daemon_restarts_or_the_wait_is_reset(pipeline):
    runs = RawValue("i", 0)

    def count(_pipeline, _queue):
        runs.value += 1
        return TaskResult()

    for end_wait, started in ((lambda: None, 2), (lambda: clear_all(pipeline.state), 1)):
        runs.value = 0
        once(pipeline, task("a", hang, interval=60, heartbeat_timeout=0.05, daemon_started=1))
        assert "It is asked again in 2 min" in errors(pipeline)["schedd:a"]
        assert (once(pipeline, task("a", count, daemon_started=1)).failures, runs.value) == (1, 0)
        end_wait()
        assert (once(pipeline, task("a", count, daemon_started=started)).failures, runs.value) == (0, 1)


def test_a_long_history_moves_to_the_catch_up_queue(pipeline):
    def run(_pipeline, queue):
        return TaskResult(needs_catch_up=True) if queue is TaskQueue.QUICK else TaskResult(value=queue)

    assert once(pipeline, task("a", run, queue=TaskQueue.QUICK)).results_by_source == {"schedd:a": TaskQueue.CATCH_UP}


def test_tasks_of_one_queue_take_turns(pipeline):
    at_work = RawValue("i", 0)

    def run(_pipeline, _queue):
        at_work.value += 1
        workers.heartbeat(waiting_for_server=True)
        time.sleep(0.03)
        seen, at_work.value = at_work.value, at_work.value - 1
        return TaskResult(value=seen)

    assert [
        *once(pipeline, *(task(name, run, queue=TaskQueue.QUICK) for name in "abc")).results_by_source.values()
    ] == [1, 1, 1]


def test_a_silent_worker_lets_the_next_start(scheduler, monkeypatch):
    monkeypatch.setattr(workers, "STALLED_AFTER", 0)
    scheduler.add(task("hung", hang, queue=TaskQueue.QUICK))
    scheduler.add(task("sound", lambda *_: TaskResult(), queue=TaskQueue.QUICK))
    finished = next(ended for _ in range(30) for ended, _, _ in scheduler.tick())
    assert finished.name == "schedd:sound"


def test_a_backlog_of_epochs_holds_up_no_jobs_and_takes_half_as_many_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "STALLED_AFTER", 60)
    scheduler, started = (
        Scheduler(open_pipeline(Config(state_dir=tmp_path, workers=2)), once=True),
        tmp_path / "started",
    )
    started.mkdir()

    def catch_up(name, *arguments):
        (started / name).touch()
        hang(*arguments)

    for name, kind in zip("abc", (SourceKind.EPOCHS, SourceKind.TRANSFERS, SourceKind.EPOCHS), strict=True):
        scheduler.add(task(name, partial(catch_up, name), kind, queue=TaskQueue.CATCH_UP))
    scheduler.add(*(task(name, lambda *_: TaskResult(), queue=TaskQueue.CATCH_UP) for name in "def"))
    finished = []
    try:
        wait_until(lambda: finished.extend(scheduler.tick()) or (len(finished) == 3 and any(started.iterdir())))
    finally:
        scheduler.stop()
    assert [path.name for path in started.iterdir()] == ["a"]


def test_a_history_that_is_not_offered_is_asked_for_after_ten_intervals_or_a_restart(scheduler, pipeline):
    def refuse(_pipeline, _queue):
        raise NotOfferedError("it keeps none", "Turn it on.")

    pipeline.state.note_failure("epochs:a", "it was down")
    for started in (1, 2):
        scheduler.add(task("a", refuse, SourceKind.EPOCHS, interval=600, daemon_started=started))
        [(_, result, error)] = wait_until(lambda: list(scheduler.tick()))
        assert (result.problems, error, errors(pipeline)) == ([], None, {})
        assert scheduler._entries["epochs:a"].due - time.monotonic() == pytest.approx(6000, abs=300)


def test_upkeep_is_listed_only_while_it_fails(pipeline):
    once(pipeline, task("retention", fail, SourceKind.ARCHIVE))
    assert list(errors(pipeline)) == ["archive:retention"]
    once(pipeline, task("retention", lambda *_: TaskResult(), SourceKind.ARCHIVE))
    assert errors(pipeline) == {}


def test_a_command_runs_its_stages_in_order_and_stops_when_the_server_has_failed(pipeline):
    turns = RawValue("i", 0)

    def count(_pipeline, _queue):
        time.sleep(0.02)
        turns.value += 1
        return TaskResult()

    def lose_the_server(_pipeline, _queue):
        raise StoreError("it is down", "Start it.")

    stages = [[task("a", count)], [], [task("b", lambda *_: TaskResult(value=turns.value))]]
    stages += [[task("c", lose_the_server)], [task("d", count)]]
    summary = Loop(pipeline, stages, once=True).run_to_end()
    assert (summary.results_by_source, summary.failures) == ({"schedd:a": None, "schedd:b": 1}, 1)


def test_nothing_is_archived_until_the_templates_are_installed(pipeline):
    attempts = RawValue("i", 0)

    def install(*arguments):
        attempts.value += 1
        return fail(*arguments) if attempts.value < 4 else TaskResult()

    def report(_pipeline, _queue):
        return TaskResult(problems=["too early"] if attempts.value < 4 else [])

    stages = [[task("templates", install, SourceKind.ARCHIVE)], [task("a", report, interval=60)]]
    with pytest.raises(SourceError, match="it is away"):
        Loop(pipeline, stages, once=True).run_to_end()
    assert errors(pipeline) == {"archive:templates": "it is away. Start it."}
    daemon = Loop(pipeline, stages, once=False)
    while "schedd:a" not in errors(pipeline):
        daemon.step()
    daemon.scheduler.stop()
    assert errors(pipeline) == {"schedd:a": None}


def own_pid(_pipeline, _queue):
    return TaskResult(value=os.getpid())


def next_values(scheduler, count):
    """Let turns run one after another, and return their values."""
    values = []
    while len(values) < count:
        values += [result.value for _, result, _ in scheduler.tick()]
    return values


def test_one_worker_takes_the_turns_of_several_tasks_until_the_scheduler_stops(scheduler):
    scheduler.add(*(task(name, own_pid, queue=TaskQueue.QUICK) for name in "ab"))
    [pid] = set(next_values(scheduler, 6))
    assert pid != os.getpid()
    scheduler.stop()
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize("cause", ["error", "timeout", "growth", "age", "catch-up"])
def test_a_worker_is_replaced_after(cause, pipeline, monkeypatch):
    first_pid, kept = RawValue("i", 0), []
    if cause == "age":
        monkeypatch.setattr(warm_workers, "_MAX_AGE", 0)

    def first(*arguments):
        first_pid.value = os.getpid()
        kept.append(b"x" * 80 * 2**20 if cause == "growth" else b"")
        return {"error": fail, "timeout": hang}.get(cause, own_pid)(*arguments)

    queue = TaskQueue.CATCH_UP if cause == "catch-up" else TaskQueue.QUICK
    spoiler = task("a", first, queue=queue, heartbeat_timeout=0.3 if cause == "timeout" else 30)
    second_pid = once(pipeline, spoiler, task("b", own_pid, queue=queue)).results_by_source["schedd:b"]
    assert first_pid.value not in (0, second_pid)


def test_a_task_that_is_replaced_runs_in_its_new_form(scheduler):
    for address in ("old", "new"):
        scheduler.add(task("a", lambda *_, address=address: TaskResult(value=address)))
        assert next_values(scheduler, 1) == [address]


def test_a_worker_that_died_while_idle_costs_no_turn(scheduler, pipeline):
    scheduler.add(task("a", own_pid))
    [pid] = next_values(scheduler, 1)
    os.kill(pid, signal.SIGKILL)
    wait_until(partial(has_ended, psutil.Process(pid)))
    assert next_values(scheduler, 1)[0] not in (pid, None)
    assert errors(pipeline) == {"schedd:a": None}


def test_a_turn_inherits_neither_the_patience_nor_the_server_error_of_the_last(scheduler, pipeline):
    def impatient(pipeline, _queue):
        workers.heartbeat(waiting_for_server=True, last_error="the server is busy")
        return TaskResult(value=(os.getpid(), pipeline.client.transport.retry_timeout))

    def usual(pipeline, _queue):
        return TaskResult(value=(os.getpid(), pipeline.client.transport.retry_timeout))

    options = {"interval": 60, "queue": TaskQueue.QUICK}
    scheduler.add(
        task("a", impatient, retry_timeout=7, **options), task("b", usual, **options), task("c", hang, **options)
    )
    (pid, first), second = next_values(scheduler, 2)
    assert (first, second) == (7, (pid, pipeline.config.give_up_after))
    list(scheduler.tick())
    worker = scheduler._entries["schedd:c"].worker
    assert (worker.pid, worker.waiting_for_server, worker.last_error) == (pid, False, None)
