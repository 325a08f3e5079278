"""The rules that every write passes: nothing of an erased person is stored, and nothing that has expired."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from functools import cache

from archiver.config import Config
from archiver.core.errors import StateError
from archiver.core.times import DAY
from archiver.records.document import Document, DocumentKey, StoredVersion, period_end
from archiver.records.erasures import ERASED, Erasures, may_be_anothers
from archiver.records.kinds import HISTORY_KINDS
from archiver.records.snapshots.trends import TREND_NAMES, TRENDS, without_user
from archiver.records.transfers.documents import may_name_erased_person, without_free_text
from archiver.state import State, keys
from archiver.store.client import Client
from archiver.store.clock import Expiry
from archiver.store.indices import open_indices
from archiver.store.lookup import CannotReadError, delete_erased, stored_versions
from archiver.store.shared_documents import read_erasures
from archiver.store.write.bulk_item import BulkItem

EXPIRED = "expired"

TurnedAway = list[tuple[Document, str]]  # each document with the reason, such as ERASED or EXPIRED
_OLD_YEARS, _MAX_OLD_INDICES = 4, 24
_TOO_MANY_OLD_INDICES = (
    f"it ended over {_OLD_YEARS} years ago, and there are {_MAX_OLD_INDICES} indices for such months already: "
    "if its dates are true, store it with `condor-archiver dead-letters retry`"
)


def within_index_limit(client: Client, documents: Iterable[Document], refused: TurnedAway) -> Iterator[Document]:
    """Yield the documents, but limit the number of indices for months long past, since users can forge dates."""
    old_before = time.time() - _OLD_YEARS * 366 * DAY

    @cache
    def old_indices() -> set[str]:
        indices = (index for kind in HISTORY_KINDS for index in open_indices(client, kind))
        return {index for index in indices if 0 < (period_end(index.rpartition("-")[2]) or 0) < old_before + 31 * DAY}

    for document in documents:
        if 0 < document.key.time < old_before:
            index = document.key.index_name(client.prefix)
            if index not in old_indices() and len(old_indices()) >= _MAX_OLD_INDICES:
                refused.append((document, _TOO_MANY_OLD_INDICES))
                continue
            old_indices().add(index)
        yield document


class Admission:
    def __init__(self, config: Config, client: Client, state: State) -> None:
        self._client, self._state = client, state
        self._key = keys.erasures(archive=config.archive_id)
        self.expiry = Expiry(client, config.retention)
        self.erasures = Erasures()

    def admit(self, documents: Iterable[Document], turned_away: TurnedAway) -> Iterator[Document]:
        """Yield the documents that may be stored, without any names that may not. Call `reload` first."""
        for document in documents:
            kind, _, at = document.key
            if reason := self.reason_against(document):
                turned_away.append((document, reason))
            elif kind == TRENDS and self.expiry.is_expired(DocumentKey(TREND_NAMES, "", at)):
                yield document._replace(body=without_user(document.body))
            elif may_name_erased_person(document, self.erasures):
                yield without_free_text(document)
            else:
                yield document

    def reason_against(self, document: Document) -> str | None:
        if self.erasures.covers(document):
            return ERASED
        return EXPIRED if self.expiry.is_expired(document.key) else None

    def review(self, items: Iterable[BulkItem]) -> dict[BulkItem, str]:
        """Return the admitted items that have been erased or have expired since, each with the reason."""
        has_changed = self.reload()
        doubtful = (item for item in items if has_changed or self.expiry.is_expired(item.key))
        return {item: reason for item in doubtful if (reason := self.reason_against(item.document()))}

    def take_back(self, turned_away: TurnedAway) -> None:
        """Delete the stored copies of erased records. A writer may have died while the records were on their way."""
        erased = [record for record, reason in turned_away if reason == ERASED and not may_be_anothers(record.body)]
        with contextlib.suppress(CannotReadError):
            versions = stored_versions(self._client, [record.key for record in erased])
            copies = [
                StoredVersion(record.key.index_name(self._client.prefix), record.key.id, version)
                for record, version in zip(erased, versions, strict=True)
                if version == record.version
            ]
            delete_erased(self._client, copies)

    def reload(self) -> bool:
        """Read the list of erased people again, and return whether it has changed.

        The state has a copy of the list, for when its index cannot be read.
        """
        saved = None
        with contextlib.suppress(StateError):  # `verify` needs no state
            saved = self._state.get(self._key)
        on_server = read_erasures(self._client, has_copy=saved is not None)
        entries = [entry for entry in saved or () if entry not in on_server] + on_server
        if entries != saved:
            with contextlib.suppress(StateError):
                self._state.save(self._key, entries)
        if has_changed := len(entries) != len(self.erasures.entries):
            self.erasures = Erasures(entries)
        return has_changed
