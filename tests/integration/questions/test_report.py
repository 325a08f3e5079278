"""Every panel's search, the `report` command and its page, on real servers."""

import os
import re
import shutil
import tempfile
import time
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from archiver.config import Config
from archiver.core.times import DAY, HOUR, TimeRange
from archiver.dashboards.catalogue import DASHBOARDS, dashboard_named
from archiver.demo import pool as sample
from archiver.demo.jobs import sample_ads
from archiver.demo.snapshots import sample_snapshots
from archiver.ingest.conversion import Converter
from archiver.ingest.pipeline import Pipeline
from archiver.output.html.page import write_report
from archiver.questions.blocks import Sentence
from archiver.questions.filters import Filter
from archiver.questions.problems.rows import problem_documents
from archiver.questions.report.panel import PanelType
from archiver.questions.report.question import PanelReader, answer_dashboards, with_problems
from archiver.questions.report.wording import report_json
from archiver.records.document import snapshot_document
from archiver.records.jobs.model import Job
from archiver.records.snapshots.model import Queue
from archiver.state import State
from archiver.store.archive import Archive
from archiver.store.client import Client
from archiver.store.indices import create_empty_indices, move_now_aliases
from archiver.store.templates import install_templates
from archiver.store.write.bulk import BulkWriter
from archiver.upkeep.ledger import update_ledger
from archiver.upkeep.roll_up import roll_up
from tests.dashboards import known_pool as known
from tests.dashboards.known_pool import CAMPUS, CRAB, ODD, PROD, START, A, B
from tests.lab import run_cli
from tests.lab.command import Background
from tests.lab.kibana import KibanaStandIn

END = START + 900
KNOWN_RANGE = Filter(times=TimeRange(START, END))


def load(server, prefix, ads=(), documents=(), **settings):
    config = Config.model_validate({"url": server.url, "index_prefix": prefix, **settings})
    client = Client(config)
    install_templates(client, config)
    converted = Converter(config).convert(ads, "test")
    assert not converted.refused
    assert not BulkWriter(client).write([*converted.documents, *documents]).refused
    server.refresh(f"{prefix}-*")
    with tempfile.TemporaryDirectory() as state:
        pipeline = Pipeline(Converter(config), client, State(Path(state)))
        assert not roll_up(pipeline).waiting_since
        assert update_ledger(pipeline) == []
    return Archive.open(config, client)


@pytest.fixture(scope="module")
def known_archive(make_prefix):
    loaded = {}

    def on(server):
        if server.url not in loaded:
            loaded[server.url] = load(server, make_prefix(), known.ads(), known.documents())
        return loaded[server.url]

    return on


@pytest.fixture
def archive(each_server, known_archive):
    return known_archive(each_server)


@pytest.fixture
def report(server, known_archive):
    where = [
        "--url",
        server.url,
        "--index-prefix",
        known_archive(server).config.index_prefix,
        "--since",
        START,
        "--until",
        END,
    ]
    return lambda *args: run_cli("report", *where, *args)


def panel_named(path):
    dashboard, name = path.split("/")
    return next(panel for panel in dashboard_named(dashboard).panels if panel.name == name)


def ask(archive, path, points=1, since=START, until=END, **filters):
    return PanelReader(archive, since, until, filters, points).answers([panel_named(path)])[0]


def series(answer):
    return {name: [row[position] for row in answer.rows] for position, name in enumerate(answer.columns) if position}


@pytest.mark.parametrize("dashboard", DASHBOARDS, ids=lambda dashboard: dashboard.name)
def test_every_panel_gives_the_known_answer(archive, dashboard):
    found = {}
    answers = PanelReader(archive, START, END, {}, 1).answers([p for p in dashboard.panels if not p.rows.is_ledger])
    # The jobs ran on the day before the snapshots too, and these panels count only the hours within the range.
    march = PanelReader(archive, START - DAY, START + 30 * DAY, {}, 1)
    for answer in answers + march.answers([panel for panel in dashboard.panels if panel.rows.is_ledger]):
        if answer.panel.type is PanelType.TILE:
            [cells] = answer.rows
            found[answer.panel.name] = tuple(cells) if cells[1:] else cells[0]
        elif answer.panel.over_time:
            found[answer.panel.name] = {name: number for name, [number] in series(answer).items()}
        else:
            found[answer.panel.name] = answer.rows
    assert found == known.ANSWERS[dashboard.name]


@pytest.mark.parametrize(
    ("points", "step", "running", "production", "campus"),
    [
        (100, 180, [18, 20, 38, 52, None], [40, 80, 120, 160, None], [0, 0, 0, 8, None]),
        (3, 300, [19, 45, None], [60, 140, None], [0, 4, None]),
        (2, 600, [32, None], [100, None], [2, None]),
        (1, 900, [32], [100], [2]),
    ],
)
def test_totals_are_right_at_every_zoom(archive, points, step, running, production, campus):
    whole = ask(archive, "overview/jobs-in-the-queues", points)
    assert (whole.step, series(whole)["Running"]) == (step, running)
    split = series(ask(archive, "overview/cores-in-use-by-type", points))
    assert (split["production"], split["other"]) == (production, campus)
    filtered = series(ask(archive, "site/production-and-analysis", points, user=[ODD], site=[B]))
    assert filtered["Other"] == campus


def test_snapshots_are_counted_in_buckets_that_hold_a_whole_number_of_them(archive):
    assert ask(archive, "overview/jobs-in-the-queues", 3).step == 300
    assert ask(archive, "health/snapshots-taken", 3).step == 5 * known.INTERVAL


def test_keys_past_the_top_still_count(archive):
    reader = PanelReader(archive, START, END, {}, 1)
    stack = reader.answers([replace(panel_named("overview/cores-in-use-by-type"), size=1)])[0]
    assert series(stack) == {"production": [100], "(rest)": [8]}
    table = reader.answers([replace(panel_named("overview/users"), size=2)])[0]
    assert [row[0] for row in table.rows] == ["cmsprod", "ann", "Other"]
    assert table.notes == ["The top 2 by “Jobs in any state”; there are more."]


def test_a_ranking_counts_a_keys_jobs_in_indices_where_it_is_not_near_the_top(each_server, prefix):
    january = [(f"host{number}", START - 45 * DAY, 1) for number in range(2100)] + [("worst", START - 45 * DAY, 0)] * 2
    jobs = enumerate(january + [("worst", START, 1)] * 3)
    documents = [
        snapshot_document("jobs", str(key), at, Job(Host=host, RunFailed=failed)) for key, (host, at, failed) in jobs
    ]
    rows = ask(load(each_server, prefix, documents=documents), "failures/failures-by-machine", since=0).rows
    assert (rows[0][:4], rows[-1][:4]) == (["worst", 3, 5, 60], ["Other", 2089, 2089, 100])


def test_the_aliases_move_to_the_next_index_past_an_old_index_that_is_blocked(each_server, prefix):
    days = [START - 8 * DAY, START - DAY, START]  # two Sundays and a Monday
    rows = [row for at in days for row in sample_snapshots(at, hours=1, interval=HOUR)]
    rows += [row for at in days for row in problem_documents([], prefix, at, HOUR)]
    archive = load(each_server, prefix, documents=rows)
    create_empty_indices(Client(archive.config))
    oldest = f"/{prefix}-queue-2026.02.22/_settings"
    each_server.request("PUT", oldest, {"index.blocks.read_only": True})
    try:
        assert [move_now_aliases(Client(archive.config), at) for at in days[1:]] == [None, None]
    finally:
        each_server.request("PUT", oldest, {"index.blocks.read_only": False})
    assert {row["@timestamp"] for row in each_server.documents(f"{prefix}-now-queue").values()} == {
        "2026-03-02T00:00:00Z"
    }
    assert "will not show it" in move_now_aliases(Client(archive.config), START + 40 * DAY)


def test_a_page_and_a_terminal_show_trouble_in_red(server, prefix, tmp_path):
    archive = load(server, prefix, documents=sample_snapshots(START, hours=1, interval=HOUR))
    write_report(answer_dashboards(archive, [dashboard_named("schedds")], KNOWN_RANGE), tmp_path / "page.html")
    # The fullest schedd's tile, and its cell in the table. No other figure is near a limit.
    assert re.findall(r'<(p|td) class="\w+ trouble"[^>]*>([\d.]+)%?<', (tmp_path / "page.html").read_text()) == [
        ("p", "100"),
        ("td", "100"),
    ]
    where = ["--url", server.url, "--index-prefix", prefix, "--since", START, "--until", END]
    printed = run_cli("report", "schedds", *where, env={"FORCE_COLOR": "1", "TERM": "xterm"}).stdout
    assert re.findall(r"\x1b\[31m *([\d.]+)", printed) == ["100", "100"]


def test_a_silent_schedd_is_missing_and_not_zero(archive):
    by_schedd = ask(archive, "schedds/running-jobs-by-schedd", 100)
    assert series(by_schedd)[CRAB] == [8, None, 8, 8, None]
    assert series(by_schedd)[CAMPUS] == [0, 0, 0, 4, None]
    assert by_schedd.incomplete == ["2026-03-02T00:03:00Z"]
    assert by_schedd.notes == [f"Not read, so not counted: {CRAB} (1 of 4 snapshots)."]
    assert series(ask(archive, "overview/jobs-in-the-queues", schedd=[CRAB]))["Running"] == [8]
    assert not ask(archive, "overview/jobs-in-the-queues", schedd=[PROD]).notes
    silent = {"until": START + 181}
    assert ask(archive, "overview/running-jobs", schedd=[CRAB], **silent).rows == []
    assert ask(archive, "overview/running-jobs", **silent).notes == [f"Not read, so not counted: {CRAB}."]
    assert ask(archive, "schedds/schedds-now", **silent).rows[0] == [CRAB, 1, *[None] * 8]


def test_a_pass_that_nothing_answered_is_no_reading(server, prefix):
    rows = [(0, Queue(Level="group", Running=6)), (0, Queue(Level="pass", SourcesAnswered=1))]
    rows.append((180, Queue(Level="pass", SourcesAnswered=0, Missing=[PROD])))
    documents = [snapshot_document("queue", str(key), START + at, row) for key, (at, row) in enumerate(rows)]
    archive = load(server, prefix, documents=documents)
    assert series(ask(archive, "overview/jobs-in-the-queues"))["Running"] == [6]
    assert ask(archive, "overview/running-jobs").rows == []
    assert ask(archive, "overview/jobs-in-the-queues", 100).incomplete == ["2026-03-02T00:03:00Z"]


def test_filters(archive):
    assert ask(archive, "overview/running-jobs", site=[B]).rows == [[12]]
    assert ask(archive, "overview/idle-jobs", site=[B]).rows == [[112]]
    assert ask(archive, "overview/idle-jobs", site=[A, B]).rows == [[112]]
    assert ask(archive, "idle/idle-jobs-by-desired-site", site=[A]).rows == [[A, 100, 0]]
    assert ask(archive, "jobs/core-hours", task=["ReqA", "sim"]).rows == [[22]]
    assert ask(archive, "jobs/core-hours", user=[ODD]).rows == [[2]]
    for syntax in ("*", "an?", "ann OR cmsprod", "/.*/"):
        assert ask(archive, "overview/users", user=[syntax]).rows == []
    assert ask(archive, "pilots/idle-cores", site=["nowhere"]).rows == []
    slots = ask(archive, "pilots/idle-cores", site=[B], user=["ann"])
    assert (slots.rows, slots.ignored_filters) == ([[30, 50]], ["user"])
    assert slots.notes[0].startswith("Not filtered by user")
    assert ask(archive, "task/running-jobs", subtask=["Reco"]).rows == [[40]]
    assert ask(archive, "task/causes-of-failure", subtask=["Reco"]).rows == [["exit 8021", 1]]


def test_under_a_site_filter_jobs_that_are_at_no_site_have_no_line_or_column(archive):
    assert series(ask(archive, "overview/jobs-in-the-queues", site=[B])) == {"Running": [7]}
    users = ask(archive, "overview/users", site=[B])
    assert (users.columns, users.rows[0]) == (["User", "Running", "Cores in use"], ["ann", 8, 8])
    assert "only running jobs" in users.notes[0]


def test_no_trouble_is_good_news_and_no_snapshot_is_not(archive):
    holds = ask(archive, "user/why-jobs-are-held", user=["cmsprod"])
    assert (holds.is_good_news, holds.notes) == (True, ["None in the latest snapshot matches the filters."])
    failures = ask(archive, "user/failed-runs-by-machine", since=END, until=END + HOUR)
    assert failures.all_notes == ["None in this time range."]
    assert "Fed by" in ask(archive, "user/why-jobs-are-held", since=END, until=END + HOUR).notes[0]


@pytest.mark.parametrize(("hours", "age"), [(0, None), (13, "13 h"), (72, "3 d")])
def test_health_says_for_how_long_the_archiver_has_not_reported(archive, hours, age):
    times = TimeRange(until=START + 541 + hours * HOUR)
    report = answer_dashboards(archive, [dashboard_named("health")], Filter(times=times))
    [health] = report_json(with_problems(archive, report, Filter(times=times)))["dashboards"]
    warning = f"The archiver has not reported for {age}, so nothing newer is known."
    assert [(each["message"], each["since"]) for each in health["problems"]] == [
        (warning, "2026-03-02T00:09:00Z")
    ] * bool(age)


def test_a_user_is_found_under_a_pseudonym(server, prefix):
    archive = load(server, prefix, known.ads(), privacy={"pseudonymise": ["@people"], "key": "k"})
    [row] = ask(archive, "efficiency/memory-requested-and-used", user=["cmsprod"]).rows
    assert row[0].startswith("anon-")
    assert row[1:] == [8000, 5000]


def test_with_nothing_archived_each_panel_says_what_feeds_it(each_server, prefix):
    archive = load(each_server, prefix)
    each_server.request("PUT", f"/{prefix}-events-undated")  # without any index there is no archive
    for dashboard in answer_dashboards(archive, DASHBOARDS, Filter(times=TimeRange(until=END))).dashboards:
        for answer in dashboard.panels:
            assert answer.rows == []
            assert "Fed by" in answer.notes[-1]


def test_the_sample_fills_every_panel_and_shows_its_stories(server, prefix):
    now = int(time.time())
    archive = load(server, prefix, sample_ads(now), sample_snapshots(now, hours=11, interval=3600))
    answers = answer_dashboards(archive, DASHBOARDS, Filter(times=TimeRange(until=now + 1))).dashboards
    found = {f"{each.dashboard.name}/{one.panel.name}": one for each in answers for one in each.panels}
    empty = {path: answer.is_good_news for path, answer in found.items() if not answer.rows}
    problems = ("overview/problems-by-kind", "overview/problems-in-this-time-range")  # the demo's tour stores those
    assert empty == {"gpus/who-waits-for-gpus-now": True, **dict.fromkeys(problems, False)}
    assert found["failures/failure-rate-by-site"].rows[0][0] == sample.GLEXEC_SITE
    assert found["efficiency/memory-requested-and-used"].rows[0][0] == sample.GREEDY_USER
    assert found["efficiency/evictions-by-site"].columns[1] == sample.EVICTING_SITE
    assert "align" in [row[0] for row in found["workflows/retries-by-step"].rows]


def test_report_prints_tables_that_cannot_steer_a_terminal(report):
    result = report("idle", "--user", "ann", "--user", ODD)
    assert result.status == 0
    assert result.stdout.startswith("Why are my jobs idle?: Are my jobs held")
    assert re.search(r"^Idle jobs +18 +at 2026-03-02 00:09", result.stdout, re.MULTILINE)
    assert re.search(rf"^{re.escape(ODD)} +sim +2 +6 +1,000 +- ", result.stdout, re.MULTILINE)
    assert "Not filtered by user" in result.stdout
    assert "\\x1b[2J" in result.stdout
    assert "\x1b" not in result.stdout


def test_report_as_json(report):
    found = report("--json", "--schedd", PROD).json()
    assert found["filters"] == {"schedd": [PROD]}
    assert [each["name"] for each in found["dashboards"]] == list(known.ANSWERS)
    assert found["dashboards"][0]["panels"][1] == {
        "name": "running-jobs",
        "title": "Running jobs",
        "snapshot": "2026-03-02T00:09:00Z",
        "step_seconds": None,
        "columns": ["Running"],
        "rows": [[40]],
        "incomplete": [],
        "ignored_filters": [],
        "notes": [],
    }


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["failure"], "Did you mean failures?"),
        (["--since", END], "the time range is empty"),
        (["--user", " "], "--user is empty"),
        (["--since", "soon"], "cannot read 'soon' as a time"),
        (["--json", "--html", "page.html"], "Give one of them"),
        (["health", "--html", "/nonexistent/page.html"], "cannot write /nonexistent/page.html"),
    ],
)
def test_report_refuses_wrong_usage(report, args, words):
    result = report(*args)
    assert (result.status, result.stdout) == (2, "")
    assert words in result.stderr


def test_setup_imports_the_dashboards_under_the_prefix(server, prefix, tmp_path):
    with KibanaStandIn() as site:
        where = ["--url", server.url, "--index-prefix", prefix, "--kibana-url", site.url]
        result = run_cli("setup", *where, env={"CONDOR_ARCHIVER_STATE_DIR": tmp_path})
    assert result.status == 0
    assert f"{site.url}/app/dashboards#/view/{prefix}~overview" in result.stdout
    assert site.objects["default"]["index-pattern", f"{prefix}~data-jobs"]["attributes"]["title"] == f"{prefix}-jobs-*"


def test_sparklines_change_no_json_and_read_one_snapshot_for_each_point(archive):
    def running(until):
        times = Filter(times=TimeRange(START, until))
        [answer] = answer_dashboards(archive, [dashboard_named("overview")], times, sparklines=True).dashboards
        return [row[1] for shown in answer.panels if shown.panel.name == "running-jobs" for row in shown.sparkline.rows]

    assert running(END) == [10 + 8, 20, 30 + 8, 40 + 8 + 4, None]
    assert running(START + DAY)[:2] == [40 + 8 + 4, None]  # all four passes are in the first half hour
    plain, drawn = (answer_dashboards(archive, DASHBOARDS, KNOWN_RANGE, sparklines=asked) for asked in (False, True))
    assert report_json(drawn) == report_json(plain)
    assert not any(shown.sparkline for answer in plain.dashboards for shown in answer.panels)


def test_help_lists_every_dashboard():
    words = re.findall(r"\w+", run_cli("report", "--help").stdout)
    assert {dashboard.name for dashboard in DASHBOARDS} <= set(words)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append((self.lasttag, data))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_draws_its_charts_and_keeps_text_as_text(server, known_archive, tmp_path):
    path = tmp_path / "report.html"
    write_report(
        answer_dashboards(known_archive(server), DASHBOARDS, KNOWN_RANGE, sparklines=True),
        path,
        [Sentence("<b>sample</b>", "warning")],
    )
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += ["disable-component-update", f"user-data-dir={tmp_path}/profile", "enable-logging=stderr", "dump-dom"]
    flags += ["no-sandbox"] if os.geteuid() == 0 else []
    with Background(["chromium", *(f"--{flag}" for flag in flags), f"{path.as_uri()}#site"]) as browser:
        result = browser.wait()
    assert "CONSOLE" not in result.stderr  # where errors and refused requests would be
    page, charts = Page(result.stdout), sum(panel.over_time for panel in dashboard_named("site").panels)
    assert sum("js-plotly-plot" in attributes.get("class", "") for _, attributes in page.elements) == charts
    assert sum(tag == "section" for tag, _ in page.elements) == len(DASHBOARDS)
    assert ("title", "Trend of “Cores claimed” over 15 min: from 56 to 176, lowest 56, highest 176.") in page.texts
    assert not {"img", "b"} & {tag for tag, _ in page.elements}
    assert not [
        each for _, each in page.elements if not each.get("src", each.get("href", "#")).startswith(("#", "data:"))
    ]
    assert {("td", ODD), ("p", "<b>sample</b>")} <= set(page.texts)
    assert not [text for _, text in page.texts if "Filter by" in text]  # the file has no filter
