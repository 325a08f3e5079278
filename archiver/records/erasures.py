"""Recognises the records of people who were erased, without holding their names."""

import hmac
import secrets
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from archiver.core.times import DAY
from archiver.records.dates import as_date, submit_time
from archiver.records.document import Document, full_body
from archiver.records.kinds import KINDS
from archiver.records.precedence import MAYBE_TORN
from archiver.records.privacy import is_pseudonym
from archiver.records.transfers.model import TRANSFERS
from archiver.records.users import domain_in, split_id

ERASED = "erased"  # as the reason for which a record is filtered
_NEGOTIATOR_MEMORY = 7 * DAY  # a negotiator goes on listing a submitter whose jobs have ended
PERSON_FIELDS = ("UserName", "Owner", "CRAB_UserHN", "AcctGroupUser")  # and `User`, without its domain
_PERSON_NAMES = tuple(name for field in PERSON_FIELDS for name in (field, field.lower()))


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


def people_in(values: Mapping[str, Any]) -> frozenset[str]:
    """Return the names of the people that a document, or an ad's lower-case attributes, belong to.

    Each name is also given as `NAME@DOMAIN`, or as `NAME@` if its domain is not known.
    """
    # A name without its quotes is an expression that has no value.
    expressions = values.get("expressions")
    texts = expressions if type(expressions) is dict else {}
    names = [values.get(name, texts.get(name)) for name in _PERSON_NAMES]
    user = values.get("User") or values.get("user") or texts.get("User")
    facts = (user, values.get("UserName"), domain_in(values) if "UserId" in values else None, *names)
    return _people(*[fact if type(fact) is str else None for fact in facts])


@lru_cache(maxsize=256)
def _people(user: str | None, user_name: str | None, id_domain: str | None, *names: str | None) -> frozenset[str]:
    login, domain = (None, "") if user is None else split_id(user)
    domains = {id_domain, domain or None} - {None}
    people = set()
    for name in {*names, login}:
        if name is not None:
            # A pseudonym in place of a domain says nothing of the document's other names.
            known = {domain for domain in domains if name == user_name or not is_pseudonym(str(domain))}
            people |= {name, *(f"{name}@{domain}" for domain in known or [""])}
    return frozenset(people)


def as_submitter(name: str) -> str:
    """Return the entry for a name that is erased only from the negotiators' rows, since it may be another's login."""
    return f"submitter {name}"


def as_file_owner(login: str) -> str:
    """Return the entry that keeps out a namesake's earlier transfers, since an epoch file gives them no domain."""
    return f"owner of files {login}@"


def may_be_anothers(body: Mapping[str, Any]) -> bool:
    """Return whether a stored job may have taken its names from a torn record, and so be another person's."""
    return MAYBE_TORN in body.get("flags", ())


class Erasures:
    """The list of erased people, oldest entry first. Of two entries for one name, the later counts."""

    def __init__(self, erasures: Iterable[Sequence[Any]] = ()) -> None:
        self.entries = [Erasure(*erasure) for erasure in erasures]
        self._until: dict[str, int] = {}  # by name

    def covers(self, document: Document) -> bool:
        """Return whether the document is an erased person's, and its job was submitted before the erasure."""
        if not self.entries:
            return False
        body, key = full_body(document.body), document.key
        kind = KINDS[key.kind]
        job_id, end = (key.id, key.time) if kind.dates_its_job else (str(body.get("GlobalJobId")), 0)
        earliest = min(filter(None, (submit_time(job_id), as_date(body.get("QDate")), end)), default=0)
        names = people_in(body) | document.people
        if key.kind == TRANSFERS and not document.replaces:
            owners = (as_file_owner(name.removesuffix("@")) for name in names if name.endswith("@"))
            if any((earliest or key.time) <= self._erased_until(owner) for owner in owners):
                return True
        if kind.names_submitters:
            names, earliest = names | set(map(as_submitter, names)), earliest - _NEGOTIATOR_MEMORY
        return any(max(earliest, 0) <= self._erased_until(name) for name in names)

    def any_since(self, time: int) -> bool:
        """Return whether a record of that time may be an erased person's."""
        return any(time <= entry.until for entry in self.entries)

    def names_any(self, words: Iterable[str]) -> bool:
        """Return whether one of the words is the name of an erased person."""
        names = (name for word in words for name in (word, f"{word}@"))
        return any(_digest(entry.salt, name) == entry.digest for name in names for entry in self.entries)

    def _erased_until(self, name: str) -> int:
        if name not in self._until:
            matches = (entry.until for entry in reversed(self.entries) if _digest(entry.salt, name) == entry.digest)
            self._until[name] = next(matches, -1)
        return self._until[name]
