"""The conditions of the archive itself: stale data, and sources that fail, lag or lack records."""

from collections.abc import Callable, Iterator
from functools import partial

from archiver.core.times import DAY, HOUR, human_duration
from archiver.questions.formatting import counted
from archiver.questions.problems.condition import Condition, Finding, Unknown
from archiver.questions.problems.readings import NotKnownError, Readings, time_of
from archiver.records.problems import Severity
from archiver.records.snapshots.model import Health
from archiver.state.source_id import SourceId, SourceKind
from archiver.store.query import all_of, between, term
from archiver.store.searches import newest

LAG_SECONDS = _BACKLOG_SECONDS = HOUR // 2
_BACKLOG_RECORDS = 10_000
_PARKING_SHARE = 0.8
_SNAPSHOTS_GIVEN_UP_AFTER = 7 * DAY  # an archiver that has worked so long without them is meant to take none
_MAX_ERROR_CHARACTERS = 300

Findings = Iterator[Finding | Unknown]
Judge = Callable[[Readings, Health], Finding | Unknown | None]


def _stopped(readings: Readings) -> Findings:
    """Find that no archiver reports any more."""
    if not readings.own_health and (last := readings.latest("health")) and readings.is_stale(last):
        age = human_duration(readings.now - last.time)
        message = f"The archiver has not reported for {age}, so nothing newer is known."
        yield Finding({}, message, readings.now, since=last.time)


def _stale_snapshots(readings: Readings) -> Findings:
    last = readings.latest("queue")
    if last and readings.is_stale(last) and not any(_stopped(readings)):
        age = readings.now - last.time
        if age < _SNAPSHOTS_GIVEN_UP_AFTER or not readings.latest("health"):
            message = f"The latest snapshot of the pool is {human_duration(age)} old, so its present state is unknown."
            yield Finding({}, message, readings.now, since=last.time)


def _unreadable(readings: Readings) -> Findings:
    for cause in readings.failures[:1]:
        yield Finding({}, f"The archiver cannot check everything, because {cause}.", readings.now)


def _source_of(row: Health) -> SourceId:
    return SourceId.parse(row.Source or "")


def _stopped_shards(readings: Readings) -> Findings:
    """Find the archivers that have stopped while others work, unless the others have taken over their sources."""
    if not readings.can_read:
        raise NotKnownError
    working = [report for report in readings.reports if not report.has_stopped]
    taken_over = {row.Source for report in working for row in report.sources if row.LastAttempt}
    by_name = {f"{report.closing.Shard} on {report.closing.Archiver}": report for report in readings.reports}
    forgotten = (problem for problem in readings.known("shard_stopped") if problem.subject not in by_name)
    yield from (Unknown(problem.about, is_for_good=not readings.failures) for problem in forgotten)
    for name, (closing, sources, has_stopped) in by_name.items() if working else ():
        unread = (row for row in sources if row.LastAttempt and row.Source not in taken_over)
        if has_stopped and any(_source_of(row).kind.yields_jobs for row in unread):
            message = f"The archiver {name} has not reported for {human_duration(readings.now - time_of(closing))}."
            yield Finding({"archiver": name}, message, readings.now, since=time_of(closing))


def _full_parking(readings: Readings) -> Findings:
    for closing, _, _ in readings.reports:
        if (share := closing.ParkingFull or 0) > _PARKING_SHARE:
            yield Finding(
                {}, f"The room for parked records on {closing.Archiver} is {share:.0%} full.", time_of(closing)
            )


def _of_sources(kind: str, judge: Judge, readings: Readings) -> Findings:
    """Judge each archiver's sources. An archiver that has stopped counts only for the sources that no other has."""
    seen: set[str | None] = set()
    for _, sources, has_stopped in readings.reports:
        rows = (row for row in sources if not (has_stopped and row.Source in seen))
        yield from filter(None, (judge(readings, row) for row in rows))
        seen.update(row.Source for row in sources)
    if readings.failures:  # the other archivers' reports may be among what could not be read
        yield from (Unknown(problem.about) for problem in readings.known(kind) if problem.subject not in seen)


def _finding(row: Health, message: str, records: int | None = None, since: int | None = None) -> Finding:
    kind, about = _source_of(row).kind, {"schedd": row.ScheddName, "source": row.Source}
    jobs = records if kind.yields_jobs and kind.records == "jobs" else None
    return Finding(about, message, time_of(row), jobs, since=since)


def _unless_explained(readings: Readings, row: Health, finding: Finding) -> Finding | Unknown:
    """Return the finding, unless the source is no longer read, or fails by a fault that is a problem of its own."""
    if (row.LastAttempt or readings.now) < readings.now - DAY:
        return Unknown(finding.about, is_for_good=True)
    is_explained = readings.is_server_down
    with readings.unless_unknown():
        schedds = {schedd.ScheddName for schedd in readings.schedds if schedd.Answered is False}
        source, pools = _source_of(row), readings.silent_pools
        if source.kind is SourceKind.SNAPSHOTS:
            is_explained = bool(schedds or pools)
        else:
            is_explained = row.ScheddName in schedds or (source.kind is SourceKind.POOL and source.name in pools)
    return Unknown(finding.about) if is_explained else finding


def _failing(readings: Readings, row: Health) -> Finding | Unknown | None:
    if not row.Failing:
        return None
    message = f"The archiver fails at {row.Source}: {(row.Error or '')[:_MAX_ERROR_CHARACTERS].rstrip('. ')}."
    return _unless_explained(readings, row, _finding(row, message, since=row.LastSuccess))


def _lagging(readings: Readings, row: Health) -> Finding | Unknown | None:
    if (lag := row.LagSeconds or 0) <= LAG_SECONDS:
        return None
    message = f"The archive is {human_duration(lag)} behind {row.Source}."
    finding = _finding(row, message, row.Backlog or None, row.LastSuccess)
    return Unknown(finding.about) if row.Failing else _unless_explained(readings, row, finding)


def _growing(readings: Readings, row: Health) -> Finding | None:
    if (backlog := row.Backlog or 0) <= _BACKLOG_RECORDS:
        return None
    then = time_of(row) - _BACKLOG_SECONDS
    earlier = all_of(term("Level", "source"), term("Source", row.Source), between(then - HOUR, then + 1))
    before = (newest(readings.archive, "health", earlier) or {}).get("Backlog", 0)
    message = f"Records come to {row.Source} faster than they are archived: {backlog:,} wait."
    return _finding(row, message, backlog, then) if _BACKLOG_RECORDS < before < backlog else None


def _gaps(_: Readings, row: Health) -> Finding | None:
    message = f"Records of {row.Source} may be missing: its history has {counted(row.Gaps or 0, 'gap')}."
    return _finding(row, message, since=row.GapsSince) if row.Gaps else None


def _dead_letters(_: Readings, row: Health) -> Finding | None:
    message = f"The archive lacks {counted(row.DeadLetters or 0, 'record')} of {row.Source} that could not be stored."
    return _finding(row, message, row.DeadLetters) if row.DeadLetters else None


def _parked(_: Readings, row: Health) -> Finding | None:
    records = counted(row.Parked or 0, "record")
    message = f"The archive lacks {records} of {row.Source}, parked until an index or a hook works again."
    return _finding(row, message, row.Parked) if row.Parked else None


def _warning(_: Readings, row: Health) -> Finding | None:
    message = f"The archiver has {counted(row.Warnings or 0, 'warning')} about {row.Source}."
    return _finding(row, message) if row.Warnings else None


def _source_condition(kind: str, severity: Severity, judge: Judge, lasts: int = 0, **texts: str) -> Condition:
    texts = {"command": "status", "page": "/dashboard/health"} | texts
    return Condition(kind, severity, partial(_of_sources, kind, judge), ("schedd", "source"), lasts=lasts, **texts)


# A reader judges these for itself, since an archiver that has stopped cannot say so.
STALE_DATA = (
    Condition(
        "archiver_stopped",
        Severity.CRITICAL,
        _stopped,
        (),
        alert="CondorArchiverDown",
        summary="condor-archiver does not answer",
        ending="The archiver reports again.",
        advice="Jobs are safe only as long as the schedds' history lasts. See the service's journal.",
        command="status",
        page="/dashboard/health",
        expression='up{job="condor-archiver"} == 0 or absent(up{job="condor-archiver"})',
    ),
    Condition(
        "snapshots_stale",
        Severity.WARNING,
        _stale_snapshots,
        (),
        alert="CondorPoolSnapshotsStale",
        summary="The latest snapshot of the pool is old",
        ending="The latest snapshot of the pool is no longer overdue.",
        advice="Until there is a new one, no problem of a schedd, site or negotiator can begin or end.",
        command="doctor",
        page="/dashboard/health",
    ),
)
ARCHIVE_CONDITIONS = (
    Condition(
        "shard_stopped",
        Severity.CRITICAL,
        _stopped_shards,
        ("archiver",),
        alert="CondorArchiverShardStopped",
        summary="The archiver {archiver} has stopped",
        ending="The sources of the archiver {archiver} are read again.",
        advice="Its jobs are safe only as long as the schedds' history lasts. See the service's journal there.",
        command="report health",
        page="/dashboard/health",
    ),
    _source_condition(
        "gap",
        Severity.CRITICAL,
        _gaps,
        alert="CondorArchiverGap",
        summary="Jobs of {source} may be missing",
        ending="No gap is left open in {source}.",
        advice="Backfill that stretch of time, or dismiss the gap.",
        expression="condor_archiver_gaps > 0",
    ),
    Condition(
        "parking_nearly_full",
        Severity.CRITICAL,
        _full_parking,
        (),
        alert="CondorArchiverParkingNearlyFull",
        summary="condor-archiver is running out of room for parked records",
        ending="There is room for parked records again.",
        advice="When it is full, the sources stop. Mend what the records wait for.",
        command="status",
        page="/dashboard/health",
        expression=f"condor_archiver_parked_bytes > {_PARKING_SHARE} * condor_archiver_parked_limit_bytes",
    ),
    _source_condition(
        "source_failing",
        Severity.WARNING,
        _failing,
        HOUR // 4,
        alert="CondorArchiverSourceFailing",
        summary="Passes over {source} fail",
        ending="The archiver no longer fails at {source}.",
        advice="The error comes with its remedy.",
        expression="condor_archiver_source_failing == 1",
    ),
    _source_condition(
        "source_lagging",
        Severity.WARNING,
        _lagging,
        HOUR // 12,
        alert="CondorArchiverLagging",
        summary="The archive is behind {source}",
        ending="The archive has caught up with {source}.",
        advice="Its jobs are safe only as long as its history lasts.",
        expression=f"condor_archiver_lag_seconds > {LAG_SECONDS}",
    ),
    _source_condition(
        "backlog_growing",
        Severity.WARNING,
        _growing,
        alert="CondorArchiverBacklogGrowing",
        summary="Jobs finish on {source} faster than they are archived",
        ending="The backlog of {source} no longer grows.",
        advice="Check the search server's load. Raise the setting workers, or split the schedds into shards.",
        expression=f"condor_archiver_backlog_records > (condor_archiver_backlog_records offset {_BACKLOG_SECONDS}s"
        f" > {_BACKLOG_RECORDS})",
    ),
    _source_condition(
        "dead_letters",
        Severity.WARNING,
        _dead_letters,
        alert="CondorArchiverDeadLetters",
        summary="Records of {source} were refused",
        ending="No dead letters of {source} are left.",
        advice="Mend the cause, and retry them.",
        command="dead-letters list",
        expression="condor_archiver_dead_letters > 0",
    ),
    _source_condition(
        "records_parked",
        Severity.WARNING,
        _parked,
        alert="CondorArchiverRecordsParked",
        summary="Records of {source} wait for an index or a hook",
        ending="No records of {source} are parked any more.",
        advice="They are archived by themselves once the cause is mended.",
        expression="condor_archiver_parked_records > 0",
    ),
    _source_condition(
        "source_warning",
        Severity.INFO,
        _warning,
        HOUR,
        alert="CondorArchiverSourceWarning",
        summary="{source} needs a look",
        ending="The warning of {source} has gone.",
        advice="Archiving goes on.",
        expression="condor_archiver_source_warnings > 0",
    ),
    # This one is last, since it reports on the others.
    Condition(
        "archive_unreadable",
        Severity.CRITICAL,
        _unreadable,
        (),
        alert="CondorArchiverCannotRead",
        summary="condor-archiver cannot read its archive",
        ending="The archiver can read its archive again.",
        advice="Check the search server. Until it is whole again, other problems may go unnoticed.",
        command="doctor",
        page="/dashboard/health",
    ),
)
