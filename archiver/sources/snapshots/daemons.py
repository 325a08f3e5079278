"""What schedds and negotiators tell their collector about themselves."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from archiver import workers
from archiver.ads.expressions import evaluate
from archiver.ads.model import Ad
from archiver.ads.reading import parse
from archiver.records.privacy import PrivacyRules
from archiver.records.snapshots.daemons import CycleStatistics, ScheddStatistics, SubmitterStatistics
from archiver.sources.pool import Daemon, find_daemons, query_collector, to_ad, to_raw_ad
from archiver.sources.snapshots.rows import Key, Row, amount, copy_fields, key_of, name_of

_RATES = {
    "SubmitsPerMinute": "RecentJobsSubmitted",
    "StartsPerMinute": "RecentJobsStarted",
    "ExitsPerMinute": "RecentJobsExited",
    "CompletionsPerMinute": "RecentJobsCompleted",
}
_DAGMAN_LIMIT = re.compile(r"(?i)TotalSchedulerJobsRunning\s*<\s*([0-9]{1,9})\b")
_SUBMITTER = ("Name", "NegotiatorName", "AccountingGroup", "LastUsageTime", *SubmitterStatistics.model_fields)
_USE = ("ResourcesUsed", "WeightedResourcesUsed")
_RECENT_USE = 86400


def attributes_of(classads: list[Any]) -> Iterator[dict[str, Any]]:
    """Each ad's values by lower-case name. It empties the list as it goes, to free the memory."""
    while classads:
        if len(classads) % 1000 == 0:
            workers.beat()
        ad = parse(to_raw_ad(classads.pop(), ""))
        if ad.expressions:
            evaluate(ad)
        yield ad.values


def read_schedds(collector: str) -> list[tuple[Daemon, dict[str, Any]]]:
    """Each schedd with its statistics."""
    ads = query_collector(collector, "Schedd", ["Name", "StartSchedulerUniverse", *ScheddStatistics.model_fields])
    statistics = {name_of(ad.values.get("name")): schedd_statistics(ad) for ad in map(to_ad, ads)}
    return [(daemon, statistics.get(daemon.name, {})) for daemon in find_daemons(collector)]


def schedd_statistics(ad: Ad) -> dict[str, Any]:
    found = copy_fields(ScheddStatistics, ad.values)
    if found.get("MaxJobsRunning") and amount(found.get("TotalRunningJobs")) is not None:
        found["PercentOfJobLimit"] = 100 * found["TotalRunningJobs"] / found["MaxJobsRunning"]
    if window := found.get("RecentStatsLifetime"):
        found |= {rate: amount(60 * found[count] / window) for rate, count in _RATES.items() if count in found}
    if (start := ad.expressions.get("startscheduleruniverse")) and (limit := _DAGMAN_LIMIT.search(start.text)):
        found["MaxDagmansRunning"] = int(limit[1])
    return found


def read_negotiators(collector: str, pool: str, privacy: PrivacyRules, now: int) -> dict[str, list[Row]]:
    """Each negotiator's rows by its name and address, so that one that two of the pools list is counted once."""
    ads = query_collector(collector, "Negotiator", ["Name", "MyAddress", *CycleStatistics.model_fields])
    found, by_name = {}, {}
    for values in attributes_of(ads):
        name = name_of(values.get("name"))
        rows = [Row("negotiator", key_of(Pool=pool, NegotiatorName=name), copy_fields(CycleStatistics, values))]
        found[f"{name} {values.get('myaddress')}"] = by_name[name] = rows
    active = f"IsAccountingGroup =!= true && (ResourcesUsed > 0 || LastUsageTime > {now - _RECENT_USE})"
    for values in attributes_of(query_collector(collector, "Accounting", _SUBMITTER, active)):
        # Old negotiators do not sign these ads.
        name = name_of(values.get("negotiatorname")) or next(iter(by_name), None)
        if name in by_name and (row := submitter_row(values, pool, name, privacy)):
            by_name[name].append(row)
    return {identity: _one_a_key(rows) for identity, rows in found.items()}


def _one_a_key(rows: list[Row]) -> list[Row]:
    """A user who submits from several domains gets the busiest one's priority, and the use of all."""
    merged: dict[Key, Row] = {}
    for row in sorted(rows, key=lambda row: row.values.get("WeightedResourcesUsed", 0)):
        before = merged[row.key].values if row.key in merged else {}
        sums = {name: before[name] + row.values.get(name, 0) for name in _USE if name in before}
        merged[row.key] = row._replace(values={**row.values, **sums})
    return list(merged.values())


def submitter_row(values: Mapping[str, Any], pool: str, negotiator: str | None, privacy: PrivacyRules) -> Row | None:
    """None when the privacy rules leave it no name."""
    group = name_of(values.get("accountinggroup")) or "<none>"
    user = (name_of(values.get("name")) or "").partition("@")[0]
    if user.lower().startswith(f"{group.lower()}."):
        user = user[len(group) + 1 :]
    # The name is treated as each of the job attributes that it may have come from.
    names = dict.fromkeys(("owner", "acctgroupuser", "crab_userhn"), user)
    ad = Ad(names | ({} if group == "<none>" else {"acctgroup": group}))
    privacy.apply(ad)
    fields = {"UserName": ad.values.get("owner"), "AccountingGroup": ad.values.get("acctgroup")}
    privacy.apply_to_derived(fields)
    if not fields.get("UserName"):
        return None
    key = key_of(Pool=pool, NegotiatorName=negotiator, **fields)
    return Row("submitter", key, copy_fields(SubmitterStatistics, values))
