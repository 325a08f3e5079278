"""Reads an epoch history's record of file transfers: a few of the job's attributes, and a list of one ad per file."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from archiver.classad.formats.long_format import parse_long
from archiver.classad.formats.result_lists import (
    BLOCK_CHARACTERS,
    LIST_START,
    ResultList,
    record_list,
    result_spans,
    unpacked,
    whole_list,
)
from archiver.classad.formats.structured import parse_json_ad, parse_xml_ad
from archiver.classad.model import Ad, AdKind, Format, RawAd, RecordPart
from archiver.classad.secrets import without_url_secrets
from archiver.classad.values import UnparsableError, parse_new, parse_old

_BANNER_VALUE = re.compile(r' (ClusterId|ProcId|RunInstanceId|Owner)=(?:(-?[0-9]{1,10})|"([^"?]+)")')
_ONLY_OF_JOBS = re.compile(r'(?<!\\")\bEnteredCurrentStatus(?: = |"[:>])', re.IGNORECASE)
_FILES_IN_DIGEST = 20
LIST_TOO_LONG = "listtoolongtosend"  # the reader marks a record that came without its list
# A shadow that only moves common files has this ProcId, minus that of the job which prompted the transfer.
_FIRST_COMMON_PROC = -1000


class FileResults(NamedTuple):
    """The plugins' results in a record or in one of its parts. A result is a dict by lower-case name."""

    direction: str
    files: list[dict[str, Any]]  # without secrets
    repeated: int  # downloads that an output record lists again, as it does after a failed input
    part: RecordPart  # a short record is its own only part


NO_FILES = FileResults("", [], 0, RecordPart("", 0, 0, 0, None))


def with_transfer_role(raw: RawAd) -> RawAd:
    """Recognise a record of transfers in saved output, which has no banners. A user can give a job such a list too."""
    if raw.role is not AdKind.UNKNOWN or "PluginResultList" not in raw.text or not LIST_START.search(raw.text):
        return raw
    return raw if _ONLY_OF_JOBS.search(raw.text) else raw._replace(role=AdKind.TRANSFER)


def in_parts(ads: Iterable[RawAd]) -> Iterator[RawAd]:
    """Yield the ads, but a long record of transfers as parts of a few hundred files, which any batch has room for."""
    for raw in ads:
        is_long = not raw.part and (raw.packed or len(raw.text) > BLOCK_CHARACTERS)
        if is_long and with_transfer_role(raw).role is AdKind.TRANSFER and (listed := record_list(raw)):
            yield from _parts(raw._replace(role=AdKind.TRANSFER, neighbours=()), listed)
        else:
            yield raw._replace(packed=None) if raw.packed else raw


def _parts(raw: RawAd, listed: ResultList) -> Iterator[RawAd]:
    """Yield a record for each block of results. The files are counted first, since a file's id has its position."""
    packed, lost = whole_list(raw, listed), 0
    first_files: list[dict[str, Any]] = []
    counts = []
    for block in unpacked(packed):
        files, _, unreadable = _read_results(block, result_spans(block, raw.form)[0], raw.form, listed.direction)
        first_files += map(_without_secrets, files[: _FILES_IN_DIGEST - len(first_files)])
        counts.append(len(files))
        lost += unreadable
    record = _only_part(raw, listed, first_files, lost + packed.left_out)._replace(files_in_record=sum(counts))
    emptied = _emptied(raw, listed)
    before, after = emptied.text[: listed.start], emptied.text[listed.start :]
    blocks = unpacked(packed) if counts else [""]
    for number, (block, files_before) in enumerate(zip(blocks, accumulate(counts, initial=0), strict=False)):
        part = record._replace(number=number, files_before=files_before, lost=None if number else record.lost)
        yield emptied._replace(text=before + block + after, part=part)


def without_results(raw: RawAd) -> RawAd:
    """Return the record with its list emptied."""
    return _emptied(raw, listed) if (listed := record_list(raw)) else raw


def _emptied(raw: RawAd, listed: ResultList) -> RawAd:
    text = raw.text[: listed.start] + ("" if listed.is_closed else "}") + raw.text[listed.end :]
    return raw._replace(text=text, packed=None)


def take_results(raw: RawAd) -> tuple[RawAd, FileResults]:
    """Return a record that has passed `in_parts` with its list emptied, and the list's results."""
    if not (listed := record_list(raw)):
        return raw, NO_FILES
    files, repeated, unreadable = _read_results(raw.text, listed.spans, raw.form, listed.direction)
    files = list(map(_without_secrets, files))
    part = raw.part or _only_part(raw, listed, files, unreadable)
    return _emptied(raw, listed), FileResults(listed.direction, files, repeated, part)


def _only_part(raw: RawAd, listed: ResultList, files: list[dict[str, Any]], lost: int) -> RecordPart:
    is_damaged = lost or raw.shrunk or not listed.is_closed
    return RecordPart(_digest(files), 0, 0, len(files), lost if is_damaged else None)


def _read_results(
    text: str, spans: list[tuple[int, int]], form: Format, direction: str
) -> tuple[list[dict[str, Any]], int, int]:
    """Return the files, the number of repeated downloads, and the number of results that cannot be read."""
    parsed = (_parse_result(text[start:end], form) for start, end in spans)
    readable = [result for result in parsed if result is not None]
    is_upload = direction in ("output", "checkpoint")
    files = [result for result in readable if not (is_upload and result.get("transfertype") == "download")]
    return files, len(readable) - len(files), len(spans) - len(readable)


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
    return {name.lower(): value for name, value in result.items()} if type(result) is dict else None


def _without_secrets(result: dict[str, Any]) -> dict[str, Any]:
    return without_url_secrets(result, result.get("transferurl"))


def add_job_attributes(ad: Ad, raw: RawAd) -> None:
    """Add the job's attributes from the banner or the schedd. Before HTCondor 25, the record names no owner."""
    known = {name.lower(): text or int(number) for name, number, text in _BANNER_VALUE.findall(raw.banner)}
    if type(run := known.pop("runinstanceid", None)) is int:
        known["numshadowstarts"] = run + 1
    known |= parse_long(raw.job).values if raw.job else {}
    for name, value in known.items():
        ad.put(name, value)
    use_prompting_job(ad)


def use_prompting_job(ad: Ad) -> None:
    """Give a record of common files the `ProcId` of the job that prompted the transfer."""
    if type(proc := ad.values.get("procid")) is int and proc <= _FIRST_COMMON_PROC:
        ad.values["procid"] = _FIRST_COMMON_PROC - proc


def record_id(ad: Ad, results: FileResults) -> str:
    """Return an id that is the same from every source, or "" if the record lacks its job's id or its time."""
    cluster, proc, written = (ad.values.get(name) for name in ("clusterid", "procid", "epochwritedate"))
    if not all(type(number) is int and 0 <= number < 2**32 for number in (cluster, proc, written)):
        return ""
    return f"{cluster}.{proc}#{results.direction}#{written}#{results.part.digest}"


def _digest(files: list[dict[str, Any]]) -> str:
    """Return a digest that tells two schedds' records apart, since a record does not name its schedd.

    The digest covers no letters, because letters would let someone guess the name behind a pseudonym.
    """
    figures = [sorted(_figures(result)) for result in files[:_FILES_IN_DIGEST]]
    return hashlib.sha256(repr(figures).encode()).hexdigest()[:16]


def _figures(result: dict[str, Any]) -> Iterator[str]:
    for name, value in result.items():
        if type(value) in (int, float, bool):
            yield f"{name}={value:.6f}"
        elif name == "transferurl" and type(value) is str:
            yield re.sub("[^0-9/]", "x", value)
