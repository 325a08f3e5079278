"""Colours of series."""

from collections.abc import Sequence
from itertools import chain, cycle

COLOURS = _BLUE, _ORANGE, _GREEN, _RED, _PURPLE, *_ = (
    *("#3b75c4", "#f0a23b", "#3fa37c", "#d9534f", "#8a6bc1"),
    *("#52b9d0", "#d67fb1", "#9c7a4d", "#a5b83f"),
)
_GREY = "#b4bcc8"
# These mean the same on every panel.
_MEANINGS = {
    _BLUE: ("running", "production", "claimed"),
    _ORANGE: ("idle", "analysis", "removed"),
    _GREEN: ("success",),
    _RED: ("held", "failure"),
    _PURPLE: ("signal",),
    _GREY: ("(rest)", "(none)", "unknown", "unavailable"),
}
_FIXED = {name: colour for colour, names in _MEANINGS.items() for name in names}


def colours_for(names: Sequence[str]) -> list[str]:
    taken = {_FIXED.get(name.lower()) for name in names}
    free = chain((colour for colour in COLOURS if colour not in taken), cycle(COLOURS))
    return [_FIXED.get(name.lower()) or next(free) for name in names]
