"""The notes of a page's panels, each of which the page prints once."""

from typing import NamedTuple


class Footnote(NamedTuple):
    number: int
    text: str
    is_new: bool  # otherwise an earlier panel has printed it


class Footnotes:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._said: set[str] = set()

    def of(self, notes: list[str]) -> list[Footnote]:
        """Number one panel's notes. A note that an earlier panel had keeps its number."""
        known = set(self._numbers)
        return [
            Footnote(self._numbers.setdefault(note, len(self._numbers) + 1), note, note not in known) for note in notes
        ]

    def is_new(self, text: str) -> bool:
        """Return whether a text that needs no number has yet to be printed, and count it as printed."""
        is_new = text not in self._said
        self._said.add(text)
        return is_new

    def new_terms(self, terms: dict[str, str]) -> dict[str, str]:
        return {term: meaning for term, meaning in terms.items() if self.is_new(meaning)}
