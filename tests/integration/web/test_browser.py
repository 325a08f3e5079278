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
    expect(page.locator("h1")).to_have_text("User cmsprod")
    page.locator("#tasks").get_by_role("link", name="ReqA").click()
    expect(page.locator("h1")).to_have_text("Task ReqA")
    assert parameters(page) == {"since": str(START), "until": str(END)}
    page.locator("#jobs").get_by_role("link", name="2.0", exact=True).click()
    expect(page.locator(".verdict")).to_contain_text("an input file could not be read")
    assert {A, "a1", "exit 8021", "cmsprod"} <= set(page.locator("#content a").all_inner_texts())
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
        assert (page.evaluate(CUT_OFF), page.locator("#content :is(img, b:not(.swatches b), script)").count()) == (
            [],
            0,
        ), path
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
    page.locator("[name=q]").press_sequentially("BE")
    expect(page.locator("#names option").first).to_have_attribute("value", "bea")
    page.locator("[name=q]").fill("bea")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Filter")).to_be_focused()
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
    page.locator("#jobs th a", has_text="Run").press("Enter")
    expect(page.locator("#jobs [aria-sort=descending]")).to_have_text("Run")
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


def test_charts_share_their_time_axis_and_the_band_under_the_pointer_and_follow_the_theme(visit):
    """The snapshots begin a quarter of an hour into the range, and have steps of 3 minutes. Jobs have steps of 1."""
    page = visit(f"/?since={START - 900}&until={END}")
    chart = chart_of(page, "cores-in-use-by-type")
    axes = page.locator(".plot").evaluate_all("plots => plots.map(({layout}) => [layout.xaxis.range, layout.margin.l])")
    assert len(axes) > 3
    assert axes == [[["2026-03-01 23:45:00", "2026-03-02 00:15:00"], 52]] * len(axes)
    chart.locator(".point path").first.hover(force=True)
    expect(page.locator(".tip:visible strong")).to_have_text("2026-03-02 00:00 to 00:03 UTC")
    for other in page.locator(".chart").all():
        box, band = other.bounding_box(), other.locator(".band").bounding_box()
        width = box["width"] - 52 - 6
        assert (band["x"] - box["x"], band["width"]) == pytest.approx((52 + width * 15 / 30, width * 3 / 30), abs=1)
    page.mouse.move(0, 0)
    expect(page.locator(".band:visible")).to_have_count(0)
    tick, colours = chart.locator(".ytick text").first, set()
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        colours.add(faint := page.locator(".unit").first.evaluate("unit => getComputedStyle(unit).color"))
        expect(tick).to_have_css("fill", faint)
    assert len(colours) == 2


def test_a_zoom_takes_the_place_of_a_month_and_a_moment(visit):
    page = visit(f"/dashboard/failures?month=2026-03&at={END}")
    chart = chart_of(page, "failed-jobs-by-cause")
    for key in ("ArrowLeft", "Enter"):  # the last of the month's half days
        chart.press(key)
    page.wait_for_url(re.compile("until"))
    assert parameters(page) == {"since": "2026-03-31T12:00:00Z", "until": "2026-04-01T00:00:00Z"}


def swipe(page, start, end):
    touch = page.context.new_cdp_session(page)
    for step in range(8):
        point = {axis: first + (last - first) * step / 7 for axis, first, last in zip("xy", start, end, strict=True)}
        touch.send("Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_zooms_by_touch_keep_the_chart_in_its_place_and_are_undone_one_by_one(visit):
    page = visit(f"/?{RANGE}", PHONE)
    box, undo = chart_of(page, "cores-in-use-by-type").bounding_box(), page.get_by_role("button", name="Undo zoom")
    addresses = []

    def is_in_place():
        return page.locator("#cores-in-use-by-type .chart").bounding_box()["y"] == pytest.approx(box["y"], abs=2)

    for since, until in (
        ("00:03", "00:12"),
        ("00:03", "00:09"),
    ):  # of five bars the middle three, and then two of those
        addresses.append(page.url)
        bars = [bar.bounding_box() for bar in page.locator("#cores-in-use-by-type .trace").first.locator("path").all()]
        first, last = (bars[1], bars[3]) if until == "00:12" else bars[:2]
        swipe(page, (first["x"] + 9, box["y"] + 99), (last["x"] + 9, box["y"] + 104))
        expect(page.locator("#ages")).to_contain_text(f"{since} UTC to 2026-03-02 {until} UTC")
        page.locator("#cores-in-use-by-type .main-svg").first.wait_for()
        assert parameters(page) == {"since": f"2026-03-02T{since}:00Z", "until": f"2026-03-02T{until}:00Z"}
        assert (is_in_place(), urlsplit(page.url).fragment) == (True, "")
    page.reload()
    for address in reversed(addresses):
        expect(undo).to_be_in_viewport()
        undo.tap()
        page.wait_for_url(address)
        wait_until(is_in_place, what="the chart to be where it was")
    expect(undo).to_have_count(0)


def test_neighbouring_lines_are_copied_as_one_block_without_the_clipboard_of_https(visit):
    page, lines = visit("/why", PHONE), ["request_memory = 2400", f"arguments = <b>{'x' * 99}"]
    add = """lines => {
        delete Navigator.prototype.clipboard;
        const content = document.querySelector("#content");
        content.replaceChildren(...lines.map((line) => make("pre", { textContent: `  ${line}` })), make("textarea"));
        return dress();
    }"""
    page.evaluate(add, lines)
    assert page.evaluate(CUT_OFF) == []
    page.get_by_role("button", name="Copy").tap()
    page.locator("textarea").press("Control+v")
    expect(page.locator("textarea")).to_have_value("\n".join(lines))


def test_on_a_phone_the_name_of_a_row_comes_first_and_figures_have_labels(visit):
    page = visit(f"/jobs?{RANGE}&task={quote(LONG_TASK)}", PHONE)
    row = page.locator("#jobs tbody tr").first
    name = row.get_by_role("rowheader")
    expect(name).to_have_text("160.0")
    top = name.bounding_box()
    assert (
        min(cell.bounding_box()["y"] for cell in row.locator("[data-label]:visible").all())
        >= top["y"] + top["height"] - 1
    )
    labels = row.locator("td.number").evaluate_all(
        "cells => cells.map((cell) => getComputedStyle(cell, '::before').content)"
    )
    assert "Run" in labels[0]


def test_on_a_phone_the_menu_folds_and_a_swipe_over_a_chart_scrolls(visit):
    page = visit(f"/dashboard/failures?{RANGE}", PHONE)
    box, before = chart_of(page, "failed-jobs-by-cause").bounding_box(), page.evaluate("scrollY")
    swipe(page, (box["x"] + 200, box["y"] + 200), (box["x"] + 230, box["y"] + 60))
    wait_until(lambda: page.evaluate("scrollY") > before + 80, what="the page to scroll")
    assert parse_qs(urlsplit(page.url).query)["since"] == [str(START)]
    expect(page.get_by_role("link", name="Why jobs wait")).to_be_hidden()
    page.get_by_text("Menu").click()
    expect(page.get_by_role("link", name="Why jobs wait")).to_be_visible()


def test_a_page_refreshes_by_itself_and_tells_its_age(visit, server, flags, tmp_path):
    page = visit("/jobs?user=ann")
    expect(page.locator("#jobs")).not_to_contain_text("7.0")
    expect(page.locator("#ages")).to_contain_text(re.compile(r"Read \d+ s ago"))
    assert run_cli("backfill", "-", *flags, "--state-dir", tmp_path, stdin=record(7, Owner='"ann"')).status == 0
    server.refresh(f"{flags[-1]}-*")
    page.clock.fast_forward(61_000)
    expect(page.locator("#jobs")).to_contain_text("7.0")
