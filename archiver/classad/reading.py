"""Parses an ad's text into values that are within the limits and hold no secrets, and tells what the ad is."""

import re

from archiver.classad import limits
from archiver.classad.formats.framing import paragraphs
from archiver.classad.formats.long_format import parse_line_by_line, parse_long
from archiver.classad.formats.structured import parse_json_ad, parse_new_ad, parse_xml_ad
from archiver.classad.model import Ad, AdKind, Format, RawAd
from archiver.classad.secrets import remove_secrets
from archiver.condor.codes import IN_QUEUE

_PARSERS = {Format.LONG: parse_long, Format.NEW: parse_new_ad, Format.JSON: parse_json_ad, Format.XML: parse_xml_ad}
_JOB_ID_LINE = re.compile(r"^[ \t]*globaljobid[ \t]*=(.*)", re.IGNORECASE | re.MULTILINE)
# The long form does not escape a line feed. The string must close before anything that looks like an attribute.
_LINE_OR_STRING_OF_LINES = re.compile(
    r'^(?:[ \t]*+[\w.]++ = "(?>\\"(?!$)|[^"\n]|\n(?![ \t]*+[\w.]++ = ))*+"[ \t]*+$|.*+)', re.MULTILINE
)
_SMALL_AD_CHARACTERS = 2 * limits.MAX_ATTRIBUTES  # a regular ad this short cannot exceed any limit


def parse(raw: RawAd) -> Ad:
    """Parse an ad. Its expressions are not evaluated yet, so that the caller can withhold attributes first."""
    text, shrunk = raw.text, raw.shrunk
    if len(text) > limits.MAX_AD_CHARACTERS:
        text, shrunk = limits.shrink(text + "\n")[:-1], True  # the last line is complete
    ad = _PARSERS[raw.form](text, raw.line)
    if ad.unparsed and raw.form is Format.LONG and (lines := _lines_with_strings_joined(text)):
        ad = parse_line_by_line(lines, raw.line)
    ad.maybe_torn = raw.maybe_torn
    if shrunk:
        ad.trimmed.append(f"cut down from more than {limits.MAX_AD_CHARACTERS} characters")
    remove_secrets(ad)
    if len(text) > _SMALL_AD_CHARACTERS or ad.irregular or raw.form in (Format.NEW, Format.XML):
        limits.trim(ad)
    return ad


def _lines_with_strings_joined(text: str) -> list[str] | None:
    """Join the lines of each multi-line string, lest they be read as attributes. Return None if there is none."""
    pieces = _LINE_OR_STRING_OF_LINES.findall(text)
    if len(pieces) > text.count("\n"):
        return None
    return [line for piece in pieces for line in (piece, *[""] * piece.count("\n"))]  # keeps the lines' numbers


def holds_several_jobs(raw: RawAd, ad: Ad) -> bool:
    """Return whether the record holds several ads, as happens when files are joined with `cat`."""
    return (
        ad.irregular and raw.form is Format.LONG and len({text.strip() for text in _JOB_ID_LINE.findall(raw.text)}) > 1
    )


def separate(raw: RawAd) -> list[RawAd]:
    """Split a record into the ads that blank lines separate."""
    return [
        raw._replace(text=raw.text[start:end], line=raw.line + raw.text.count("\n", 0, start), torn_lines=None)
        for start, end in paragraphs(raw.text)
    ]


def role_of(raw: RawAd, ad: Ad) -> AdKind:
    """Tell attempts from jobs where banners do not: in a startd's history, and in saved `-epochs -long`."""
    is_from_file = raw.line > 0
    if not is_from_file or raw.role not in (AdKind.UNKNOWN, AdKind.HISTORY):
        return raw.role
    values = ad.values
    # A user can add any attribute to a job, but no job leaves the queue without JobFinishedHookDone.
    left_queue = "jobfinishedhookdone" in values or "jobfinishedhookdone" in ad.expressions
    if "badputcausedbydraining" in values and not left_queue:  # a startd adds this attribute to every record
        return AdKind.ATTEMPT
    if raw.role is AdKind.UNKNOWN and "epochwritedate" in values:
        status = values.get("jobstatus")
        if not left_queue or (type(status) is int and status in IN_QUEUE):
            return AdKind.ATTEMPT if values.get("epochadtype", "EPOCH") == "EPOCH" else AdKind.OTHER
    return raw.role
