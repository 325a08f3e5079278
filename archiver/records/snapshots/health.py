"""The rows of `health`: the archiver's own state."""

from archiver.records.fields import Count, Date, Keyword, Measure, Opaque, described
from archiver.records.snapshots.model import Snapshot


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
