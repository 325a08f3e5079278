"""Restores the types of job attributes in JSON that has been through a spreadsheet or another archive."""

import re
from functools import cache
from typing import Any

from archiver.records.attributes import JobAttributes
from archiver.records.dates import as_date
from archiver.records.fields import LATEST_DATE, field_types

_NUMBER = re.compile(r"\s*-?[0-9]{1,19}(\.[0-9]{1,20})?([eE][-+]?[0-9]{1,2})?\s*")
_BOOLEANS = {"true": True, "false": False}


@cache
def _names(*kinds: str) -> frozenset[str]:
    return frozenset(name.lower() for name, mapped in field_types(JobAttributes).items() if mapped.kind in kinds)


def restore_types(values: dict[str, Any]) -> None:
    """Turn text into the number or boolean that its attribute should be, and milliseconds into seconds."""
    texts = [name for name, value in values.items() if type(value) is str]
    for name in _names("boolean").intersection(texts):
        values[name] = _BOOLEANS.get(values[name].lower(), values[name])
    for name in _names("long", "double", "date").intersection(texts):
        if found := _NUMBER.fullmatch(value := values[name]):
            values[name] = float(value) if found[1] or found[2] else int(value)
    for name in _names("date"):
        if type(value := values.get(name, 0)) in (int, float) and value >= LATEST_DATE:
            values[name] = as_date(value // 1000) or value
