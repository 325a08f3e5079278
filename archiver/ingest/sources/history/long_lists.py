"""Gets past a record of transfers whose list is too long for the network.

HTCondor drops an encrypted connection when it receives a value of over 10,000,000 bytes.
"""

import heapq
from collections.abc import Callable
from typing import Any

from archiver.classad.model import TRANSFER_TYPES
from archiver.classad.transfer_records import LIST_TOO_LONG

CONNECTION_DROPPED = "Failed to receive"  # from the bindings and from `condor_history`
_MAX_CHARACTERS = 9_900_000
_IS_TOO_LONG = " || ".join(f"size(unparse({name}PluginResultList)) > {_MAX_CHARACTERS}" for name in TRANSFER_TYPES)
_NUMBERS = ["ClusterId", "ProcId", "EpochWriteDate"]


def without_long_lists(ask: Callable[[str, list[str]], list[Any]], constraint: str | None) -> list[Any]:
    """Return the matching ClassAds, newest first. A record whose list is too long has only its numbers and a mark."""
    constraint = constraint or "true"
    too_long = ask(f"({constraint}) && ({_IS_TOO_LONG})", _NUMBERS)
    for classad in too_long:
        classad[LIST_TOO_LONG] = True
    others = ask(f"({constraint}) && !({_IS_TOO_LONG})", [])
    return list(heapq.merge(others, too_long, key=lambda classad: classad.get("EpochWriteDate", 0), reverse=True))
