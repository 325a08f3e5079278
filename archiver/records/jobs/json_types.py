"""Restores the types of job attributes in JSON that has been through a spreadsheet or another archive."""

import re
from functools import cache
from typing import Any

from archiver.classad.attribute_loops import strings_and_large_numbers
from archiver.records.dates import as_date
from archiver.records.fields import LATEST_DATE, field_types
from archiver.records.jobs.attributes import JobAttributes

_NUMBER = re.compile(r"\s*-?[0-9]{1,19}(\.[0-9]{1,20})?([eE][-+]?[0-9]{1,2})?\s*")
_BOOLEANS = {"true": True, "false": False}


@cache
def _kinds() -> dict[str, str]:
    """Return the field's type for each attribute that should be a boolean, a number or a date."""
    kinds = {name.lower(): mapped.kind for name, mapped in field_types(JobAttributes).items()}
    return {name: kind for name, kind in kinds.items() if kind in ("boolean", "long", "double", "date")}


def restore_types(values: dict[str, Any]) -> None:
    """Turn text into the number or boolean that its attribute should be, and milliseconds into seconds."""
    kinds = _kinds()
    for name in strings_and_large_numbers(values, kinds, LATEST_DATE):
        value = values[name]
        if type(value) is str and kinds[name] == "boolean":
            value = _BOOLEANS.get(value.lower(), value)
        elif type(value) is str and (found := _NUMBER.fullmatch(value)):
            value = float(value) if found[1] or found[2] else int(value)
        if kinds[name] == "date" and type(value) is not str and value >= LATEST_DATE:
            value = as_date(value // 1000) or value
        values[name] = value
