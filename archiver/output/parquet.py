"""Rows as a Parquet file. This module needs the extra `parquet`."""

import tempfile
from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any

import orjson
import pyarrow
import pyarrow.parquet

from archiver.output.rows import Columns, Rows

_GROUP_BYTES = 4 * 2**20  # of JSON, which takes about ten times that as Python's objects
_TIME = pyarrow.timestamp("ms", tz="UTC")
_TEXT = pyarrow.string()
_ARROW_TYPES = {
    frozenset({int}): pyarrow.int64(),
    frozenset({float}): pyarrow.float64(),
    frozenset({int, float}): pyarrow.float64(),
    frozenset({bool}): pyarrow.bool_(),
    frozenset({str}): _TEXT,
}
_DECLARED: dict[str | None, set[Any]] = {
    "keyword": {str},
    "keywords": {list, (str,)},
    "long": {int},
    "double": {float},
    "boolean": {bool},
}


def write_parquet(columns: Columns, rows: Rows, output: IO[bytes]) -> None:
    """Write the rows, through a temporary file, since a user's attribute has no type until all rows are seen."""
    seen = [set(_DECLARED.get(kind, ())) for kind in columns.values()]
    with tempfile.TemporaryFile() as spool:
        for row in rows:
            for types, value in zip(seen, row, strict=True):
                types.update(_types_in(value))
            spool.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
        spool.seek(0)
        arrow_types = [_arrow_type(kind, types) for kind, types in zip(columns.values(), seen, strict=True)]
        schema = pyarrow.schema(zip(columns, arrow_types, strict=True))
        with pyarrow.parquet.ParquetWriter(output, schema, compression="zstd") as writer:
            while lines := spool.readlines(_GROUP_BYTES):
                by_column = zip(*map(orjson.loads, lines), strict=True)
                writer.write_table(pyarrow.table(list(map(_array, by_column, arrow_types)), schema=schema))


def _types_in(value: Any) -> Iterator[Any]:
    """Yield the value's type, and the type of each item of a list in a tuple."""
    if value is not None:
        yield float if type(value) is int and value >= 2**63 else type(value)
    if type(value) is list:
        yield from ((item_type,) for item in value for item_type in _types_in(item))


def _arrow_type(kind: str | None, types: set[Any]) -> Any:
    if kind == "date":
        return _TIME
    items = {seen[0] for seen in types if type(seen) is tuple}
    if types - {(seen,) for seen in items} == {list} and (item_type := _ARROW_TYPES.get(frozenset(items or {str}))):
        return pyarrow.list_(item_type)
    return _ARROW_TYPES.get(frozenset(types), _TEXT)


def _array(values: tuple[Any, ...], arrow_type: Any) -> Any:
    return pyarrow.array([_converted(value, arrow_type) for value in values], arrow_type)


def _converted(value: Any, arrow_type: Any) -> Any:
    if value is None:
        return None
    if arrow_type is _TIME:
        return datetime.fromisoformat(value) if type(value) is str else value * 1000
    if arrow_type is _TEXT and type(value) is not str:
        return orjson.dumps(value).decode()
    if type(value) is list:
        return [_converted(item, arrow_type.value_type) for item in value]
    return float(value) if type(value) is int and pyarrow.types.is_floating(arrow_type) else value
