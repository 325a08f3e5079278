"""The sampler, with a made-up collector and a kind of snapshot that only these tests have."""

import time

import pytest

from archiver.condor.collector import Daemon
from archiver.config import Config
from archiver.core import workers
from archiver.core.errors import SourceError
from archiver.core.workers import WorkerTimeoutError
from archiver.ingest.pools import Collector
from archiver.ingest.sampling import queue, sampler
from archiver.ingest.sampling.kind import Reader, SnapshotKind
from archiver.ingest.sampling.sample import POOL_KINDS, Sample, pass_documents
from archiver.records.fields import Count, Keyword, described
from archiver.records.jobs.normalise import Normaliser
from archiver.records.kinds import GAUGE_KINDS
from archiver.records.snapshots.model import Snapshot
from archiver.records.snapshots.rows import Row, key_of
from archiver.state import State, backoff

NOW = 1_800_000_000


class Letters(Snapshot):
    Address: Keyword = described("The collector that answered.")
    Length: Count = described("Letters in its address.")


def letter_rows(readings):
    for pool, address in readings.answers.items():
        yield Row("pool", key_of(Pool=pool), {"Address": address, "Length": len(address)})


LETTERS = SnapshotKind(
    "letters",
    Reader("letters", str, lambda pools: pools.each_pool(lambda pools, pool: pools.collectors[pool].address)),
    letter_rows,
)


class World:
    def __init__(self, directory):
        self.state, self.asked = State(directory), []
        self.listed = {"cm": ["ap1", "ap2"]}
        self.failures, self.started, self.now = {}, 1, NOW
        self.stalled = set()

    def read_collector(self, address):
        self.ask(address)
        schedds = [Daemon("schedd", name, address, self.started, {}) for name in self.listed[address]]
        return Collector(address, schedds, 1)

    def read_queue(self, _pools, schedd):
        self.ask(schedd.daemon.name)
        return queue.summarise({}, schedd.daemon.name, schedd.daemon.pool, {})

    def ask(self, name):
        self.asked.append(name)
        self.ping(name)
        if name in self.failures:
            raise self.failures[name]("it failed", "Look.")

    def ping(self, daemon):
        if getattr(daemon, "name", daemon) in self.stalled:
            raise WorkerTimeoutError("it has stalled", "Look.")

    def sample(self, after=180, pool=("cm",)):
        """Return the names that were asked, and the rows."""
        self.now += after
        self.asked = []
        config = Config(pool=list(pool))
        taking = sampler.Sampler(config, Normaliser(config), self.state, self.now)
        for batch in taking.batches():
            batch.acknowledge()
        documents = pass_documents([taking.sample], self.now, 180)
        return self.asked, {(each.key.kind, each.body["Level"]): each.body for each in documents}


def map_without_workers(work, items, **_limits):
    for item in items:
        try:
            yield item, workers.WorkerResult(work(item))
        except SourceError as error:
            yield item, workers.WorkerResult(error=error)


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path)
    kinds = list(POOL_KINDS)
    POOL_KINDS[:] = [queue.QUEUE, queue.SCHEDDS, LETTERS]
    monkeypatch.setitem(GAUGE_KINDS, "letters", Letters)
    monkeypatch.setattr(sampler, "read_collector", world.read_collector)
    monkeypatch.setattr(queue, "_read", world.read_queue)
    monkeypatch.setattr(queue, "ping_daemon", world.ping)
    monkeypatch.setattr(backoff, "ping_collector", world.ping)
    monkeypatch.setattr(workers, "map_isolated", map_without_workers)
    monkeypatch.setattr(time, "time", lambda: world.now)
    yield world
    POOL_KINDS[:] = kinds


def test_a_new_kind_is_sampled_from_the_collector_that_knows_most(world):
    world.listed |= {"spare": ["ap1", "ap2", "ap3"]}
    world.failures = {"dead": SourceError}
    _, rows = world.sample(pool=["cm,spare", "dead"])
    assert (rows["letters", "pool"]["Address"], rows["letters", "pool"]["Length"]) == ("spare", 5)
    assert (rows["letters", "pass"]["Missing"], rows["queue", "pass"]["SourcesAnswered"]) == (["dead"], 3)


def test_an_unknown_kind_is_an_error():
    with pytest.raises(KeyError, match="pilots"):
        Sample(NOW, 180).add("pilots", "cm", [])


def test_a_schedd_that_leaves_its_collector_is_missing_for_a_day(world):
    world.sample()
    world.listed["cm"] = ["ap1"]
    assert world.sample()[1]["queue", "pass"]["Missing"] == ["ap2"]
    assert "Missing" not in world.sample(after=86400)[1]["queue", "pass"]


@pytest.mark.parametrize("name", ["ap1", "cm"])
def test_a_query_that_times_out_is_sent_ever_more_rarely_until_it_is_answered(world, name):
    world.failures = {name: WorkerTimeoutError}
    assert [tick for tick in range(9) if name in world.sample()[0]] == [0, 1, 3, 7]
    world.failures = {}
    assert name in world.sample(after=1500)[0]
    world.failures = {name: WorkerTimeoutError}
    assert [tick for tick in range(4) if name in world.sample()[0]] == [0, 1, 3]


def answered(world):
    """What the next pass says of the last schedd."""
    return world.sample()[1]["schedds", "schedd"].get("Answered")


@pytest.mark.parametrize("passes", [1, 2, 9])
@pytest.mark.parametrize(("name", "meanwhile"), [("ap2", False), ("cm", None)])
def test_a_stalled_daemon_gets_one_query_and_is_read_in_the_first_pass_after_its_stall(world, name, meanwhile, passes):
    world.sample()
    world.stalled = {name}
    seen = [(answered(world), name in world.asked) for _ in range(passes)]
    assert seen == [(meanwhile, True)] + [(meanwhile, False)] * (passes - 1)
    world.stalled = set()
    assert answered(world) is True


def test_a_schedd_that_is_left_alone_is_silent_only_if_it_answers_no_probe(world):
    world.failures = {"ap2": WorkerTimeoutError}
    assert [answered(world) for _ in range(5)] == [False, False, None, False, None]
    world.stalled = {"ap2"}
    assert (answered(world), "ap2" in world.asked) == (False, False)


def test_a_timeout_holds_back_the_next_run_from_cron_but_not_a_restarted_schedd(world):
    world.failures = {"ap1": WorkerTimeoutError, "ap2": SourceError}
    world.sample()
    world.sample()
    asked, rows = world.sample(after=3600)
    assert (asked, rows["queue", "pass"]["Missing"]) == (["cm", "ap2"], ["ap1", "ap2"])
    assert "ap1" in world.sample(after=3600)[0]
    world.started += 1
    assert "ap1" in world.sample(after=1)[0]
