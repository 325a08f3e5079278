"""The pool as one pass of snapshots saw it, and the rows of the jobs that were asked about."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime

from archiver.analysis.finding import newest
from archiver.analysis.selection import Selection, all_of, any_of, as_stored, between, documents, term, terms
from archiver.records.snapshots import ANY_SITE, FOLDED, PASS
from archiver.store.connection import Connection
from archiver.store.searches import Json, groups

_OWN_LEVELS = ("group", "request", "hold", "dagman")
_LEVELS = {
    "slots": ("site", "size", "free"),
    "schedds": ("schedd",),
    "negotiators": ("negotiator", "submitter"),
    "factories": ("entry",),
}


@dataclass
class PoolState:
    at: int
    site: str | None = None  # the one that was asked about
    passes: dict[str, Json] = field(default_factory=dict)  # the closing row of each kind that was sampled
    # By level. Those of the queue are only the rows of the jobs that were asked about.
    rows: defaultdict[str, list[Json]] = field(default_factory=lambda: defaultdict(list))
    # Running cores by site and user, without those of the user or task that was asked about.
    others: defaultdict[str | None, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    is_someones: bool = True  # false when the question is about a site alone
    folded_jobs: int = 0  # waiting, in rows that no longer say whose they are


def read_state(connection: Connection, selection: Selection, at: int | None) -> PoolState | None:
    """The last whole pass at or before `at`. None when there is none."""
    until = None if at is None else at + 1
    closing = newest(connection, "queue", all_of(term("Level", PASS), between(None, until)))
    if closing is None:
        return None
    time = int(datetime.fromisoformat(closing["@timestamp"]).timestamp())
    then, site = between(time, time + 1), selection.site and as_stored(selection.site)
    state = PoolState(time, site, {"queue": closing}, is_someones=bool(selection.user or selection.task))
    for kind, levels in _LEVELS.items():
        for row in documents(connection, kind, all_of(then, terms("Level", (PASS, *levels)))):
            if row["Level"] == PASS:
                state.passes[kind] = row
            else:
                state.rows[row["Level"]].append(row)
    whose = replace(selection, site=None).query(connection.config)
    here = [any_of(term("Site", site), term("Site", ANY_SITE))] if site else []
    for row in documents(connection, "queue", all_of(then, whose, *here, terms("Level", _OWN_LEVELS))):
        state.rows[row["Level"]].append(row)
    running = all_of(then, term("Level", "group"), but=[whose] if state.is_someones else [])
    sums = {name: {"sum": {"field": name}} for name in ("RunningCores", "Idle", "Held")}
    for bucket in groups(connection, "queue", running, ["Site", "UserName"], sums):
        if cores := bucket["RunningCores"]["value"]:
            state.others[bucket["key"]["Site"]][bucket["key"]["UserName"] or "(unnamed)"] += cores
    if state.is_someones:
        unnamed = [
            term(name, FOLDED) for name, asked in (("UserName", selection.user), ("Task", selection.task)) if asked
        ]
        folded = groups(connection, "queue", all_of(running, any_of(*unnamed)), ["Level"], sums)
        state.folded_jobs = sum(int(bucket["Idle"]["value"] + bucket["Held"]["value"]) for bucket in folded)
    return state
