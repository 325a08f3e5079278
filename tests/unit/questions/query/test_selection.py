"""The records that `query` selects, and its groups."""

import pytest

from archiver.core.errors import UsageError
from archiver.questions.query import sorting
from tests.runs import HOUR, at, dagman, mirror, ran

START = at("2025-10-31T20:00")


@pytest.fixture(scope="module")
def archive(make_module_archive):
    archive = make_module_archive()
    archive.store(
        ran(1, START, 1, cores=8, user="ann", Telescope="Keck", Seeing=0.5),
        ran(2, START, 2, cores=1, user="ann", site="South", Telescope="keck", Seeing=2),
        ran(3, START, 3, cores=4, user="bob", Telescope="VLT", ExitCode=1),
        ran(4, START, 4, cores=2, user="bob", site="South", Seeing="poor"),
        ran(5, START, 5, cores=4, user="ann", Telescope=["Keck", "VLT"]),
        mirror(6, START, 6, cores=4, user="ann"),
        dagman(7, START, 7, user="bob"),
    )
    return archive


@pytest.mark.parametrize(
    ("options", "clusters"),
    [
        ([], [7, 6, 5, 4, 3, 2, 1]),
        (["--user", "bob"], [7, 4, 3]),
        (["--user", "ann", "--user", "bob", "--site", "South"], [4, 2]),
        (["--since", START + 2 * HOUR, "--until", START + 5 * HOUR], [4, 3, 2]),
        (["--constraint", "RequestCpus >= 4"], [6, 5, 3, 1]),
        (["--constraint", "RequestCpus >= 4", "--user", "ann", "--until", START + 6 * HOUR], [5, 1]),
        (["--constraint", "RequestCpus > 1", "--constraint", "ExitCode == 1 || ClusterId == 2"], [3]),
        (["--constraint", 'Telescope == "KECK"'], [2, 1]),
        (["--constraint", 'Telescope =?= "Keck"'], [1]),
        (["--constraint", 'Telescope != "Keck"'], [3]),  # neither undefined nor an error is true
        (["--constraint", "!(Seeing < 1)"], [2]),
        (["--constraint", "Telescope is undefined", "--user", "bob"], [7, 4]),
        (["--constraint", "RequestCpus * RemoteWallClockTime == 8 * 3600"], [4, 1]),
    ],
    ids=str,
)
def test_the_filter_and_every_constraint_must_hold_and_the_newest_job_comes_first(archive, options, clusters):
    assert [row["ClusterId"] for row in archive.rows("--fields", "ClusterId", *options)] == clusters


def groups(archive, key, *options):
    return [tuple(row.values()) for row in archive.rows("--group-by", key, "--fields", "CoreHr", *options)]


@pytest.mark.parametrize(
    "options", [[], ["--constraint", "RequestCpus + 0 > 0"]], ids=["summed by the server", "fetched"]
)
def test_groups_count_a_routed_job_once_and_no_dagman(archive, options):
    assert groups(archive, "Owner", *options) == [("ann", 3, 8 + 2 + 20), ("bob", 2, 12 + 8)]
    assert groups(archive, "month", *options) == [("2025-10", 3, 8 + 2 + 12), ("2025-11", 2, 8 + 20)]


def test_the_jobs_that_groups_leave_out_are_named_and_can_be_asked_for(archive):
    warnings = archive.run("query", "--group-by", "Owner", "--user", "ann").stderr
    assert "1 job" in warnings
    assert "24" in warnings
    assert groups(archive, "UsageClass") == [("slot", 5, 50), ("mirror", 1, 24), ("no_slot", 1, 7)]


def test_groups_are_sorted_by_a_key_the_count_or_a_column_that_is_added(archive):
    ann, bob = ("ann", 3, 30), ("bob", 2, 20)
    assert groups(archive, "user", "--sort", "UserName:desc") == [bob, ann]
    assert groups(archive, "user", "--sort", "count:asc") == [bob, ann]
    assert groups(archive, "user", "--sort", "corehr:asc") == [bob, ann]
    assert groups(archive, "user", "--sort", "median(CoreHr)") == [(*bob, 10), (*ann, 8)]
    assert groups(archive, "user", "--sort", "mean(Seeing):asc") == [(*ann, 1.25), (*bob, None)]


def test_a_statistic_without_keys_is_of_all_the_records(archive):
    # The core hours are 2, 8, 8, 12 and 20, so the 90th percentile is 0.6 of the way from 12 to 20.
    assert archive.rows("--fields", "avg(CoreHr),P90(CoreHr)") == [{"count": 5, "avg(CoreHr)": 10, "P90(CoreHr)": 16.8}]


@pytest.mark.parametrize(
    ("options", "rows", "note"),
    [
        ("--limit 6", 6, "cut after 6 jobs"),
        ("--limit 7", 7, None),
        ("--limit 0", 7, None),
        ("--limit 1 --group-by user", 1, "cut after 1 group,"),
        ("--limit 2 --group-by user --sort CoreHr", 2, None),
    ],
)
def test_only_a_list_that_is_cut_says_so(archive, options, rows, note):
    result = archive.run("query", *options.split())
    assert len(result.stdout.splitlines()) == 1 + rows
    assert note in result.stderr if note else "cut" not in result.stderr


@pytest.mark.parametrize("most", [None, 1, 4, 9, 50])
def test_rows_are_sorted_across_batches_and_equal_rows_keep_their_order(most, monkeypatch):
    monkeypatch.setattr(sorting, "_BATCH_ROWS", 4)
    rows = [([number * 7 % 5], number) for number in range(23)]
    expected = sorted(range(23), key=lambda number: -(number * 7 % 5))[:most]
    assert list(sorting.in_order(rows, [sorting.SortKey("any")], most)) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--sort CorHr", "Did you mean CoreHr"),
        ("--sort CoreHr:up", "NAME:asc"),
        ("--sort mean(CoreHr)", "needs groups"),
        ("--group-by user --sort cuont", "Did you mean count"),
        ("--group-by user --sort Site", "Site is not numeric"),
        ("--group-by user --fields p101(CoreHr)", "p0 to p100"),
        ("--group-by user --fields mean(CoreHr", "as in p95"),
        ("--group-by user --fields mean(Owner)", "Owner is not numeric"),
        ("--time-zone Berlin", "Did you mean Europe/Berlin"),
    ],
)
def test_a_mistake_in_the_layout_is_explained(archive, options, cause):
    with pytest.raises(UsageError) as refusal:
        archive.run("query", *options.split())
    assert cause in f"{refusal.value} {refusal.value.remedy}"
