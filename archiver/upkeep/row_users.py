"""Finds the domain of a user in an older release's snapshots and trends, which have only the user's name."""

from collections import defaultdict

from archiver.questions.grouping import group_by
from archiver.records.privacy import is_pseudonym
from archiver.records.users import domain_in
from archiver.store.archive import Archive
from archiver.store.query import exists
from archiver.store.searches import has_any

_KINDS = ("jobs", "queue")
_KEYS = ("UserName", "UserId", "ScheddName")


class Domains:
    """The domains that the archived jobs and the newer snapshots have, by user and by schedd."""

    def __init__(self, archive: Archive) -> None:
        self._known: defaultdict[tuple[str | None, str | None], set[str]] = defaultdict(set)
        for kind in filter(archive.indices, _KINDS):
            for group in group_by(archive, kind, exists("UserId"), _KEYS):
                name, _, schedd = group.key
                domain = domain_in(dict(zip(_KEYS, group.key, strict=True)))
                # A pseudonym in place of a domain is one user's alone.
                for user in [name] if is_pseudonym(domain) else [name, None]:
                    self._known[user, schedd].add(domain)
                    self._known[user, None].add(domain)

    @staticmethod
    def can_be_read(archive: Archive) -> bool:
        return any(has_any(archive, kind, exists("UserId")) for kind in filter(archive.indices, _KINDS))

    def of(self, name: str, schedd: str | None) -> str:
        """Return the domain of the user's jobs on that schedd, else of the user's, the schedd's or all jobs.

        The result is empty if the first of these that has jobs has several domains, as in a row that adds up namesakes.
        """
        keys = (name, schedd), (name, None), (None, schedd), (None, None)
        domains = next(filter(None, map(self._known.get, keys)), set()) - {""}
        return min(domains) if len(domains) == 1 else ""
