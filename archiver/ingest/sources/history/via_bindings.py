"""Queries a history through the Python bindings, which return one whole list."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import classad2

from archiver.classad.model import TRANSFER_TYPES
from archiver.condor.bindings import bindings, querying
from archiver.core import workers
from archiver.ingest.sources.history.query import REMEDY, History, HistoryQuery
from archiver.state.source_id import SourceKind


def query_bindings(
    history: History, query: HistoryQuery, limit: int | None = None, *, newest_first: bool = False
) -> Iterator[Any]:
    """Yield the matching ClassAds, or the `limit` newest of them. Each is freed once it is taken."""
    htcondor, source = bindings(), history.source
    with querying(f"cannot read the history of {source}", REMEDY):
        if source.kind is SourceKind.STARTD:
            ask = htcondor.Startd(history.daemon.ad()).history
        elif source.kind is SourceKind.EPOCHS:
            ask = partial(htcondor.Schedd(history.daemon.ad()).jobEpochHistory, ad_type="EPOCH")
        elif source.kind is SourceKind.TRANSFERS:
            ask = partial(htcondor.Schedd(history.daemon.ad()).jobEpochHistory, ad_type=",".join(TRANSFER_TYPES))
        else:
            ask = htcondor.Schedd(history.daemon.ad()).history
        since = classad2.ExprTree(query.since) if query.since else None
        classads = ask(query.constraint, list(query.attributes), limit or -1, since)
    workers.heartbeat()
    if newest_first:
        classads.reverse()
    while classads:
        yield classads.pop()
