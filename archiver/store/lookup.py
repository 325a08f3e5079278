"""Finds and deletes records by id, in any month. Unlike a search, a look-up sees what was stored a moment ago."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import orjson

from archiver.core.errors import StoreError
from archiver.core.logs import warn_throttled
from archiver.core.times import DAY, TimeRange
from archiver.records.dates import submit_time
from archiver.records.document import DocumentKey, EpochKey, StoredVersion, month_of, period, period_end
from archiver.records.fields import LATEST_DATE, SCHEMA_VERSION
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS
from archiver.records.precedence import highest_with_same_end, is_from_epoch, precedence, schema_of, time_of_version
from archiver.store.client import Client
from archiver.store.indices import open_indices
from archiver.store.query import Json
from archiver.store.transport import RetryableError, reason_of
from archiver.store.write.bulk_item import BulkItem

_PAGE = 2000
_UNREADABLE = ("index_closed_exception", "cluster_block_exception", "no_shard_available_action_exception")

Undeletable = dict[str, tuple[str, Json]]  # by id, the index that refused a deletion, and its error


class CannotReadError(StoreError):
    """This user may write to the archive, but not read it."""


@dataclass
class Differences:
    missing: list[DocumentKey] = field(default_factory=list)  # the archive has no record that is as good
    doubled: list[DocumentKey] = field(default_factory=list)  # the archive has the record in several months
    unreadable: list[DocumentKey] = field(default_factory=list)  # the index is closed, or cannot be read otherwise


@dataclass
class Duplicates:
    outdated: set[DocumentKey] = field(default_factory=set)  # another month has a later record
    undeletable: Undeletable = field(default_factory=dict)


class _Copies:
    """Collects the stored versions of some records, and those `fields` of each that match one of the patterns."""

    def __init__(self, client: Client, fields: Sequence[str] = ()) -> None:
        self.client, self.fields = client, fields
        self.sources: dict[StoredVersion, Json] = {}
        self.versions: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by id and index
        self.unreadable: set[str] = set()

    def fetch_own(self, keys: Sequence[DocumentKey]) -> None:
        self.fetch((key.index_name(self.client.prefix), key.id) for key in keys)

    def fetch_others(self, keys: Iterable[DocumentKey], indices: Sequence[str], *, any_month: bool = False) -> None:
        """Look in the other months. A job's records can end in any month from that of its submission."""
        ends = {index: period_end(index.rpartition("-")[2]) or LATEST_DATE for index in indices}
        ids_by_months = defaultdict(list)
        for key in keys:
            first_month = period(key.kind, 0 if any_month else min(submit_time(key.id), key.time))
            ids_by_months[first_month, key.index_name(self.client.prefix)].append(key.id)
        pairs: list[tuple[str, str]] = []
        for (first_month, own_index), ids in ids_by_months.items():
            earliest_end = period_end(first_month) or 0
            pairs += product([index for index in ends if index != own_index and ends[index] >= earliest_end], ids)
        self.fetch(pairs)

    def fetch(self, indices_and_ids: Iterable[tuple[str, str]]) -> None:
        ids_by_index = defaultdict(list)
        for index, document_id in indices_and_ids:
            ids_by_index[index].append(document_id)
        for index, ids in ids_by_index.items():
            self.client.with_retries(partial(self._get, index, ids))

    def _get(self, index: str, ids: list[str]) -> None:
        for answer in self.client.versions(index, ids, self.fields):
            error = answer.get("error") or {}
            if "_version" in answer:
                self.versions[answer["_id"]][index] = answer["_version"]
                if self.fields:
                    self.sources[StoredVersion(index, answer["_id"], answer["_version"])] = answer.get("_source", {})
            elif error.get("type") == "security_exception":
                raise CannotReadError("this user may not read the archive", "Use a role from docs/security.md.")
            elif error.get("type") in _UNREADABLE:
                self.unreadable.add(index)
            elif error and error.get("type") != "index_not_found_exception":
                raise RetryableError(f"cannot read {index}: {reason_of(error)}", "Check the index's health.")


def compare(client: Client, keys: Sequence[DocumentKey]) -> Differences:
    """Return the records that the archive does not have exactly once."""
    differences = Differences()
    for kind in HISTORY_KINDS:
        of_kind = [key for key in keys if key.kind == kind]
        indices = open_indices(client, kind) if of_kind and kind in JOB_KINDS else []  # a transfer has one time
        for start in range(0, len(of_kind), _PAGE):
            page, copies = of_kind[start : start + _PAGE], _Copies(client)
            copies.fetch_own(page)
            copies.fetch_others(page, indices)
            for key in page:
                versions = copies.versions[key.id].values()
                if not any(_stands_for(version, key) for version in versions):
                    is_unreadable = key.index_name(client.prefix) in copies.unreadable
                    (differences.unreadable if is_unreadable else differences.missing).append(key)
                elif len(versions) > 1:
                    differences.doubled.append(key)
    return differences


def _stands_for(version: int, key: DocumentKey) -> bool:
    end = time_of_version(version)
    if end > max(key.time, time.time() + DAY):  # the first release may have stored a copy under a forged date
        return False
    if schema_of(version) < SCHEMA_VERSION:  # such a version does not say which history the record came from
        return end >= key.time
    return (is_from_epoch(version), end) >= (isinstance(key, EpochKey), key.time)


def stored_versions(client: Client, keys: Sequence[DocumentKey]) -> list[int]:
    """Return the version that each record has in its own index, or -1."""
    copies = _Copies(client)
    copies.fetch_own(keys)
    return [copies.versions[key.id].get(key.index_name(client.prefix), -1) for key in keys]


def stored_documents(
    client: Client, kind: str, times_by_id: Mapping[str, TimeRange], fields: Sequence[str] = ("*",)
) -> dict[StoredVersion, Json]:
    """Return the documents of a history kind that can be read. Each id is looked for in the months of its times."""
    copies = _Copies(client, fields)
    with contextlib.suppress(CannotReadError):
        for index in open_indices(client, kind) if times_by_id else ():
            month = month_of(index)
            ids = [key for key, times in times_by_id.items() if not times.intersection(month).is_empty]
            for start in range(0, len(ids), _PAGE):
                copies.fetch((index, key) for key in ids[start : start + _PAGE])
    return copies.sources


def versions_of_items(client: Client, items: Sequence[BulkItem]) -> dict[BulkItem, int]:
    """Return the version that each item has in its own index, or -1. An item is left out if that cannot be known."""
    copies = _Copies(client)
    try:
        copies.fetch_own([item.key for item in items])
    except CannotReadError:
        return {}
    versions = {item: copies.versions[item.key.id].get(item.index, -1) for item in items}
    return {item: version for item, version in versions.items() if version >= 0 or item.index not in copies.unreadable}


def remove_duplicates(client: Client, items: Sequence[BulkItem], unstored: Collection[BulkItem]) -> Duplicates:
    """Delete the earlier copy of each record that is in two months.

    Items in `unstored` were not written, so they delete no copy.
    """
    duplicates, deletions = Duplicates(), []
    for kind in JOB_KINDS:
        of_kind = [item for item in items if item.key.kind == kind]
        indices = open_indices(client, kind) if of_kind else []
        copies = _Copies(client)
        with contextlib.suppress(CannotReadError):
            copies.fetch_others([item.key for item in of_kind], indices)
            # A forged date may have led before the job's submission.
            copies.fetch_others([item.key for item in of_kind if item.false_times], indices, any_month=True)
        for item in (item for item in of_kind if item.replaces or item.key.id in copies.versions):
            others = {StoredVersion(index, item.key.id, at) for index, at in copies.versions[item.key.id].items()}
            if item in unstored:
                if any(item.is_outranked_by(other.version) for other in others):
                    duplicates.outdated.add(item.key)
                continue
            if item.replaces and not item.replaces.is_at(item.index, item.key.id):
                others.discard(item.replaces)
                deletions.append(item.replaces)
            others = {other for other in others if other.index_name != item.index}
            if later := [other for other in others if item.is_outranked_by(other.version)]:
                others.remove(max(later, key=lambda other: precedence(other.version)))
                deletions.append(StoredVersion(item.index, item.key.id, item.version))
                duplicates.outdated.add(item.key)
            deletions += others
    duplicates.undeletable = delete_unless_replaced(client, deletions)
    return duplicates


def delete_unless_replaced(client: Client, copies: Sequence[StoredVersion]) -> Undeletable:
    """Delete each copy unless a later record has replaced it. Return the copies that could not be deleted."""
    targets = [
        {"_index": index, "_id": key, "version": highest_with_same_end(version), "version_type": "external_gte"}
        for index, key, version in copies
    ]
    return {
        copy.id: (copy.index_name, result["error"])
        for copy, result in zip(copies, _delete(client, targets), strict=True)
        if result.get("error") and result["status"] not in (404, 409)
    }


def delete_erased(client: Client, copies: Sequence[StoredVersion]) -> None:
    """Delete records that were written after `erase` had looked for them."""
    if undeletable := delete_unless_replaced(client, copies):
        remedy = "Run `condor-archiver erase` again."
        warn_throttled("cannot delete records whose user was erased meanwhile", count=len(undeletable), remedy=remedy)


def delete_documents(client: Client, hits: Sequence[Json], failures: dict[str, str]) -> int:
    """Delete the documents of these hits, and return how many went. Add each index that refuses to `failures`."""
    results = _delete(client, [{"_index": hit["_index"], "_id": hit["_id"]} for hit in hits], accept=(403,))
    for hit, result in zip(hits, results, strict=True):
        if "error" in result:
            failures[hit["_index"]] = reason_of(result["error"])
    return sum(result["status"] == 200 for result in results)


def _delete(client: Client, targets: Sequence[Json], accept: Collection[int] = ()) -> list[Json]:
    if not targets:
        return []
    lines = b"".join(orjson.dumps({"delete": target}) + b"\n" for target in targets)
    status, answer = client.with_retries(lambda: client.bulk(lines, accept=accept))
    if status == 403:
        raise StoreError("this user may not delete documents", "Use the archiving role of docs/security.md.")
    return [item["delete"] for item in answer["items"]]
