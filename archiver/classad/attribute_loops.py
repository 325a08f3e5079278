"""The loops that visit every attribute of an ad.

This is plain Python, which the build compiles with Cython if it can. Python then imports the compiled module, so
run `make setup` after a change. Cython enforces the annotations, and takes no subclass of `dict`.
"""

from collections.abc import Callable
from typing import Any

# The usual types of a field's values. A numeric type maps to its lowest and highest value, and any other to ().
Ranges = dict[type, tuple[float, float] | tuple[()]]


def sort_by_field(
    values: dict[str, Any], fields: dict[str, tuple[str, Ranges]]
) -> tuple[dict[str, Any], list[str], dict[str, Any]]:
    """Return the usual values by their field's name, the keys of unusual values, and the values with no field.

    For each key, `fields` has the field's name and its `Ranges`.
    """
    usual, unusual, unknown = {}, [], {}
    for key, value in values.items():
        field = fields.get(key)
        if field is None:
            unknown[key] = value
            continue
        ranges: dict[type, Any] = field[1]  # the annotation spares Cython a method call
        bounds = ranges.get(type(value))
        if bounds is not None and (not bounds or bounds[0] <= value <= bounds[1]):
            usual[field[0]] = value
        else:
            unusual.append(key)
    return usual, unusual, unknown


def sort_by_type(values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the strings, the numbers, the booleans and the other values."""
    texts: dict[str, Any] = {}
    numbers: dict[str, Any] = {}
    flags: dict[str, Any] = {}
    others: dict[str, Any] = {}
    for name, value in values.items():
        kind = type(value)
        if kind is str:
            texts[name] = value
        elif kind is int or kind is float:
            numbers[name] = value
        elif kind is bool:
            flags[name] = value
        else:
            others[name] = value
    return texts, numbers, flags, others


def oversized_names(values: dict[str, Any], max_characters: int, max_integer: int, *, with_lists: bool) -> list[str]:
    """Return the names of the strings and integers that are over the limits and, `with_lists`, of all lists."""
    names, min_integer = [], -max_integer
    for name, value in values.items():
        kind = type(value)
        if kind is str:
            if len(value) > max_characters:
                names.append(name)
        elif (kind is int and not min_integer <= value <= max_integer) or (kind is list and with_lists):
            names.append(name)
    return names


def strings_and_large_numbers(values: dict[str, Any], among: dict[str, Any], large: int) -> list[str]:
    """Return the names in `among` whose value is a string, or a number of at least `large`."""
    names = []
    for name, value in values.items():
        kind = type(value)
        if (kind is str or ((kind is int or kind is float) and value >= large)) and name in among:
            names.append(name)
    return names


def rename_json_members(members: dict[str, Any], rename: Callable[[str], str]) -> tuple[dict[str, Any], list[str]]:
    """Return the members under their new names, and the names of the `/Expr(` strings, lists, ads and nulls."""
    values, unread = {}, []
    for spelling, value in members.items():
        name, kind = rename(spelling), type(value)
        values[name] = value
        if kind is str:
            text: str = value
            if text.startswith("/Expr("):
                unread.append(name)
        elif kind is not int and kind is not float and kind is not bool:
            unread.append(name)
    return values, unread


def unknown_texts(values: dict[str, Any], known: set[str]) -> tuple[list[str], list[str]]:
    """Return the attribute's name and the text of each string, at any depth, that is not `known`."""
    names: list[str] = []
    texts: list[str] = []
    for name, value in values.items():
        kind = type(value)
        if kind is str:
            if value not in known:
                names.append(name)
                texts.append(value)
        elif kind is list or kind is dict:
            _add_inner_texts(value, known, texts)
            names += [name] * (len(texts) - len(names))
    return names, texts


def _add_inner_texts(container: Any, known: set[str], texts: list[str]) -> None:
    for item in container.values() if type(container) is dict else container:
        kind = type(item)
        if kind is str:
            if item not in known:
                texts.append(item)
        elif kind is list or kind is dict:
            _add_inner_texts(item, known, texts)


def remember_texts(known: set[str], texts: list[str], but: set[int], max_characters: int) -> None:
    """Add the texts to `known`, except long texts and texts whose position is in `but`."""
    for number, text in enumerate(texts):
        if len(text) <= max_characters and number not in but:
            known.add(text)
