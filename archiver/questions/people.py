"""The people whom the archive knows, and the name that each goes by in an answer.

Answers name people by `UserName`. Once the archive holds namesakes, all answers name everyone by `UserId`.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import cast

from archiver.core.errors import IncompleteError, UsageError
from archiver.core.text import first_few
from archiver.records.fields import Values
from archiver.records.kinds import JOB_KINDS, KINDS
from archiver.records.ledger import LEDGER
from archiver.records.privacy import PrivacyRules
from archiver.records.users import UserRules, split_id, user_id
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, exists
from archiver.store.search import Plan, Search, Wants

# A negotiator may have a domain of its own for accounting, and the other kinds only repeat these kinds' users.
_KINDS = (*JOB_KINDS, "queue", "trends", LEDGER)
_MAX_PEOPLE = 60_000  # the servers allow 65,536 buckets
_MAX_LISTED = 5


@dataclass(frozen=True)
class People:
    domains: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by name, the domains that are known
    is_whole: bool = True

    @property
    def has_namesakes(self) -> bool:
        return not self.is_whole or any(len(domains) > 1 for domains in self.domains.values())

    @property
    def field(self) -> str:
        """The field that names a person in answers."""
        return "UserId" if self.has_namesakes else "UserName"

    def name_in(self, document: Values) -> str | None:
        """Return the name that the document's user goes by."""
        return document.get(self.field) or document.get("UserName")

    def ids_named(self, spellings: Iterable[str]) -> list[str]:
        return sorted(user_id(name, domain) for name in set(spellings) for domain in self.domains.get(name, ()))

    def are_several(self, spellings: Iterable[str]) -> bool:
        """Return whether several people have a name, which is given with its pseudonym."""
        return any(len(self.domains.get(name, ())) > 1 for name in spellings)

    def require_one(self, spellings: list[str]) -> None:
        """Raise if several people have a name, which is given as it was typed and then as its pseudonym."""
        if self.are_several(spellings):
            raise UsageError(
                f"--user {spellings[0][:200]} names several people: "
                f"{first_few(self.ids_named(spellings), _MAX_LISTED)}",
                "Give the name with its domain. If they are one person, list the domains in records.merge_domains.",
            )


def people_of(archive: Archive) -> People:
    """Return the archive's users, which are read once for each question."""
    if "people" not in archive.remembered:
        archive.remembered["people"] = _read_people(archive)
    return cast(People, archive.remembered["people"])


def _read_people(archive: Archive) -> People:
    """Read the ids of all users, whoever asks. An index that is out of reach is skipped, as no answer rests on it."""
    promoted = JOB_KINDS if "UserId" in archive.config.records.promote else ()
    kinds = [kind for kind in _KINDS if kind not in promoted and archive.indices(kind)]
    answers: list[list[str]] = []
    with contextlib.suppress(IncompleteError):  # no search can go round an index that is behind an alias
        answers = archive.for_everyone().for_hints().run([plan for kind in kinds for plan in _plans(kind)])
    users, domains = UserRules(archive.config.records), defaultdict(set)
    for name, domain in map(split_id, set().union(*answers)):
        if domain := users.merged(domain):
            domains[name].add(domain)
    is_whole = all(len(ids) < _MAX_PEOPLE for ids in answers)
    return People({name: frozenset(of_name) for name, of_name in domains.items()}, is_whole)


def _plans(kind: str) -> Iterator[Plan[list[str]]]:
    def plan(name: str, query: dict[str, object]) -> Plan[list[str]]:
        # The server keeps this answer for as long as an index does not change.
        answer = yield Search(
            kind, query, {"ids": {"terms": {"field": name, "size": _MAX_PEOPLE}}}, wants=Wants.REACHABLE
        )
        return [bucket["key"] for bucket in answer.get("aggregations", {}).get("ids", {}).get("buckets", ())]

    yield plan("UserId", EVERYTHING)
    if "User" in KINDS[kind].fields:  # `--user` also finds a login that is not its job's `UserName`
        yield plan("User", exists("UserName"))


def require_single_people(archive: Archive, names: Iterable[str]) -> None:
    """Raise if one of the names that were typed for `--user` is several people's."""
    if names := list(names):
        people, privacy = people_of(archive), PrivacyRules(archive.config.privacy)
        for name in names:
            people.require_one(privacy.user_spellings(name))
