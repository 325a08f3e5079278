"""A run can have two records: the shadow's, in the epoch history, and the startd's.

tests/cases/held-runs-* are from real pools. These five jobs ran there:

1. Its input file was missing. It was released, and succeeded.
2. Its input URL was missing.
3. It exited with 0, but its output file was missing.
4. It exited with 1, and `on_exit_hold` held it. It was released, and its input file was missing.
5. Its program did not exist. The startd of 25.14 wrote that record 40 s after the shadow.
"""

import json
import re
from itertools import permutations
from pathlib import Path

import pytest

from archiver.ingest.sources.adstash import AdRebuilder
from archiver.records.precedence import make_version
from tests.ads import bodies, convert
from tests.runs import at, exited

CASES = Path(__file__).parents[2] / "cases"
FILES = EPOCHS, STARTD, JOBS = [CASES / f"held-runs-25.14.{name}.hist" for name in ("epochs", "startd", "jobs")]
CAUSES = [
    (1, 1, "held: transfer_input"),
    (1, 2, None),
    (2, 1, "held: transfer_input"),
    (3, 1, "held: transfer_output"),
    (4, 1, "held"),
    (4, 2, "held: transfer_input"),
    (5, 1, "held: execute"),
]
_DATE = re.compile(r"(?<=[ #])17987\d{5}")


def moved(path, start, ends_later=0):
    """The file's records, moved so that the first run starts at `start`."""
    text = _DATE.sub(lambda date: str(int(date[0]) - 1798778923 + start), path.read_text())
    return re.sub(r"(?<=\bCompletionDate = )\d{10}", lambda date: str(int(date[0]) + ends_later), text)


def causes(archive):
    attempts = (hit["_source"] for hit in archive.hits("attempts"))
    return [(attempt["ClusterId"], attempt["Attempt"], attempt.get("Cause")) for attempt in attempts]


@pytest.mark.parametrize("version", ["23.9", "25.14"])
def test_a_startd_alone_shows_that_a_failed_input_transfer_was_a_hold(version):
    attempts = bodies(moved(CASES / f"held-runs-{version}.startd.hist", at("2025-11-03")).encode())
    outcomes = {(attempt["ClusterId"], attempt["Attempt"]): attempt["Outcome"] for attempt in attempts}
    runs = [(1, 1), (2, 1), (4, 2), (4, 1), (1, 2)]
    assert [outcomes[run] for run in runs] == ["Held", "Held", "Held", "Failure", "Success"]


def test_a_second_run_that_its_user_removed_or_held_did_not_die_on_a_signal():
    attempts = bodies(moved(CASES / "second-run-ended-by-its-user-25.14.epochs.hist", at("2025-11-03")).encode())
    assert all(attempt["LastVacateTime"] < attempt["JobCurrentStartDate"] for attempt in attempts)
    assert [(attempt["ExitSignal"], attempt["Outcome"]) for attempt in attempts] == [(15, "Removed"), (15, "Held")]


@pytest.mark.parametrize("order", list(permutations(FILES)))
def test_the_epoch_record_wins_in_any_order(make_archive, order):
    archive = make_archive()
    for path in order:
        archive.store(moved(path, at("2025-11-03")))
    assert causes(archive) == CAUSES


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("is_one_batch", [False, True])
def test_the_epoch_record_wins_over_a_startds_record_in_the_next_month(make_archive, step, is_one_batch):
    archive, start = make_archive(), at("2025-11-30T23:50")
    texts = [moved(EPOCHS, start), moved(STARTD, start, ends_later=1200)][::step]
    for batch in [texts] if is_one_batch else [[text] for text in texts]:
        archive.store(*batch)
    assert causes(archive) == CAUSES
    assert {hit["_index"] for hit in archive.hits("attempts")} == {"condor-attempts-2025.11"}


def test_verify_misses_an_epoch_record_behind_a_startds_but_not_the_reverse(make_archive, tmp_path):
    archive, epochs, startd = make_archive(), tmp_path / "epoch_history", tmp_path / "startd_history"
    epochs.write_text(moved(EPOCHS, at("2025-11-03")))
    startd.write_text(moved(STARTD, at("2025-11-03")))
    archive.store(startd.read_text())
    assert len(archive.json("verify", epochs, statuses=[3])["missing"]) == 7
    archive.store(epochs.read_text())
    archive.run("verify", epochs, startd)


def test_an_exported_epoch_record_still_wins(make_archive):
    first, second = make_archive(), make_archive()
    first.store(moved(EPOCHS, at("2025-11-03")))
    second.store(moved(STARTD, at("2025-11-03")))
    second.store(first.run("query", "--kind", "attempts", "--since", "2025-01-01", "--format", "jsonl").stdout)
    assert causes(second) == CAUSES


def test_an_epoch_record_of_an_earlier_release_is_not_missing_and_no_import_replaces_it(make_archive, tmp_path):
    archive, record = make_archive(), exited(1, at("2025-11-03"), 1)
    (document,) = convert(record, archiving=True).documents
    # That release's version has no mark for an epoch record.
    target = {"_index": "condor-attempts-2025.11", "_id": document.key.id, "version_type": "external"}
    target["version"] = make_version(2, document.key.time, None, document.rank)
    older = document.body | {"schema_version": 2, "archived": {}}
    archive.client.bulk(f"{json.dumps({'index': target})}\n{json.dumps(older)}\n".encode())
    (epochs := tmp_path / "epoch_history").write_text(record)
    assert archive.json("verify", epochs)["missing"] == []
    names = ("GlobalJobId", "ClusterId", "ProcId", "QDate", "JobStatus", "NumShadowStarts", "EpochWriteDate")
    converted = {name: older[name] for name in names}
    converted["metadata"] = {"condor_adstash_source": "schedd_job_epoch_history"}
    assert archive.store(ads=[AdRebuilder().from_hit({"_source": converted})]).already_there == 1
    assert [hit["_source"] for hit in archive.hits("attempts")] == [older]
