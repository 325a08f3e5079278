"""An archive in memory, for quick tests. The product's own client, pipeline, commands and site run on it."""

from tests.lab.memory.archive import InProcessArchive, archive_in_memory
from tests.lab.memory.index import UnsupportedError

__all__ = ["InProcessArchive", "UnsupportedError", "archive_in_memory"]
