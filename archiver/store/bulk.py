"""Writing documents. Each gets exactly one outcome: stored, already there, or refused for a reason of its own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import orjson

from archiver.logs import warn_sparingly
from archiver.records.custom import TYPED, unmap
from archiver.records.document import MONTHLY_KINDS, Document, Place
from archiver.store.connection import REMEDIES, Connection, ServerTroubleError, reason_of
from archiver.store.lookup import remove_doubles

REQUEST_BYTES = 8 * 2**20
_PATH = "/_bulk?filter_path=error,items.*.status,items.*.error"
_MINIMAL_FIELDS = ("@timestamp", "schema_version", "GlobalJobId", "archived")
# Only these say that the document is at fault. Any other refusal is the server's state, and is waited out.
_DOCUMENT_FAULTS = frozenset(
    {
        "document_parsing_exception",
        "mapper_parsing_exception",
        "mapper_exception",
        "illegal_argument_exception",
        "strict_dynamic_mapping_exception",
        "x_content_parse_exception",
        "parse_exception",
        "parsing_exception",
    }
)
_ITEM_REMEDIES = {
    "cluster_block_exception": "Free disk space on the server, or lift the block on the index.",
    "index_closed_exception": "Open the index.",
    "validation_exception": "Raise cluster.max_shards_per_node, or delete old indices.",
    "index_not_found_exception": "Allow our indices in action.auto_create_index.",
    "security_exception": REMEDIES[403],
}


@dataclass
class Outcomes:
    stored: list[Place] = field(default_factory=list)
    already_there: list[Place] = field(default_factory=list)
    refused: list[tuple[Document, str]] = field(default_factory=list)


class _Item:
    """A document as it is sent. The body is not kept as well: it is seldom needed again, and is six times as large."""

    def __init__(self, document: Document, prefix: str) -> None:
        self.place, self.rank, self.origin, self.version = (
            document.place,
            document.rank,
            document.origin,
            document.version,
        )
        self.index = self.place.index_name(prefix)
        self.form = "full"  # then "mapped", "unmapped" and "minimal", as the server refuses each
        self.task = str(document.body.get("Task"))
        self.done = False
        self.encode(document)
        self._first_lines = self.lines

    def encode(self, document: Document) -> None:
        target = {"_index": self.index, "_id": self.place.id, "version": document.version, "version_type": "external"}
        self.lines = b'{"index":%b}\n%b\n' % (orjson.dumps(target), orjson.dumps(document.body))

    def document(self) -> Document:
        return Document(self.place, orjson.loads(self._first_lines.partition(b"\n")[2]), self.rank, self.origin)


class BulkWriter:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._fields_of_full_index: dict[str, dict[str, Any]] = {}

    def write(self, documents: Iterable[Document]) -> Outcomes:
        """Returns only when every document has its outcome. Raises `StoreError` when patience ends first."""
        outcomes = Outcomes()
        # The server compresses neighbours together, and the jobs of one task are mostly alike.
        items = sorted(map(self._first_form, documents), key=attrgetter("task"))
        if items:
            self.connection.persist(lambda: self._send_all(items, outcomes))
        refused = {document.place for document, _ in outcomes.refused}
        taken = [(item.place, item.version) for item in items if item.place not in refused]
        if lost := remove_doubles(self.connection, taken):
            outcomes.already_there += [place for place in outcomes.stored if place in lost]
            outcomes.stored = [place for place in outcomes.stored if place not in lost]
        return outcomes

    def _first_form(self, document: Document) -> _Item:
        item = _Item(document, self.connection.prefix)
        if item.index in self._fields_of_full_index:
            item.form = "mapped"
            item.encode(self._within_mapping(document, item.index))
        return item

    def _send_all(self, items: list[_Item], outcomes: Outcomes) -> None:
        while pending := [item for item in items if not item.done]:
            for request in _requests(pending):
                self._send(request, outcomes)

    def _send(self, items: list[_Item], outcomes: Outcomes) -> None:
        status, answer = self.connection.send("POST", _PATH, b"".join([item.lines for item in items]), accept=(413,))
        if status == 413:
            if len(items) == 1:
                items[0].done = True
                outcomes.refused.append((items[0].document(), f"too large for the server: {len(items[0].lines)} bytes"))
                return
            self._send(items[: len(items) // 2], outcomes)
            self._send(items[len(items) // 2 :], outcomes)
            return
        trouble = None
        for item, (status, error) in zip(items, _results(answer, len(items)), strict=True):
            if status in (200, 201, 409):
                item.done = True
                (outcomes.already_there if status == 409 else outcomes.stored).append(item.place)
            elif status == 400 and error.get("type") in _DOCUMENT_FAULTS and not _blames_server(error):
                self._fall_back(item, reason_of(error), outcomes)
            else:
                remedy = _ITEM_REMEDIES.get(error.get("type", ""), "Check the server's health and its log.")
                trouble = ServerTroubleError(f"the server does not take writes: {status} {reason_of(error)}", remedy)
        if trouble:
            raise trouble

    def _fall_back(self, item: _Item, reason: str, outcomes: Outcomes) -> None:
        document, index = item.document(), item.index
        if "Limit of total fields" in reason and "custom" in document.body and item.form in ("full", "mapped"):
            if index not in self._fields_of_full_index:
                self._fields_of_full_index[index] = self._custom_fields(index)
                remedy = "New attributes go to custom.pairs. Raise server.custom_fields and run setup to map more."
                warn_sparingly("an index has no room for more custom fields", index=index, remedy=remedy)
            if item.form == "mapped":
                self._fields_of_full_index[index] = {}
            item.form = "mapped" if item.form == "full" else "unmapped"
            item.encode(self._within_mapping(document, index))
        elif item.form != "minimal" and document.place.kind in MONTHLY_KINDS:
            warn_sparingly(
                "the server refused a job's fields; sending it in minimal form", job=document.place.id, cause=reason
            )
            item.form = "minimal"
            item.encode(_minimal(document))
        else:
            item.done = True
            outcomes.refused.append((document, reason))

    def _custom_fields(self, index: str) -> dict[str, Any]:
        status, answer = self.connection.send("GET", f"/{index}/_mapping", accept=(403, 404))
        mappings = answer[index]["mappings"] if status == 200 else {}
        custom = mappings.get("properties", {}).get("custom", {}).get("properties", {})
        return {bucket: set(custom.get(bucket, {}).get("properties", ())) for bucket in TYPED}

    def _within_mapping(self, document: Document, index: str) -> Document:
        if "custom" not in document.body:
            return document
        mapped = self._fields_of_full_index[index]
        custom = unmap(document.body["custom"], lambda bucket, name: name not in mapped.get(bucket, ()))
        return document._replace(body=document.body | {"custom": custom})


def _blames_server(error: dict[str, Any]) -> bool:
    reason = str(error.get("reason"))
    return any(sign in reason for sign in ("no write index", "pipeline with id", "data stream", "maximum shards"))


def _minimal(document: Document) -> Document:
    """Its rank is the lowest, so the full form replaces it once the server takes that."""
    body = {name: document.body[name] for name in _MINIMAL_FIELDS if name in document.body}
    return document._replace(body=body | {"flags": ["minimal"], "raw": orjson.dumps(document.body).decode()}, rank=0)


def _requests(items: list[_Item]) -> Iterator[list[_Item]]:
    start = size = 0
    for end, item in enumerate(items):
        if size and size + len(item.lines) > REQUEST_BYTES:
            yield items[start:end]
            start, size = end, 0
        size += len(item.lines)
    yield items[start:]


def _results(answer: Any, expected: int) -> list[tuple[int, dict[str, Any]]]:
    try:
        results = [(int(item["index"]["status"]), dict(item["index"].get("error") or ())) for item in answer["items"]]
    except (KeyError, TypeError, ValueError):
        results = []
    if len(results) != expected:
        raise ServerTroubleError(
            "the answer to a bulk request does not list its documents", "Check the URL and any proxy."
        )
    return results
