"""Queries a schedd's history through `condor_history`, which streams it and can raise the scan limit."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from typing import IO

from archiver.classad.formats.framing import NoAdsError, read_raw_ads
from archiver.classad.model import TRANSFER_TYPES, RawAd
from archiver.core import workers
from archiver.core.errors import SourceError
from archiver.ingest.sources.history.query import REMEDY, History, HistoryQuery

_NO_SCAN_LIMIT = "2000000000"
# The tool does not say that it timed out. By default it waits 20 s, and a broken one fails at once.
MIN_TIMEOUT_SECONDS = 10


class BrokenToolError(SourceError):
    """`condor_history` failed without having waited for the schedd, so the bindings may be tried in its place."""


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
            last = None  # held back, since a tool that fails may have printed half of it
            for raw in _ads_in(process.stdout, history):
                if last:
                    yield last
                last = raw
            if process.wait():
                stderr.seek(0)
                cause = " ".join(stderr.read(300).decode(errors="replace").split()) or "condor_history failed"
                failure = (
                    BrokenToolError if time.monotonic() - started < MIN_TIMEOUT_SECONDS else workers.WorkerTimeoutError
                )
                raise failure(f"{problem}: {cause}", REMEDY)
            if last:
                yield last


def _arguments(history: History, query: HistoryQuery) -> list[str]:
    arguments = ["-pool", history.daemon.pool, "-name", history.daemon.name]
    if history.kind == "attempts":
        arguments.append("-epochs")
    elif history.kind == "transfers":  # `-transfer-history` is only in later releases
        arguments += ["-epochs", "-type", ",".join(TRANSFER_TYPES)]
    arguments += ["-scanlimit", _NO_SCAN_LIMIT, "-stream-results", "-long"]
    options = {"-constraint": query.constraint, "-attributes": ",".join(query.attributes), "-since": query.since}
    for option, value in options.items():
        if value:
            arguments += [option, value]
    return arguments


def _ads_in(stream: IO[bytes], history: History) -> Iterator[RawAd]:
    with contextlib.suppress(NoAdsError):
        # The tool prints no banners, but a torn one can leave an attribute whose name starts with `***`.
        for number, raw in enumerate(read_raw_ads(stream, str(history.source), history.role, banners=False)):
            if number % 500 == 0:
                workers.heartbeat()
            yield raw._replace(line=0)
