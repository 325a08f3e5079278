"""Files that are not a schedd's history, or that another program has rewritten."""

import json
from pathlib import Path

import pytest

from archiver.core.errors import InputError
from archiver.ingest.sources.files import FileReader
from tests.ads import END, ad, bodies, convert, job_id, record

CASES = Path(__file__).with_name("cases")


def keys(text):
    return [document.key for document in convert(text, archiving=True).documents]


def test_saved_epochs_are_attempts():
    job = "ap.example.org#44.0#1790000000"
    assert keys((CASES / "epochs-saved-with-long.txt").read_text()) == [
        ("attempts", f"{job}#2", 1790006800),
        ("attempts", f"{job}#1", 1790004200),
    ]
    assert convert(ad(EpochWriteDate=END, EpochAdType='"SPAWN"')).filtered == {"not_an_attempt": 1}


def test_a_startds_records_are_attempts():
    assert keys(record(BadputCausedByDraining="false", NumShadowStarts=1)) == [("attempts", f"{job_id()}#1", END)]


@pytest.mark.parametrize("form", [ad, record])
def test_a_user_cannot_make_a_job_pass_for_an_attempt(form):
    text = form(BadputCausedByDraining="false", EpochWriteDate=END, JobFinishedHookDone=END)
    assert keys(text) == [("jobs", job_id(), END)]


@pytest.mark.parametrize("name", ["numbers-as-text.json", "dates-in-milliseconds.json"])
def test_rewritten_json_gives_the_numbers_back(name):
    first, _ = bodies((CASES / name).read_text())
    assert (first["CoreHr"], first["QDate"], first["RecordTime"]) == (4, 1790000000, 1790004200)
    assert (first["QueueHrs"], first["Outcome"], first.get("flags")) == (pytest.approx(1 / 6, 0.01), "Success", None)


def test_only_known_numbers_are_restored():
    (found,) = bodies(json.dumps({"GlobalJobId": job_id(), "JobBatchName": "007", "Mine": "4", "ExitCode": "x"}))
    assert (found["JobBatchName"], found["custom"]["str"], found["invalid"]) == (
        "007",
        {"mine": "4"},
        {"ExitCode": "x"},
    )


def test_af_output_is_refused_with_the_remedy():
    refused = convert((CASES / "af-labelled-unquoted.txt").read_text()).refused
    assert ["condor_history -long" in reason for _, reason in refused] == [True, True]


@pytest.mark.parametrize(("encoding", "command"), [("latin-1", "zoë"), ("utf-8", "zo\ufffd")])
def test_a_latin1_file_gives_its_jobs_and_the_flag_gives_its_letters(encoding, command, tmp_path, logged):
    (tmp_path / "history.gz").write_bytes(record(Cmd='"zoë"').encode("latin-1"))  # the name misleads
    (batch,) = FileReader([str(tmp_path / "history.gz")], encoding).batches()
    assert bodies(batch.ads[0].text)[0]["Cmd"] == command
    assert ("--encoding" in str(logged)) == (encoding == "utf-8")


def test_a_file_read_again_in_the_right_encoding_replaces_its_first_reading():
    right, wrong = (convert(record(Cmd=f'"{command}"')).documents[0] for command in ("zoë", "zo\ufffd"))
    assert (right.key, right.version > wrong.version) == (wrong.key, True)


def test_a_file_that_starts_with_zeros_gives_its_jobs():
    assert len(bodies(bytes(4099) + b"\n" + (record(1) + record(2)).encode())) == 2


TWO_JOBS = record(1) + record(2)


@pytest.mark.parametrize("start", [b"\0", b"\0\0", b"\0\0\0", b"A\0 = 1\n", b"\xfe\xfe\n"])
def test_bad_bytes_at_the_start_cost_no_job(start):
    assert bodies(start + TWO_JOBS.encode()) == bodies(TWO_JOBS)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_file_with_no_bom_fails_even_in_a_directory_until_its_encoding_is_named(encoding, tmp_path):
    (tmp_path / "history").write_text(record(3))
    (tmp_path / "history.saved").write_bytes(f"\u5c65\u6b74\n{TWO_JOBS}".encode(encoding))
    reader = FileReader([str(tmp_path)], None)
    assert (sum(len(batch.ads) for batch in reader.batches()), len(reader.failures)) == (1, 1)
    assert bodies((tmp_path / "history.saved").read_bytes(), encoding=encoding) == bodies(TWO_JOBS)


@pytest.mark.parametrize("name", ["utf-8", "UTF8", "latin-1"])
@pytest.mark.parametrize("saved_as", ["utf-8-sig", "utf-16"])
def test_a_bom_overrides_the_setting(name, saved_as):
    assert bodies(record(Cmd='"zoë"').encode(saved_as), encoding=name)[0]["Cmd"] == "zoë"


def test_utf16_with_no_bom_is_refused_with_the_remedy():
    with pytest.raises(InputError, match="utf-16-le"):
        convert(TWO_JOBS.encode("utf-16-le"), encoding="utf-16")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_joined_files_may_each_have_a_bom(encoding):
    assert bodies(record(1).encode(encoding) + record(2).encode(encoding)) == bodies(TWO_JOBS)
