"""The shipped saved objects' totals of hours, against a month that was added up on paper."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from archiver.store.indices import create_empty_indices
from tests.dashboards import november
from tests.dashboards.upstream.objects import shipped_rows
from tests.lab.memory.archive import InProcessArchive


@pytest.fixture(scope="module")
def shown(each_server, make_prefix, tmp_path_factory):
    """Gives a dashboard's rows when the time picker is set from one midnight to another, in a browser's zone."""
    prefix = make_prefix()
    archive = InProcessArchive(each_server, tmp_path_factory.mktemp("ledger"), prefix, time_zone=november.ZONE)
    create_empty_indices(archive.client)  # as `setup` does, for the panels about the present
    november.fill(archive)
    archive.update_ledger()

    def rows(dashboard, zone):
        since, until = (int(datetime(2025, month, 1, tzinfo=ZoneInfo(zone)).timestamp()) for month in (11, 12))
        return shipped_rows(each_server, prefix, since, until, dashboard, zone)

    return rows


def tiles(rows, titles):
    return {title: figure for title in titles for figure in rows[title][0].values()}


@pytest.mark.parametrize("zone", [november.ZONE, "UTC", "Europe/Berlin", "America/Los_Angeles"])
def test_a_month_has_the_sites_days_in_any_browser(shown, zone):
    rows = shown("usage", zone)
    assert tiles(rows, november.TILES) == pytest.approx(november.TILES)
    for title, key in (("Projects", "Project"), ("Sites", "Site")):
        assert {row[key]: row["Core hours"] for row in rows[title]} == pytest.approx(november.CORE_HOURS[title])
    by_day = {
        (row["series"], f"{datetime.fromtimestamp(row['start'], ZoneInfo(zone)):%m-%d}"): row["value"]
        for row in rows["Core hours by project"]
        if row["series"] != "All"
    }
    assert by_day == pytest.approx(november.CORE_HOURS_BY_DAY)


def test_gpu_hours_count_whatever_the_jobs_last_request_was(shown):
    rows = shown("gpus", november.ZONE)
    assert tiles(rows, november.GPU_TILES) == pytest.approx(november.GPU_TILES)
    by_user = {row["UserId"].partition("@")[0]: [row["GPU hours"], row["Jobs"]] for row in rows["Users"]}
    assert by_user == november.GPU_HOURS_AND_JOBS


def test_waste_is_measured_against_the_hours_of_finished_jobs(shown):
    [tile] = shown("efficiency", november.ZONE)["Badput (core hours)"]
    finished = november.TILES["Core hours"] - november.TILES["Running core hours"]
    assert list(tile.values()) == pytest.approx([2 * 2, finished])  # Bob's first run was lost
