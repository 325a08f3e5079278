"""The controls of the page of usage, its downloads, and the pages of a project or group."""

import re
from html import unescape

import pytest

from archiver.core.errors import StoreError
from archiver.core.times import TimeRange
from archiver.questions.usage import question
from archiver.web.address import Address
from archiver.web.downloads import period_in_name
from tests.lab.crawl import words
from tests.runs import at, ran


@pytest.fixture(scope="module")
def archive(make_module_archive):
    archive = make_module_archive(time_zone="Europe/Berlin")
    stars = {"ProjectName": "Stars", "AcctGroup": "physics"}
    archive.store(
        ran(1, at("2025-10-15"), 1, user="ann", **stars),
        ran(2, at("2025-11-02"), 8, user="ann", **stars),
        ran(3, at("2025-11-03"), 4, busy=0.25, user="zoë", **stars),
        ran(4, at("2025-11-30"), 2, busy=0.5, user="bob", ProjectName="Genes"),
    )
    archive.update_ledger()
    return archive


def names_in(html):
    return re.findall(r'<a href="/user/[^>]*>([^<]*)<', html.partition('id="usage"')[2].partition("</table>")[0])


def test_the_picker_has_each_month_since_the_first_job(archive):
    months = re.findall(r'href="/usage\?month=([0-9-]+)"[^>]*>([^<]*)', archive.visit("/usage?since=7d")[1])
    assert months[-2:] == [("2025-11", "November 2025"), ("2025-10", "October 2025")]


def test_the_tiles_do_not_wait_for_the_table(archive, monkeypatch):
    def fail(*_, **__):
        raise StoreError("the table is late", "")

    monkeypatch.setattr(question, "usage_of", fail)
    status, html = archive.visit("/usage?month=2025-11&by=project")
    tiles, warning, _ = html.partition("A part of this page is missing")
    assert (status, "Core hours\n14" in words(tiles), bool(warning)) == (200, True, True)
    assert archive.visit("/usage?month=2025-11&by=project,project")[0] == 400


def test_the_last_day_of_the_form_is_included(archive):
    _, html = archive.visit("/usage?since=2025-11-03&through=2025-11-30")
    assert (names_in(html), 'name="through" value="2025-11-30"' in html) == (["zoë", "bob"], True)
    assert "from 2025-11-03 through 2025-11-30 (Europe/Berlin)" in html


def test_the_form_ranks_by_waste(archive):
    assert '<option value="wasted_core_hours">' in archive.visit("/usage")[1]
    assert names_in(archive.visit("/usage?sort=wasted_core_hours")[1]) == ["zoë", "bob", "ann"]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("", ["ann", "zoë", "bob"]),
        ("&table=usage&order=1", ["ann", "bob", "zoë"]),
        ("&table=usage&order=3", ["bob", "zoë", "ann"]),
        ("&sort=wasted_core_hours", ["zoë", "bob", "ann"]),
    ],
)
def test_a_download_has_the_tables_order_and_a_mark_for_excel(archive, query, names):
    _, html = archive.visit(f"/usage?month=2025-11{query}")
    _, text = archive.visit(unescape(re.search(r'href="([^"]*)">CSV<', html)[1]))
    assert names_in(html) == [line.split(",")[0] for line in text.splitlines()[1:]] == names
    assert text.startswith("\ufeffuser,")


@pytest.mark.parametrize(
    ("since", "until", "name"),
    [
        ("2025-11-01", "2025-12-01", "-2025-11"),
        ("2025-11-03", "2025-12-01", "-2025-11-03-to-2025-11-30"),
        ("2025-11-03T06:30", "2025-11-03T07:00", "-2025-11-03T0630-to-2025-11-03T0700"),
        (None, "2025-12-01", "-to-2025-11-30"),
    ],
)
def test_a_downloads_name_has_its_period_in_the_sites_zone(since, until, name):
    given = [(key, time) for key, time in (("since", since), ("until", until)) if time]
    times = Address(**vars(Address.parse("/", given)) | {"zone": "Europe/Berlin"}).given_times(0)
    assert period_in_name(TimeRange(*times), "Europe/Berlin") == name


@pytest.mark.parametrize("path", ["/project/Stars", "/group/physics"])
def test_a_project_or_group_has_a_page_with_its_members_and_jobs(archive, path):
    _, html = archive.visit(f"{path}?month=2025-11")
    assert (names_in(html), "12.0" in words(html)) == (["ann", "zoë"], True)
    assert re.findall(r'href="/job/[^>]*>([0-9.]+)<', html) == ["3.0", "2.0"]
