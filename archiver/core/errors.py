"""Errors that an operator can act on, and the exit statuses."""

from enum import IntEnum


class ExitStatus(IntEnum):
    DONE = 0
    UNFINISHED = 1  # a rerun will carry on
    USAGE = 2
    ATTENTION = 3  # finished, but something is refused or missing


class ArchiverError(Exception):
    """A problem and its remedy, which are printed as one line and never as a traceback."""

    status = ExitStatus.UNFINISHED

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem.rstrip('.')}. {self.remedy}".rstrip()


class UsageError(ArchiverError):
    """A wrong flag, setting or argument."""

    status = ExitStatus.USAGE


class InputError(ArchiverError):
    """A file that cannot be read as ads."""


class SourceError(ArchiverError):
    """A collector, daemon or directory that did not answer."""


class StoreError(ArchiverError):
    """The search server did not do what was asked."""


class IncompleteError(StoreError):
    """A part of the archive that the answer needs is out of reach. The message names no server and no person."""


class ClosedIndexError(IncompleteError):
    """An administrator has closed an index that the answer needs, so running the command again will not help."""

    status = ExitStatus.ATTENTION


class StateError(ArchiverError):
    """The state directory cannot be used."""
