"""Writes documents. Each gets one outcome: stored, already there, refused for its own fault, blocked or turned away."""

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
from archiver.store.lookup import absent, delete_erased, later_in_older_schema, remove_duplicates, stored_already
from archiver.store.transport import REMEDIES, SIZE_REMEDY, RetryableError, ServerTimeoutError, reason_of
from archiver.store.write.bulk_item import BulkItem, Fallback

MAX_BYTES = 8 * 2**20
_DOUBLING_SECONDS = 300
# Given an index, each owner's use of fields, and a way to list the index's fields: those that get no room.
AllocateFields = Callable[[str, Mapping[str, Counter[str]], Callable[[], Collection[str]]], set[str]]
# Given some items: those that may no longer be stored, each with the reason.
Review = Callable[[Iterable[BulkItem]], Mapping[BulkItem, str]]

_TRIES = 3  # of an item that its index does not take
_RECHECK_SECONDS = 5  # for this long, nothing more is sent to such an index
_USUAL_DOCUMENT_BYTES = 256 * 2**10  # a server that takes no request of this size is at fault, not the job
_MIN_REFUSED_ALIKE = 10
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
    """The limit drops when a request is too large or too slow, and then doubles every five minutes.

    It is kept in shared memory, so that a forked worker knows what an earlier one found out.
    """

    def __init__(self) -> None:
        self._bytes, self._since = RawValue("d", MAX_BYTES), RawValue("d", time.monotonic())

    @property
    def limit(self) -> float:
        doublings = min((time.monotonic() - self._since.value) // _DOUBLING_SECONDS, 30)
        return float(min(self._bytes.value * 2**doublings, MAX_BYTES))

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
class _Write:
    """The progress of one call of `write`."""

    items: list[BulkItem]  # all that have no outcome yet
    pending: deque[BulkItem]
    taken: list[tuple[BulkItem, bool]] = field(default_factory=list)  # each with whether it was new
    refused: list[tuple[BulkItem, dict[str, Any]]] = field(default_factory=list)  # even in its last form
    unwritten: list[tuple[BulkItem, str]] = field(default_factory=list)  # each with why its index took nothing
    needs_review: bool = False  # a request has been sent since the last review
    outcomes: Outcomes = field(default_factory=Outcomes)

    def turn_away(self, reasons: Mapping[BulkItem, str]) -> None:
        self.outcomes.turned_away += [(item.document(), reason) for item, reason in reasons.items()]
        self.items = [item for item in self.items if item not in reasons]
        self.pending = deque(item for item in self.pending if item not in reasons)
        self.taken = [each for each in self.taken if each[0] not in reasons]
        self.refused = [each for each in self.refused if each[0] not in reasons]
        self.unwritten = [each for each in self.unwritten if each[0] not in reasons]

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
        self._blocks: dict[str, tuple[float, str]] = {}  # by index, when it last took nothing and why

    def write(self, documents: Iterable[Document]) -> Outcomes:
        """Return once every document has its outcome. Raise `StoreError` if `retry_timeout` is over first.

        `erase` first lists a person, and then deletes what it finds. So the items are reviewed after each request:
        an item that was stored too late for `erase` to find is then known to be erased, and is deleted here.
        """
        items, new_fields = self._encode(documents)
        # The server compresses neighbours together, and the jobs of one task are mostly alike.
        items.sort(key=attrgetter("task"))
        outranked = later_in_older_schema(self.client, items, self.is_migrated)
        write = _Write([item for item in items if item not in outranked], deque())
        for item in items:
            blocked_at, cause = self._blocks.get(item.index, (0.0, ""))
            if item in outranked:
                write.outcomes.already_there.append(item.key)
            elif cause and time.monotonic() - blocked_at < _RECHECK_SECONDS:
                write.unwritten.append((item, cause))
            else:
                write.pending.append(item)
        for index, names in new_fields.items():
            if len(names) >= _MIN_FIELDS_TO_ADD:
                self._add_fields(write, index, names)
        self._send_all(write)
        self._judge_refusals(write)
        self._block_unless_stored(write)
        self._remove_duplicates(write)
        return write.outcomes

    def forget_blocks(self) -> None:
        self._blocks.clear()

    def _send_all(self, write: _Write) -> None:
        while write.pending:
            self.client.with_retries(lambda: self._send_next(write))
        self._review(write)

    def _review(self, write: _Write) -> None:
        """Turn away what has been erased or has expired since the last request, and take back what was erased."""
        if write.needs_review and (reasons := self.review(write.items)):
            write.turn_away(reasons)
            sent = [item for item, reason in reasons.items() if item.was_sent and reason == ERASED]
            delete_erased(self.client, [StoredVersion(item.index, item.key.id, item.version) for item in sent])
        write.needs_review = False

    def _add_fields(self, write: _Write, index: str, names: set[str]) -> None:
        """Add a batch's new fields at once. The server would update its mapping for each document that has one."""
        first = next((item for item in write.pending if item.index == index), None)
        if first and not add_custom_fields(self.client, index, names):
            others, write.pending = write.pending, deque([first])
            self._send_all(write)  # which creates the index
            unsent = set(write.items) - {first}
            write.pending = deque(item for item in others if item in unsent)
            add_custom_fields(self.client, index, names)

    def _encode(self, documents: Iterable[Document]) -> tuple[list[BulkItem], dict[str, set[str]]]:
        """Return the items, and by index the custom fields that it has yet to get."""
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
            index: self._share_fields(index, by_owner, [item for item in items if item.index == index])
            for index, by_owner in by_index.items()
        }
        for item in items:
            if item.index in self._fields_of_full_index:
                self._keep_to_mapping(item, Fallback.MAPPED)
        return items, new_fields

    def _share_fields(self, index: str, by_owner: Mapping[str, Counter[str]], items: list[BulkItem]) -> set[str]:
        """Take the attributes that get no room out of their fields. Return the fields that are new to the index."""
        new: set[str] = set()

        def mapped() -> set[str]:  # asked only when there is a field that this archiver has not met
            found = custom_fields_of(self.client, index)
            new.update(name for counts in by_owner.values() for name in counts if name not in found)
            return found

        if no_room := self.allocate_fields(index, by_owner, mapped):
            _warn_of_no_room(index)
            owners = {owner for owner, counts in by_owner.items() if not no_room.isdisjoint(counts)}
            for item in items:
                if item.owner in owners:
                    item.unmap(no_room.__contains__)
        return set() if index in self._fields_of_full_index else new - no_room

    def _send_next(self, write: _Write) -> None:
        """Send one request. After a timeout a smaller one follows at once, since the server may only be slow."""
        limit = self.request_size.limit
        try:
            self._send(write)
        except ServerTimeoutError:
            if self.request_size.limit >= limit:
                raise
            self._send(write)

    def _send(self, write: _Write) -> None:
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
        if results is None:
            _note_too_large(write, items[0])
        else:
            self._note_results(write, items, results)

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

    def _note_results(self, write: _Write, items: list[BulkItem], results: list[tuple[int, dict[str, Any]]]) -> None:
        busy = None
        for item, (status, error) in zip(items, results, strict=True):
            if status in (200, 201, 409):
                write.taken.append((item, status != 409))
            elif status == 400 and _may_be_document_error(error):
                self._fall_back(write, item, error)
            elif status == 429 and error.get("type") != "cluster_block_exception":
                write.pending.append(item)
                busy = error
            else:
                item.failures += 1
                if item.failures < _TRIES:
                    write.pending.append(item)
                else:
                    self._blocks[item.index] = time.monotonic(), _cause(error)
                    write.unwritten.append((item, _cause(error)))
        if busy:
            raise RetryableError(f"the server is too busy for writes: {reason_of(busy)}", "Check the server's load.")

    def _fall_back(self, write: _Write, item: BulkItem, error: dict[str, Any]) -> None:
        """Queue the item again in its next form, if it has one."""
        reason = reason_of(error)
        needs_minimal = "Limit of total fields" not in reason or item.form is Fallback.UNMAPPED
        # The minimal form must not replace a document whose fields the server once took.
        would_lose_fields = needs_minimal and item.replaces and rank_of(item.replaces.version) != MINIMAL_RANK
        if item.form is Fallback.MINIMAL or item.key.kind not in JOB_KINDS or would_lose_fields:
            write.refused.append((item, error))
            return
        if needs_minimal:
            event = "the server refused a job's fields; sending it in minimal form"
            warn_throttled(event, job=item.key.id, cause=reason)
            item.minimise()
        elif item.form is Fallback.FULL:
            if item.index not in self._fields_of_full_index:
                self._fields_of_full_index[item.index] = custom_fields_of(self.client, item.index)
                _warn_of_no_room(item.index)
            self._keep_to_mapping(item, Fallback.MAPPED)
        else:
            self._fields_of_full_index[item.index] = set()
            self._keep_to_mapping(item, Fallback.UNMAPPED)
        write.pending.append(item)

    def _keep_to_mapping(self, item: BulkItem, form: Fallback) -> None:
        mapped = self._fields_of_full_index[item.index]
        item.form = form
        item.unmap(lambda name: name not in mapped)

    @staticmethod
    def _judge_refusals(write: _Write) -> None:
        """Mark each refused item as blocked, if its index refused everything alike, or else as refused."""
        working = {item.index for item, _ in write.taken}
        alike = Counter((item.index, error.get("type")) for item, error in write.refused)
        for item, error in write.refused:
            error_type = error.get("type")
            is_general = error_type == _ILLEGAL_ARGUMENT or alike[item.index, error_type] >= _MIN_REFUSED_ALIKE
            if is_general and item.index not in working:
                write.block(item, _cause(error))
            else:
                write.outcomes.refused.append((item.document(), reason_of(error)))

    def _block_unless_stored(self, write: _Write) -> None:
        """Block the unwritten items, but not those that an index which is read-only on purpose has already."""
        stored = stored_already(self.client, [item for item, _ in write.unwritten if not item.replaces])
        for item, cause in write.unwritten:
            if item in stored:
                write.taken.append((item, False))
            else:
                write.block(item, cause)

    def _remove_duplicates(self, write: _Write) -> None:
        # For a minute after a deletion, the server reports a conflict with the deleted document.
        deleted = absent(self.client, [item for item, is_new in write.taken if not is_new])
        doubles = remove_duplicates(self.client, [item for item, _ in write.taken], deleted)
        for item, is_new in write.taken:
            index, error = doubles.stuck.get(item.replaces.id if item.replaces else item.key.id, ("", {}))
            if error.get("type") == "security_exception" and not item.replaces:
                remedy = "Give the user `delete` on the job indices, and run `condor-archiver verify --repair`."
                warn_throttled("a job stays in two months' indices", job=item.key.id, remedy=remedy)
                error = {}
            if error:  # when it is sent again, the other record is deleted
                write.block(item, f"outdated copies there that cannot be deleted: {_cause(error)}", index)
            elif item in deleted and item.key not in doubles.outdated:
                write.block(item, "a copy that was deleted a moment ago. The server takes it again within a minute.")
            elif is_new and item.key not in doubles.outdated:
                write.outcomes.stored.append(item.key)
            else:
                write.outcomes.already_there.append(item.key)


def _note_too_large(write: _Write, item: BulkItem) -> None:
    if len(item.lines) > _USUAL_DOCUMENT_BYTES:
        write.outcomes.refused.append((item.document(), f"too large for the server: {len(item.lines)} bytes"))
    else:
        write.block(item, f"status 413 for a request of only {len(item.lines)} bytes. {SIZE_REMEDY}")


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
