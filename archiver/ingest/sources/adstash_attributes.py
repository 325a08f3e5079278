"""Undoes what `condor_adstash` does to a job's attributes, before and since its rewrite in HTCondor 25.14.

Adstash writes an attribute that it does not know as text. The type of such a value is restored where this archive
knows the type. Otherwise `"4"` may have been text all along, and stays so.
"""

import ast
import math
import re
from collections.abc import Mapping
from typing import Any

from archiver.classad.expressions import Expression
from archiver.classad.limits import MAX_NESTING
from archiver.classad.values import UnparsableError, parse_new, quote

_ADSTASH_FIELDS = frozenset(
    {"@timestamp", "RecordTime", "ScheddName", "StartdSlot", "StartdName", "Status", "Universe", "metadata", "_id"}
)
_OLD_CUT_LENGTH, _NEW_CUT_LENGTH, _CUT_MARK = 256, 32766, "..."
# How `undefined` and `error` come out, depending on the version of Python that adstash ran on.
_NO_VALUE = re.compile(r"[12]|(?:\w+\.)*(?:undefined|error)", re.IGNORECASE)
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]+)?(e[-+][0-9]+)?")
_BOOLEANS = {"True": True, "False": False}
# The numbers that have no field of their own, but from which fields are derived.
_NUMBER_NAME = re.compile(
    r"chirpcmssw.*|machineattr(?:cpus|gpus|memory|disk|slotweight)\d+|jobsuccessexitcode|joblastcheckpointtime"
)
_NESTED_AD_START = re.compile(r"\s*\[\n +\w+ = ")
_SPELLING_OF_MEMBERS = {"devicename": "DeviceName"}  # a GPU's model


def is_from_adstash(document: Mapping[str, Any]) -> bool:
    return document.keys() >= {"RecordTime", "ScheddName", "StartdSlot", "StartdName"}


def adstash_attributes(document: Mapping[str, Any], kinds: Mapping[str, str]) -> dict[str, Any]:
    """Return the job's attributes, by lower-case name. `kinds` has the kind of field of each known attribute."""
    is_rewritten = "@timestamp" in document
    cut_length = _NEW_CUT_LENGTH if is_rewritten else _OLD_CUT_LENGTH
    attributes: dict[str, Any] = {}
    marked: dict[str, Any] = {}
    for name, value in document.items():
        # The older adstash takes a history file's banner for an attribute.
        if name in _ADSTASH_FIELDS or name.startswith("***") or value is None:
            continue
        is_cut = type(value) is str and len(value) == cut_length and value.endswith(_CUT_MARK)
        if is_rewritten and "." in name:
            _add_member(attributes, name, value, kinds)
        elif type(value) is str and name.endswith("_EXPR"):
            marked[name[:-5].lower()] = _expression(value, is_cut=is_cut)
        elif name.endswith("_STRING") and not is_rewritten:  # a value of the wrong type
            marked[name[:-7].lower()] = value
        else:
            attributes[name.lower()] = _typed(name.lower(), value, kinds.get(name.lower()), is_cut=is_cut)
    # The rewritten adstash keeps the case of a user's own `Owner_EXPR`, which must not replace `Owner`.
    return {f"{name}_expr" if name in attributes else name: value for name, value in marked.items()} | attributes


def _add_member(attributes: dict[str, Any], path: str, value: Any, kinds: Mapping[str, str]) -> None:
    """Put a member such as `ToE.When` back into its nested ad. Adstash writes counters as reals, and others as text."""
    attribute, *members = path.split(".", MAX_NESTING - 1)
    names = [attribute.lower(), *(_SPELLING_OF_MEMBERS.get(member, member) for member in members)]
    if type(value) is float and value.is_integer() and abs(value) < 2**63:
        value = int(value)
    elif type(value) is str and names[0] in kinds:
        value = _BOOLEANS.get(value, _number(value))
    nested = attributes
    for name in names[:-1]:
        if type(nested := nested.setdefault(name, {})) is not dict:
            attributes[path.lower()] = value
            return
    nested[names[-1]] = value


def _expression(text: str, *, is_cut: bool) -> Any:
    if _NO_VALUE.fullmatch(text):
        return None
    # A truncated expression does not parse, so it is kept as text inside a call that has no value.
    return Expression(f"truncated({quote(text)})") if is_cut else _parsed(text)


def _parsed(text: str) -> Any:
    try:
        parse_new(text.strip())
    except UnparsableError:
        return text
    return Expression(text.strip())


def _typed(name: str, value: Any, kind: str | None, *, is_cut: bool) -> Any:
    """Give a value the type of its field. A value that does not fit is left for the conversion to set aside."""
    if type(value) is not str:
        return str(value) if name == "jobbatchid" else value
    if kind in ("long", "double", "date") or (kind is None and _NUMBER_NAME.fullmatch(name)):
        return _number(value)
    if kind == "boolean":
        return {**_BOOLEANS, "1": True, "0": False}.get(value, value)
    if kind == "keywords":
        return _names(value, is_cut=is_cut)
    if _NESTED_AD_START.match(value):  # with a member on each line, of which the last may be cut short
        return _parsed(value.rpartition(";\n")[0] + "]" if is_cut else value)
    return value


def _number(text: str) -> Any:
    if not (match := _NUMBER.fullmatch(text)):
        return text
    number = float(text) if match[1] or match[2] else int(text)
    return number if math.isfinite(number) else text


def _names(text: str, *, is_cut: bool) -> Any:
    """Read a list of names, which the older adstash writes as Python does, and the rewritten one as JSON."""
    if is_cut:  # the last name is cut short
        return re.findall(r"""[^\s,'"\[\]]+""", text)[:-1]
    try:
        names = ast.literal_eval(text) if text.startswith("[") and len(text) <= _NEW_CUT_LENGTH else None
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
    return names if type(names) is list and all(type(name) is str for name in names) else text
