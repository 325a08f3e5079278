"""The `negotiators` kind: negotiation cycles and users' priorities."""

import time
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from archiver.classad.model import Ad
from archiver.condor import guard
from archiver.condor.collector import evaluated_values, query_collector
from archiver.core.times import DAY
from archiver.ingest.sampling.kind import Reader, Readings, SamplingContext, SnapshotKind
from archiver.records.privacy import PrivacyRules
from archiver.records.site_and_account import group_of
from archiver.records.snapshots.model import CycleStatistics, GroupStatistics, SubmitterStatistics
from archiver.records.snapshots.rows import GroupKey, Row, copy_fields, key_of, keyword_value
from archiver.records.users import split_id

_USE = ("ResourcesUsed", "WeightedResourcesUsed")
# A negotiator sends no more ads for a submitter that has no idle or running jobs.
_WITHOUT_JOBS = dict.fromkeys(("resourcesused", "weightedresourcesused", "submittershare", "submitterlimit"), 0)
_SECONDS_TO_SEND_GROUPS = 1
_LONGEST_CYCLE = 600  # unless the negotiator usually takes over a third of that

NegotiatorRows = dict[str, list[Row]]  # by name and address, so that a negotiator in two pools counts once
_ACCOUNT = ("Name", "NegotiatorName", "LastUpdate")
_SUBMITTER = (*_ACCOUNT, "AccountingGroup", "LastUsageTime", *SubmitterStatistics.model_fields)
_GROUP = (*_ACCOUNT, *_USE, *GroupStatistics.model_fields)


def _read(context: SamplingContext, pool: str) -> NegotiatorRows:
    collector = context.collectors[pool].address
    ads = query_collector(collector, "Negotiator", ["Name", "MyAddress", *CycleStatistics.model_fields])
    by_identity, by_name = {}, {}
    for values in evaluated_values(ads):
        name = keyword_value(values.get("name"))
        rows = [Row("negotiator", key_of(Pool=pool, NegotiatorName=name), copy_fields(CycleStatistics, values))]
        by_identity[f"{name} {values.get('myaddress')}"] = by_name[name] = rows
    in_use, used_lately = (
        f"{guard.number('ResourcesUsed')} > 0",
        f"{guard.number('LastUsageTime')} > {context.at - DAY}",
    )
    signs = " || ".join(f"({sign}) =?= true" for sign in (in_use, used_lately, f"{guard.number('SubmitterShare')} > 0"))
    active = f"!{guard.is_true('IsAccountingGroup')} && ({signs})"
    groups, submitters = _accounts(collector, active)
    last_cycles = _last_cycles(groups)
    for row_of, accounts in ((submitter_row, submitters), (group_row, groups)):
        for values in accounts:
            negotiator, updated = _cycle_of(values)
            name = negotiator or next(iter(by_name), None)  # old negotiators leave NegotiatorName out of these ads
            if name not in by_name or _has_stopped(by_name[name][0], context.at - last_cycles.get(negotiator, updated)):
                continue
            is_old = updated < last_cycles.get(negotiator, 0)
            if is_old and row_of is group_row:
                continue
            if row := row_of(values | _WITHOUT_JOBS if is_old else values, pool, name, context.normaliser.privacy):
                by_name[name].append(row)
    return {identity: _merge_domains(rows) for identity, rows in by_identity.items()}


def _accounts(collector: str, submitter_constraint: str) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Return the values of the groups' ads, and of the submitters' ads.

    After a cycle, a negotiator sends an ad for each submitter that has jobs, and then for each group, all with the same
    `LastUpdate`. The collector also keeps the ads of earlier cycles, for 15 minutes or more. The groups are read first,
    so that a submitter's ad is older than the groups' ads only if the last cycle has left the submitter out.
    """

    def read(attributes: tuple[str, ...], constraint: str) -> list[dict[str, Any]]:
        return list(evaluated_values(query_collector(collector, "Accounting", attributes, constraint)))

    groups = read(_GROUP, guard.is_true("IsAccountingGroup"))
    if set(map(_cycle_of, groups)) != _last_cycles(groups).items():  # a group was deleted, or its ad is on its way
        time.sleep(_SECONDS_TO_SEND_GROUPS)
        groups = read(_GROUP, guard.is_true("IsAccountingGroup"))
    return groups, read(_SUBMITTER, submitter_constraint)


def _cycle_of(account: dict[str, Any]) -> tuple[str | None, int]:
    updated = account.get("lastupdate")
    return keyword_value(account.get("negotiatorname")), updated if type(updated) is int else 0


def _last_cycles(groups: list[dict[str, Any]]) -> dict[str | None, int]:
    """Return each negotiator's latest `LastUpdate`. Even a pool without groups has the group `<none>`."""
    return dict(sorted(map(_cycle_of, groups), key=itemgetter(1)))


def _has_stopped(negotiator: Row, age: int) -> bool:
    """Return whether the negotiator's last cycle is too old to stand for now, as after a crash or a failover."""
    return bool(age > max(_LONGEST_CYCLE, 3 * negotiator.values.get("LastNegotiationCyclePeriod0", 0)))


def _merge_domains(rows: list[Row]) -> list[Row]:
    """Merge one person's rows, as from merged domains: add their use, and keep the busiest's priority."""
    merged: dict[GroupKey, Row] = {}
    for row in sorted(rows, key=lambda row: row.values.get("WeightedResourcesUsed", 0)):
        before = merged[row.key].values if row.key in merged else {}
        sums = {name: before[name] + row.values.get(name, 0) for name in _USE if name in before}
        merged[row.key] = row._replace(values={**row.values, **sums})
    return list(merged.values())


def submitter_row(values: dict[str, Any], pool: str, negotiator: str | None, privacy: PrivacyRules) -> Row | None:
    """Return the row of an accounting ad, or None if the privacy rules leave no name."""
    group = keyword_value(values.get("accountinggroup")) or "<none>"
    user, domain = split_id(keyword_value(values.get("name")) or "")
    if user.lower().startswith(f"{group.lower()}."):
        user = user[len(group) + 1 :]
    if not (user and (fields := privacy.user_fields(user, domain, also=["acctgroupuser"]))):
        return None
    if group != "<none>":
        fields["AccountingGroup"] = _group_name(privacy, "AccountingGroup", group, user)
    key = key_of(Pool=pool, NegotiatorName=negotiator, **fields)
    return Row("submitter", key, copy_fields(SubmitterStatistics, values))


def group_row(values: dict[str, Any], pool: str, negotiator: str | None, privacy: PrivacyRules) -> Row | None:
    """Return the row of a group's accounting ad, or None if the privacy rules leave no name."""
    if not (group := _group_name(privacy, "Group", keyword_value(values.get("name")))):
        return None
    statistics = copy_fields(GroupStatistics, values) | copy_fields(SubmitterStatistics, values)
    return Row("group", key_of(Pool=pool, NegotiatorName=negotiator, Group=group), statistics)


def _group_name(privacy: PrivacyRules, field: str, group: str | None, user: str | None = None) -> str | None:
    """Return the group's name as a job of this user would have it in that field."""
    names = dict.fromkeys(("owner", "acctgroupuser", *privacy.users.attributes), user) if user else {}
    privacy.apply(ad := Ad(names | {"acctgroup": group}))
    privacy.apply_to_derived(fields := {field: group_of(ad.values, ["acctgroup"])})
    return fields.get(field)


def _rows(readings: Readings[NegotiatorRows]) -> Iterator[Row]:
    negotiators: NegotiatorRows = {}
    for answer in readings.answers.values():
        negotiators = answer | negotiators  # the first answer wins
    for rows in negotiators.values():
        yield from rows


_READER = Reader("negotiators", NegotiatorRows, lambda context: context.each_pool(_read))
NEGOTIATORS = SnapshotKind("negotiators", _READER, _rows)
