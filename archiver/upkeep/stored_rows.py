"""Brings the names in stored snapshots, events, trends and the ledger under today's rules, and removes secrets."""

import math
import time
from collections.abc import Callable
from functools import cache, partial, reduce

from archiver.classad.model import Ad
from archiver.core.errors import StoreError
from archiver.core.times import ALL_TIME, TimeRange, epoch_seconds, start_of_month
from archiver.core.workers import heartbeat
from archiver.ingest.pipeline import Pipeline
from archiver.ingest.sources.batch import in_chunks
from archiver.questions.grouping import group_by
from archiver.questions.usage.ledger_parts import start_of
from archiver.records.document import Document, DocumentKey, StoredVersion
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.kinds import HISTORY_KINDS, KINDS
from archiver.records.ledger import KEY_FIELDS, LEDGER
from archiver.records.privacy import PrivacyRules
from archiver.records.snapshots.model import OTHER
from archiver.records.snapshots.trends import TREND_NAMES, TRENDS, without_user
from archiver.records.stored_secrets import without_secrets
from archiver.records.unfinished import NAME_FIELDS, UNFINISHED
from archiver.records.users import domain_in, user_id
from archiver.store.archive import Archive
from archiver.store.indices import force_refresh
from archiver.store.older_documents import may_hold
from archiver.store.query import EVERYTHING, TIME, Json, all_of, between, exists, term, terms, times_of
from archiver.store.search import Search
from archiver.store.searches import first_and_last_time
from archiver.store.templates import SETUP_REMEDY, ensure_current_mapping
from archiver.upkeep.roll_up import hide_names, write_rows
from archiver.upkeep.row_users import Domains

_PAGE = 5000
_NAMES = ("Site", "Tier", "Country", "Type", "UserName", "UserId", "ScheddName")
_ATTRIBUTES = ("Owner", "AcctGroupUser", "User", "CRAB_UserHN", "AcctGroup")  # the names that are not derived
_MAY_NAME_A_USER = ("Project", "Group", "Task", "SubTask", "Workflow", "WorkflowRun", "Host")
_GROUP_FIELDS = frozenset({"Group", "AccountingGroup"})
_KINDS_WITH_USERS = [name for name, kind in KINDS.items() if name not in HISTORY_KINDS and "UserId" in kind.fields]
_OF_OLDER_RELEASE = {"range": {"schema_version": {"lt": SCHEMA_VERSION}}}
_WITH_USER = all_of(exists("UserName"), but=[term("UserName", OTHER)])


class RowRewriter:
    """Rewrites the rows of every kind but the history's, in their own indices. `problems` notes each failed index."""

    def __init__(self, pipeline: Pipeline, archive: Archive, *, dry_run: bool = False) -> None:
        self._pipeline, self._archive, self._dry_run = pipeline, archive, dry_run
        self.problems: list[str] = []

    def clean_older_rows(self, times: TimeRange) -> int:
        """Remove secrets from an older release's rows, and put groups in lower case. Return the number that change."""

        def cleaned(row: Json) -> Json:
            return without_secrets(row | {name: row[name].lower() for name in row.keys() & _GROUP_FIELDS})

        query = all_of(between(*times), _OF_OLDER_RELEASE)
        return sum(self._rewrite(kind, query, cleaned) for kind in KINDS if kind not in HISTORY_KINDS)

    def add_user_ids(self, times: TimeRange, deadline: float = math.inf) -> int:
        """Give `UserId` to the rows that lack it, until the monotonic `deadline`. Return the number of rows."""
        if not Domains.can_be_read(self._archive):
            return 0
        domains, changed = cache(partial(Domains, self._archive)), 0

        def with_id(row: Json) -> Json:
            name = row["UserName"]
            return {"UserId": user_id(name, "" if name == OTHER else domains().of(name, row.get("ScheddName")))} | row

        query = all_of(between(*times), exists("UserName"), but=[exists("UserId")])
        for kind in _KINDS_WITH_USERS:
            changed += self._rewrite(kind, query, with_id, deadline, adds_field=True)
            if time.monotonic() > deadline:
                break
            if kind == "queue":  # its rows now place the users who have no finished job
                domains.cache_clear()
        return changed

    def merge_domains(self, times: TimeRange) -> int:
        """Apply `records.merge_domains` to the rows. Return the number that change."""
        if not self._pipeline.config.records.merge_domains:
            return 0
        users, changed = self._pipeline.converter.normaliser.privacy.users, 0

        def merged(row: Json) -> Json:
            return row | {"UserId": user_id(row["UserName"], users.merged(domain_in(row)))}

        query, keys = all_of(between(*times), exists("UserName"), exists("UserId")), ("UserName", "UserId")
        for kind in filter(self._archive.indices, _KINDS_WITH_USERS):
            rows = (dict(zip(keys, group.key, strict=True)) for group in group_by(self._archive, kind, query, keys))
            if outdated := [row["UserId"] for row in rows if merged(row) != row]:
                changed += self._rewrite(kind, all_of(query, terms("UserId", outdated)), merged)
        return changed

    def apply_privacy_to_trends(self, times: TimeRange) -> int:
        """Hide the names that today's privacy rules hide. Return the number of rows that change."""
        privacy = self._pipeline.converter.normaliser.privacy

        def hidden(row: Json) -> Json:
            names = {name: row[name] for name in _NAMES if row.get(name, OTHER) != OTHER}
            return {name: value for name, value in row.items() if name not in names} | hide_names(names, privacy)

        return self._rewrite(TRENDS, between(*times), hidden) if privacy.active else 0

    def apply_privacy_to_ledger(self, times: TimeRange) -> int:
        """Hide those names in the ledger and the unfinished jobs, which lack ads. Return the number that change."""
        privacy = self._pipeline.converter.normaliser.privacy

        def hidden(row: Json) -> Json:
            names = {name: row[name] for name in (*KEY_FIELDS, *NAME_FIELDS) if name in row}
            return {name: value for name, value in row.items() if name not in names} | _hide_in_keys(names, privacy)

        queries = {LEDGER: between(*times), UNFINISHED: EVERYTHING} if privacy.active else {}
        return sum(self._rewrite(kind, query, hidden) for kind, query in queries.items())

    def remove_expired_names(self) -> int:
        """Take users' names out of the trends of the months whose names have expired. Return the number of rows."""
        expiry = self._pipeline.admission.expiry
        if not (expiry.retention.of(TREND_NAMES) and self._archive.indices(TRENDS)):
            return 0
        until, _ = first_and_last_time(self._archive, TRENDS, _WITH_USER) or (0, 0)
        while until and expiry.is_expired(DocumentKey(TREND_NAMES, "", until)):
            until = start_of_month(until, 1)
        return self._rewrite(TRENDS, all_of(_WITH_USER, between(None, until)), without_user)

    def _rewrite(
        self,
        kind: str,
        query: Json,
        change: Callable[[Json], Json],
        deadline: float = math.inf,
        *,
        adds_field: bool = False,
    ) -> int:
        """Write the matching rows that change. With `adds_field`, write all, since the index may not have known it."""
        client, config = self._pipeline.client, self._pipeline.config

        def rewritten(hit: Json) -> Document | None:
            if (row := change(hit["_source"])) == hit["_source"] and not adds_field:
                return None
            stored = StoredVersion(hit["_index"], hit["_id"], hit["_version"])
            filed_at = start_of(row["Ended"]) if kind == LEDGER else epoch_seconds(row[TIME])
            return Document(DocumentKey(kind, stored.id, filed_at), row, replaces=stored)

        changed = 0
        for index in self._archive.indices(kind, ALL_TIME if kind == LEDGER else times_of(query)):
            if adds_field and not may_hold(client, index, query):
                continue
            if adds_field and not self._dry_run and not ensure_current_mapping(client, config, kind, index):
                self.problems.append(f"{index} lacks the new fields, and this user cannot add them. {SETUP_REMEDY}")
                continue
            before = changed
            hits = self._archive.scan(Search(kind, query, options={"version": True}, index=index))
            rows = filter(None, map(rewritten, hits))
            try:
                for page in in_chunks(rows, _PAGE):
                    changed += len(page if self._dry_run else write_rows(self._pipeline, page))
                    heartbeat()
                    if time.monotonic() > deadline:
                        return changed
            except StoreError as error:
                self.problems.append(str(error))
            if changed > before and not self._dry_run:  # the next step must see the rows' new versions
                force_refresh(client, [index])
        return changed


def _hide_in_keys(names: Json, privacy: PrivacyRules) -> Json:
    """Apply the privacy rules to a ledger row's keys, as if these were the attributes of one job."""
    user = names.get("UserName")
    ad = Ad({name.lower(): value for name, value in names.items() if name in _ATTRIBUTES})
    ad.values |= {name: user for name in privacy.users.attributes if user and name not in ad.values}
    hidden = [value for name, value in ad.values.items() if privacy.is_pseudonymised(name)]
    derived = {name: value for name, value in names.items() if name not in _ATTRIBUTES}
    for name in derived.keys() & _MAY_NAME_A_USER:
        derived[name] = reduce(privacy.hide_user_in, hidden, derived[name])
    privacy.apply(ad)
    return hide_names(derived, privacy) | {
        name: ad.values[name.lower()] for name in _ATTRIBUTES if name in names and name.lower() in ad.values
    }
