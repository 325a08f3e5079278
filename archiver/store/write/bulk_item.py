"""One document of a bulk request, and the forms that it can be sent in."""

from collections.abc import Callable
from enum import Enum, auto

import orjson

from archiver.records.custom import unmap
from archiver.records.document import Document, distrusted_times
from archiver.records.kinds import HISTORY_KINDS
from archiver.records.precedence import MINIMAL_RANK, version_to_replace

_MINIMAL_FIELDS = ("@timestamp", "schema_version", "GlobalJobId", "archived")


class Fallback(Enum):
    """The forms in which a document can be sent. Each is tried when the server refuses the one before."""

    FULL = auto()
    MAPPED = auto()  # only those custom attributes have fields that the index has already
    UNMAPPED = auto()  # no custom attribute has a field
    MINIMAL = auto()  # the id and time, and the rest as text


class BulkItem:
    """One document, encoded for a bulk request. Its dict is not kept, since it is six times as large."""

    def __init__(self, document: Document, prefix: str) -> None:
        self.key, self.rank, self.origin = document.key, document.rank, document.origin
        self.replaces, self.people = document.replaces, document.people
        # A row of a snapshot is rewritten where it is, also in the daily indices of older releases.
        stays = self.replaces if self.key.kind not in HISTORY_KINDS else None
        self.index = stays.index_name if stays else self.key.index_name(prefix)
        self.false_times = distrusted_times(document)
        self.task = str(document.body.get("Task"))
        self.owner = str(document.body.get("Owner") or document.body.get("UserName"))
        self.form = Fallback.FULL
        self.failures = 0
        self.was_sent = False
        self._encode(document)
        self._full_lines = self.lines

    def _encode(self, document: Document) -> None:
        self.version = document.version
        target = {"_index": self.index, "_id": self.key.id, "version": self.version, "version_type": "external"}
        if self.replaces:
            if self.replaces.is_at(self.index, self.key.id):
                self.version = version_to_replace(self.replaces.version, self.version)
            target |= {"version": self.version, "version_type": "external_gte"}
        self.lines = b'{"index":%b}\n%b\n' % (orjson.dumps(target), orjson.dumps(document.body))

    def document(self) -> Document:
        body = orjson.loads(self._full_lines.partition(b"\n")[2])
        return Document(self.key, body, self.rank, self.origin, self.replaces, self.people)

    def unmap(self, lacks_room: Callable[[str], bool]) -> None:
        """Send those custom attributes without a field whose names, such as `str.project`, lack room in the index."""
        body = orjson.loads(self.lines.partition(b"\n")[2])
        if "custom" in body:
            body["custom"] = unmap(body["custom"], lambda bucket, name: lacks_room(f"{bucket}.{name}"))
            self._encode(Document(self.key, body, self.rank))

    def minimise(self) -> None:
        """Send the minimal form, which has the rest of the document as text."""
        full = self.document().body
        body = {name: full[name] for name in _MINIMAL_FIELDS if name in full}
        self.form = Fallback.MINIMAL
        self._encode(
            Document(self.key, body | {"flags": ["minimal"], "raw": orjson.dumps(full).decode()}, MINIMAL_RANK)
        )
