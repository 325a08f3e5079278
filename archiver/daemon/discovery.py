"""Keeps a task for each history of the daemons that the collectors list."""

import time
from collections.abc import Callable

from archiver.condor.collector import Daemon
from archiver.config import Config
from archiver.config.settings import matches_any, unmatched_globs
from archiver.core.times import DAY
from archiver.daemon.scheduler import Scheduler
from archiver.daemon.tasks import ScheduledTask
from archiver.ingest.sources.history.query import History
from archiver.records.kinds import HISTORY_KINDS


class HistorySources:
    """The histories that are read. A schedd in several pools is read once."""

    def __init__(
        self, config: Config, scheduler: Scheduler, make_task: Callable[[Config, Daemon, str], ScheduledTask]
    ) -> None:
        self.config, self.scheduler, self.make_task = config, scheduler, make_task
        self._known: dict[str, tuple[Daemon, float]] = {}
        self._schedds: set[str] = set()
        self._startd_names: set[str] = set()  # and those of their machines

    def __len__(self) -> int:
        return len(self._known)

    def update(self, daemons: list[Daemon]) -> None:
        now = time.monotonic()
        self._schedds.update(daemon.name for daemon in daemons if daemon.kind == "schedd")
        self._startd_names.update(name for daemon in daemons if daemon.kind == "startd" for name in daemon.names)
        for daemon in daemons:
            for kind in self._kinds(daemon):
                name = str(History(daemon, kind).source)
                known = self._known[name][0] if name in self._known else None
                # If two collectors list a daemon, use the ad with the later DaemonStartTime.
                moved = known and daemon != known and (daemon.pool == known.pool or daemon.started > known.started)
                if known is None or (moved and not self.scheduler.once):
                    self.scheduler.add(self.make_task(self.config, daemon, kind))
                    known = daemon
                self._known[name] = (known, now)
        for name in [name for name, (_, seen) in self._known.items() if now - seen > DAY]:
            self.scheduler.remove(name)
            del self._known[name]

    def unmatched(self) -> str | None:
        """Return a message if the collectors know nothing of a schedd or startd that was asked for."""
        history = self.config.history
        if history.enabled and not (self._schedds or self.config.schedd or history.startds):
            return "the collectors know no schedd. Check --pool; a collector that has just started needs a few minutes."
        messages = (
            _no_match("schedd", "--schedd", self.config.schedd, self._schedds),
            _no_match("startd", "history.startds", history.startds, self._startd_names),
        )
        return " ".join(filter(None, messages)) or None

    def _kinds(self, daemon: Daemon) -> list[str]:
        """Return the kinds of record to read from this daemon."""
        history = self.config.history
        if not self.config.in_shard(daemon.name):
            return []
        if daemon.kind == "startd":
            return ["attempts"] if any(matches_any(name, history.startds) for name in daemon.names) else []
        if not self.config.wants_schedd(daemon.name):
            return []
        return [name for name, kind in HISTORY_KINDS.items() if getattr(history, kind.setting)]


def _no_match(kind: str, setting: str, globs: list[str], names: set[str]) -> str | None:
    unmatched = unmatched_globs(globs, names)
    if not unmatched:
        return None
    known = ", ".join(sorted(names)[:20]) or "none"
    return f"no {kind} matches {', '.join(unmatched)}. Check {setting}; the collectors know: {known}."
