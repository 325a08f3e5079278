"""Tell a stream's form from its content, and cut it into ads without parsing them."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

from archiver.ads.decoding import bomb_error, read_text
from archiver.ads.expressions import STRING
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
    Form.JSON: re.compile(rf"{STRING}|(\{{)|(\}})"),
    Form.NEW: re.compile(rf"{STRING}|(\[)|(\])"),
    Form.XML: re.compile(r"(<c>)|(</c>)"),
}
_AD_STARTS = {
    Form.JSON: re.compile(r'\{(?=\s*+")'),
    Form.NEW: re.compile(r"\[(?=\s*+[\w'][^\n\]=]*=)"),
    Form.XML: re.compile(r"<c>"),
}
_CLOSERS = {Form.JSON: "}", Form.NEW: "]", Form.XML: "</c>"}

WHAT_TO_GIVE = "Give history files, per-job history files, or the output of `condor_history -long`, `-json` or `-xml`."

Span = tuple[int, int, Role]


class NoAdsError(InputError):
    """A stream in which no form of ad was found."""


def read_raw_ads(stream: IO[bytes], origin: str, role: Role = Role.UNKNOWN) -> Iterator[RawAd]:
    """`role` is what the caller knows of the ads. A banner line overrides it."""
    blocks, compressed = read_text(stream, origin)
    head = next(blocks, "")
    openings = [(found.start(), form) for form, opening in _OPENINGS.items() if (found := opening.search(head))]
    if not openings:
        raise NoAdsError(
            f"{origin} holds no ads" + ("" if re.search(r"[^\s\[\]{}]", head) else ": it is empty"),
            WHAT_TO_GIVE,
        )
    start, form = min(openings)
    if head.lstrip().startswith("[{") and not head.startswith("[", start):
        start = head.index("[{")
    cutter = _LongCutter(role) if form is Form.LONG else _BracketCutter(form, role)
    text, line, shrinks = "", 1 + head.count("\n", 0, start), 0
    for block in chain([head[start:]], blocks, [None]):
        text += "\n" if block is None else block
        position = 0
        for start, end, found_role in cutter.cut(text, final=block is None):
            line += text.count("\n", position, start)
            position = start
            yield RawAd(text[start:end], origin, line, form, found_role, shrinks > 0)
            shrinks = 0
        line += text.count("\n", position, cutter.used)
        text = text[cutter.used :]
        if len(text) > MAX_AD_CHARACTERS:
            if compressed and shrinks == MAX_SHRINKS_IF_COMPRESSED:
                raise bomb_error(origin, f"the ad at line {line} does not end")
            line += text.count("\n")
            text, shrinks = shrink(text), shrinks + 1
            line -= text.count("\n")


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
                identified, names = identified or has_id, names | own
                continue
        heading = _HEADING.match(piece)
        spans.append((found.start() + (heading.end() if heading else 0), found.end()))
        identified, names = has_id, None
    return spans


def _starts_afresh(text: str, before: tuple[int, int], start: int, piece: str) -> bool:
    """In a double-spaced file, one blank line parts two attributes and more part two ads."""
    return "\n" not in piece and text.count("\n", before[1], start) > 2 and "\n\n" in text[slice(*before)]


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
            end = self._end(text, opening.start(), opening.end(), final=final)
            if end is None:
                if final:
                    yield opening.start(), len(text), Role.CUT_OFF
                return
            yield opening.start(), end, self.role
            self.used = end

    def _end(self, text: str, start: int, inside: int, *, final: bool) -> int | None:
        margin = text[text.rfind("\n", max(start - 80, 0), start) + 1 : start]
        indented = not margin.strip() and re.compile(rf"[ \t]*\n+{margin}[ \t]").match(text, inside)
        if indented:
            # The margin shows where the ad ends, even if a bad line has an unmatched bracket.
            closer = f"\n{margin}{_CLOSERS[self.form]}"
            if (end := text.find(closer, inside)) >= 0:
                return end + len(closer)
            if not final:
                return None
        depth = 0
        # A string that the block cuts in two could hide or show a bracket, so only whole ones are passed.
        for found in _BRACKETS[self.form].finditer(text, start):
            depth += bool(found[1]) - bool(found[2])
            if depth == 0:
                return found.end() if final or found.end() < len(text) - 2**17 else None
        return None
