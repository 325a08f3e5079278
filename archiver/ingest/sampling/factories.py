"""The `factories` kind: pilots at glideinWMS factories, from their ads or from their monitor directories."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from xml.etree import ElementTree

import urllib3

from archiver.condor import guard
from archiver.condor.collector import evaluated_values, query_collector
from archiver.config.settings import Access
from archiver.core.errors import SourceError
from archiver.core.text import without_login
from archiver.core.times import HOUR, human_duration
from archiver.core.workers import WorkerTimeoutError
from archiver.ingest.sampling.kind import Queries, Reader, Readings, SamplingContext, SnapshotKind
from archiver.ingest.sampling.slots import slot_site_attributes
from archiver.records.jobs.usage import amount_from_text
from archiver.records.site_and_account import site_of
from archiver.records.snapshots.rows import Row, RowSums, key_of, keyword_value
from archiver.store.access import HttpPool, login_headers

_COUNTS = {
    "IdlePilots": ("Status", "Idle"),
    "RunningPilots": ("Status", "Running"),
    "HeldPilots": ("Status", "Held"),
    "RequestedIdlePilots": ("Requested", "Idle"),
}
_LIMITS = {"MaxIdlePilots": "PerEntryMaxIdle", "MaxHeldPilots": "PerEntryMaxHeld"}
_SIZES = ("GLIDEIN_CPUS", "GLIDEIN_MaxMemMBs", "GLIDEIN_Max_Walltime")
_ATTRIBUTES = (
    *("MyType", "GlideinMyType", "FactoryName", "EntryName", "ReqFactoryName", "ReqEntryName", "GLIDEIN_In_Downtime"),
    *(f"GlideinMonitor{total}{group}{name}" for total in ("Total", "") for group, name in _COUNTS.values()),
    *(f"GlideinConfig{name}" for name in _LIMITS.values()),
    *_SIZES,
)
_STALE_AFTER = HOUR  # a web server goes on serving the files of a factory that has stopped
_MAX_DOWNLOAD_BYTES = 64 * 2**20
_XML_REMEDY = "Give the factory's monitor directory, which holds schedd_status.xml and descript.xml."


class FactoryEntry(NamedTuple):
    factory: str
    name: str
    site: str | None
    values: dict[str, Any]


def entry_of(
    factory: str, name: str, settings: Mapping[str, Any], counts: Mapping[str, Any], site_attributes: Sequence[str]
) -> FactoryEntry:
    """Make an entry from its counts of pilots, and its attributes and limits by lower-case name."""
    values: dict[str, Any] = {field: int(amount_from_text(counts.get(field)) or 0) for field in _COUNTS}
    limits = {field: amount_from_text(settings.get(setting.lower())) for field, setting in _LIMITS.items()}
    values |= {field: int(limit) for field, limit in limits.items() if limit is not None}
    values |= {field: size for field in _SIZES if (size := amount_from_text(settings.get(field.lower())))}
    if "glidein_cpus" not in settings:
        values["GLIDEIN_CPUS"] = 1

    def at_limit(state: str) -> bool:
        return bool(values[f"{state}Pilots"] >= max(values.get(f"Max{state}Pilots", float("inf")), 1))

    if str(settings.get("glidein_in_downtime")).lower() == "true":
        values["EntryStatus"] = "downtime"
    elif at_limit("Held"):
        values["EntryStatus"] = "held at limit"
    else:
        values["EntryStatus"] = "idle at limit" if at_limit("Idle") and not values["RunningPilots"] else "ok"
    return FactoryEntry(
        factory, name, keyword_value(site_of(settings, [name.lower() for name in site_attributes])), values
    )


def _queries(context: SamplingContext) -> Queries:
    urls = (secret.get_secret_value() for secret in context.config.snapshots.factory_urls)
    access = Access(timeout=context.config.snapshots.timeout)
    downloads: Queries = {
        without_login(url): (
            partial(_read_directory, context, access, url),
            0,
            partial(_download, access, f"{url}/schedd_status.xml", "HEAD"),
        )
        for url in urls
    }
    return context.each_pool(_read_ads, factory_pools=True) | downloads


def _read_ads(context: SamplingContext, pool: str) -> list[FactoryEntry]:
    site_attributes = slot_site_attributes(context.config.records.site_attributes)
    constraint = " || ".join(
        f'member({guard.string(name)}, {{"glidefactory", "glidefactoryclient"}})'
        for name in ("MyType", "GlideinMyType")
    )
    ads = query_collector(context.collectors[pool].address, "Any", [*_ATTRIBUTES, *site_attributes], constraint)
    return entries_of_ads(evaluated_values(ads), site_attributes)


def _read_directory(context: SamplingContext, access: Access, url: str) -> list[FactoryEntry]:
    site_attributes, host = slot_site_attributes(context.config.records.site_attributes), urlsplit(url).hostname or ""
    return read_factory_files(lambda name: _download(access, f"{url}/{name}"), host, site_attributes, context.at)


def _download(access: Access, url: str, method: str = "GET") -> bytes:
    shown, remedy = without_login(url), "Check snapshots.factory_urls, and that this machine trusts and can reach it."
    try:
        with contextlib.closing(HttpPool(access, shown)) as connections:
            answer = connections.urlopen(method, "", headers=login_headers(access, url), preload_content=False)
            if answer.status != 200:
                raise SourceError(f"{shown} answered {answer.status}", remedy)
            body = answer.read(_MAX_DOWNLOAD_BYTES + 1)
    except (urllib3.exceptions.HTTPError, OSError) as error:
        timed_out = isinstance(error, urllib3.exceptions.ReadTimeoutError)
        raise (WorkerTimeoutError if timed_out else SourceError)(
            f"cannot fetch {shown}: {without_login(str(error))}", remedy
        ) from None
    if len(body) > _MAX_DOWNLOAD_BYTES:
        raise SourceError(f"{shown} is larger than {_MAX_DOWNLOAD_BYTES // 2**20} MiB", remedy)
    return body


def entries_of_ads(ads: Iterable[Mapping[str, Any]], site_attributes: Sequence[str]) -> list[FactoryEntry]:
    """Make entries from factory ads. Totals that an entry's own ad lacks are added up from its clients' ads."""
    entry_ads: dict[tuple[str, str], Mapping[str, Any]] = {}
    clients: defaultdict[tuple[str, str], list[Mapping[str, Any]]] = defaultdict(list)
    for values in ads:
        is_client = str(values.get("glideinmytype", values.get("mytype"))).lower() == "glidefactoryclient"
        factory = keyword_value(values.get("reqfactoryname" if is_client else "factoryname"))
        name = keyword_value(values.get("reqentryname" if is_client else "entryname"))
        if factory and name and is_client:
            clients[factory, name].append(values)
        elif factory and name:
            entry_ads[factory, name] = values
    entries = []
    for key in sorted({*entry_ads, *clients}):
        values = entry_ads.get(key) or clients[key][0]
        counts = {}
        for field, parts in _COUNTS.items():
            monitor = "".join(parts).lower()
            total = amount_from_text(values.get(f"glideinmonitortotal{monitor}"))
            shares = (amount_from_text(client.get(f"glideinmonitor{monitor}")) or 0 for client in clients[key])
            counts[field] = sum(shares) if total is None else total
        settings = {name.removeprefix("glideinconfig"): value for name, value in values.items()}
        entries.append(entry_of(*key, settings, counts, site_attributes))
    return entries


def read_factory_files(
    download: Callable[[str], bytes], default_name: str, site_attributes: Sequence[str], now: int
) -> list[FactoryEntry]:
    """Read the entries from a monitor directory. `download` returns the file of a given name."""
    status = _document(download, "schedd_status.xml", "glideFactoryQStats")
    description = _document(download, "descript.xml", "glideFactoryDescript")
    updated = amount_from_text(_attributes(status, "updated/timezone[@name='UTC']").get("unixtime"), 1e10)
    if updated and now - updated > _STALE_AFTER:
        raise SourceError(f"schedd_status.xml is {human_duration(now - updated)} old", "Check that the factory runs.")
    factory = keyword_value(_attributes(description, "factory").get("factoryname")) or default_name
    described = {entry.get("name"): entry for entry in description.iterfind("entries/entry")}
    entries = []
    for entry in status.iterfind("entries/entry[@name]"):
        settings_entry = described.get(entry.get("name"), entry)
        settings = _attributes(settings_entry, "attributes") | _attributes(settings_entry, "descript")
        downtimes = [_attributes(element, "downtime").get("status") for element in (status, entry)]
        settings["glidein_in_downtime"] = str("True" in downtimes)
        counts = {
            field: _attributes(entry, f"total/{group}").get(name.lower()) for field, (group, name) in _COUNTS.items()
        }
        entries.append(entry_of(factory, keyword_value(entry.get("name")) or "", settings, counts, site_attributes))
    return entries


def _document(download: Callable[[str], bytes], name: str, root_tag: str) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(download(name))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise SourceError(f"{name} is not XML: {error}", _XML_REMEDY) from None
    if root.tag != root_tag:
        raise SourceError(f"{name} holds <{root.tag[:40]}>, not <{root_tag}>", _XML_REMEDY)
    return root


def _attributes(element: ElementTree.Element, path: str) -> dict[str, str]:
    child = element.find(path)
    return {} if child is None else {name.lower(): value for name, value in child.attrib.items()}


def factory_rows(entries: Iterable[FactoryEntry]) -> list[Row]:
    """Make the rows. If an entry is listed twice, use the first."""
    total, sites = RowSums("total"), RowSums("site")
    rows: dict[tuple[str, str], Row] = {}
    for entry in entries:
        if (entry.factory, entry.name) not in rows:
            key = key_of(FactoryName=entry.factory, EntryName=entry.name, Site=entry.site)
            rows[entry.factory, entry.name] = Row("entry", key, entry.values)
            counts = {field: entry.values[field] for field in _COUNTS}
            total.add((), counts)
            sites.add(key_of(Site=entry.site), counts)
    return [*total.rows(), *sites.rows(), *rows.values()]


def _rows(readings: Readings[list[FactoryEntry]]) -> list[Row]:
    return factory_rows(entry for entries in readings.answers.values() for entry in entries)


_READER = Reader(
    "factories",
    list[FactoryEntry],
    _queries,
    sites=lambda entries: (entry.site for entry in entries),
    reads_factory_pools=True,
)
FACTORIES = SnapshotKind("factories", _READER, _rows)
