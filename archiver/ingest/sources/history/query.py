"""What the two ways of asking a daemon for its history have in common."""

from collections.abc import Sequence
from typing import NamedTuple

from archiver.classad.model import AdKind
from archiver.condor.collector import Daemon
from archiver.state.source_id import SourceId, SourceKind

REMEDY = "Check that the daemon runs, keeps this history and grants us READ; `condor-archiver doctor` tests that."
_SCHEDD_SOURCES = {"jobs": SourceKind.SCHEDD, "attempts": SourceKind.EPOCHS, "transfers": SourceKind.TRANSFERS}
_ROLES = {"jobs": AdKind.HISTORY, "attempts": AdKind.ATTEMPT, "transfers": AdKind.TRANSFER}


class History(NamedTuple):
    """One history of one daemon."""

    daemon: Daemon
    kind: str  # `jobs`, `transfers`, or `attempts` for a schedd's epochs and a startd's history

    @property
    def source(self) -> SourceId:
        if self.daemon.kind == "startd":
            return SourceId(SourceKind.STARTD, self.daemon.name)
        return SourceId(_SCHEDD_SOURCES[self.kind], self.daemon.name)

    @property
    def role(self) -> AdKind:
        return _ROLES[self.kind]


class HistoryQuery(NamedTuple):
    """The daemon scans from its newest record, and stops at the first that matches `since`."""

    constraint: str | None = None
    attributes: Sequence[str] = ()  # none, for whole ads
    since: str | None = None
