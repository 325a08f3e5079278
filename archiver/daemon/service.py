"""`run`: the list of tasks, and the daemon, which adds signals, reloading, metrics and systemd to the loop.

The daemon's main process only supervises: everything that can block runs in a worker.
"""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable
from itertools import chain
from multiprocessing import RawValue

from archiver.config import Config
from archiver.core.errors import ArchiverError, StoreError, UsageError
from archiver.core.logs import configure_logging, log
from archiver.core.workers import Worker
from archiver.daemon.loop import Loop, Summary
from archiver.daemon.metrics import serve_metrics
from archiver.daemon.notices import RECEIVERS, receivers_of
from archiver.daemon.problem_tasks import problem_stages
from archiver.daemon.sampling_tasks import POOL_SAMPLES, health_task, samples_pools, snapshot_tasks
from archiver.daemon.scheduler import Stage
from archiver.daemon.source_tasks import discovery_task, per_job_task
from archiver.daemon.upkeep_tasks import closing_stages, migration_task, retention_task, templates_task
from archiver.ingest.pipeline import open_pipeline
from archiver.records.kinds import HISTORY_KINDS
from archiver.state import State
from archiver.state.files import lock
from archiver.state.source_id import SourceKind
from archiver.store.indices import refresh
from archiver.store.transport import FOREVER

_NEEDS_RESTART = ("state_dir", "metrics_port", "metrics_address")


def _stages(config: Config, *, once: bool, force: bool) -> list[Stage]:
    """List the tasks of the daemon and of `run --once`."""
    sources = [discovery_task(config, pool, tracked=True) for pool in config.pool]
    sources += [per_job_task(config, directory, once=once) for directory in config.per_job_dir]
    sources += snapshot_tasks(config, once=once)
    if not sources:
        raise UsageError("there is nothing to archive", "Name a source with --pool HOST:PORT or --per-job-dir DIR.")
    setup, problems = [templates_task(config, force=force)], problem_stages(config, once=once)
    work = [
        [*sources, retention_task(config, once=once), migration_task(config, once=once)],
        *closing_stages(config, once=once, from_cron=once),
        [health_task(config, once=once)],  # it reports on the other tasks
    ]
    # The daemon must be able to tell that the server is away, and the templates wait for the server.
    return [setup, *work, *problems] if once else [[*setup, *chain(*problems)], *work]


def _forget_dropped_sources(config: Config, state: State) -> None:
    """Stop reporting on the sources that the configuration has dropped, which would seem to fall behind."""
    for source in (status.source for status in state.sources()):
        if source.kind.names_schedd and source.kind is not SourceKind.SHADOW_LOG:
            is_read = config.pool and config.in_shard(source.name) and config.wants_schedd(source.name)
            is_kept = is_read and config.history.is_on(HISTORY_KINDS[source.kind.records].setting)
        elif source.kind is SourceKind.ARCHIVE:
            is_kept = source.name not in RECEIVERS.keys() - receivers_of(config)
        elif source == POOL_SAMPLES:
            is_kept = samples_pools(config)
        else:
            named = {SourceKind.POOL: config.pool, SourceKind.PER_JOB: list(map(str, config.per_job_dir))}
            is_kept = source.name in named.get(source.kind, [source.name])
        if not is_kept:
            state.forget_source(str(source))


def _lock_state(config: Config) -> None:
    lock(config.state_dir)
    state = State(config.state_dir, owns=True)
    state.database.check()
    state.database.check_writable()
    state.gaps.save_copy()


def run_once(config: Config, *, force: bool = False) -> Summary:
    stages = _stages(config, once=True, force=force)
    _lock_state(config)
    pipeline = open_pipeline(config, owns_state=True)
    summary = Summary()
    try:
        Loop(pipeline, stages, once=True, summary=summary).run_to_end()
    except StoreError:
        summary.server_failed = True
        raise
    finally:
        if summary.server_failed and receivers_of(config):  # the run has stopped short of telling them so
            Loop(pipeline, problem_stages(config, once=True), once=True).run_to_end()
    if not summary.server_failed:
        refresh(pipeline.client)
    return summary


class Service:
    def __init__(self, config: Config, reload: Callable[[], Config], *, force: bool = False) -> None:
        self.reload, self._force = reload, force
        self.notifier = _Notifier()
        self._signals: set[int] = set()
        self._last_step = RawValue("d", time.monotonic())
        self._metrics: Worker | None = None
        stages = _stages(config, once=False, force=force)  # raises any usage error before anything is created
        _lock_state(config)
        self.loop = self._open_loop(config, stages)

    @property
    def config(self) -> Config:
        return self.loop.config

    @staticmethod
    def _open_loop(config: Config, stages: list[Stage]) -> Loop:
        pipeline = open_pipeline(config, retry_timeout=FOREVER, owns_state=True)
        _forget_dropped_sources(config, pipeline.state)
        return Loop(pipeline, stages, once=False)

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
                self._last_step.value = time.monotonic()
                self.notifier.ping()
                if listener:
                    self._keep_serving(listener)
                self.loop.step([wake])
                with contextlib.suppress(BlockingIOError):
                    wake.recv(4096)
        finally:
            self.notifier.send("STOPPING=1")
            self.loop.scheduler.stop()
            if self._metrics:
                self._metrics.kill()
        log.info("stopped")

    def _reload(self) -> None:
        self.notifier.send("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = self.reload()
            if changed := [name for name in _NEEDS_RESTART if getattr(config, name) != getattr(self.config, name)]:
                raise UsageError(f"{changed[0]} cannot change while the daemon runs", "Restart it.")
            loop = self._open_loop(config, _stages(config, once=False, force=self._force))
        except ArchiverError as error:
            log.error("refused the new configuration; the old one stays", cause=str(error))
        else:
            self.loop.scheduler.stop()
            self.loop = loop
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
            self._metrics = Worker(
                lambda _: serve_metrics(self.config, listener, lambda: time.monotonic() - self._last_step.value)
            )


class _Notifier:
    """Sends systemd the service's state. Nothing is sent if systemd did not start the process."""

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

    def ping(self) -> None:
        """Feed the watchdog. Only the main loop calls this, so the watchdog trips only when that loop is stuck."""
        if self._period is not None and time.monotonic() - self._last_ping >= self._period:
            self._last_ping = time.monotonic()
            self.send("WATCHDOG=1")
