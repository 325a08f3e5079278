"""Keeps the daemon's settings in the archive, with the times whose documents may have been derived under others."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import orjson

from archiver.config.recorded import Settings
from archiver.core.errors import IncompleteError
from archiver.core.times import TimeRange
from archiver.store.client import Client
from archiver.store.erasures import erasures_index
from archiver.store.shared_document import Body, change_document, read_document

_ID = "settings"


class UnreadableSettingsError(IncompleteError):
    """The index with the recorded settings is closed, blocked or without its shard."""


@dataclass(frozen=True)
class RecordedSettings:
    settings: Settings = field(default_factory=dict)
    from_file: bool = False
    by_daemon: bool = False  # otherwise no daemon has run, and these are the settings of `backfill` or `reprocess`
    mixed: tuple[TimeRange, ...] = ()  # the times that `reprocess` has yet to bring under these settings

    def is_mixed(self, times: TimeRange) -> bool:
        dated = times.intersection(TimeRange(1))  # a count of the jobs without a date is the same under any settings
        return any(not each.intersection(dated).is_empty for each in self.mixed)

    def with_mixed(self, times: TimeRange) -> Self:
        if any(not times.without(each) for each in self.mixed):
            return self
        return replace(self, mixed=(*self.without_mixed(times).mixed, times))

    def without_mixed(self, times: TimeRange, but: Iterable[TimeRange] = ()) -> Self:
        staying = (each.intersection(times).intersection(kept) for kept in but for each in self.mixed)
        outside = (part for each in self.mixed for part in each.without(times))
        return replace(self, mixed=tuple(dict.fromkeys(each for each in (*outside, *staying) if not each.is_empty)))


def _decode(body: Body) -> RecordedSettings:
    stored: dict[str, Any] = orjson.loads(body.get("settings", "{}"))
    mixed = tuple(TimeRange(*each) for each in stored.get("mixed", ()))
    return RecordedSettings(
        stored.get("settings", {}), bool(stored.get("from_file")), bool(stored.get("by_daemon")), mixed
    )


def read_recorded(client: Client) -> RecordedSettings:
    """Return the record, which is empty if there is none."""
    index = erasures_index(client.prefix)
    body, fault = client.with_retries(lambda: read_document(client, index, _ID))
    if fault:
        raise UnreadableSettingsError(
            f"cannot read the daemon's settings in {index}, since {fault.value}",
            "Have the search server's administrator open that index, lift its block, or restore it.",
        )
    return _decode(body)


def change_recorded(
    client: Client, last_read: RecordedSettings, change: Callable[[RecordedSettings], RecordedSettings]
) -> None:
    """Apply `change` to the stored record, unless it would leave the record that was `last_read` as it is."""

    # The record is one string, so that it can be stored even where no template applies.
    def encoded(body: Body) -> Body:
        return {"settings": orjson.dumps(change(_decode(body)), default=list).decode()}

    if change(last_read) != last_read:
        change_document(client, erasures_index(client.prefix), _ID, encoded)
