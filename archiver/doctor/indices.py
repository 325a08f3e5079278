"""Checks of our indices: blocks, room for shards, and room for custom fields."""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

from archiver.doctor.findings import Finding, Subject
from archiver.errors import StateError
from archiver.kinds import INDEX_KINDS
from archiver.records.document import HISTORY_KINDS, JOB_KINDS, UNDATED, Place, period_unit
from archiver.state import State
from archiver.state.field_budget import FieldBudget
from archiver.store.connection import Connection
from archiver.store.indices import custom_fields_of, index_pattern, is_managed_index, open_indices, with_our_names
from archiver.store.query import OLDER_SCHEMA
from archiver.times import DAY

_YEAR = 365 * DAY
_SPANS = {"day": DAY, "week": 7 * DAY, "month": 30.44 * DAY, "year": _YEAR}
_NEARLY_FULL = 0.9


def optional_request(connection: Connection, path: str, body: Any = None) -> dict[str, Any]:
    """Return the server's answer, or nothing if it has no such API or this user may not use it."""
    status, answer = connection.send("POST" if body else "GET", path, body, accept=(400, 403, 404, 405, 410, 500))
    return answer if status == 200 and isinstance(answer, dict) else {}


def _settings(connection: Connection, names: str, states: str) -> dict[str, dict[str, str]]:
    answer = optional_request(
        connection, f"/{connection.prefix}-*/_settings/{names}?flat_settings=true&expand_wildcards={states}"
    )
    return {index: found["settings"] for index, found in answer.items()}


def check_indices(subject: Subject, connection: Connection) -> Iterator[Finding]:
    listed = optional_request(connection, f"/_resolve/index/{connection.prefix}-*?expand_wildcards=open,closed").get(
        "indices", ()
    )
    is_closed = {index["name"]: "closed" in index["attributes"] for index in listed}
    blocks = {
        index: [name for name, value in settings.items() if value == "true"]
        for index, settings in _settings(connection, "index.blocks.*", "open").items()
    }
    for kind in INDEX_KINDS:
        indices = with_our_names(is_closed, connection.prefix, kind)
        current = Place(kind, "", int(time.time())).index_name(connection.prefix)
        if indices and is_managed_index(connection, indices[-1]) is False:
            yield subject.error(
                "indices",
                f"{indices[-1]} was made without our template, so its fields have the wrong types",
                "If it is ours: run `condor-archiver setup`, delete it, and backfill. Else change index_prefix.",
            )
        for index in indices:
            # A site may close or block old indices on purpose.
            report = subject.error if index in (current, indices[-1]) else subject.warning
            if is_closed[index]:
                message = f"{index} is closed, so answers leave it out and its records are parked"
                yield report("indices", message, f"Open it: POST {index}/_open.")
            elif blocks.get(index):
                fix = f"Free disk space on the server if it is short, and set {blocks[index][0]} to null."
                yield report("indices", f"{index} is blocked by {blocks[index][0]}, so its records are parked", fix)


def check_schema(subject: Subject, connection: Connection) -> Iterator[Finding]:
    patterns = ",".join(index_pattern(connection.prefix, kind) for kind in JOB_KINDS)
    if count := optional_request(connection, f"/{patterns}/_count", {"query": OLDER_SCHEMA}).get("count"):
        message = f"jobs and attempts of an older schema: {count:,}. They lack the new fields and corrections"
        yield subject.warning("schema", message, "Run `condor-archiver setup`, and then `condor-archiver reprocess`.")


def check_shards(subject: Subject, connection: Connection) -> Iterator[Finding]:
    health = optional_request(connection, "/_cluster/health")
    settings = optional_request(connection, "/_cluster/settings?include_defaults=true&flat_settings=true")
    in_force = settings.get("defaults", {}) | settings.get("persistent", {}) | settings.get("transient", {})
    if "number_of_data_nodes" not in health or "cluster.max_shards_per_node" not in in_force:
        return
    limit = int(in_force["cluster.max_shards_per_node"]) * health["number_of_data_nodes"]
    used = sum(health[f"{state}_shards"] for state in ("active", "initializing", "unassigned"))
    next_indices, growth = _shards_to_come(connection, health["number_of_data_nodes"])
    message = f"the cluster has {used:,} of at most {limit:,} shards, and {used + growth:,} at the configured retention"
    fix = "Raise cluster.max_shards_per_node, or shorten the ages in [retention]."
    if used + next_indices > limit:
        yield subject.error("shards", f"{message}; there is no room for the next indices", fix)
    elif used + growth > limit:
        yield subject.warning("shards", message, fix)
    else:
        yield subject.ok("shards", message)


def _shards_to_come(connection: Connection, data_nodes: int) -> tuple[int, int]:
    """Return the shards of the next index of each kind in use, and all that we will add.

    A kind that is kept for ever counts with one more year.
    """
    config = connection.config
    shards = {
        index: int(settings["index.number_of_shards"]) * (1 + int(settings["index.number_of_replicas"]))
        for index, settings in _settings(connection, "index.number_of_*", "open").items()
    }
    takes_snapshots = bool(config.pool) and config.snapshots.enabled
    next_indices = growth = 0
    for kind in INDEX_KINDS:
        indices = [name for name in with_our_names(shards, connection.prefix, kind) if not name.endswith(UNDATED)]
        if not (indices or kind == "jobs" or (takes_snapshots and kind not in HISTORY_KINDS)):
            continue
        each = shards[indices[-1]] if indices else min(data_nodes, 2)
        span, keep = _SPANS[period_unit(kind)], config.retention.of(kind)
        more = math.ceil(keep / span) + 1 - len(indices) if keep else round(_YEAR / span)
        next_indices += max(each, 2)  # the server reckons with a replica when it creates an index
        growth += each * max(more, 0)
    return next_indices, growth


def check_custom_fields(subject: Subject, connection: Connection) -> Iterator[Finding]:
    settings = connection.config.server
    indices = open_indices(connection, "jobs")
    if not indices:
        return
    current = Place("jobs", "", int(time.time())).index_name(connection.prefix)
    index = current if current in indices else indices[-1]
    used, at_limit = len(custom_fields_of(connection, index)), []
    with contextlib.suppress(StateError):  # the check of the state directory says why
        shares = FieldBudget(State(connection.config.state_dir).database, settings).shares(index)
        at_limit = sorted(user for user, share in shares.items() if user and share >= settings.custom_fields_per_user)
    message = f"{index} has {used:,} of at most {settings.custom_fields:,} custom fields"
    fix = "Raise server.{}, or name the attributes to sum in records.promote. Then run `condor-archiver setup`."
    if used > _NEARLY_FULL * settings.custom_fields:
        yield subject.warning("custom_fields", message, fix.format("custom_fields"))
    elif at_limit:
        message += f"; these users have used up their {settings.custom_fields_per_user:,}: {', '.join(at_limit[:10])}"
        yield subject.warning("custom_fields", message, fix.format("custom_fields_per_user"))
    else:
        yield subject.ok("custom_fields", message)
