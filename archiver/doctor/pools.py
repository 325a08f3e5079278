"""Checks of collectors and schedds. Each check runs in a worker, so that a hung daemon is a finding."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

from archiver.condor import low_data
from archiver.condor.bindings import bindings, error_text, querying, to_ad
from archiver.condor.collector import Daemon, find_daemons, query_collector, remote_setting
from archiver.config import Config
from archiver.config.settings import matches_any, unmatched_globs
from archiver.core import workers
from archiver.core.errors import SourceError
from archiver.doctor.findings import CLOCK_TOLERANCE, Finding, Subject, excused
from archiver.doctor.histories import check_histories

_ANSWER_SECONDS = 20
_WORKERS = 8
_REFUSAL = re.compile(r"authenticat|authoriz|denied|security|token", re.IGNORECASE)
_LOG_STAMP = re.compile(r"^[\d/]+ [\d:]+ ")
_TOKEN_FIX = (
    "Make a token (`condor_token_create -identity archiver@DOMAIN -authz READ`), put it in the directory that "
    "_condor_SEC_TOKEN_DIRECTORY names, with mode 0600, and check ALLOW_READ there. See docs/security.md."
)


def check_pools(config: Config) -> Iterator[Finding]:
    isolated = partial(
        workers.map_isolated, heartbeat_timeout=min(_ANSWER_SECONDS, config.history.timeout), workers=_WORKERS
    )
    schedds: dict[str, Daemon] = {}
    all_answer = True
    for pool in dict.fromkeys([*config.pool, *config.snapshots.factory_pools]):
        results = [
            ([Subject(f"collector {address}").failure("reach", error)], None) if error else value
            for address, (value, error) in sorted(isolated(partial(_check_collector, config), set(pool.split(","))))
        ]
        listings = [listed for _, listed in results if listed is not None]
        for findings, listed in results:
            yield from excused(findings) if listings and listed is None else findings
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
    findings += _check_long_query(subject, config, partial(query_collector, address, "Collector", ["Name"]))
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
    findings += _check_long_query(subject, config, partial(daemon.ask, "query", attributes=["ClusterId"], limit=1))
    if config.history.enabled:
        findings.append(_check_job_ids(subject, daemon))
    return [*findings, *check_histories(subject, config, daemon)]


def _check_long_query(subject: Subject, config: Config, query: Callable[[str], object]) -> Iterator[Finding]:
    """Send a constraint as long as those of the snapshots, `why` and `job`. History needs none."""
    try:
        with querying("it refuses a long query", "See the daemon's log."):
            query(low_data.LONG_FALSE)
    except SourceError as error:
        report = subject.error if config.snapshots.enabled else subject.warning
        yield report("long_queries", error.problem, error.remedy)


def _check_job_ids(subject: Subject, daemon: Daemon) -> Finding:
    settings = (remote_setting(daemon, f"{prefix}IMMUTABLE_JOB_ATTRS") or "" for prefix in ("", "SYSTEM_"))
    if "globaljobid" in re.findall(r"\w+", " ".join(settings).lower()):
        return subject.ok("job_ids", "users cannot edit GlobalJobId")
    return subject.warning(
        "job_ids",
        "users can edit GlobalJobId, and so give a job the id of another schedd's job with the same number",
        "Set IMMUTABLE_JOB_ATTRS = $(IMMUTABLE_JOB_ATTRS) GlobalJobId there.",
    )
