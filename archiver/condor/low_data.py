"""Sends long queries to daemons with `SEC_USE_LOW_DATA_MODE`, which take only 4 KB from a client that they do not know.

A client does not authenticate for a query unless its daemon demands that, and such a daemon does not. Authenticating
always would cost other pools time, and fail where only anonymous clients may read. So only a refused query is sent
again with authentication. Only workers use this module.
"""

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import classad2

from archiver.condor.bindings import (
    TIMEOUT_SECONDS,
    bindings,
    despite_ended_session,
    query_errors,
    read_setting,
    with_setting,
)
from archiver.core.errors import SourceError

T = TypeVar("T")

SHORT_CHARACTERS = 3000  # leaves room for the rest of a query
LONG_FALSE = f'"{"x" * 2 * SHORT_CHARACTERS}" == ""'  # a constraint with which to test a daemon
_AUTHENTICATION = "SEC_CLIENT_AUTHENTICATION"
_REMEDY = (
    "Give the archiver a READ token whose identity is in ALLOW_READ there (see docs/security.md), "
    "or set SEC_USE_LOW_DATA_MODE = false there."
)
_refusing_addresses: set[str] = set()


class LowDataError(SourceError):
    """A daemon refuses a long query, because the daemon does not know who sends the query."""


def is_on(location: Mapping[str, str]) -> bool:
    """Return whether a daemon says that it is in this mode. A collector's address may be written as in `--pool`."""
    host, mark, options = location["MyAddress"].strip("<>").partition("?")
    if not re.search(r":\d+$", host):
        host += f":{bindings().param['COLLECTOR_PORT']}"
    setting = read_setting({**location, "MyAddress": f"<{host}{mark}{options}>"}, "SEC_USE_LOW_DATA_MODE") or ""
    return setting.strip().lower() in ("true", "1")


def send(query: Callable[[Any], T], location: Mapping[str, str], name: str, texts: Sequence[str]) -> T:
    """Return what `query` returns for the daemon's location ad. `texts` are the query's constraint and attributes."""
    return despite_ended_session(partial(_send, query, location, name, texts))


def _send(query: Callable[[Any], T], location: Mapping[str, str], name: str, texts: Sequence[str]) -> T:
    address = location["MyAddress"]
    if sum(len(text) + 1 for text in texts) <= SHORT_CHARACTERS:
        return query(classad2.ClassAd(location))
    if address not in _refusing_addresses:
        with _unless_refused(location):
            return query(classad2.ClassAd(location))
        _refusing_addresses.add(address)
    # The bindings reuse their anonymous session with an address, so the address has to be spelled differently.
    address = re.sub("(?=>?$)", "&authenticated" if "?" in address else "?authenticated", address, count=1)
    with _unless_refused(location), _authenticating():
        return query(classad2.ClassAd({**location, "MyAddress": address}))
    problem = f"{name} has SEC_USE_LOW_DATA_MODE set, and takes long queries only with a token or other credential"
    raise LowDataError(problem, _REMEDY)


@contextlib.contextmanager
def _unless_refused(location: Mapping[str, str]) -> Iterator[None]:
    """Suppress a query's failure if low-data mode is its cause. The daemon only closes the connection."""
    started = time.monotonic()
    try:
        yield
    except query_errors():
        if time.monotonic() - started >= TIMEOUT_SECONDS or not is_on(location):
            raise


def _authenticating() -> contextlib.AbstractContextManager[None]:
    chosen = bindings().param.get(_AUTHENTICATION, "")
    return with_setting(_AUTHENTICATION, chosen if chosen.upper() in ("NEVER", "REQUIRED") else "PREFERRED")
