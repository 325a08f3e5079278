"""Writes documents. Each document has one outcome: stored, already there, refused, blocked or turned away."""

import re
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from multiprocessing import RawValue
from operator import attrgetter
from typing import Any, NamedTuple

from archiver.core.logs import warn_throttled
from archiver.records.custom import TYPED_BUCKETS
from archiver.records.document import Document, DocumentKey, StoredVersion
from archiver.records.erasures import ERASED
from archiver.records.kinds import JOB_KINDS
from archiver.records.precedence import MINIMAL_RANK, rank_of
from archiver.store.client import Client
from archiver.store.indices import add_custom_fields, custom_fields_of
from archiver.store.lookup import delete_erased, remove_duplicates, versions_of_items
from archiver.store.older_documents import later_in_older_schema
from archiver.store.query import Json
from archiver.store.transport import REMEDIES, SIZE_REMEDY, RetryableError, ServerTimeoutError, reason_of
from archiver.store.write.bulk_item import BulkItem, Fallback

_MAX_REQUEST_BYTES = 8 * 2**20
_DOUBLING_SECONDS = 300
# Takes an index, each owner's use of fields, and a way to list the index's fields. Returns the fields that get no room.
AllocateFields = Callable[[str, Mapping[str, Counter[str]], Callable[[], Collection[str]]], set[str]]
# Returns the items that may no longer be stored, each with the reason.
Review = Callable[[Iterable[BulkItem]], Mapping[BulkItem, str]]

_TRIES = 3  # of an item that its index does not take
_RECHECK_SECONDS = 5  # for this long, nothing more is sent to such an index
_USUAL_DOCUMENT_BYTES = 256 * 2**10  # a server that takes no request of this size is at fault, not the job
_MIN_REJECTED_ALIKE = 10
_MIN_FIELDS_TO_ADD = 4  # the server may as well find fewer by itself
_PARSING_FAULTS = frozenset(
    {
        "document_parsing_exception",
        "mapper_parsing_exception",
        "mapper_exception",
        "strict_dynamic_mapping_exception",
        "x_content_parse_exception",
        "parse_exception",
        "parsing_exception",
    }
)
_ILLEGAL_ARGUMENT = "illegal_argument_exception"  # the document's or the index's
_SHARD_LIMIT = re.compile(r"maximum (?:\w+ )?shards open")
_INDEX_FAULT = re.compile(rf"no write index|pipeline with id|data stream|{_SHARD_LIMIT.pattern}")
_ITEM_REMEDIES = {
    "cluster_block_exception": "Free disk space on the server, or lift the block on the index.",
    "index_closed_exception": "Open the index.",
    "index_not_found_exception": "Allow our indices in action.auto_create_index.",
    "security_exception": REMEDIES[403],
}


class RequestSize:
    """Learns how large a bulk request the server takes.

    The limit drops when a request is too large or too slow, and then doubles every five minutes. The limit is in
    shared memory, so that a forked worker knows what an earlier worker found out.
    """

    def __init__(self) -> None:
        self._bytes, self._since = RawValue("d", _MAX_REQUEST_BYTES), RawValue("d", time.monotonic())

    @property
    def limit(self) -> float:
        doublings = min((time.monotonic() - self._since.value) // _DOUBLING_SECONDS, 30)
        return float(min(self._bytes.value * 2**doublings, _MAX_REQUEST_BYTES))

    def lower(self, size: float) -> None:
        self._bytes.value, self._since.value = min(size, self.limit), time.monotonic()


class Blocked(NamedTuple):
    """A document that is sound, but has to wait until an operator has dealt with an index or the server."""

    document: Document
    index_name: str
    cause: str  # with its remedy


@dataclass
class Outcomes:
    stored: list[DocumentKey] = field(default_factory=list)
    already_there: list[DocumentKey] = field(default_factory=list)
    refused: list[tuple[Document, str]] = field(default_factory=list)
    blocked: list[Blocked] = field(default_factory=list)
    turned_away: list[tuple[Document, str]] = field(default_factory=list)


@dataclass
class _WriteProgress:
    """The progress of one call of `write`."""

    items: list[BulkItem]  # every item that has no outcome yet
    pending: deque[BulkItem] = field(default_factory=deque)
    accepted: dict[BulkItem, bool] = field(default_factory=dict)  # with whether the document was new
    rejected: dict[BulkItem, Json] = field(default_factory=dict)  # even in its last form, with the server's error
    unwritten: dict[BulkItem, str] = field(default_factory=dict)  # with why the index took nothing
    needs_review: bool = False  # a request has been sent since the last review
    outcomes: Outcomes = field(default_factory=Outcomes)

    def turn_away(self, reasons: Mapping[BulkItem, str]) -> None:
        self.outcomes.turned_away += [(item.document(), reason) for item, reason in reasons.items()]
        self.items = [item for item in self.items if item not in reasons]
        self.pending = deque(item for item in self.pending if item not in reasons)
        for item in reasons:
            for results in (self.accepted, self.rejected, self.unwritten):
                results.pop(item, None)

    def block(self, item: BulkItem, cause: str, index: str | None = None) -> None:
        self.outcomes.blocked.append(Blocked(item.document(), index or item.index, cause))


class BulkWriter:
    def __init__(
        self,
        client: Client,
        allocate_fields: AllocateFields = lambda *_: set(),
        review: Review = lambda _: {},
        is_migrated: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self.client, self.allocate_fields, self.review, self.is_migrated = client, allocate_fields, review, is_migrated
        self.request_size = RequestSize()
        self._fields_of_full_index: dict[str, set[str]] = {}
        self._blocks: dict[str, tuple[float, str]] = {}  # by index, when the index last took nothing and why

    def write(self, documents: Iterable[Document]) -> Outcomes:
        """Return once every document has its outcome. Raise `StoreError` if `retry_timeout` is over first.

        `erase` first lists a person, and then deletes their documents. So the items are reviewed after each request:
        an item that was stored too late for `erase` to find is then known to be erased, and is deleted here.
        """
        items, new_fields = self._encode(documents)
        # The server compresses neighbours together, and the jobs of one task are mostly alike.
        items.sort(key=attrgetter("task"))
        outranked = later_in_older_schema(self.client, items, self.is_migrated)
        write = _WriteProgress([item for item in items if item not in outranked])
        for item in items:
            blocked_at, cause = self._blocks.get(item.index, (0.0, ""))
            if item in outranked:
                write.outcomes.already_there.append(item.key)
            elif cause and time.monotonic() - blocked_at < _RECHECK_SECONDS:
                write.unwritten[item] = cause
            else:
                write.pending.append(item)
        for index, names in new_fields.items():
            if len(names) >= _MIN_FIELDS_TO_ADD:
                self._add_fields(write, index, names)
        self._send_all(write)
        self._classify_rejections(write)
        self._block_unless_stored(write)
        self._settle_accepted(write)
        return write.outcomes

    def forget_indices(self) -> None:
        """Forget which indices were blocked or full, since an operator may have mended them."""
        self._blocks.clear()
        self._fields_of_full_index.clear()

    def _send_all(self, write: _WriteProgress) -> None:
        while write.pending:
            self.client.with_retries(lambda: self._send_next(write))
        self._review(write)

    def _review(self, write: _WriteProgress) -> None:
        """Turn away what has been erased or has expired since the last request, and take back what was erased."""
        if write.needs_review and (reasons := self.review(write.items)):
            write.turn_away(reasons)
            sent = [item for item, reason in reasons.items() if item.was_sent and reason == ERASED]
            delete_erased(self.client, [StoredVersion(item.index, item.key.id, item.version) for item in sent])
        write.needs_review = False

    def _add_fields(self, write: _WriteProgress, index: str, names: set[str]) -> None:
        """Add a batch's new fields at once. The server would update its mapping for each document with a new field."""
        first = next((item for item in write.pending if item.index == index), None)
        if first and not add_custom_fields(self.client, index, names):
            others, write.pending = write.pending, deque([first])
            self._send_all(write)  # which creates the index
            unsent = set(write.items) - {first}
            write.pending = deque(item for item in others if item in unsent)
            add_custom_fields(self.client, index, names)

    def _encode(self, documents: Iterable[Document]) -> tuple[list[BulkItem], dict[str, set[str]]]:
        """Return the items, and by index the custom fields that the index has yet to get."""
        items = []
        used: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
        for document in documents:
            items.append(item := BulkItem(document, self.client.prefix))
            for bucket, values in document.body.get("custom", {}).items():
                if bucket in TYPED_BUCKETS and values:
                    used[item.index, item.owner, bucket] += values.keys()
        by_index: defaultdict[str, defaultdict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        for (index, owner, bucket), names in used.items():
            counts = by_index[index][owner]
            for name, jobs in Counter(names).items():
                counts[f"{bucket}.{name}"] = jobs
        new_fields = {
            index: self._allocate_custom_fields(index, by_owner, [item for item in items if item.index == index])
            for index, by_owner in by_index.items()
        }
        for item in items:
            if item.index in self._fields_of_full_index:
                self._use_only_mapped_fields(item, Fallback.MAPPED)
        return items, new_fields

    def _allocate_custom_fields(
        self, index: str, by_owner: Mapping[str, Counter[str]], items: list[BulkItem]
    ) -> set[str]:
        """Take the attributes that get no room out of their fields. Return the fields that are new to the index."""
        new: set[str] = set()

        def mapped() -> set[str]:  # asked only when there is a field that this archiver has not met
            present = custom_fields_of(self.client, index)
            new.update(name for counts in by_owner.values() for name in counts if name not in present)
            return present

        if no_room := self.allocate_fields(index, by_owner, mapped):
            _warn_of_no_room(index)
            owners = {owner for owner, counts in by_owner.items() if not no_room.isdisjoint(counts)}
            for item in items:
                if item.owner in owners:
                    item.unmap(no_room.__contains__)
        return set() if index in self._fields_of_full_index else new - no_room

    def _send_next(self, write: _WriteProgress) -> None:
        """Send one request. After a timeout a smaller request follows at once, since the server may only be slow."""
        limit = self.request_size.limit
        try:
            self._send(write)
        except ServerTimeoutError:
            if self.request_size.limit >= limit:
                raise
            self._send(write)

    def _send(self, write: _WriteProgress) -> None:
        self._review(write)
        items, size, limit = [], 0, self.request_size.limit
        for item in write.pending:
            if size and size + len(item.lines) > limit:
                break
            items.append(item)
            size += len(item.lines)
            item.was_sent = write.needs_review = True
        if not items:
            return
        results = self._post(items)
        if results is None and len(items) > 1:
            return
        for _ in items:
            write.pending.popleft()
        if results is not None:
            self._record_results(write, items, results)
        elif size > _USUAL_DOCUMENT_BYTES:
            write.outcomes.refused.append((items[0].document(), f"too large for the server: {size} bytes"))
        else:
            write.block(items[0], f"status 413 for a request of only {size} bytes. {SIZE_REMEDY}")

    def _post(self, items: list[BulkItem]) -> list[tuple[int, dict[str, Any]]] | None:
        """Return each item's status and error, or None if the request was too large."""
        body, timeout = b"".join([item.lines for item in items]), self.client.transport.timeout
        started, shrink = time.monotonic(), 1
        try:
            # An index that has lost its shard must be given up on before the whole request is.
            status, answer = self.client.bulk(body, min(timeout / 4, 5), accept=(413,))
            if status == 413 or time.monotonic() - started > timeout / 2:
                shrink = 2
        except ServerTimeoutError:
            shrink = 8
            raise
        finally:
            if shrink > 1 and len(items) > 1:
                self.request_size.lower(len(body) / shrink)
        return None if status == 413 else _results(answer, len(items))

    def _record_results(
        self, write: _WriteProgress, items: list[BulkItem], results: list[tuple[int, dict[str, Any]]]
    ) -> None:
        busy = None
        for item, (status, error) in zip(items, results, strict=True):
            if status in (200, 201, 409):
                write.accepted[item] = status != 409
            elif status == 400 and _may_be_document_error(error):
                self._fall_back(write, item, error)
            elif status == 429 and error.get("type") != "cluster_block_exception":
                write.pending.append(item)
                busy = error
            elif item.failures + 1 < _TRIES:
                item.failures += 1
                write.pending.append(item)
            else:
                write.unwritten[item] = _cause(error)
                self._blocks[item.index] = time.monotonic(), _cause(error)
        if busy:
            raise RetryableError(f"the server is too busy for writes: {reason_of(busy)}", "Check the server's load.")

    def _fall_back(self, write: _WriteProgress, item: BulkItem, error: dict[str, Any]) -> None:
        """Queue the item again in its next form, or reject the item if no form is left."""
        reason = reason_of(error)
        needs_minimal = "Limit of total fields" not in reason or item.form is Fallback.UNMAPPED
        # The minimal form must not replace a document whose fields the server once took.
        would_lose_fields = needs_minimal and item.replaces and rank_of(item.replaces.version) != MINIMAL_RANK
        if item.form is Fallback.MINIMAL or item.key.kind not in JOB_KINDS or would_lose_fields:
            write.rejected[item] = error
            return
        if needs_minimal:
            event = "the server refused a job's fields; sending it in minimal form"
            warn_throttled(event, job=item.key.id, cause=reason)
            item.minimise()
        elif item.form is Fallback.FULL:
            if item.index not in self._fields_of_full_index:
                self._fields_of_full_index[item.index] = custom_fields_of(self.client, item.index)
                _warn_of_no_room(item.index)
            self._use_only_mapped_fields(item, Fallback.MAPPED)
        else:
            self._fields_of_full_index[item.index] = set()
            self._use_only_mapped_fields(item, Fallback.UNMAPPED)
        write.pending.append(item)

    def _use_only_mapped_fields(self, item: BulkItem, form: Fallback) -> None:
        mapped = self._fields_of_full_index[item.index]
        item.form = form
        item.unmap(lambda name: name not in mapped)

    @staticmethod
    def _classify_rejections(write: _WriteProgress) -> None:
        """Block each rejected item whose index rejected everything alike, and refuse the other items."""
        working = {item.index for item in write.accepted}
        alike = Counter((item.index, error.get("type")) for item, error in write.rejected.items())
        for item, error in write.rejected.items():
            error_type = error.get("type")
            is_general = error_type == _ILLEGAL_ARGUMENT or alike[item.index, error_type] >= _MIN_REJECTED_ALIKE
            if is_general and item.index not in working:
                write.block(item, _cause(error))
            else:
                write.outcomes.refused.append((item.document(), reason_of(error)))

    def _block_unless_stored(self, write: _WriteProgress) -> None:
        """Block the unwritten items, unless the index has them already, as one that is read-only on purpose may."""
        versions = versions_of_items(self.client, [item for item in write.unwritten if not item.replaces])
        for item, cause in write.unwritten.items():
            if item.is_covered_by(versions.get(item, -1)):
                write.accepted[item] = False
            else:
                write.block(item, cause)

    def _settle_accepted(self, write: _WriteProgress) -> None:
        # For a minute after a deletion, the server reports a conflict with the deleted document.
        conflicts = versions_of_items(self.client, [item for item, is_new in write.accepted.items() if not is_new])
        deleted = {item for item, version in conflicts.items() if version < 0}
        duplicates = remove_duplicates(self.client, list(write.accepted), deleted)
        for item, is_new in write.accepted.items():
            index, error = duplicates.undeletable.get(item.replaces.id if item.replaces else item.key.id, ("", {}))
            if error.get("type") == "security_exception" and not item.replaces:
                remedy = "Give the user `delete` on the job indices, and run `condor-archiver verify --repair`."
                warn_throttled("a job stays in two months' indices", job=item.key.id, remedy=remedy)
                error = {}
            if error:  # sending the item again deletes the other copy
                write.block(item, f"outdated copies there that cannot be deleted: {_cause(error)}", index)
            elif item in deleted and item.key not in duplicates.outdated:
                write.block(item, "a copy that was deleted a moment ago. The server takes it again within a minute.")
            elif is_new and item.key not in duplicates.outdated:
                write.outcomes.stored.append(item.key)
            else:
                write.outcomes.already_there.append(item.key)


def _warn_of_no_room(index: str) -> None:
    remedy = "They are kept in custom.pairs. `condor-archiver doctor` shows the budget."
    warn_throttled("some custom attributes get no field of their own", index=index, remedy=remedy)


def _may_be_document_error(error: dict[str, Any]) -> bool:
    if error.get("type") == _ILLEGAL_ARGUMENT:
        return not _INDEX_FAULT.search(str(error.get("reason")))
    return error.get("type") in _PARSING_FAULTS


def _cause(error: dict[str, Any]) -> str:
    reason = reason_of(error)
    remedy = _ITEM_REMEDIES.get(error.get("type", ""), "Check the index's health and the server's log.")
    if _SHARD_LIMIT.search(reason):
        remedy = "Raise cluster.max_shards_per_node, or delete old indices."
    return f"{reason}. {remedy}"


def _results(answer: Any, expected: int) -> list[tuple[int, dict[str, Any]]]:
    try:
        results = [(int(item["index"]["status"]), dict(item["index"].get("error") or ())) for item in answer["items"]]
    except (KeyError, TypeError, ValueError):
        results = []
    if len(results) != expected:
        raise RetryableError("the answer to a bulk request does not list its documents", "Check the URL and any proxy.")
    return results
