"""Pilots at glideinWMS factories, from their ads or from their monitor directories."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

from archiver.errors import SourceError
from archiver.records.derived import site_of
from archiver.sources.pool import query_collector
from archiver.sources.snapshots.daemons import attributes_of
from archiver.sources.snapshots.rows import Row, Table, amount, key_of, name_of
from archiver.text import human_duration

_COUNTS = {
    "IdlePilots": ("Status", "Idle"),
    "RunningPilots": ("Status", "Running"),
    "HeldPilots": ("Status", "Held"),
    "RequestedIdlePilots": ("Requested", "Idle"),
}
_LIMITS = {"MaxIdlePilots": "DefaultPerFrontendMaxIdle", "MaxHeldPilots": "DefaultPerFrontendMaxHeld"}
_SIZES = ("GLIDEIN_CPUS", "GLIDEIN_MaxMemMBs", "GLIDEIN_Max_Walltime")
_ATTRIBUTES = (
    *("MyType", "GlideinMyType", "FactoryName", "EntryName", "ReqFactoryName", "ReqEntryName", "GLIDEIN_In_Downtime"),
    *(f"GlideinMonitor{total}{group}{name}" for total in ("Total", "") for group, name in _COUNTS.values()),
    *(f"GlideinConfig{name}" for name in _LIMITS.values()),
    *_SIZES,
)
_STALE_AFTER = 3600  # a web server goes on serving the files of a factory that has stopped
_XML_REMEDY = "Give the factory's monitor directory, which holds schedd_status.xml and descript.xml."


class Entry(NamedTuple):
    factory: str
    name: str
    site: str | None
    values: dict[str, Any]


def entry_of(
    factory: str, name: str, settings: Mapping[str, Any], counts: Mapping[str, Any], site_attributes: Sequence[str]
) -> Entry:
    """`settings` has the entry's attributes and limits, by lower-case name."""
    values: dict[str, Any] = {field: int(amount(counts.get(field)) or 0) for field in _COUNTS}
    limits = {field: amount(settings.get(setting.lower())) for field, setting in _LIMITS.items()}
    values |= {field: int(limit) for field, limit in limits.items() if limit is not None}
    values |= {field: size for field in _SIZES if (size := amount(settings.get(field.lower())))}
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
    return Entry(factory, name, name_of(site_of(settings, [name.lower() for name in site_attributes])), values)


def read_factory_ads(collector: str, site_attributes: Sequence[str]) -> list[Entry]:
    wanted = " || ".join(
        f'{name} == "{kind}"' for name in _ATTRIBUTES[:2] for kind in ("glidefactory", "glidefactoryclient")
    )
    ads = query_collector(collector, "Any", [*_ATTRIBUTES, *site_attributes], wanted)
    return entries_of_ads(attributes_of(ads), site_attributes)


def entries_of_ads(ads: Iterable[Mapping[str, Any]], site_attributes: Sequence[str]) -> list[Entry]:
    """An entry's own ad has its totals. Where it has none, they are added up from its clients' ads."""
    own: dict[tuple[str, str], Mapping[str, Any]] = {}
    clients: defaultdict[tuple[str, str], list[Mapping[str, Any]]] = defaultdict(list)
    for values in ads:
        is_client = str(values.get("glideinmytype", values.get("mytype"))).lower() == "glidefactoryclient"
        factory, name = (name_of(values.get("req" * is_client + part)) for part in ("factoryname", "entryname"))
        if factory and name and is_client:
            clients[factory, name].append(values)
        elif factory and name:
            own[factory, name] = values
    entries = []
    for key in sorted({*own, *clients}):
        values = own.get(key) or clients[key][0]
        counts = {}
        for field, parts in _COUNTS.items():
            monitor = "".join(parts).lower()
            total = amount(values.get(f"glideinmonitortotal{monitor}"))
            shares = (amount(client.get(f"glideinmonitor{monitor}")) or 0 for client in clients[key])
            counts[field] = sum(shares) if total is None else total
        settings = {name.removeprefix("glideinconfig"): value for name, value in values.items()}
        entries.append(entry_of(*key, settings, counts, site_attributes))
    return entries


def read_factory_files(
    download: Callable[[str], bytes], default_name: str, site_attributes: Sequence[str], now: int
) -> list[Entry]:
    """`download` gives a file of the monitor directory."""
    status = _document(download, "schedd_status.xml", "glideFactoryQStats")
    description = _document(download, "descript.xml", "glideFactoryDescript")
    updated = amount(_attributes(status, "updated/timezone[@name='UTC']").get("unixtime"), 1e10)
    if updated and now - updated > _STALE_AFTER:
        raise SourceError(f"schedd_status.xml is {human_duration(now - updated)} old", "Check that the factory runs.")
    factory = name_of(_attributes(description, "factory").get("factoryname")) or default_name
    described = {entry.get("name"): entry for entry in description.iterfind("entries/entry")}
    entries = []
    for entry in status.iterfind("entries/entry[@name]"):
        about = described.get(entry.get("name"), entry)
        settings = _attributes(about, "attributes") | _attributes(about, "descript")
        downtimes = [_attributes(element, "downtime").get("status") for element in (status, entry)]
        settings["glidein_in_downtime"] = str("True" in downtimes)
        counts = {
            field: _attributes(entry, f"total/{group}").get(name.lower()) for field, (group, name) in _COUNTS.items()
        }
        entries.append(entry_of(factory, name_of(entry.get("name")) or "", settings, counts, site_attributes))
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
    found = element.find(path)
    return {} if found is None else {name.lower(): value for name, value in found.attrib.items()}


def factory_rows(entries: Iterable[Entry]) -> list[Row]:
    """Of an entry that is known in several ways, the first counts."""
    total, sites = Table("total"), Table("site")
    rows: dict[tuple[str, str], Row] = {}
    for entry in entries:
        if (entry.factory, entry.name) not in rows:
            key = key_of(FactoryName=entry.factory, EntryName=entry.name, Site=entry.site)
            rows[entry.factory, entry.name] = Row("entry", key, entry.values)
            counts = {field: entry.values[field] for field in _COUNTS}
            total.add((), counts)
            sites.add(key_of(Site=entry.site), counts)
    return [*total.rows(), *sites.rows(), *rows.values()]
