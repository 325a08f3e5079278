"""The types of document fields. A type says how a value is validated and mapped."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

SCHEMA_VERSION = 3
EARLIEST_DATE = 631_152_000  # 1990
LATEST_DATE = 4_102_444_800  # 2100
KEYWORD_CHARACTERS = 2048  # a longer value is stored, but cannot be searched for
MAX_LONG = 2**63 - 1

Values = Mapping[str, Any]  # attributes by name


@dataclass(frozen=True, eq=False)
class FieldType:
    """How a field is stored: its type's name in the field reference, and its mapping on the server."""

    kind: str
    mapping: dict[str, Any]


KEYWORD = FieldType("keyword", {"type": "keyword", "ignore_above": KEYWORD_CHARACTERS})
KEYWORD_LIST = FieldType("keywords", KEYWORD.mapping)
LABEL = FieldType("keyword", KEYWORD.mapping)
# Doc values are enough to filter, sort and chart numbers by. An index as well would cost a sixth more disk.
LONG = FieldType("long", {"type": "long", "index": False})
DOUBLE = FieldType("double", {"type": "double", "index": False})
BOOLEAN = FieldType("boolean", {"type": "boolean"})
DATE = FieldType("date", {"type": "date", "format": "epoch_second||strict_date_optional_time"})
ISO_DATE = FieldType("date", {"type": "date", "format": "strict_date_optional_time||epoch_second"})
UNSEARCHED = FieldType("stored", {"type": "keyword", "index": False, "doc_values": False})
OPAQUE = FieldType("stored", {"type": "object", "enabled": False})

_Measure = Annotated[float, Field(ge=0, le=1e18, allow_inf_nan=False)]
_Integer = Annotated[int, Field(ge=-MAX_LONG, le=MAX_LONG)]
_Seconds = Annotated[int, Field(ge=0, lt=EARLIEST_DATE)]  # more is a date, which HTCondor has written as a duration
WholeNumber = Annotated[int, Field(ge=0, le=MAX_LONG)]

Keyword = Annotated[str | None, KEYWORD]
Label = Annotated[str | None, LABEL]  # a name that some ads write as a number
Keywords = Annotated[list[str] | None, KEYWORD_LIST]
Unsearched = Annotated[str | None, UNSEARCHED]
Clause = Annotated[str | bool | None, UNSEARCHED]  # a constraint: as text, or as an expression that may have a value
Lines = Annotated[list[str] | None, UNSEARCHED]
Integer = Annotated[_Integer | None, LONG]
Count = Annotated[WholeNumber | None, LONG]
Real = Annotated[_Integer | Annotated[float, Field(allow_inf_nan=False)] | None, DOUBLE]
Measure = Annotated[_Measure | None, DOUBLE]  # never negative
Quantity = Annotated[WholeNumber | _Measure | None, DOUBLE]  # never negative; a whole number stays one
Seconds = Annotated[_Seconds | None, LONG]
Duration = Annotated[_Seconds | Annotated[float, Field(ge=0, lt=EARLIEST_DATE)] | None, DOUBLE]
Kibibytes = Annotated[Annotated[int, Field(ge=0, le=2**42)] | None, LONG]
Flag = Annotated[bool | None, BOOLEAN]
Date = Annotated[Annotated[int, Field(ge=EARLIEST_DATE, lt=LATEST_DATE)] | None, DATE]  # epoch seconds
IsoDate = Annotated[str | None, ISO_DATE]
Opaque = Annotated[dict[str, Any] | None, OPAQUE]


def described(description: str, **options: Any) -> Any:
    """Declare a field, with its text for docs/fields.md."""
    return Field(None, description=description, **options)


def added(schema: int, description: str) -> Any:
    """Declare a job field that is new in `schema`. A site that has promoted an attribute of that name keeps it."""
    return described(description, json_schema_extra={"since": schema})


class Fields(BaseModel):
    """A group of fields. What is not known is absent from the document."""

    model_config = ConfigDict(extra="forbid", defer_build=True, populate_by_name=True, protected_namespaces=())


class Record(Fields):
    """What every document has."""

    timestamp: IsoDate = described("The document's time; for a job, when it left the queue.", alias="@timestamp")
    schema_version: Count = described("Version of the document's layout.")


@cache
def field_types(model: type[Fields]) -> dict[str, FieldType]:
    """Return each field's name in the document, with its type."""
    return {
        field.alias or name: next(item for item in field.metadata if isinstance(item, FieldType))
        for name, field in model.model_fields.items()
    }
