"""Tell a stream's form from its content, and cut it into ads without parsing them."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

from archiver.ads.decoding import bomb_error, read_text
from archiver.ads.expressions import OPEN_STRING
from archiver.ads.limits import MAX_AD_CHARACTERS, MAX_SHRINKS_IF_COMPRESSED, shrink
from archiver.ads.model import Form, RawAd, Role
from archiver.errors import InputError

_OPENINGS = {
    Form.LONG: re.compile(r"^[ \t]*[A-Za-z_][\w.]*[ \t]*=[ \t]*[^=\s]", re.MULTILINE),
    Form.JSON: re.compile(r'^[ \t]*(?:\[\s*+)?\{\s*+"', re.MULTILINE),
    Form.NEW: re.compile(r"^[ \t]*(?:\{\s*+)?\[\s*+[\w']+\s*=", re.MULTILINE),
    Form.XML: re.compile(r"<c>\s*<a\s"),
}
_PARAGRAPH = re.compile(r"^[ \t]*+[^\s].*+(?:\n[ \t]*+[^\s].*+)*+", re.MULTILINE)
_NAMES = re.compile(r"^[ \t]*([^\s=]+)[ \t]*=", re.MULTILINE)
_JOB_ID = re.compile(r"\n[ \t]*globaljobid[ \t]*=")
_HEADING = re.compile(r"(?:-- .*\n)+")
_BANNER_TYPE = re.compile(r"\*\*\* ([A-Z]+)(?: (?!=)|$)")
_BRACKETS = {
    Form.JSON: re.compile(rf"{OPEN_STRING}|(\{{)|(\}})"),
    Form.NEW: re.compile(rf"{OPEN_STRING}|(\[)|(\])"),
    Form.XML: re.compile(r"(<c>)|(</c>)"),
}
_AD_STARTS = {
    Form.JSON: re.compile(r'\{(?=\s*+")'),
    Form.NEW: re.compile(r"\[(?=\s*+[\w'][^\n\[\]=]*+=)"),
    Form.XML: re.compile(r"<c>"),
}
_OPENERS = {Form.JSON: "{", Form.NEW: "[", Form.XML: "<c>"}
_CLOSERS = {Form.JSON: "}", Form.NEW: "]", Form.XML: "</c>"}

WHAT_TO_GIVE = "Give history files, per-job history files, or the output of `condor_history -long`, `-json` or `-xml`."

Span = tuple[int, int, Role]


class NoAdsError(InputError):
    """A stream in which no form of ad was found."""


def _first_ad(head: str, origin: str) -> tuple[int, Form]:
    openings = [(found.start(), form) for form, opening in _OPENINGS.items() if (found := opening.search(head))]
    if not openings:
        raise NoAdsError(
            f"{origin} holds no ads" + ("" if re.search(r"[^\s\[\]{}]", head) else ": it is empty"),
            WHAT_TO_GIVE,
        )
    start, form = min(openings)
    if form is Form.LONG and head[start:].partition("\n")[0].rstrip().endswith(";"):  # inside an ad of the new syntax
        start, form = next((opening for opening in openings if opening[1] is Form.NEW), (start, form))
    if form is Form.JSON and head.lstrip().startswith("[{") and not head.startswith("[", start):
        start = head.index("[{")
    return start, form


def read_raw_ads(stream: IO[bytes], origin: str, role: Role = Role.UNKNOWN) -> Iterator[RawAd]:
    """`role` is what the caller knows of the ads. A banner line overrides it."""
    blocks, compressed = read_text(stream, origin)
    head = next(blocks, "")
    start, form = _first_ad(head, origin)
    if form is not Form.LONG and re.search(rf"(?m)^[ \t]*+{re.escape(_CLOSERS[form])}", head[:start]):
        yield RawAd(head[:start], origin, 1, form, Role.CUT_OFF)  # the file starts inside an ad, as `tail` leaves it
    cutter = _LongCutter(role) if form is Form.LONG else _BracketCutter(form, role)
    text, line, shrinks = "", 1 + head.count("\n", 0, start), 0

    def take(spans: Iterator[Span]) -> Iterator[RawAd]:
        nonlocal text, line, shrinks
        position = 0
        for start, end, found_role in spans:
            line += text.count("\n", position, start)
            position = start
            yield RawAd(text[start:end], origin, line, form, found_role, shrinks > 0)
            shrinks = 0
        line += text.count("\n", position, cutter.used)
        text = text[cutter.used :]

    try:
        for block in chain([head[start:]], blocks):
            text += block
            yield from take(cutter.cut(text, final=False))
            if len(text) > MAX_AD_CHARACTERS:
                yield from take(cutter.release(text))  # so that only the large ad is cut down
            if len(text) > MAX_AD_CHARACTERS:
                if compressed and shrinks == MAX_SHRINKS_IF_COMPRESSED:
                    raise bomb_error(origin, f"the ad at line {line} does not end")
                line += text.count("\n")
                text, shrinks = shrink(text), shrinks + 1
                line -= text.count("\n")
    except InputError:
        yield from take(cutter.release(text))
        raise
    text += "\n"
    yield from take(cutter.cut(text, final=True))


def paragraphs(text: str, start: int = 0, end: int | None = None) -> list[tuple[int, int]]:
    """The ads among blank lines. A blank line inside an ad does not end it: ads share names, and its halves do not."""
    spans: list[tuple[int, int]] = []
    identified, names = False, None
    for found in _PARAGRAPH.finditer(text, start, len(text) if end is None else end):
        piece = found[0]
        if not _OPENINGS[Form.LONG].search(piece):  # a heading, or a line of totals
            continue
        has_id = bool(_JOB_ID.search("\n" + piece.lower()))
        if spans and not (has_id and identified):
            names = names or set(_NAMES.findall(text[slice(*spans[-1])].lower()))
            own = set(_NAMES.findall(piece.lower()))
            if names.isdisjoint(own) and not _starts_afresh(text, spans[-1], found.start(), piece):
                spans[-1] = (spans[-1][0], found.end())
                identified = identified or has_id
                names |= own
                continue
        heading = _HEADING.match(piece)
        spans.append((found.start() + (heading.end() if heading else 0), found.end()))
        identified, names = has_id, None
    return spans


def _starts_afresh(text: str, before: tuple[int, int], start: int, piece: str) -> bool:
    """In a double-spaced file, one blank line parts two attributes and more part two ads."""
    return "\n" not in piece and text.count("\n", before[1], start) > 2 and text.find("\n\n", *before) >= 0


class _LongCutter:
    def __init__(self, role: Role) -> None:
        self.role = role
        self.has_banners = False
        self.used = 0

    def cut(self, text: str, *, final: bool) -> Iterator[Span]:
        start = 0
        while (banner := text.find("\n***", start)) >= 0 and (end := text.find("\n", banner + 1)) >= 0:
            self.has_banners = True
            start += text[start] == "\n"
            if start < banner and not (text[start].isspace() and text[start:banner].isspace()):
                yield start, banner, self._role_of(text[banner + 1 : end])
            start = end
        if start == 0 or final:
            spans = paragraphs(text, start)
            if not final:
                # The last two may be the halves of an ad whose banner is still to come.
                start = spans[-2][0] if len(spans) > 2 else 0
                del spans[-2:]
            cut_off = final and self.has_banners and len(spans) == 1
            for span in spans:
                yield *span, Role.CUT_OFF if cut_off else self.role
        self.used = start

    def release(self, text: str) -> Iterator[Span]:
        """The whole ads among what `cut` held back, for when their banner cannot be waited for."""
        self.used = 0
        if self.has_banners:
            return
        starts = (found.start() for found in _PARAGRAPH.finditer(text))
        self.used = len(text) if text.endswith("\n\n") else max(starts, default=0)
        spans = paragraphs(text, 0, self.used)
        last = text[slice(*spans[-1])] if spans else ""
        if last and ("\n\n" in last or not _JOB_ID.search("\n" + last.lower())):  # it may go on
            self.used = spans.pop()[0]
        for span in spans:
            yield *span, self.role

    def _role_of(self, banner: str) -> Role:
        if found := _BANNER_TYPE.match(banner):
            return Role.ATTEMPT if found[1] == "EPOCH" else Role.OTHER
        return Role.HISTORY if self.role is Role.UNKNOWN else self.role


class _BracketCutter:
    def __init__(self, form: Form, role: Role) -> None:
        self.form, self.role = form, role
        self.used = 0

    def cut(self, text: str, *, final: bool) -> Iterator[Span]:
        self.used = 0
        while opening := _AD_STARTS[self.form].search(text, self.used):
            found = self._end(text, opening.start(), opening.end(), final=final)
            if found is None:
                if final:
                    yield opening.start(), len(text), Role.CUT_OFF
                return
            self.used, role = found
            yield opening.start(), self.used, role

    def release(self, _text: str) -> Iterator[Span]:
        """`cut` holds back no whole ad."""
        self.used = 0
        return iter(())

    def _end(self, text: str, start: int, inside: int, *, final: bool) -> tuple[int, Role] | None:
        """The margin shows where an ad ends and the next starts, even if a bad line has an unmatched bracket."""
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
        for found in _BRACKETS[self.form].finditer(text, start, limit):
            depth += bool(found[1]) - bool(found[2])
            if depth == 0:
                return found.end(), self.role
        if following < 0:
            return None
        piece = text[start:following].rstrip(", \t\n")
        return start + len(piece), self.role if piece.endswith(closer) and "\n" not in piece else Role.CUT_OFF
