"""When a per-job file is deleted, when another program is seen, and what a poll looks at."""

import errno
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from archiver.config.settings import PerJob
from archiver.core.errors import SourceError
from archiver.core.times import DAY, HOUR
from archiver.ingest.sources.per_job import PerJobDirectory
from archiver.ingest.sources.per_job_watch import Watch
from archiver.state import State
from tests.ads import END, ad
from tests.lab import wait_until
from tests.lab.per_job import quarantine, write_as_schedd

YEAR = 365 * DAY


class Site:
    """A directory with three files, on a machine whose clocks a test can move."""

    def __init__(self, tmp_path, monkeypatch):
        self.directory, self.state_dir = tmp_path / "per-job", tmp_path / "state"
        self.directory.mkdir()
        self.write(0, 1, 2)
        self.watch = Watch(self.directory)
        self.date_offset, self.uptime = 0, 1000
        clocks = SimpleNamespace(
            time=lambda: END + self.date_offset, clock_gettime=lambda _: self.uptime, CLOCK_BOOTTIME=None
        )
        monkeypatch.setattr("archiver.state.per_job_files.time", clocks)

    def write(self, *numbers, **attributes):
        for number in numbers:
            write_as_schedd(self.directory, number, ad(number, **attributes))

    def path(self, number):
        return self.directory / f"history.{number}.0"

    def wait(self, seconds):
        self.date_offset += seconds
        self.uptime += seconds

    def begin(self, watch=None, archive="archive", **settings):
        state = State(self.state_dir)
        self.source = PerJobDirectory(watch or self.watch, PerJob(**settings), state, archive, "utf-8")
        return self.source

    def run(self, **settings):
        """One of the daemon's passes. Returns the numbers of the files that were read."""
        with (settings.get("watch") or self.watch).in_use():
            return archived(self.begin(**settings).batches())

    def once(self, **settings):
        return self.run(watch=Watch(self.directory, use_inotify=False), **settings)

    @property
    def left(self):
        return sorted(number_of(path) for path in self.directory.glob("history.*"))


def number_of(path):
    return int(Path(path).name.split(".")[1])


def archived(batches):
    numbers = []
    for batch in batches:
        numbers += [number_of(raw.origin) for raw in batch.ads]
        batch.acknowledge()
    return sorted(numbers)


@pytest.fixture
def site(tmp_path, monkeypatch):
    return Site(tmp_path, monkeypatch)


@pytest.fixture(params=["run", "once"])
def run(request, site):
    return getattr(site, request.param)


@pytest.fixture
def listings(monkeypatch):
    made, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: made.append(path) or scandir(path))
    return made


def test_a_file_goes_a_day_after_it_was_archived_whatever_its_date(site, run):
    os.utime(site.path(0), (END - YEAR, END - YEAR))
    assert run() == [0, 1, 2]
    site.wait(DAY - 1)
    site.write(3)
    assert (run(), site.left) == ([3], [0, 1, 2, 3])
    site.wait(2)
    assert (run(), site.left) == ([], [3])
    site.wait(DAY)
    assert (run(), site.left, run(), site.source.warnings, site.source.problems) == ([], [], [], [], [])


def test_a_file_that_changes_is_read_again_and_gets_a_new_day(site, run):
    run()
    site.wait(DAY + 1)
    site.write(0, end=END + 5)
    site.path(1).write_text(ad(1, ExitCode=11))
    assert (run(), site.left, site.source.warnings) == ([0, 1], [0, 1], [])


def test_a_due_file_whose_change_went_unnoticed_stays(site, tmp_path):
    (tmp_path / "link").hardlink_to(site.path(1))
    site.run()
    site.wait(DAY + 1)
    (tmp_path / "link").write_text(ad(1, ExitCode=11))  # inotify reports that to the other directory
    assert (site.run(), site.left, site.once()) == ([], [1], [1])


def test_another_archive_or_a_lost_state_starts_the_day_again(site):
    site.once()
    site.wait(DAY + 1)
    assert (site.once(archive="other"), site.left) == ([0, 1, 2], [0, 1, 2])
    site.wait(DAY + 1)
    (site.state_dir / "state.db").unlink()
    assert (site.once(archive="other"), site.left) == ([0, 1, 2], [0, 1, 2])
    site.wait(DAY + 1)
    assert (site.once(archive="other"), site.left) == ([], [])


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
def test_setting_the_date_neither_shortens_nor_lengthens_the_day(site, jump):
    site.once()
    site.date_offset += jump
    site.once()
    site.wait(DAY - 1)
    assert (site.once(), site.left) == ([], [0, 1, 2])
    site.wait(2)
    assert (site.once(), site.left) == ([], [])


def test_the_time_that_the_machine_was_off_does_not_count(site):
    site.once()
    site.wait(20 * HOUR)
    site.once()
    site.date_offset, site.uptime = site.date_offset + 7 * DAY, 3 * HOUR
    assert (site.once(), site.left) == ([], [0, 1, 2])
    site.wait(HOUR + 1)
    assert (site.once(), site.left) == ([], [])


@pytest.mark.parametrize("step", ["rename", "unlink"])
def test_a_kill_while_deleting_is_not_blamed_on_another_program(site, run, monkeypatch, step):
    run()
    site.wait(DAY + 1)
    real = getattr(Path, step)

    def then_die(path, *args):
        real(path, *args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, step, then_die)
        with pytest.raises(KeyboardInterrupt):
            run()
    assert run() == ([0] if step == "rename" else [])
    site.wait(DAY + 1)
    assert (run(), site.left, site.source.warnings) == ([], [], [])


def test_a_file_whose_pass_was_killed_is_found_by_the_next(site):
    site.run()
    site.write(3)
    with pytest.raises(KeyboardInterrupt), site.watch.in_use():  # noqa: PT012
        next(site.begin().batches())
        raise KeyboardInterrupt
    assert site.run() == [3]


@pytest.mark.parametrize("take", [Path.unlink, quarantine, lambda path: path.rename(path.with_name("done"))])
def test_nothing_is_deleted_once_another_program_has_taken_a_file(site, run, take):
    run()
    site.wait(DAY + 1)
    take(site.path(2))
    run()
    site.wait(YEAR)
    site.once()
    (warning,) = site.source.warnings
    assert (site.left, "another program takes files" in warning, "history.2.0" in warning) == ([0, 1], True, True)


def test_a_file_that_is_taken_before_it_is_read_counts_too(site):
    site.run()
    site.write(3)
    site.path(3).unlink()
    assert (site.run(), site.source.files.taken().name) == ([], "history.3.0")


def test_what_was_seen_under_leave_holds_under_the_default(site):
    site.once(after="leave")
    site.path(0).unlink()
    site.wait(DAY + 1)
    assert (site.once(after="leave"), site.source.warnings) == ([], [])
    assert (site.once(), site.left) == ([], [1, 2])


def test_delete_acts_at_once_beside_another_program(site, run):
    run()
    site.path(0).unlink()
    run()
    site.wait(1)
    site.write(3)
    assert (run(after="delete"), site.left, site.source.warnings) == ([3], [], [])


def test_other_files_that_go_are_no_evidence(site, run):
    (unfinished := site.directory / ".history.3.0.tmp").write_text(ad(3))
    site.path(4).write_text("not an ad")
    run()
    unfinished.unlink()
    site.path(4).unlink()
    run()
    site.wait(DAY + 1)
    assert (run(), site.left, site.source.warnings) == ([], [], [])


def test_a_directory_that_is_missing_or_stands_in_for_the_real_one_is_no_evidence(site, run, tmp_path):
    run()
    site.directory.rename(tmp_path / "away")
    with pytest.raises(SourceError, match="is mounted"):
        run()
    site.directory.mkdir()
    assert run() == []
    site.directory.rmdir()
    (tmp_path / "away").rename(site.directory)
    assert run() == [0, 1, 2]
    site.wait(DAY + 1)
    assert (run(), site.left, site.source.warnings) == ([], [], [])


@pytest.mark.parametrize(("after", "told_in"), [("delete-later", "problems"), ("leave", "warnings")])
def test_the_operator_is_told_when_the_other_program_stops(site, run, after, told_in):
    def is_told():
        run(after=after)
        return any("files pile up" in text for text in getattr(site.source, told_in))

    is_told()
    site.path(0).unlink()
    site.wait(1)
    is_told()
    site.wait(2 * DAY)
    site.write(3, 4)
    assert not is_told()  # the schedd was idle, and files 1 and 2 are ones that the program does not want
    site.wait(DAY + 1)
    assert is_told()
    site.path(3).unlink()
    assert (is_told(), site.left) == (False, [1, 2, 4])


@pytest.mark.parametrize(("free", "told"), [((9, 50), ["space"]), ((50, 9), ["inodes"]), ((11, 11), [])])
def test_the_operator_is_told_when_the_disk_is_nearly_full(site, monkeypatch, free, told):
    disk = SimpleNamespace(f_bavail=free[0], f_blocks=100, f_favail=free[1], f_files=100)
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    site.run()
    assert site.source.warnings == []
    site.write(*range(3, 1000))
    site.run()
    assert [text.split("of its ")[1].split()[0] for text in site.source.warnings] == told


@pytest.mark.parametrize(("call", "problem"), [("open", "cannot read"), ("rename", "cannot delete")])
def test_a_lack_of_rights_is_reported_by_each_pass_until_it_ends(site, monkeypatch, call, problem):
    real = getattr(os, call)

    def refuse(path, *args):
        if str(path) == str(site.path(1)):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real(path, *args)

    with monkeypatch.context() as patch:
        patch.setattr(os, call, refuse)
        site.run()
        site.wait(DAY + 1)
        for _ in range(2):
            site.run()
            assert ([text[: len(problem)] for text in site.source.problems], site.left) == ([problem], [1])
    site.run()
    site.wait(DAY + 1)
    assert (site.run(), site.left, site.source.problems, site.source.warnings) == ([], [], [], [])


@pytest.mark.parametrize("after", ["delete-later", "leave"])
def test_later_passes_list_nothing_and_look_only_at_new_files(site, listings, monkeypatch, after):
    site.write(*range(3, 1200))
    assert site.run(after=after) == list(range(1200))
    looked_at, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: looked_at.append(number_of(path)) or lstat(path))
    site.write(5000, 5001)
    assert site.run(after=after) == [5000, 5001]
    site.write(5002)
    assert (archived(site.source.poll()), looked_at, len(listings)) == ([5002], [5000, 5001, 5002], 1)


def test_a_new_file_does_not_wait_for_a_backlog_and_all_go_in_the_end(site):
    site.write(*range(3, 1200))
    batches = site.begin().batches()
    next(batches).acknowledge()
    site.write(5000)
    assert archived([next(batches)]) == [5000]
    assert len(archived(batches)) == 700
    site.wait(DAY + 1)
    assert (site.run(), site.left, site.run(), site.source.warnings) == ([], [], [], [])


def test_a_file_whose_event_did_not_fit_into_the_queue_is_found(site):
    site.run()
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    paths = [site.path(0), site.path(1)]
    for number in range(limit + 1):
        paths[number % 2].chmod(0o644)  # in turn, since the kernel merges equal events
    site.write(3)
    assert site.run() == [3]


def test_files_are_found_where_inotify_is_silent(site, monkeypatch):
    site.run()
    site.write(3)
    assert (site.run(), site.run()) == ([3], [])
    monkeypatch.setattr("inotify_simple.INotify.read", lambda *_, **__: [])
    for number in (4, 5):
        site.write(number)
        os.utime(site.directory, (number, number))  # its time may be coarser than this test is quick
        assert wait_until(lambda: archived(site.source.poll())) == [number]
