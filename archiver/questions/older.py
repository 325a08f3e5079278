"""Documents of schema 1, which lack the newer fields until `reprocess` has run."""

from collections.abc import Iterable, Iterator

from archiver.records.jobs.normalise import Normaliser
from archiver.records.jobs.rebuild import derive_again
from archiver.store.archive import Archive
from archiver.store.query import SCHEMA_1, Json, all_of
from archiver.store.searches import count

# Jobs are searched for by these, so they stay as stored even if the reader's settings would give others.
_NAMES = ("ScheddName", "UserName", "Task", "SubTask", "Workflow", "Site", "Host")
KEYS_OF_EVERY_SCHEMA = ("user", "task", "schedd", "site", "host")  # of the filter


def count_older(archive: Archive, kinds: Iterable[str], query: Json) -> int:
    return sum(count(archive, kind, all_of(query, SCHEMA_1)) for kind in kinds)


def up_to_date(archive: Archive, kind: str, documents: Iterable[Json]) -> Iterator[Json]:
    """Whole documents, with those of schema 1 derived again in memory."""
    normaliser = None
    for stored in documents:
        if stored.get("schema_version", 0) > 1:
            yield stored
            continue
        normaliser = normaliser or Normaliser(archive.config)
        yield derive_again(normaliser, kind, stored) | {name: stored[name] for name in _NAMES if name in stored}
