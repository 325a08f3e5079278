"""Validates a dict's values against a model's fields, one by one."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import CoreConfig, CoreSchema, SchemaValidator

from archiver.records.fields import Fields, Values


class Validated(NamedTuple):
    valid: dict[str, Any]  # by the field's name
    invalid: list[str]
    unknown: dict[str, Any]  # those that have no field


class _Usual(NamedTuple):
    """The type of a field's usual values and, for numbers, the range in which the field takes them as they are."""

    kind: type | None = None
    low: Any = None
    high: Any = None


class FieldValidator:
    """Checks as a strict model would. `key_of` gives the key under which a field's value is looked for.

    A model looks for each of its fields, and an ad has only a quarter of them. So this goes through the values
    instead, and asks pydantic only about those that are not plainly of their field's type and within its range.
    """

    def __init__(self, annotations: Mapping[str, Any], key_of: Callable[[str], str] = str) -> None:
        self._fields = {key_of(name): (name, *_usual(each), _validator(each)) for name, each in annotations.items()}

    def validate(self, values: Values) -> Validated:
        valid, invalid, unknown = result = Validated({}, [], {})
        find = self._fields.get
        for key, value in values.items():
            if (field := find(key)) is None:
                unknown[key] = value
                continue
            name, kind, low, high, validator = field
            if type(value) is kind and (low is None or low <= value <= high):
                valid[name] = value
                continue
            try:
                valid[name] = validator.validate_python(value)
            except ValidationError:
                invalid.append(key)
        return result


def annotations_of(model: type[Fields]) -> dict[str, Any]:
    return {name: field.annotation for name, field in model.model_fields.items()}


@cache
def _schema_of(annotation: Any) -> CoreSchema:
    return TypeAdapter(annotation).core_schema


@cache
def _validator(annotation: Any) -> SchemaValidator:
    return SchemaValidator(_schema_of(annotation), CoreConfig(strict=True))


@cache
def _usual(annotation: Any) -> _Usual:
    schema: Any = _schema_of(annotation)
    if schema["type"] == "nullable":
        schema = schema["schema"]
    if schema["type"] == "union":
        schema = schema["choices"][0]
    rules = schema.keys() - {"type", "metadata", "allow_inf_nan"}
    if schema["type"] in ("str", "bool") and not rules:
        return _Usual(str if schema["type"] == "str" else bool)
    if schema["type"] in ("int", "float") and rules == {"ge", "le"}:
        return _Usual(int if schema["type"] == "int" else float, schema["ge"], schema["le"])
    if schema["type"] == "int" and rules == {"ge", "lt"}:
        return _Usual(int, schema["ge"], schema["lt"] - 1)
    return _Usual()
