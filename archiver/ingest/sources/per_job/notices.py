"""What the operator must know about a directory in which files stay."""

import os
import shlex
from pathlib import Path

from archiver.core.times import iso_time
from archiver.state.per_job_files import Taken

_LOW_SHARE_FREE = 0.1


def another_program(directory: Path, taken: Taken) -> str:
    return (
        f"another program takes files from this directory (first {taken.name}, seen at {iso_time(taken.time)}), so "
        "none is deleted. A file that it takes first may never reach the archive: set `pool` to read the schedd's "
        'history too. If that program is meant to run, set per_job.after = "leave". '
        f"If it is gone for good, {_how_to_resume(directory)}"
    )


def piling_up(directory: Path, *, leaves: bool) -> str:
    return (
        f"files pile up in {directory}: the program that took them has taken none for a day, and a full disk stops "
        f"the schedd. Start that program again. If it is gone for good, {'unset per_job.after and ' if leaves else ''}"
        f"{_how_to_resume(directory)}"
    )


def low_space(directory: Path) -> str | None:
    try:
        disk = os.statvfs(directory)
    except OSError:  # the next poll reports the cause
        return None
    for what, free, total in (("space", disk.f_bavail, disk.f_blocks), ("inodes", disk.f_favail, disk.f_files)):
        if free < _LOW_SHARE_FREE * total:
            return (
                f"archived files stay in this directory, and its disk has less than {_LOW_SHARE_FREE:.0%} of its "
                f"{what} free. A full disk stops the schedd. Make room, or, if no other program needs the files, set "
                'per_job.after = "delete".'
            )
    return None


def _how_to_resume(directory: Path) -> str:
    return f"run `condor-archiver status --resume-deleting {shlex.quote(str(directory))}`."
