"""Checks of our indices: blocks, room for shards, and room for custom fields."""

import contextlib
import math
import time
from collections.abc import Iterator

from archiver.config import Config
from archiver.config.recorded import DERIVING, EXPIRING, differences, settings_to_record
from archiver.core.errors import IncompleteError, StateError
from archiver.core.text import first_few
from archiver.core.times import ALL_TIME, DAY
from archiver.doctor.findings import Finding, Subject
from archiver.records.document import UNDATED, DocumentKey
from archiver.records.kinds import HISTORY_KINDS, KINDS
from archiver.state import State
from archiver.state.field_budget import FieldBudget
from archiver.store.archive import Archive
from archiver.store.client import Client
from archiver.store.coverage import MAX_NAMES, Coverage
from archiver.store.indices import custom_fields_of, is_managed_index, open_indices, with_our_names
from archiver.store.older_documents import OLDER_SCHEMA
from archiver.store.recorded_settings import read_recorded
from archiver.store.searches import count

_YEAR = 365 * DAY
_SPANS = {"day": DAY, "week": 7 * DAY, "month": 30.44 * DAY, "year": _YEAR}
_NEARLY_FULL = 0.9


def check_indices(subject: Subject, client: Client, _config: Config) -> Iterator[Finding]:
    is_closed = client.list_indices(f"{client.prefix}-*") or {}
    unreachable = client.with_retries(lambda: client.unreachable([each for each in is_closed if not is_closed[each]]))
    blocks = {
        index: [name for name, value in settings.items() if value == "true"]
        for index, settings in client.index_settings("index.blocks.*").items()
    }
    for kind in KINDS:
        indices = with_our_names(is_closed, client.prefix, kind)
        current = DocumentKey(kind, "", int(time.time())).index_name(client.prefix)
        if indices and is_managed_index(client, indices[-1]) is False:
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
            elif index in unreachable:
                message = f"{index} cannot be read whole, since {unreachable[index]}, so answers that need it fail"
                fix = (
                    "Ask the server why: GET _cluster/allocation/explain. Start the node that holds it, or restore it."
                )
                yield subject.error("indices", message, fix)


def check_months(subject: Subject, client: Client, _config: Config) -> Iterator[Finding]:
    coverage = Coverage(client)
    if missing := sorted(index for kind in HISTORY_KINDS for index in coverage.check(kind, ALL_TIME).missing):
        message = f"there is no index {first_few(missing, MAX_NAMES)}, though there are earlier and later ones"
        fix = f"Restore or backfill what was deleted. If a month had no such records, run PUT /{missing[0]}."
        yield subject.warning("months", message, fix)


def check_schema(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
    archive = Archive.open(config, client, skips_closed=True)
    for kind in HISTORY_KINDS:
        with contextlib.suppress(IncompleteError):  # `check_indices` names the index
            if archive.indices(kind) and (older := count(archive, kind, OLDER_SCHEMA)):
                message = f"{kind} of an older schema: {older:,}. They may hold secrets, and lack later corrections"
                fix = "Leave the daemon running, which migrates them. Without one, run `condor-archiver reprocess`."
                yield subject.warning("schema", message, fix)


def check_settings(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
    recorded = read_recorded(client)
    if found := differences(recorded.settings, settings_to_record(config), (*DERIVING, *EXPIRING)):
        fix = "Give the site's configuration with --config. If you have changed it, reload the daemon."
        yield subject.warning("settings", f"the archive is kept under other settings: {'; '.join(found)}", fix)
    if recorded.mixed:
        message = "the stored jobs may have been derived under two different settings"
        yield subject.warning("settings", message, "Run `condor-archiver reprocess`.")


def check_shards(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
    health, in_force = client.cluster_health(), client.cluster_settings()
    if "number_of_data_nodes" not in health or "cluster.max_shards_per_node" not in in_force:
        return
    limit = int(in_force["cluster.max_shards_per_node"]) * health["number_of_data_nodes"]
    used = sum(health[f"{state}_shards"] for state in ("active", "initializing", "unassigned"))
    next_indices, growth = _shards_to_come(client, config, health["number_of_data_nodes"])
    message = f"the cluster has {used:,} of at most {limit:,} shards, and {used + growth:,} at the configured retention"
    fix = "Raise cluster.max_shards_per_node, or shorten the ages in [retention]."
    if used + next_indices > limit:
        yield subject.error("shards", f"{message}; there is no room for the next indices", fix)
    elif used + growth > limit:
        yield subject.warning("shards", message, fix)
    else:
        yield subject.ok("shards", message)


def _shards_to_come(client: Client, config: Config, data_nodes: int) -> tuple[int, int]:
    """Return the shards of the next index of each kind in use, and all that we will add.

    A kind that is kept for ever counts with one more year.
    """
    shards = {
        index: int(settings["index.number_of_shards"]) * (1 + int(settings["index.number_of_replicas"]))
        for index, settings in client.index_settings("index.number_of_*").items()
    }
    takes_snapshots = bool(config.pool) and config.snapshots.enabled
    next_indices = growth = 0
    for kind in KINDS:
        indices = [name for name in with_our_names(shards, client.prefix, kind) if not name.endswith(UNDATED)]
        if not (indices or kind == "jobs" or (takes_snapshots and kind not in HISTORY_KINDS)):
            continue
        each = shards[indices[-1]] if indices else min(data_nodes, 2)
        span, keep = _SPANS[KINDS[kind].index_span], config.retention.of(kind)
        more = math.ceil(keep / span) + 1 - len(indices) if keep else round(_YEAR / span)
        next_indices += max(each, 2)  # the server reckons with a replica when it creates an index
        growth += each * max(more, 0)
    return next_indices, growth


def check_custom_fields(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
    settings = config.server
    indices = open_indices(client, "jobs")
    if not indices:
        return
    current = DocumentKey("jobs", "", int(time.time())).index_name(client.prefix)
    index = current if current in indices else indices[-1]
    used, at_limit = len(custom_fields_of(client, index)), []
    with contextlib.suppress(StateError):  # the check of the state directory says why
        shares = FieldBudget(State(config.state_dir).database, settings).shares(index)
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
