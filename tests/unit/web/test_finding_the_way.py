"""The menu, the filter's chips, the search box, slips in names, and the links from counts to their jobs."""

import json
import re
import time
from html import unescape
from urllib.parse import quote

import pytest

from tests.dashboards import known_pool as known
from tests.lab.crawl import words
from tests.runs import ran
from tests.unit.questions.task.test_progress import snapshot

RANGE = f"since={known.START}&until={known.START + 900}"


@pytest.fixture(scope="module")
def archive(make_module_archive):
    archive = make_module_archive()
    own = (
        ran(9, known.START - 3599, 1, JobBatchName="2026_fit", AcctGroupUser="zoë"),
        ran(10, known.START - 2, 0.001, JobBatchName=" x"),
    )
    archive.store(*own, ads=known.ads(), documents=known.documents())
    return archive


def page(archive, path, status=200):
    found, text = archive.visit(path)
    assert found == status, words(text)
    return text


def links(html):
    found = re.findall(r'<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>', html)
    return {re.sub("<[^>]*>", "", text): unescape(address) for address, text in reversed(found)}


def menu(html):
    return links(html.partition("<nav")[2].partition("</nav>")[0])


def test_the_menu_takes_no_filter_or_time_range_along(archive):
    assert menu(page(archive, f"/site/{known.A}?user=ann&since=2d"))["Schedds"] == "/schedd"


def test_the_menu_and_the_pages_leave_out_what_a_pool_lacks(archive, make_archive):
    campus = make_archive()
    campus.store(ran(1, known.START, 1))
    of_cms = {"Production", "Analysis (CRAB3)", "Factories", "GPUs", "Transfers", "Schedds"}
    assert (of_cms - menu(page(archive, "/")).keys(), of_cms & menu(page(campus, "/")).keys()) == (set(), set())
    assert "Production" not in words(page(campus, f"/site/North?since={known.START}"))


@pytest.mark.parametrize(("old", "new"), [("jobs", "/jobs"), ("idle", "/why"), ("usage", "/project")])
def test_a_twins_address_shows_the_merged_page_and_keeps_its_json(archive, old, new):
    assert words(page(archive, f"/dashboard/{old}?{RANGE}")) == words(page(archive, f"{new}?{RANGE}"))
    assert json.loads(page(archive, f"/dashboard/{old}?{RANGE}&format=json"))["dashboards"][0]["name"] == old


def test_each_filter_is_a_chip_that_removes_it(archive):
    chips = links(page(archive, f"/site/{known.A}?user=ann&user=cmsprod&since=2d"))
    assert chips["user ann×"] == f"/site/{known.A}?user=cmsprod&since=2d"


def test_a_name_leads_to_all_about_it_whatever_the_filter(archive):
    found = links(page(archive, f"/site/{known.A}?{RANGE}&task=ReqA"))
    assert (found["cmsprod"], found["2.0"].partition("?")[2]) == (f"/user/cmsprod?{RANGE}", "")


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        (f"/site/{known.A.lower()}", f"/site?site={known.A}"),
        ("/user/alcie", "/user?user=alice"),
        ("/why?user=alcie", "/why?user=alice"),
        ("/why?user=ZOE", "/why?user=zo%C3%AB"),
        ("/usage?where=project=cmss", "/usage?project=cms"),
        ("/jobs?cause=8021", "/jobs?cause=exit+8021"),
        (f"/dashboard/failures?site={known.A}&site=T2_XX_b", f"/dashboard/failures?site={known.A}&site={known.B}"),
    ],
)
def test_a_slip_gets_a_suggestion_and_no_zero(archive, path, meant):
    assert meant in links(page(archive, path, 404)).values()


def test_a_slip_in_json_keeps_its_status_and_is_named(archive):
    [warning] = json.loads(page(archive, "/jobs?user=alcie&format=json"))["warnings"]
    assert (
        warning
        == "The archive knows no user 'alcie'. Did you mean alice? A name that is new is known within a few minutes."
    )


def test_a_stray_space_is_trimmed_unless_the_name_has_it(archive):
    assert ">40</a>" in page(archive, f"/?{RANGE}&site=+{known.A}+")
    assert "<h1>Task  x</h1>" in page(archive, "/task/%20x")


@pytest.mark.parametrize(
    ("typed", "names"),
    [("XX_B", [known.B]), ("8021", ["exit 8021"]), ("2026", ["2026_fit"])],
)
def test_the_search_finds_only_the_names_that_hold_the_text(archive, monkeypatch, typed, names):
    monkeypatch.setattr("archiver.questions.names.HOUR", 10**8)  # the known pool's snapshots count as recent
    assert [each["name"] for each in json.loads(page(archive, f"/search?q={typed}&format=json"))["names"]] == names
    page(archive, f"/search?q={typed}", 303)


def test_a_number_that_is_a_job_and_part_of_a_name_offers_both(archive):
    assert {"/job/2", "/task/2026_fit"} <= set(links(page(archive, "/search?q=2")).values())


def test_a_search_suggests_a_spelling(archive):
    assert links(page(archive, "/search?q=alcie", 404))["User alice"] == "/user/alice"


def test_the_search_box_adds_a_filter_to_the_page(archive):
    assert (
        links(page(archive, "/dashboard/failures?since=2d&q=T"))[known.A]
        == f"/dashboard/failures?since=2d&site={known.A}"
    )


@pytest.mark.parametrize(
    "path",
    [
        "/",
        "/user/ann",
        "/dashboard/analysis",
        *(f"/dashboard/{name}" for name in ("failures", "production", "gpus", "workflows")),
    ],
)
def test_each_count_of_jobs_leads_to_as_many_jobs(archive, path):
    counts = set(re.findall(r'<a class="jobs" href="([^"]*)">([0-9]+)<', page(archive, f"{path}?{RANGE}")))
    assert counts
    for address, count in ((unescape(address), int(count)) for address, count in counts):
        if "state=" in address:
            assert json.loads(page(archive, f"{address}&format=json"))["jobs"] == count, address
        else:
            rows = page(archive, f"{address}&table=jobs&format=csv").splitlines()[1:]
            assert len([row for row in rows if "run.dag" not in row]) == count, address


@pytest.mark.parametrize("path", [f"/dashboard/production?until={known.START + 86_000}", "/usage?by=site"])
def test_a_count_takes_along_a_time_range_that_the_address_does_not_spell_out(make_archive, path):
    archive = make_archive()
    archive.store(
        *(ran(days, known.START - days * 86400, 1, CMS_Type="Production", CMS_CampaignName="C") for days in (0, 3, 30))
    )
    address, count = re.search(r'<a class="jobs" href="([^"]*)">([0-9]+)<', page(archive, path)).groups()
    assert len(page(archive, f"{unescape(address)}&table=jobs&format=csv").splitlines()) - 1 == int(count)


def test_a_sites_idle_jobs_include_those_that_name_no_site(make_archive):
    archive, now = make_archive(), int(time.time())
    rows = {"Site": "North", "Running": 1}, {"Level": "request", "Site": ["(any)"], "Idle": 7}, {"Idle": 7}
    archive.store(documents=snapshot(now - 60, *rows))
    found = links(page(archive, "/site/North"))
    assert json.loads(page(archive, f"{found['7']}&format=json"))["jobs"] == 7


def test_a_count_is_no_link_where_the_list_would_have_other_jobs(archive):
    assert "state=running" not in page(archive, f"/?{RANGE}&host=a1")
    assert re.findall(r"state=running[^>]*>([0-9]+)<", archive.visit(f"/?{RANGE}", "ann")[1]) == ["8"]
    assert 'class="jobs"' not in archive.visit("/usage?by=site", "ann")[1]


def test_a_filter_that_a_page_cannot_apply_is_refused_or_has_no_chip(archive):
    page(archive, "/jobs?state=held&host=a1", 400)
    assert 'class="chip"' not in page(archive, "/usage?type=production")


def test_a_list_of_queued_jobs_says_where_it_stops_and_a_download_is_whole_or_refused(archive, monkeypatch):
    monkeypatch.setattr("archiver.web.jobs._QUEUED_ROWS", 2)
    assert "The list stops at 2 rows" in page(archive, f"/jobs?state=running&{RANGE}")
    assert len(page(archive, f"/jobs?state=running&{RANGE}&format=csv").splitlines()) == 1 + 3
    monkeypatch.setattr("archiver.web.job.MAX_ROWS", 2)
    page(archive, f"/jobs?state=running&{RANGE}&format=csv", 400)


def test_figures_read_naturally_and_a_download_keeps_them_raw(archive):
    path = f"/jobs?{RANGE}&task={quote(' x')}"
    assert ">3 s<" in page(archive, path)
    assert ",0.000833" in page(archive, f"{path}&format=csv")


def test_an_empty_panel_is_left_out_and_a_caveat_is_given_once(archive):
    text = words(page(archive, f"/?{RANGE}"))
    assert text.count("Not read, so not counted") == 1
    text = words(page(archive, f"/dashboard/failures?{RANGE}&user=alice"))
    assert (text.count("Nothing to report under"), "Fed by" in text, "No data" in text) == (1, False, False)


@pytest.mark.parametrize(
    ("path", "jobs"), [("/dashboard/failures?", 2), ("/jobs?user=alice&", 2), ("/usage?by=task&", 2)]
)
def test_a_page_of_too_many_jobs_opens_with_a_shorter_range(make_archive, path, jobs):
    archive = make_archive(web={"max_jobs": 2, "user_header": "X-Remote-User", "operators": ["olga"]})
    archive.store(*(ran(day, known.START - day * 86400 + 3600, 1) for day in range(1, 6)))
    text = page(archive, f"{path}until={known.START}")
    assert "This page covers only the last 2 d of its time range" in text
    assert re.search(rf'class="jobs"[^>]*>{jobs}<|Failed jobs</h2>.*?of {jobs} jobs', text, re.DOTALL)
    assert archive.visit(f"{path}until={known.START}&format=json")[0] == 400
