"""Finding daemons through a pool's collectors. Only workers call this: the bindings can hang, or end the process."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from archiver import workers
from archiver.ads.long_form import parse_long
from archiver.ads.model import Ad, Form, RawAd, Role
from archiver.ads.other_forms import parse_new_ad, quote
from archiver.errors import SourceError

_LOCATION = ["Name", "Machine", "MyAddress", "MyType", "CondorVersion", "CondorPlatform", "DaemonStartTime"]


class Daemon(NamedTuple):
    """Plain values, so that it can pass between processes."""

    kind: str  # `schedd` or `startd`
    name: str
    pool: str
    started: int
    location: dict[str, str]

    def ad(self) -> Any:
        """What `htcondor2.Schedd`, `Startd` and `RemoteParam` take."""
        import classad2

        return classad2.ClassAd(self.location)


def bindings() -> Any:
    import htcondor2

    return htcondor2


def failure_of(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def to_raw_ad(classad: Any, origin: str, role: Role = Role.UNKNOWN) -> RawAd:
    try:
        return RawAd(classad.printOld().rstrip("\n"), origin, 0, Form.LONG, role)
    except UnicodeError:  # only `repr` survives a byte that is not UTF-8
        return RawAd(repr(classad), origin, 0, Form.NEW, role)


def to_ad(classad: Any) -> Ad:
    """Plain values by lower-case name, with expressions not yet evaluated."""
    raw = to_raw_ad(classad, "")
    return parse_long(raw.text) if raw.form is Form.LONG else parse_new_ad(raw.text)


def query_collector(pool: str, ad_type: str, projection: Sequence[str], constraint: str = "true") -> list[Any]:
    """Ads from the first of the pool's collectors that has any. `ad_type` names a member of `AdType`."""
    htcondor = bindings()
    failures = []
    collectors = pool.split(",")
    for address in collectors:
        workers.beat()
        try:
            # A collector that has just started knows nothing yet, while its spare may.
            if ads := htcondor.Collector(address).query(htcondor.AdType[ad_type], constraint, list(projection)):
                return ads  # type: ignore[no-any-return]
        except (htcondor.HTCondorException, OSError, RuntimeError, ValueError) as error:
            failures.append(failure_of(error))
    if len(failures) == len(collectors):
        raise SourceError(
            f"cannot query the collector {pool}: {failures[-1]}",
            "Check the host and port in --pool, the firewall, and that this machine or its token has READ access.",
        )
    return []


def find_daemons(pool: str, kind: str = "schedd", name: str | None = None) -> list[Daemon]:
    """A startd is named by its machine, since each of its slots has an ad."""
    naming = "Name" if kind == "schedd" else "Machine"
    constraint = f"{naming} == {quote(name)}" if name else 'SlotType =!= "Dynamic"'
    found = {}
    for classad in query_collector(pool, kind.title(), _LOCATION, constraint):
        values = to_ad(classad).values
        location = {key: values[key.lower()] for key in _LOCATION if type(values.get(key.lower())) is str}
        if naming in location and "MyAddress" in location:
            found[location[naming]] = Daemon(kind, location[naming], pool, values.get("daemonstarttime", 0), location)
    return [found[key] for key in sorted(found)]


def remote_setting(daemon: Daemon, name: str) -> str | None:
    """One of the daemon's live settings. None when it is not set, or the daemon will not say."""
    htcondor = bindings()
    try:
        return str(htcondor.RemoteParam(daemon.ad())[name])
    except (KeyError, htcondor.HTCondorException, OSError, RuntimeError):
        return None
