"""One document of a bulk request, and the forms that it can be sent in."""

from collections.abc import Callable
from enum import Enum, auto

import orjson

from archiver.records.custom import unmap
from archiver.records.document import Document, distrusted_times
from archiver.records.kinds import HISTORY_KINDS
from archiver.records.precedence import MINIMAL_RANK, precedence, schema_of, time_of_version, version_to_replace

_MINIMAL_FIELDS = ("@timestamp", "schema_version", "GlobalJobId", "archived")


class Fallback(Enum):
    """The forms in which a document can be sent. When the server refuses a form, the next is tried."""

    FULL = auto()
    MAPPED = auto()  # custom attributes use only the fields that the index has already
    UNMAPPED = auto()  # no custom attribute has a field
    MINIMAL = auto()  # the id and time, and the rest as text


class BulkItem:
    """One document, encoded for a bulk request. The body's dict is not kept, since that is six times as large."""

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

    def is_outranked_by(self, version: int) -> bool:
        """Return whether a stored copy is a later record than this item, and not just dated by a forged attribute."""
        return precedence(version) > precedence(self.version) and time_of_version(version) not in self.false_times

    def is_covered_by(self, version: int) -> bool:
        """Return whether a stored copy is as good a record as this item, if only in an older schema."""
        is_older_copy = schema_of(version) < schema_of(self.version) and time_of_version(version) == self.key.time
        return version >= 0 and (version == self.version or is_older_copy or self.is_outranked_by(version))

    def document(self) -> Document:
        body = orjson.loads(self._full_lines.partition(b"\n")[2])
        return Document(self.key, body, self.rank, self.origin, self.replaces, self.people)

    def unmap(self, lacks_room: Callable[[str], bool]) -> None:
        """Move a custom attribute out of its field if `lacks_room` holds for that name, such as `str.project`."""
        body = orjson.loads(self.lines.partition(b"\n")[2])
        if "custom" in body:
            body["custom"] = unmap(body["custom"], lambda bucket, name: lacks_room(f"{bucket}.{name}"))
            self._encode(Document(self.key, body, self.rank))

    def minimise(self) -> None:
        """Send the minimal form, which has the rest of the document as text."""
        full = self.document().body
        body = {name: full[name] for name in _MINIMAL_FIELDS if name in full}
        self.form = Fallback.MINIMAL
        body |= {"flags": ["minimal"], "raw": orjson.dumps(full).decode()}
        self._encode(Document(self.key, body, MINIMAL_RANK))
