"""What becomes of each record of a batch, and when the cursor moves."""

import time
from itertools import permutations

import pytest
from elastic_transport import ConnectionError as NodeConnectionError

from archiver.core.errors import StoreError
from archiver.core.times import DAY
from tests.ads import END, job_id, record
from tests.transfers import transfers

INDEX = "condor-jobs-2023.11"  # of `END`


@pytest.fixture
def archive(make_archive):
    return make_archive()


def ids(archive):
    return [hit["_id"] for hit in archive.hits()]


def test_each_record_is_counted_under_one_outcome(archive):
    archive.store(record(1), record(2))
    archive.client.put_index_settings(INDEX, {"index.blocks.write": True})
    counts = archive.store(
        *(record(number) for number in (1, 2)),
        *(record(number, end=END + 30 * DAY) for number in (3, 4, 5)),
        record(6, GlobalJobId=None),
        *(transfers(number) for number in (7, 8, 9, 10)),
        *(record(number) for number in (11, 12, 13, 14, 15)),
    )
    assert counts.summary() == {"read": 10, "stored": 3, "already_there": 2, "refused": 1, "filtered": 4, "parked": 5}
    assert counts.filtered == {"no_files": 4}
    assert ids(archive) == list(map(job_id, (1, 2, 3, 4, 5)))
    [source] = archive.state.sources()
    assert source.counts == {"stored": 2 + 3, "already_there": 2, "filtered": 4, "dead": 1}
    assert (source.dead_letters, source.parked) == (1, 5)


def test_the_cursor_moves_once_every_record_is_on_the_server_or_on_disk(archive):
    archive.store(record(1))
    archive.client.put_index_settings(INDEX, {"index.blocks.write": True})
    kept_at_each_move = []

    def move_cursor():
        on_disk = archive.state.dead_letters.count_by_source(), archive.state.parked.count_by_source()
        kept_at_each_move.append((ids(archive), *on_disk))

    archive.store(record(2, end=END + 30 * DAY), record(3), record(4, GlobalJobId=None), acknowledge=move_cursor)
    assert kept_at_each_move == [([job_id(1), job_id(2)], {"test": 1}, {"test": 1})]


def test_the_cursor_stays_until_the_server_has_acknowledged(archive):
    moves, is_away = [], True

    def fail_bulk(_method, path):
        if is_away and path == "/_bulk":
            raise NodeConnectionError("the server is away")

    archive.server.before_request = fail_bulk
    with pytest.raises(StoreError, match="cannot reach"):
        archive.store(record(1), acknowledge=lambda: moves.append("early"))
    assert (moves, ids(archive), archive.state.sources()) == ([], [], [])
    is_away = False
    archive.store(record(1), acknowledge=lambda: moves.append("stored"))
    assert (moves, ids(archive)) == (["stored"], [job_id(1)])


def test_a_replay_changes_nothing(archive):
    records = [record(number, end=END + 10 * number * DAY, Telescope=number) for number in range(6)]
    assert archive.store(*records).stored == 6
    before = archive.hits()
    counts = archive.store(*reversed(records), *records[:2])
    assert (counts.stored, counts.already_there, archive.hits()) == (0, 8, before)


@pytest.mark.parametrize("order", list(permutations([0, 1, 2])), ids=str)
@pytest.mark.parametrize(("apart", "index"), [(60, INDEX), (10 * DAY, "condor-jobs-2023.12")])
def test_the_later_record_of_a_job_wins_in_any_order(archive, order, apart, index):
    # The earlier a record is, the more attributes it has, so that only its end can make the last one win.
    def version(number, step):
        return record(number, *(f"Extra{name} = 1" for name in range(2 - step)), end=END + step * apart, ExitCode=step)

    for step in order:
        archive.store(version(1, step))
    archive.store(*(version(2, step) for step in order))
    survivors = [(hit["_id"], hit["_index"], hit["_source"]["ExitCode"]) for hit in archive.hits()]
    assert survivors == [(job_id(1), index, 2), (job_id(2), index, 2)]


def test_an_erased_persons_earlier_jobs_are_turned_away(archive):
    archive.store(record(1, Owner='"bob"'), record(2))
    archive.run("erase", "--user", "bob", "--yes")
    later = int(time.time()) + 2 * 3600
    counts = archive.store(
        record(1, Owner='"bob"'),
        record(3, Owner='"bob"'),
        record(4, Owner='"bob"', GlobalJobId=None),
        record(5, Owner='"bobby"'),
        record(6, Owner='"bob"', submitted=later, end=later + 60),
    )
    assert (counts.stored, counts.refused, counts.filtered) == (2, 0, {"erased": 3})
    assert ids(archive) == [job_id(2), job_id(5), job_id(6, submitted=later)]
    assert not list(archive.state.dead_letters)


def test_a_job_is_turned_away_once_its_whole_month_has_expired(make_archive):
    archive, now = make_archive(retention={"jobs": "60d"}), int(time.time())
    # A month has at most 31 days, so that of the second job may not be over yet, and that of the third is.
    ends = {1: now - DAY, 2: now - 60 * DAY + 3600, 3: now - 92 * DAY}
    counts = archive.store(*(record(number, end=end) for number, end in ends.items()))
    assert (counts.stored, counts.filtered, ids(archive)) == (2, {"expired": 1}, [job_id(1), job_id(2)])
