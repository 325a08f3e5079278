"""Checks of the search server, of the archive's indices there, and of Kibana."""

import contextlib
import time
from collections.abc import Iterator

from archiver.config import Config
from archiver.config.recorded import DERIVING, EXPIRING, differences, settings_to_record
from archiver.core.errors import ArchiverError, IncompleteError, StateError
from archiver.core.text import first_few, without_login
from archiver.core.times import ALL_TIME
from archiver.dashboards.kibana.client import probe
from archiver.doctor.findings import Finding, Subject, excused
from archiver.doctor.sizing import check_size
from archiver.records.document import UNDATED, DocumentKey
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS, KINDS
from archiver.records.ledger import LEDGER
from archiver.state import State
from archiver.state.field_budget import FieldBudget
from archiver.store.archive import Archive
from archiver.store.client import SCROLL_REMEDY, SCROLLS_LEAK, Client
from archiver.store.clock import MAX_CLOCK_DIFFERENCE
from archiver.store.coverage import MAX_NAMES, Coverage
from archiver.store.indices import (
    custom_fields_of,
    index_pattern,
    is_managed_index,
    managed_names,
    most_indices,
    open_indices,
    with_our_names,
)
from archiver.store.older_documents import OLDER_SCHEMA
from archiver.store.searches import count
from archiver.store.shared_documents import read_recorded
from archiver.store.templates import build_template, installed_templates, job_shards, template_status

_ANSWER_SECONDS = 15
_MIN_MAJOR_VERSIONS = {"Elasticsearch": 8, "OpenSearch": 2}
# What is lost without each privilege that writing itself does not need.
_OPTIONAL_PRIVILEGES = {
    "read": "`verify` cannot run, and a lost cursor means sending the whole history again",
    "delete": "a job with records in two months stays in both",
    "view_index_metadata": "retention cannot tell our indices",
    "delete_index": "retention deletes nothing",
}
_ROLE_FIX = "Give the user the archiving role of docs/security.md."
_NEARLY_FULL = 0.9


def check_server(config: Config) -> Iterator[Finding]:
    short_timeout = config.server.model_copy(update={"timeout": min(config.server.timeout, _ANSWER_SECONDS)})
    reached: list[tuple[Subject, Client]] = []
    failures = []
    for url in config.node_urls:
        subject = Subject(f"server {url}")
        try:
            client = Client(config.model_copy(update={"server": short_timeout}), retry_timeout=0, only=url)
            yield subject.ok("reach", f"{client.describe()} answers")
            reached.append((subject, client))
        except ArchiverError as error:
            failures.append(subject.failure("reach", error))
    yield from excused(failures) if reached else failures
    if reached:
        subject, client = reached[0]
        checks = {
            "version": _version,
            "rights": _rights,
            "templates": _templates,
            "indices": _indices,
            "months": _months,
            "schema": _schema,
            "settings": _settings,
            "shards": _shards,
            "size": check_size,
            "custom_fields": _custom_fields,
            "health": _health,
            "clock": _clock,
        }
        for name, check in checks.items():
            yield from subject.catching_errors(name, check(subject, client, config))


def _version(subject: Subject, client: Client, _config: Config) -> Iterator[Finding]:
    if version := client.version():
        product = "Elasticsearch" if client.transport.is_elasticsearch else "OpenSearch"
        major, oldest = version.partition(".")[0], _MIN_MAJOR_VERSIONS[product]
        # Elasticsearch before 7.14 does not name itself, and OpenSearch has no versions 5 to 7.
        if major in ("5", "6", "7") or (major.isdecimal() and int(major) < oldest):
            fix = "Upgrade it to Elasticsearch 8 or OpenSearch 2, or later."
            yield subject.error("version", f"version {version} is too old", fix)
        else:
            yield subject.ok("version", f"version {version} is supported")


def _rights(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
    privileges = ["index", "auto_configure", "create_index", *_OPTIONAL_PRIVILEGES]
    patterns = [index_pattern(client.prefix, kind) for kind in KINDS]
    answer = client.has_privileges(patterns, privileges)
    if not client.may_clear_scrolls() and open_indices(client, "jobs"):  # a user who may only write opens none
        yield subject.error("rights", SCROLLS_LEAK, SCROLL_REMEDY)
    if "index" not in answer:
        if client.transport.has_login:
            fix = "Compare its role with docs/security.md; `run --once` shows whether it may write."
            yield subject.warning("rights", "the server does not say what this user may do", fix)
        else:
            yield subject.ok("rights", "it asks for no login")
        return
    user = answer.get("username")
    lacking = {name for rights in answer["index"].values() for name, granted in rights.items() if not granted}
    if "index" in lacking or {"auto_configure", "create_index"} <= lacking:
        yield subject.error("rights", f"{user} may not create and write the indices {client.prefix}-*", _ROLE_FIX)
        return
    yield subject.ok("rights", f"{user} may write to {client.prefix}-*")
    for name, loss in _OPTIONAL_PRIVILEGES.items():
        if name in lacking:
            yield subject.warning("rights", f"{user} lacks `{name}`, so {loss}", _ROLE_FIX)
    if config.pool and config.snapshots.enabled:
        names = managed_names(client.prefix)
        if client.has_privileges(names, ["manage"]).get("has_all_requested") is False:
            loss = "Kibana's panels of the present state stay empty"
            yield subject.warning("rights", f"{user} lacks `manage` on {', '.join(names)}, so {loss}", _ROLE_FIX)


def _templates(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
    installed = installed_templates(client)
    if installed is None:
        if not open_indices(client, "jobs"):  # otherwise the indices show whether the templates are there
            fix = "If that has not been done, run `condor-archiver setup` with the setup role before archiving."
            yield subject.warning("templates", "this user may not see whether the templates are installed", fix)
        return
    kinds: dict[str, list[str]] = {}
    for kind in KINDS:
        kinds.setdefault(template_status(installed.get(kind), build_template(kind, config)), []).append(kind)
    for status, names in kinds.items():
        which = "the templates" + ("" if len(kinds) == 1 else f" for {', '.join(names)}")
        if status == "current":
            yield subject.ok("templates", f"{which} are current")
        elif status == "newer":
            yield subject.warning("templates", f"{which} are from a newer release", "Upgrade condor-archiver here.")
        elif status == "foreign":
            yield subject.error("templates", f"{which} are another program's", "Choose another index_prefix.")
        else:
            yield subject.warning("templates", f"{which} are {status}", "Run `condor-archiver setup`.")


def _health(subject: Subject, client: Client, _config: Config) -> Iterator[Finding]:
    if client.cluster_health().get("status") == "red":
        fix = "Ask the server why: GET _cluster/allocation/explain."
        yield subject.warning("health", "the cluster is red: some index cannot be read or written", fix)


def _clock(subject: Subject, client: Client, _config: Config) -> Iterator[Finding]:
    before = time.time()
    if (server_time := client.server_time()) is not None:
        ahead = server_time - (before + time.time()) / 2
        finding = subject.clock(ahead)
        yield finding._replace(level="error") if abs(ahead) > MAX_CLOCK_DIFFERENCE else finding


def check_kibana(config: Config) -> Iterator[Finding]:
    if config.kibana_url:
        subject = Subject(f"Kibana {without_login(config.kibana_url.get_secret_value())}")
        try:
            yield subject.ok("reach", probe(config.model_copy(update={"give_up_after": 1.0})))
        except ArchiverError as error:
            yield subject.failure("reach", error)


def _indices(subject: Subject, client: Client, _config: Config) -> Iterator[Finding]:
    is_closed = client.list_indices(f"{client.prefix}-*") or {}
    unreachable = client.with_retries(lambda: client.unreachable([name for name in is_closed if not is_closed[name]]))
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
                effect = "the ledger falls behind" if f"-{LEDGER}-" in index else "its records are parked"
                yield report("indices", f"{index} is blocked by {blocks[index][0]}, so {effect}", fix)
            elif index in unreachable:
                message = f"{index} cannot be read whole, since {unreachable[index]}, so answers that need it fail"
                fix = (
                    "Ask the server why: GET _cluster/allocation/explain. Start the node that holds it, or restore it."
                )
                yield subject.error("indices", message, fix)


def _months(subject: Subject, client: Client, _config: Config) -> Iterator[Finding]:
    coverage = Coverage(client)
    if missing := sorted(index for kind in HISTORY_KINDS for index in coverage.check(kind, ALL_TIME).missing):
        message = f"there is no index {first_few(missing, MAX_NAMES)}, though there are earlier and later ones"
        fix = f"Restore or backfill what was deleted. If a month had no such records, run PUT /{missing[0]}."
        yield subject.warning("months", message, fix)


def _schema(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
    archive = Archive.open(config, client, skips_closed=True)
    for kind in HISTORY_KINDS:
        with contextlib.suppress(IncompleteError):  # `_indices` names the index
            if archive.indices(kind) and (older := count(archive, kind, OLDER_SCHEMA)):
                message = f"{kind} of an older schema: {older:,}. They may hold secrets, and lack later corrections"
                fix = "Leave the daemon running, which migrates them. Without one, run `condor-archiver reprocess`."
                yield subject.warning("schema", message, fix)


def _settings(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
    recorded = read_recorded(client)
    if differing := differences(recorded.settings, settings_to_record(config), (*DERIVING, *EXPIRING)):
        fix = "Give the site's configuration with --config. If you have changed it, reload the daemon."
        yield subject.warning("settings", f"the archive is kept under other settings: {'; '.join(differing)}", fix)
    if recorded.mixed:
        message = "the stored jobs may have been derived under two different settings"
        yield subject.warning("settings", message, "Run `condor-archiver reprocess`.")


def _shards(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
    health, in_force = client.cluster_health(), client.cluster_settings()
    if "number_of_data_nodes" not in health or "cluster.max_shards_per_node" not in in_force:
        return
    limit = int(in_force["cluster.max_shards_per_node"]) * health["number_of_data_nodes"]
    used = sum(health[f"{state}_shards"] for state in ("active", "initializing", "unassigned"))
    next_indices, growth = _shards_to_come(client, config, health["number_of_data_nodes"])
    message = f"the cluster has {used:,} of at most {limit:,} shards, and up to {used + growth:,} within ten years"
    fix = "Raise cluster.max_shards_per_node, or shorten the ages in [retention]."
    if used + next_indices > limit:
        yield subject.error("shards", f"{message}; there is no room for the next indices", fix)
    elif used + growth > limit:
        yield subject.warning("shards", message, fix)
    else:
        yield subject.ok("shards", message)


def _shards_to_come(client: Client, config: Config, data_nodes: int) -> tuple[int, int]:
    """Return the shards of the next index of each kind in use, and the most that ten years will add."""
    shards = {
        index: int(settings["index.number_of_shards"]) * (1 + int(settings["index.number_of_replicas"]))
        for index, settings in client.index_settings("index.number_of_*").items()
    }
    next_indices = growth = 0
    for kind in KINDS:
        indices = [name for name in with_our_names(shards, client.prefix, kind) if not name.endswith(UNDATED)]
        if not (KINDS[kind].index_span and (indices or _is_archived(config, kind))):
            continue
        expected = (job_shards(data_nodes) if kind in JOB_KINDS else 1) * min(data_nodes, 2)
        per_index = shards[indices[-1]] if indices else expected
        more = most_indices(kind, config.retention.of(kind), time.time(), indices) - len(indices)
        next_indices += max(per_index, 2)  # the server reckons with a replica when it creates an index
        growth += per_index * more
    return next_indices, growth


def _is_archived(config: Config, kind: str) -> bool:
    if kind == "jobs" or not config.pool:
        return kind == "jobs"
    return config.history.is_on(HISTORY_KINDS[kind].setting) if kind in HISTORY_KINDS else config.snapshots.enabled


def _custom_fields(subject: Subject, client: Client, config: Config) -> Iterator[Finding]:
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
