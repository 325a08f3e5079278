"""Runs site hooks in a process of their own, so that a hook that hangs or crashes costs no job."""

import contextlib
import copy
import importlib
import math
import os
import runpy
import sys
import time
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from multiprocessing.connection import Connection as PipeEnd
from typing import Any, NoReturn

from archiver.classad.limits import MAX_VALUE_CHARACTERS
from archiver.classad.secrets import redact_message
from archiver.config.settings import HookSettings, RecordSettings
from archiver.core.errors import ArchiverError, UsageError
from archiver.core.text import printable
from archiver.core.workers import Worker, WorkerResult, WorkerTimeoutError, call_isolated
from archiver.hooks import DROP, Hook
from archiver.records.custom import all_custom, group_by_type
from archiver.records.document import Document
from archiver.records.fields import EARLIEST_DATE, LATEST_DATE
from archiver.records.kinds import HISTORY_KINDS

ENTRY_POINT_GROUP = "condor_archiver.hooks"
_LOADING_SECONDS = 20
_REMEDY = "Mend the hook."
# Hooks that keep hanging would cost their timeout for each job, so the hooks are paused.
_FAILURES_BEFORE_PAUSE, _PAUSE_SECONDS = 3, 300
_FITS: dict[str, Callable[[Any], bool]] = {
    "keyword": lambda value: type(value) in (str, list),
    "long": lambda value: type(value) is int,
    "double": lambda value: type(value) in (int, float),
    "boolean": lambda value: type(value) is bool,
    "date": lambda value: type(value) is int and EARLIEST_DATE <= value < LATEST_DATE,
}


class HookError(ArchiverError):
    """A hook gave no verdict on a job, so it is not known whether the job may be archived."""


def _load_all(names: list[str]) -> dict[str, Hook]:
    """Load the hooks, in a worker. Standard output is redirected, so that a hook's `print` spoils no results."""
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return {name: _load(name) for name in names}


def _load(name: str) -> Hook:
    where, _, function = name.rpartition(":")
    try:
        if not where and name not in entry_points(group=ENTRY_POINT_GROUP).names:
            raise LookupError("no installed package has that entry point")
        if not where:
            hook = entry_points(group=ENTRY_POINT_GROUP)[name].load()
        elif where.endswith(".py"):
            hook = runpy.run_path(where)[function]
        else:
            hook = getattr(importlib.import_module(where), function)
        if not callable(hook):
            raise TypeError("it is not a function")
    except (Exception, SystemExit) as error:  # noqa: BLE001 - a site's code may raise anything
        raise UsageError(
            f"cannot load the hook {name}: {type(error).__name__}: {error}",
            f"Give hooks.functions a module:function, /path/file.py:function or entry point of {ENTRY_POINT_GROUP}.",
        ) from None
    return hook  # type: ignore[no-any-return]


def _checked(fields: object, promoted: Mapping[str, str]) -> dict[str, Any]:
    if not isinstance(fields, Mapping):
        raise TypeError(f"it returned a {type(fields).__name__}, not a mapping, DROP or None")
    for name, value in fields.items():
        kind = type(value)
        plain = kind in (str, bool) or (kind in (int, float) and math.isfinite(value) and abs(value) < 2**63)
        if not (plain or (kind is list and all(type(item) is str for item in value))) or type(name) is not str:
            raise TypeError(f"the field {name!r} is not text, a finite number, a boolean or a list of text")
        if len(f"{name}{''.join(value) if kind is list else value}".encode()) > MAX_VALUE_CHARACTERS:
            raise ValueError(f"the field {name[:100]!r} is too long")
        if (field_type := promoted.get(name.lower())) and not _FITS[field_type](value):
            raise TypeError(f"the field {name!r} is promoted as {field_type}, which its value is not")
    return dict(fields)


def _run(hooks: dict[str, Hook], body: dict[str, Any], promoted: Mapping[str, str]) -> WorkerResult:
    """Run the hooks on one job. The result's value is the fields to add, or None to drop the job."""
    added: dict[str, Any] = {}
    for name, hook in hooks.items():
        try:
            result = hook((copy.deepcopy(body) if len(hooks) > 1 else body) | added)
            if result is DROP:
                return WorkerResult(None)
            added |= _checked({} if result is None else result, promoted)
        except (Exception, SystemExit) as error:  # noqa: BLE001
            problem = printable(redact_message(f"{name} failed: {type(error).__name__}: {error}"))[:300]
            return WorkerResult(error=HookError(problem, _REMEDY))
    return WorkerResult(added)


class HookRunner:
    def __init__(self, settings: HookSettings, records: RecordSettings) -> None:
        self.settings = settings
        self.promoted = {name.lower(): name for name in records.promote}
        self._promoted_types = {name.lower(): kind for name, kind in records.promote.items()}
        self._worker: Worker | None = None
        self._parent_pid = 0
        self._failures, self._paused_until = 0, 0.0

    def check(self) -> None:
        """Raise `UsageError` if a hook cannot be loaded."""
        try:
            call_isolated(lambda: len(_load_all(self.settings.functions)), _LOADING_SECONDS)
        except UsageError:
            raise
        except ArchiverError:
            problem = "loading the hooks hung, or ended the process"
            raise UsageError(problem, "Import them by hand to see why.") from None

    def apply(self, document: Document) -> Document | None:
        """Return the document with the hooks' fields, or None if a hook drops it. Raise `HookError` if one fails."""
        if not HISTORY_KINDS[document.key.kind].has_hooks:
            return document
        if (added := self._call(document.body)) is None:
            return None
        self._add(document.body, added)
        return document

    def stop(self) -> None:
        """End the hooks' process, and any pause after their failures."""
        if self._worker and self._parent_pid == os.getpid():
            self._worker.kill()
        self._worker, self._failures, self._paused_until = None, 0, 0.0

    def _add(self, body: dict[str, Any], added: dict[str, Any]) -> None:
        added = {name.lower(): value for name, value in added.items()}
        if added and "archived" in body:  # so that `reprocess` can tell the hooks' fields from the ad's own attributes
            present = all_custom(body) | {name: body[field] for name, field in self.promoted.items() if field in body}
            body["archived"]["hook_fields"] = sorted(added)
            if replaced := {name: present[name] for name in sorted(added.keys() & present.keys())}:
                body["archived"]["hook_replaced"] = replaced
        body |= {self.promoted[name]: added.pop(name) for name in added.keys() & self.promoted.keys()}
        if added:
            body["custom"] = group_by_type(all_custom(body) | added)

    def _serve(self, connection: PipeEnd) -> None:
        hooks = _load_all(self.settings.functions)
        connection.send(WorkerResult())
        with contextlib.suppress(EOFError):  # the runner is gone
            while True:
                connection.send(_run(hooks, connection.recv(), self._promoted_types))

    def _call(self, body: dict[str, Any]) -> Any:
        """Return the fields that the hooks add to a job, or None if a hook drops the job."""
        if time.monotonic() < self._paused_until:
            raise HookError("the hooks were skipped, after hanging or crashing repeatedly", _REMEDY)
        if self._worker is None or self._parent_pid != os.getpid():
            self._worker, self._parent_pid = Worker(self._serve), os.getpid()
            if error := self._worker.result(_LOADING_SECONDS).error:
                self._give_up(self._worker, error.problem)
        try:
            self._worker.send(body)
        except OSError:
            self._give_up(self._worker, "the hooks' process died")
        added, error = self._worker.result(self.settings.timeout)
        if not self._worker.is_alive:
            too_slow = f"a hook took over {self.settings.timeout:g} s" if isinstance(error, WorkerTimeoutError) else ""
            self._give_up(self._worker, too_slow or "a hook crashed its process")
        self._failures = 0
        if error:
            raise HookError(error.problem, _REMEDY)
        return added

    def _give_up(self, worker: Worker, problem: str) -> NoReturn:
        worker.kill()
        self._worker = None
        self._failures += 1
        if self._failures >= _FAILURES_BEFORE_PAUSE:
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
        raise HookError(problem, _REMEDY)
