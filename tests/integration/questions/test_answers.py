"""The answering commands on made-up jobs and snapshots, on both servers."""

import gzip
import json
import random
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from archiver.classad.model import AdKind, RawAd
from archiver.classad.values import to_old_syntax
from archiver.cli import app
from archiver.config import Config
from archiver.core.errors import ClosedIndexError, UsageError
from archiver.ingest.conversion import Converter
from archiver.ingest.pipeline import Pipeline
from archiver.ingest.sources.batch import Batch
from archiver.records.document import snapshot_document
from archiver.records.kinds import KINDS
from archiver.state import State
from archiver.store.archive import Archive as StoredArchive
from archiver.store.client import Client
from archiver.store.query import terms
from archiver.store.searches import documents
from archiver.store.templates import install_templates
from tests.lab import run_cli
from tests.lab.support import CHECKOUT

T0 = 1_700_000_000
HOSTILE = 'x" OR * [red]\x1b[2J $(y)\\'
NO_WARNINGS = {"closed_indices": [], "missing_indices": [], "older_documents": 0, "warnings": []}
SCAN_JOBS = 1100  # more than a page


def ad(cluster, proc=0, schedd="ap1", role=AdKind.HISTORY, start=T0 + 100, seconds=600, **attributes):
    attributes = {
        "GlobalJobId": f"{schedd}#{cluster}.{proc}#{T0}",
        "ClusterId": cluster,
        "ProcId": proc,
        "Owner": "ann",
        "JobStatus": 4,
        "ExitCode": 0,
        "QDate": T0,
        "JobStartDate": start,
        "JobCurrentStartDate": start,
        "CompletionDate": start + seconds,
        "RemoteWallClockTime": seconds,
        "RemoteUserCpu": seconds / 2,
        "RequestMemory": 4000,
        "RequestCpus": 1,
        "ResidentSetSize_RAW": 900 * 1024,
        "DiskUsage_RAW": 1024,
        **attributes,
    }
    lines = (f"{name} = {to_old_syntax(value)}\n" for name, value in attributes.items() if value is not None)
    return RawAd("".join(lines), "test", role=role)


def scan_job(number):
    """Site C fails half of its jobs, and one host of site A all of its own."""
    site, host = "ABC"[number % 3], number % 33
    code = 127 if host == 0 else 1 if site == "C" and number % 2 else 0
    where = {"MATCH_GLIDEIN_Site": site, "LastRemoteHost": f"slot1@wn{host}", "MachineAttrMicroarch0": f"v{number % 2}"}
    return ad(1, number, seconds=600 + 600 * (number % 2), JobBatchName="scan", ExitCode=code, **where)


def dag_job(cluster, parent, node, top=10, **attributes):
    batch = {"JobBatchName": f"top.dag+{top}", "JobBatchId": f"{top}.0", "Owner": "dee"}
    return ad(cluster, DAGManJobId=parent, DAGNodeName=node, **batch | attributes)


def all_ads():
    manager = {"JobUniverse": 7, "Cmd": "condor_dagman"}
    evicted = {"role": AdKind.ATTEMPT, "JobStatus": 2, "CompletionDate": None, "NumShadowStarts": 1, "Owner": "bob"}
    evicted |= {"EpochWriteDate": T0 + 200, "LastVacateTime": T0 + 200, "VacateReasonCode": 1013}
    held = {"LastHoldReason": "over", "LastHoldReasonCode": 34, "LastHoldReasonSubCode": 102, "NumShadowStarts": 2}
    return [
        *map(scan_job, range(SCAN_JOBS)),
        ad(2, **evicted),
        ad(2, start=T0 + 300, Owner="bob", JobStartDate=T0 + 100, ExitBySignal=True, ExitSignal=11, **held),
        ad(2, schedd="ap2", Owner="bob"),
        ad(3, **evicted),
        RawAd(f'GlobalJobId = "bare#4.0#{T0}"\n', "test", role=AdKind.HISTORY),
        *(ad(5, proc, Owner=HOSTILE, JobBatchName=HOSTILE, Cmd=HOSTILE, ExitCode=int(proc == 0)) for proc in range(21)),
        dag_job(10, None, None, **manager),
        dag_job(11, 10, "split"),
        dag_job(12, 10, "inner", ExitCode=1, **manager),
        dag_job(13, 12, "deep", JobBatchId="mine", **manager),
        dag_job(14, 13, "fit_1", JobBatchId="mine"),
        dag_job(16, 15, "fit_2"),  # its DAGMan still runs
        dag_job(21, 20, "split", top=20),
        ad(30, pegasus_wf_uuid="u-1", pegasus_wf_name="peg", **manager),
        ad(31, pegasus_wf_uuid="u-1", pegasus_wf_name="peg", pegasus_wf_xformation="add", DAGManJobId=30),
    ]


def snapshots():
    ann, bob = ({"ScheddName": "ap1", "UserName": name, "Task": "scan"} for name in ("ann", "bob"))
    closing = {"Level": "pass", "SourcesAnswered": 1, "Interval": 180}
    error = {"ScheddName": "ap1", "ClusterId": 2, "ProcId": 0, "ReasonClass": "lost_contact"}
    rows = [
        ("events", T0 + 200, error | {"Message": "Reconnect FAILED"}),
        ("events", T0 - 9999, error | {"Message": "of an older job with this number"}),
        ("queue", T0, closing | {"Missing": ["ap2"]}),
        ("queue", T0, {"Level": "group", **ann, "Idle": 30}),
        ("queue", T0, {"Level": "request", **ann, "Idle": 30, "IdleCores": 30, "Site": ["A"], "DESIRED_Sites": ["A"]}),
        ("queue", T0, {"Level": "group", **bob, "Site": "A", "Running": 90, "RunningCores": 90}),
        ("queue", T0, {"Level": "group", **ann, "Site": "A", "Running": 10, "RunningCores": 10}),
        ("queue", T0, {"Level": "group", "UserName": "(other)", "Task": "(other)", "Idle": 7}),
        ("slots", T0, closing),
        ("slots", T0, {"Level": "site", "Site": "A", "Pilots": 1, "Cores": 100, "ClaimedCores": 100}),
        ("slots", T0, {"Level": "size", "Site": "A", "Cpus": 100, "Memory": 1e5}),
        ("schedds", T0, {"Level": "schedd", "ScheddName": "ap2", "Answered": False, "Error": "it timed out"}),
        ("factories", T0, {"Level": "entry", "Site": "A", "EntryStatus": "held at limit", "HeldPilots": 50}),
        *((kind, T0 + 180, closing) for kind in ("queue", "slots")),
        ("queue", T0 + 180, {"Level": "hold", **ann, "Held": 30, "HoldReasonCode": 13, "HoldReason": HOSTILE}),
        ("queue", T0 + 360, {"Level": "hold", **ann, "Held": 99}),  # of a pass that is not yet whole
        ("queue", 4_000_000_000, closing),  # written under a wrong clock
    ]
    return [
        snapshot_document(kind, str(number), at, KINDS[kind].model(**row))
        for number, (kind, at, row) in enumerate(rows)
    ]


class Archive:
    def __init__(self, server, prefix, directory, ads, rows=(), /, **settings):
        self.options = ["--url", server.url, "--index-prefix", prefix]
        config = Config(url=[server.url], index_prefix=prefix, retention={"snapshots": 0}, **settings)
        install_templates(client := Client(config), config)
        counts = Pipeline(Converter(config), client, State(directory)).archive("test", Batch(ads, rows))
        assert counts.stored == len(ads) + len(rows)
        server.refresh(f"{prefix}-*")

    def text(self, *words, status=0):
        result = CliRunner().invoke(app, [*map(str, words), *self.options], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    def json(self, *words, status=0):
        return json.loads(self.text(*words, "--json", status=status))

    def counts(self, *words):
        """The jobs and the failures that `job` counts, once `report` is seen to count and list the same."""
        words = *words, "--since", T0
        summary = self.json("job", *words, "--limit", 50)["summary"]
        failures, finder = (self.json("report", name, *words)["dashboards"][0] for name in ("failures", "jobs"))
        rows = {panel["name"]: panel["rows"] for panel in failures["panels"] + finder["panels"]}
        assert (rows["finished-jobs"], rows["failed-jobs"]) == (
            [[summary["jobs"]]],
            [[summary["failed"], summary["jobs"]]],
        )
        if len(summary["latest"]) < 50:
            assert {row[1] for row in rows["newest-jobs"]} == {job["id"] for job in summary["latest"]}
        return summary["jobs"], summary["failed"]


@pytest.fixture(scope="module")
def archive(each_server, make_prefix, tmp_path_factory):
    return Archive(each_server, make_prefix(), tmp_path_factory.mktemp("state"), all_ads(), snapshots())


@pytest.fixture(autouse=True)
def in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_id_of_several_schedds_lists_choices_that_can_be_typed(archive):
    for typed in ("2.0", "2"):
        choices = archive.json("job", typed)["choices"]
        assert [archive.json("job", choice["id"])["job"]["schedd"] for choice in choices] == ["ap1", "ap2"]
    assert "ap2#2.0" in archive.text("job", "2.0")
    with pytest.raises(UsageError, match="several match"):
        archive.text("job", "2.0", "--long")


def test_a_story_has_attempts_meanings_and_shadow_errors(archive):
    story = archive.json("job", "2.0", "--schedd", "ap1")["job"]
    assert (story["wait_seconds"], story["end"]["signal"]) == (100, 11)
    assert [(each["outcome"], each["run_seconds"]) for each in story["attempts"]] == [("Evicted", 100)]
    assert [error["message"] for error in story["shadow_errors"]] == ["Reconnect FAILED"]
    assert story["resources"]["memory_mb"] == {"requested": 4000, "used": 900}
    text = archive.text("job", "ap1#2.0")
    for phrase in ("segmentation fault", "more memory than it requested", "pilot shut down", "Reconnect FAILED"):
        assert phrase in text


def test_a_story_compares_the_job_with_its_task(archive):
    others = archive.json("job", "1.0")["job"]["comparison"]
    assert [others[name] for name in ("jobs", "same_cause", "on_host", "failed_on_host")] == [SCAN_JOBS - 1, 33, 33, 33]
    assert others["run_seconds"]["p95"] == pytest.approx(1200)
    assert others["cpu_efficiency_percent"] == {"job": 50, "median": 50, "p95": 50}
    assert "this job ran on, 33 of the task's 33 runs failed" in archive.text("job", "1.0")


def test_a_job_with_only_attempts_or_only_an_id_has_a_story(archive):
    assert "no end in the archive yet" in archive.text("job", "3.0")
    assert "the ad does not say" in archive.text("job", f"bare#4.0#{T0}")


def test_many_jobs_are_grouped_and_the_bad_site_and_host_are_named(archive):
    summary = archive.json("job", "--user", "ann", "--task", "scan", "--failed", "--limit", 0)["summary"]
    assert [(cause["cause"], cause["jobs"]) for cause in summary["causes"]] == [("exit 1", 183), ("exit 127", 34)]
    assert [(site["site"], site["failed"]) for site in summary["sites"]] == [("C", 183), ("A", 34), ("B", 0)]
    assert {(each["site"], each["host"]) for each in summary["suspects"]} == {("C", None), ("A", "wn0")}
    assert (summary["jobs"], len(summary["latest"])) == (SCAN_JOBS, 217)
    assert "Host wn0 fails far more" in archive.text("job", "1")
    assert archive.json("job", "1", "--since", T0 + 701)["summary"]["jobs"] == SCAN_JOBS / 2


def test_a_black_hole_is_found_among_many_tasks_and_hosts_in_as_few_searches(server, proxy, make_prefix, tmp_path):
    def searches_for(jobs):
        chance, prefix = random.Random(jobs), make_prefix()

        def job(number):
            host = chance.randrange(1, 400) if number >= 30 else 0
            task = chance.randrange(jobs // 6) if host else number
            where = {"MATCH_GLIDEIN_Site": "AB"[host % 2], "LastRemoteHost": f"slot1@wn{host}"}
            return ad(1, number, JobBatchName=f"t{task}", ExitCode=int(not host or chance.random() < 0.15), **where)

        Archive(server, prefix, tmp_path / prefix, [job(number) for number in range(jobs)])
        before = len(proxy.requests)
        found = run_cli("job", "--failed", "--user", "ann", "--json", "--url", proxy.url, "--index-prefix", prefix)
        assert [each["host"] for each in found.json()["summary"]["suspects"]] == ["wn0"]
        return len(proxy.requests) - before

    assert searches_for(4000) == searches_for(400)


def suspects_among(server, prefix, tmp_path, runs):
    """Each run is a task, a site, a host and an exit code."""
    ads = [
        ad(1, number, JobBatchName=task, MATCH_GLIDEIN_Site=site, ExitCode=code, LastRemoteHost=host and f"slot@{host}")
        for number, (task, site, host, code) in enumerate(runs)
    ]
    found = Archive(server, prefix, tmp_path, ads).json("job", "--failed", "--user", "ann")["summary"]["suspects"]
    return [(each["site"], each["host"], each["failed"], each["jobs"], each["compared_with"]) for each in found]


def test_a_site_that_ruins_only_small_tasks_on_ever_new_hosts_is_named(each_server, make_prefix, tmp_path):
    runs = [(f"large{number % 300}", "A", "wn", 0) for number in range(900)]
    for number in range(20):
        runs += [(f"small{number}", "A", "wn", 0), (f"small{number}", "B", f"pod{number}", 1)]
    assert suspects_among(each_server, make_prefix(), tmp_path, runs) == [("B", None, 20, 20, "sites")]


def test_jobs_with_no_host_are_not_a_sites_other_hosts(server, make_prefix, tmp_path):
    runs = [("t", "A", "wn", 1), ("t", "A", None, 0)] * 20
    assert suspects_among(server, make_prefix(), tmp_path, runs) == []


def test_every_page_is_read(archive):
    assert len({job["id"] for job in archive.json("job", "1", "--limit", 0)["summary"]["latest"]}) == SCAN_JOBS
    assert archive.text("job", "1", "--long").count("\n*** ") == SCAN_JOBS
    assert archive.json("trace", "scan")["summary"]["most_running"] == SCAN_JOBS


def test_users_text_is_data_in_queries_and_text_in_answers(archive):
    for words in (("job", "--user", HOSTILE), ("job", "5.0"), ("trace", HOSTILE), ("why", "--user", "ann")):
        text = archive.text(*words, *(["--limit", 1] if "job" in words else []))
        assert "\x1b" not in text
        assert "21 jobs" in text or "[red]\\x1b[2J" in text
    (written,) = Path().iterdir()
    assert HOSTILE in {event["name"] for event in json.loads(written.read_text())["traceEvents"]}
    advice = archive.text("advise", "--task", HOSTILE)
    assert "request_cpus = 1" in advice
    assert not set("\x1b$\\") & set(advice)


@pytest.mark.parametrize("name", ["*", "an?", "ann OR bob", "\udcff"])
def test_no_match_is_said_plainly(archive, name):
    for command in ("job", "advise"):
        assert archive.text(command, "--user", name).startswith("No job")
    assert archive.text("trace", name).startswith("No run")
    assert archive.text("why", "--site", name).startswith("Nothing in the snapshot")
    nothing = {"job": None, "summary": None, "choices": [], "queue": None, "queued": []}
    nothing |= {"queued_totals": {}, "unmaterialized": [], "pool_asked": False, "pool_problems": []}
    assert archive.json("job", "--task", name) == nothing | {"just_ended": False, "as_of": None} | NO_WARNINGS
    assert archive.text("job", "--task", name, "--long") == ""
    assert list(Path().iterdir()) == []


def test_an_archive_without_jobs_or_snapshots_gives_empty_answers(each_server, prefix, tmp_path):
    empty = Archive(each_server, prefix, tmp_path, [])
    each_server.request("PUT", f"/{prefix}-health-undated")
    assert empty.json("job", "1.0")["job"] is None
    assert empty.json("trace", "1")["run"] is None
    assert empty.json("advise", "--user", "ann")["steps"] == []
    assert "no snapshot" in empty.text("why", "--user", "ann")


@pytest.mark.parametrize(
    ("typed", "run", "steps"),
    [
        *(
            (typed, "ap1#10", {"split": 1, "fit": 2})
            for typed in ("10", "10.0", "ap1#10", f"ap1#10.0#{T0}", "top.dag+10")
        ),
        ("12", "ap1#12", {"fit": 1}),
        ("20", "ap1#20", {"split": 1}),
        *((typed, "u-1", {"add": 1}) for typed in ("u-1", "peg", "30")),
    ],
)
def test_a_run_is_found_with_the_dags_nested_in_it(archive, typed, run, steps):
    answer = archive.json("trace", typed)
    assert (answer["run"]["id"], {step["step"]: step["jobs"] for step in answer["summary"]["steps"]}) == (run, steps)


def test_a_name_of_several_runs_lists_them(archive):
    assert [choice["id"] for choice in archive.json("trace", "top.dag")["choices"]] == ["ap1#10", "ap1#20"]


def test_a_pfw_file_has_an_event_a_line_and_names_its_hosts(archive):
    archive.text("trace", "scan", "-o", "scan.pfw.gz")
    first, *lines, last = gzip.decompress(Path("scan.pfw.gz").read_bytes()).decode().splitlines()
    events = [json.loads(line) for line in lines]
    hosts = {event["args"]["value"]: event["args"]["name"] for event in events if event["name"] == "HH"}
    runs = [event for event in events if event["cat"] == "run"]
    assert (first, last, len(runs), runs[0]["ts"]) == ("[", "]", SCAN_JOBS, (T0 + 100) * 10**6)
    assert all(hosts[event["args"]["hhash"]] == event["args"]["host"] for event in runs)
    assert len({(event["pid"], event["id"]) for event in events}) == len(events)


def test_advice_by_step_with_run_time_by_node_type(archive):
    (step,) = archive.json("advise", "--task", "scan")["steps"]
    assert (step["memory_mb"]["request"], step["memory_mb"]["saving"], step["successes"]) == (1200, 0.7, 883)
    assert {node["node_type"]: node["run_seconds"]["median"] for node in step["node_types"]} == {"v0": 600, "v1": 1200}
    text = archive.text("advise", "--task", "top.dag")
    assert "# top.dag, step split: 2 jobs\n# Too few jobs" in text
    assert "Left out of the totals: 3 jobs" in text


def test_why_at_a_past_time(archive):
    answer = archive.json("why", "--user", "ann", "--at", T0 + 179)
    full, factory = answer["reasons"]
    assert (full["reason"], full["jobs"], factory["reason"]) == ("sites_full", 30, "factory_held")
    assert (full["figures"]["own_cores"], full["figures"]["users"]) == (
        10,
        [{"user": "bob", "cores": 90, "priority": None}, {"user": "ann", "cores": 10, "priority": None}],
    )
    assert not answer["snapshot"]["stale"]
    text = archive.text("why", "--task", "scan", "--at", T0)
    for phrase in ("ap2 did not answer", "it timed out", "7 waiting jobs", "100 of 100 cores", "50 pilots held"):
        assert phrase in text
    assert [user["user"] for user in archive.json("why", "--site", "A", "--at", T0)["sites"][0]["users"]] == [
        "bob",
        "ann",
    ]
    assert archive.json("why", "--user", "ann", "--at", T0 - 1)["snapshot"] is None


def test_why_now_takes_the_last_whole_pass_and_calls_it_stale(archive):
    answer = archive.json("why", "--user", "ann")
    assert [(reason["reason"], reason["jobs"]) for reason in answer["reasons"]] == [("held", 30)]
    assert "stale" in answer["caveats"][0]


def test_a_pseudonymised_user_and_task_are_found_by_their_true_names(server, prefix, tmp_path):
    crab = ad(1, Owner="cms1", CRAB_UserHN="alice", CRAB_Workflow="231114_220000:alice_crab_z")
    archive = Archive(server, prefix, tmp_path, [crab], privacy={"pseudonymise": ["@people"], "key": "k"})
    Path("config.toml").write_text('[privacy]\npseudonymise = ["@people"]\nkey = "k"\n')
    for words in (("--user", "alice"), ("--user", "cms1"), ("--task", "alice_crab_z")):
        (job,) = archive.json("job", *words, "--config", "config.toml")["summary"]["latest"]
        assert job["user"].startswith("anon-")
        assert archive.counts(*words, "--config", "config.toml") == (1, 0)


@pytest.mark.parametrize(
    ("words", "counts"),
    [
        (["--task", "top.dag"], (4, 0)),
        (["--task", "ap1#10"], (1, 0)),
        (["--task", "u-1"], (1, 0)),
        (["--user", "bob", "--user", "dee"], (6, 1)),
        (["--user", "bob", "--schedd", "ap2"], (1, 0)),
        (["--site", "C"], (366, 183)),
    ],
)
def test_job_and_report_select_and_count_the_same_jobs(archive, words, counts):
    assert archive.counts(*words) == counts


def test_dagman_jobs_are_listed_and_counted_apart(archive):
    summary = archive.json("job", "--task", "top.dag")["summary"]
    assert (summary["left_out"][0]["jobs"], summary["left_out"][0]["failed"], len(summary["latest"])) == (3, 1, 7)
    text = archive.text("job", "--task", "top.dag", "--failed")
    assert "3 jobs with 0.5 core hours, of which 1 failed. DAGMan" in text
    assert f"ap1#12.0#{T0}" in text


DECEMBER = 1_701_388_800  # the first second of the month after T0's


def archive_with_closed_indices(server, prefix, directory, /, **settings):
    """November's jobs and the only week of queue snapshots are closed. December has one job."""
    ads = [ad(1, JobBatchName="scan"), ad(2, start=DECEMBER, JobBatchName="scan")]
    archive = Archive(server, prefix, directory, ads, snapshots(), **settings)
    for index in ("jobs-2023.11", "queue-2023.11.19"):
        server.request("POST", f"/{prefix}-{index}/_close")
    return archive


def check_that_answers_name_closed_indices(archive, prefix):
    jobs, queue = f"{prefix}-jobs-2023.11", f"{prefix}-queue-2023.11.19"
    for words, closed in [
        (["job", "1.0"], jobs),
        (["job", "2.0"], jobs),
        (["job", "--task", "scan", "--since", DECEMBER - 1], jobs),
        (["advise", "--task", "scan"], jobs),
        (["report", "failures", "--since", T0], jobs),
        (["report", "idle", "--until", T0 + 999], queue),
        (["why", "--user", "ann"], queue),
    ]:
        answer = archive.json(*words, status=3)
        (warning,) = answer["warnings"]
        assert (answer["closed_indices"], f"POST /{closed}/_open" in warning) == ([closed], True), words
        assert archive.text(*words, status=3).splitlines()[-1] == ("# " if "advise" in words else "") + warning
    with pytest.raises(ClosedIndexError, match=jobs):
        archive.text("trace", "scan")
    assert archive.json("trace", "scan", "--since", DECEMBER)["summary"]["jobs"] == 1
    ads = CliRunner().invoke(app, ["job", "--task", "scan", "--long", *archive.options])
    assert (ads.exit_code, ads.stderr.count(f"closed index {jobs}")) == (3, 1)
    archive.text("report", "failures", "--since", T0, "--html", "page.html", status=3)
    assert f'<p class="warning">This answer leaves out the closed index {jobs}.' in Path("page.html").read_text()
    for words in (
        ["job", "--since", DECEMBER],
        ["job", "--until", "2023-11-01"],
        ["report", "--since", DECEMBER],
        ["why", "--user", "ann", "--at", "2023-11-12T23:59:59"],
    ):
        assert archive.json(*words).items() >= NO_WARNINGS.items(), words


def test_every_answer_names_the_closed_indices_of_its_time_range(each_server, prefix, tmp_path):
    archive = archive_with_closed_indices(each_server, prefix, tmp_path)
    check_that_answers_name_closed_indices(archive, prefix)
    each_server.request("POST", f"/{prefix}-jobs-2023.11/_open")
    answer = archive.json("job", "--task", "scan")
    assert (answer["summary"]["jobs"], answer["warnings"]) == (2, [])


@pytest.mark.parametrize("status", [403, 404])
def test_no_answer_is_given_where_a_proxy_hides_whether_an_index_is_closed(server, proxy, prefix, tmp_path, status):
    Archive(server, prefix, tmp_path, [ad(1)])
    proxy.answer(status, "<html>", match="/_resolve")
    result = run_cli("job", "1.0", "--json", "--url", proxy.url, "--index-prefix", prefix)
    assert (result.status, result.stdout, "let any proxy pass /_resolve/index" in result.stderr) == (1, "", True)


def test_the_read_role_is_enough_to_see_closed_indices(secure_elasticsearch, prefix, tmp_path):
    secure = secure_elasticsearch
    admin = {"ca_file": secure.ca_file, "username": secure.admin.user, "password": secure.admin.password}
    archive = archive_with_closed_indices(secure, prefix, tmp_path, server=admin)
    role = re.search(r"### To read.*?```json(.*?)```", (CHECKOUT / "docs/security.md").read_text(), re.DOTALL)[1]
    user, password = secure.add_user(f"reader-{prefix}", json.loads(role.replace("condor-", f"{prefix}-")))
    Path("config.toml").write_text(
        f'[server]\nca_file = "{secure.ca_file}"\nusername = "{user}"\npassword = "{password}"'
    )
    archive.options += ["--config", "config.toml"]
    check_that_answers_name_closed_indices(archive, prefix)


def test_a_query_may_have_more_terms_than_one_clause_allows(each_server, archive):
    stored = StoredArchive.open(Config(url=[each_server.url], index_prefix=archive.options[3]))
    ids = [f"ap1#1.{proc}#{T0}" for proc in reversed(range(70_000))] + [f"ap2#2.0#{T0}"]
    assert len(list(documents(stored, "jobs", terms("GlobalJobId", ids), _source=False))) == SCAN_JOBS + 1


def test_a_trace_that_cannot_be_written_says_so(archive):
    with pytest.raises(UsageError, match=r"cannot write absent/t\.json: No such file"):
        archive.text("trace", "10", "-o", "absent/t.json")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["job"], "no job is selected"),
        (["job", "9" * 30], "is not a job's id"),
        (["trace", "1", "-o", "-"], "Give --output FILE"),
        (["job", "--since", "1d", "--until", "2d"], "--since is not before --until"),
        (["why", "--user", ""], "--user is empty"),
        (["advise"], "Give --user or --task"),
    ],
)
def test_wrong_usage(archive, words, complaint):
    with pytest.raises(UsageError, match=complaint):
        archive.text(*words)
