"""The hours that `usage` charges to each period, site and host."""

import pytest

from tests.runs import HOUR, at, dagman, evicted, mirror, ran


def table(answer, *figures):
    return [tuple(row[name] for name in (*answer["by"], *figures)) for row in answer["rows"]]


@pytest.fixture(scope="module")
def long_job(make_module_archive):
    """Two half-busy cores for 6 + 24 + 24 + 3 hours around the end of October, and a job within one of those days."""
    archive = make_module_archive()
    archive.store(ran(1, at("2025-10-30T18:00"), 57, cores=2, busy=0.5), ran(2, at("2025-10-31T01:00"), 5))
    return archive


def test_a_job_is_shared_among_its_days_and_counted_on_the_last(long_job):
    assert table(long_job.json("usage", "--by", "day"), "core_hours", "cpu_hours", "jobs") == [
        ("2025-10-30", 12, 6, 0),
        ("2025-10-31", 48 + 5, 24 + 5, 1),
        ("2025-11-01", 48, 24, 0),
        ("2025-11-02", 6, 3, 1),
    ]


def test_months_add_up_whether_they_are_asked_for_together_or_apart(long_job):
    together = long_job.json("usage", "--by", "month")
    assert table(together, "core_hours") == [("2025-10", 60 + 5), ("2025-11", 54)]
    apart = [long_job.json("usage", "--month", month)["total"]["core_hours"] for month in ("2025-10", "2025-11")]
    assert (apart, together["total"]["core_hours"]) == ([60 + 5, 54], 2 * 57 + 5)


def test_a_period_inside_a_job_gets_only_its_own_hours(long_job):
    total = long_job.json("usage", "--since", at("2025-11-01T10:00"), "--until", at("2025-11-01T17:00"))["total"]
    assert (total["core_hours"], total["jobs"]) == (2 * 7, 0)


def test_each_attempt_is_charged_to_its_own_host_and_day(make_archive):
    archive, first, second = make_archive(), at("2025-11-03T08:00"), at("2025-11-05T08:00")
    restarted = {"JobStartDate": first, "NumShadowStarts": 2, "RemoteWallClockTime": (3 + 5) * HOUR}
    archive.store(ran(1, second, 5, cores=4, host="second", **restarted))
    assumed = archive.json("usage", "--by", "host")
    assert (table(assumed, "core_hours"), assumed["assumed_jobs"]) == ([("second", 32)], 1)

    archive.store(evicted(1, first, 3, cores=4, host="first"))
    known = archive.json("usage", "--by", "day,host")
    assert table(known, "core_hours", "good_core_hours", "cpu_hours", "jobs") == [
        ("2025-11-03", "first", 12, 0, 0, 0),
        ("2025-11-05", "second", 20, 20, 20, 1),
    ]
    assert known["assumed_jobs"] == 0
    assert archive.json("usage", "--host", "first")["total"]["core_hours"] == 12


@pytest.mark.parametrize("start", ["2025-11-03T08:00", "2025-11-03T23:00"], ids=["summed", "across midnight"])
@pytest.mark.parametrize(
    ("count_mirrors", "total", "left_out"),
    [("false", (1, 6), {"no_slot": (1, 10), "mirror": (1, 6)}), ("true", (2, 12), {"no_slot": (1, 10)})],
)
def test_mirrors_and_dagman_are_left_out_and_named(make_archive, start, count_mirrors, total, left_out):
    archive = make_archive()
    archive.store(ran(1, at(start), 3, cores=2), mirror(2, at(start), 3, cores=2), dagman(3, at(start), 10))
    answer = archive.json("usage", "--by", "day", env={"CONDOR_ARCHIVER_RECORDS_COUNT_MIRRORS": count_mirrors})
    assert (answer["total"]["jobs"], answer["total"]["core_hours"]) == total
    assert {row["usage_class"]: (row["jobs"], row["core_hours"]) for row in answer["left_out"]} == left_out
