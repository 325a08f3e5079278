"""Sends one query to a daemon's history, in either of two ways.

The Python bindings return one whole list. `condor_history` streams the ads and can raise the scan limit.
"""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

import classad2

from archiver.classad.formats.framing import NoAdsError, read_raw_ads
from archiver.classad.model import TRANSFER_TYPES, RawAd
from archiver.condor.bindings import bindings, despite_ended_session, lasting_session, querying
from archiver.condor.collector import Daemon
from archiver.core import workers
from archiver.core.errors import SourceError
from archiver.core.logs import log
from archiver.ingest.sources.history.long_lists import CONNECTION_DROPPED, without_long_lists
from archiver.records.kinds import EPOCH_TYPES_VERSION, HISTORY_KINDS
from archiver.state.source_id import SourceId, SourceKind

REMEDY = "Check that the daemon runs, keeps this history and grants us READ; `condor-archiver doctor` tests that."
_NO_SCAN_LIMIT = "2000000000"
# The tool does not say that it timed out. A working tool waits 20 s by default, and a broken tool fails at once.
_MIN_TIMEOUT_SECONDS = 10
_NO_EPOCH_HISTORY = "JOB_EPOCH_HISTORY undefined in remote configuration"  # the schedd's own words, since 10.5
_EPOCHS_REMEDY = (
    "Add the line `JOB_EPOCH_HISTORY = $(SPOOL)/epoch_history` to its configuration, and run condor_reconfig there. "
    "The daemon notices within ten times `interval`. Until then, all of a job's runs are put down to its last host."
)


class NotOfferedError(SourceError):
    """The schedd has no such history. That is no failure, and the schedd may have one later."""


class History(NamedTuple):
    """One history of one daemon."""

    daemon: Daemon
    kind: str  # a name in `HISTORY_KINDS`

    @property
    def source(self) -> SourceId:
        if self.daemon.kind == "startd":
            return SourceId(SourceKind.STARTD, self.daemon.name)
        return SourceId(SourceKind(HISTORY_KINDS[self.kind].source), self.daemon.name)


class HistoryQuery(NamedTuple):
    """The daemon scans from its newest record, and stops at the first that matches `since`."""

    constraint: str | None = None
    attributes: Sequence[str] = ()  # none, for whole ads
    since: str | None = None
    epoch_types: Sequence[str] = ()  # none, for the types of the history's own kind


def _for_daemon(history: History, query: HistoryQuery) -> HistoryQuery:
    """Fit a query to the daemon's version. Raise `NotOfferedError` if the daemon would misunderstand the query."""
    kind, version = HISTORY_KINDS[history.kind], history.daemon.version
    if history.daemon.kind == "startd" or not kind.epoch_types:
        return query
    if version < kind.first_version:
        needed = ".".join(map(str, kind.first_version))
        raise NotOfferedError(f"its HTCondor is too old to serve {kind.name}", f"Upgrade it to {needed} or later.")
    if version < EPOCH_TYPES_VERSION:  # from 23.4 on, the records of transfers would come too
        query = query._replace(constraint=f'unparse(GlobalJobId) != "" && ({query.constraint or "true"})')
    return query._replace(epoch_types=query.epoch_types or kind.epoch_types)


def _raise_if_not_offered(cause: str) -> None:
    if _NO_EPOCH_HISTORY in cause:
        raise NotOfferedError("it keeps no epoch history", _EPOCHS_REMEDY)


def query_bindings(
    history: History, query: HistoryQuery, limit: int | None = None, *, newest_first: bool = False
) -> Iterator[Any]:
    """Yield the matching ClassAds, or only the newest `limit`. Each ad is freed once the caller has taken it."""
    htcondor, source, query = bindings(), history.source, _for_daemon(history, query)
    with querying(f"cannot read the history of {source}", REMEDY), lasting_session():
        if source.kind is SourceKind.STARTD:
            ask = htcondor.Startd(history.daemon.ad()).history
        elif query.epoch_types:
            ask = partial(htcondor.Schedd(history.daemon.ad()).jobEpochHistory, ad_type=",".join(query.epoch_types))
        else:
            ask = htcondor.Schedd(history.daemon.ad()).history
        since = classad2.ExprTree(query.since) if query.since else None
        started = time.monotonic()
        try:
            classads = despite_ended_session(partial(ask, query.constraint, list(query.attributes), limit or -1, since))
        except Exception as error:
            _raise_if_not_offered(str(error))
            has_lists = not query.attributes and set(query.epoch_types) & {*TRANSFER_TYPES, "ALL"}
            if (
                not (has_lists and CONNECTION_DROPPED in str(error))
                or time.monotonic() - started > _MIN_TIMEOUT_SECONDS
            ):
                raise
            classads = without_long_lists(lambda *part: ask(*part, limit or -1, since), query.constraint)[:limit]
    workers.heartbeat()
    if newest_first:
        classads.reverse()
    while classads:
        yield classads.pop()


class BrokenToolError(SourceError):
    """`condor_history` failed without having waited for the schedd, so the bindings may be tried instead."""

    def log_fallback(self) -> None:
        is_too_old = "Unknown argument" in self.problem  # for epochs or their types, while it still serves for jobs
        report = log.debug if is_too_old else log.warning
        report("condor_history failed, so the bindings are used", cause=self.problem)


def query_tool(tool: str, history: History, query: HistoryQuery) -> Iterator[RawAd]:
    """Yield the matching ads, newest first."""
    workers.heartbeat()
    problem = f"cannot read the history of {history.source}"
    started = time.monotonic()  # before the tool starts its own wait
    with tempfile.TemporaryFile() as stderr:
        try:
            process = subprocess.Popen(
                [tool, *_arguments(history, _for_daemon(history, query))],
                # The tool refuses -epochs unless this machine names such a file too, which it then never reads.
                env={"_condor_JOB_EPOCH_HISTORY": os.devnull, **os.environ},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                preexec_fn=partial(workers.die_with, os.getpid()),
            )
        except OSError as error:
            raise BrokenToolError(f"{problem}: cannot run {tool}: {error.strerror}", REMEDY) from None
        with process, contextlib.ExitStack() as cleanup:
            cleanup.callback(process.kill)
            assert process.stdout is not None
            last = None  # held back, since a tool that fails may have printed half an ad
            for raw in _ads_in(process.stdout, history):
                if last:
                    yield last
                last = raw
            if process.wait():
                stderr.seek(0)
                cause = " ".join(stderr.read(300).decode(errors="replace").split()) or "condor_history failed"
                _raise_if_not_offered(cause)
                has_waited = time.monotonic() - started >= _MIN_TIMEOUT_SECONDS
                raise (workers.WorkerTimeoutError if has_waited else BrokenToolError)(f"{problem}: {cause}", REMEDY)
            if last:
                yield last


def _arguments(history: History, query: HistoryQuery) -> list[str]:
    arguments = ["-pool", history.daemon.pool, "-name", history.daemon.name]
    if epoch_types := ",".join(query.epoch_types):
        # `-transfer-history` is only in later releases. Without `-type`, the tool gives the attempts.
        arguments += ["-epochs"] if epoch_types == "EPOCH" else ["-epochs", "-type", epoch_types]
    arguments += ["-scanlimit", _NO_SCAN_LIMIT, "-stream-results", "-long"]
    options = {"-constraint": query.constraint, "-attributes": ",".join(query.attributes), "-since": query.since}
    for option, value in options.items():
        if value:
            arguments += [option, value]
    return arguments


def _ads_in(stream: IO[bytes], history: History) -> Iterator[RawAd]:
    role = HISTORY_KINDS[history.kind].role
    with contextlib.suppress(NoAdsError):
        # The tool prints no banners, but a torn banner can leave an attribute whose name starts with `***`.
        for number, raw in enumerate(read_raw_ads(stream, str(history.source), role, banners=False)):
            if number % 500 == 0:
                workers.heartbeat()
            yield raw._replace(line=0)
