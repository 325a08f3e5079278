"""Removes from stored snapshots, events and trends the secrets and names that today's rules would not store."""

from collections.abc import Callable

from archiver.core.errors import StoreError
from archiver.core.times import TimeRange, epoch_seconds, start_of_month
from archiver.ingest.pipeline import Pipeline
from archiver.ingest.sources.batch import in_chunks
from archiver.records.document import Document, DocumentKey, StoredVersion
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.kinds import HISTORY_KINDS, KINDS
from archiver.records.snapshots.model import OTHER
from archiver.records.snapshots.trends import TREND_NAMES, TRENDS, without_user
from archiver.records.stored_secrets import without_secrets
from archiver.store.archive import Archive
from archiver.store.query import TIME, Json, all_of, between, exists, term, times_of
from archiver.store.search import Search
from archiver.store.searches import first_and_last_time
from archiver.upkeep.roll_up import hide_names, write_rows

_PAGE = 5000
_NAMES = ("Site", "Tier", "Country", "Type", "UserName", "ScheddName")
_OF_OLDER_RELEASE = {"range": {"schema_version": {"lt": SCHEMA_VERSION}}}
_WITH_USER = all_of(exists("UserName"), but=[term("UserName", OTHER)])


class RowRewriter:
    """Rewrites rows of snapshots, events and trends in their own indices. `problems` notes each failed index."""

    def __init__(self, pipeline: Pipeline, archive: Archive, *, dry_run: bool = False) -> None:
        self._pipeline, self._archive, self._dry_run = pipeline, archive, dry_run
        self.problems: list[str] = []

    def remove_secrets(self, times: TimeRange) -> int:
        """Clean the rows that an older release stored. Return the number that change."""
        query = all_of(between(*times), _OF_OLDER_RELEASE)
        return sum(self._rewrite(kind, query, without_secrets) for kind in KINDS if kind not in HISTORY_KINDS)

    def apply_privacy_to_trends(self, times: TimeRange) -> int:
        """Hide the names that today's privacy rules hide. Return the number of rows that change."""
        privacy = self._pipeline.converter.normaliser.privacy

        def hidden(row: Json) -> Json:
            names = {name: row[name] for name in _NAMES if row.get(name, OTHER) != OTHER}
            return {name: value for name, value in row.items() if name not in names} | hide_names(names, privacy)

        return self._rewrite(TRENDS, between(*times), hidden) if privacy.active else 0

    def remove_expired_names(self) -> int:
        """Take users' names out of the trends of the months whose names have expired. Return the number of rows."""
        expiry = self._pipeline.admission.expiry
        if not (expiry.retention.of(TREND_NAMES) and self._archive.indices(TRENDS)):
            return 0
        until, _ = first_and_last_time(self._archive, TRENDS, _WITH_USER) or (0, 0)
        while until and expiry.is_expired(DocumentKey(TREND_NAMES, "", until)):
            until = start_of_month(until, 1)
        return self._rewrite(TRENDS, all_of(_WITH_USER, between(None, until)), without_user)

    def _rewrite(self, kind: str, query: Json, change: Callable[[Json], Json]) -> int:
        def rewritten(hit: Json) -> Document | None:
            if (row := change(hit["_source"])) == hit["_source"]:
                return None
            stored = StoredVersion(hit["_index"], hit["_id"], hit["_version"])
            return Document(DocumentKey(kind, stored.id, epoch_seconds(row[TIME])), row, replaces=stored)

        changed = 0
        for index in self._archive.indices(kind, times_of(query)):
            hits = self._archive.scan(Search(kind, query, options={"version": True}, index=index))
            rows = filter(None, map(rewritten, hits))
            try:
                for page in in_chunks(rows, _PAGE):
                    changed += len(page if self._dry_run else write_rows(self._pipeline, page))
            except StoreError as error:
                self.problems.append(str(error))
        return changed
