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
from archiver.classad.model import RawAd
from archiver.condor.bindings import bindings, querying
from archiver.condor.collector import Daemon
from archiver.core import workers
from archiver.core.errors import SourceError
from archiver.records.kinds import HISTORY_KINDS
from archiver.state.source_id import SourceId, SourceKind

REMEDY = "Check that the daemon runs, keeps this history and grants us READ; `condor-archiver doctor` tests that."
_NO_SCAN_LIMIT = "2000000000"
# The tool does not say that it timed out. A working tool waits 20 s by default, and a broken tool fails at once.
_MIN_TIMEOUT_SECONDS = 10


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


def query_bindings(
    history: History, query: HistoryQuery, limit: int | None = None, *, newest_first: bool = False
) -> Iterator[Any]:
    """Yield the matching ClassAds, or only the newest `limit`. Each ad is freed once the caller has taken it."""
    htcondor, source, epoch_types = bindings(), history.source, HISTORY_KINDS[history.kind].epoch_types
    with querying(f"cannot read the history of {source}", REMEDY):
        if source.kind is SourceKind.STARTD:
            ask = htcondor.Startd(history.daemon.ad()).history
        elif epoch_types:
            ask = partial(htcondor.Schedd(history.daemon.ad()).jobEpochHistory, ad_type=",".join(epoch_types))
        else:
            ask = htcondor.Schedd(history.daemon.ad()).history
        since = classad2.ExprTree(query.since) if query.since else None
        classads = ask(query.constraint, list(query.attributes), limit or -1, since)
    workers.heartbeat()
    if newest_first:
        classads.reverse()
    while classads:
        yield classads.pop()


class BrokenToolError(SourceError):
    """`condor_history` failed without having waited for the schedd, so the bindings may be tried instead."""


def query_tool(tool: str, history: History, query: HistoryQuery) -> Iterator[RawAd]:
    """Yield the matching ads, newest first."""
    workers.heartbeat()
    problem = f"cannot read the history of {history.source}"
    with tempfile.TemporaryFile() as stderr:
        try:
            process = subprocess.Popen(
                [tool, *_arguments(history, query)],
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
            started = time.monotonic()
            last = None  # held back, since a tool that fails may have printed half an ad
            for raw in _ads_in(process.stdout, history):
                if last:
                    yield last
                last = raw
            if process.wait():
                stderr.seek(0)
                cause = " ".join(stderr.read(300).decode(errors="replace").split()) or "condor_history failed"
                has_waited = time.monotonic() - started >= _MIN_TIMEOUT_SECONDS
                raise (workers.WorkerTimeoutError if has_waited else BrokenToolError)(f"{problem}: {cause}", REMEDY)
            if last:
                yield last


def _arguments(history: History, query: HistoryQuery) -> list[str]:
    arguments = ["-pool", history.daemon.pool, "-name", history.daemon.name]
    if epoch_types := ",".join(HISTORY_KINDS[history.kind].epoch_types):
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
