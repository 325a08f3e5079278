"""The `negotiators` kind: negotiation cycles and users' priorities."""

from collections.abc import Iterator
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

NegotiatorRows = dict[str, list[Row]]  # by name and address, so that a negotiator in two pools counts once
_SUBMITTER = ("Name", "NegotiatorName", "AccountingGroup", "LastUsageTime", *SubmitterStatistics.model_fields)
_GROUP = ("Name", "NegotiatorName", *_USE, *GroupStatistics.model_fields)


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
    questions = (submitter_row, _SUBMITTER, active), (group_row, _GROUP, guard.is_true("IsAccountingGroup"))
    for row_of, attributes, constraint in questions:
        for values in evaluated_values(query_collector(collector, "Accounting", attributes, constraint)):
            # Old negotiators leave NegotiatorName out of these ads.
            name = keyword_value(values.get("negotiatorname")) or next(iter(by_name), None)
            if name in by_name and (row := row_of(values, pool, name, context.normaliser.privacy)):
                by_name[name].append(row)
    return {identity: _merge_domains(rows) for identity, rows in by_identity.items()}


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
