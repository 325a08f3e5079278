"""The loops that visit every attribute of an ad.

This is plain Python, which the build compiles with Cython if it can. Python then imports the compiled module, so
run `make setup` after a change. Cython enforces the annotations, and takes no subclass of `dict`.
"""

from collections.abc import Callable
from typing import Any

# A field's name, the types that it takes with any value, and the ranges of the integers and reals that it takes.
Field = tuple[str, tuple[type, ...], int, int, float, float]


def sort_by_field(values: dict[str, Any], fields: dict[str, Field]) -> tuple[dict[str, Any], list[str], dict[str, Any]]:
    """Return the usual values by their field's name, the keys of unusual values, and the values with no field."""
    usual, unusual, unknown = {}, [], {}
    for key, value in values.items():
        found = fields.get(key)
        if found is None:
            unknown[key] = value
            continue
        field: tuple[Any, ...] = found  # the annotation spares Cython a check of the type
        kind = type(value)
        if kind is int:
            is_usual = field[2] <= value <= field[3]
        elif kind is float:
            is_usual = field[4] <= value <= field[5]
        else:
            is_usual = kind in field[1]
        if is_usual:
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


def find_suspects(
    values: dict[str, Any], plain_names: set[str], has_mark: Callable[[str], bool]
) -> tuple[list[str], list[str]]:
    """Of the values that can hold text, return the names that are not plain, and the names of marked values."""
    other_names, marked = [], []
    for name, value in values.items():
        kind = type(value)
        if kind is not int and kind is not float and kind is not bool:
            if name not in plain_names:
                other_names.append(name)
            if _is_marked(value, has_mark):
                marked.append(name)
    return other_names, marked


def _is_marked(value: Any, has_mark: Callable[[str], bool]) -> bool:
    kind = type(value)
    if kind is str:
        return not value.isascii() or has_mark(value)
    if kind is list or kind is dict:
        for item in value.values() if kind is dict else value:
            if type(item) is not int and _is_marked(item, has_mark):
                return True
    return False
