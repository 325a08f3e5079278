"""Finds the errors in the text of a shadow log."""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from archiver.core.logs import warn_throttled
from archiver.core.times import DAY
from archiver.records.error_classes import ErrorClassifier
from archiver.records.fields import EARLIEST_DATE

_CLOCK = r"\d\d:\d\d:\d\d(?:\.\d{1,6})?"
_TIME = (
    rf"\d\d?/\d\d?(?:/\d\d(?:\d\d)?)? {_CLOCK}"
    rf"|\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
    r"|\(?\d{10}(?:\.\d{1,6})?\)?"
)
_JOB = r"\((?:(?P<cluster>\d{1,10})\.(?P<proc>\d{1,10})|\?\.\?)\) \((?P<pid>[\d>]{1,24})\): ?"
# A message starts with a time in a known form, or with any other time before a job's tag.
_HEADER = re.compile(
    rf"^(?:(?P<time>{_TIME}) |(?=[^\n(]{{0,64}}(?:\([\w:|]{{1,60}}\) ){{0,5}}\([\d?]+\.[\d?]+\) \()[^\n(]*)"
    rf"(?:\((?:[a-z]+:\w+|D_[\w:|]+)\) ){{0,5}}(?:{_JOB})?".encode(),
    re.MULTILINE,
)
_HOLD = re.compile(r"going into Hold state \(code (\d{1,9}),(-?\d{1,9})\)")
_SLOT = re.compile(
    r"(?:Error from|Request to run on|evicted from|execution point) ((?:[\w.-]{1,100}@){0,3}[\w.-]{1,255})"
)
_MESSAGE_BYTES = 8192
_SHADOW_CACHE_SIZE = 50_000


class ShadowLogEntry(NamedTuple):
    identity: tuple[int, bytes]  # the offset and header, which a replay or a rotation leaves the same
    at: int
    job: tuple[int, int] | None
    slot: str | None
    error_class: str
    message: str
    code: int | None = None
    subcode: int | None = None


def last_message_start(text: bytes) -> int:
    """Return the offset of the last message, or 0 if there is at most one."""
    end = len(text)
    while (end := text.rfind(b"\n", 0, end)) >= 0:
        if _HEADER.match(text, end + 1):
            return end + 1
    return 0


class ShadowReader:
    def __init__(self, classifier: ErrorClassifier) -> None:
        self._classifier = classifier
        self._slots: dict[tuple[bytes, ...], str] = {}  # where each shadow's job was last said to run

    def errors(self, text: bytes, offset: int, modified: int) -> Iterator[ShadowLogEntry]:
        """Yield the errors in `text`, which starts at `offset` of a file that was last written at `modified`."""
        headers = list(_HEADER.finditer(text))
        starts = [header.start() for header in headers]
        if text and starts[:1] != [0]:  # the rest of a message, or a log of an unknown form
            yield from self._error(None, text[: starts[0] if starts else None], offset, modified)
        for header, end in zip(headers, [*starts[1:], len(text)], strict=False):
            yield from self._error(header, text[header.end() : end], offset + header.start(), modified)

    def _error(
        self, header: re.Match[bytes] | None, body: bytes, offset: int, modified: int
    ) -> Iterator[ShadowLogEntry]:
        message = body[:_MESSAGE_BYTES].decode(errors="replace").strip()
        job = (int(header["cluster"]), int(header["proc"])) if header and header["cluster"] else None
        slot = match[1].rstrip(".") if (match := _SLOT.search(message)) else None
        if header and job:
            shadow = header.group("cluster", "proc", "pid")
            if slot:
                if len(self._slots) > _SHADOW_CACHE_SIZE:
                    self._slots.clear()
                self._slots[shadow] = slot
            slot = self._slots.get(shadow)
        code, subcode = map(int, hold.groups()) if (hold := _HOLD.search(message)) else (None, None)
        error_class = self._classifier.classify(message, code, subcode)
        if error_class or hold or message.startswith('ERROR "'):
            at = _time_of(header["time"].decode() if header and header["time"] else "", modified)
            identity = (offset, header[0] if header else body[:64])
            yield ShadowLogEntry(identity, at, job, slot, error_class or "other", message, code, subcode)


def _time_of(text: str, modified: int) -> int:
    try:
        at = _parse_time(text, modified)
    except (ValueError, OverflowError):
        at = 0
    if EARLIEST_DATE <= at <= modified + DAY:
        return at
    warn_throttled("cannot read a shadow log line's time; the file's own is used", remedy="Unset DEBUG_TIME_FORMAT.")
    return modified


def _parse_time(text: str, modified: int) -> int:
    """Parse a log line's time. A time with no zone is read in this machine's zone."""
    if "-" in text:
        return int(datetime.fromisoformat(text).timestamp())
    if "/" not in text:
        return int(float(text.strip("()")))
    date, clock = text.partition(".")[0].split()
    if date.count("/") == 2:
        year = "%Y" if len(date.rpartition("/")[2]) == 4 else "%y"
        return int(time.mktime(time.strptime(f"{date} {clock}", f"%m/%d/{year} %H:%M:%S")))
    this_year = time.localtime(modified).tm_year
    at = _parse_time(f"{date}/{this_year} {clock}", modified)
    return at if at <= modified + DAY else _parse_time(f"{date}/{this_year - 1} {clock}", modified)
