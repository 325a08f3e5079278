"""Colours of series."""

from collections.abc import Sequence

COLOURS = ("#3b75c4", "#f0a23b", "#3fa37c", "#8a6bc1", "#52b9d0", "#d67fb1", "#9c7a4d", "#a5b83f")
_BLUE, _ORANGE, GREEN, _PURPLE = COLOURS[:4]
RED, _GREY = "#d9534f", "#b4bcc8"  # no other name gets red
# These colours mean the same on every panel.
_MEANINGS = {
    _BLUE: ("running", "production", "claimed"),
    _ORANGE: ("idle", "analysis", "removed"),
    GREEN: ("success", "complete"),
    RED: ("held", "failure", "incomplete"),
    _PURPLE: ("signal",),
    _GREY: ("(rest)", "(none)", "unknown", "unavailable"),
}
_FIXED = {name: colour for colour, names in _MEANINGS.items() for name in names}


class Palette:
    """Keeps a name's colour from one chart to the next, unless another series there has the colour."""

    def __init__(self) -> None:
        self._given = dict(_FIXED)

    def colours(self, names: Sequence[str]) -> list[str]:
        chosen: dict[str, str] = {}
        for name in sorted(names, key=lambda name: (name.lower() not in _FIXED, name.lower() not in self._given)):
            choices = [self._given.get(name.lower(), COLOURS[0]), *COLOURS]
            chosen[name] = next((colour for colour in choices if colour not in chosen.values()), _GREY)
            self._given.setdefault(name.lower(), chosen[name])
        return [chosen[name] for name in names]
