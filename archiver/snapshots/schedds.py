"""The `schedds` kind: the statistics that each schedd sends to its collector."""

import re
from collections.abc import Iterator
from typing import Any

from archiver.ads.model import Ad
from archiver.condor.bindings import to_ad
from archiver.condor.collector import Daemon, find_daemons, query_collector
from archiver.records.fields import Count, Date, Fields, Flag, Keyword, Keywords, Measure, described
from archiver.records.requests import amount_from_text
from archiver.snapshots.kind import Readings, SnapshotKind
from archiver.snapshots.model import Snapshot
from archiver.snapshots.queue import QUEUE_READER, QueueSample
from archiver.snapshots.rows import Row, copy_fields, key_of, keyword_value

_RATES = {
    "SubmitsPerMinute": "RecentJobsSubmitted",
    "StartsPerMinute": "RecentJobsStarted",
    "ExitsPerMinute": "RecentJobsExited",
    "CompletionsPerMinute": "RecentJobsCompleted",
}
_DAGMAN_LIMIT = re.compile(r"(?i)TotalSchedulerJobsRunning\s*<\s*([0-9]{1,9})\b")


class ScheddStatistics(Fields):
    """Copied from the schedd's ad."""

    CMSGWMS_Type: Keyword = described("The schedd's role in CMS, such as `crabschedd` or `prodschedd`.")
    CondorVersion: Keyword = described("Its version of HTCondor.")
    DaemonStartTime: Date = described("When it started.")
    RecentDaemonCoreDutyCycle: Measure = described("Share of time that it is busy, 0 to 1. Near 1 it is saturated.")
    ShadowsRunning: Count = described("Live shadow processes.")
    TotalRunningJobs: Count = described("Running jobs, without the local and scheduler universes.")
    TotalIdleJobs: Count = described("Idle jobs, likewise.")
    TotalHeldJobs: Count = described("Held jobs.")
    TotalJobAds: Count = described("Jobs in any state.")
    TotalSchedulerJobsRunning: Count = described("Running scheduler-universe jobs, such as DAGMans.")
    TotalSchedulerJobsIdle: Count = described("Idle scheduler-universe jobs.")
    TotalLocalJobsRunning: Count = described("Running local-universe jobs.")
    TotalLocalJobsIdle: Count = described("Idle local-universe jobs.")
    MaxJobsRunning: Count = described("Its limit of running jobs.")
    Autoclusters: Count = described("Groups of alike jobs.")
    NumOwners: Count = described("Owners with jobs.")
    RecentStatsLifetime: Count = described("Seconds that the `Recent` counts cover.")
    RecentJobsSubmitted: Count = described("Jobs submitted in that window.")
    RecentJobsStarted: Count = described("Jobs started in it.")
    RecentJobsExited: Count = described("Shadows that ended in it, for any cause.")
    RecentJobsCompleted: Count = described("Jobs completed in it.")
    RecentJobsExitException: Count = described("Shadows that ended in it with an exception.")
    RecentJobsKilled: Count = described("Jobs killed in it.")
    RecentJobsShouldHold: Count = described("Jobs that shadows put on hold in it.")
    RecentJobsShouldRequeue: Count = described("Jobs that shadows requeued in it.")
    RecentJobsNotStarted: Count = described("Jobs that could not start in it.")
    TransferQueueNumUploading: Count = described("Jobs sending input.")
    TransferQueueNumDownloading: Count = described("Jobs fetching output.")
    TransferQueueNumWaitingToUpload: Count = described("Jobs waiting to send input.")
    TransferQueueNumWaitingToDownload: Count = described("Jobs waiting to fetch output.")
    TransferQueueMaxUploading: Count = described("Its limit of jobs sending input.")
    TransferQueueMaxDownloading: Count = described("Its limit of jobs fetching output.")
    MonitorSelfResidentSetSize: Count = described("Its memory, in KiB.")


class Schedd(ScheddStatistics, Snapshot):
    """Each schedd's own statistics, as it last told its collector.

    Levels:
    - `schedd`: one row a schedd. One that did not answer has `Answered: false`, `Error`, and no statistics.
    """

    ScheddName: Keyword = described("The schedd.")
    Pools: Keywords = described("The pools that list it. One that flocks is in several.")
    Answered: Flag = described("Whether its queue could be read in this pass.")
    Error: Keyword = described("Why not.")
    QuerySeconds: Measure = described("How long reading its queue took.")
    PercentOfJobLimit: Measure = described("`TotalRunningJobs` as a percentage of `MaxJobsRunning`.")
    MaxDagmansRunning: Count = described("Its limit of scheduler-universe jobs, from `StartSchedulerUniverse`.")
    SubmitsPerMinute: Measure = described("`RecentJobsSubmitted` a minute.")
    StartsPerMinute: Measure = described("`RecentJobsStarted` a minute.")
    ExitsPerMinute: Measure = described("`RecentJobsExited` a minute.")
    CompletionsPerMinute: Measure = described("`RecentJobsCompleted` a minute.")


def read_schedds(collector: str) -> list[tuple[Daemon, dict[str, Any]]]:
    """Return each schedd that the collector lists, with its statistics."""
    ads = query_collector(collector, "Schedd", ["Name", "StartSchedulerUniverse", *ScheddStatistics.model_fields])
    statistics = {keyword_value(ad.values.get("name")): schedd_statistics(ad) for ad in map(to_ad, ads)}
    return [(daemon, statistics.get(daemon.name, {})) for daemon in find_daemons(collector)]


def schedd_statistics(ad: Ad) -> dict[str, Any]:
    found = copy_fields(ScheddStatistics, ad.values)
    if found.get("MaxJobsRunning") and amount_from_text(found.get("TotalRunningJobs")) is not None:
        found["PercentOfJobLimit"] = 100 * found["TotalRunningJobs"] / found["MaxJobsRunning"]
    if window := found.get("RecentStatsLifetime"):
        found |= {
            rate: amount_from_text(60 * found[count] / window) for rate, count in _RATES.items() if count in found
        }
    if (start := ad.expressions.get("startscheduleruniverse")) and (limit := _DAGMAN_LIMIT.search(start.text)):
        found["MaxDagmansRunning"] = int(limit[1])
    return found


def _rows(readings: Readings[QueueSample]) -> Iterator[Row]:
    for name, pool in readings.schedd_pools.items():
        key = key_of(Pool=pool, ScheddName=name)
        if name in readings.answers:
            yield Row("schedd", key, readings.answers[name].statistics | {"Answered": True})
        else:
            yield Row("schedd", key, {"Answered": False, "Error": keyword_value(readings.missing.get(name))})


SCHEDDS = SnapshotKind("schedds", Schedd, QUEUE_READER, _rows)
