"""The documents that all archivers share: the list of erased people, and the recorded settings.

Both are on the server, where they outlive any state directory. No change is lost to another archiver's change.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Self

import orjson

from archiver.config.recorded import Settings
from archiver.core.errors import IncompleteError, StoreError
from archiver.core.times import TimeRange
from archiver.records.erasures import Erasure
from archiver.store.client import Client
from archiver.store.transport import Response, RetryableError

Body = dict[str, Any]

_MAX_CONFLICTS = 50
_ERASURES_ID, _SETTINGS_ID = "erasures", "settings"


class RefusedError(StoreError):
    """The server does not let this user read or write the document."""


class IndexFault(Enum):
    NO_SHARD = "no shard is available"
    CLOSED = "it is closed or blocked"


def _read_document(client: Client, index: str, document_id: str) -> tuple[Body, IndexFault | None]:
    """Return the document, or {} if there is none, and any fault that keeps its index from being read. Not retried."""
    status, answer = client.get_document(index, document_id)
    if status == 403:  # as for a user who may only write
        status, answer = client.get_by_update(index, document_id)
    if status == 200:
        return answer.get("get", answer)["_source"], None
    text = str(answer)
    if "no_shard_available" in text:
        return {}, IndexFault.NO_SHARD
    is_closed = "index_closed_exception" in text or ("cluster_block_exception" in text and index in text)
    return {}, IndexFault.CLOSED if is_closed else None


def change_document(client: Client, index: str, document_id: str, change: Callable[[Body], Body]) -> None:
    """Replace the document by `change(document)`, and try again after a conflict. A missing document is {}."""
    exists = False
    for _ in range(_MAX_CONFLICTS):
        current = client.get_by_update(index, document_id)
        if current.status == 200:
            stored = client.put_document(index, document_id, change(current.body["get"]["_source"]), current.body)
        elif current.status in (404, 409) or not exists:  # Elasticsearch answers 403 while there is no index
            stored = client.put_document(index, document_id, change({}), None)
        else:
            raise _refused(index, current)
        if stored.status in (200, 201):
            return
        if stored.status != 409:
            raise _refused(index, stored)
        exists = True
    raise RefusedError(f"other archivers keep changing {index}", "Raise snapshots.interval.")


def _refused(index: str, answer: Response) -> RefusedError:
    return RefusedError(f"{index} answered {answer.status}: {answer.reason}", "Check that the index takes writes.")


def erasures_index(prefix: str) -> str:
    """Name the index with the list of erased people, which also holds the recorded settings."""
    return f"{prefix}-erasures"


def read_erasures(client: Client, *, has_copy: bool = True) -> list[Erasure]:
    """Return the list of erased people. An index that cannot be read is an error, unless the caller `has_copy`."""
    index = erasures_index(client.prefix)

    def read() -> Any:
        body, fault = _read_document(client, index, _ERASURES_ID)
        if fault and not has_copy:
            raise (RetryableError if fault is IndexFault.NO_SHARD else StoreError)(
                f"cannot read the list of erased people in {index}, and the state directory has no copy: {fault.value}",
                "Archiving without it would bring their jobs back. Open that index, lift any block, or restore it.",
            )
        return body.get("entries", ())

    return [Erasure(salt, digest, int(until)) for salt, digest, until in client.with_retries(read)]


def add_erasures(client: Client, erasures: Sequence[Erasure]) -> None:
    # All is text, so that the list can be stored even where no template applies.
    entries = [[salt, digest, str(until)] for salt, digest, until in erasures]
    index = erasures_index(client.prefix)
    change_document(client, index, _ERASURES_ID, lambda body: {"entries": [*body.get("entries", ()), *entries]})


class UnreadableSettingsError(IncompleteError):
    """The index with the recorded settings is closed, blocked or without its shard."""


@dataclass(frozen=True)
class RecordedSettings:
    """The daemon's settings, with the times whose documents may have been derived under other settings."""

    settings: Settings = field(default_factory=dict)
    from_file: bool = False
    by_daemon: bool = False  # otherwise no daemon has run, and these are the settings of `backfill` or `reprocess`
    mixed: tuple[TimeRange, ...] = ()  # the times that `reprocess` has yet to bring under these settings

    def is_mixed(self, times: TimeRange) -> bool:
        dated = times.intersection(TimeRange(1))  # a count of the jobs without a date is the same under any settings
        return any(not span.intersection(dated).is_empty for span in self.mixed)

    def with_mixed(self, times: TimeRange) -> Self:
        if any(not times.without(span) for span in self.mixed):
            return self
        return replace(self, mixed=(*self.without_mixed(times).mixed, times))

    def without_mixed(self, times: TimeRange, but: Iterable[TimeRange] = ()) -> Self:
        staying = (span.intersection(times).intersection(kept) for kept in but for span in self.mixed)
        outside = (part for span in self.mixed for part in span.without(times))
        return replace(self, mixed=tuple(dict.fromkeys(part for part in (*outside, *staying) if not part.is_empty)))


def _decode(body: Body) -> RecordedSettings:
    stored: dict[str, Any] = orjson.loads(body.get("settings", "{}"))
    mixed = tuple(TimeRange(*span) for span in stored.get("mixed", ()))
    from_file, by_daemon = bool(stored.get("from_file")), bool(stored.get("by_daemon"))
    return RecordedSettings(stored.get("settings", {}), from_file, by_daemon, mixed)


def read_recorded(client: Client) -> RecordedSettings:
    """Return the recorded settings, which are empty in a new archive."""
    index = erasures_index(client.prefix)
    body, fault = client.with_retries(lambda: _read_document(client, index, _SETTINGS_ID))
    if fault:
        raise UnreadableSettingsError(
            f"cannot read the daemon's settings in {index}, since {fault.value}",
            "Have the search server's administrator open that index, lift its block, or restore it.",
        )
    return _decode(body)


def change_recorded(
    client: Client, last_read: RecordedSettings, change: Callable[[RecordedSettings], RecordedSettings]
) -> None:
    """Apply `change` to the stored record, unless `change` makes no difference to `last_read`."""

    # The record is one string, so that it can be stored even where no template applies.
    def encoded(body: Body) -> Body:
        return {"settings": orjson.dumps(change(_decode(body)), default=list).decode()}

    if change(last_read) != last_read:
        change_document(client, erasures_index(client.prefix), _SETTINGS_ID, encoded)
