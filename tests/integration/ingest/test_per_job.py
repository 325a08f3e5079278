"""Per-job history directories."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

from archiver.config.settings import PerJob
from archiver.core.times import DAY
from archiver.ingest.sources.per_job import PerJobDirectory
from archiver.ingest.sources.per_job_watch import Watch
from archiver.state import State
from archiver.state.per_job_files import PerJobFiles
from tests.ads import END, ad, job_id
from tests.lab import run_cli, wait_until
from tests.lab.command import Background, clean_environment
from tests.lab.per_job import let_pass, quarantine


@pytest.fixture
def directory(tmp_path):
    path = tmp_path / "per-job"
    path.mkdir(0o755)
    for number in range(3):
        (path / f"history.{number}.0").write_text(ad(number))
    return path


def names(directory):
    return sorted(path.name for path in directory.iterdir())


def once(archive, directory, *args, after="delete", env=None, **options):
    env = {"CONDOR_ARCHIVER_PER_JOB_AFTER": after, **(env or {})}
    return archive.counts("run", "--once", "--per-job-dir", directory, *args, env=env, **options)


def test_files_are_moved_without_replacing_any(archive, directory, tmp_path):
    move = {"after": "move", "env": {"CONDOR_ARCHIVER_PER_JOB_MOVE_TO": tmp_path / "done"}}
    assert once(archive, directory, **move) == (3, 3, 0, 0)
    (directory / "history.0.0").write_text(ad(0, schedd="other"))
    assert once(archive, directory, **move) == (1, 1, 0, 0)
    assert (names(directory), names(tmp_path / "done")) == (
        [],
        ["history.0.0", "history.0.0.1", "history.1.0", "history.2.0"],
    )


def test_files_that_are_left_are_read_again_only_when_they_change(archive, directory):
    assert once(archive, directory, after="leave") == (3, 3, 0, 0)
    (directory / "history.1.0").write_text(ad(1, end=END + 5, ExitCode=11))
    assert once(archive, directory, after="leave") == (1, 1, 0, 0)
    assert (len(names(directory)), archive.documents()[job_id(1)]["ExitCode"]) == (3, 11)


def test_no_file_goes_before_the_server_has_it(proxied, proxy, directory):
    proxy.answer(503)
    assert once(proxied, directory, "--give-up-after", "0.5", expect=1) == (0, 0, 0, 0)
    assert len(names(directory)) == 3


def test_a_file_that_changed_after_it_was_read_stays(directory, tmp_path):
    source = PerJobDirectory(Watch(directory), PerJob(after="delete"), State(tmp_path / "state"), "archive", "utf-8")
    (batch,) = source.batches()
    (directory / "new").write_text(ad(1, end=END + 5))
    (directory / "new").rename(directory / "history.1.0")
    batch.acknowledge()
    assert names(directory) == ["history.1.0"]
    assert [raw.text for batch in source.batches() for raw in batch.ads] == [ad(1, end=END + 5).rstrip()]


def test_other_things_are_left_alone_and_a_claimed_file_is_finished(archive, directory, tmp_path):
    (tmp_path / "elsewhere").write_text(ad(7))
    (directory / "history.7.0").symlink_to(tmp_path / "elsewhere")
    os.mkfifo(directory / "history.8.0")
    (directory / "history.9.0").mkdir()
    (directory / ".history.10.0.tmp").write_text(ad(10))
    (directory / "notes").write_text(ad(11))
    (directory / "history.12.0").write_text("not an ad")
    (directory / "history.13.0").write_text(ad(13, GlobalJobId=None))
    (directory / "history.2.0").rename(directory / "history.2.0.claimed-123")
    assert once(archive, directory, expect=3) == (5, 3, 0, 2)
    assert names(directory) == [
        ".history.10.0.tmp",
        "history.12.0",
        "history.13.0",
        "history.7.0",
        "history.8.0",
        "history.9.0",
        "notes",
    ]
    assert once(archive, directory) == (0, 0, 0, 0)
    assert directory.stat().st_mode & 0o777 == 0o755


def test_a_file_that_is_mended_takes_its_dead_letter_with_it(archive, directory):
    (directory / "history.5.0").write_text("not an ad")
    assert once(archive, directory, expect=3) == (4, 3, 0, 1)
    (directory / "history.5.0").write_text(ad(5))
    assert once(archive, directory) == (1, 1, 0, 0)
    assert (names(directory), list(State(archive.state_dir).dead_letters)) == ([], [])


def test_files_that_another_consumer_takes_are_no_fault(directory, tmp_path):
    source = PerJobDirectory(Watch(directory), PerJob(after="delete"), State(tmp_path / "state"), "archive", "utf-8")
    (batch,) = source.batches()
    (directory / "history.1.0").unlink()
    batch.acknowledge()
    assert (names(directory), source.problems, list(source.batches())) == ([], [], [])


def test_a_move_that_fails_leaves_no_copy_and_is_not_read_again(directory, tmp_path, monkeypatch):
    def fill_up(_path, target):
        target.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    settings = PerJob(after="move", move_to=tmp_path / "done")
    source = PerJobDirectory(Watch(directory), settings, State(tmp_path / "state"), "archive", "utf-8")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", fill_up)
        (batch,) = source.batches()
        batch.acknowledge()
    assert (len(names(directory)), names(tmp_path / "done"), len(source.problems)) == (3, [], 1)
    next_pass = PerJobDirectory(source.watch, settings, source.state, "archive", "utf-8")
    assert list(next_pass.batches()) == []
    assert (names(directory), names(tmp_path / "done")) == ([], ["history.0.0", "history.1.0", "history.2.0"])


def test_a_missing_directory_is_named_and_holds_up_no_other(archive, directory):
    result = archive.run("run", "--once", "--per-job-dir", directory / "typo", "--per-job-dir", directory, expect=1)
    assert "typo: No such file or directory" in result.stderr
    assert len(archive.ids()) == 3


@pytest.mark.parametrize("after", ["delete-later", "delete"])
def test_backfill_and_verify_never_delete(archive, directory, after):
    archive.run("run", "--once", "--per-job-dir", directory)
    let_pass(archive.state_dir, 2 * DAY)
    env = {"CONDOR_ARCHIVER_PER_JOB_AFTER": after, "CONDOR_ARCHIVER_PER_JOB_DIR": directory}
    for number, command in enumerate((["backfill"], ["verify", "--repair"]), 3):
        (directory / f"history.{number}.0").write_text(ad(number))
        archive.run(*command, directory, env=env)
    archive.run("verify", directory, env=env)
    assert (len(names(directory)), len(archive.ids())) == (5, 5)


def test_a_real_schedds_files_go_after_a_day_unless_a_probe_takes_some(make_pool, archive, start_cli):
    pool = make_pool(1, startd=False)
    directory = pool.schedd("ap1").per_job_dir
    command = ["run", "--per-job-dir", directory]
    job_ids = []

    def finish_jobs(count):
        cluster = pool.submit("ap1", f"universe = scheduler\nexecutable = /bin/true\nqueue {count}")
        job_ids.extend(job["GlobalJobId"] for job in pool.wait_for("ap1", cluster))
        wait_until(lambda: source().get("counts", {}).get("stored") == len(job_ids))
        wait_until(lambda: len(files.get(names(directory))) == len(list(directory.glob("history.*"))))
        return [directory / f"history.{cluster}.{number}" for number in range(count)]

    def source():
        sources = archive.run("status", "--json").json()["sources"]
        return next((each for each in sources if each["name"] == files.source), {})

    def doctor():
        found = run_cli("doctor", "--json", "--per-job-dir", directory, *archive.flags).json()["findings"]
        return {each["level"]: each["message"] for each in found if str(directory) in each["subject"]}

    files = PerJobFiles(State(archive.state_dir).database, f"per-job:{directory}")
    daemon = start_cli(*command, *archive.flags)
    first = finish_jobs(3)
    assert (daemon.stop().status, sorted(directory.iterdir())) == (0, first)
    let_pass(archive.state_dir, DAY)
    daemon = start_cli(*command, *archive.flags)
    wait_until(lambda: not names(directory))
    sent, unusable, waiting = finish_jobs(3)
    assert files.taken() is None

    sent.unlink()
    quarantine(unusable)
    (warning,) = wait_until(lambda: source()["warnings"])
    assert all(part in warning for part in (sent.name, "may never reach", f"--resume-deleting {directory}"))
    assert "another program takes files" in archive.run("status").stdout
    assert (doctor()["warning"], "can read and leave" in doctor()["ok"]) == (warning, True)

    (late,) = finish_jobs(1)
    daemon.kill()
    let_pass(archive.state_dir, DAY)
    assert "files pile up" in archive.run(*command, "--once", expect=1).stderr
    assert ("files pile up" in source()["error"], "files pile up" in doctor()["error"]) == (True, True)
    assert sorted(directory.glob("history.*")) == [waiting, late]

    assert "no other program" in archive.run("status", "--resume-deleting", directory / "typo", expect=2).stderr
    archive.run("status", "--resume-deleting", directory)
    archive.run(*command, "--once")
    assert (names(directory), source()["error"], source()["warnings"]) == (["quarantine"], None, [])
    assert (archive.ids(), names(directory / "quarantine")) == (sorted(job_ids), [unusable.name])


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 256 KB, in a mount namespace of its own that is reached through /proc."""
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=256k tmpfs "$0" && touch "$0/ready" && exec sleep 300'
    as_user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
    isolate = ["unshare", "--mount", *(["--map-root-user"] if as_user else [])]
    if (
        not shutil.which("unshare")
        or subprocess.run([*isolate, "true"], env=clean_environment(), check=False).returncode
    ):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("cannot make a mount namespace")
    with Background([*isolate, "sh", "-c", script, tmp_path / "disk"]) as holder:
        inside = tmp_path.joinpath(f"/proc/{holder.pid}/root", *(tmp_path / "disk").parts[1:])
        wait_until((inside / "ready").exists)
        yield tmp_path / "disk", inside, ["nsenter", "--target", str(holder.pid), "--mount", *as_user]


def test_a_full_state_disk_loses_nothing(archive, directory, small_disk):
    archive.state_dir, seen_from_here, enter = small_disk

    def run_there():
        command = [
            *enter,
            sys.executable,
            "-m",
            "archiver",
            "run",
            "--once",
            "--per-job-dir",
            directory,
            *archive.flags,
        ]
        with Background(command, env={"CONDOR_ARCHIVER_PER_JOB_AFTER": "delete"}) as program:
            return program.wait()

    assert run_there().status == 0
    with pytest.raises(OSError, match="No space"):
        (seen_from_here / "filler").write_bytes(bytes(2**20))
    (directory / "history.5.0").write_text(ad(5))
    (directory / "history.6.0").write_text(ad(6, GlobalJobId=None))
    result = run_there()
    assert (result.status, "Free space" in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    assert names(directory) == ["history.5.0", "history.6.0"]
    (seen_from_here / "filler").unlink()
    assert run_there().status == 3
    assert (names(directory), len(archive.ids())) == (["history.6.0"], 4)
