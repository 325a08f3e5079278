"""Names the sources of records, as `status`, the metrics and the state file show them: `KIND:NAME`."""

from dataclasses import dataclass
from enum import StrEnum

from archiver.records.kinds import HISTORY_KINDS

_KIND_OF_SOURCE = {kind.source: name for name, kind in HISTORY_KINDS.items()}


class SourceKind(StrEnum):
    SCHEDD = "schedd"
    EPOCHS = "epochs"
    TRANSFERS = "transfers"
    STARTD = "startd"
    PER_JOB = "per-job"
    FILES = "files"
    ADSTASH = "adstash"
    POOL = "pool"
    SNAPSHOTS = "snapshots"
    SHADOW_LOG = "shadow-log"
    ARCHIVE = "archive"  # the upkeep of the archive itself

    @property
    def yields_jobs(self) -> bool:
        """Whether `run --once` counts this source's records."""
        return self not in (SourceKind.POOL, SourceKind.SNAPSHOTS, SourceKind.SHADOW_LOG, SourceKind.ARCHIVE)

    @property
    def records(self) -> str:
        """The kind of record that a source of history holds."""
        return "attempts" if self is SourceKind.STARTD else _KIND_OF_SOURCE.get(self, "jobs")

    @property
    def names_schedd(self) -> bool:
        return self in _KIND_OF_SOURCE or self is SourceKind.SHADOW_LOG

    @property
    def reads_epochs(self) -> bool:
        """Whether this source reads a schedd's epoch history."""
        return self in _KIND_OF_SOURCE and bool(HISTORY_KINDS[self.records].epoch_types)

    @property
    def queries_one_daemon(self) -> bool:
        return self in (*_KIND_OF_SOURCE, SourceKind.STARTD, SourceKind.POOL)


@dataclass(frozen=True)
class SourceId:
    kind: SourceKind
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}" if self.name else str(self.kind)

    @classmethod
    def parse(cls, text: str) -> "SourceId":
        """Read a name back from the state directory. A name of an unknown kind is taken for a file's."""
        kind, _, name = text.partition(":")
        return cls(SourceKind(kind), name) if kind in list(SourceKind) else cls(SourceKind.FILES, text)
