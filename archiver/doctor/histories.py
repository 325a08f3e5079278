"""Checks of a schedd's job history and epoch history: how long each lasts, and how much of it can be read."""

import math
import shutil
import time
from collections.abc import Iterator
from typing import NamedTuple

import classad2

from archiver.condor import guard
from archiver.condor.bindings import to_ad, to_raw_ad
from archiver.condor.collector import Daemon, remote_setting
from archiver.config import Config
from archiver.config.settings import HistorySettings
from archiver.core import workers
from archiver.core.errors import SourceError
from archiver.core.times import DAY, HOUR, human_duration
from archiver.doctor.findings import Finding, Subject
from archiver.ingest.sources.history.pacing import INSTALL_TOOL
from archiver.ingest.sources.history.pages import page_size
from archiver.ingest.sources.history.query import History, HistoryQuery, NotOfferedError, query_bindings
from archiver.ingest.sources.history.transfers import TransferReader
from archiver.records.kinds import JOB_KINDS, JobKind

_RATE_SAMPLE, _SIZE_SAMPLE = 2000, 20
_SAFE_SPAN = DAY  # history that lasts this long covers a night's outage
_MIB = 2**20


class _HistoryFile(NamedTuple):
    kind: JobKind
    check: str
    name: str
    file_setting: str
    limit_prefix: str  # of the settings that end in `_LOG` and `_ROTATIONS`

    @property
    def remedy(self) -> str:
        return (
            f"Check that {self.file_setting} there names a file that HTCondor can read, "
            "and that HISTORY_HELPER_MAX_CONCURRENCY is not 0."
        )


_JOB_HISTORY = _HistoryFile(JOB_KINDS["jobs"], "history_span", "history", "HISTORY", "MAX_HISTORY")
_EPOCH_HISTORY = _HistoryFile(
    JOB_KINDS["attempts"], "epoch_span", "epoch history", "JOB_EPOCH_HISTORY", "MAX_EPOCH_HISTORY"
)


class HistoryFacts(NamedTuple):
    """The size, growth and limits of a schedd's job history or epoch history."""

    jobs_per_second: float
    bytes_per_job: float
    file_bytes: int | None
    rotations: int | None
    rotates_daily: bool
    scan_limit: int | None
    page_size: int | None = None  # through the bindings; None for a short history

    @property
    def scans(self) -> int:
        """The number of queries in which the bindings fetch the history when all its files are full."""
        if not (self.page_size and self.records_kept and self.rotations):
            return 1
        return math.ceil(self.records_kept * (1 + 1 / self.rotations) / self.page_size)

    @property
    def records_kept(self) -> float | None:
        """The number of records that the history holds just after a rotation, when it has the fewest."""
        if not (self.file_bytes and self.rotations and self.bytes_per_job):
            return None
        return self.file_bytes * self.rotations / self.bytes_per_job

    @property
    def seconds_kept(self) -> float | None:
        if self.records_kept is None or not self.jobs_per_second:
            return None
        by_size = self.records_kept / self.jobs_per_second
        return min(by_size, DAY * (self.rotations or 1)) if self.rotates_daily else by_size


def check_histories(subject: Subject, config: Config, daemon: Daemon) -> Iterator[Finding]:
    settings = config.history
    has_tool = settings.use_tool and shutil.which("condor_history") is not None
    measured: list[HistoryFacts] = []

    def check_jobs() -> Iterator[Finding]:
        measured.append(history := _measure(daemon, _JOB_HISTORY, settings))
        yield from judge_history(subject, history, config.interval, has_tool=has_tool, version=daemon.version)

    def check_epochs() -> Iterator[Finding]:
        try:
            measured.append(history := _measure(daemon, _EPOCH_HISTORY, settings))
        except NotOfferedError as error:
            yield subject.warning("epochs", error.problem, error.remedy)
            return
        yield subject.ok("epochs", "it keeps an epoch history")
        yield _check_span(subject, history, _EPOCH_HISTORY, config.interval)
        if settings.is_on("transfers"):
            yield from subject.catching_errors("transfers", _check_transfers(subject, daemon))

    if settings.enabled:
        yield from subject.catching_errors("history", check_jobs())
    if settings.is_on("epochs") or settings.is_on("transfers"):
        yield from subject.catching_errors("epochs", check_epochs())
    if settings.use_tool and not has_tool and (scans := max((history.scans for history in measured), default=0)) > 2:
        message = f"without condor_history, reading all that it can keep makes it scan a history {scans:,} times"
        yield subject.warning("condor_history", message, f"For a single scan, {INSTALL_TOOL}")


def _check_transfers(subject: Subject, daemon: Daemon) -> Iterator[Finding]:
    reader = TransferReader(daemon, "transfers", HistorySettings(use_tool=False))
    try:
        newest = reader.newest(_SIZE_SAMPLE)
    except NotOfferedError as error:
        yield subject.warning("transfers", error.problem, error.remedy)
        return
    if not newest:
        yield subject.ok("transfers", "its epoch history has no record of transfers yet")
    elif all(entry.id or entry.job_id in reader.too_long for entry in newest):
        yield subject.ok("transfers", "its records of transfers name their jobs")
    else:
        fix = "Add ClusterId, ProcId and NumShadowStarts to TRANSFER_JOB_ATTRS there."
        yield subject.error("transfers", "some of its records of transfers name no job", fix)


def _measure(daemon: Daemon, file: _HistoryFile, settings: HistorySettings) -> HistoryFacts:
    history, written = History(daemon, file.kind.name), file.kind.written
    try:
        dated = list(query_bindings(history, HistoryQuery(guard.are_whole_numbers(written), [written]), _RATE_SAMPLE))
        # Other types of record share the epoch file, and so count towards the room that an attempt takes.
        sample_size = _SIZE_SAMPLE * 5 if file.kind.epoch_types else _SIZE_SAMPLE
        whole = list(
            query_bindings(history, HistoryQuery(epoch_types=["ALL"] if file.kind.epoch_types else ()), sample_size)
        )
    except NotOfferedError:
        raise
    except SourceError as error:
        raise SourceError(error.problem, file.remedy) from None
    ends = sorted(end for ad in dated if type(end := to_ad(ad).values.get(written.lower())) is int)
    ends = ends[len(ends) // 20 :]  # a few wrong dates must not stretch the sample
    sample = [to_raw_ad(ad, "") for ad in whole]
    jobs = sum(_is_job_or_attempt(to_ad(ad).values) for ad in whole)
    scan_limit = _whole_number(daemon, "HISTORY_HELPER_MAX_HISTORY")
    # A schedd that tells its settings still says nothing of a size or count that has its built-in value.
    file_bytes, rotations = (20 * _MIB, 2) if scan_limit is not None else (None, None)
    return HistoryFacts(
        len(ends) / max(time.time() - ends[0], 60) if ends else 0,
        sum(len(raw.text) for raw in sample) / max(jobs, 1),
        _whole_number(daemon, f"{file.limit_prefix}_LOG", file_bytes),
        _whole_number(daemon, f"{file.limit_prefix}_ROTATIONS", rotations),
        file is _JOB_HISTORY and (remote_setting(daemon, "ROTATE_HISTORY_DAILY") or "").lower() == "true",
        scan_limit,
        page_size(sample, settings.catch_up_mb) if len(dated) == _RATE_SAMPLE else None,
    )


def _is_job_or_attempt(values: dict[str, object]) -> bool:
    """Tell a job's ad from the other types of epoch record. Before HTCondor 24.12, no record names its type."""
    return "globaljobid" in values and values.get("epochadtype", "EPOCH") == "EPOCH"


def _whole_number(daemon: Daemon, name: str, default: int | None = None) -> int | None:
    """Read a numeric setting, which may be arithmetic such as `20 * 1024 * 1024`."""
    workers.heartbeat()
    try:
        value = classad2.ExprTree(remote_setting(daemon, name) or "undefined").eval()
    except (classad2.ClassAdException, ValueError):
        return None
    return int(value) if type(value) in (int, float) else default


def judge_history(
    subject: Subject, history: HistoryFacts, interval: float, *, has_tool: bool, version: tuple[int, ...] = ()
) -> Iterator[Finding]:
    yield _check_span(subject, history, _JOB_HISTORY, interval)
    yield _check_scan_limit(subject, history, has_tool, version)


def _check_span(subject: Subject, history: HistoryFacts, file: _HistoryFile, interval: float) -> Finding:
    rate, kept, records = history.jobs_per_second, history.seconds_kept, file.kind.name
    size_setting, rotations_setting = f"{file.limit_prefix}_LOG", f"{file.limit_prefix}_ROTATIONS"
    if not rate:
        return subject.ok(file.check, f"its {file.name} is empty, so its job rate is not known")
    if kept is None:
        fix = f"Check {size_setting} and {rotations_setting} there."
        return subject.warning(file.check, f"it does not say how much {file.name} it keeps", fix)
    hours, hourly = _format_number(kept / HOUR), _format_number(HOUR * rate)
    message = f"its {file.name} lasts about {hours} hours at {hourly} {records} an hour"
    if kept >= _SAFE_SPAN:
        return subject.ok(file.check, message)
    size = _MIB * math.ceil((history.file_bytes or 0) * _SAFE_SPAN / kept / _MIB)
    fix = f"An outage longer than that loses {records}. For a day's worth, set `{size_setting} = {size}` there."
    report = subject.error if kept < 2 * interval else subject.warning
    return report(file.check, message, fix)


def _check_scan_limit(subject: Subject, history: HistoryFacts, has_tool: bool, version: tuple[int, ...]) -> Finding:
    rate, limit = history.jobs_per_second, history.scan_limit
    if limit is None:
        return subject.warning(
            "scan_limit", "it does not say its scan limit", "Check HISTORY_HELPER_MAX_HISTORY there."
        )
    message, fix = f"a query scans at most {limit:,} records", "Raise HISTORY_HELPER_MAX_HISTORY there"
    honoured = (23, 0, 12) <= version < (23, 1) or version >= (23, 8, 1)
    if has_tool and honoured:
        return subject.ok(
            "scan_limit", f"{message}; it honours -scanlimit, and condor_history is on the path to use it"
        )
    if rate and limit < (history.records_kept or float("inf")):
        message += f", which is the last {human_duration(limit / rate)} at its job rate"
    if honoured:
        message, fix = f"{message}; it honours -scanlimit", f"{fix}, or {INSTALL_TOOL}"
    else:
        shown = f"HTCondor {'.'.join(map(str, version))} ignores" if version else "its unknown version may ignore"
        message, fix = f"{message}; {shown} -scanlimit", f"{fix}, or upgrade it to 23.0.12, 23.8.1 or later."
    needed_span = min(history.seconds_kept or _SAFE_SPAN, _SAFE_SPAN)
    if limit >= (history.records_kept or 0) and (not rate or limit / rate >= needed_span):
        return subject.ok("scan_limit", message)
    return subject.warning("scan_limit", message, fix)


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"
