"""Keeps the records that could not be archived.

A dead letter may be the last copy of a job. So each letter has a file of its own, which outlives a lost state file.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import orjson

from archiver.core.logs import warn_throttled
from archiver.records.document import Document, DocumentKey
from archiver.state.files import make_directory, sync, using_state, write_atomically


@dataclass
class DeadLetter:
    id: str
    source: str
    origin: str
    reason: str
    time: float
    kind: str
    record_id: str  # empty when the ad has no job identity
    record_time: int
    rank: int
    body: dict[str, Any]

    @property
    def document(self) -> Document:
        return Document(DocumentKey(self.kind, self.record_id, self.record_time), self.body, self.rank, self.origin)

    @property
    def expected_document(self) -> Document | None:
        """The document whose arrival in the archive makes this letter needless, if there can be one."""
        if self.record_id:
            return self.document
        # A record that a daemon listed and never sent has only its id.
        if self.record_time and self.body.keys() == {"GlobalJobId"} and self.body["GlobalJobId"]:
            return self.document._replace(key=DocumentKey(self.kind, self.body["GlobalJobId"], self.record_time))
        return None


def _letter_id(document: Document) -> str:
    """Derive the id from the record, so that a replay makes no second letter."""
    content = {name: value for name, value in document.body.items() if name != "archived"}
    identity = document.key[:2] if document.key.id else content
    return sha256(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


class DeadLetters:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._without_job: set[str] = set()

    def _folder(self, source: str) -> Path:
        return self.directory / quote(source, safe="@:")[:250]

    def add(self, source: str, refused: Sequence[tuple[Document, str]]) -> None:
        """Write a letter for each refused document, and return once the letters are on disk."""
        self._without_job = {document.origin for document, _ in refused if not document.key.id}
        with using_state(self.directory.parent):
            make_directory(folder := self._folder(source))
            for document, reason in refused:
                about = (_letter_id(document), source, document.origin, reason, time.time())
                self._write(DeadLetter(*about, *document.key, document.rank, document.body))
            for directory in (folder, self.directory, self.directory.parent):
                sync(directory)

    def _write(self, letter: DeadLetter) -> None:
        write_atomically(self._folder(letter.source) / f"{letter.id}.json", orjson.dumps(asdict(letter)))

    def pop_last_unidentified_origins(self) -> set[str]:
        """Return the origins of the last letters added that no retry can turn into a job."""
        origins, self._without_job = self._without_job, set()
        return origins

    def _paths(self) -> list[Path]:
        """List the letters' files. A glob would take an unreadable directory for an empty directory."""
        with using_state(self.directory.parent), contextlib.suppress(FileNotFoundError):
            folders = [folder for folder in self.directory.iterdir() if folder.is_dir()]
            return [path for folder in folders for path in folder.iterdir() if path.suffix == ".json"]
        return []

    def __iter__(self) -> Iterator[DeadLetter]:
        for path in sorted(self._paths()):
            try:
                yield DeadLetter(**orjson.loads(path.read_bytes()))
            except FileNotFoundError:
                continue
            except (OSError, ValueError, TypeError) as error:
                warn_throttled("cannot read a dead letter", file=str(path), cause=str(error))

    def rewrite(self, change: Callable[[Document], dict[str, Any]], *, dry_run: bool) -> int:
        """Give each letter the body that `change` returns for its document, and return the number that differ."""
        changed = [replace(letter, body=body) for letter in self if (body := change(letter.document)) != letter.body]
        with using_state(self.directory.parent):
            for letter in () if dry_run else changed:
                self._write(letter)
        return len(changed)

    def remove(self, letter: DeadLetter) -> None:
        self._unlink(letter.source, letter.id)

    def withdraw(self, source: str, document: Document) -> None:
        """Remove the letter that was made for this document, if there is one."""
        self._unlink(source, _letter_id(document))

    def _unlink(self, source: str, letter_id: str) -> None:
        with using_state(self.directory.parent):
            (self._folder(source) / f"{letter_id}.json").unlink(missing_ok=True)

    def count_by_source(self) -> Counter[str]:
        return Counter(unquote(path.parent.name) for path in self._paths())
