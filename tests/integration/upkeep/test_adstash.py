"""Importing an index that the real condor_adstash wrote."""

import pytest

from archiver.classad.model import AdKind
from archiver.ingest.sources.adstash import adstash_batches
from benchmarks import workload
from tests.lab import run_adstash, run_cli
from tests.lab.small_inputs import NOW, small_job, small_job_id, write_config, write_text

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
    result = run_adstash(opensearch.url, index, history_file=history)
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


@pytest.mark.parametrize(
    ("source", "role"),
    [
        ("schedd_history", AdKind.HISTORY),
        ("schedd_job_epoch_history", AdKind.ATTEMPT),
        ("startd_history", AdKind.ATTEMPT),
        ("schedd_transfer_epoch_history", AdKind.OTHER),
    ],
)
def test_its_metadata_tells_jobs_from_attempts_and_promotions_tell_types(source, role):
    document = {"GlobalJobId": "a", "cost": "2.5", "odd name\n": "x", "metadata": {"condor_adstash_source": source}}
    (batch,) = adstash_batches([{"_index": "old", "_id": "a#1", "_source": document}], {"Cost": "double"})
    (ad,) = batch.ads
    assert (ad.role, ad.origin, ad.text) == (role, "old/a#1", 'GlobalJobId = "a"\ncost = 2.5\n\'odd name_\' = "x"')
