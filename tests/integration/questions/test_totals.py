"""Commands and saved objects agree on every kind of job, whichever release stored it."""

import json
import re
from unittest.mock import AsyncMock

import pytest
from aiosmtpd.controller import Controller
from typer.testing import CliRunner

from archiver.cli import app
from archiver.config import Config
from archiver.dashboards.kibana.client import Product
from archiver.dashboards.kibana.saved_objects import ndjson
from archiver.demo.server import free_port
from archiver.ingest.pipeline import open_pipeline
from archiver.upkeep.ledger import update_ledger
from tests.dashboards.upstream.objects import saved_panels
from tests.dashboards.upstream.view import Searcher, State
from tests.integration.questions.test_answers import T0, ad
from tests.lab import run_cli
from tests.lab.kibana import KibanaStandIn
from tests.lab.release import run_release
from tests.lab.support import CHECKOUT

CASES = CHECKOUT / "tests/cases"
ROUTED, CONDOR_C, LOCAL = (
    CASES / f"{name}.hist"
    for name in ("routed-job-and-its-source", "condor-c-job-on-both-schedds", "local-universe-job")
)
ALWAYS = ["--since", "2000-01-01", "--until", "2090-01-01"]
NO_SLOT = {"usage_class": "no_slot", "jobs": 1, "failed": 0, "core_hours": 10}
MIRRORS = {"usage_class": "mirror", "jobs": 2, "failed": 0, "core_hours": 9}
# The files that the first release stores, which are then migrated, and those that this release stores.
AGES = {"new": ([], [ROUTED, CONDOR_C, LOCAL]), "old": ([ROUTED, CONDOR_C, LOCAL], [])}
QUESTIONS = [["job", "--user", "ann"], ["job", "6.0"], ["advise", "--user", "ann"], ["report", "jobs", *ALWAYS]]
QUESTIONS.append(["trace", "run.sh", "-o", "/dev/null"])


class Archive:
    def __init__(self, server, prefix, directory, old=(), new=(), settings="", migrated=True):
        self.server, self.prefix, self.config = server, prefix, directory / "config.toml"
        self.options = ["--url", server.url, "--index-prefix", prefix, "--config", self.config]
        self.config.write_text(settings)
        for run, files in ((run_release, old), (run_cli, new)):
            if files:
                result = run("backfill", *files, *self.options, "--state-dir", directory / "state")
                assert result.status == 0, result.stderr
        server.refresh(f"{prefix}-*")
        if old and migrated:
            assert run_cli("reprocess", *self.options, "--state-dir", directory / "state").status == 0
            server.refresh(f"{prefix}-*")

    def run(self, *words, expect=0):
        result = CliRunner().invoke(app, list(map(str, [*words, *self.options])), catch_exceptions=False)
        assert result.exit_code == expect, result.output
        return result

    def text(self, *words):
        return self.run(*words).stdout

    def json(self, *words):
        return json.loads(self.text(*words, "--json"))

    def panels(self, name, *words):
        (dashboard,) = self.json("report", name, *ALWAYS, *words)["dashboards"]
        return {panel["name"]: panel["rows"] for panel in dashboard["panels"]}

    def update_ledger(self, count_mirrors):
        where = {"url": self.server.url, "index_prefix": self.prefix, "state_dir": self.config.parent / "state"}
        assert update_ledger(open_pipeline(Config(**where, records={"count_mirrors": count_mirrors}))) == []

    def saved_panels(self, content, prefix="condor"):
        """Returns a function from the title of a saved panel about efficiency to the figures in its rows."""
        panels = saved_panels(content.replace(prefix, "condor"), Searcher(self.server, self.prefix))
        always = State(946_684_800, 3_786_912_000)
        return lambda title: [
            list(values.values()) for _, values in panels["condor~efficiency", title].show(always).rows
        ]


def history(directory, *ads):
    (path := directory / "history").write_text("".join(f"{each.text}*** end\n" for each in ads))
    return path


@pytest.fixture(scope="module", params=AGES)
def aged(request, each_server, make_prefix, tmp_path_factory):
    return Archive(each_server, make_prefix(), tmp_path_factory.mktemp("totals"), *AGES[request.param])


@pytest.mark.parametrize(
    ("count_mirrors", "jobs", "hours", "left_out"), [(False, 2, 9, [NO_SLOT, MIRRORS]), (True, 4, 18, [NO_SLOT])]
)
def test_every_total_counts_the_same_jobs(aged, count_mirrors, jobs, hours, left_out):
    aged.config.write_text(f"[records]\ncount_mirrors = {json.dumps(count_mirrors)}\n")
    summary = aged.json("job", "--user", "ann")["summary"]
    assert (summary["jobs"], summary["left_out"], len(summary["latest"])) == (jobs, left_out, 5)
    for words, part in ((["advise", "--user", "ann"], None), (["trace", "run.sh", "-o", "/dev/null"], "summary")):
        answer = aged.json(*words)
        assert (answer.get(part, answer)["jobs"], answer["left_out"]) == (jobs, left_out)
    finder, efficiency = aged.panels("jobs"), aged.panels("efficiency")
    assert (finder["finished-jobs"], finder["core-hours"], len(finder["newest-jobs"])) == ([[jobs]], [[hours]], 5)
    assert (efficiency["cpu-efficiency"], efficiency["cpu-efficiency-by-type"] != []) == ([[90]], True)
    assert aged.json("report", "jobs", *ALWAYS)["dashboards"][0]["left_out"] == left_out
    assert aged.panels("task")["run-time-and-memory-of-finished-jobs"][0][-1] == 2048
    usage = aged.json("usage")
    assert (usage["total"]["jobs"], usage["total"]["core_hours"], usage["left_out"]) == (jobs, hours, left_out)
    # The server can sum for the first constraint, and the second needs every record to be fetched.
    for constraint in ("CoreHr >= 0", "size(Owner) == 3"):
        grouped = aged.run(
            "query", "--constraint", constraint, "--group-by", "user", "--fields", "CoreHr", "--format", "csv"
        )
        assert grouped.stdout == f"user,count,CoreHr\nann,{jobs},{hours}\n"
        notes = re.findall(r"Left out of the totals: (\d+) jobs? with (\d+) core hours", grouped.stderr)
        assert notes == [(str(part["jobs"]), str(part["core_hours"])) for part in left_out]
    by_class = aged.text("query", "--group-by", "UsageClass", "--fields", "CoreHr", "--format", "csv")
    assert by_class.splitlines()[1:] == ["mirror,2,9", "slot,2,9", "no_slot,1,10"]


def test_until_documents_are_migrated_every_answer_warns_and_usage_mails_nothing(server, prefix, tmp_path):
    mailbox, port = AsyncMock(spec=["handle_DATA"], handle_DATA=AsyncMock(return_value="250 OK")), free_port()
    archive = Archive(server, prefix, tmp_path, [ROUTED], [CONDOR_C, LOCAL], migrated=False)
    archive.config.write_text(f'[mail]\nto = ["dean@example.org"]\nhost = "127.0.0.1"\nport = {port}\n')
    (mail_server := Controller(mailbox, "127.0.0.1", port)).start()
    try:
        assert "Nothing was mailed" in archive.run("usage", "--mail", expect=3).stderr
    finally:
        mail_server.stop()
    mailbox.handle_DATA.assert_not_called()
    archive.text("report", *ALWAYS, "--html", tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("has 2 documents of an older schema") == 1
    texts = [archive.run("usage", expect=3).stdout]
    texts += [archive.run("query", "--group-by", "user").stderr, *(archive.text(*words) for words in QUESTIONS)]
    for text in texts:
        assert re.findall(r"has (\d+) documents of an older schema.*condor-archiver reprocess", text) == ["2"]
    assert {archive.json(*words)["older_documents"] for words in QUESTIONS} == {2}


def test_every_answer_says_what_it_left_out(aged, tmp_path):
    aged.config.write_text("")
    aged.text("report", "jobs", *ALWAYS, "--html", tmp_path / "page.html")
    for text in ((tmp_path / "page.html").read_text(), *(aged.text(*words) for words in QUESTIONS)):
        assert "Left out of the totals: 1 job with 10 core hours." in text
        assert "Left out of the totals: 2 jobs with 9 core hours." in text
        assert "older schema" not in text
    assert {aged.json(*words)["older_documents"] for words in QUESTIONS} == {0}
    assert re.search(r"Mirror +it repeats .*totals leave it out", aged.text("job", "5.0"))
    assert aged.json("advise", "--user", "ann", "--min-jobs", 1)["steps"][0]["cpus"]["largest_seen"] == pytest.approx(
        7.2
    )


@pytest.mark.parametrize(("count_mirrors", "jobs", "hours"), [(False, 2, 9), (True, 4, 18)])
def test_the_saved_objects_count_the_same_jobs(aged, count_mirrors, jobs, hours):
    aged.text("setup")  # which imports them, after it has given older indices the new fields
    aged.update_ledger(count_mirrors)
    for product in Product:
        shown = aged.saved_panels(ndjson(product, Config(records={"count_mirrors": count_mirrors})).decode())
        assert shown("Core hours without CPU use") == [pytest.approx([hours / 10, hours])]
        assert [sum(column) for column in zip(*shown("Left out of the totals"), strict=True)] == [5 - jobs, 28 - hours]
        assert shown("CPU efficiency (%)") == [[pytest.approx(90)]]


def test_setup_gives_kibana_the_sites_setting(server, prefix, tmp_path):
    env = {"CONDOR_ARCHIVER_STATE_DIR": tmp_path, "CONDOR_ARCHIVER_RECORDS_COUNT_MIRRORS": "true"}
    with KibanaStandIn() as site:
        result = run_cli("setup", "--url", server.url, "--index-prefix", prefix, "--kibana-url", site.url, env=env)
    assert result.status == 0, result.stderr
    archive = Archive(server, prefix, tmp_path, new=[ROUTED, CONDOR_C, LOCAL])
    shown = archive.saved_panels("\n".join(map(json.dumps, site.objects["default"].values())), prefix)
    assert shown("Left out of the totals") == [[1, 10]]  # the mirrors are not


@pytest.mark.parametrize("age", ["old", "new"])
def test_a_story_follows_the_model(server, prefix, tmp_path, age):
    vacated = {"ExitReason": "died on signal 15", "ProjectName": "genomes", "AcctGroup": "biology"}
    held = {"EpochWriteDate": T0 + 200, "LastVacateTime": T0 + 200, "VacateReasonCode": 34, "VacateReason": "over"}
    held |= {"JobStatus": 2, "CompletionDate": None, "NumShadowStarts": 1}
    released = {"LastHoldReasonCode": 34, "LastHoldReasonSubCode": 102, "LastJobStatus": 2, "RemoveReason": "by user x"}
    ads = [ad(901, start=T0 + 300, **vacated), ad(902, Owner="lou", JobUniverse=12, ExitCode=3)]
    ads += [ad(903, Owner="rem", JobStatus=3, **released), ad(904, ExitCode=7, JobSuccessExitCode=7)]
    (epochs := tmp_path / "epochs").write_text(f"{ad(901, **held).text}*** EPOCH ClusterId=901 ProcId=0\n")
    names = ("whole-node-ce-job", "parallel-four-nodes", "cpu-time-wrapped-64-bit")
    files = [history(tmp_path, *ads), epochs, *(CASES / f"{name}.hist" for name in names)]
    archive = Archive(server, prefix, tmp_path, **{age: files})
    ids = [re.search(r'GlobalJobId = "(.*)"', file.read_text())[1] for file in files[2:]]
    whole, parallel, wrapped = (archive.json("job", each)["job"] for each in ids)
    assert (whole["cores"], whole["core_hours"], whole["cpu_efficiency_percent"]) == (64, 640, pytest.approx(90))
    assert (parallel["cores"], parallel["resources"]["cpus"]) == (32, {"requested": 8, "used": pytest.approx(7.2)})
    assert (wrapped["cpu_efficiency_percent"], wrapped["flags"]) == (None, ["invalid"])
    assert re.search(r"Set aside +Remote\w+Cpu = 1", archive.text("job", ids[2]))
    story, text = archive.json("job", "901.0")["job"], archive.text("job", "901.0")
    assert (story["project"], story["group"], story["end"]["reason"]) == ("genomes", "biology", "exited with code 0")
    assert [(each["outcome"], each["reason"]["text"]) for each in story["attempts"]] == [("Held", "over")]
    assert ("signal" in text, "genomes" in text) == (False, True)
    assert archive.json("job", "904.0")["job"]["end"]["meaning"] == "success"
    assert archive.json("advise", "--user", "rem")["steps"][0]["lower_bounds"] == {}
    assert archive.json("job", "--user", "rem")["summary"]["causes"][0]["meaning"] == "by user x"
    failures = archive.text("job", "--user", "lou", "--failed")
    assert re.search(r"of which 1 failed.*with no slot.*exit 3.*ap1#902\.0", failures, re.DOTALL)
    # The wrapped job has no part in it. Three made-up jobs used half a core.
    held_hours = 640 + 32 + 0.5
    assert archive.panels("efficiency")["cpu-efficiency"] == [[pytest.approx(100 * (0.9 * 672 + 0.25) / held_hours)]]


def test_a_promoted_attribute_may_have_the_name_of_a_field(server, prefix, tmp_path):
    own = {"Project": 7, "Cores": "many", "Group": True, "GpuHr": "none", "UsedCpus": "all", "RequestedDiskGB": "x"}
    types = {int: "long", str: "keyword", bool: "boolean"}
    settings = "[records.promote]\n" + "".join(f'{name} = "{types[type(value)]}"\n' for name, value in own.items())
    archive = Archive(server, prefix, tmp_path, new=[history(tmp_path, ad(1, Cmd="a", **own))], settings=settings)
    assert re.search(r"Project +7\n", archive.text("job", "1.0"))
    assert "request_memory" in archive.text("advise", "--user", "ann", "--min-jobs", 1)
    assert "records.promote gives GpuHr" in archive.text("report", "efficiency", *ALWAYS)
    assert archive.panels("jobs")["core-hours"] == [[pytest.approx(1 / 6)]]


@pytest.mark.parametrize("age", ["old", "new"])
def test_a_routed_job_counts_only_if_its_last_run_was_here(server, prefix, tmp_path, age):
    routed = {"RoutedToJobId": "9.0", "LastRemoteHost": "slot1@here"}
    ads = [
        ad(1, Owner="checkpointed", **routed, Managed="ScheddDone", CommittedTime=10),
        ad(2, Owner="removed", **routed, Managed="Schedd", ShadowBday=T0, JobStatus=3),
        ad(3, Owner="returned", **routed, Managed="Schedd", CommittedTime=0, JobStatus=3),
    ]
    archive = Archive(server, prefix, tmp_path, **{age: [history(tmp_path, *ads)]})
    counted = [
        archive.json("job", "--user", user)["summary"]["jobs"] for user in ("checkpointed", "removed", "returned")
    ]
    assert counted == [0, 0, 1]
