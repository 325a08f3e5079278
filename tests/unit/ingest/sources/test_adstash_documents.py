"""Documents of condor_adstash and of the CMS spider, in files.

The spider's documents are what its converter, of January 2025, made of `spider-ads.long`.
"""

import json

import pytest

from archiver.classad.model import AdKind
from archiver.ingest.sources.adstash import AdRebuilder
from archiver.records.custom import all_custom
from archiver.records.jobs.attributes import JobAttributes
from tests.imports import assert_same_figures, convert_file
from tests.lab.small_inputs import NOW, small_job_id, write_text
from tests.lab.support import CHECKOUT

CASES = CHECKOUT / "tests/cases"
ADDED = {"RecordTime": NOW, "ScheddName": "ap.example.org", "StartdSlot": "UNKNOWN", "StartdName": "UNKNOWN"}
JOB = {"GlobalJobId": small_job_id(1), "JobStatus": 4, "CompletionDate": NOW, **ADDED}
REWRITTEN = JOB | {"@timestamp": NOW}
GPU = '\n    [\n        Id = "GPU-1a";\n        DeviceName = "A100";\n        Notes = "' + "x" * 300


@pytest.fixture
def imported(tmp_path):
    def convert(document):
        (body,) = convert_file(write_text(tmp_path / "documents", json.dumps(document)))[0].values()
        return body

    return convert


def test_the_rewritten_adstashs_jobs_keep_their_nested_ads():
    path = CASES / "adstash-25.14-documents.jsonl"
    jobs, _ = convert_file(path)
    assert [job["flags"] for job in jobs.values()] == [["adstash"]] * 3
    job = jobs["ap1@localhost#1041.1800#1790958400"]
    ticket = {"How": "OF_ITS_OWN_ACCORD", "Who": "itself", "When": 1791158400, "HowCode": 0, "ExitCode": 65}
    assert job["ToE"] == ticket | {"ExitBySignal": False}
    assert job["InputBytesByProtocol"] == {"Osdf": 1528, "Cedar": 148133, "Total": 149661}
    assert job["OutputFilesByProtocol"] == {"Cedar": 3, "Total": 3}
    holds = {}
    for source in map(json.loads, path.read_text().splitlines()):
        if counts := [count for name, count in source.items() if name.startswith("NumHoldsByReason.")]:
            holds[source["GlobalJobId"]] = sum(counts)
    assert holds
    assert {job_id: jobs[job_id]["HoldsByReason"]["Total"] for job_id in holds} == holds


@pytest.mark.parametrize("name", ["spider-documents.jsonl", "spider-documents-in-monit.jsonl"])
def test_the_spiders_jobs_get_the_same_figures_and_nothing_of_the_spiders_own(name):
    direct, _ = convert_file(CASES / "spider-ads.long")
    jobs, skipped = convert_file(CASES / name)
    assert (len(jobs), skipped) == (5, {"unfinished": 4})
    assert_same_figures(jobs, direct)
    for job_id, job in jobs.items():
        attributes = {name: job[name] for name in job.keys() & JobAttributes.model_fields.keys()}
        assert attributes.items() <= direct[job_id].items()
        assert all_custom(job).items() <= all_custom(direct[job_id]).items()
    first = next(iter(jobs.values()))
    assert (first["ExitCode"], first["AppExitCode"], first["InputGB"]) == (0, 8028, 3)
    assert all_custom(first)["chirpcmsswiosite_t2_ch_cern_readbytes"] == 5000


def test_a_job_that_the_spider_saw_in_the_queue_counts_once_the_schedd_was_done_with_it(tmp_path):
    lines = (CASES / "spider-documents-in-monit.jsonl").read_text().replace("condor_history", "condor_queue")
    jobs, skipped = convert_file(write_text(tmp_path / "documents", lines))
    assert ([job["ClusterId"] for job in jobs.values()], skipped) == ([1, 2, 4, 5], {"unfinished": 5})


def test_a_saved_search_hit_is_unwrapped(imported):
    assert imported({"_index": "old", "_id": "1", "_source": REWRITTEN})["flags"] == ["adstash"]


def test_a_job_cannot_pass_for_another_archivers_document(tmp_path):
    text = json.dumps(JOB | {"Requirements": "/Expr(TARGET.Mips > 1)/"}).replace("/", "\\/")
    (job,) = convert_file(write_text(tmp_path / "history.json", text))[0].values()
    assert "adstash" not in job.get("flags", ())


@pytest.mark.parametrize(
    "device", [REWRITTEN | {"gpus_gpu_1a.devicename": "A100"}, JOB | {"gpus_gpu_1a": GPU[:253] + "..."}]
)
def test_a_gpus_model_is_restored(imported, device):
    assert imported(device | {"RequestGpus": 1, "AssignedGPUs": "GPU-1a"})["GpuModel"] == "A100"


def test_users_text_stays_text(imported):
    texts = {"looks": "/Expr(1 + 1)/", "lines": "a\nb\\", "dots": "x" * 253 + "...", "batch": "4"}
    job = imported(REWRITTEN | texts | {"Owner": "ann", "Owner_EXPR": "not ( one", "Note_EXPR": "nor ) this"})
    assert (job["Owner"], job["flags"]) == ("ann", ["adstash"])
    assert all_custom(job) == texts | {"owner_expr": "not ( one", "note": "nor ) this"}


def test_an_odd_value_does_not_hide_where_a_document_is_from(imported):
    job = imported(REWRITTEN | {"Rank": float("nan"), "big": 10**30, "half": "\ud800", "a" + ".b" * 2000: "deep"})
    assert "adstash" in job["flags"]
    assert "startdslot" not in all_custom(job)


def test_a_comma_before_the_end_does_not_hide_where_a_document_is_from(tmp_path):
    (job,) = convert_file(write_text(tmp_path / "documents", json.dumps(REWRITTEN)[:-1], ", }\n"))[0].values()
    assert job["flags"] == ["adstash"]


def test_a_promotion_tells_a_type():
    ad = AdRebuilder({"Cost": "double"}).from_hit({"_index": "old", "_id": "a#1", "_source": {"cost": "2.5"}})
    assert (ad.origin, json.loads(ad.text)) == ("old/a#1", {"cost": 2.5})


@pytest.mark.parametrize(
    ("source", "fields", "role"),
    [
        ("schedd_history", {"EpochWriteDate": NOW}, AdKind.HISTORY),
        ("schedd_job_epoch_history", {}, AdKind.ATTEMPT),
        ("schedd_job_epoch_history", {"EpochAdType": "SPAWN"}, AdKind.OTHER),
        ("startd_history", {}, AdKind.ATTEMPT),
        ("schedd_transfer_epoch_history", {}, AdKind.OTHER),
        ("ad_file", {"badputcausedbydraining": "False"}, AdKind.ATTEMPT),
        ("ad_file", {"EpochwriteDate": NOW, "epochadtype": "EPOCH"}, AdKind.ATTEMPT),
        ("ad_file", {"EpochWriteDate": NOW, "TransferProtocol": "osdf"}, AdKind.OTHER),
        ("ad_file", {"EpochWriteDate": NOW, "inputpluginresultlist": "[]"}, AdKind.OTHER),
        ("ad_file", {"EpochWriteDate": NOW, "JobFinishedHookDone": NOW}, AdKind.UNKNOWN),
    ],
)
def test_jobs_are_told_from_attempts_and_transfers(source, fields, role):
    document = JOB | fields | {"metadata": {"condor_adstash_source": source}}
    assert AdRebuilder().from_hit({"_source": document}).role is role
