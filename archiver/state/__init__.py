"""What the archiver remembers: cursors, counts and gaps in one SQLite file, and dead letters beside it."""

from archiver.state.state import State

__all__ = ["State"]
