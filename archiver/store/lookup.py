"""Finds records by id, in whichever month they are. Unlike a search, this sees what was stored a moment ago."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import orjson

from archiver.core.errors import StoreError
from archiver.core.logs import warn_throttled
from archiver.core.times import DAY
from archiver.records.dates import submit_time
from archiver.records.document import DocumentKey, StoredVersion, period, period_end
from archiver.records.fields import LATEST_DATE
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS
from archiver.records.precedence import highest_with_same_end, precedence, schema_of, time_of_version
from archiver.store.client import Client
from archiver.store.indices import open_indices
from archiver.store.query import Json
from archiver.store.transport import RetryableError, reason_of
from archiver.store.write.bulk_item import BulkItem

PAGE = 2000
_UNREADABLE = ("index_closed_exception", "cluster_block_exception", "no_shard_available_action_exception")


class CannotReadError(StoreError):
    """This user may write to the archive, but not read it."""


@dataclass
class Differences:
    missing: list[DocumentKey] = field(default_factory=list)  # the archive has no record that ends as late
    doubled: list[DocumentKey] = field(default_factory=list)  # it has the record in several months
    unreadable: list[DocumentKey] = field(default_factory=list)  # their index is closed, or cannot be read otherwise


@dataclass
class Duplicates:
    outdated: set[DocumentKey] = field(default_factory=set)  # another month has a later record
    stuck: dict[str, tuple[str, dict[str, Any]]] = field(default_factory=dict)  # by id, the index and its error


class _Copies:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.versions: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by id and index
        self.unreadable: set[str] = set()

    def fetch_own(self, keys: Sequence[DocumentKey]) -> None:
        wanted = defaultdict(list)
        for key in keys:
            wanted[key.index_name(self.client.prefix)].append(key.id)
        self._fetch(wanted)

    def fetch_others(
        self, keys: Sequence[DocumentKey], indices: Sequence[str], *, from_submission: bool = True
    ) -> None:
        """Look in the other months. Two records of one job can end in any from that of its submission."""
        ends = {index: period_end(index.rpartition("-")[2]) or LATEST_DATE for index in indices}
        months = defaultdict(list)
        for key in keys:
            first = period(key.kind, min(submit_time(key.id), key.time) if from_submission else 0)
            months[first, key.index_name(self.client.prefix)].append(key.id)
        wanted: defaultdict[str, list[str]] = defaultdict(list)
        for (first, own), ids in months.items():
            for index, end in ends.items():
                if index != own and end >= (period_end(first) or 0):
                    wanted[index] += ids
        self._fetch(wanted)

    def _fetch(self, wanted: Mapping[str, list[str]]) -> None:
        for index, ids in wanted.items():
            self.client.with_retries(partial(self._get, index, ids))

    def _get(self, index: str, ids: list[str]) -> None:
        for found in self.client.versions(index, ids):
            error = found.get("error") or {}
            if "_version" in found:
                self.versions[found["_id"]][index] = found["_version"]
            elif error.get("type") == "security_exception":
                raise CannotReadError("this user may not read the archive", "Use a role from docs/security.md.")
            elif error.get("type") in _UNREADABLE:
                self.unreadable.add(index)
            elif error and error.get("type") != "index_not_found_exception":
                raise RetryableError(f"cannot read {index}: {reason_of(error)}", "Check the index's health.")


def compare(client: Client, keys: Sequence[DocumentKey]) -> Differences:
    """Return those of the records that the archive does not have exactly once."""
    found = Differences()
    for kind in HISTORY_KINDS:
        of_kind = [key for key in keys if key.kind == kind]
        indices = open_indices(client, kind) if of_kind and kind in JOB_KINDS else []  # a transfer has one time
        for start in range(0, len(of_kind), PAGE):
            page, copies = of_kind[start : start + PAGE], _Copies(client)
            copies.fetch_own(page)
            copies.fetch_others(page, indices)
            for key in page:
                versions = copies.versions[key.id].values()
                # The first release may have stored a copy under a forged date in the future.
                ends = [end for end in map(time_of_version, versions) if end <= max(key.time, time.time() + DAY)]
                if max(ends, default=-1) < key.time:
                    is_unreadable = key.index_name(client.prefix) in copies.unreadable
                    (found.unreadable if is_unreadable else found.missing).append(key)
                elif len(versions) > 1:
                    found.doubled.append(key)
    return found


def stored_versions(client: Client, keys: Sequence[DocumentKey]) -> list[int]:
    """Return the version that each record has in its own index, or -1."""
    copies = _Copies(client)
    copies.fetch_own(keys)
    return [copies.versions[key.id].get(key.index_name(client.prefix), -1) for key in keys]


def absent(client: Client, items: Sequence[BulkItem]) -> set[BulkItem]:
    """Return the items that their own index is known to lack."""
    copies = _Copies(client)
    with contextlib.suppress(CannotReadError):
        copies.fetch_own([item.key for item in items])
        return {item for item in items if item.index not in {*copies.versions[item.key.id], *copies.unreadable}}
    return set()


def stored_already(client: Client, items: Sequence[BulkItem]) -> set[BulkItem]:
    """Return the items of which their own index has as good a record, if only in an older schema."""
    with contextlib.suppress(CannotReadError):
        return {
            item
            for item, version in zip(items, stored_versions(client, [item.key for item in items]), strict=True)
            if version >= 0 and (_outranks(version, item) or _is_same_record(version, item))
        }
    return set()


def _is_same_record(version: int, item: BulkItem) -> bool:
    is_older_schema = schema_of(version) < schema_of(item.version)
    return version == item.version or (is_older_schema and time_of_version(version) == item.key.time)


def _outranks(version: int, item: BulkItem) -> bool:
    """Return whether a stored copy is a later record than the item, and not just one dated by a forged attribute."""
    return precedence(version) > precedence(item.version) and time_of_version(version) not in item.false_times


def later_in_older_schema(
    client: Client, items: Sequence[BulkItem], is_migrated: Callable[[str], bool]
) -> set[BulkItem]:
    """Return the items that would replace a later record of their job, only because that has an older schema."""
    newer = [item for item in items if schema_of(item.version) > 1 and not (item.replaces or is_migrated(item.index))]
    with contextlib.suppress(CannotReadError):
        versions = stored_versions(client, [item.key for item in newer])
        return {
            item
            for item, version in zip(newer, versions, strict=True)
            if 0 <= version < item.version and _outranks(version, item)
        }
    return set()


def remove_duplicates(client: Client, items: Sequence[BulkItem], unstored: Collection[BulkItem]) -> Duplicates:
    """Where one of these records is also in another month, delete the earlier one. The `unstored` replace nothing."""
    doubles, deletions = Duplicates(), []
    for kind in JOB_KINDS:
        ours = [item for item in items if item.key.kind == kind]
        indices = open_indices(client, kind) if ours else []
        copies = _Copies(client)
        with contextlib.suppress(CannotReadError):
            copies.fetch_others([item.key for item in ours], indices)
            # A forged date may have led before the job's submission.
            copies.fetch_others([item.key for item in ours if item.false_times], indices, from_submission=False)
        for item in ours:
            others = {
                StoredVersion(index, item.key.id, version) for index, version in copies.versions[item.key.id].items()
            }
            if item in unstored:
                if any(_outranks(other.version, item) for other in others):
                    doubles.outdated.add(item.key)
                continue
            if item.replaces and not item.replaces.is_at(item.index, item.key.id):
                others.discard(item.replaces)
                deletions.append(item.replaces)
            later = [other for other in others if other.index_name != item.index and _outranks(other.version, item)]
            if later:
                others.remove(max(later, key=lambda other: precedence(other.version)))
                deletions.append(StoredVersion(item.index, item.key.id, item.version))
                doubles.outdated.add(item.key)
            deletions += [other for other in others if other.index_name != item.index]
    if deletions:
        doubles.stuck = client.with_retries(lambda: delete_unless_replaced(client, deletions))
    return doubles


def delete_unless_replaced(client: Client, deletions: Sequence[StoredVersion]) -> dict[str, tuple[str, dict[str, Any]]]:
    """Delete each record unless a later one has replaced it. Return those that could not be deleted."""
    targets = [
        {
            "delete": {
                "_index": index,
                "_id": key,
                "version": highest_with_same_end(version),
                "version_type": "external_gte",
            }
        }
        for index, key, version in deletions
    ]
    answer = client.bulk(b"\n".join(map(orjson.dumps, targets)) + b"\n").body
    stuck = {}
    for (index, key, _), item in zip(deletions, answer["items"], strict=True):
        error = item["delete"].get("error")
        if error and item["delete"]["status"] not in (404, 409):
            stuck[key] = index, error
    return stuck


def delete_erased(client: Client, copies: Sequence[StoredVersion]) -> None:
    """Delete records that were written after `erase` had looked for them."""
    if copies and (stuck := client.with_retries(lambda: delete_unless_replaced(client, copies))):
        remedy = "Run `condor-archiver erase` again."
        warn_throttled("cannot delete records whose user was erased meanwhile", count=len(stuck), remedy=remedy)


def delete_documents(client: Client, hits: Sequence[Json], failures: dict[str, str]) -> int:
    """Delete the documents of these hits, and return how many went. Add each index that refuses to `failures`."""
    lines = b"".join(orjson.dumps({"delete": {"_index": hit["_index"], "_id": hit["_id"]}}) + b"\n" for hit in hits)
    status, answer = client.with_retries(lambda: client.bulk(lines, accept=(403,)))
    if status == 403:
        raise StoreError("this user may not delete documents", "Use the archiving role of docs/security.md.")
    results = [item["delete"] for item in answer["items"]]
    failures |= {
        hit["_index"]: reason_of(each["error"]) for hit, each in zip(hits, results, strict=True) if "error" in each
    }
    return sum(each["status"] == 200 for each in results)
