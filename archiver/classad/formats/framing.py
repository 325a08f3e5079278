"""Detects a stream's ClassAd format, and splits it into ads without parsing them."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import orjson

from archiver.classad.expressions import OPEN_STRING
from archiver.classad.formats.banners import AFTER_SHORT_START, role_from, with_neighbours
from archiver.classad.formats.decoding import bomb_error, read_text
from archiver.classad.formats.result_lists import ListPacker
from archiver.classad.limits import MAX_AD_CHARACTERS, MAX_DOCUMENT_CHARACTERS, MAX_SHRINKS_IF_COMPRESSED, shrink
from archiver.classad.model import EXPORT_KEY, AdKind, Format, RawAd
from archiver.core.errors import InputError

_OPENINGS = {
    Format.LONG: re.compile(r"^[ \t]*[A-Za-z_][\w.]*[ \t]*=[ \t]*[^=\s]", re.MULTILINE),
    Format.JSON: re.compile(r'^[ \t]*(?:\[\s*+)?\{\s*+"', re.MULTILINE),
    Format.NEW: re.compile(r"^[ \t]*(?:\{\s*+)?\[\s*+[\w']+\s*=", re.MULTILINE),
    Format.XML: re.compile(r"<c>\s*<a\s"),
}
# The end of an attribute's name, in any format, when each character has been read with zero bytes beside it.
_WIDE_ASSIGNMENT = re.compile(r'(?:\w\0{1,3}){4}(?: \0{1,3}=|"\0{1,3}[:>])')
_PARAGRAPH = re.compile(r"^[ \t]*+[^\s].*+(?>\n[ \t]*+[^\s].*+)*+", re.MULTILINE)
_NAMES = re.compile(r"^[ \t]*([^\s=]+)[ \t]*=", re.MULTILINE)
_JOB_ID = re.compile(r"\n[ \t]*globaljobid[ \t]*=")
_HEADING = re.compile(r"(?:-- .*\n)+")
_CR_OUTSIDE_STRINGS = re.compile(r'(?>[^"\r]++|"(?>\\"|[^"])*+")*+\r')
_BRACKETS = {
    Format.JSON: re.compile(rf"{OPEN_STRING}|(\{{)|(\}})"),
    Format.NEW: re.compile(rf"{OPEN_STRING}|(\[)|(\])"),
    Format.XML: re.compile(r"(<c>)|(</c>)"),
}
_AD_STARTS = {
    Format.JSON: re.compile(r'\{(?=\s*+")'),
    Format.NEW: re.compile(r"\[(?=\s*+[\w'][^\n\[\]=]*+=)"),
    Format.XML: re.compile(r"<c>"),
}
_OPENERS = {Format.JSON: "{", Format.NEW: "[", Format.XML: "<c>"}
_CLOSERS = {Format.JSON: "}", Format.NEW: "]", Format.XML: "</c>"}

INPUT_FORMATS_REMEDY = (
    "Give history files, per-job history files, or the output of `condor_history -long`, `-json` or `-xml`. "
    "For text that is not UTF-8, give --encoding."
)

AdRange = tuple[int, int, AdKind]


class NoAdsError(InputError):
    """A stream holds no ad in any known format."""


def _first_ad(head: str, origin: str) -> tuple[int, Format]:
    """Return the position and the format of the first ad."""
    openings = [(match.start(), form) for form, opening in _OPENINGS.items() if (match := opening.search(head))]
    if not openings and _WIDE_ASSIGNMENT.search(head):  # not `NoAdsError`, for which a directory's file is skipped
        raise InputError(
            f"{origin} looks like UTF-16 without a byte-order mark, or UTF-32",
            "For UTF-16, give --encoding utf-16-le or utf-16-be. Convert UTF-32 with `iconv -f UTF-32 -t UTF-8`.",
        )
    if not openings:
        raise NoAdsError(
            f"{origin} holds no ads" + ("" if re.search(r"[^\s\[\]{}]", head) else ": it is empty"),
            INPUT_FORMATS_REMEDY,
        )
    start, form = min(openings)
    if head.startswith(AFTER_SHORT_START, head.find("\n***") + 1):  # the first line is torn, and is no heading
        return 0, Format.LONG
    if form is Format.LONG and head[start:].partition("\n")[0].rstrip().endswith(";"):  # inside an ad of the new syntax
        start, form = next((opening for opening in openings if opening[1] is Format.NEW), (start, form))
    if form is Format.JSON and head.lstrip().startswith("[{") and not head.startswith("[", start):
        start = head.index("[{")
    return start, form


def read_raw_ads(
    stream: IO[bytes], origin: str, role: AdKind = AdKind.UNKNOWN, encoding: str | None = None, *, banners: bool = True
) -> Iterator[RawAd]:
    """Yield the text of each ad. `role` is the ads' kind, if the caller knows it. A banner overrides `role`."""
    return with_neighbours(_split_into_ads(stream, origin, role, encoding, banners=banners))


def _with_line_feeds(blocks: Iterator[str]) -> Iterator[str]:
    """End each line with a line feed. With universal newlines, a carriage return in a string could forge a line."""
    line_end, pending = None, ""
    for block in blocks:
        text = pending + block
        line_end = line_end or ("\r" if "\n" not in text and _CR_OUTSIDE_STRINGS.match(text) else "\r\n")
        pending = "\r" if line_end == "\r\n" and text.endswith("\r") else ""
        yield text.removesuffix(pending).replace(line_end, "\n") if "\r" in text else text


def _without_byte_order_marks(blocks: Iterator[str]) -> Iterator[str]:
    """Remove a byte-order mark from the start of any line, since each file that was joined with `cat` has one."""
    at_line_start = True
    for block in blocks:
        yield (block.removeprefix("\ufeff") if at_line_start else block).replace("\n\ufeff", "\n")
        at_line_start = block.endswith("\n")


def _split_into_ads(
    stream: IO[bytes], origin: str, role: AdKind, encoding: str | None, *, banners: bool
) -> Iterator[RawAd]:
    blocks, compressed = read_text(stream, origin, encoding)
    blocks = _without_byte_order_marks(_with_line_feeds(blocks))
    head = next(blocks, "").lstrip("\0")
    if _holds_documents(head):
        yield from _document_lines(chain([head], blocks), origin)
        return
    start, form = _first_ad(head, origin)
    if form is not Format.LONG and re.search(rf"(?m)^[ \t]*+{re.escape(_CLOSERS[form])}", head[:start]):
        yield RawAd(head[:start], origin, 1, form, AdKind.CUT_OFF)  # the file starts inside an ad, as `tail` leaves it
    splitter = _LongSplitter(role, banners=banners) if form is Format.LONG else _BracketSplitter(form, role)
    text, line, shrinks, packer = "", 1 + head.count("\n", 0, start), 0, ListPacker(form)

    def take(spans: Iterator[AdRange]) -> Iterator[RawAd]:
        nonlocal text, line, shrinks
        position = 0
        for start, end, ad_role in spans:
            line += text.count("\n", position, start)
            position = start
            has_banner = banners and form is Format.LONG and text.startswith("\n***", end)
            banner = text[end + 1 : text.find("\n", end + 1)] if has_banner else ""
            record = text[start:end]
            yield RawAd(record, origin, line, form, ad_role, shrinks > 0, banner=banner, packed=packer.take(record))
            shrinks = 0
        line += text.count("\n", position, splitter.consumed)
        text = text[splitter.consumed :]

    try:
        for block in chain([head[start:]], blocks):
            text += block
            yield from take(splitter.split(text, final=False))
            if len(text) > MAX_AD_CHARACTERS:
                yield from take(splitter.flush(text))  # so that only the large ad is cut down
            if len(text) > MAX_AD_CHARACTERS:
                lines = text.count("\n")
                text = packer.pack(text)
                if len(text) > MAX_AD_CHARACTERS:
                    if compressed and shrinks == MAX_SHRINKS_IF_COMPRESSED:
                        raise bomb_error(origin, f"the ad at line {line} does not end")
                    text, shrinks = shrink(text), shrinks + 1
                line += lines - text.count("\n")
    except InputError:
        yield from take(splitter.flush(text))
        raise
    text += "\n"
    yield from take(splitter.split(text, final=True))


def paragraphs(text: str, start: int = 0, end: int | None = None) -> list[tuple[int, int]]:
    """Find the ads that blank lines separate. Two pieces with no name in common are the halves of one ad."""
    spans: list[tuple[int, int]] = []
    identified, names = False, None
    for paragraph in _PARAGRAPH.finditer(text, start, len(text) if end is None else end):
        piece = paragraph[0]
        if not _OPENINGS[Format.LONG].search(piece):  # a heading, or a line of totals
            continue
        has_id = bool(_JOB_ID.search("\n" + piece.lower()))
        if spans and not (has_id and identified):
            names = names or set(_NAMES.findall(text[slice(*spans[-1])].lower()))
            piece_names = set(_NAMES.findall(piece.lower()))
            if names.isdisjoint(piece_names) and not _starts_new_ad(text, spans[-1], paragraph.start(), piece):
                spans[-1] = (spans[-1][0], paragraph.end())
                identified = identified or has_id
                names |= piece_names
                continue
        heading = _HEADING.match(piece)
        spans.append((paragraph.start() + (heading.end() if heading else 0), paragraph.end()))
        identified, names = has_id, None
    return spans


def _starts_new_ad(text: str, before: tuple[int, int], start: int, piece: str) -> bool:
    """Return whether the piece starts an ad in a double-spaced file, where two blank lines separate ads."""
    return "\n" not in piece and text.count("\n", before[1], start) > 2 and text.find("\n\n", *before) >= 0


class _LongSplitter:
    """Cuts the long form at banners or blank lines. `consumed` counts the characters that the last call used up."""

    def __init__(self, role: AdKind, *, banners: bool) -> None:
        self.role, self.banners = role, banners
        self.has_banners = False
        self.consumed = 0

    def split(self, text: str, *, final: bool) -> Iterator[AdRange]:
        start = 0
        while self.banners and (banner := text.find("\n***", start)) >= 0 and (end := text.find("\n", banner + 1)) >= 0:
            self.has_banners = True
            if text[start] == "\n":
                start += 1
            if start < banner and not (text[start].isspace() and text[start:banner].isspace()):
                yield start, banner, role_from(text[banner + 1 : end], self.role)
            start = end
        if start == 0 or final:
            spans = paragraphs(text, start)
            if not final:
                # The last two paragraphs may be the halves of an ad whose banner is still to come.
                start = spans[-2][0] if len(spans) > 2 else 0
                del spans[-2:]
            cut_off = final and self.has_banners and len(spans) == 1
            for span in spans:
                yield *span, AdKind.CUT_OFF if cut_off else self.role
        self.consumed = start

    def flush(self, text: str) -> Iterator[AdRange]:
        """Yield the complete ads that are still buffered, without waiting for their banner."""
        self.consumed = 0
        if self.has_banners:
            return
        starts = (paragraph.start() for paragraph in _PARAGRAPH.finditer(text))
        self.consumed = len(text) if text.endswith("\n\n") else max(starts, default=0)
        spans = paragraphs(text, 0, self.consumed)
        last = text[slice(*spans[-1])] if spans else ""
        if last and ("\n\n" in last or not _JOB_ID.search("\n" + last.lower())):  # the ad may continue
            self.consumed = spans.pop()[0]
        for span in spans:
            yield *span, self.role


class _BracketSplitter:
    """Cuts JSON, XML and the new syntax at each ad's closing bracket."""

    def __init__(self, form: Format, role: AdKind) -> None:
        self.form, self.role = form, role
        self.consumed = 0

    def split(self, text: str, *, final: bool) -> Iterator[AdRange]:
        self.consumed = 0
        while opening := _AD_STARTS[self.form].search(text, self.consumed):
            ending = self._end(text, opening.start(), opening.end(), final=final)
            if ending is None:
                if final:
                    yield opening.start(), len(text), AdKind.CUT_OFF
                return
            self.consumed, role = ending
            yield opening.start(), self.consumed, role

    def flush(self, _text: str) -> Iterator[AdRange]:
        """Yield nothing: no complete ad is ever buffered."""
        self.consumed = 0
        return iter(())

    def _end(self, text: str, start: int, inside: int, *, final: bool) -> tuple[int, AdKind] | None:
        """Find where the ad ends. Indentation shows the end even if a bad line has an unmatched bracket."""
        closer = _CLOSERS[self.form]
        margin = text[max(start - 80, 0) : start].rpartition("\n")[2]
        following = -1 if margin.strip() else text.find(f"\n{margin}{_OPENERS[self.form]}", inside)
        limit = len(text) if following < 0 else following
        if not margin.strip() and re.compile(rf"[ \t]*+\n++{margin}[ \t]").match(text, inside):
            if (end := text.find(f"\n{margin}{closer}", inside, limit)) >= 0:
                return end + 1 + len(margin) + len(closer), self.role
            if following < 0 and not final:
                return None
        elif text.startswith("\n", inside):  # with no indentation, an inner ad may start at the margin too
            following, limit = -1, len(text)
        depth = 0
        for bracket in _BRACKETS[self.form].finditer(text, start, limit):
            if bracket[1]:
                depth += 1
            elif bracket[2]:
                depth -= 1
            if depth == 0:
                return bracket.end(), self.role
        if following < 0:
            return None
        piece = text[start:following].rstrip(", \t\n")
        return start + len(piece), self.role if piece.endswith(closer) and "\n" not in piece else AdKind.CUT_OFF


_DOCUMENT_START = f'{{"{EXPORT_KEY}":'


def _holds_documents(head: str) -> bool:
    """Return whether the first or second line is a document. A user's text in an ad cannot start either line."""
    first, _, rest = head.lstrip().partition("\n")
    if first.startswith(_DOCUMENT_START) or (first.startswith("{") and rest.startswith(_DOCUMENT_START)):
        return True
    try:  # another tool may have changed the order of the keys
        return first.startswith("{") and EXPORT_KEY in first and EXPORT_KEY in orjson.loads(first)
    except orjson.JSONDecodeError:
        return False


def _document_lines(blocks: Iterable[str], origin: str) -> Iterator[RawAd]:
    """Yield each line that is not blank. A line over the size limit is cut, and marked as shrunk."""
    number, pending = 1, ""
    for block in blocks:
        *ends, start = block.split("\n")
        for end in ends:
            yield from _document_line(pending + end, origin, number)
            number, pending = number + 1, ""
        if len(pending) <= MAX_DOCUMENT_CHARACTERS:
            pending += start
    yield from _document_line(pending, origin, number)


def _document_line(line: str, origin: str, number: int) -> Iterator[RawAd]:
    if len(line) > MAX_DOCUMENT_CHARACTERS:
        yield RawAd(line[:1000], origin, number, Format.DOCUMENT, shrunk=True)
    elif line.strip():
        yield RawAd(line, origin, number, Format.DOCUMENT)
