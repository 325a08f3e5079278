"""`query --sort`, `--limit` and the statistics of groups, on both servers."""

import csv
import io
import json
import random
import statistics
from collections import defaultdict
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow.parquet
import pytest

from archiver.store.client import Scroll
from tests.ads import record
from tests.lab.memory import InProcessArchive
from tests.runs import HOUR, at, mirror, ran

START = at("2025-10-20")  # the jobs span two months' indices, and the end of summer time in America
ON_OUR_SIDE = ["--constraint", "ClusterId + 0 > 0"]
ROUTES = pytest.mark.parametrize("route", [[], ON_OUR_SIDE], ids=["by the server", "on our side"])


def varied_jobs():
    chance = random.Random(25)
    for number, minute in enumerate(chance.sample(range(20 * 24 * 60), 150), 1):
        end = START + 60 * minute
        yield {
            "ClusterId": number,
            "end": end,
            "hours": chance.randrange(1, 200) / 4,
            "RequestCpus": chance.choice([1, 2, 8]),
            "Owner": chance.choice(["ann", "Bob", "cy", "Dee"]),
            "Score": chance.choice([None, chance.uniform(-5, 5), chance.lognormvariate(0, 3), chance.randrange(9)]),
            "Late": chance.uniform(0, 1) if end > at("2025-11-02") else None,  # October's index has no such field
            "Mixed": chance.choice([None, "poor", "Good", chance.randrange(50), True]),
        }


JOBS = [job | {"CoreHr": job["hours"] * job["RequestCpus"]} for job in varied_jobs()]
for job in JOBS:
    job["Score"] = job["Score"] and round(job["Score"], 6)


@pytest.fixture(scope="module")
def archive(each_server, make_prefix, tmp_path_factory):
    archive = InProcessArchive(each_server, tmp_path_factory.mktemp("state"), make_prefix())
    archive.store(
        *(
            ran(
                job["ClusterId"],
                job["end"] - int(job["hours"] * HOUR),
                job["hours"],
                **{name: job[name] for name in ("RequestCpus", "Owner", "Score", "Late", "Mixed")},
            )
            for job in JOBS
        ),
        mirror(900, START, 900, user="zed", Score=1e9),
        record(901, GlobalJobId='"ap1#901.0"', QDate=None, end=None, Owner='"zed"', JobUniverse=7),
    )
    return archive


def clusters(archive, *options):
    return [row["ClusterId"] for row in archive.rows("--fields", "ClusterId", *options)]


def ordered(jobs, *keys):
    """Sort by pairs of a name and whether it descends, with missing values last, and then newest first."""
    jobs = sorted(jobs, key=lambda job: -job["end"])
    for name, descends in reversed(keys):
        present = [job for job in jobs if job[name] is not None]
        present.sort(key=lambda job: job[name].lower() if name == "Owner" else job[name], reverse=descends)
        jobs = present + [job for job in jobs if job[name] is None]
    return [job["ClusterId"] for job in jobs]


@pytest.mark.parametrize(
    ("sort", "keys"),
    [
        ([], []),
        (["--sort", "CoreHr"], [("CoreHr", True)]),
        (["--sort", "requestcpus:asc,-Score"], [("RequestCpus", False), ("Score", True)]),
        (["--sort", "Late asc"], [("Late", False)]),
        (["--sort", "Owner", "--sort", "+Score"], [("Owner", False), ("Score", False)]),
        (["--sort", "@timestamp:asc"], [("end", False)]),
    ],
    ids=str,
)
def test_a_limit_gives_the_start_of_the_sorted_list(archive, sort, keys, monkeypatch):
    monkeypatch.setattr("archiver.questions.query.selection._NARROW_PAGE", 40)
    plain, odd = ["--constraint", "ClusterId < 900"], ["--constraint", "ClusterId < 900 && ClusterId % 2 == 1"]
    assert clusters(archive, *sort, *plain, "--limit", 7) == ordered(JOBS, *keys)[:7]
    assert clusters(archive, *sort, *odd, "--limit", 70) == ordered(JOBS[::2], *keys)[:70]


def test_an_undated_job_is_last_in_either_direction(archive):
    for direction in ("asc", "desc"):
        assert clusters(archive, "--user", "zed", "--sort", f"@timestamp:{direction}", "--limit", 2) == [900, 901]


def test_an_attribute_of_several_types_has_numbers_first_and_missing_values_last(archive):
    values = [job["Mixed"] for job in JOBS] + [None, None]
    numbers = sorted((value for value in values if type(value) is int), reverse=True)
    others = [value for other in ("Good", "poor", True, None) for value in values if value is other]
    assert [row["Mixed"] for row in archive.rows("--fields", "Mixed", "--sort", "Mixed")] == numbers + others


def test_a_value_that_the_server_cannot_see_has_its_place(each_server, prefix, tmp_path):
    archive = InProcessArchive(each_server, tmp_path, prefix)
    archive.store(*(record(number, Score=score) for number, score in enumerate([5, 1, '{ "a" }', None, "3 + 4"], 1)))
    assert clusters(archive, "--sort", "Score", "--limit", 4) == [5, 1, 2, 3]


@pytest.mark.parametrize("sort", [[], ["--sort", "CoreHr"], ["--sort", "Score:asc"]], ids=str)
def test_a_limit_stops_reading(archive, sort, monkeypatch):
    fetched, pages = [], Scroll.pages
    monkeypatch.setattr(Scroll, "pages", lambda scroll: (fetched.extend(page) or page for page in pages(scroll)))
    assert len(clusters(archive, *sort, "--limit", 3)) == 3
    assert 3 <= len(fetched) <= 5


def test_every_format_is_sorted_and_says_that_it_is_cut(archive, tmp_path):
    def printed(*options):
        result = archive.run("query", "--constraint", "ClusterId < 900", "--sort", "Score", "--limit", 3, *options)
        assert "The list is cut after 3 jobs" in result.stderr
        return result.stdout

    expected, narrow = ordered(JOBS, ("Score", True))[:3], ["--fields", "ClusterId"]
    assert printed(*narrow).split() == ["ClusterId", *map(str, expected)]
    assert [
        int(row["ClusterId"]) for row in csv.DictReader(io.StringIO(printed("--format", "csv", *narrow)))
    ] == expected
    assert [json.loads(line)["ClusterId"] for line in printed("--format", "jsonl").splitlines()] == expected
    ads = printed("--format", "long").splitlines()
    assert [int(line.split()[-1]) for line in ads if line.startswith("ClusterId =")] == expected
    printed(*narrow, "-o", tmp_path / "top.parquet")
    assert pyarrow.parquet.read_table(tmp_path / "top.parquet").to_pydict() == {"ClusterId": expected}


def values_by(key, name):
    groups = defaultdict(list)
    for job in JOBS:
        groups[key(job)] += [job[name]] if type(job[name]) in (int, float) else []
    return groups


@ROUTES
@pytest.mark.parametrize("name", ["Score", "Mixed"])
def test_statistics_are_those_of_the_standard_library(archive, route, name):
    simple = {"sum": sum, "count": len, "mean": statistics.mean, "min": min, "max": max}
    percentiles = {
        "median": statistics.median,
        "p0": min,
        "p100": max,
        "p95": lambda values: statistics.quantiles(values, n=100, method="inclusive")[94],
        "p99.9": lambda values: statistics.quantiles(values, n=1000, method="inclusive")[998],
    }
    for functions in (simple, simple | percentiles):
        fields = [f"{function}({name})" for function in functions]
        rows = archive.rows("--group-by", "Owner", "--fields", ",".join(fields), *route)
        assert {row["Owner"]: [row[field] for field in fields] for row in rows} == {
            owner: pytest.approx([function(values) for function in functions.values()], rel=1e-12)
            for owner, values in values_by(lambda job: job["Owner"], name).items()
        }


@ROUTES
def test_days_and_weeks_begin_in_the_chosen_zone(archive, route):
    zone = "America/Los_Angeles"

    def day(job):
        return datetime.fromtimestamp(job["end"], ZoneInfo(zone)).date()

    for period, key in {"day": day, "week": lambda job: day(job) - timedelta(day(job).weekday())}.items():
        rows = archive.rows("--group-by", period, "--fields", "CoreHr", "--sort", period, "--time-zone", zone, *route)
        expected = [(str(start), len(hours), sum(hours)) for start, hours in sorted(values_by(key, "CoreHr").items())]
        assert [tuple(row.values()) for row in rows] == expected
