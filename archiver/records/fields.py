"""The types of document fields. Each says how a value is validated and how it is mapped."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic_core import SchemaValidator, core_schema

SCHEMA_VERSION = 1
EARLIEST_DATE = 631_152_000  # 1990
LATEST_DATE = 4_102_444_800  # 2100
KEYWORD_CHARACTERS = 2048  # a longer value is stored, but cannot be searched for


@dataclass(frozen=True, eq=False)
class Mapped:
    """`kind` is the type's name in the field reference, and `mapping` what the server is told."""

    kind: str
    mapping: dict[str, Any]


KEYWORD = Mapped("keyword", {"type": "keyword", "ignore_above": KEYWORD_CHARACTERS})
KEYWORD_LIST = Mapped("keywords", KEYWORD.mapping)
LABEL = Mapped("keyword", KEYWORD.mapping)
# Doc values are enough to filter, sort and chart numbers by. An index as well would cost a sixth more disk.
LONG = Mapped("long", {"type": "long", "index": False})
DOUBLE = Mapped("double", {"type": "double", "index": False})
BOOLEAN = Mapped("boolean", {"type": "boolean"})
DATE = Mapped("date", {"type": "date", "format": "epoch_second||strict_date_optional_time"})
ISO_DATE = Mapped("date", {"type": "date", "format": "strict_date_optional_time||epoch_second"})
UNSEARCHED = Mapped("stored", {"type": "keyword", "index": False, "doc_values": False})
OPAQUE = Mapped("stored", {"type": "object", "enabled": False})

_INT64 = 2**63 - 1
_Measure = Annotated[float, Field(ge=0, le=1e18, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=0, le=_INT64)]

Keyword = Annotated[str | None, KEYWORD]
Label = Annotated[str | None, LABEL]  # a name that some ads write as a number
Keywords = Annotated[list[str] | None, KEYWORD_LIST]
Unsearched = Annotated[str | None, UNSEARCHED]
Clause = Annotated[str | bool | None, UNSEARCHED]  # a constraint: as text, or as an expression that may have a value
Lines = Annotated[list[str] | None, UNSEARCHED]
Integer = Annotated[Annotated[int, Field(ge=-_INT64, le=_INT64)] | None, LONG]
Count = Annotated[_Count | None, LONG]
Real = Annotated[Annotated[float, Field(allow_inf_nan=False)] | None, DOUBLE]
Measure = Annotated[_Measure | None, DOUBLE]  # never negative
Quantity = Annotated[_Count | _Measure | None, DOUBLE]  # usually whole, but an expression may give a fraction
Flag = Annotated[bool | None, BOOLEAN]
Date = Annotated[Annotated[int, Field(ge=EARLIEST_DATE, lt=LATEST_DATE)] | None, DATE]  # epoch seconds
IsoDate = Annotated[str | None, ISO_DATE]
Opaque = Annotated[dict[str, Any] | None, OPAQUE]


def about(description: str, **options: Any) -> Any:
    return Field(None, description=description, **options)


class Fields(BaseModel):
    """A group of fields. What is not known is absent from the document."""

    model_config = ConfigDict(extra="forbid", defer_build=True, populate_by_name=True, protected_namespaces=())


class Record(Fields):
    """What every document has."""

    timestamp: IsoDate = about("The document's time; for a job, when it left the queue.", alias="@timestamp")
    schema_version: Count = about("Version of the document's layout.")


@cache
def field_types(model: type[Fields]) -> dict[str, Mapped]:
    """Each field's name in the document, with its type."""
    return {
        field.alias or name: next(item for item in field.metadata if isinstance(item, Mapped))
        for name, field in model.model_fields.items()
    }


@cache
def _schema_of(annotation: Any) -> core_schema.CoreSchema:
    return TypeAdapter(annotation).core_schema


def attribute_validator(annotations: dict[str, Any]) -> SchemaValidator:
    """Validates as a strict model with these fields would, from their names in lower case.

    It gives a dict of only the fields that are set, which takes half the time of making and dumping a model.
    """
    fields = {
        name: core_schema.typed_dict_field(_schema_of(annotation), required=False, validation_alias=name.lower())
        for name, annotation in annotations.items()
    }
    strict = core_schema.CoreConfig(strict=True)
    return SchemaValidator(core_schema.typed_dict_schema(fields, extra_behavior="ignore", config=strict), strict)
