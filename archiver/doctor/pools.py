"""Checks of collectors and schedds. Each runs in a worker, so that a hung daemon is a finding."""

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from archiver import workers
from archiver.config import Config
from archiver.config.settings import matches_any
from archiver.doctor.findings import CLOCK_TOLERANCE, Finding, Subject
from archiver.errors import SourceError
from archiver.sources.pool import (
    Daemon,
    bindings,
    failure_of,
    find_daemons,
    query_collector,
    remote_setting,
    to_ad,
    to_raw_ad,
)
from archiver.text import human_duration

_ANSWER_SECONDS = 20
_AT_ONCE = 8
_RATE_SAMPLE, _SIZE_SAMPLE = 2000, 20
_SAFE_SPAN = 86400  # history that lasts this long covers a night's outage
_REFUSAL = re.compile(r"authenticat|authoriz|denied|security|token", re.IGNORECASE)
_LOG_STAMP = re.compile(r"^[\d/]+ [\d:]+ ")
_TOKEN_FIX = (
    "Make a token (`condor_token_create -identity archiver@DOMAIN -authz READ`), put it in the directory that "
    "_condor_SEC_TOKEN_DIRECTORY names, with mode 0600, and check ALLOW_READ there. See docs/security.md."
)


class History(NamedTuple):
    """A schedd's history, as far as the schedd says."""

    jobs_per_second: float
    bytes_per_job: float
    file_bytes: int | None
    rotations: int | None
    rotates_daily: bool
    scan_limit: int | None

    @property
    def records_kept(self) -> float | None:
        """Just after a rotation, when only the rotated files hold any."""
        if not (self.file_bytes and self.rotations and self.bytes_per_job):
            return None
        return self.file_bytes * self.rotations / self.bytes_per_job

    @property
    def seconds_kept(self) -> float | None:
        if self.records_kept is None or not self.jobs_per_second:
            return None
        by_size = self.records_kept / self.jobs_per_second
        return min(by_size, 86400 * (self.rotations or 1)) if self.rotates_daily else by_size


def check_pools(config: Config) -> Iterator[Finding]:
    deadline = min(_ANSWER_SECONDS, config.history.timeout)
    schedds: dict[str, Daemon] = {}
    all_answer = True
    for pool in dict.fromkeys([*config.pool, *config.snapshots.factory_pools]):
        findings, listed = _pool(config, pool, deadline)
        yield from findings
        if pool in config.pool:
            all_answer &= listed is not None
            schedds |= {daemon.name: daemon for daemon in listed or ()}
    if config.pool and all_answer:
        yield from _unmatched(config, list(schedds))
    ours = [daemon for name, daemon in schedds.items() if config.wants_schedd(name) and config.in_shard(name)]
    results = workers.map_isolated(lambda daemon: _schedd(config, daemon), ours, deadline=deadline, workers=_AT_ONCE)
    for daemon, (value, error) in sorted(results, key=lambda result: result[0].name):
        yield from [Subject(f"schedd {daemon.name}").failure("reach", error)] if error else value


def _pool(config: Config, pool: str, deadline: float) -> tuple[list[Finding], list[Daemon] | None]:
    findings: list[Finding] = []
    schedds: list[Daemon] | None = None
    results = workers.map_isolated(partial(_collector, config), pool.split(","), deadline=deadline, workers=_AT_ONCE)
    for address, (value, error) in sorted(results, key=lambda result: result[0]):
        found, listed = ([Subject(f"collector {address}").failure("reach", error)], None) if error else value
        findings += found
        if listed is not None:
            schedds = [*(schedds or ()), *listed]
    if schedds is not None:  # a dead collector is only a warning while its spare answers
        findings = [each._replace(level="warning") if each.level == "error" else each for each in findings]
    return findings, schedds


def _unmatched(config: Config, names: list[str]) -> Iterator[Finding]:
    subject = Subject("configuration")
    if not names:
        yield subject.warning("schedds", "no collector lists a schedd", "Check that pool names the central manager.")
    for glob in config.schedd:
        if names and not any(matches_any(name, [glob]) for name in names):
            yield subject.error(
                "schedds", f"no schedd matches {glob}", f"Choose among: {', '.join(sorted(names)[:20])}."
            )


@contextlib.contextmanager
def _library_log() -> Iterator[Callable[[], str]]:
    """HTCondor's exceptions do not tell a refusal from a dead port; its log does. This takes a worker's stderr."""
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


def _collector(config: Config, address: str) -> tuple[list[Finding], list[Daemon] | None]:
    """With the schedds that it lists, or None if it did not answer."""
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
    if globs and not any(matches_any(daemon.name, globs) for daemon in find_daemons(address, "startd")):
        findings.append(subject.warning("startds", "it lists none of history.startds", "Give machines' names."))
    return findings, schedds


def _schedd(config: Config, daemon: Daemon) -> list[Finding]:
    subject = Subject(f"schedd {daemon.name}")
    htcondor = bindings()
    with _library_log() as logged:
        try:
            htcondor.Schedd(daemon.ad()).query("false", ["ClusterId"], limit=1)
        except (htcondor.HTCondorException, OSError, RuntimeError) as error:
            address = daemon.location["MyAddress"].strip("<>").partition("?")[0]
            fix = f"Check that it runs, that the firewall lets this machine reach {address}, and ALLOW_READ there."
            return [_unanswered(subject, logged() or failure_of(error), fix)]
    findings = [subject.ok("reach", "it answers, and grants READ access")]
    if config.history.enabled:
        findings += subject.guarded("history", _history_findings(subject, config, daemon))
    return findings


def _history_findings(subject: Subject, config: Config, daemon: Daemon) -> Iterator[Finding]:
    if config.history.epochs and not remote_setting(daemon, "JOB_EPOCH_HISTORY"):
        yield subject.error("epochs", "it keeps no epoch history", "Set JOB_EPOCH_HISTORY there.")
    has_tool = config.history.use_tool and shutil.which("condor_history") is not None
    yield from judge_history(subject, _measure(daemon), config.interval, has_tool=has_tool)


def _measure(daemon: Daemon) -> History:
    htcondor = bindings()
    schedd = htcondor.Schedd(daemon.ad())
    try:
        stamps = schedd.history("true", ["EnteredCurrentStatus"], _RATE_SAMPLE)
        workers.beat()
        sizes = [len(to_raw_ad(ad, "").text) for ad in schedd.history("true", [], _SIZE_SAMPLE)]
    except (htcondor.HTCondorException, OSError, RuntimeError) as error:
        fix = "Check that HISTORY is set there, and that HISTORY_HELPER_MAX_CONCURRENCY is not 0."
        raise SourceError(f"cannot read its history: {failure_of(error)}", fix) from None
    ends = sorted(end for ad in stamps if type(end := to_ad(ad).values.get("enteredcurrentstatus")) is int)
    ends = ends[len(ends) // 20 :]  # a few odd dates must not stretch the sample
    scan_limit = _whole_number(daemon, "HISTORY_HELPER_MAX_HISTORY")
    # A schedd that tells its settings still says nothing of these two while they have their built-in values.
    file_bytes, rotations = (20 * 2**20, 2) if scan_limit is not None else (None, None)
    return History(
        len(ends) / max(time.time() - ends[0], 60) if ends else 0,
        sum(sizes) / len(sizes) if sizes else 0,
        _whole_number(daemon, "MAX_HISTORY_LOG", file_bytes),
        _whole_number(daemon, "MAX_HISTORY_ROTATIONS", rotations),
        (remote_setting(daemon, "ROTATE_HISTORY_DAILY") or "").lower() == "true",
        scan_limit,
    )


def _whole_number(daemon: Daemon, name: str, default: int | None = None) -> int | None:
    """A setting may be arithmetic, such as `20 * 1024 * 1024`."""
    import classad2

    workers.beat()
    try:
        value = classad2.ExprTree(remote_setting(daemon, name) or "undefined").eval()
    except (classad2.ClassAdException, ValueError):
        return None
    return int(value) if type(value) in (int, float) else default


def judge_history(subject: Subject, history: History, interval: float, *, has_tool: bool) -> Iterator[Finding]:
    rate, kept, limit = history.jobs_per_second, history.seconds_kept, history.scan_limit
    if not rate:
        yield subject.ok("history_span", "its history is empty, so its job rate is not known")
    elif kept is None:
        fix = "Check MAX_HISTORY_LOG and MAX_HISTORY_ROTATIONS there."
        yield subject.warning("history_span", "it does not say how much history it keeps", fix)
    else:
        message = f"its history lasts about {_hours(kept)} at {_figure(3600 * rate)} jobs an hour"
        fix = "Raise MAX_HISTORY_LOG or MAX_HISTORY_ROTATIONS there: an outage longer than that loses jobs."
        report = subject.error if kept < 2 * interval else subject.warning
        yield subject.ok("history_span", message) if kept >= _SAFE_SPAN else report("history_span", message, fix)
    if limit is None:
        yield subject.warning("scan_limit", "it does not say its scan limit", "Check HISTORY_HELPER_MAX_HISTORY there.")
        return
    message = f"a query scans at most {limit:,} records"
    if has_tool:
        yield subject.ok("scan_limit", f"{message}; condor_history is on the path to get past that")
    elif limit >= (history.records_kept or 0) and (not rate or limit / rate >= min(kept or _SAFE_SPAN, _SAFE_SPAN)):
        yield subject.ok("scan_limit", message)
    else:
        yield subject.warning(
            "scan_limit",
            f"{message}, which is the last {human_duration(limit / rate)} at its job rate" if rate else message,
            "Raise HISTORY_HELPER_MAX_HISTORY there, or put condor_history on the path here.",
        )


def _figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.2g}"


def _hours(seconds: float) -> str:
    return f"{_figure(seconds / 3600)} hours"
