"""The daemon's main loop. It only supervises: everything that can block runs in a worker."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import RawValue

from archiver.config import Config
from archiver.core.errors import ArchiverError, UsageError
from archiver.core.logs import configure_logging, log, warn_throttled
from archiver.core.workers import Worker
from archiver.daemon.discovery import HistorySources
from archiver.daemon.loop import Summary, finish, run_tasks_once, update_histories
from archiver.daemon.metrics import gauge_tasks, serve_metrics
from archiver.daemon.sampling_tasks import HEALTH_TASK, snapshot_tasks
from archiver.daemon.scheduler import Scheduler
from archiver.daemon.source_tasks import discovery_task, history_task, per_job_task
from archiver.daemon.tasks import ScheduledTask, TaskQueue
from archiver.daemon.upkeep_tasks import (
    TEMPLATES_SOURCE,
    migration_task,
    parked_task,
    retention_task,
    templates_task,
    transfer_links_task,
)
from archiver.ingest.opening import open_pipeline
from archiver.ingest.pipeline import Pipeline
from archiver.state import State
from archiver.state.files import lock
from archiver.state.source_id import SourceKind
from archiver.store.indices import refresh
from archiver.store.transport import FOREVER
from archiver.upkeep.site_settings import OtherSettingsError

_NEEDS_RESTART = ("state_dir", "metrics_port", "metrics_address")


def _source_tasks(config: Config, *, once: bool) -> list[ScheduledTask]:
    tasks = [discovery_task(config, pool) for pool in config.pool]
    tasks += [per_job_task(config, directory, once=once) for directory in config.per_job_dir]
    tasks += snapshot_tasks(config, once=once)
    if not tasks:
        raise UsageError("there is nothing to archive", "Name a source with --pool HOST:PORT or --per-job-dir DIR.")
    return [*tasks, retention_task(config, once=once), migration_task(config, once=once)]


def _lock_state(config: Config) -> None:
    lock(config.state_dir)
    state = State(config.state_dir, owns=True)
    state.database.check()
    state.database.check_writable()
    state.gaps.save_copy()


def run_once(config: Config, *, force: bool = False) -> Summary:
    tasks = _source_tasks(config, once=True)
    _lock_state(config)
    pipeline = open_pipeline(config, owns_state=True)
    try:
        templates_task(config, force=force).run(pipeline, TaskQueue.UNLIMITED)
    except ArchiverError as error:
        pipeline.state.note_failure(str(TEMPLATES_SOURCE), str(error))
        raise
    pipeline.state.forget_source(str(TEMPLATES_SOURCE))
    make_task = partial(history_task, pipeline.config)
    health = [task for task in tasks if task.name == HEALTH_TASK]
    summary = run_tasks_once(pipeline, [task for task in tasks if task not in health], make_task)
    finish(pipeline, summary)
    if not summary.server_failed:  # last, so that it reports on this pass
        summary.failures += run_tasks_once(pipeline, health, make_task).failures
        refresh(pipeline.client)
    return summary


class Service:
    def __init__(self, config: Config, reload: Callable[[], Config], *, force: bool = False) -> None:
        self.reload, self._force = reload, force
        self.notifier = Notifier()
        self._signals: set[int] = set()
        self._last_turn = RawValue("d", time.monotonic())
        self._metrics: Worker | None = None
        _source_tasks(config, once=False)  # raises any usage error before anything is created
        _lock_state(config)
        self._start_scheduler(*self._prepare(config))

    @staticmethod
    def _prepare(config: Config) -> tuple[Pipeline, list[ScheduledTask]]:
        tasks = _source_tasks(config, once=False)
        tasks += [parked_task(config), transfer_links_task(config), *gauge_tasks(config)]
        return open_pipeline(config, retry_timeout=FOREVER, owns_state=True), tasks

    def _start_scheduler(self, pipeline: Pipeline, tasks: list[ScheduledTask]) -> None:
        self.config = pipeline.config
        self.scheduler = Scheduler(pipeline, once=False)
        self.histories = HistorySources(self.config, self.scheduler, partial(history_task, self.config))
        # A document that came before the templates would give its index the wrong mapping.
        self.scheduler.add(templates_task(self.config, force=self._force))
        self._after_setup = tasks

    def run(self) -> None:
        listener = self._listen()
        wake, alarm = socket.socketpair()
        wake.setblocking(False)
        alarm.setblocking(False)
        signal.set_wakeup_fd(alarm.fileno())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _frame: self._signals.add(number))
        log.info("started", url=self.config.display_url, state_dir=str(self.config.state_dir))
        self.notifier.send("READY=1")
        try:
            while self._signals.isdisjoint({signal.SIGTERM, signal.SIGINT}):
                if self._signals:
                    self._signals.discard(signal.SIGHUP)
                    self._reload()
                self._tick(wake, listener)
        finally:
            self.notifier.send("STOPPING=1")
            self.scheduler.stop()
            if self._metrics:
                self._metrics.kill()
        log.info("stopped")

    def _tick(self, wake: socket.socket, listener: socket.socket | None) -> None:
        self._last_turn.value = time.monotonic()
        self.notifier.ping()
        if listener:
            self._keep_serving(listener)
        for task, (report, error) in self.scheduler.tick([wake]):
            if isinstance(error, OtherSettingsError):
                raise error
            if task.source == TEMPLATES_SOURCE and not error:
                while self._after_setup:
                    self.scheduler.add(self._after_setup.pop(0))
            elif task.source.kind is SourceKind.POOL and not error:
                update_histories(self.histories, report.value)
                if len(self.config.pool) == 1 and (problem := self.histories.unmatched()):
                    warn_throttled(problem)
        with contextlib.suppress(BlockingIOError):
            wake.recv(4096)

    def _reload(self) -> None:
        self.notifier.reloading()
        try:
            config = self.reload()
            if changed := [name for name in _NEEDS_RESTART if getattr(config, name) != getattr(self.config, name)]:
                raise UsageError(f"{changed[0]} cannot change while the daemon runs", "Restart it.")
            prepared = self._prepare(config)
        except ArchiverError as error:
            log.error("refused the new configuration; the old one stays", cause=str(error))
        else:
            self.scheduler.stop()
            self._start_scheduler(*prepared)
            configure_logging(config.log_level, config.log_format)
            log.info("reloaded the configuration")
        self.notifier.send("READY=1")

    def _listen(self) -> socket.socket | None:
        host, port = self.config.metrics_address, self.config.metrics_port
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            return socket.create_server((host, port), family=family) if port else None
        except OSError as error:
            raise UsageError(f"cannot listen on {host}:{port}: {error}", "Choose another --metrics-port.") from None

    def _keep_serving(self, listener: socket.socket) -> None:
        if self._metrics and self._metrics.poll():
            self._metrics.kill()
            self._metrics = None
        elif self._metrics is None:
            last_turn = self._last_turn
            self._metrics = Worker(
                lambda _: serve_metrics(self.config, listener, lambda: time.monotonic() - last_turn.value)
            )


class Notifier:
    """Sends systemd the service's state. It does nothing when the process was not started by systemd."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watched = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        self._period = int(microseconds) / 4e6 if watched and microseconds.isdecimal() else None
        self._last_ping = float("-inf")

    def send(self, *lines: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, contextlib.suppress(OSError):
                channel.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, self._address)

    def reloading(self) -> None:
        self.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def ping(self) -> None:
        """Feed the watchdog. Only the main loop calls this, so the watchdog trips only when that loop is stuck."""
        if self._period is not None and time.monotonic() - self._last_ping >= self._period:
            self._last_ping = time.monotonic()
            self.send("WATCHDOG=1")
