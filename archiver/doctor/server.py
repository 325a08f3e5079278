"""Checks of the search server and of Kibana."""

import time
from collections.abc import Iterator

from archiver.config import Config
from archiver.doctor.findings import Finding, Subject
from archiver.doctor.indices import check_custom_fields, check_indices, check_schema, check_shards, optional_request
from archiver.errors import ArchiverError
from archiver.kinds import INDEX_KINDS
from archiver.store.clock import MAX_CLOCK_DIFFERENCE, server_time
from archiver.store.connection import Connection
from archiver.store.indices import index_pattern, open_indices
from archiver.store.kibana import probe
from archiver.store.latest_pass import managed_names
from archiver.store.templates import build_template, installed_templates, template_status
from archiver.text import without_login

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
    reached: list[tuple[Subject, Connection]] = []
    failures = []
    for url in config.url:
        subject = Subject(f"server {without_login(url.get_secret_value())}")
        try:
            connection = Connection(config.model_copy(update={"server": short_timeout}), retry_timeout=0, only=url)
            yield subject.ok("reach", f"{connection.describe()} answers")
            reached.append((subject, connection))
        except ArchiverError as error:
            failures.append(subject.failure("reach", error))
    yield from (failure._replace(level="warning") if reached else failure for failure in failures)
    if reached:
        subject, connection = reached[0]
        checks = {
            "version": _version,
            "rights": _rights,
            "templates": _templates,
            "indices": check_indices,
            "schema": check_schema,
            "shards": check_shards,
            "custom_fields": check_custom_fields,
            "health": _health,
            "clock": _clock,
        }
        for name, check in checks.items():
            yield from subject.catching_errors(name, check(subject, connection))


def _version(subject: Subject, connection: Connection) -> Iterator[Finding]:
    if version := connection.version():
        product = "Elasticsearch" if connection.is_elasticsearch else "OpenSearch"
        major, oldest = version.partition(".")[0], _MIN_MAJOR_VERSIONS[product]
        # Elasticsearch before 7.14 does not name itself, and OpenSearch has no versions 5 to 7.
        if major in ("5", "6", "7") or (major.isdecimal() and int(major) < oldest):
            fix = "Upgrade it to Elasticsearch 8 or OpenSearch 2, or later."
            yield subject.error("version", f"version {version} is too old", fix)
        else:
            yield subject.ok("version", f"version {version} is supported")


def _rights(subject: Subject, connection: Connection) -> Iterator[Finding]:
    privileges = ["index", "auto_configure", "create_index", *_OPTIONAL_PRIVILEGES]
    patterns = [index_pattern(connection.prefix, kind) for kind in INDEX_KINDS]
    question = {"index": [{"names": patterns, "privileges": privileges}]}
    answer = optional_request(connection, "/_security/user/_has_privileges", question)
    if "index" not in answer:
        if connection.has_login:
            fix = "Compare its role with docs/security.md; `run --once` shows whether it may write."
            yield subject.warning("rights", "the server does not say what this user may do", fix)
        else:
            yield subject.ok("rights", "it asks for no login")
        return
    user = answer.get("username")
    lacking = {name for rights in answer["index"].values() for name, granted in rights.items() if not granted}
    if "index" in lacking or {"auto_configure", "create_index"} <= lacking:
        yield subject.error("rights", f"{user} may not create and write the indices {connection.prefix}-*", _ROLE_FIX)
        return
    yield subject.ok("rights", f"{user} may write to {connection.prefix}-*")
    for name, loss in _OPTIONAL_PRIVILEGES.items():
        if name in lacking:
            yield subject.warning("rights", f"{user} lacks `{name}`, so {loss}", _ROLE_FIX)
    if connection.config.pool and connection.config.snapshots.enabled:
        names = managed_names(connection.prefix)
        question = {"index": [{"names": names, "privileges": ["manage"]}]}
        if optional_request(connection, "/_security/user/_has_privileges", question).get("has_all_requested") is False:
            loss = "Kibana's panels of the present state stay empty"
            yield subject.warning("rights", f"{user} lacks `manage` on {', '.join(names)}, so {loss}", _ROLE_FIX)


def _templates(subject: Subject, connection: Connection) -> Iterator[Finding]:
    installed = installed_templates(connection)
    if installed is None:
        if not open_indices(connection, "jobs"):  # otherwise the indices show whether they are there
            fix = "If that has not been done, run `condor-archiver setup` with the setup role before archiving."
            yield subject.warning("templates", "this user may not see whether the templates are installed", fix)
        return
    kinds: dict[str, list[str]] = {}
    for kind in INDEX_KINDS:
        kinds.setdefault(template_status(installed.get(kind), build_template(kind, connection.config)), []).append(kind)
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


def _health(subject: Subject, connection: Connection) -> Iterator[Finding]:
    if optional_request(connection, "/_cluster/health").get("status") == "red":
        fix = "Ask the server why: GET _cluster/allocation/explain."
        yield subject.warning("health", "the cluster is red: some index cannot be read or written", fix)


def _clock(subject: Subject, connection: Connection) -> Iterator[Finding]:
    before = time.time()
    if (theirs := server_time(connection)) is not None:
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
