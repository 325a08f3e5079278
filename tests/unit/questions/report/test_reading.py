"""The figures that `report` reads for its panels."""

import pytest

from archiver.records.document import snapshot_document
from archiver.records.snapshots.model import Queue
from tests.runs import HOUR, at, ran

START, INTERVAL = at("2026-03-02"), 300
# A chart has at most 100 points, so these ranges have one pass and two passes in each.
ONE_PASS_A_POINT, TWO_PASSES_A_POINT = START + 100 * INTERVAL, START + 200 * INTERVAL


def queue_pass(number, running, *, is_complete=True):
    """The rows of a pass in which each user runs that many jobs of two cores, at a site of the same name."""
    rows = [
        Queue(Level="group", UserName=user, Site=user, Running=jobs, RunningCores=2 * jobs, Queued=jobs)
        for user, jobs in running.items()
    ]
    rows.append(Queue(Level="total", Running=sum(running.values())))
    if is_complete:
        rows.append(Queue(Level="pass", Passes=1, SourcesAnswered=1, SourcesMissing=0, Interval=INTERVAL))
    time = START + number * INTERVAL
    return [snapshot_document("queue", f"{time}-{key}", time, row) for key, row in enumerate(rows)]


def panels(archive, dashboard, until, *filters):
    [answer] = archive.json("report", dashboard, "--since", START, "--until", until, *filters)["dashboards"]
    return {panel["name"]: panel for panel in answer["panels"]}


def series(panel, points):
    return {name: [row[column] for row in panel["rows"][:points]] for column, name in enumerate(panel["columns"])}


@pytest.fixture(scope="module")
def archive(make_module_archive):
    passes = [{"ann": 10, "bob": 6}, {"ann": 20}, {"ann": 30, "bob": 2}, {"ann": 50, "bob": 4}]
    rows = [row for number, running in enumerate(passes) for row in queue_pass(number, running)]
    archive = make_module_archive()
    archive.store(documents=[*rows, *queue_pass(4, {"ann": 1000}, is_complete=False)])
    return archive


@pytest.mark.parametrize(
    ("until", "running", "bobs_cores"),
    [
        (ONE_PASS_A_POINT, [16, 20, 32, 54, None], [12, 0, 4, 8, None]),
        (TWO_PASSES_A_POINT, [(16 + 20) / 2, (32 + 54) / 2, None], [(12 + 0) / 2, (4 + 8) / 2, None]),
    ],
)
def test_a_gauge_is_the_mean_of_the_complete_passes_even_of_those_that_lack_its_key(
    archive, until, running, bobs_cores
):
    overview = panels(archive, "overview", until)
    assert series(overview["jobs-in-the-queues"], len(running))["Running"] == running
    assert series(overview["cores-in-use-by-site"], len(running))["bob"] == bobs_cores


@pytest.mark.parametrize(
    ("until", "filters", "taken", "running"),
    [
        (ONE_PASS_A_POINT, [], "00:15", 54),
        (START + 3 * INTERVAL, [], "00:10", 32),
        (ONE_PASS_A_POINT, ["--user", "bob"], "00:15", 4),
        (START + 2 * INTERVAL, ["--user", "bob"], "00:05", 0),
    ],
)
def test_a_tile_shows_the_latest_complete_pass_of_the_range(archive, until, filters, taken, running):
    tile = panels(archive, "overview", until, *filters)["running-jobs"]
    assert (tile["snapshot"], tile["rows"]) == (f"2026-03-02T{taken}:00Z", [[running]])


def test_keys_past_the_top_are_added_up(make_archive):
    archive = make_archive()
    jobs = [7 * number % 29 for number in range(1, 29)]  # 1 to 28, shuffled
    archive.store(documents=queue_pass(0, {f"user{number}": count for number, count in enumerate(jobs)}))
    overview = panels(archive, "overview", ONE_PASS_A_POINT)
    top = [(f"user{jobs.index(count)}", count) for count in range(28, 0, -1)]
    assert [tuple(row[:2]) for row in overview["users"]["rows"]] == [*top[:25], ("Other", 1 + 2 + 3)]
    stack = list(series(overview["cores-in-use-by-site"], 1).items())[1:]
    assert stack == [*((user, [2 * count]) for user, count in top[:8]), ("(rest)", [2 * sum(range(1, 21))])]


def test_an_efficiency_is_a_ratio_of_sums_and_not_a_mean_of_ratios(make_archive):
    archive = make_archive()
    archive.store(
        ran(1, START, 9, cores=4, busy=0.25, JobBatchName="fit"),  # 9 of 36 core hours
        ran(2, START, 4, busy=1, JobBatchName="fit"),  # 4 of 4
        ran(3, START, 5, cores=2, busy=0.9, JobBatchName="scan"),  # 9 of 10
    )
    efficiency = panels(archive, "efficiency", START + 10 * HOUR)
    assert efficiency["cpu-efficiency"]["rows"] == [[100 * 22 / 50]]
    by_task = [row[:4] for row in efficiency["waste-by-task"]["rows"]]
    assert by_task == [["fit", 27, 40, 100 * 13 / 40], ["scan", 1, 10, 90]]
