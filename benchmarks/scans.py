"""A pool whose schedd notes how much of its history it reads for remote queries."""

import contextlib

from tests.lab import Pool
from tests.lab.condor import find_condor

# The kernel adds what a child has read to its parent's count.
_HELPER = """#!/bin/sh
{tool} "$@"
head -n 1 /proc/$$/io >> {log}
"""


@contextlib.contextmanager
def counting_pool(*settings):
    with Pool(1, startd=False) as pool:
        log = pool.write("scans", "", 0o666)
        helper = pool.write(
            "helper", _HELPER.format(tool=find_condor().release_dir / "bin/condor_history", log=log), 0o755
        )
        pool.reconfigure([f"HISTORY_HELPER = {helper}", *settings])
        yield pool


def bytes_read(pool):
    return sum(int(line.split()[1]) for line in (pool.work_dir / "scans").read_text().splitlines())
