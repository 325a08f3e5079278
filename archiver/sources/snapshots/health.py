"""The archiver's own state, as rows."""

from collections.abc import Iterable

from archiver.ads.secrets import redact
from archiver.sources.snapshots.rows import Row, closing_row, key_of, name_of
from archiver.state.ledger import SourceStatus
from archiver.text import without_login

_SCHEDD_SOURCES = ("schedd", "epochs", "shadow-log")


def health_rows(sources: Iterable[SourceStatus], archiver: str, shard: str, now: float) -> list[Row]:
    """The last row closes the pass."""
    ours = key_of(Archiver=archiver, Shard=shard)
    rows, failing = [], []
    for source in sources:
        kind, _, name = source.name.partition(":")
        values = {
            "SourceKind": kind,
            "ScheddName": name if kind in _SCHEDD_SOURCES else None,
            "Failing": int(bool(source.error)),
            "Error": name_of(redact(without_login(source.error or ""))),
            "LastSuccess": int(source.last_success) if source.last_success else None,
            "NewestRecord": source.newest_record,
            "LagSeconds": source.lag(now),
            "Backlog": source.backlog,
            "Gaps": source.gaps,
            "DeadLetters": source.dead_letters,
            **{outcome.title().replace("_", ""): total for outcome, total in source.counts.items()},
        }
        rows.append(Row("source", ours + key_of(Source=source.name), values))
        if source.error:
            failing.append(source.name)
    return [*rows, closing_row(len(rows) - len(failing), failing, ours)]
