"""The archiver's own state, as rows."""

from collections.abc import Iterable

from archiver.ads.secrets import redact_message
from archiver.records.dates import as_date
from archiver.records.fields import Count, Date, Keyword, Measure, Opaque, described
from archiver.snapshots.model import Snapshot
from archiver.snapshots.rows import Row, key_of, keyword_value, pass_row
from archiver.state.state import SourceStatus
from archiver.text import without_login


class Health(Snapshot):
    """The archiver's own state. Each archiver writes its own passes, so split by `Source` and take the maximum.

    Levels:
    - `source`: one row a source.
    - `shared`: one document, in `PREFIX-health-undated`, through which archivers share their latest samples.
    """

    Archiver: Keyword = described("The machine that the archiver runs on.")
    Shard: Keyword = described("Its shard, `I/N`.")
    Source: Keyword = described("The source, as `status` names it: `KIND:NAME`.")
    SourceKind: Keyword = described("The `KIND` of that name, such as `schedd`.")
    ScheddName: Keyword = described("The schedd, for a source that reads one.")
    Failing: Count = described("1 when the last pass failed, else 0.")
    Error: Keyword = described("Why it failed.")
    LastSuccess: Date = described("When the archive last had all that the source held.")
    NewestRecord: Date = described("Time of the newest record archived from it.")
    LagSeconds: Measure = described("Seconds since `LastSuccess`.")
    Backlog: Count = described("Records known to be waiting.")
    Gaps: Count = described("Open gaps in its history.")
    GapsSince: Date = described("When the first of them starts, if that is known.")
    GapsUntil: Date = described("When the last of them ends.")
    Parked: Count = described("Records that wait for a blocked index.")
    DeadLetters: Count = described("Dead letters waiting.")
    Stored: Count = described("Records stored, since the state directory was made.")
    AlreadyThere: Count = described("Records that the archive had already, likewise.")
    Filtered: Count = described("Records left out on purpose, likewise.")
    Dead: Count = described("Records that became dead letters, likewise.")
    SharedSamples: Opaque = described("For `shared`: the samples, compressed.")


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
