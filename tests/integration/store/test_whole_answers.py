"""An answer is whole, or it is an error, or it says what it leaves out: for every command, task and page."""

import csv
import io
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from html import unescape

import pytest

from archiver.cli import COMMANDS
from archiver.config import Config
from archiver.core.errors import ClosedIndexError, IncompleteError
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.demo.server import free_port
from archiver.questions.problems.gauges import read_gauges
from archiver.questions.problems.readings import Readings
from archiver.records.document import DocumentKey, snapshot_document
from archiver.records.kinds import GAUGE_KINDS, KINDS
from archiver.records.snapshots.model import Health
from archiver.records.snapshots.trends import ROLL_UPS
from archiver.state import State, keys
from archiver.store.archive import Archive as StoredArchive
from archiver.store.client import Client
from archiver.store.query import EVERYTHING
from archiver.store.searches import count
from archiver.store.write.bulk import BulkWriter
from archiver.web.app import make_routes
from tests.ads import record
from tests.dashboards import known_pool as known
from tests.integration.archive import Archive
from tests.integration.web import web_archive
from tests.integration.web.web_archive import END, RANGE, START
from tests.lab import run_cli
from tests.lab.site import Site
from tests.transfers import result as file_result
from tests.transfers import transfers

HOUR, DAY = 3600, 86400
FEBRUARY, MARCH, APRIL = START - 20 * DAY, START, START + 40 * DAY
IN_MARCH = ["--since", START - DAY, "--until", END]
NO_WAIT = ["--give-up-after", "0.001"]  # less than a request takes, so that no pause follows the first
NEW_RULE = {"CONDOR_ARCHIVER_PRIVACY_DROP": "Telescope"}
EXPIRED = {f"CONDOR_ARCHIVER_RETENTION_{kind}": "1d" for kind in ("JOBS", "SNAPSHOTS")}
OF_ANY_MONTH = "usage", "unfinished"  # every period's usage needs the indices of these kinds
QUESTIONS = [
    ["job", "2"],
    ["job", "--user", "ann", "--json"],
    ["job", "--user", "ann", "--long"],
    ["why", "--user", "ann", "--at", END],
    ["usage", "--month", "2026-03"],
    ["usage", "--by", "month", "--format", "csv"],
    ["query", *IN_MARCH],
    ["query", "--kind", "transfers", "--format", "jsonl"],
    ["query", "--group-by", "month"],
    ["query", "--constraint", "Telescope =!= undefined", "-o", "jobs.csv"],
    ["trace", "sweep"],
    ["advise", "--user", "ann"],
    ["problems", "--until", END],
    ["report", *IN_MARCH],
    ["report", "--html", "page.html", *IN_MARCH],
]
CORRECTIONS = [
    ["erase", "--user", "ann"],
    ["erase", "--user", "ann", "--yes"],
    ["reprocess", "--dry-run"],
    ["reprocess"],
]
# The test has a step of its own for each of the first, and the second read no document.
CHECKED_SEPARATELY = {"retention", "verify", "doctor", "run", "backfill", "serve"}
NOT_READING = {"demo", "setup", "convert", "status", "export", "dead-letters", "parked"}
# By route.
PAGES = {
    "/": ["/?"],
    "/dashboard/{name}": [f"/dashboard/{each.name}?" for each in DASHBOARDS],
    **{f"/{key}": [f"/{key}?"] for key in ("site", "user", "task", "schedd", "host", "project", "group", "problems")},
    "/host/{host:path}": ["/host/a1?"],
    "/site/{site:path}": [f"/site/{known.A}?"],
    "/user/{user:path}": ["/user/ann?"],
    "/task/{task:path}": ["/task/sweep?"],
    "/schedd/{schedd:path}": [f"/schedd/{known.CAMPUS}?"],
    "/project/{project:path}": ["/project/cms?"],
    "/group/{group:path}": ["/group/production?"],
    "/jobs": ["/jobs?", *(f"/jobs?state={state}&" for state in ("running", "idle", "held"))],
    "/job/{job_id:path}": ["/job/2?"],
    "/why": ["/why?"],
    "/usage": ["/usage?"],
    "/search": ["/search?q=e&"],
    "/suggest": ["/suggest?q=e&"],
    "/static/{name}": [],
    "/{path:path}": [],
}


def ran(number, end, **attributes):
    """One of Ann's jobs, which held one core for an hour."""
    times = {"submitted": end - 2 * HOUR, "end": end, "JobStartDate": end - HOUR, "RemoteWallClockTime": HOUR}
    usual = {
        "Owner": '"ann"',
        "JobBatchName": '"sweep"',
        "NumShadowStarts": 1,
        "RequestCpus": 1,
        "Telescope": '"north"',
        **times,
    }
    return record(number, **usual | attributes)


def closing_rows(at, kinds=GAUGE_KINDS):
    row = {"Level": "pass", "Passes": 1, "Interval": 180, "SourcesAnswered": 1}
    return [snapshot_document(kind, f"pass-{at}", at, GAUGE_KINDS[kind](**row)) for kind in kinds]


def config_of(archive):
    return Config(url=[archive.url], index_prefix=archive.prefix, give_up_after=0.001)


def store(archive, documents):
    assert len(BulkWriter(Client(config_of(archive), 60)).write(documents).stored) == len(documents)
    archive.server.refresh(f"{archive.prefix}-*")


def fetch_all(site, paths):
    with ThreadPoolExecutor(4) as visitors:
        return dict(zip(paths, visitors.map(site.get, paths), strict=True))


def test_the_tables_have_every_command_and_every_route():
    tried = {words[0] for words in QUESTIONS + CORRECTIONS}
    assert tried | CHECKED_SEPARATELY | NOT_READING == COMMANDS.keys()
    assert {route.path for route in make_routes(Config(), "")} == PAGES.keys()


def test_nothing_takes_an_archive_with_an_unassigned_shard_for_all_there_is(each_archive, tmp_path):
    archive, server, prefix = each_archive, each_archive.server, each_archive.prefix
    flags = web_archive.load(server, prefix)
    history = ran(901, FEBRUARY) + ran(902, MARCH) + ran(903, APRIL)
    archive.run("backfill", "-", stdin=history)
    store(archive, closing_rows(FEBRUARY, ROLL_UPS))
    (files := tmp_path / "files").mkdir()
    for words in QUESTIONS:  # so that a failure below is for the shard's sake
        archive.run(*words, cwd=tmp_path)

    lost = {DocumentKey(kind, "", MARCH).index_name(prefix) for kind in KINDS.keys() - {*OF_ANY_MONTH}}
    for index in lost:
        server.unassign(index)
    before = server.contents(f"{prefix}-*", but=lost)

    def names_an_index(text):
        return any(f"{index} cannot be read whole, since a shard is unassigned" in text for index in lost)

    for words in QUESTIONS + CORRECTIONS:
        result = archive.run(*words, *NO_WAIT, env=NEW_RULE, cwd=files, expect=1)
        assert (words, result.stdout, names_an_index(result.stderr)) == (words, "", True), result.stderr
    assert list(files.iterdir()) == []

    # The snapshots of February have expired, but cannot be rolled up while March hides passes of the same year.
    for words in (["retention"], ["retention", "--dry-run"]):
        assert names_an_index(archive.run(*words, *NO_WAIT, expect=1).stderr)

    [found] = archive.run("verify", "-", "--json", stdin=history, expect=3).json()["sources"]
    assert (found["checked"], found["missing"], found["unreadable"]) == (3, 0, 1)
    findings = archive.run("doctor", "--json", expect=1).json()["findings"]
    assert {each["message"].split()[0] for each in findings if each["check"] == "indices"} >= lost
    imported = archive.run("backfill", "--from-adstash", archive.jobs, *NO_WAIT, expect=1)
    assert (imported.stdout, names_an_index(imported.stderr)) == ("", True)

    of_daemon = Readings(StoredArchive.open(config_of(archive)), END, own_health=[Health()])
    assert read_gauges(of_daemon, [], prefix, 150) == []
    assert (bool(of_daemon.failures), all(map(names_an_index, of_daemon.failures))) == (True, True)

    paths = [f"{path}{RANGE}&format={form}" for each in PAGES.values() for path in each for form in ("html", "json")]
    with Site(*flags) as site:
        for path, reply in fetch_all(site, [*paths, f"/usage?{RANGE}&format=csv", f"/jobs?{RANGE}&format=csv"]).items():
            assert (path, reply.status, names_an_index(reply.text.lower())) == (path, 503, True), reply.text[-500:]
        assert site.get("/usage?month=2026-04").status == 200  # so the pages above failed for their own searches
    assert server.contents(f"{prefix}-*", but=lost) == before

    # Archiving goes on, but no transfer is taken for linked, and the months that are whole still have their answers.
    (files / "history.904.0").write_text(ran(904, APRIL).rpartition("***")[0])
    assert names_an_index(archive.run("run", "--once", "--per-job-dir", files, *NO_WAIT, expect=1).stderr)
    assert State(archive.state_dir).get(keys.transfers_linked(archive=config_of(archive).archive_id)) is None
    april = archive.run("usage", "--month", "2026-04", "--json", *NO_WAIT).json()
    assert (april["total"]["jobs"], april["total"]["core_hours"]) == (2, 2)
    assert archive.run("query", "--until", "2026-03-01", "--format", "csv", *NO_WAIT).stdout.count("\n") == 2

    # An index that has expired can go, but only one whose documents can be counted.
    assert names_an_index(archive.run("retention", "--force", *NO_WAIT, env=EXPIRED, expect=1).stderr)
    kept = server.indices(f"{prefix}-*")
    assert (lost <= {*kept}, DocumentKey("queue", "", FEBRUARY).index_name(prefix) in kept) == (True, True)
    assert f"{prefix}-jobs-2026.02" not in kept


@pytest.fixture
def three_months(each_archive):
    each_archive.run("backfill", "-", stdin=ran(1, FEBRUARY) + ran(2, MARCH) + ran(3, MARCH) + ran(4, APRIL))
    return each_archive


@pytest.mark.parametrize("fault", ["one shard of two", "blocked"])
def test_an_index_that_is_unreadable_in_another_way_is_named_too(three_months, fault):
    archive, index = three_months, f"{three_months.prefix}-jobs-2026.03"
    if fault == "blocked":
        archive.server.request("PUT", f"/{index}/_settings", {"index.blocks.read": True})
    else:
        archive.server.request("DELETE", f"/{index}")
        settings = {"number_of_shards": 2, "routing.allocation.total_shards_per_node": 1}
        archive.server.request("PUT", f"/{index}?wait_for_active_shards=0", {"settings": settings})
    for words in (["usage"], ["query"], ["erase", "--user", "ann", "--yes"]):
        assert f"the index {index} cannot be read whole" in archive.run(*words, *NO_WAIT, expect=1).stderr
    assert archive.run("usage", "--month", "2026-04", "--json", *NO_WAIT).json()["total"]["jobs"] == 1
    with Site(*archive.flags) as site:
        whole, broken = site.get("/usage?month=2026-04"), site.get("/usage?month=2026-02")
    assert (whole.status, "Total" in whole.text, broken.status, index in broken.text) == (200, True, 503, True)


@pytest.mark.parametrize("kind", OF_ANY_MONTH)
def test_usage_is_refused_without_the_ledger_or_the_unfinished_jobs(archive, kind):
    archive.run("backfill", "-", stdin=ran(1, MARCH))
    archive.server.unassign(index := DocumentKey(kind, "", MARCH).index_name(archive.prefix))
    assert f"the index {index} cannot be read whole" in archive.run("usage", *NO_WAIT, expect=1).stderr


def test_a_closed_month_is_status_3_and_no_file_mail_or_download(three_months, tmp_path):
    archive, index = three_months, f"{three_months.prefix}-jobs-2026.03"
    archive.server.request("POST", f"/{index}/_close")
    (target := tmp_path / "jobs.csv").write_text("before")
    mail = {"CONDOR_ARCHIVER_MAIL_TO": "a@example.org", "CONDOR_ARCHIVER_MAIL_PORT": free_port()}
    for words in (["query", "-o", target], ["usage", "--mail"]):
        assert f"would lack the closed index {index}" in archive.run(*words, env=mail, expect=3).stderr
    assert target.read_text() == "before"
    for words in (["query"], ["usage"], ["usage", "--format", "csv"], ["usage", "--format", "html"]):
        result = archive.run(*words, expect=3)
        assert (result.stdout + result.stderr).count(f"leaves out the closed index {index}") == 1, words
    assert archive.run("usage", "--json", expect=3).json()["closed_indices"] == [index]
    assert archive.run("usage", "--month", "2026-04", "--json").json()["closed_indices"] == []
    archive.run("query", "--since", "2026-04-01", "--constraint", "Unheard =!= 1", "-o", target)
    assert next(csv.reader(io.StringIO(target.read_text())))[:2] == ["GlobalJobId", "@timestamp"]

    with Site(*archive.flags) as site:
        replies = fetch_all(site, ["/usage", "/jobs?user=ann", "/job/2", "/job/4", "/usage?format=csv"])
        assert [(each.status, each.text.count(f"closed index {index}")) for each in replies.values()] == [
            *[(200, 1), (200, 1), (404, 1), (200, 1), (503, 1)]
        ]
        assert site.get("/usage?format=json").json()["closed_indices"] == [index]

    # This is what code gets that has not asked for anything.
    with pytest.raises(ClosedIndexError, match=index):
        count(StoredArchive.open(config_of(archive)), "jobs", EVERYTHING)


def test_a_month_that_was_deleted_is_said_to_be_missing(three_months, tmp_path):
    archive, index = three_months, f"{three_months.prefix}-jobs-2026.03"
    archive.server.request("DELETE", f"/{index}")
    said = "The month 2026-03 is missing"
    answer = archive.run("usage", "--json").json()
    assert (answer["total"]["jobs"], answer["missing_indices"]) == (4, [])  # the ledger still has that month
    assert said in archive.run("usage", "--by", "task").stdout
    archive.server.request("DELETE", f"/{archive.prefix}-usage-2026.12.31")
    for words in (
        *(["usage"], ["usage", "--month", "2026-03", "--format", "csv"], ["usage", "--format", "html"]),
        *(["query", "-o", tmp_path / "jobs.csv"], ["job", "--user", "ann", "--long"], ["advise", "--user", "ann"]),
    ):
        result = archive.run(*words)
        assert (result.stdout + result.stderr).count(said) == 1, words
    answer = archive.run("usage", "--json").json()
    assert (answer["total"]["jobs"], answer["missing_indices"], said in answer["warnings"][0]) == (2, [index], True)
    assert archive.run("usage", "--month", "2026-04", "--json").json()["missing_indices"] == []
    with Site(*archive.flags) as site:
        assert site.get("/usage").text.count(said) == 1
        assert '-missing-2026-03.csv"' in site.get("/usage?format=csv").headers["Content-Disposition"]
    [finding] = [each for each in archive.run("doctor", "--json").json()["findings"] if each["check"] == "months"]
    assert index in finding["message"]
    archive.server.request("PUT", f"/{index}")  # as the warning suggests
    assert archive.run("usage", "--json").json()["missing_indices"] == []


def test_the_archive_begins_no_later_than_its_ledger_or_a_closed_month(three_months):
    def begins():
        asked = "usage", "--since", "2026-01-01", "--until", "2026-01-05", "--json"
        return json.loads(run_cli(*asked, *three_months.flags).stdout)["archive_begins"]

    server, stem = three_months.server, f"/{three_months.prefix}-jobs-2026"
    server.request("DELETE", f"{stem}.02")
    server.request("POST", f"{stem}.03/_close")
    assert begins() == f"{datetime.fromtimestamp(FEBRUARY, UTC):%Y-%m-%d}T00:00:00Z"
    server.request("DELETE", f"/{server.indices(f'{three_months.prefix}-usage-*')[0]}")
    assert begins() == "2026-03-01T00:00:00Z"


def test_a_month_behind_an_alias_follows_the_same_rules(three_months, make_prefix):
    archive, server, alias = three_months, three_months.server, f"{three_months.prefix}-jobs-2026.03"
    shrunk = f"{make_prefix('shrink')}-{alias}"  # as a lifecycle policy leaves it
    server.request("PUT", f"/{alias}/_settings", {"index.blocks.write": True})
    server.request("POST", f"/{alias}/_clone/{shrunk}?wait_for_active_shards=1")
    actions = [{"add": {"index": shrunk, "alias": alias}}, {"remove_index": {"index": alias}}]
    server.request("POST", "/_aliases", {"actions": actions})
    assert alias in archive.run("reprocess", env=NEW_RULE, expect=1).stderr
    answer = archive.run("usage", "--json", expect=3).json()  # that month is still under the old rule
    assert (answer["total"]["jobs"], answer["missing_indices"]) == (4, [])
    assert ["two different settings" in warning for warning in answer["warnings"]].count(True) == 1
    server.request("PUT", f"/{shrunk}/_settings", {"index.blocks.write": None})
    archive.run("reprocess", env=NEW_RULE)
    assert archive.run("usage", "--json").json()["total"]["jobs"] == 4
    server.request("POST", f"/{shrunk}/_close")
    assert archive.run("usage", "--json", expect=3).json()["closed_indices"] == [alias]
    server.request("POST", f"/{shrunk}/_open")
    archive.run("erase", "--user", "ann", "--yes")
    assert archive.ids() == []
    server.unassign(shrunk)
    server.request("PUT", f"/{shrunk}/_alias/{alias}")
    assert f"{alias} cannot be read whole" in archive.run("usage", "--month", "2026-03", *NO_WAIT, expect=1).stderr


def test_a_transfer_is_not_given_to_another_job_while_its_own_month_is_closed(archive):
    twins = ran(1, MARCH, submitted=FEBRUARY - DAY) + ran(
        1, APRIL, submitted=FEBRUARY - DAY, schedd="ap2", Owner='"bo"'
    )
    archive.run("backfill", "-", stdin=twins + ran(2, APRIL))
    archive.server.request("POST", f"/{archive.prefix}-jobs-2026.03/_close")
    records = (
        transfers(number, file_result(), written=at, owner=None) for number, at in ((1, FEBRUARY), (2, APRIL - 60))
    )
    archive.run("backfill", "-", stdin="".join(records))
    archive.run("reprocess", "--until", "2026-03-01", expect=1)
    assert {each["ClusterId"]: each.get("UserName") for each in archive.documents("transfers").values()} == {
        1: None,
        2: "ann",
    }

    archive.server.unassign(f"{archive.prefix}-jobs-2026.04")
    archive.server.request("POST", f"/{archive.prefix}-jobs-2026.03/_open")
    assert (
        "jobs-2026.04 cannot be read"
        in archive.run("reprocess", "--until", "2026-04-01", *NO_WAIT, env=NEW_RULE, expect=1).stderr
    )
    [job] = archive.server.documents(f"{archive.prefix}-jobs-2026.03").values()
    assert job["custom"]["str"]["telescope"] == "north"


def test_where_the_indices_may_not_be_listed_jobs_are_still_stored_once_and_nothing_is_deleted(proxied, proxy):
    proxied.run("backfill", "-", stdin=ran(1, FEBRUARY))
    store(proxied, closing_rows(FEBRUARY, ROLL_UPS))
    proxy.answer(403, match="/_resolve")
    again = proxied.run("backfill", "-", stdin=ran(1, MARCH, submitted=FEBRUARY - 2 * HOUR))
    assert (len(proxied.ids()), "/_resolve/index" in again.stderr) == (1, True)
    before = proxied.server.contents(f"{proxied.prefix}-*")
    for words in (["erase", "--user", "ann", "--yes"], ["retention"], ["reprocess"]):
        assert "may not list the indices" in proxied.run(*words, env=EXPIRED, expect=1).stderr
    (files := proxied.state_dir / "files").mkdir()
    proxied.run("run", "--once", "--per-job-dir", files, env=EXPIRED)
    assert proxied.server.contents(f"{proxied.prefix}-*").items() >= before.items()


def test_a_mistyped_prefix_is_no_archive_without_jobs(three_months, tmp_path):
    # The pattern of this prefix matches the real archive's indices, but none has a name of its own.
    typo = Archive(three_months.server, three_months.prefix.rpartition("-")[0], tmp_path / "state")
    said = f"there is no index {typo.prefix}-"
    for words in [*QUESTIONS, ["reprocess"], ["retention"]]:
        result = typo.run(*words, cwd=tmp_path, expect=1)
        assert (words, result.stdout, said in result.stderr) == (words, "", True)
    assert said in typo.run("erase", "--user", "ann", expect=3).stderr
    with Site(*typo.flags) as site:
        for reply in fetch_all(site, ["/", "/usage", "/usage?format=csv", "/why?format=json"]).values():
            assert (reply.status, said in unescape(reply.text).lower()) == (503, True)


def test_usage_does_without_the_health_rows_and_says_so(archive):
    archive.run("backfill", "-", stdin=ran(1, MARCH))
    archive.server.unassign(index := DocumentKey("health", "", int(time.time())).index_name(archive.prefix))
    answer = archive.run("usage", "--json", *NO_WAIT).json()
    assert (answer["total"]["jobs"], index in answer["warnings"][0]) == (1, True)


def test_usage_needs_an_index_of_jobs(archive):
    web_archive.load(archive.server, archive.prefix)
    archive.server.request("DELETE", "/" + ",".join(archive.server.indices(archive.jobs)))
    assert f"there is no index {archive.jobs}" in archive.run("usage", expect=1).stderr


def test_a_scroll_that_ends_early_is_an_error(proxied, proxy):
    proxied.run("backfill", "-", stdin="".join(ran(number, MARCH) for number in range(300)))
    proxy.answer(200, {"_scroll_id": "x", "hits": {"hits": []}}, match="POST /_search/scroll")
    assert "only 250 of 300" in proxied.run("query", "--format", "jsonl", expect=1).stderr
    with pytest.raises(IncompleteError):
        list(Client(config_of(proxied)).open_scroll(proxied.jobs, {}, 7).pages())


def test_why_keeps_to_the_last_complete_pass_while_the_next_is_written(each_archive):
    archive = each_archive
    web_archive.load(archive.server, archive.prefix)

    def why():
        answer = archive.run("why", "--user", "ann", "--json").json()
        return answer["snapshot"]["time"], any("no figures of the pool's slots" in each for each in answer["caveats"])

    assert why() == ("2026-03-02T00:09:00Z", False)
    store(archive, closing_rows(START + 900, ["queue", "schedds"]))
    assert why() == ("2026-03-02T00:09:00Z", False)
    store(archive, closing_rows(START + 900, ["slots", "negotiators", "factories"]))
    assert why() == ("2026-03-02T00:15:00Z", False)
    # Slots that two passes in a row lack are not on their way.
    store(archive, [*closing_rows(START + 1080, ["queue"]), *closing_rows(START + 1260, ["queue"])])
    assert why() == ("2026-03-02T00:21:00Z", True)


def test_a_download_has_all_its_rows_or_is_refused(archive):
    jobs = 10_500
    history = "".join(record(7, GlobalJobId=f'"ap#7.{n}#1"', ProcId=n, Owner=f'"u{n}"') for n in range(jobs))
    archive.run("backfill", "-", stdin=history)
    with Site(*archive.flags) as site:
        assert sorted(row[0] for row in site.get("/usage?format=csv").csv()[1:]) == sorted(f"u{n}" for n in range(jobs))
        assert len(site.get("/usage?format=json").json()["rows"]) == jobs
        assert len(site.get("/usage?format=csv&limit=5").csv()) == 1 + 5
        [link] = [each for each in re.findall(r'href="([^"]*csv[^"]*)"', site.get("/job/7").text) if "latest" in each]
        for path in ("/jobs?since=2020-01-01&limit=0&format=json", unescape(link)):
            reply = site.get(path)
            assert (path, reply.status, "more than the 10,000 rows" in reply.text) == (path, 400, True)
