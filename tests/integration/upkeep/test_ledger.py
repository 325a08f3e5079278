"""Every source of usage figures against a calculation from the raw ads, after a late backfill and an erasure."""

import json
import sys
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests import accounts
from tests.dashboards.upstream.objects import shipped_rows
from tests.integration.archive import Archive
from tests.lab import FaultProxy, start_cli, wait_until
from tests.lab.memory.archive import InProcessArchive
from tests.lab.support import CHECKOUT, output_of
from tests.runs import at, dagman, ran

ZONES = "Europe/Berlin", "America/Chicago"  # summer time ends on 26 October and on 2 November
NOVEMBER = "2025-11-01", "2025-12-01"
QUESTIONS = (
    (["month"], ()),
    (["week", "site"], ()),
    (["day", "user"], ("2025-10-25T13:30", "2025-11-04T05:00")),
    (["project", "user"], NOVEMBER),
)


def has_attempts(ad):
    return ad["QDate"] % 3 > 0


@pytest.fixture(scope="module")
def workload():
    """Return the text of 500 jobs from October to December, their ads, and the busiest user."""
    options = ["--start", at("2025-10-12"), "--per-day", 7, "--schedds", 3]
    history = output_of([sys.executable, CHECKOUT / "benchmarks/make-varied-history", 500, *options])
    ads = accounts.ads_in(history)
    return history, ads, Counter(ad["Owner"] for ad in ads).most_common(1)[0][0]


@pytest.fixture
def filled(each_archive, workload):
    """Every third job and all attempts come late, and then a user is erased."""
    archive, (history, ads, erased) = each_archive, workload
    records = accounts.records_in(history)
    archive.run("backfill", "-", stdin="".join(text for number, text in enumerate(records) if number % 3))
    epochs = (epoch for ad in ads if has_attempts(ad) for epoch in accounts.epochs_of(ad))
    archive.run("backfill", "-", stdin="".join([*records[::3], *epochs]))
    archive.run("erase", "--user", erased, "--yes")
    return archive


def seconds(zone, *dates):
    return [int(datetime.fromisoformat(date).replace(tzinfo=ZoneInfo(zone)).timestamp()) for date in dates]


def expected(workload, by, zone, *dates):
    ads = [ad for ad in workload[1] if ad["Owner"] != workload[2]]
    return accounts.expected_usage(ads, by, *seconds(zone, *dates), has_attempts=has_attempts, zone=zone)


def assert_equal(answer, figures):
    rows = {tuple(row[key] for key in answer["by"]): row for row in answer["rows"]}
    assert len(rows) == len(answer["rows"]) == len(figures) > 2
    for key, of_key in figures.items():
        assert {name: rows[key][name] for name in of_key} == pytest.approx(of_key, abs=1e-5), key


def test_every_source_agrees_with_the_raw_ads_in_two_time_zones(filled, workload):
    for zone in ZONES:
        (config := filled.state_dir / "config.toml").write_text(f'time_zone = "{zone}"\n')
        filled.run("backfill", "-", "--config", config, stdin=dagman(1, at("2025-11-03"), 1))
        reader = InProcessArchive(filled.server, filled.state_dir, filled.prefix)  # which has no time zone of its own
        for by, dates in QUESTIONS:
            check_usage(reader, by, dates, expected(workload, by, zone, *dates))
        check_rows(reader, zone, expected(workload, ["day", "project"], zone))
        check_kibana(filled, zone, workload)


def check_usage(archive, by, dates, figures):
    ends = dict(zip(("since", "until"), dates, strict=False))
    options = [f"--{end}={date}" for end, date in ends.items()]
    from_ledger = archive.json("usage", "--by", ",".join(by), *options)
    assert_equal(from_ledger, figures)
    # The ledger has no such key, and every counted job has the same value.
    from_jobs = archive.json("usage", "--by", ",".join([*by, "UsageClass"]), *options)
    assert_equal(from_jobs | {"by": by}, figures)
    assert (from_ledger["from_ledger"], from_jobs["from_ledger"]) == (True, False)
    parameters = "".join(f"&{end}={date}" for end, date in ends.items())
    assert_equal(json.loads(archive.visit(f"/usage?format=json&by={','.join(by)}{parameters}")[1]), figures)


def check_rows(archive, zone, figures):
    """Add the ledger's rows up with no condition, as a site's own chart would."""
    hours = Counter()
    for row in (hit["_source"] for hit in archive.hits("usage")):
        start = datetime.fromisoformat(row["@timestamp"]).astimezone(ZoneInfo(zone))
        hours[f"{start:%Y-%m-%d %H:%M}", row.get("Project")] += row.get("CoreHr", 0)
    assert hours == pytest.approx({(f"{day} 00:00", name): row["core_hours"] for (day, name), row in figures.items()})


def check_kibana(archive, zone, workload):
    """Run the searches of the shipped Usage dashboard for November."""
    panels = shipped_rows(archive.server, archive.prefix, *seconds(zone, *NOVEMBER), zone=zone)
    [whole] = expected(workload, [], zone, *NOVEMBER).values()
    for title, name in (("Core hours", "core_hours"), ("GPU hours", "gpu_hours"), ("Finished jobs", "jobs")):
        assert list(panels[title][0].values()) == [pytest.approx(whole[name])]
    sites = expected(workload, ["site"], zone, *NOVEMBER)
    shown = {row["Site"]: row["Core hours"] for row in panels["Sites"] if row["Site"] not in (None, "__other__")}
    assert shown == pytest.approx({site: sites[site,]["core_hours"] for site in shown})
    assert {"Elsewhere0", "chtc.example.org"} < shown.keys()
    days = Counter()
    for point in (point for point in panels["Core hours by project"] if point["series"] != "All"):
        days[f"{datetime.fromtimestamp(point['start'], ZoneInfo(zone)).date()}"] += point["value"] or 0
    by_day = expected(workload, ["day"], zone, *NOVEMBER)
    assert +days == pytest.approx({day: row["core_hours"] for (day,), row in by_day.items() if row["core_hours"]})


def test_nobody_sees_half_an_update_that_is_killed_and_the_next_one_finishes_it(archive, tmp_path):
    def in_kibana():
        search = {"size": 0, "aggs": {"hours": {"sum": {"field": "CoreHr"}}}}
        return archive.server.request("POST", f"/{archive.prefix}-usage-*/_search", search)["aggregations"]["hours"]

    archive.run("backfill", "-", stdin=ran(1, at("2025-11-03T20:00"), 10) + ran(2, at("2025-11-04T02:00"), 2, user="b"))
    (later := tmp_path / "history").write_text(ran(1, at("2025-11-06T01:00"), 3))
    with FaultProxy(archive.url) as proxy:
        deletion = proxy.hang(
            match=lambda request: f'{{"delete":{{"_index":"{archive.prefix}-usage'.encode() in request.body
        )
        with start_cli(
            "backfill", later, *Archive(archive.server, archive.prefix, tmp_path, proxy.url).flags
        ) as killed:
            wait_until(lambda: deletion.hits, what="the deletion of the old rows, which follows the new rows")
            killed.kill()
    assert (in_kibana(), archive.run("usage", "--json").json()["total"]["core_hours"]) == ({"value": 12}, 5)
    archive.run("backfill", later)
    assert in_kibana() == {"value": 5}
