"""Remembers who has been mailed which report, so that a rerun mails nobody twice. The file holds only digests."""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from archiver.state.database import Database
from archiver.state.files import chown_to_parent_owner, using_state

_MIGRATIONS = (
    ("CREATE TABLE mails (digest TEXT PRIMARY KEY, time REAL NOT NULL, is_confirmed INTEGER NOT NULL) WITHOUT ROWID",),
)
_DAMAGE_REMEDY = "Remove the file. Whoever has had a report then gets it again from a rerun."


class Delivery(NamedTuple):
    time: float
    is_confirmed: bool  # False if the mail was handed over, and the server's answer never came


class MailLog:
    """A `report` is any value whose text tells that report from every other."""

    def __init__(self, directory: Path) -> None:
        self._database = Database(directory / "mail.db", _MIGRATIONS, damage_remedy=_DAMAGE_REMEDY)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Check that the log can be written, and wait until no other command is mailing."""
        self._database.check_writable()
        path = self._database.path.with_suffix(".lock")
        with using_state(path.parent):
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o640)
            chown_to_parent_owner(path)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def delivery(self, report: object, address: str) -> Delivery | None:
        rows = self._database.rows("SELECT time, is_confirmed FROM mails WHERE digest = ?", _digest(report, address))
        return Delivery(rows[0][0], bool(rows[0][1])) if rows else None

    def note(self, report: object, addresses: Iterable[str], *, is_confirmed: bool) -> None:
        rows = [(_digest(report, address), time.time(), is_confirmed) for address in addresses]
        self._database.execute_many("REPLACE INTO mails VALUES (?, ?, ?)", rows)

    def forget(self, deliveries: Iterable[tuple[object, str]]) -> None:
        """Forget each pair of a report and an address."""
        self._database.execute_many("DELETE FROM mails WHERE digest = ?", [(_digest(*pair),) for pair in deliveries])


def _digest(report: object, address: str) -> str:
    return sha256(ascii((report, address.lower())).encode()).hexdigest()
