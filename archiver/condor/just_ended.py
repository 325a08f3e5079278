"""Finds jobs among the newest records of a schedd's history, at a bounded cost. Only workers use this."""

from collections.abc import Callable
from typing import Any

import classad2

from archiver.condor import guard
from archiver.condor.bindings import querying
from archiver.condor.collector import Daemon
from archiver.condor.job_queue import JobId, job_id
from archiver.core.times import DAY

MAX_RECORDS = 2000  # a schedd takes about 0.2 ms to read each
_IDS = ["ClusterId", "ProcId"]


def just_ended(schedd: Daemon, is_wanted: Callable[[JobId], bool], limit: int) -> list[Any]:
    """Return the whole ads of at most `limit` wanted jobs, from the last day's newest `MAX_RECORDS` records.

    The bindings limit only the matches, so a query for a job that never existed would read the whole history. The
    first query therefore matches every record, and the second asks only for jobs that the first has listed.
    """
    # Bindings before 25.0.8, and 25.1 to 25.6, reject a string here.
    too_old = classad2.ExprTree(f"({guard.number('EnteredCurrentStatus')} < time() - {DAY}) =?= true")
    with querying("cannot read the history", "Check that the schedd runs, and keeps a history."):
        newest = schedd.ask("history", guard.are_whole_numbers(*_IDS), _IDS, match=MAX_RECORDS, since=too_old)
        if not (wanted := list(filter(is_wanted, dict.fromkeys(map(job_id, newest))))[:limit]):
            return []
        ids = " ".join(f"{cluster}.{proc}" for cluster, proc in wanted)
        is_listed = f'stringListMember(strcat(unparse(ClusterId), ".", unparse(ProcId)), "{ids}")'
        ads = schedd.ask("history", is_listed, [], match=len(wanted), since=too_old)
    return list({job_id(ad): ad for ad in reversed(ads)}.values())  # after a crash, a job can be written twice
