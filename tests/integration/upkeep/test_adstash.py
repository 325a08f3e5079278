"""Importing what the real condor_adstash wrote, from the archive's cluster and from another."""

import json
import re
import sys

import pytest

from benchmarks import workload
from tests.imports import assert_same_figures, convert_file
from tests.lab import FaultProxy, condor_version, run_cli, run_old_adstash
from tests.lab.peer import rewritten_adstash_documents
from tests.lab.small_inputs import NOW, small_job, small_job_id, write_config, write_text
from tests.lab.support import CHECKOUT, output_of

ODD_LINES = rf"""CRAB_Retry = 2
CRAB_Id = "7"
JobExitCode = -1
WantDocker = true
Rank = TARGET.Mips
Requirements = {" && ".join(f"TARGET.Feature{number}" for number in range(30))}
DESIRED_Sites = "{",".join(f"T2_XX_Site{number}" for number in range(40))}"
DiskUsage = "plenty"
Iwd = "C:\temp\"quoted\""
Looks = "/Expr(1 + 1)/"
Batch = 4
Nothing = undefined
MyToken = strcat("hunter2", Missing)
ToE = [ Who = "itself"; When = 5 ]
NumVacatesByReason = [ Preempted = 2 ]"""
ODD, ATTEMPT = small_job_id(1), small_job_id(2) + "#3"


@pytest.fixture(scope="module")
def migration(opensearch, make_prefix, tmp_path_factory):
    directory, index = tmp_path_factory.mktemp("adstash"), make_prefix()
    attempt = small_job(2, JobStatus=2, CompletionDate=None, EpochWriteDate=NOW, NumShadowStarts=3)
    history = write_text(directory / "history", workload.history_text(40), small_job(1, lines=ODD_LINES), attempt)
    result = run_old_adstash(opensearch.url, index, history_file=history)
    assert opensearch.count(index) == 42, result
    return index, history


@pytest.fixture
def backfill(opensearch, prefix, tmp_path):
    def run(*args, tables=""):
        config = write_config(tmp_path, tables, url=opensearch.url, index_prefix=prefix)
        result = run_cli("backfill", *args, "--json", "--config", config)
        assert result.status == 0, result.stderr
        return result.json()

    return run


def test_case_and_types_are_restored(migration, backfill, opensearch, prefix):
    index, history = migration
    assert backfill("--from-adstash", index)["stored"] == 42
    assert opensearch.ids(f"{prefix}-attempts-*") == [ATTEMPT]
    jobs = opensearch.documents(f"{prefix}-jobs-*")
    direct = {job["GlobalJobId"]: job for job in run_cli("convert", history).json_lines()}
    for job_id in workload.job_ids(40):
        assert jobs[job_id].pop("flags") == ["adstash"]
        differing = {name for name, value in direct[job_id].items() if jobs[job_id].get(name) != value}
        # It leaves out some attributes, keeps only an expression's value, and makes text of what it does not know.
        assert differing <= {"ExecutableSize", "JobNotification", "expressions", "custom"}

    odd = jobs[ODD]
    for name in ("CRAB_Retry", "CRAB_Id", "JobExitCode", "WantDocker", "Iwd", "ToE", "NumVacatesByReason", "invalid"):
        assert (name, odd[name], type(odd[name])) == (name, direct[ODD][name], type(direct[ODD][name]))
    assert odd["custom"] == {"str": {"looks": "/Expr(1 + 1)/", "batch": "4"}}
    assert odd["expressions"].keys() == {"Rank", "Requirements"}
    assert odd["expressions"]["Rank"] == "TARGET.Mips"
    assert odd["expressions"]["Requirements"].startswith('truncated("TARGET.Feature0 && ')
    assert odd["DESIRED_Sites"] == direct[ODD]["DESIRED_Sites"][:20]


def test_an_import_never_doubles_or_replaces_a_job_and_gives_way_to_the_real_record(
    migration, backfill, opensearch, prefix, tmp_path
):
    def imported():
        return opensearch.ids(f"{prefix}-jobs-*", {"term": {"flags": "adstash"}})

    index, _ = migration
    backfill(workload.write_history(tmp_path / "first", 25))
    tally = backfill("--from-adstash", index)
    assert (tally["already_there"], imported()) == (25, sorted([*workload.job_ids(15, 25), ODD]))
    backfill(workload.write_history(tmp_path / "all", 40))
    assert backfill("--from-adstash", index)["stored"] == 0
    assert (imported(), opensearch.ids(f"{prefix}-jobs-*")) == ([ODD], sorted([*workload.job_ids(40), ODD]))


def test_privacy_rules_apply_to_an_import(migration, backfill, opensearch, prefix):
    backfill("--from-adstash", migration[0], tables='[privacy]\ndrop = ["Owner", "Rank", "Requirements"]')
    odd = opensearch.documents(f"{prefix}-jobs-*")[ODD]
    assert not {"Owner", "UserName", "expressions"} & odd.keys()


def test_the_rewritten_adstash_changes_no_figure(tmp_path):
    if condor_version() < (25, 14):
        pytest.skip("needs the condor_adstash of HTCondor 25.14")
    cases, generator = CHECKOUT / "tests/cases", [sys.executable, CHECKOUT / "benchmarks/make-varied-history"]
    jobs = "".join(output_of([*generator, "40", "--first", f"{n}3000", "--start", "1760000000"]) for n in range(1, 6))
    jobs += small_job(1, lines=ODD_LINES.replace('DiskUsage = "plenty"', 'JobBatchId = "12.0"'))
    jobs += (cases / "request-memory-grows-with-usage.hist").read_text()
    attempts = (cases / "epoch-evicted-after-checkpoint-exit-85.hist").read_text()
    files = '[ TransferUrl = "osdf:///a"; TransferSuccess = true ], [ TransferUrl = "osdf:///b" ]'
    transfer = f"ClusterId = 1\nProcId = 0\nEpochWriteDate = {NOW}\nInputPluginResultList = {{ {files} }}\n"
    documents = rewritten_adstash_documents(history=jobs, job_epoch_history=attempts, transfer_epoch_history=transfer)
    imported, skipped = convert_file(write_text(tmp_path / "documents", *(json.dumps(one) + "\n" for one in documents)))
    direct, _ = convert_file(write_text(tmp_path / "history", jobs, attempts))
    assert (len(direct) > 200, skipped) == (True, {"not_importable": 2})
    assert_same_figures(imported, direct)
    for name in ("ToE", "NumVacatesByReason", "JobBatchId", "DESIRED_Sites", "Iwd"):
        assert imported[ODD][name] == direct[ODD][name]


def fill(server, index, case):
    server.request("PUT", f"/{index}", {"mappings": {"dynamic": False}})
    for line in (CHECKOUT / "tests/cases" / case).read_text().splitlines():
        server.request("POST", f"/{index}/_doc", json.loads(line))
    server.refresh(index)


@pytest.fixture
def old(make_prefix):
    return make_prefix()


@pytest.fixture
def run_import(prefix, old, tmp_path):
    def run(archive, old_cluster, pattern=f"{old}-*", env=None):
        tables = f'[server]\nbearer_token = "of-the-archive"\n[old_cluster]\n{old_cluster}'
        config = write_config(tmp_path, tables, url=archive.url, index_prefix=prefix, workers=1, give_up_after=0.1)
        return run_cli("backfill", "--from-adstash", pattern, "--json", "--config", config, env=env)

    return run


@pytest.mark.parametrize("names", [("elasticsearch", "opensearch"), ("opensearch", "elasticsearch")])
def test_another_cluster_is_only_read_with_its_own_login_and_an_import_resumes(names, request, run_import, old, prefix):
    source, archive = map(request.getfixturevalue, names)
    fill(source, f"{old}-1", "adstash-25.14-documents.jsonl")
    fill(source, f"{old}-2", "spider-documents-in-monit.jsonl")
    with FaultProxy(source.url) as to_source, FaultProxy(archive.url) as to_archive:
        settings = f'url = "{to_source.url}"\nbearer_token = "of-the-old"'
        to_archive.answer(400, match=lambda sent: b"crab3@" in sent.body and sent.is_bulk)
        assert run_import(to_archive, settings).status == 1
        to_archive.clear()
        result = run_import(to_archive, settings)
    assert (result.status, result.json()["read"], result.json()["filtered_by_reason"]) == (0, 9, {"unfinished": 4})
    assert archive.count(f"{prefix}-jobs-*") == 3 + 5
    assert {sent.headers["authorization"] for sent in to_source.requests} == {"Bearer of-the-old"}
    assert {sent.headers["authorization"] for sent in to_archive.requests} == {"Bearer of-the-archive"}
    reading = r"GET /_resolve/.*|POST (/[^/]+)?/_m?search\b.*|DELETE /_search/scroll"
    assert [sent.path for sent in to_source.requests if not re.fullmatch(reading, f"{sent.method} {sent.path}")] == []


def test_a_filtered_alias_is_read_without_a_login_or_a_list_of_indices(server, proxy, run_import, old):
    fill(server, f"{old}-1", "spider-documents.jsonl")
    server.request("PUT", f"/{old}-1/_alias/{old}-few", {"filter": {"ids": {"values": server.ids(f"{old}-1")[:2]}}})
    proxy.answer(400, match="_resolve")
    result = run_import(server, f'url = "{proxy.url}"', f"{old}-few")
    assert (result.status, result.json()["read"]) == (0, 2)
    assert not any("authorization" in sent.headers for sent in proxy.requests)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda proxy: proxy.answer(401, match="/"), "old_cluster.username"),
        (lambda proxy: proxy.answer(403, match="/"), "[old_cluster]"),
        (lambda proxy: proxy.reset(match="/"), "old_cluster.url"),
        (lambda _: None, "is empty or does not exist"),
    ],
)
def test_an_error_names_the_old_cluster_and_no_password(server, proxy, run_import, fault, words):
    fault(proxy)
    result = run_import(server, "", env={"CONDOR_ARCHIVER_OLD_CLUSTER_URL": proxy.url.replace("//", "//ann:hunter2@")})
    error = result.stderr.splitlines()[-1]
    assert (result.status > 0, "the old cluster" in error, proxy.url in error, words in error) == (True,) * 4, error
    assert "hunter2" not in result.stdout + result.stderr


def test_another_cluster_has_its_own_authority_and_needs_only_the_right_to_read(
    secure_elasticsearch, server, run_import, old, tmp_path
):
    secure = secure_elasticsearch
    fill(secure, f"{old}-1", "spider-documents.jsonl")
    user, password = secure.add_user(old, {"indices": [{"names": [f"{old}-*"], "privileges": ["read"]}]})
    login = f'url = "{secure.url}"\nusername = "{user}"\npassword_file = "{write_text(tmp_path / "secret", password)}"'
    assert "old_cluster.ca_file" in run_import(server, login).stderr
    assert run_import(server, f'{login}\nca_file = "{secure.ca_file}"').json()["stored"] == 5
