"""Wrong input gets one line and the right status, and a silent worker is not waited for."""

import sys
import time

import pytest

from archiver.core import workers
from tests.ads import record
from tests.lab import run_cli
from tests.lab.command import Background


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("run --once", "nothing to archive"),
        ("backfill", "nothing to read"),
        ("backfill typo", "cannot read typo"),
        ("backfill - --since 1d --until 2d", "--since is not before --until"),
        ("dead-letters drop", "say which"),
        ("dead-letters show typo", "has no dead letter typo"),
        ("demo typo", "cannot read typo"),
        ("demo --encoding idna", "utf-16-le"),
        ("convert - --encoding idna", "utf-16-le"),
        ("demo .", "there are no files in ."),
        ("demo --html typo/report.html", "cannot write typo/report.html"),
    ],
)
def test_wrong_usage(args, cause, tmp_path):
    result = run_cli(*args.split(), cwd=tmp_path, env={"CONDOR_ARCHIVER_STATE_DIR": tmp_path / "state"})
    (line,) = result.stderr.splitlines()
    assert (result.status, result.stdout, cause in line) == (2, "", True)


@pytest.mark.parametrize("jobs", [1, 100])  # less than the output's buffer, and more
def test_a_full_disk_for_the_output_is_a_failure(jobs, tmp_path):
    (tmp_path / "history").write_text("".join(record(number) for number in range(jobs)))
    script = '"$0" -m archiver convert history > /dev/full'
    with Background(["sh", "-c", script, sys.executable], cwd=tmp_path) as program:
        result = program.wait()
    (line,) = result.stderr.splitlines()
    assert (result.status, "No space left" in line) == (1, True)


def test_a_worker_cannot_hold_a_batch_in_silence_for_ever(monkeypatch):
    def hang(_item):
        workers.heartbeat(waiting_for_server=True)
        time.sleep(60)

    monkeypatch.setattr(workers, "MAX_SERVER_WAIT_SECONDS", 0.5)
    with pytest.raises(workers.WorkerTimeoutError):
        list(workers.map_in_order(hang, [1], workers=1))
