"""Reads an epoch history's record of file transfers: a few of the job's attributes, and a list of one ad per file."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from archiver.classad.expressions import OPEN_STRING
from archiver.classad.formats.long_format import parse_long
from archiver.classad.formats.structured import parse_json_ad, parse_xml_ad
from archiver.classad.model import TRANSFER_TYPES, Ad, AdKind, Format, RawAd
from archiver.classad.secrets import without_url_secrets
from archiver.classad.values import UnparsableError, parse_new, parse_old

_LIST_START = re.compile(
    rf"({'|'.join(TRANSFER_TYPES)})PluginResultList(?:\s*+=\s*+\{{|\"\s*+:\s*+\[|\">\s*+<l>)", re.IGNORECASE
)
# In a list: what opens an ad, what closes one, what opens a list and what closes one. A line that starts with an
# attribute is past the end of a list that was cut short.
_BRACKETS = r"(\[)|(\])|(\{)|(\})"
_OLD_STRING = r'"(?:[^"\\\n]++|\\"?|\n(?!\w++ = ))*+"?'  # the long form does not escape a line feed
_MARKS = {
    Format.LONG: re.compile(rf"{_OLD_STRING}|{_BRACKETS}|(\n)(?=\w++ = )"),
    Format.NEW: re.compile(f"{OPEN_STRING}|{_BRACKETS}"),
    Format.JSON: re.compile(rf"{OPEN_STRING}|(\{{)|(\}})|(\[)|(\])"),
    Format.XML: re.compile(r"(<c>)|(</c>)|(<l>)|(</l>)"),
}
_AD_OPENS, _AD_CLOSES, _LIST_OPENS, _LIST_CLOSES, _NEXT_LINE = range(1, 6)
_BANNER_VALUE = re.compile(r' (ClusterId|ProcId|RunInstanceId|Owner)=(?:([0-9]{1,10})|"([^"?]+)")')
_ONLY_OF_JOBS = re.compile(r'(?<!\\")\bEnteredCurrentStatus(?: = |"[:>])', re.IGNORECASE)
_MAX_LISTS_TRIED = 5  # each try may read the rest of the record
_FILES_IN_DIGEST = 20  # this many files remain even in a record that was cut down for its size


class FileResults(NamedTuple):
    """The plugins' results in a record. Each result is a dict by lower-case name, and holds no secret."""

    direction: str
    files: list[dict[str, Any]]
    repeated: int  # downloads that an output record lists again, as it does after a failed input
    is_whole: bool  # every result could be read


def with_transfer_role(raw: RawAd) -> RawAd:
    """Recognise a record of transfers in saved output, which has no banners. A user can give a job such a list too."""
    if raw.role is not AdKind.UNKNOWN or "PluginResultList" not in raw.text or not _LIST_START.search(raw.text):
        return raw
    return raw if _ONLY_OF_JOBS.search(raw.text) else raw._replace(role=AdKind.TRANSFER)


def take_results(raw: RawAd) -> tuple[RawAd, FileResults]:
    """Return the record with its list emptied, and the list's results. Parsing each singly allows a long list."""
    starts = list(_LIST_START.finditer(raw.text))
    if not starts:
        return raw, FileResults("", [], 0, is_whole=True)
    # The last list counts, since earlier lists are a torn record's. A match inside a list is part of
    # a file's name or message.
    start, spans, end, is_closed = starts[0], *_ads_in_list(raw, starts[0].end())
    for later in starts[1:][-_MAX_LISTS_TRIED:]:
        if later.start() >= end or not is_closed:
            start, (spans, end, is_closed) = later, _ads_in_list(raw, later.end())
    direction = start[1].lower()
    parsed = [_parse_result(raw.text[first:last], raw.form) for first, last in spans]
    readable = [result for result in parsed if result is not None]
    is_upload = direction in ("output", "checkpoint")
    files = [result for result in readable if not (is_upload and result.get("transfertype") == "download")]
    rest = raw.text[: start.end()] + ("" if is_closed else "}") + raw.text[end:]
    is_whole = is_closed and len(readable) == len(parsed)
    return raw._replace(text=rest), FileResults(direction, files, len(readable) - len(files), is_whole)


def _ads_in_list(raw: RawAd, position: int) -> tuple[list[tuple[int, int]], int, bool]:
    """Return where each ad of a list is, where the list ends, and whether it is closed there."""
    spans: list[tuple[int, int]] = []
    depth, start = 0, position
    for mark in _MARKS[raw.form].finditer(raw.text, position):
        if mark.lastindex == _NEXT_LINE or (mark.lastindex == _LIST_CLOSES and not depth):
            return spans, mark.start(), mark.lastindex == _LIST_CLOSES
        if mark.lastindex in (_AD_OPENS, _LIST_OPENS):
            start, depth = start if depth else mark.start(), depth + 1
        elif mark.lastindex:
            depth -= 1
            if not depth:
                spans.append((start, mark.end()))
    return spans, len(raw.text), False


def _parse_result(text: str, form: Format) -> dict[str, Any] | None:
    try:
        if form is Format.JSON:
            result = parse_json_ad(f'{{"x": {text}}}').values.get("x")
        elif form is Format.XML:
            result = parse_xml_ad(f'<c><a n="x">{text}</a></c>').values.get("x")
        else:
            result = parse_old(text.replace("\n", " ")) if form is Format.LONG else parse_new(text)
    except UnparsableError:
        return None
    if type(result) is not dict:
        return None
    lowered = {name.lower(): value for name, value in result.items()}
    cleaned: dict[str, Any] = without_url_secrets(lowered, lowered.get("transferurl"))
    return cleaned


def add_job_attributes(ad: Ad, raw: RawAd) -> None:
    """Add the job's attributes from the banner or the schedd. Before HTCondor 25, the record names no owner."""
    known = {name.lower(): text or int(number) for name, number, text in _BANNER_VALUE.findall(raw.banner)}
    if type(run := known.pop("runinstanceid", None)) is int:
        known["numshadowstarts"] = run + 1
    known |= parse_long(raw.job).values if raw.job else {}
    for name, value in known.items():
        ad.put(name, value)


def record_id(ad: Ad, results: FileResults) -> str:
    """Return an id that is the same from every source, or "" if the record lacks its job's id or its time.

    A record does not name its schedd, so a digest tells two schedds' records apart. The digest covers no letters,
    because letters would let someone guess the name behind a pseudonym.
    """
    cluster, proc, written = (ad.values.get(name) for name in ("clusterid", "procid", "epochwritedate"))
    if not all(type(number) is int and 0 <= number < 2**32 for number in (cluster, proc, written)):
        return ""
    figures = [sorted(_figures(result)) for result in results.files[:_FILES_IN_DIGEST]]
    return f"{cluster}.{proc}#{results.direction}#{written}#{hashlib.sha256(repr(figures).encode()).hexdigest()[:16]}"


def _figures(result: dict[str, Any]) -> Iterator[str]:
    for name, value in result.items():
        if type(value) in (int, float, bool):
            yield f"{name}={value:.6f}"
        elif name == "transferurl" and type(value) is str:
            yield re.sub("[^0-9/]", "x", value)
