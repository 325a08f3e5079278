"""Commands and saved objects agree on every kind of job, whichever release stored it."""

import json
import re

import pytest
from typer.testing import CliRunner

from archiver.cli import app
from archiver.config import Config
from archiver.dashboards.kibana.client import Product
from archiver.dashboards.kibana.saved_objects import ndjson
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
# The files that the first release stores, those that this one does, and the documents of the first.
AGES = {"new": ([], [ROUTED, CONDOR_C, LOCAL], 0), "old": ([ROUTED, CONDOR_C, LOCAL], [], 5)}
AGES["mixed"] = ([ROUTED], [CONDOR_C, LOCAL], 2)


class Archive:
    def __init__(self, server, prefix, directory, old=(), new=(), settings=""):
        self.server, self.prefix, self.config = server, prefix, directory / "config.toml"
        self.options = ["--url", server.url, "--index-prefix", prefix, "--config", self.config]
        self.config.write_text(settings)
        for run, files in ((run_release, old), (run_cli, new)):
            if files:
                result = run("backfill", *files, *self.options, "--state-dir", directory / "state")
                assert result.status == 0, result.stderr
        server.refresh(f"{prefix}-*")

    def text(self, *words):
        result = CliRunner().invoke(app, list(map(str, [*words, *self.options])), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, *words):
        return json.loads(self.text(*words, "--json"))

    def panels(self, name, *words):
        (dashboard,) = self.json("report", name, *ALWAYS, *words)["dashboards"]
        return {panel["name"]: panel["rows"] for panel in dashboard["panels"]}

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
    old, new, older = AGES[request.param]
    archive = Archive(each_server, make_prefix(), tmp_path_factory.mktemp("totals"), old, new)
    archive.older = older
    return archive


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


def test_every_answer_says_what_it_left_out_and_what_needs_reprocess(aged, tmp_path):
    aged.config.write_text("")
    aged.text("report", "jobs", *ALWAYS, "--html", tmp_path / "page.html")
    questions = [["job", "--user", "ann"], ["job", "6.0"], ["advise", "--user", "ann"], ["report", "jobs", *ALWAYS]]
    questions.append(["trace", "run.sh", "-o", tmp_path / "trace.json"])
    for text in ((tmp_path / "page.html").read_text(), *(aged.text(*words) for words in questions)):
        assert "Left out of the totals: 1 job with 10 core hours." in text
        assert "Left out of the totals: 2 jobs with 9 core hours." in text
        warned = re.findall(r"rests on (\d+) documents of an older schema.*condor-archiver reprocess", text)
        assert warned == ([str(aged.older)] if aged.older else [])
    assert {aged.json(*words)["older_documents"] for words in questions} == {aged.older}
    assert ("older schema are not in “GPU hours”" in aged.text("report", "efficiency", *ALWAYS)) == bool(aged.older)
    assert re.search(r"Mirror +it repeats .*totals leave it out", aged.text("job", "5.0"))
    assert aged.json("advise", "--user", "ann", "--min-jobs", 1)["steps"][0]["cpus"]["largest_seen"] == pytest.approx(
        7.2
    )


@pytest.mark.parametrize(("count_mirrors", "jobs", "hours"), [(False, 2, 9), (True, 4, 18)])
def test_the_saved_objects_count_the_same_jobs(aged, count_mirrors, jobs, hours):
    aged.text("setup")  # which imports them, after it has given older indices the new fields
    for product in Product:
        shown = aged.saved_panels(ndjson(product, Config(records={"count_mirrors": count_mirrors})).decode())
        assert shown("Core hours") == [[hours]]
        assert [sum(column) for column in zip(*shown("Left out of the totals"), strict=True)] == [5 - jobs, 28 - hours]
        assert shown("Jobs that need reprocess") == [[aged.older]]
        if product is Product.KIBANA or not aged.older:
            assert shown("CPU efficiency (%)") == [[pytest.approx(90)]]


def test_setup_gives_kibana_the_sites_setting(server, prefix, tmp_path):
    env = {"CONDOR_ARCHIVER_STATE_DIR": tmp_path, "CONDOR_ARCHIVER_RECORDS_COUNT_MIRRORS": "true"}
    with KibanaStandIn() as site:
        result = run_cli("setup", "--url", server.url, "--index-prefix", prefix, "--kibana-url", site.url, env=env)
    assert result.status == 0, result.stderr
    archive = Archive(server, prefix, tmp_path, new=[ROUTED, CONDOR_C, LOCAL])
    shown = archive.saved_panels("\n".join(map(json.dumps, site.objects["default"].values())), prefix)
    assert shown("Core hours") == [[18]]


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
    # The wrapped job has no part in it. Three made-up jobs used half a core. Schema 1 gave the others 10 and 8 hours.
    held_hours = {"new": 640 + 32, "old": 10 + 8}[age] + 0.5
    assert archive.panels("efficiency")["cpu-efficiency"] == [[pytest.approx(100 * (0.9 * 672 + 0.25) / held_hours)]]


def test_a_promoted_attribute_may_have_the_name_of_a_field(server, prefix, tmp_path):
    own = {"Project": 7, "Cores": "many", "Group": True, "GpuHr": "none", "UsedCpus": "all", "RequestedDiskGB": "x"}
    types = {int: "long", str: "keyword", bool: "boolean"}
    settings = "[records.promote]\n" + "".join(f'{name} = "{types[type(value)]}"\n' for name, value in own.items())
    archive = Archive(server, prefix, tmp_path, new=[history(tmp_path, ad(1, Cmd="a", **own))], settings=settings)
    assert re.search(r"Project +7\n", archive.text("job", "1.0"))
    assert "request_memory" in archive.text("advise", "--user", "ann", "--min-jobs", 1)
    assert "records.promote gives GpuHr" in archive.text("report", "efficiency", *ALWAYS)
    assert archive.panels("efficiency")["core-hours"] == [[pytest.approx(1 / 6)]]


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
