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
    """The fields of a pass's `submitter` rows. Without `has_domains`, a name is one person in any domain."""

    def __init__(self, rows: Sequence[Values], *, has_domains: bool = True) -> None:
        self._rows, self._has_domains = rows, has_domains
        self._positions = defaultdict(list)
        for position, row in enumerate(rows):
            self._positions[(row.get("AcctGroupUser") or row.get("UserName") or "").lower()].append(position)

    def positions_for(self, jobs: Values) -> list[int]:
        """Return the positions of the rows, in any group and pool, whose submitter these jobs run under."""
        users, group = [jobs[name] for name in ("AcctGroupUser", "UserName") if jobs.get(name)], jobs.get("Group")
        names = [name.lower() for user in users for name in ([f"{group}.{user}", user] if group else [user])]
        by_name = [[at for at in self._positions.get(name, ()) if self._may_be(self._rows[at], jobs)] for name in names]
        in_group = (some for some in by_name if any(self._rows[at].get("AccountingGroup") == group for at in some))
        return next(in_group, None) or next(filter(None, by_name), [])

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
    submitters, people = Submitters([dict(row.key) for row in rows]), defaultdict(set)
    for jobs in (dict(row.key) for row in queue if row.level == "group"):
        if jobs.get("UserName", OTHER) != OTHER:
            for position in submitters.positions_for(jobs):
                people[position].add((jobs["UserName"], jobs.get("UserId")))
    for position, ((name, full_name), *others) in people.items():
        fields = dict(rows[position].key)
        if not others and name != fields["UserName"]:
            fields |= {"AcctGroupUser": fields["UserName"]}
            rows[position] = rows[position]._replace(key=key_of(**fields | {"UserName": name, "UserId": full_name}))
    return rows
