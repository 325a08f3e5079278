"""Serves the Prometheus metrics and the health check.

The figures are read from the state, so that the figures survive restarts and a scrape asks no server.
"""

import contextlib
import socket
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from typing import Any

import orjson
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from archiver.config import Config
from archiver.core.errors import ArchiverError
from archiver.questions.problems.gauges import GAUGES
from archiver.state import State, keys
from archiver.state.state import SourceStatus

STUCK_AFTER = 60  # seconds without a step of the main loop
_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
# A value of None is unknown, and gets no sample.
_SOURCE_GAUGES: dict[str, tuple[str, Callable[[SourceStatus], float | None]]] = {
    "lag_seconds": (
        "Time since the archive last had all that the source held.",
        lambda status: status.lag(time.time()),
    ),
    "last_success_timestamp_seconds": ("When this source was last fully archived.", lambda source: source.last_success),
    "newest_record_timestamp_seconds": ("Time of the newest archived record.", lambda source: source.newest_record),
    "source_failing": ("1 if the source's last turn failed.", lambda source: source.error is not None),
    "backlog_records": ("Records known to be waiting at the source.", lambda source: source.backlog),
    "gaps": ("Open gaps in the source's history.", lambda source: source.gaps),
    "dead_letters": ("Dead letters that are waiting for an operator.", lambda source: source.dead_letters),
    "parked_records": ("Records on disk that wait for an index or a hook.", lambda source: source.parked),
    "source_warnings": ("Warnings from the source's last turn.", lambda source: len(source.warnings)),
}


class _StateCollector(Collector):
    def __init__(self, config: Config, loop_age: Callable[[], float]) -> None:
        self.state = State(config.state_dir)
        self.loop_age = loop_age
        self.parked_limit = config.server.parked_limit_mb * 2**20
        self.about = {"version": version("condor-archiver"), "shard": config.shard, "index_prefix": config.index_prefix}

    def _sources(self) -> list[SourceStatus] | None:
        try:
            return self.state.sources()
        except ArchiverError:
            return None

    def collect(self) -> Iterator[Metric]:
        sources = self._sources()
        yield InfoMetricFamily("condor_archiver", "The release, and which archiver this is.", self.about)
        for name, meaning, figure in (
            ("main_loop_age_seconds", "Time since the last step of the main loop.", self.loop_age()),
            ("state_readable", "1 if the state can be read.", sources is not None),
            ("parked_bytes", "Size of the parked records on disk.", self.state.parked.size),
            ("parked_limit_bytes", "Size at which parking stops.", self.parked_limit),
        ):
            yield GaugeMetricFamily(f"condor_archiver_{name}", meaning, figure)
        records = CounterMetricFamily(
            "condor_archiver_records", "Records read, by what became of them.", labels=["source", "outcome"]
        )
        for source in sources or ():
            for outcome, total in source.counts.items():
                records.add_metric([source.name, outcome], total)
        yield records
        for name, (meaning, value_of) in _SOURCE_GAUGES.items():
            gauge = GaugeMetricFamily(f"condor_archiver_{name}", meaning, labels=["source"])
            for source in sources or ():
                if (value := value_of(source)) is not None:
                    gauge.add_metric([source.name], value)
            yield gauge
        with contextlib.suppress(ArchiverError):  # `state_readable` reports the error
            yield from self._pool_gauges()

    def _pool_gauges(self) -> Iterator[Metric]:
        families = {name: GaugeMetricFamily(f"condor_pool_{name}", meaning) for name, meaning in GAUGES.items()}
        for name, labels, value, expires in self.state.get(keys.pool_gauges()) or ():
            if (family := families.get(name)) and time.time() < expires:
                family.add_sample(family.name, labels, value)
        yield from families.values()

    def health(self) -> dict[str, Any]:
        """Report the daemon's health. A dead server or schedd does not count, since a restart would not help."""
        sources, age = self._sources(), self.loop_age()
        return {
            "status": "stuck" if age > STUCK_AFTER else "state_unreadable" if sources is None else "ok",
            "main_loop_age_seconds": round(age, 3),
            "failing_sources": [source.name for source in sources or () if source.error],
        }


def serve_metrics(config: Config, listener: socket.socket, loop_age: Callable[[], float]) -> None:
    """Serve for ever on a bound socket. `loop_age` gives the seconds since the main loop last made a step."""
    collector = _StateCollector(config, loop_age)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with contextlib.suppress(OSError):  # a client that goes away is not worth a traceback
                super().handle()

        def do_GET(self) -> None:
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._answer(HTTPStatus.OK, _TEXT_FORMAT, generate_latest(collector))
                case "/health":
                    health = collector.health()
                    status = HTTPStatus.OK if health["status"] == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
                    self._answer(status, "application/json", orjson.dumps(health) + b"\n")
                case _:
                    self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"Ask for /metrics or /health.\n")

        do_HEAD = do_GET

        def _answer(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            pass

    server = ThreadingHTTPServer(listener.getsockname()[:2], Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    server.server_activate()
    server.serve_forever()
