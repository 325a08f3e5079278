"""Which histories there are to read: the tasks that ask the collectors, and what they have found."""

import time
from collections.abc import Callable

from archiver.config import Config
from archiver.config.settings import DAY, matches_any
from archiver.pipeline import Pipeline
from archiver.service.scheduler import Scheduler
from archiver.service.tasks import Lane, Report, Task
from archiver.sources.history.reader import source_name
from archiver.sources.pool import Daemon, find_daemons

POOL = "pool:"


def discovery_task(config: Config, pool: str, *, tracked: bool = True) -> Task:
    def run(_pipeline: Pipeline, _lane: Lane) -> Report:
        return Report(value=find_daemons(pool) + (find_daemons(pool, "startd") if config.history.startds else []))

    return Task(POOL + pool, run, min(config.interval, 60), config.history.timeout, tracked=tracked)


class Roster:
    """Keeps a task for each history that the collectors have named. A schedd in several pools is read once."""

    def __init__(self, config: Config, scheduler: Scheduler, make_task: Callable[[Daemon, str], Task]) -> None:
        self.config, self.scheduler, self.make_task = config, scheduler, make_task
        self._known: dict[str, tuple[Daemon, float]] = {}
        self._schedds: set[str] = set()

    def update(self, daemons: list[Daemon]) -> None:
        now = time.monotonic()
        self._schedds.update(daemon.name for daemon in daemons if daemon.kind == "schedd")
        for daemon in daemons:
            for kind in self._kinds(daemon):
                name = source_name(daemon, kind)
                known = self._known[name][0] if name in self._known else None
                # Of two pools' words on one schedd, the one on its later start counts.
                moved = known and daemon != known and (daemon.pool == known.pool or daemon.started > known.started)
                if known is None or (moved and not self.scheduler.once):
                    self.scheduler.add(self.make_task(daemon, kind))
                    known = daemon
                self._known[name] = (known, now)
        for name in [name for name, (_, seen) in self._known.items() if now - seen > DAY]:
            self.scheduler.remove(name)
            del self._known[name]

    def unmatched(self) -> str | None:
        """What to say when no collector knows what was asked for."""
        history = self.config.history
        if history.enabled and not (self._schedds or self.config.schedd or history.startds):
            return "the collectors know no schedd. Check --pool; a collector that has just started needs a few minutes."
        names = [glob for glob in self.config.schedd if not any(matches_any(name, [glob]) for name in self._schedds)]
        known = ", ".join(sorted(self._schedds)[:20]) or "none"
        return f"no schedd matches {', '.join(names)}. Check --schedd; the collectors know: {known}." if names else None

    def _kinds(self, daemon: Daemon) -> list[str]:
        history = self.config.history
        if not self.config.in_shard(daemon.name):
            return []
        if daemon.kind == "startd":
            return ["attempts"] * matches_any(daemon.name, history.startds)
        return (
            ["jobs"] * history.enabled + ["attempts"] * history.epochs if self.config.wants_schedd(daemon.name) else []
        )
