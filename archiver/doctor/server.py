"""Checks of the search server and of Kibana."""

import time
from collections.abc import Iterator
from typing import Any

from archiver.config import Config
from archiver.doctor.findings import Finding, Subject
from archiver.errors import ArchiverError
from archiver.records.kinds import KINDS
from archiver.store.connection import Connection
from archiver.store.indices import is_marked, own_indices
from archiver.store.templates import build_template, installed_templates, standing_of
from archiver.text import without_login

_ANSWER_SECONDS = 15
# What is lost without each privilege that writing itself does not need.
_OPTIONAL_PRIVILEGES = {
    "read": "`verify` cannot run, and a lost cursor means sending the whole history again",
    "delete": "a job with records in two months stays in both",
    "view_index_metadata": "retention cannot tell our indices",
    "delete_index": "retention deletes nothing",
}
_ROLE_FIX = "Give the user the archiving role of docs/security.md."


def check_server(config: Config) -> Iterator[Finding]:
    impatient = config.server.model_copy(update={"timeout": min(config.server.timeout, _ANSWER_SECONDS)})
    reached: list[tuple[Subject, Connection]] = []
    failures = []
    for url in config.url:
        subject = Subject(f"server {without_login(url.get_secret_value())}")
        try:
            connection = Connection(config.model_copy(update={"server": impatient}), patience=0, only=url)
            yield subject.ok("reach", f"{connection.describe()} answers")
            reached.append((subject, connection))
        except ArchiverError as error:
            failures.append(subject.failure("reach", error))
    yield from (failure._replace(level="warning") if reached else failure for failure in failures)
    if reached:
        subject, connection = reached[0]
        checks = {"rights": _rights, "templates": _templates, "indices": _indices, "health": _health, "clock": _clock}
        for name, check in checks.items():
            yield from subject.guarded(name, check(subject, connection))


def _ask(connection: Connection, path: str, body: Any = None) -> dict[str, Any]:
    """Empty where the server has no such interface, or this user may not use it."""
    status, answer = connection.send("POST" if body else "GET", path, body, accept=(400, 403, 404, 405, 500))
    return answer if status == 200 and isinstance(answer, dict) else {}


def _rights(subject: Subject, connection: Connection) -> Iterator[Finding]:
    privileges = ["index", "auto_configure", "create_index", *_OPTIONAL_PRIVILEGES]
    patterns = [f"{connection.prefix}-{kind}-*" for kind in KINDS]
    question = {"index": [{"names": patterns, "privileges": privileges}]}
    answer = _ask(connection, "/_security/user/_has_privileges", question)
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


def _templates(subject: Subject, connection: Connection) -> Iterator[Finding]:
    installed = installed_templates(connection)
    if installed is None:
        if not own_indices(connection, "jobs"):  # otherwise the indices show whether they are there
            fix = "If that has not been done, run `condor-archiver setup` with the set-up role before archiving."
            yield subject.warning("templates", "this user may not see whether the templates are installed", fix)
        return
    kinds: dict[str, list[str]] = {}
    for kind in KINDS:
        kinds.setdefault(standing_of(installed.get(kind), build_template(kind, connection.config)), []).append(kind)
    for standing, names in kinds.items():
        which = "the templates" + ("" if len(kinds) == 1 else f" for {', '.join(names)}")
        if standing == "current":
            yield subject.ok("templates", f"{which} are current")
        elif standing == "newer":
            yield subject.warning("templates", f"{which} are from a newer release", "Upgrade condor-archiver here.")
        elif standing == "foreign":
            yield subject.error("templates", f"{which} are another program's", "Choose another index_prefix.")
        else:
            yield subject.warning("templates", f"{which} are {standing}", "Run `condor-archiver setup`.")


def _indices(subject: Subject, connection: Connection) -> Iterator[Finding]:
    for kind in KINDS:
        for index in own_indices(connection, kind)[-1:]:
            if is_marked(connection, index) is False:
                yield subject.error(
                    "indices",
                    f"{index} was made without our template, so its fields have the wrong types",
                    "If it is ours: run `condor-archiver setup`, delete it, and backfill. Else change index_prefix.",
                )
            settings = _ask(connection, f"/{index}/_settings/index.blocks.*?flat_settings=true")
            blocks = [name for name, on in settings.get(index, {}).get("settings", {}).items() if on == "true"]
            if blocks:
                fix = f"Free disk space on the server if it is short, and set {blocks[0]} to null."
                yield subject.error("indices", f"{index} is blocked by {blocks[0]}", fix)


def _health(subject: Subject, connection: Connection) -> Iterator[Finding]:
    if _ask(connection, "/_cluster/health").get("status") == "red":
        fix = "Ask the server why: GET _cluster/allocation/explain."
        yield subject.warning("health", "the cluster is red: some index cannot be read or written", fix)


def _clock(subject: Subject, connection: Connection) -> Iterator[Finding]:
    before = time.time()
    nodes = _ask(connection, "/_nodes/_local/stats/jvm?filter_path=nodes.*.timestamp").get("nodes", {})
    for node in nodes.values():
        yield subject.clock(node["timestamp"] / 1000 - (before + time.time()) / 2)


def check_kibana(config: Config) -> Iterator[Finding]:
    if config.kibana_url:
        from archiver.store.kibana import probe

        subject = Subject(f"Kibana {without_login(config.kibana_url.get_secret_value())}")
        try:
            yield subject.ok("reach", probe(config.model_copy(update={"give_up_after": 1.0})))
        except ArchiverError as error:
            yield subject.failure("reach", error)
