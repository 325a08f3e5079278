"""Recognises the records of people who were erased, without holding their names."""

import hmac
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from archiver.records.dates import as_date
from archiver.records.document import Document, submit_time

PERSON_FIELDS = ("UserName", "Owner", "CRAB_UserHN", "AcctGroupUser")  # and `User`, without its domain


class Erasure(NamedTuple):
    salt: str
    digest: str
    until: int  # jobs that were submitted later are archived again

    @classmethod
    def of(cls, name: str, until: int) -> Self:
        salt = secrets.token_hex(16)
        return cls(salt, _digest(salt, name), until)


def _digest(salt: str, name: str) -> str:
    return hmac.digest(salt.encode(), name.encode(), "sha256").hex()


def people_in(values: Mapping[str, Any]) -> set[str]:
    """Return the names of those whose record this is, from a document or from an ad's lower-case attributes."""
    # A name without its quotes is an expression that has no value.
    expressions = values.get("expressions")
    texts = expressions if type(expressions) is dict else {}
    names = [values.get(name, texts.get(name)) for field in PERSON_FIELDS for name in (field, field.lower())]
    if type(user := values.get("User") or values.get("user") or texts.get("User")) is str:
        names.append(user.partition("@")[0])
    return {name for name in names if type(name) is str}


class Erasures:
    def __init__(self, erasures: Iterable[Sequence[Any]] = ()) -> None:
        self.entries = sorted({Erasure(*erasure) for erasure in erasures})
        self._until: dict[str, int] = {}  # by name

    def covers_ad(self, values: Mapping[str, Any]) -> bool:
        """Check an ad before the privacy rules, which may drop its names or change their pseudonyms."""
        if not self.entries:
            return False
        dates = (submit_time(str(values.get("globaljobid"))), as_date(values.get("qdate")))
        return self._covers(people_in(values), dates)

    def covers(self, document: Document) -> bool:
        if not self.entries:
            return False
        job_id = str(document.body.get("GlobalJobId")) if document.place.kind == "transfers" else document.place.id
        dates = (submit_time(job_id), as_date(document.body.get("QDate")), document.place.time)
        return self._covers(people_in(document.body), dates)

    def any_since(self, time: int) -> bool:
        """Whether a record of that time may be an erased person's."""
        return any(time <= entry.until for entry in self.entries)

    def names_any(self, words: Iterable[str]) -> bool:
        """Whether one of the words is the name of an erased person."""
        return any(_digest(entry.salt, word) == entry.digest for word in words for entry in self.entries)

    def _covers(self, names: set[str], dates: Iterable[int]) -> bool:
        for name in names - self._until.keys():
            matches = (entry.until for entry in self.entries if _digest(entry.salt, name) == entry.digest)
            self._until[name] = max(matches, default=-1)
        earliest = min(filter(None, dates), default=0)
        return any(earliest <= self._until[name] for name in names)
