"""Logs on standard error: readable on a terminal, JSON lines otherwise."""

import logging
import sys
from collections import Counter
from collections.abc import Callable

import structlog
from structlog.typing import EventDict, WrappedLogger

from archiver.core.redaction import redact
from archiver.core.text import printable, without_login

Progress = Callable[[int, int | None], None]  # takes the amount done, and the total if known

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()
_occurrences: Counter[str] = Counter()


def _make_safe(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
    for key, value in event.items():
        if isinstance(value, str):
            event[key] = redact(value) if key == "exception" else printable(redact(without_login(value)))
    return event


def configure_logging(level: str = "info", form: str = "auto") -> None:
    readable = sys.stderr.isatty() if form == "auto" else form == "text"
    renderer = (
        structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), sort_keys=False, exception_formatter=structlog.dev.plain_traceback
        )
        if readable
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="%H:%M:%S" if readable else "iso", utc=not readable),
            structlog.processors.format_exc_info,
            _make_safe,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level.upper()),
        # Looked up for each line, because a progress bar swaps the stream.
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # urllib3 logs tracebacks for failures that we report


def reset_throttling() -> None:
    """Have `warn_throttled` take each fault for a new one."""
    _occurrences.clear()


def warn_throttled(event: str, *, fault: str = "", **fields: object) -> None:
    """Log the first three times that a fault occurs, then the 10th, the 100th and so on."""
    _occurrences[event + fault] += 1
    count = _occurrences[event + fault]
    if count <= 3:
        log.warning(event, **fields)
    elif str(count).rstrip("0") == "1":  # a power of ten
        log.warning(event, **fields, occurrences=count)
