"""Pairs queued jobs with the negotiator's submitters, so that one person has one name in both.

A negotiator knows a job by its accounting user, if the job names one. If the job's group is not among the
negotiator's, as with nice users, the name is `GROUP.USER`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from archiver.records.fields import Values
from archiver.records.privacy import is_pseudonym
from archiver.records.snapshots.model import OTHER
from archiver.records.snapshots.rows import Row, key_of
from archiver.records.users import domain_in


class Submitters:
    """The fields of a pass's `submitter` rows, and of its rows of jobs.

    Without `has_domains`, a name is one person in any domain.
    """

    def __init__(self, rows: Sequence[Values], queue: Iterable[Values], *, has_domains: bool = True) -> None:
        self._rows, self._has_domains = rows, has_domains
        self._positions, self._accounts = defaultdict(list), defaultdict(set)
        for position, row in enumerate(rows):
            self._positions[(row.get("AcctGroupUser") or row.get("UserName") or "").lower()].append(position)
        for jobs in queue:
            if account := self._match(jobs)[0]:
                self._accounts[jobs.get("UserName"), jobs.get("UserId")].add(account)

    def positions_for(self, jobs: Values) -> list[int]:
        """Return the positions of the rows, in any group and pool, whose submitter these jobs run under."""
        return self._match(jobs)[1]

    def is_shared_login(self, jobs: Values) -> bool:
        """Return whether these jobs run under one of their login's several accounting users, who is then the person."""
        accounts = self._accounts.get((jobs.get("UserName"), jobs.get("UserId")), ())
        return len(accounts) > 1 and self._match(jobs)[0] not in (None, jobs.get("UserName"))

    def _match(self, jobs: Values) -> tuple[str | None, list[int]]:
        """Return the one of the jobs' names that a submitter has, and the positions of that submitter's rows."""
        group = jobs.get("Group")
        matches = [
            (user, positions)
            for user in filter(None, (jobs.get("AcctGroupUser"), jobs.get("UserName")))
            for name in ([f"{group}.{user}", user] if group else [user])
            if (positions := [at for at in self._positions.get(name.lower(), ()) if self._may_be(self._rows[at], jobs)])
        ]
        in_group = [match for match in matches if group in (self._rows[at].get("AccountingGroup") for at in match[1])]
        return next(iter(in_group + matches), (None, []))

    def _may_be(self, row: Values, jobs: Values) -> bool:
        row_domain, job_domain = domain_in(row), domain_in(jobs)
        # The pseudonyms that stand in for a domain can be compared only under one name.
        is_unknown = is_pseudonym(job_domain) and row.get("UserName") != jobs.get("UserName")
        return not (self._has_domains and row_domain and job_domain) or is_unknown or row_domain == job_domain


def named_as_their_jobs(negotiators: Iterable[Row], queue: Iterable[Row]) -> list[Row]:
    """Return the negotiators' rows, with each submitter named as the person whose queued jobs run under it.

    The negotiator's name moves to `AcctGroupUser`. A submitter that several people share keeps its name.
    """
    rows = list(negotiators)
    groups = [dict(row.key) for row in queue if row.level == "group"]
    submitters, people = Submitters([dict(row.key) for row in rows], groups), defaultdict(set)
    for jobs in groups:
        if jobs.get("UserName", OTHER) != OTHER and not submitters.is_shared_login(jobs):
            for position in submitters.positions_for(jobs):
                people[position].add((jobs["UserName"], jobs.get("UserId")))
    for position, ((name, full_name), *others) in people.items():
        fields = dict(rows[position].key)
        if not others and name != fields["UserName"]:
            fields |= {"AcctGroupUser": fields["UserName"]}
            rows[position] = rows[position]._replace(key=key_of(**fields | {"UserName": name, "UserId": full_name}))
    return rows
