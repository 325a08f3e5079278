"""The records that `query` selects, and its groups."""

import pytest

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
