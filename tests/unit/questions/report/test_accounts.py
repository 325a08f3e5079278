"""The panels that total a period's hours, in `report` and on the site."""

import csv
import json
import re
import time
from collections import Counter
from dataclasses import replace
from unittest import mock

import pytest

from archiver.core.times import TimeRange, iso_time
from archiver.dashboards.catalogue import dashboard_named
from archiver.questions.filters import Filter
from archiver.questions.report import accounts
from archiver.questions.report.question import PanelReader, answer_dashboards
from archiver.questions.usage import sums
from archiver.store.archive import Archive
from tests.dashboards import november
from tests.dashboards.november import SINCE, UNTIL, ZONE, at
from tests.lab.site import USER_HEADER
from tests.runs import ran

MONTH = "--since", "2025-11-01", "--until", "2025-12-01"
PAGE = "/dashboard/usage?since=2025-11-01&until=2025-12-01"


def filled(make_archive, **settings):
    archive = make_archive(time_zone=ZONE, **settings)
    november.fill(archive)
    return archive


@pytest.fixture(scope="module")
def archive(make_module_archive):
    archive = filled(make_module_archive)
    archive.update_ledger()
    return archive


def ask(archive, *words):
    return archive.json(*words, env={"CONDOR_ARCHIVER_TIME_ZONE": ZONE})


def panels(answer):
    [dashboard] = answer["dashboards"]
    return {panel["title"]: panel for panel in dashboard["panels"]}


def tiles(shown, titles):
    return {title: shown[title]["rows"][0][0] for title in titles}


def points(chart):
    rows = chart["rows"]
    return {(name, row[0]): row[n] for n, name in enumerate(chart["columns"]) for row in rows if n and row[n]}


def test_a_month_has_the_hours_that_fall_within_it(archive):
    shown = panels(ask(archive, "report", "usage", *MONTH))
    assert tiles(shown, november.TILES) == november.TILES
    for title, hours in november.CORE_HOURS.items():
        assert [row[:2] for row in shown[title]["rows"]] == list(map(list, hours.items()))
    chart = shown["Core hours by project"]
    assert (chart["period"], chart["time_zone"], len(chart["rows"])) == ("day", ZONE, 30)
    assert points(chart) == {
        (name, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at(day)))): hours
        for (name, day), hours in november.CORE_HOURS_BY_DAY.items()
    }


def test_gpu_hours_count_whatever_the_jobs_last_request_was(archive):
    shown = panels(ask(archive, "report", "gpus", *MONTH))
    assert tiles(shown, november.GPU_TILES) == november.GPU_TILES
    assert {row[0]: [row[1], row[5]] for row in shown["Users"]["rows"]} == november.GPU_HOURS_AND_JOBS


@pytest.mark.parametrize(
    ("words", "hours"),
    [
        ([*MONTH, "--task", "flow"], 8),
        ([*MONTH, "--host", "node2"], 6),
        (["--since", "2025-10-31T23:00", "--until", "2025-11-02T00:30"], 16.5),
    ],
)
def test_what_the_ledger_lacks_comes_from_the_jobs(archive, words, hours):
    tile = panels(ask(archive, "report", "usage", *words))["Core hours"]
    assert (tile["rows"], tile["ignored_filters"]) == ([[hours]], [])


@pytest.mark.parametrize(
    ("points_at_most", "starts", "hours"),
    [(5, ["2025-10-27T05", "2025-11-03T06"], [12 + 25, 1]), (4, ["2025-11-01T05"], [38])],
)
def test_a_long_chart_goes_by_weeks_or_months_and_keys_past_the_top_are_added_up(
    archive, points_at_most, starts, hours
):
    usage = {panel.name: replace(panel, size=1) for panel in dashboard_named("usage").panels}
    reader = PanelReader(Archive.open(archive.config), SINCE, UNTIL, {}, points_at_most)
    chart, table = reader.answers([usage["core-hours-by-project"], usage["projects"]])
    assert chart.columns == ["Time", "stars", "(rest)"]
    assert [(row[0][:13], row[1]) for row in chart.rows[:2]] == list(zip(starts, hours, strict=True))
    assert chart.rows[-1][2] == 14
    assert [row[:3] for row in table.rows] == [["stars", 38, 2], ["Other", 14, 1]]


def test_the_sparkline_of_core_hours_has_each_days_hours(archive):
    times = Filter(times=TimeRange(SINCE, UNTIL))
    report = answer_dashboards(Archive.open(archive.config), [dashboard_named("usage")], times, sparklines=True)
    tile = next(shown for shown in report.dashboards[0].panels if shown.panel.title == "Core hours")
    days = Counter()
    for (_, day), hours in november.CORE_HOURS_BY_DAY.items():
        days[iso_time(at(day))] += hours
    assert {day: hours for day, hours in tile.sparkline.rows if hours} == days


def test_a_dashboard_adds_up_a_few_times_and_opens_at_the_sites_midnight(archive):
    with mock.patch.object(accounts, "add_up", wraps=sums.add_up) as add_up:
        [dashboard] = ask(archive, "report", "usage", "--until", "2025-12-01T15:00")["dashboards"]
    assert (dashboard["since"], add_up.call_count) == ("2025-11-01T05:00:00Z", 3)
    page = archive.visit("/dashboard/usage?until=2025-12-01T15:00&format=json")[1]
    assert json.loads(page)["dashboards"] == [dashboard]


@pytest.mark.parametrize("now", ["12-10T23:59:42", "12-11T12:00"])
def test_the_menus_usage_opens_on_the_days_of_the_dashboard(archive, monkeypatch, now):
    monkeypatch.setattr(time, "time", lambda: at(now))  # the site rounds its time up
    link = re.search('href="([^"]*)"[^>]*>Usage<', archive.visit("/problems")[1])[1]
    [dashboard] = json.loads(archive.visit("/dashboard/usage?format=json")[1])["dashboards"]
    assert json.loads(archive.visit(f"{link}&format=json")[1])["since"] == dashboard["since"]


def test_the_site_sorts_and_exports_and_shows_a_user_their_own(archive):
    def table(name, user="olga"):
        return list(csv.reader(archive.visit(f"{PAGE}&table={name}&format=csv", user)[1].splitlines()))

    assert [row[:2] for row in table("projects&order=2")[1:]] == [["fluids", "14"], ["stars", "38"]]
    assert table("core-hours-by-project")[2] == ["2025-11-02", "25", "0"]
    assert [row[:2] for row in table("projects", "ann")[1:]] == [["stars", "12"]]
    assert [row[:2] for row in table("sites", "ann")[1:]] == [["North", "46"], ["South", "6"]]


def test_the_site_limits_the_jobs_only_where_it_must_read_them(make_archive):
    archive = filled(make_archive, web={"user_header": USER_HEADER, "operators": ["olga"], "max_jobs": 1, "cache": 0})
    assert archive.visit(f"{PAGE}&format=json")[0] == 400
    archive.update_ledger()
    assert ["covers only" in archive.visit(PAGE + more)[1] for more in ("", "&task=flow&task=sky")] == [False, True]


def test_a_ledger_that_is_behind_is_made_up_for_or_else_dated(make_archive, monkeypatch):
    archive = filled(make_archive)
    archive.update_ledger()
    archive.store(ran(7, at("11-30T13"), 3))
    answer = ask(archive, "report", "usage", *MONTH)
    assert (panels(answer)["Core hours"]["rows"], answer["dashboards"][0]["notes"]) == ([[52 + 3]], [])
    monkeypatch.setattr(sums, "MAX_CHANGED_JOBS", 0)
    answer = ask(archive, "report", "usage", *MONTH)
    [note] = answer["dashboards"][0]["notes"]
    assert panels(answer)["Core hours"]["rows"] == [[52]]
    assert note in ask(archive, "usage", *MONTH)["warnings"]
    assert archive.visit(PAGE)[1].count(note[:20]) == 1
