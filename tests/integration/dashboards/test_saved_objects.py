"""The searches of the shipped saved objects, run on each product's own server and compared with `report`."""

import ast
from dataclasses import replace
from itertools import product

import pytest

from archiver.dashboards.catalogue import DASHBOARDS, dashboard_named
from archiver.questions.report.question import PanelReader
from archiver.store.client import Client
from archiver.store.indices import move_now_aliases
from tests.dashboards import awkward_pool as pool
from tests.dashboards.awkward_pool import DAY, HOUR, LEAVER, NOW, SITE
from tests.dashboards.comparison import Comparison
from tests.dashboards.upstream.objects import FILES, control_fields, read, saved_panels
from tests.dashboards.upstream.view import DataView, FieldError, Searcher, State
from tests.integration.questions.test_report import load, panel_named
from tests.lab import run_cli
from tests.lab.kibana import KibanaStandIn
from tests.lab.release import release_tree
from tests.lab.support import CHECKOUT

RANGES = {"hour": HOUR, "day": DAY, "30 days": 30 * DAY}
FILTERS = ["none", "user", "site", "negation"]
ALWAYS_ZERO = {"schedds/silent-schedds", "usage/running-core-hours"}  # test_ledger_panels.py has those hours


class Site:
    """A server with its product's saved objects. Their indices are looked for under the test's prefix."""

    def __init__(self, server, archive):
        self.server, self.archive = server, archive
        self.searcher, self._latest = Searcher(server, archive.config.index_prefix), {}
        self.shipped, self.released = (
            saved_panels((tree / "kibana" / FILES[server.kind].name).read_text(), self.searcher)
            for tree in (CHECKOUT, release_tree())
        )

    def comparison(self, span="day", chosen="none"):
        user = {"match_phrase": {"UserId": LEAVER}}
        names, pills = {
            "none": ({}, ()),
            "user": ({"user": [LEAVER]}, (user,)),
            "site": ({"site": [SITE]}, ({"match_phrase": {"Site": SITE}},)),
            "negation": ({"user": self.other_users()}, ({"bool": {"must_not": user}},)),
        }[chosen]
        state = State(NOW - RANGES[span], NOW, pills)
        latest = self._latest.setdefault(chosen, {})
        return Comparison(self.archive, state, names, pool.is_sampled, latest, is_negation=chosen == "negation")

    def other_users(self):
        body = {"size": 0, "aggs": {"users": {"terms": {"field": "UserId", "size": 1000}}}}
        found = self.searcher.ask("condor-*", "_search", body)["aggregations"]["users"]["buckets"]
        return [each["key"] for each in found if each["key"] != LEAVER]

    def faults(self, saved, dashboard, panel, comparison):
        key = f"condor~{dashboard}"
        return list(comparison.faults(panel, saved[key, panel.title], saved.get((key, f"{panel.title}: totals"))))

    def report(self, path, span=30 * DAY, **names):
        return PanelReader(self.archive, NOW - span, NOW, names).answers([panel_named(path)])[0]


@pytest.fixture(scope="module")
def contents():
    return list(pool.ads()), list(pool.snapshots())


@pytest.fixture(scope="module")
def site(each_server, make_prefix, contents):
    archive = load(each_server, make_prefix(), *contents)
    assert move_now_aliases(Client(archive.config), pool.LATEST) is None
    return Site(each_server, archive)


@pytest.mark.parametrize(("chosen", "span"), [*product(FILTERS, ("hour", "30 days")), ("none", "day")])
def test_every_saved_panel_shows_what_report_does(site, span, chosen):
    comparison, faults, unfilled, checked = site.comparison(span, chosen), {}, [], set()
    for dashboard in DASHBOARDS:
        # The panels that only the saved dashboard has stand for notes of `report`.
        declared = {panel.title: panel for panel in dashboard.panels}
        for panel in (declared.get(each.title, each) for each in dashboard.as_saved(False).panels):
            before = comparison.numbers
            if found := site.faults(site.shipped, dashboard.name, panel, comparison):
                faults[f"{dashboard.name}/{panel.name}"] = found[:3]
            if comparison.numbers == before and panel in dashboard.panels:
                unfilled.append(f"{dashboard.name}/{panel.name}")
            checked |= {(f"condor~{dashboard.name}", title) for title in (panel.title, f"{panel.title}: totals")}
    assert faults == {}
    assert site.shipped.keys() <= checked
    assert comparison.numbers > 100
    if (span, chosen) == ("30 days", "none"):
        assert set(unfilled) == ALWAYS_ZERO  # of any other panel, a figure was compared


def test_a_tile_counts_the_jobs_of_any_time_that_are_not_migrated(each_server, make_prefix, contents):
    site = Site(each_server, load(each_server, make_prefix(), contents[0][:20]))
    index = f"{site.archive.config.index_prefix}-jobs-2020.01"
    for name, note in (("first", {}), ("second", {"archived": {"schema_version": 2}})):
        job = {"@timestamp": "2020-01-02T00:00:00Z", **note}
        each_server.request("PUT", f"/{index}/_doc/{name}?refresh=true", job)
    [tile] = dashboard_named("health").saved_only
    assert PanelReader(site.archive, NOW - DAY, NOW, {}).answers([tile])[0].rows == [[2]]
    comparison = site.comparison()
    assert site.faults(site.shipped, "health", tile, comparison) == []
    assert comparison.numbers == 1


def test_the_check_fails_on_the_objects_of_the_first_release(site):
    cases = [
        ("overview/running-jobs", "30 days", "user", "Running (): shows 900 for 0"),
        ("overview/running-jobs", "hour", "none", "Running (): shows"),  # a part of the half-written pass
        ("overview/jobs-in-the-queues", "day", "user", "shows 900 for"),
        ("site/finished-jobs-by-site", "hour", "user", "Jobs of all rows: shows"),  # without those that have no site
        ("production/cores-in-use-by-site", "day", "none", "of all rows: shows"),
    ]
    if site.server.kind == "elasticsearch":
        cases.append(("idle/largest-free-slots", "day", "none", "Slots of all rows: shows"))
        cases.append(("overview/jobs-in-the-queues", "day", "user", "shows 900 for 0"))  # between two runs
    else:
        cases.append(("failures/failures-by-task", "30 days", "none", "its rows rank"))
    for path, span, chosen, fault in cases:
        faults = site.faults(site.released, path.partition("/")[0], panel_named(path), site.comparison(span, chosen))
        assert any(fault in each for each in faults), (path, faults)


def test_the_check_fails_on_math_under_a_split(site):
    content = FILES[site.server.kind].read_text()
    with_math = saved_panels(content.replace("calculation", "math"), site.searcher)
    faults = site.faults(with_math, "overview", panel_named("overview/cores-in-use-by-type"), site.comparison())
    assert any("lacks" in fault for fault in faults) == (site.server.kind == "opensearch")


def test_the_check_shares_no_code_with_the_generator():
    for path in (CHECKOUT / "tests/dashboards/upstream").glob("*.py"):
        imports = [
            ast.unparse(each)
            for each in ast.walk(ast.parse(path.read_text()))
            if isinstance(each, ast.Import | ast.ImportFrom)
        ]
        assert not [line for line in imports if "archiver" in line]


def test_a_user_who_ends_in_mid_bucket_counts_for_that_part_of_it(site):
    state = site.comparison("hour", "user").state
    running = site.shipped["condor~overview", "Jobs in the queues"].show(state).series["Running"]
    assert [running.at(start) for start in (pool.BETWEEN_RUNS, pool.LEAVER_ENDS - 600, pool.LEAVER_ENDS)] == [
        0,
        900,
        225,
    ]
    assert site.shipped["condor~overview", "Running jobs"].show(state).rows in (
        [({}, {"Running jobs": 0})],
        [({}, {"Running": 0})],
    )


def test_health_marks_missed_samples_and_missing_schedds_under_a_filter(site):
    taken = site.shipped["condor~health", "Snapshots taken"].show(site.comparison("30 days", "user").state)
    totals = {name: sum(series.points.values()) for name, series in taken.series.items()}
    assert totals == {"Complete": len(pool.PASSES) - 3, "Incomplete": 3}  # the demo's schedd is silent for 90 minutes
    assert taken.series["Complete"].at(pool.MIDNIGHT - 5 * DAY) == 0
    assert site.report("health/latest-snapshot", user=[LEAVER]).notes == [
        "It was taken 3.3 min before the end of the time range."
    ]


def test_what_an_operator_looks_for_comes_first(site):
    requests = site.report("production/requests").rows
    assert (requests[0][0], requests[0][-3], requests[-1][0]) == (pool.WAITING_REQUEST, 50_000, "Other")
    largest = [["T3_XX_Big", pool.LARGEST_SLOT, 2000], ["T3_XX_Roomy", 32, 12_000]]
    assert [row[:3] for row in site.report("idle/largest-free-slots").rows[:2]] == largest
    saved = site.shipped["condor~idle", "Largest free slots"].show(site.comparison().state).rows
    assert [keys["Memory"] for keys, _ in saved if keys["Site"] == "T3_XX_Roomy"][:2] == [12_000, 11_000]
    assert site.report("failures/failures-by-machine").rows[0] == [pool.WORST_HOST, 60, 60, 100, 60]
    by_site = [row[0] for row in site.report("failures/failure-rate-by-site", HOUR).rows]
    assert by_site[0] != "T3_XX_One"  # where one job ran, and failed
    assert "T2_XX_Fine" not in by_site  # where a user removed their jobs
    assert site.report("site/finished-jobs-by-site", site=["T2_XX_Fine"]).rows == [["T2_XX_Fine", 12, 25]]
    peaks = [
        site.report("site/cores-in-use-over-the-time-range", span, site=["T3_XX_Peak"]) for span in (7 * DAY, 30 * DAY)
    ]
    assert [each.rows[0][-1] for each in peaks] == [200, 500]  # the site was full nine days ago


@pytest.mark.parametrize(
    ("name", "subjects"),
    [("overview", [pool.WORST_HOST, pool.SCHEDD, SITE]), ("site", [SITE]), ("schedds", [pool.SCHEDD])],
)
def test_a_saved_dashboard_lists_its_problems_worst_first(site, name, subjects):
    count, listed = (
        site.shipped[f"condor~{name}", title].show(site.comparison().state)
        for title in ("Problems at last check", "Problems at the last check, if any")
    )
    assert [keys["Message"].partition(":")[0] for keys, _ in listed.rows] == subjects
    [(keys, figures)] = count.rows  # the figure's label is the tile's title in Lens, and its own elsewhere
    assert (keys, list(figures.values())) == ({}, [len(subjects)])


def test_a_table_ends_with_the_sum_of_the_other_rows(site):
    panel, reader = (
        panel_named("overview/users"),
        PanelReader(site.archive, NOW - DAY, NOW, {"user": ["crowd0", "crowd1", "crowd2"]}),
    )
    assert reader.answers([replace(panel, size=1)])[0].rows == [["crowd2", 12, 12, 0, 0, 0], ["Other", 21, 21, 0, 0, 0]]


def test_on_a_new_install_panels_are_empty_and_show_no_error(each_server, prefix):
    def errors(objects):
        failed = []
        for key, panel in objects.items():
            try:
                shown = panel.show(State(NOW - DAY, NOW))
            except FieldError:
                failed.append(key)
            else:
                assert not shown.series
                assert not any(value for _, values in shown.rows for value in values.values())
        return failed

    archive = load(each_server, prefix)
    assert ("condor~efficiency", "Evictions by site") in errors(Site(each_server, archive).released)
    with KibanaStandIn() as kibana:
        for _ in range(2):
            assert (
                run_cli("setup", "--url", each_server.url, "--index-prefix", prefix, "--kibana-url", kibana.url).status
                == 0
            )
    site = Site(each_server, archive)
    assert errors(site.shipped) == []
    for view, field in control_fields(FILES[each_server.kind].read_text()):
        DataView(site.searcher, view).field(field, "terms")


@pytest.mark.parametrize("path", FILES.values(), ids=FILES)
def test_the_dashboards_and_data_views_of_the_first_release_are_still_there(path):
    released = read((release_tree() / "kibana" / path.name).read_text())
    assert {key for key in released if key[0] in ("dashboard", "index-pattern")} <= read(path.read_text()).keys()
