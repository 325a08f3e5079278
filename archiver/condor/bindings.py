"""HTCondor's Python bindings. Only workers may call the bindings, which can hang or end the process."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar

import classad2

from archiver.classad.formats.long_format import parse_long
from archiver.classad.formats.structured import parse_new_ad
from archiver.classad.model import Ad, AdKind, Format, RawAd
from archiver.core.errors import ArchiverError, SourceError
from archiver.core.logs import log
from archiver.core.workers import WorkerTimeoutError, call_isolated, heartbeat

T = TypeVar("T")

_IMPORT_SECONDS = 30
_SESSION_DURATION = "SEC_CLIENT_SESSION_DURATION"
_LASTING, _BRIEF = 3600, 1  # seconds
TIMEOUT_SECONDS = 5  # the bindings do not say that they gave up waiting, but no other failure takes this long


def bindings() -> Any:
    """Import the bindings. The import reads HTCondor's configuration, and exits if that is malformed."""
    import htcondor2

    return htcondor2


@cache
def load_tool_functions() -> None:
    """Import the bindings, which give `classad2` functions such as `stringListMember`.

    A worker tries the import first, because it ends the process if HTCondor's configuration is malformed.
    """
    try:
        if "htcondor2" not in sys.modules:
            call_isolated(lambda: bool(bindings()), _IMPORT_SECONDS)
        bindings()
    except ArchiverError as error:
        log.warning("expressions that split strings or use string lists get no value", cause=str(error))


def error_text(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def query_errors() -> tuple[type[Exception], ...]:
    return bindings().HTCondorException, OSError, RuntimeError, ValueError


@contextlib.contextmanager
def querying(problem: str, remedy: str) -> Iterator[None]:
    """Turn the failure of one query into a `SourceError`, which is a `WorkerTimeoutError` if the query timed out."""
    failures, started = query_errors(), time.monotonic()
    heartbeat()
    try:
        yield
    except failures as error:
        timed_out = time.monotonic() - started >= TIMEOUT_SECONDS
        raise (WorkerTimeoutError if timed_out else SourceError)(f"{problem}: {error_text(error)}", remedy) from None


def despite_ended_session(query: Callable[[], T]) -> T:
    """Return the query's answer. A daemon that has restarted at the same address rejects our session, but only once."""
    try:
        return query()
    except query_errors() as error:
        if "rejected our session id" not in str(error):
            raise
    return query()


def lasting_session() -> contextlib.AbstractContextManager[None]:
    """Have a security session that begins here last an hour and not a minute, unless the site has chosen a duration."""
    settings = bindings().param
    seconds = settings.get(_SESSION_DURATION) or settings.get("SEC_DEFAULT_SESSION_DURATION") or _LASTING
    return with_setting(_SESSION_DURATION, seconds)


def brief_session() -> contextlib.AbstractContextManager[None]:
    """Have a security session that begins here end at once.

    A daemon that restarts at the same address, as a collector does, fails the next query of an old session.
    """
    return with_setting(_SESSION_DURATION, _BRIEF)


@contextlib.contextmanager
def with_setting(name: str, value: object) -> Iterator[None]:
    """Give one of the bindings' own settings this value for the length of the block."""
    settings = bindings().param
    before = settings.get(name, "")
    settings[name] = str(value)
    try:
        yield
    finally:
        settings[name] = str(before)


def read_setting(location: Mapping[str, str], name: str) -> str | None:
    """Return a live setting of the daemon at this location, or None if it is not set or the daemon will not say."""
    failures: tuple[type[Exception], ...] = (KeyError, *query_errors())
    try:
        return str(bindings().RemoteParam(classad2.ClassAd(location))[name])
    except failures:
        return None


def to_raw_ad(classad: Any, origin: str, role: AdKind = AdKind.UNKNOWN) -> RawAd:
    try:
        return RawAd(classad.printOld().rstrip("\n"), origin, 0, Format.LONG, role)
    except UnicodeError:  # only `repr` survives a byte that is not UTF-8
        return RawAd(repr(classad), origin, 0, Format.NEW, role)


def to_ad(classad: Any) -> Ad:
    """Return plain values by lower-case name, with expressions not yet evaluated."""
    raw = to_raw_ad(classad, "")
    return parse_long(raw.text) if raw.form is Format.LONG else parse_new_ad(raw.text)
