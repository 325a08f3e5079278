import signal
import sys
import time

import psutil
import pytest

from archiver.core import workers
from tests.lab import wait_until


def resident(_=None):
    return psutil.Process().memory_info().rss


def in_mapped_worker():
    [inherited] = workers.map_in_order(resident, [0], workers=1)
    return inherited


def in_reading_worker():
    return next(next(workers.read_ahead([map(resident, [0]), iter(())])))


@pytest.mark.parametrize("measure", [in_mapped_worker, in_reading_worker])
def test_a_worker_inherits_no_memory_that_its_parent_has_freed(measure):
    def after_a_page():
        page = [bytearray(b"x") * 10_000 for _ in range(20_000)]
        kept = page[::1000] + page[-1:]  # so that the heap cannot shrink from its end
        full = resident()
        page.clear()
        return full - measure(), len(kept)

    assert workers.call_isolated(after_a_page, 60)[0] > 10_000 * 20_000 / 2


def test_the_next_source_is_read_while_one_is_taken_and_no_further(tmp_path):
    def source(name, count):
        (tmp_path / name).touch()
        yield from range(count)

    sources = workers.read_ahead([source("a", 450), source("b", 0), source("c", 1)])
    first = next(sources)
    wait_until((tmp_path / "b").exists)
    assert (list(first), (tmp_path / "c").exists()) == (list(range(450)), False)
    assert [list(each) for each in sources] == [[], [0]]


def test_a_source_that_fails_gives_its_error_and_none_of_its_items():
    def failing():
        yield 2
        raise workers.WorkerTimeoutError("no answer", "Wait.")

    sources = workers.read_ahead([iter([1]), failing()])
    assert list(next(sources)) == [1]
    with pytest.raises(workers.WorkerTimeoutError, match="no answer"):
        next(sources)


def test_a_source_that_is_never_taken_leaves_no_process():
    before = set(psutil.Process().children())
    sources = workers.read_ahead([iter([1]), iter(signal.pause, 0)])
    next(sources)
    assert len(set(psutil.Process().children()) - before) == 1
    sources.close()
    assert set(psutil.Process().children()) <= before


def test_a_rest_delays_the_next_source_and_not_the_items_or_the_heartbeat(monkeypatch):
    def source():
        yield time.monotonic()

    [[first], [second]] = map(list, workers.read_ahead([source(), source()], lambda _: 0.2))
    assert second - first >= 0.2
    before = set(psutil.Process().children())
    sources = workers.read_ahead([iter([1]), iter([2])], lambda _: 3600)
    assert list(next(sources)) == [1]
    assert set(psutil.Process().children()) <= before
    monkeypatch.setattr(workers, "heartbeat", sys.exit)
    with pytest.raises(SystemExit):
        next(sources)
