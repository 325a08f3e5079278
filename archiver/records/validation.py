"""Validates a dict's values against a model's fields, one by one."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import CoreConfig, CoreSchema, SchemaValidator

from archiver.classad.attribute_loops import Field, sort_by_field
from archiver.records.fields import Fields

_UNRULED_TYPES = {"str": str, "bool": bool}
_NO_RANGE = (1, 0)


class Validated(NamedTuple):
    valid: dict[str, Any]  # by the field's name
    invalid: list[str]
    unknown: dict[str, Any]  # the values that have no field


class FieldValidator:
    """Checks as a strict model would. `key_of` gives the key under which a field's value is looked for.

    A model looks for each of its fields, and an ad has only a quarter of them. So this class goes through the
    values instead, and asks pydantic only about values that are not plainly of their field's type and range.
    """

    def __init__(self, annotations: Mapping[str, Any], key_of: Callable[[str], str] = str) -> None:
        # The readers intern names too, so a look-up compares no text.
        self._fields: dict[str, Field] = {
            sys.intern(key_of(name)): (sys.intern(name), *_usual_values(annotation))
            for name, annotation in annotations.items()
        }
        self._validators = {key_of(name): (name, _validator(annotation)) for name, annotation in annotations.items()}

    def validate(self, values: dict[str, Any]) -> Validated:
        valid, unusual, unknown = sort_by_field(values, self._fields)
        invalid = []
        for key in unusual:
            name, validator = self._validators[key]
            try:
                valid[name] = validator.validate_python(values[key])
            except ValidationError:
                invalid.append(key)
        return Validated(valid, invalid, unknown)


def fits(annotation: Any, value: Any) -> bool:
    """Return whether the value has this type, without any conversion."""
    return _validator(annotation).isinstance_python(value)


def annotations_of(model: type[Fields]) -> dict[str, Any]:
    return {name: field.annotation for name, field in model.model_fields.items()}


@cache
def _schema_of(annotation: Any) -> CoreSchema:
    return TypeAdapter(annotation).core_schema


@cache
def _validator(annotation: Any) -> SchemaValidator:
    return SchemaValidator(_schema_of(annotation), CoreConfig(strict=True))


@cache
def _usual_values(annotation: Any) -> tuple[tuple[type, ...], int, int, float, float]:
    """Return the types and the ranges of numbers that the field takes as they are."""
    schema: Any = _schema_of(annotation)
    if schema["type"] == "nullable":
        schema = schema["schema"]
    types: list[type] = []
    ranges: dict[str, tuple[Any, Any]] = {"int": _NO_RANGE, "float": _NO_RANGE}
    for choice in reversed(schema.get("choices", [schema])):  # of two ranges, the first is the usual one
        kind, rules = choice["type"], choice.keys() - {"type", "metadata", "allow_inf_nan"}
        if kind in _UNRULED_TYPES and not rules:
            types.append(_UNRULED_TYPES[kind])
        elif kind == "dict" and choice["values_schema"]["type"] == "any":  # a nested ad, whose names are text
            types.append(dict)
        elif kind == "float" and not rules:
            ranges[kind] = -sys.float_info.max, sys.float_info.max
        elif kind in ranges and rules in ({"ge", "le"}, {"ge", "lt"}):
            ranges[kind] = choice["ge"], choice["le"] if "le" in rules else choice["lt"] - 1
    return tuple(types), *ranges["int"], *ranges["float"]
