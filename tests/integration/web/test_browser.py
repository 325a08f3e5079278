"""The web site in Chromium, on a phone and on a desk."""

import contextlib
import os
import re
import shutil
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from playwright.sync_api import expect

from archiver.dashboards.catalogue import DASHBOARDS
from tests.ads import record
from tests.dashboards.known_pool import ODD, PROD, A
from tests.integration.web import web_archive
from tests.integration.web.web_archive import END, LONG_TASK, RANGE, START
from tests.lab import run_cli, wait_until
from tests.lab.site import Site, chromium

pytestmark = pytest.mark.skipif(
    not shutil.which("chromium") and os.environ.get("CI") != "true", reason="needs Chromium"
)
expect.set_options(timeout=30_000)

PHONE, DESK = 390, 1280
CUT_OFF = """[document.documentElement, ...document.querySelectorAll(".scroll")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1).map((each) => each.closest("[id]")?.id ?? "page")"""
SQUEEZED = """[...document.querySelectorAll("th")]
    .filter((each) => each.offsetHeight > 4 * each.offsetWidth).map((each) => each.textContent)"""


@pytest.fixture(scope="module")
def flags(server, make_prefix):
    return web_archive.load(server, make_prefix())


@pytest.fixture(scope="module")
def site(flags):
    with Site(*flags, cache=0) as site:
        yield site


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, site):
    """Opens a page. No script may fail, the policy may refuse nothing, and nothing may come from elsewhere."""
    faults = []

    def open_page(path, width=DESK):
        device = {"viewport": {"width": width, "height": 800}, "has_touch": width == PHONE, "is_mobile": width == PHONE}
        context = contexts.enter_context(browser.new_context(base_url=site.url, timezone_id="Asia/Tokyo", **device))
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(site.url) or faults.append(request.url))
        page.clock.install()
        page.goto(path)
        return page

    with contextlib.ExitStack() as contexts:
        yield open_page
    assert not faults


def parameters(page):
    return {name: value for name, [value] in parse_qs(urlsplit(page.url).query).items()}


def chart_of(page, name):
    chart = page.locator(f"#{name} .chart")
    chart.locator(".main-svg").first.wait_for()
    chart.scroll_into_view_if_needed()
    return chart


@pytest.mark.parametrize("width", [PHONE, DESK])
def test_three_clicks_lead_from_the_pool_to_a_job_and_back(visit, width):
    page = visit(f"/?{RANGE}&schedd={PROD}", width)
    page.locator("#users").get_by_role("link", name="cmsprod").click()
    expect(page.locator("#content h2").first).to_have_text("Why are my jobs idle?")
    page.locator("#tasks").get_by_role("link", name="ReqA").click()
    expect(page.locator("h1")).to_have_text("Task ReqA")
    assert parameters(page) == {"since": str(START), "until": str(END), "schedd": PROD, "user": "cmsprod"}
    page.locator("#jobs").get_by_role("link", name="2.0", exact=True).click()
    expect(page.locator(".facts")).to_contain_text("an input file could not be read")
    assert {A, "a1", "exit 8021", "cmsprod"} <= set(page.locator(".facts a").all_inner_texts())
    page.go_back()
    expect(page.locator("h1")).to_have_text("Task ReqA")


@pytest.mark.parametrize("width", [PHONE, DESK])
def test_no_column_is_cut_off_and_text_stays_text(visit, width):
    paths = [f"/task/{quote(LONG_TASK, safe='')}?", "/jobs?", "/job/2?", "/why?", "/usage?by=user,task&"]
    paths += [f"/dashboard/{dashboard.name}?" for dashboard in DASHBOARDS]
    page = visit(f"/user/{quote(ODD, safe='')}?{RANGE}", width)
    expect(page.locator("h1")).to_have_text(f"User {ODD}")
    for path in paths:
        page.goto(path + RANGE, wait_until="domcontentloaded")
        assert (page.evaluate(CUT_OFF), page.locator("#content :is(img, b, script)").count()) == ([], 0), path
        assert "is missing" not in page.inner_text("#content"), path
        assert page.evaluate(SQUEEZED) == [], path


def test_the_links_of_a_page_keep_a_name_that_looks_like_a_path(visit):
    page = visit(f"/task/{quote(LONG_TASK, safe='')}?{RANGE}")
    page.get_by_role("link", name="Year").click()
    page.wait_for_url(re.compile("since=365d"))
    expect(page.locator("h1")).to_have_text(f"Task {LONG_TASK}")


def test_a_pointer_that_is_left_on_a_chart_delays_the_refresh_only_once(visit):
    page = visit(f"/?{RANGE}")
    page.clock.fast_forward(30_000)
    chart_of(page, "jobs-in-the-queues").hover()
    page.evaluate("document.querySelector('#content').dataset.old = ''")
    page.clock.fast_forward(31_000)
    expect(page.locator("#content[data-old] .tip:visible")).to_have_count(1)
    page.clock.fast_forward(61_000)
    expect(page.locator("#content[data-old]")).to_have_count(0)


@pytest.mark.parametrize("failure", ["Promise.reject()", "new Response(null, {status: 503})"])
def test_a_refresh_that_fails_puts_up_a_banner_until_one_works(visit, failure):
    page = visit("/jobs")
    banner = page.locator("#not-refreshed")
    page.evaluate(f"window.real = fetch; window.fetch = async () => {failure}; 0")
    page.clock.fast_forward(61_000)
    expect(banner).to_contain_text("This page could not be refreshed. It shows what was read")
    page.clock.fast_forward(120_000)
    expect(banner).to_contain_text("3 min ago")
    page.evaluate("window.fetch = real; 0")
    page.clock.fast_forward(61_000)
    expect(banner).to_have_count(0)


def test_the_filter_suggests_names_and_all_of_it_works_by_keyboard(visit):
    page = visit("/jobs")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    page.get_by_role("link", name="Year").press("Enter")
    page.wait_for_url("**/jobs?since=365d")
    page.locator("[name=user]").press_sequentially("B")
    expect(page.locator("#names-of-user option").first).to_have_attribute("value", "bea")
    page.locator("[name=user]").fill("bea")
    page.keyboard.press("Enter")
    page.wait_for_url("**/jobs?since=365d&user=bea")
    page.get_by_role("link", name="Local").press("Enter")
    page.wait_for_url(re.compile("tz=local"))
    page.get_by_text("Dates").press("Enter")
    page.get_by_label("From").fill("2026-03-02T09:00")
    page.locator("[name=until]").fill("2026-03-02T09:01")
    page.get_by_role("button", name="Show").press("Enter")
    page.wait_for_url(re.compile("until"))
    assert parameters(page) == {
        "user": "bea",
        "tz": "local",
        "since": "2026-03-02T00:00:00Z",
        "until": "2026-03-02T00:01:00Z",
    }
    expect(page.locator("#jobs td").first).to_have_text("2026-03-02 09:00")
    page.get_by_role("link", name="Run (h)").press("Enter")
    expect(page.locator("#jobs [aria-sort=descending]")).to_have_text("Run (h)")
    with page.expect_download() as download:
        page.locator("#jobs").get_by_role("link", name="CSV").press("Enter")
    assert len(download.value.path().read_text().splitlines()) == 1 + 59


def test_a_tooltip_is_of_the_bar_under_the_pointer_and_a_drag_sets_the_range(visit):
    page = visit(f"/?{RANGE}")
    chart = chart_of(page, "cores-in-use-by-type")
    bars = [bar.bounding_box() for bar in chart.locator(".trace").first.locator(".point path").all()[:4]]
    for number, bar in enumerate(bars):
        for share in (0.05, 0.95):
            page.mouse.move(bar["x"] + share * bar["width"], bar["y"] + bar["height"] / 2)
            expect(chart.locator(".tip strong")).to_contain_text(f"00:{3 * number:02} to 00:{3 * number + 3:02} UTC")
            expect(chart.locator(".tip div").first).to_have_text(f"{40 * (number + 1)} production")
    page.mouse.down()
    page.mouse.move(bars[1]["x"] + 5, bars[1]["y"])
    page.mouse.up()
    page.wait_for_url(re.compile("since=2026"))
    assert parameters(page) == {"since": "2026-03-02T00:03:00Z", "until": "2026-03-02T00:12:00Z"}
    chart = chart_of(page, "cores-in-use-by-type")
    for key in ("ArrowLeft", "Shift+ArrowLeft", "Enter"):
        chart.press(key)
    page.wait_for_url(re.compile("since=2026-03-02T00%3A06"))
    expect(page.locator("#ages")).to_contain_text("2026-03-02 00:06 UTC to 2026-03-02 00:12 UTC")


def test_on_a_phone_the_menu_folds_figures_come_first_and_a_swipe_scrolls(visit):
    page = visit(f"/dashboard/failures?{RANGE}&task={quote(LONG_TASK)}&task=ReqA", PHONE)
    row = page.locator("#failures-by-task tr", has_text="pdmvserv")
    figures = [cell.bounding_box() for cell in row.locator("td.number").all()]
    assert max(each["y"] for each in figures) < row.get_by_role("link").bounding_box()["y"]
    box, before = chart_of(page, "failed-jobs-by-cause").bounding_box(), page.evaluate("scrollY")
    touch = page.context.new_cdp_session(page)
    for kind, rise in (("touchStart", 0), *(("touchMove", step) for step in range(20, 160, 20))):
        point = {"x": box["x"] + 200, "y": box["y"] + 200 - rise}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    wait_until(lambda: page.evaluate("scrollY") > before + 80, what="the page to scroll")
    assert parse_qs(urlsplit(page.url).query)["since"] == [str(START)]
    expect(page.get_by_role("link", name="Why jobs wait")).to_be_hidden()
    page.get_by_text("Menu").click()
    expect(page.get_by_role("link", name="Why jobs wait")).to_be_visible()


def test_a_page_refreshes_by_itself_and_tells_its_age(visit, server, flags, tmp_path):
    page = visit("/jobs?user=newcomer")
    expect(page.locator("#jobs")).to_contain_text("No data")
    expect(page.locator("#ages")).to_contain_text(re.compile(r"Read \d+ s ago"))
    assert run_cli("backfill", "-", *flags, "--state-dir", tmp_path, stdin=record(7, Owner='"newcomer"')).status == 0
    server.refresh(f"{flags[-1]}-*")
    page.clock.fast_forward(61_000)
    expect(page.locator("#jobs")).to_contain_text("7.0")
