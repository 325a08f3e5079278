"""The daemon's main loop. It only supervises: everything that can block runs in a worker."""

import contextlib
import signal
import socket
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import RawValue

from archiver.config import Config
from archiver.errors import ArchiverError, UsageError
from archiver.logs import configure_logging, log, warn_sparingly
from archiver.pipeline import Pipeline
from archiver.service.discovery import POOL, Roster, discovery_task
from archiver.service.notify import Notifier
from archiver.service.passes import Summary, note_pool, open_pipeline, run_once
from archiver.service.retrying import forget_settled_letters
from archiver.service.scheduler import Scheduler
from archiver.service.snapshots import HEALTH_TASK, snapshot_tasks
from archiver.service.source_tasks import SETUP, history_task, per_job_task, retention_task, setup_task
from archiver.service.tasks import Lane, Task
from archiver.state import State
from archiver.store.connection import FOREVER
from archiver.store.searches import refresh
from archiver.workers import Worker

_NEEDS_RESTART = ("state_dir", "metrics_port", "metrics_address")


def _source_tasks(config: Config, *, once: bool) -> list[Task]:
    tasks = [discovery_task(config, pool) for pool in config.pool]
    tasks += [per_job_task(config, directory, once=once) for directory in config.per_job_dir]
    tasks += snapshot_tasks(config, once=once)
    if not tasks:
        raise UsageError("there is nothing to archive", "Name a source with --pool HOST:PORT or --per-job-dir DIR.")
    return [*tasks, retention_task(config)]


def _claim(state: State) -> None:
    state.database.lock()
    state.database.check_writable()


def run_one_pass(config: Config) -> Summary:
    tasks = _source_tasks(config, once=True)
    pipeline = open_pipeline(config)
    _claim(pipeline.state)
    setup_task(config).run(pipeline, Lane.FREE)
    make_task = partial(history_task, config)
    summary = run_once(pipeline, [task for task in tasks if task.name != HEALTH_TASK], make_task)
    if not summary.server_failed:
        forget_settled_letters(pipeline)
        # Last, so that it reports on this pass.
        summary.failures += run_once(pipeline, [task for task in tasks if task.name == HEALTH_TASK], make_task).failures
        refresh(pipeline.connection)
    return summary


class Daemon:
    def __init__(self, config: Config, reload: Callable[[], Config]) -> None:
        self.reload = reload
        self.notifier = Notifier()
        self._signals: set[int] = set()
        self._last_turn = RawValue("d", time.monotonic())
        self._metrics: Worker | None = None
        self._adopt(*self._prepare(config))

    @staticmethod
    def _prepare(config: Config) -> tuple[Pipeline, list[Task]]:
        tasks = _source_tasks(config, once=False)
        return open_pipeline(config, patience=FOREVER), tasks

    def _adopt(self, pipeline: Pipeline, tasks: list[Task]) -> None:
        self.config = pipeline.config
        self.scheduler = Scheduler(pipeline, once=False)
        self.roster = Roster(self.config, self.scheduler, partial(history_task, self.config))
        # A document that came before the templates would give its index the wrong mapping.
        self.scheduler.add(setup_task(self.config))
        self._after_setup = tasks

    def run(self) -> None:
        _claim(State(self.config.state_dir))
        listener = self._listen()
        wake, alarm = socket.socketpair()
        wake.setblocking(False)
        alarm.setblocking(False)
        signal.set_wakeup_fd(alarm.fileno())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, _frame: self._signals.add(number))
        log.info("started", url=self.config.shown_url, state_dir=str(self.config.state_dir))
        self.notifier.send("READY=1")
        try:
            while self._signals <= {signal.SIGHUP}:
                if self._signals:
                    self._signals.discard(signal.SIGHUP)
                    self._reload()
                self._turn(wake, listener)
        finally:
            self.notifier.send("STOPPING=1")
            self.scheduler.stop()
            if self._metrics:
                self._metrics.kill()
        log.info("stopped")

    def _turn(self, wake: socket.socket, listener: socket.socket | None) -> None:
        self._last_turn.value = time.monotonic()
        self.notifier.ping()
        if listener:
            self._keep_serving(listener)
        for task, (report, error) in self.scheduler.turn([wake]):
            if task.name == SETUP and not error:
                while self._after_setup:
                    self.scheduler.add(self._after_setup.pop(0))
            elif task.name.startswith(POOL) and not error:
                note_pool(self.roster, report.value)
                if len(self.config.pool) == 1 and (problem := self.roster.unmatched()):
                    warn_sparingly(problem)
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
            self._adopt(*prepared)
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
        from archiver.service.metrics import serve_metrics

        if self._metrics and self._metrics.poll():
            self._metrics.kill()
            self._metrics = None
        elif self._metrics is None:
            last_turn = self._last_turn
            self._metrics = Worker(
                lambda _: serve_metrics(self.config, listener, lambda: time.monotonic() - last_turn.value)
            )
