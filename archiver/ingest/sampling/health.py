"""The archiver's own state, as rows."""

from collections.abc import Iterable

from archiver.classad.secrets import redact_message
from archiver.core.text import without_login
from archiver.records.dates import as_date
from archiver.records.snapshots.rows import Row, key_of, keyword_value, pass_row
from archiver.state.state import SourceStatus


def health_rows(sources: Iterable[SourceStatus], archiver: str, shard: str, now: float) -> list[Row]:
    """Return a row for each source, and last the `pass` row."""
    ours = key_of(Archiver=archiver, Shard=shard)
    rows, failing = [], []
    for source in sources:
        kind = source.source.kind
        values = {
            "SourceKind": kind.value,
            "ScheddName": source.source.name if kind.names_schedd else None,
            "Failing": int(bool(source.error)),
            "Error": keyword_value(redact_message(without_login(source.error or ""))),
            "LastSuccess": int(source.last_success) if source.last_success else None,
            "NewestRecord": source.newest_record,
            "LagSeconds": source.lag(now),
            "Backlog": source.backlog,
            "Gaps": source.gaps,
            "GapsSince": as_date(source.gaps_since) or None,
            "GapsUntil": as_date(source.gaps_until) or None,
            "Parked": source.parked,
            "DeadLetters": source.dead_letters,
            **{outcome.title().replace("_", ""): total for outcome, total in source.counts.items()},
        }
        rows.append(Row("source", ours + key_of(Source=source.name), values))
        if source.error:
            failing.append(source.name)
    return [*rows, pass_row(len(rows) - len(failing), failing, ours)]
