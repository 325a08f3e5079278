"""Checks of the search server and of Kibana."""

import time
from collections.abc import Iterator

from archiver.config import Config
from archiver.core.errors import ArchiverError
from archiver.core.text import without_login
from archiver.dashboards.kibana.client import probe
from archiver.doctor.findings import Finding, Subject
from archiver.doctor.indices import (
    check_custom_fields,
    check_indices,
    check_months,
    check_schema,
    check_settings,
    check_shards,
)
from archiver.records.kinds import KINDS
from archiver.store.client import SCROLL_REMEDY, SCROLLS_LEAK, Client
from archiver.store.clock import MAX_CLOCK_DIFFERENCE
from archiver.store.indices import index_pattern, open_indices
from archiver.store.latest_aliases import managed_names
from archiver.store.templates import build_template, installed_templates, template_status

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
    yield from (failure._replace(level="warning") if reached else failure for failure in failures)
    if reached:
        subject, client = reached[0]
        checks = {
            "version": _version,
            "rights": _rights,
            "templates": _templates,
            "indices": check_indices,
            "months": check_months,
            "schema": check_schema,
            "settings": check_settings,
            "shards": check_shards,
            "custom_fields": check_custom_fields,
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
        if not open_indices(client, "jobs"):  # otherwise the indices show whether they are there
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
    if (theirs := client.server_time()) is not None:
        ahead = theirs - (before + time.time()) / 2
        finding = subject.clock(ahead)
        yield finding._replace(level="error") if abs(ahead) > MAX_CLOCK_DIFFERENCE else finding


def check_kibana(config: Config) -> Iterator[Finding]:
    if config.kibana_url:
        subject = Subject(f"Kibana {without_login(config.kibana_url.get_secret_value())}")
        try:
            yield subject.ok("reach", probe(config.model_copy(update={"give_up_after": 1.0})))
        except ArchiverError as error:
            yield subject.failure("reach", error)
