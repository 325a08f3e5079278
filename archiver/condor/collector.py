"""Finds daemons through a pool's collectors. Only workers use this module, because the bindings can hang."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import classad2

from archiver.classad.expressions import evaluate
from archiver.classad.reading import parse
from archiver.classad.values import quote
from archiver.condor import guard, low_data
from archiver.condor.bindings import bindings, brief_session, querying, read_setting, to_ad, to_raw_ad
from archiver.core import workers
from archiver.core.errors import SourceError

NOT_DYNAMIC = f'{guard.string("SlotType")} != "Dynamic" && !{guard.is_true("DynamicSlot")}'
_LOCATION = ["Name", "Machine", "MyAddress", "MyType", "CondorVersion", "CondorPlatform", "DaemonStartTime"]
_SLOT_PREFIX = re.compile(r"^(?:[^@]*@(?=.*@)|[A-Za-z]+\d+@)")
_REMEDY = "Check the host and port in --pool, the firewall, and that this machine or its token has READ access."


class Daemon(NamedTuple):
    """An HTCondor daemon and its address, as plain values that can be sent between processes."""

    kind: str  # `schedd` or `startd`
    name: str
    pool: str
    started: int
    location: dict[str, str]

    @property
    def machine(self) -> str:
        return self.location.get("Machine", self.name)

    @property
    def names(self) -> set[str]:
        """The names by which `history.startds` can select the daemon."""
        return {self.name, self.machine}

    @property
    def version(self) -> tuple[int, ...]:
        """The daemon's version of HTCondor, or () if its ad does not say."""
        match = re.search(r"(\d+)\.(\d+)\.(\d+)", self.location.get("CondorVersion", ""))
        return tuple(map(int, match.groups())) if match else ()

    def is_same_as(self, other: "Daemon") -> bool:
        """Return whether two pools list the same daemon, and not two daemons of the same name."""
        return self.location.get("MyAddress") == other.location.get("MyAddress")

    def ad(self) -> Any:
        """Return the location ad that `htcondor2.Schedd`, `Startd` and `RemoteParam` take."""
        return classad2.ClassAd(self.location)

    def ask(self, method: str, constraint: str, attributes: list[str], **options: Any) -> list[Any]:
        """Call a method of `htcondor2.Schedd`, such as `query`, with a constraint that may be long."""

        def query(ad: Any) -> list[Any]:
            return list(getattr(bindings().Schedd(ad), method)(constraint, attributes, **options))

        return low_data.send(query, self.location, f"the schedd {self.name}", [constraint, *attributes])


def query_collector(pool: str, ad_type: str, projection: Sequence[str], constraint: str = "true") -> list[Any]:
    """Return the ads of the pool's first collector that has any. `ad_type` names a member of `AdType`.

    Slots carry attributes of their jobs, so `constraint` must read attributes through `guard`. An ad that is not
    safe to project comes whole.
    """
    failures = []
    addresses = pool.split(",")
    for address in addresses:
        try:
            ads = _query_one(pool, address, ad_type, projection, constraint)
        except SourceError as error:
            failures.append(error)
            continue
        if ads:  # a collector that has just started knows nothing yet, while its spare may
            return ads
    if len(failures) == len(addresses):
        raise failures[-1]
    return []


def _query_one(pool: str, address: str, ad_type: str, projection: Sequence[str], constraint: str) -> list[Any]:
    htcondor, safe = bindings(), guard.safe_to_project(projection)
    location = {"MyType": "Collector", "MyAddress": address}

    def ask(condition: str, attributes: list[str]) -> list[Any]:
        def query(collector: Any) -> list[Any]:
            return list(htcondor.Collector(collector).query(htcondor.AdType[ad_type], condition, attributes))

        with querying(f"cannot query the collector {pool}", _REMEDY), brief_session():
            return low_data.send(query, location, f"the collector {address}", [condition, *attributes])

    try:
        return ask(f"({constraint}) && {safe}", list(projection)) + ask(f"({constraint}) && !{safe}", [])
    except low_data.LowDataError:
        if ad_type == "Startd":  # too many to fetch whole
            raise
        return ask(constraint, [])


def evaluated_values(classads: list[Any]) -> Iterator[dict[str, Any]]:
    """Yield each ad's values by lower-case name. `classads` is emptied meanwhile, to free memory."""
    while classads:
        if len(classads) % 1000 == 0:
            workers.heartbeat()
        ad = parse(to_raw_ad(classads.pop(), ""))
        if ad.expressions:
            evaluate(ad)
        yield ad.values


def find_daemons(pool: str, kind: str = "schedd", name: str | None = None) -> list[Daemon]:
    """List the pool's schedds or startds in order of name. `name` selects one schedd, or one machine's startds."""
    name_attribute = "Name" if kind == "schedd" else "Machine"
    constraint = f"{guard.string(name_attribute)} == {quote(name)}" if name else NOT_DYNAMIC
    daemons = []
    for classad in query_collector(pool, kind.title(), _LOCATION, constraint):
        values = to_ad(classad).values
        location = {key: values[key.lower()] for key in _LOCATION if type(values.get(key.lower())) is str}
        started = values.get("daemonstarttime")
        if name_attribute in location and "MyAddress" in location:
            daemons.append(
                Daemon(kind, location[name_attribute], pool, started if type(started) is int else 0, location)
            )
    by_name = {daemon.name: daemon for daemon in (daemons if kind == "schedd" else startds_of(daemons))}
    return [by_name[key] for key in sorted(by_name)]


def startds_of(slots: Iterable[Daemon]) -> list[Daemon]:
    """Return one daemon for each startd. A startd takes its machine's name, unless the machine has several."""
    startds = {}
    for slot in sorted(slots, key=lambda slot: (slot.started, slot.location.get("Name", ""))):
        startds[slot.machine, _SLOT_PREFIX.sub("", slot.location.get("Name", slot.machine))] = slot
    per_machine = Counter(machine for machine, _ in startds)
    return [
        slot._replace(name=name if per_machine[machine] > 1 else machine) for (machine, name), slot in startds.items()
    ]


def remote_setting(daemon: Daemon, name: str) -> str | None:
    return read_setting(daemon.location, name)
