"""Checks of collectors and schedds. Each check runs in a worker, so that a hung daemon is a finding."""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import classad2

from archiver.condor import guard
from archiver.condor.bindings import bindings, error_text, querying, to_ad, to_raw_ad
from archiver.condor.collector import Daemon, find_daemons, query_collector, remote_setting
from archiver.config import Config
from archiver.config.settings import HistorySettings, matches_any, unmatched_globs
from archiver.core import workers
from archiver.core.errors import SourceError
from archiver.core.times import DAY, HOUR, human_duration
from archiver.doctor.findings import CLOCK_TOLERANCE, Finding, Subject, excused
from archiver.ingest.sources.history.transfers import TransferReader
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS, JobKind

_ANSWER_SECONDS = 20
_WORKERS = 8
_RATE_SAMPLE, _SIZE_SAMPLE = 2000, 20
_SAFE_SPAN = DAY  # history that lasts this long covers a night's outage
_REFUSAL = re.compile(r"authenticat|authoriz|denied|security|token", re.IGNORECASE)
_LOG_STAMP = re.compile(r"^[\d/]+ [\d:]+ ")
_TOKEN_FIX = (
    "Make a token (`condor_token_create -identity archiver@DOMAIN -authz READ`), put it in the directory that "
    "_condor_SEC_TOKEN_DIRECTORY names, with mode 0600, and check ALLOW_READ there. See docs/security.md."
)


class _HistoryFile(NamedTuple):
    kind: JobKind
    check: str
    name: str
    file_setting: str
    limit_prefix: str  # of the settings that end in `_LOG` and `_ROTATIONS`

    @property
    def remedy(self) -> str:
        return f"Check that {self.file_setting} is set there, and that HISTORY_HELPER_MAX_CONCURRENCY is not 0."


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


def check_pools(config: Config) -> Iterator[Finding]:
    isolated = partial(
        workers.map_isolated, heartbeat_timeout=min(_ANSWER_SECONDS, config.history.timeout), workers=_WORKERS
    )
    schedds: dict[str, Daemon] = {}
    all_answer = True
    for pool in dict.fromkeys([*config.pool, *config.snapshots.factory_pools]):
        findings: list[Finding] = []
        listings = []
        for address, (value, error) in sorted(isolated(partial(_check_collector, config), set(pool.split(",")))):
            checked, listed = ([Subject(f"collector {address}").failure("reach", error)], None) if error else value
            findings += checked
            listings += [] if listed is None else [listed]
        yield from excused(findings) if listings else findings
        if pool in config.pool:
            all_answer &= bool(listings)
            schedds |= {daemon.name: daemon for listed in listings for daemon in listed}
    if config.pool and all_answer:
        yield from _unmatched(config, list(schedds))
    chosen = [name for name in schedds if config.wants_schedd(name) and config.in_shard(name)]
    for name, (value, error) in sorted(isolated(lambda name: _check_schedd(config, schedds[name]), chosen)):
        yield from [Subject(f"schedd {name}").failure("reach", error)] if error else value


def _unmatched(config: Config, names: list[str]) -> Iterator[Finding]:
    subject = Subject("configuration")
    if not names:
        yield subject.warning("schedds", "no collector lists a schedd", "Check that pool names the central manager.")
        return
    for glob in unmatched_globs(config.schedd, names):
        yield subject.error("schedds", f"no schedd matches {glob}", f"Choose among: {', '.join(sorted(names)[:20])}.")


@contextlib.contextmanager
def _library_log() -> Iterator[Callable[[], str]]:
    """Capture HTCondor's log from this worker's stderr. Only the log tells a refusal from a dead port."""
    htcondor = bindings()
    with tempfile.TemporaryFile("a+", errors="replace") as file:
        os.dup2(file.fileno(), 2)
        htcondor.param["TOOL_DEBUG"] = "D_ALWAYS"
        htcondor.enable_debug()

        def last_lines() -> str:
            file.seek(0)
            return " ".join(_LOG_STAMP.sub("", line) for line in file.read().splitlines()[-2:])[:400]

        yield last_lines


def _unanswered(subject: Subject, cause: str, fix: str) -> Finding:
    if _REFUSAL.search(cause):
        return subject.error("authentication", f"it refuses us: {cause}", _TOKEN_FIX)
    return subject.error("reach", f"cannot query it: {cause}", fix)


def _check_collector(config: Config, address: str) -> tuple[list[Finding], list[Daemon] | None]:
    """Check one collector. Also return the listed schedds, or None if the collector did not answer."""
    subject = Subject(f"collector {address}")
    with _library_log() as logged:
        try:
            schedds = find_daemons(address)
        except SourceError:
            fix = "Check the host and port in pool, that the collector runs, and the firewall."
            return [_unanswered(subject, logged() or "no answer", fix)], None
    findings = [subject.ok("reach", f"it answers; schedds listed: {len(schedds)}")]
    stamps = [to_ad(ad).values for ad in query_collector(address, "Schedd", ["Name", "MyCurrentTime", "LastHeardFrom"])]
    if stamps:
        # The collector evaluates the constraint by its own clock.
        earliest, latest = int(time.time()) - CLOCK_TOLERANCE, int(time.time()) + CLOCK_TOLERANCE
        if query_collector(address, "Schedd", ["Name"], f"time() >= {earliest} && time() <= {latest}"):
            findings.append(subject.clock(0))
        else:
            findings.append(subject.wrong_clock(f"its clock is more than {CLOCK_TOLERANCE} s from this machine's"))
    for stamp in stamps:
        sent, received = stamp.get("mycurrenttime"), stamp.get("lastheardfrom")
        if type(sent) is int and type(received) is int and abs(sent - received) > CLOCK_TOLERANCE:
            findings.append(Subject(f"schedd {stamp.get('name')}").clock(sent - received, "its collector's"))
    globs = config.history.startds
    startds = find_daemons(address, "startd") if globs else []
    if globs and not any(matches_any(name, globs) for daemon in startds for name in daemon.names):
        findings.append(subject.warning("startds", "it lists none of history.startds", "Give machines' names."))
    return findings, schedds


def _check_schedd(config: Config, daemon: Daemon) -> list[Finding]:
    subject = Subject(f"schedd {daemon.name}")
    htcondor = bindings()
    with _library_log() as logged:
        try:
            htcondor.Schedd(daemon.ad()).query("false", ["ClusterId"], limit=1)
        except (htcondor.HTCondorException, OSError, RuntimeError) as error:
            address = daemon.location["MyAddress"].strip("<>").partition("?")[0]
            fix = f"Check that it runs, that the firewall lets this machine reach {address}, and ALLOW_READ there."
            return [_unanswered(subject, logged() or error_text(error), fix)]
    findings = [subject.ok("reach", "it answers, and grants READ access")]
    if config.history.enabled:
        findings.append(_check_job_ids(subject, daemon))
        findings += subject.catching_errors("history", _check_history(subject, config, daemon))
    if any(kind.epoch_types and getattr(config.history, kind.setting) for kind in HISTORY_KINDS.values()):
        findings += subject.catching_errors("epochs", _check_epochs(subject, config, daemon))
    if config.history.transfers:
        findings += subject.catching_errors("transfers", _check_transfers(subject, daemon))
    return findings


def _check_job_ids(subject: Subject, daemon: Daemon) -> Finding:
    settings = (remote_setting(daemon, f"{prefix}IMMUTABLE_JOB_ATTRS") or "" for prefix in ("", "SYSTEM_"))
    if "globaljobid" in re.findall(r"\w+", " ".join(settings).lower()):
        return subject.ok("job_ids", "users cannot edit GlobalJobId")
    return subject.warning(
        "job_ids",
        "users can edit GlobalJobId, and so give a job the id of another schedd's job with the same number",
        "Set IMMUTABLE_JOB_ATTRS = $(IMMUTABLE_JOB_ATTRS) GlobalJobId there.",
    )


def _check_history(subject: Subject, config: Config, daemon: Daemon) -> Iterator[Finding]:
    has_tool = config.history.use_tool and shutil.which("condor_history") is not None
    history = _measure(daemon, _JOB_HISTORY, bindings().Schedd(daemon.ad()).history)
    yield from judge_history(subject, history, config.interval, has_tool=has_tool, version=daemon.version)


def _check_epochs(subject: Subject, config: Config, daemon: Daemon) -> Iterator[Finding]:
    if not remote_setting(daemon, _EPOCH_HISTORY.file_setting):
        yield subject.error("epochs", "it keeps no epoch history", "Set JOB_EPOCH_HISTORY there.")
        return
    query = partial(bindings().Schedd(daemon.ad()).jobEpochHistory, ad_type=",".join(_EPOCH_HISTORY.kind.epoch_types))
    history = _measure(daemon, _EPOCH_HISTORY, query)
    # Records of file transfers share the file, and so count towards the room that an attempt takes.
    with querying("cannot read its epoch history", _EPOCH_HISTORY.remedy):
        records = query("true", [], _SIZE_SAMPLE * 5, ad_type="ALL")
    if attempts := sum(to_ad(ad).values.get("epochadtype") in _EPOCH_HISTORY.kind.epoch_types for ad in records):
        history = history._replace(bytes_per_job=_size(records) / attempts)
    yield _check_span(subject, history, _EPOCH_HISTORY, config.interval)


def _check_transfers(subject: Subject, daemon: Daemon) -> Iterator[Finding]:
    if not remote_setting(daemon, _EPOCH_HISTORY.file_setting):  # the check of the epochs says so
        return
    newest = TransferReader(daemon, "transfers", HistorySettings(use_tool=False)).newest(_SIZE_SAMPLE)
    if not newest:
        message = "its epoch history has no record of transfers"
        yield subject.warning("transfers", message, "That is right if no job has transferred a URL lately.")
    elif all(entry.id for entry in newest):
        yield subject.ok("transfers", "its records of transfers name their jobs")
    else:
        fix = "Add ClusterId, ProcId and NumShadowStarts to TRANSFER_JOB_ATTRS there."
        yield subject.error("transfers", "some of its records of transfers name no job", fix)


def _measure(daemon: Daemon, file: _HistoryFile, query: Callable[..., list[Any]]) -> HistoryFacts:
    with querying(f"cannot read its {file.name}", file.remedy):
        dated = query(guard.are_whole_numbers(file.kind.written), [file.kind.written], _RATE_SAMPLE)
    with querying(f"cannot read its {file.name}", file.remedy):
        whole = query("true", [], _SIZE_SAMPLE)
    ends = sorted(end for ad in dated if type(end := to_ad(ad).values.get(file.kind.written.lower())) is int)
    ends = ends[len(ends) // 20 :]  # a few wrong dates must not stretch the sample
    scan_limit = _whole_number(daemon, "HISTORY_HELPER_MAX_HISTORY")
    # A schedd that tells its settings still says nothing of a size or count that has its built-in value.
    file_bytes, rotations = (20 * 2**20, 2) if scan_limit is not None else (None, None)
    return HistoryFacts(
        len(ends) / max(time.time() - ends[0], 60) if ends else 0,
        _size(whole) / len(whole) if whole else 0,
        _whole_number(daemon, f"{file.limit_prefix}_LOG", file_bytes),
        _whole_number(daemon, f"{file.limit_prefix}_ROTATIONS", rotations),
        file is _JOB_HISTORY and (remote_setting(daemon, "ROTATE_HISTORY_DAILY") or "").lower() == "true",
        scan_limit,
    )


def _size(classads: list[Any]) -> int:
    return sum(len(to_raw_ad(ad, "").text) for ad in classads)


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
    fix = f"Raise {size_setting} or {rotations_setting} there: an outage longer than that loses {records}."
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
        message, fix = f"{message}; it honours -scanlimit", f"{fix}, or put condor_history on the path here."
    else:
        shown = f"HTCondor {'.'.join(map(str, version))} ignores" if version else "its unknown version may ignore"
        message, fix = f"{message}; {shown} -scanlimit", f"{fix}, or upgrade it to 23.0.12, 23.8.1 or later."
    needed_span = min(history.seconds_kept or _SAFE_SPAN, _SAFE_SPAN)
    if limit >= (history.records_kept or 0) and (not rate or limit / rate >= needed_span):
        return subject.ok("scan_limit", message)
    return subject.warning("scan_limit", message, fix)


def _format_number(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"
