"""A fast way to read long-form ads of a shape that has been seen often: one pattern picks out all the values."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import orjson

from archiver.ads.limits import LARGEST_SHAPE, SHAPES_REMEMBERED
from archiver.ads.model import Ad, Layout
from archiver.ads.values import parse_old

_SIGHTINGS_NEEDED = 100  # compiling a pattern costs about as much as it saves on 300 ads
_SHAPES_OF_ONE_LENGTH = 6  # each that does not fit an ad costs a little
_SMALLEST_SHAPE = 8
_FIRST_CHARACTERS = {str: '"', int: "[0-9]", float: "[0-9]", bool: "[tf]"}  # which settle the type


class _Shape:
    def __init__(self, spellings: list[str], plain: Mapping[str, Any]) -> None:
        is_plain = plain.__contains__
        names = [spelling.lower() for spelling in spellings]
        values = [f"({_FIRST_CHARACTERS[type(plain[name])]}.*+)" if is_plain(name) else "(.*+)" for name in names]
        self.pattern = re.compile("\n".join(map("{} = {}".format, map(re.escape, spellings), values)))
        self.plain_texts = itemgetter(*(position for position, name in enumerate(names) if is_plain(name)))
        self.others = [(name, position) for position, name in enumerate(names) if not is_plain(name)]
        self.plain_names = tuple(plain)
        self.blank = dict.fromkeys(plain)
        self.layout = Layout(frozenset(names), tuple(name for name, _ in self.others))

    def read(self, texts: tuple[str, ...]) -> Ad | None:
        joined = ",\n".join(self.plain_texts(texts))
        found = orjson.loads(f"[{joined}]")
        # No JSON string can span a line feed, so equal counts prove one value a line, unless a line opened a list.
        if ("[" in joined or "{" in joined) and not {list, dict}.isdisjoint(map(type, found)):
            return None
        if len(found) != len(self.plain_names) or "\\" in joined:
            return None
        ad = Ad(self.blank.copy(), layout=self.layout)
        ad.values.update(zip(self.plain_names, found, strict=True))
        for name, position in self.others:
            ad.add(name, parse_old(texts[position].strip()))
        return ad


class Shapes:
    def __init__(self) -> None:
        self._by_length: defaultdict[int, list[_Shape]] = defaultdict(list)
        self._sightings: Counter[int] = Counter()
        self._compiled = 0

    def read(self, text: str) -> Ad | None:
        """None for an ad of no known shape. It may raise for one whose values are not as usual."""
        for shape in self._by_length.get(text.count("\n"), ()):
            if found := shape.pattern.fullmatch(text):
                return shape.read(found.groups())
        return None

    def learn(self, text: str, plain: Mapping[str, Any], other_names: tuple[str, ...]) -> None:
        """Note an ad in which each line is `Name = value`, and no name is repeated."""
        if not _SMALLEST_SHAPE <= len(plain) <= LARGEST_SHAPE - len(other_names):
            return
        if len(self._sightings) > 20_000 or self._compiled == SHAPES_REMEMBERED:
            self._sightings.clear()
            self._by_length.clear()
            self._compiled = 0
        starts = tuple(map(_FIRST_CHARACTERS.get, map(type, plain.values())))
        if None in starts:
            return
        key = hash((tuple(plain), starts, other_names))
        self._sightings[key] += 1
        if self._sightings[key] == _SIGHTINGS_NEEDED:
            spellings = [line.partition(" = ")[0] for line in text.split("\n")]
            if len(alike := self._by_length[len(spellings) - 1]) < _SHAPES_OF_ONE_LENGTH:
                alike.append(_Shape(spellings, plain))
                self._compiled += 1
