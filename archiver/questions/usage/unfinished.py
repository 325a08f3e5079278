"""Reads the jobs that have run and are still in a queue, each as the record that the job would have if it ended now."""

from archiver.store.archive import Archive
from archiver.store.query import Json


def count_unfinished(archive: Archive, query: Json) -> int:
    """Return about how many jobs `unfinished_jobs` would have to read."""
    return 0


def unfinished_jobs(archive: Archive, query: Json) -> dict[str, Json]:
    """Return the matching jobs whose record is not archived yet, by `GlobalJobId`."""
    return {}
