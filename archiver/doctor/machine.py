"""Checks of this machine: the configuration, hooks, state and directories."""

import contextlib
import os
import pwd
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from archiver.classad.formats import long_format
from archiver.config import Config
from archiver.core.errors import ArchiverError, StateError
from archiver.core.times import iso_time
from archiver.core.workers import call_isolated
from archiver.doctor.findings import Finding, Subject
from archiver.ingest.hooks import HookRunner
from archiver.records.jobs.normalise import Normaliser
from archiver.state import State
from archiver.state.parked import PARKED
from archiver.state.per_job_files import PerJobFiles
from archiver.state.source_id import SourceId, SourceKind
from archiver.store.access import LOOPBACK_NAMES, login_headers

_PARKED_FIX = (
    "They are stored once that cause is mended. If the archive has moved, see `condor-archiver parked --help`."
)
_LOW_SPACE = 100 * 2**20
_DIRECTORY_SECONDS = 20


def check_configuration(config: Config) -> Iterator[Finding]:
    subject = Subject("configuration")
    return subject.catching_errors("configuration", _configuration(subject, config))


def _configuration(subject: Subject, config: Config) -> Iterator[Finding]:
    Normaliser(config)
    yield subject.ok("configuration", "every setting is valid")
    if not (config.pool or config.schedd or config.per_job_dir):
        yield subject.warning("sources", "no source is named, so `run` has nothing to read", "Set pool or per_job_dir.")
    for name, access in (("server", config.server), ("kibana", config.kibana)):
        if not access.verify_tls:
            fix = f"Remove {name}.verify_tls, and give the CA certificate in {name}.ca_file."
            yield subject.warning("tls", f"the {name}'s certificate is not checked", fix)
    for url in (secret.get_secret_value() for secret in config.url):
        parts = urlsplit(url)
        if parts.scheme == "http" and parts.hostname not in LOOPBACK_NAMES and login_headers(config.server, url):
            yield subject.warning("tls", f"the login goes to {parts.hostname} unencrypted", "Use an https URL.")


def check_reader(_config: Config) -> Iterator[Finding]:
    subject = Subject("installation")
    if long_format.read_regular:
        yield subject.ok("reader", "ads are parsed by the compiled reader")
    else:
        fix = "To get the faster one, install a C compiler and Python's headers, and then condor-archiver again."
        yield subject.warning("reader", "ads are parsed by the Python reader, since none was compiled", fix)


def check_hooks(config: Config) -> Iterator[Finding]:
    for name in config.hooks.functions:
        subject = Subject(f"hook {name}")
        try:
            HookRunner(config.hooks.model_copy(update={"functions": [name]}), config.records).check()
            yield subject.ok("hook", "it loads")
        except ArchiverError as error:
            yield subject.failure("hook", error)


def check_state(config: Config) -> Iterator[Finding]:
    subject = Subject(f"state directory {config.state_dir}")
    rights = as_service(config, subject, lambda: _state_rights(subject, config.state_dir))
    yield from rights
    if not any(finding.level == "error" for finding in rights):
        yield from subject.catching_errors("state", _state_content(subject, State(config.state_dir)))


def _state_rights(subject: Subject, directory: Path) -> Iterator[Finding]:
    nearest = next(path for path in (directory, *directory.parents) if os.access(path, os.F_OK))
    files = (directory / name for name in ("state.db", "parked.db", "daemon.lock"))
    denied = [path for path in files if os.access(path, os.F_OK) and not os.access(path, os.R_OK | os.W_OK)]
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        denied.append(nearest)
    if denied:
        fix = "Give the directory and its files to that user, or set state_dir."
        yield subject.error("rights", f"{_user()} cannot write in {denied[0]}", fix)
        return
    yield subject.ok("rights", f"{_user()} can {'write there' if nearest == directory else 'create it'}")
    if (free := shutil.disk_usage(nearest).free) < _LOW_SPACE:
        yield subject.warning("space", f"only {free // 2**20} MiB are free", "Free space: a full disk halts archiving.")


def _state_content(subject: Subject, state: State) -> Iterator[Finding]:
    state.database.check()
    state.parked.database.check()
    sources = state.sources()
    for source in sources:
        if source.error and source.source != PARKED:
            when = f" at {iso_time(source.last_attempt)}" if source.last_attempt else ""
            fix = "Deal with that cause. The next turn that succeeds clears this."
            yield Subject(f"source {source.name}").error("failing", f"its last turn failed{when}: {source.error}", fix)
        for warning in source.warnings:
            yield Subject(f"source {source.name}").warning("failing", warning, "Deal with that, and it clears.")
    for waiting in state.parked.waiting():
        yield subject.error("parked", waiting.describe(), _PARKED_FIX)
    if gaps := sum(source.gaps for source in sources):
        yield subject.warning("gaps", f"open gaps: {gaps}", "`condor-archiver status` gives each one's remedy.")
    if letters := sum(source.dead_letters for source in sources):
        yield subject.warning("dead_letters", f"dead letters: {letters}", "See `condor-archiver dead-letters list`.")


def check_directories(config: Config) -> Iterator[Finding]:
    for directory in config.per_job_dir:
        yield from _check_path(config, "per-job directory", directory, _per_job_rights)
    if config.per_job_dir and config.per_job.move_to:
        yield from _check_path(config, "directory", config.per_job.move_to, _destination_rights)
    for path in config.snapshots.shadow_logs.values():
        yield from _check_path(config, "shadow log", path, _log_rights)


def _check_path(
    config: Config, kind: str, path: Path, check: Callable[[Subject, Path, Config], Finding]
) -> list[Finding]:
    subject = Subject(f"{kind} {path}")
    return as_service(config, subject, lambda: [check(subject, path, config)])


def _per_job_rights(subject: Subject, directory: Path, config: Config) -> Finding:
    try:
        os.scandir(directory).close()
    except OSError as error:
        fix = "Give the schedd's PER_JOB_HISTORY_DIR, and run as a user who may read it."
        return subject.error("rights", f"{_user()} cannot list it: {error.strerror}", fix)
    status = directory.stat()
    guards_files = status.st_mode & stat.S_ISVTX and os.getuid() not in (0, status.st_uid)
    verb = "leave" if _is_left_to_another_program(directory, config) else config.per_job.verb
    if verb != "leave" and (guards_files or not os.access(directory, os.W_OK | os.X_OK)):
        return subject.error(
            "rights",
            f"{_user()} cannot {verb} its files",
            f"Run as its owner, {_user(status.st_uid)} (`condor-archiver export per-job`), or set per_job.after to "
            '"leave". Do not change its owner or mode: a schedd that cannot write there crashes.',
        )
    if not os.access(directory, os.X_OK):
        return subject.error("rights", f"{_user()} cannot open its files", f"Run as {_user(status.st_uid)}.")
    return subject.ok("rights", f"{_user()} can read and {verb} its files")


def _is_left_to_another_program(directory: Path, config: Config) -> bool:
    files = PerJobFiles(State(config.state_dir).database, str(SourceId(SourceKind.PER_JOB, str(directory))))
    with contextlib.suppress(StateError):  # `check_state` reports that
        return config.per_job.after == "delete-later" and files.taken() is not None
    return False


def _destination_rights(subject: Subject, directory: Path, _: Config) -> Finding:
    if os.access(directory, os.W_OK | os.X_OK) and directory.is_dir():
        return subject.ok("rights", f"{_user()} can move files there")
    return subject.error("rights", f"{_user()} cannot move files there", "Create it for that user, or change move_to.")


def _log_rights(subject: Subject, path: Path, _: Config) -> Finding:
    if os.access(path, os.R_OK) and path.is_file():
        return subject.ok("rights", f"{_user()} can read it")
    fix = "Give the path that `condor_config_val SHADOW_LOG` prints. It appears when the first job starts."
    return subject.warning("rights", f"{_user()} cannot read it", fix)


def _user(uid: int | None = None) -> str:
    uid = os.getuid() if uid is None else uid
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"


def as_service(config: Config, subject: Subject, check: Callable[[], Iterable[Finding]]) -> list[Finding]:
    """Run a check in a worker. Under root, the worker becomes the service's user, who owns the state directory."""

    def work() -> list[Finding]:
        if os.geteuid() == 0:
            with contextlib.suppress(OSError):
                owner = config.state_dir.stat()
                if owner.st_uid:
                    os.initgroups(_user(owner.st_uid), owner.st_gid)
                    os.setgid(owner.st_gid)
                    os.setuid(owner.st_uid)
        return list(check())

    try:
        return call_isolated(work, min(_DIRECTORY_SECONDS, config.history.timeout))
    except ArchiverError as error:
        return [subject.failure("rights", error)]
