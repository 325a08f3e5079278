"""A run's spans as a file for a trace viewer."""

from collections import Counter
from collections.abc import Iterable, Iterator

import orjson

from archiver.questions.trace.question import TRACKS, TraceSpan
from archiver.store.query import Json

_MICROSECONDS = 1_000_000


def _event(span: TraceSpan) -> Json:
    return {
        "name": span.name,
        "cat": span.category,
        "pid": TRACKS.index(span.track) + 1,
        "tid": _thread(span),
        "ts": span.start * _MICROSECONDS,
        "dur": (span.end - span.start) * _MICROSECONDS,
        "ph": "X",
        "args": span.details,
    }


def _thread(span: TraceSpan) -> int:
    """Return a lane's thread id. Viewers need thread ids that differ across processes, and from every process id."""
    return 10 * span.lane + TRACKS.index(span.track) + 1


def _events(spans: Iterable[TraceSpan], title: str) -> Iterator[Json]:
    lanes: Counter[str] = Counter()
    for span in spans:
        event = _event(span)
        label = {"pid": event["pid"], "tid": event["tid"], "ph": "M"}
        if not lanes[span.track]:
            yield {"name": "process_name", "cat": "dftracer", **label, "args": {"name": f"{title}: {span.track}"}}
        if span.lane > lanes[span.track]:
            lanes[span.track] = span.lane
            yield {"name": "thread_name", "cat": "dftracer", **label, "args": {"name": f"lane {span.lane}"}}
        yield event


def chrome_lines(spans: Iterable[TraceSpan], title: str) -> Iterator[bytes]:
    """Yield the lines of Chrome's trace-event JSON."""
    yield b'{"traceEvents":['
    for number, event in enumerate(_events(spans, title)):
        if event["ph"] == "M":
            del event["cat"]
        yield (b",\n" if number else b"\n") + orjson.dumps(event)
    yield b"\n]}\n"


def pfw_lines(spans: Iterable[TraceSpan], title: str) -> Iterator[bytes]:
    """Yield DFTracer's lines: no commas between events, events numbered per process, and hosts named by a hash."""
    numbers: Counter[int] = Counter()
    hosts: dict[str, str] = {}
    host = "unknown"

    def line(event: Json) -> bytes:
        numbers[event["pid"]] += 1
        return orjson.dumps({"id": numbers[event["pid"]], **event}, option=orjson.OPT_APPEND_NEWLINE)

    yield b"[\n"
    for event in _events(spans, title):
        if event["ph"] == "X":
            if event["cat"] != "transfer":  # a transfer follows its run, and has the run's host
                host = event["args"].get("host", "unknown")
            if host not in hosts:
                hosts[host] = f"{len(hosts) + 1:016x}"
                record = {"name": "HH", "cat": "dftracer", "pid": event["pid"], "tid": event["tid"], "ph": "M"}
                yield line({**record, "args": {"hhash": hosts[host], "name": host, "value": hosts[host]}})
            event["args"] = {"hhash": hosts[host], **event["args"]}
        yield line(event)
    yield b"]\n"
