"""Opens every dashboard in a Kibana or OpenSearch Dashboards of your own. docs/dashboards.md says how to run it."""

import os
import secrets
import shutil
import time

import pytest
from playwright.sync_api import TimeoutError as BrowserTimeoutError
from playwright.sync_api import sync_playwright

from archiver.config import load_config
from archiver.dashboards.kibana.client import Kibana
from archiver.dashboards.kibana.saved_objects import ndjson
from archiver.demo.jobs import sample_ads
from archiver.demo.snapshots import sample_snapshots
from archiver.ingest.conversion import Converter
from archiver.store.client import Client
from archiver.store.indices import create_empty_indices, move_now_aliases, refresh
from archiver.store.templates import install_templates
from archiver.store.write.bulk import BulkWriter
from tests.dashboards.upstream.objects import panels_of, read

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")

# The marks that the products' own browser tests go by. TSVB shows "no data" in the style of an error.
DRAWN = '[data-render-complete="true"]'
PANEL = '[data-test-subj="dashboardPanel"]'
ERROR_MARKS = ("embeddableError", "embeddableStackError", "embeddable-lens-failure", "visualization-error")
ERRORS = ", ".join(
    [*(f'[data-test-subj="{mark}"]' for mark in ERROR_MARKS), '.visError:not([data-test-subj="noTSVBDataMessage"])']
)


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        # So tall that no panel waits to be scrolled to. The site's authority may be unknown to the browser.
        yield browser.new_page(viewport={"width": 1600, "height": 6000}, ignore_https_errors=True)
        browser.close()


def faults_on(page, panel_count, seconds=90):
    """Wait for the open dashboard's panels, and return a line for each that failed or was never drawn."""
    finished, faults = page.locator(PANEL).filter(has=page.locator(f"{DRAWN}, {ERRORS}")), []
    try:
        finished.nth(panel_count - 1).wait_for(state="attached", timeout=1000 * seconds)
    except BrowserTimeoutError:
        faults.append(f"{finished.count()} of {panel_count} panels were drawn")
    return page.locator(PANEL).filter(has=page.locator(ERRORS)).all_inner_texts() + faults


@pytest.mark.parametrize(
    ("second", "faults"),
    [
        ('<p data-render-complete="true">7</p>', []),
        ('<p data-render-complete="true" class="visError" data-test-subj="noTSVBDataMessage">No data</p>', []),
        ('<p data-test-subj="embeddable-lens-failure">Field not found</p>', ["Field not found"]),
        ('<p data-render-complete="true" class="visError">Bad script</p>', ["Bad script"]),
        ('<p data-render-complete="false">Loading</p>', ["1 of 2 panels were drawn"]),
    ],
)
def test_a_panel_that_fails_or_is_never_drawn_is_noticed(page, second, faults):
    panels = ['<p data-render-complete="true">3</p>', second]
    page.set_content("".join(f'<div data-test-subj="dashboardPanel">{each}</div>' for each in panels))
    assert faults_on(page, 2, seconds=2) == faults


@pytest.fixture
def sample_archive():
    """The demo's sample under a new prefix, on the server that the archiver's own configuration names."""
    prefix, now = f"test-{secrets.token_hex(5)}", int(time.time())
    config = load_config(flags={"index_prefix": prefix, "kibana_url": os.environ["TEST_KIBANA_URL"]})
    client = Client(config)
    try:
        install_templates(client, config, replace=True)
        create_empty_indices(client)
        snapshots = list(sample_snapshots(now))
        assert (
            not BulkWriter(client)
            .write([*Converter(config).convert(sample_ads(now), "test").documents, *snapshots])
            .refused
        )
        refresh(client)
        assert move_now_aliases(client, snapshots[-1].key.time) is None
        yield config
    finally:
        for index in client.transport.request("GET", f"/_resolve/index/{prefix}-*").body["indices"]:
            client.transport.request("DELETE", f"/{index['name']}")
        for kind in ("_index_template", "_component_template"):
            client.transport.request("DELETE", f"/{kind}/{prefix}*", accept=[404])


@pytest.mark.skipif("TEST_KIBANA_URL" not in os.environ, reason="needs TEST_KIBANA_URL")
@pytest.mark.timeout(3600)
def test_every_dashboard_opens_without_an_error_panel(page, sample_archive):
    kibana, faults = Kibana(sample_archive), {}
    path, headers, content = kibana.path, kibana.headers, ndjson(kibana.product, kibana.config)
    objects = read(content)
    try:
        kibana.import_objects(content)
        # The login goes to Kibana alone, and not to any other site that its pages fetch from.
        page.route(
            f"{kibana.url}/**", lambda route: route.continue_(headers=route.request.headers | kibana.login | headers)
        )
        for (kind, name), item in objects.items():
            if kind == "dashboard":
                page.goto("about:blank")
                page.goto(f"{kibana.url}{path}/app/dashboards#/view/{name}")
                faults[item["attributes"]["title"]] = faults_on(page, len(panels_of(item)))
    finally:
        for kind, name in objects:
            kibana.request("DELETE", f"{path}/api/saved_objects/{kind}/{name}", headers)
    assert {title: found for title, found in faults.items() if found} == {}
