"""Discovery, with made-up collectors."""

import signal

import pytest

from archiver.condor.collector import Daemon
from archiver.config import Config
from archiver.core.errors import SourceError
from archiver.core.workers import WorkerTimeoutError
from archiver.daemon import source_tasks
from archiver.daemon.scheduler import TaskQueue
from archiver.ingest import pools
from archiver.ingest.pipeline import open_pipeline

LISTED = {"restarted": ["ap2"], "spare": ["ap1", "ap2"]}


@pytest.fixture
def discover(tmp_path, monkeypatch):
    def find_daemons(address):
        with (tmp_path / "asked").open("a") as asked:
            print(address, file=asked)
        if address == "silent":
            signal.pause()
        if address == "hung":
            raise WorkerTimeoutError("no answer", "Wait.")
        if address not in LISTED:
            raise SourceError(f"{address} is away", "Start it.")
        return [Daemon("schedd", name, address, 1, {}) for name in LISTED[address]]

    monkeypatch.setattr(pools, "find_daemons", find_daemons)
    monkeypatch.setattr(source_tasks, "note_crashes", lambda *_: None)
    monkeypatch.setattr(source_tasks, "_SPARE_SECONDS", 0.2)
    config = Config(state_dir=tmp_path, history={"timeout": "1h"})
    pipeline = open_pipeline(config)
    return lambda pool: source_tasks.discovery_task(config, pool, tracked=True).run(pipeline, TaskQueue.UNLIMITED).value


def test_the_schedds_come_from_the_collector_that_lists_most(discover):
    pool = "dead,restarted,spare"
    assert [(daemon.name, daemon.pool) for daemon in discover(pool)] == [("ap1", pool), ("ap2", pool)]


def test_a_collector_that_timed_out_is_left_alone_while_its_spare_answers(discover, tmp_path):
    assert [len(discover("hung,spare")) for _ in range(2)] == [2, 2]
    assert sorted((tmp_path / "asked").read_text().split()) == ["hung", "spare", "spare"]


def test_a_pool_fails_only_if_no_collector_answers(discover):
    with pytest.raises(SourceError, match="dead is away"):
        discover("dead,gone")


def test_a_silent_spare_is_not_waited_for_once_another_collector_has_answered(discover):
    assert len(discover("restarted,silent")) == 1  # its own timeout would outlast the test's


def test_a_collector_that_is_left_alone_hides_no_failure_of_its_spare(discover):
    with pytest.raises(WorkerTimeoutError):
        discover("hung,dead")
    with pytest.raises(SourceError, match="dead is away"):
        discover("hung,dead")
