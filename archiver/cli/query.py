"""`query`: the records that a ClassAd constraint selects, as rows, groups, ads or whole documents."""

import codecs
import contextlib
import os
import sys
from collections.abc import Generator, Iterable
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, BinaryIO, TextIO, cast

import typer
from typer import Option

from archiver.cli.counts import progress_bar
from archiver.cli.options import SERVER_FLAGS, TimeZoneOption, with_config
from archiver.cli.output import encode_json, write_lines
from archiver.cli.questions import asking, with_filter
from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.logs import Progress
from archiver.core.text import printable
from archiver.output.destination import destination
from archiver.output.history_file import history_lines
from archiver.output.rows import Columns, flat, long_lines, table_lines
from archiver.output.spreadsheet import write_csv
from archiver.questions.filters import Filter, decode_argument
from archiver.questions.query.constraint import Constraint
from archiver.questions.query.question import Layout, QueryResult
from archiver.questions.query.selection import Selection
from archiver.questions.query.sorting import sort_keys
from archiver.questions.query.wording import limit_note, query_warnings
from archiver.records.document import full_body
from archiver.records.exported import exported
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS
from archiver.store.query import Json


class Form(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"
    LONG = "long"


_SUFFIXES = {".csv": Form.CSV, ".jsonl": Form.JSONL, ".parquet": Form.PARQUET, ".txt": Form.TABLE, "": Form.TABLE}
_FIELDS_HELP = (
    "The fields or attributes to print; with --group-by, to sum. For groups there are also 'mean(A)', 'median(A)', "
    "percentiles such as 'p95(A)', 'min(A)', 'max(A)' and 'count(A)'."
)
_SORT_HELP = (
    "Sort by these fields or columns: the largest number or latest date first, and text from A to Z. "
    "A:asc or A:desc chooses the direction. Missing values come last."
)


@with_config(*SERVER_FLAGS, interactive=True)
@with_filter
def query(
    config: Config,
    job_filter: Filter,
    constraints: Annotated[
        list[str] | None,
        Option("--constraint", metavar="EXPR", help="A ClassAd expression, as for condor_history. Can be repeated."),
    ] = None,
    kind: Annotated[str, Option(metavar="|".join(HISTORY_KINDS), help="The kind of record.")] = "jobs",
    fields: Annotated[list[str] | None, Option(metavar="A,B", help=_FIELDS_HELP)] = None,
    group_by: Annotated[
        list[str] | None, Option(metavar="A,B", help="Count and sum by these fields or attributes, day, week or month.")
    ] = None,
    sort: Annotated[list[str] | None, Option(metavar="A,B", help=_SORT_HELP)] = None,
    limit: Annotated[int, Option(metavar="N", min=0, max=10**9, help="Print only the first N rows; 0 prints all.")] = 0,
    time_zone: TimeZoneOption = None,
    form: Annotated[
        Form | None, Option("--format", case_sensitive=False, help="Default: from FILE's suffix, else table.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
) -> None:
    """Select records with a ClassAd constraint, and print or export them.

    Without --fields, --format jsonl prints whole documents, which `backfill` can import,
    and --format long prints whole ClassAds.
    """
    output = None if output == Path("-") else output
    form = form or _form_of(output)
    is_whole = fields is None and group_by is None and form in (Form.JSONL, Form.LONG)
    _check_options(kind, form, output, is_whole=is_whole)
    constraint = _constraint(constraints)
    order = sort_keys(_names(sort, "--sort") or ())
    layout = Layout(_names(fields, "--fields"), _names(group_by, "--group-by"), order, limit or None)
    layout.check()
    # A progress bar would be mixed with the rows if both went to the terminal.
    is_watched = output is None and sys.stdout.isatty() and not (layout.is_grouped or layout.sort)
    progress: Progress
    with asking(config, job_filter, time_zone) as command:
        archive = command.archive.with_closed_as_error() if output else command.archive
        selection = Selection(archive, kind, command.job_filter, constraint)
        try:
            with (
                destination(output) as stream,
                contextlib.nullcontext(lambda *_: None) if is_watched else progress_bar("Reading") as progress,
            ):
                result = QueryResult(selection, layout, progress)
                if is_whole:
                    _write_whole(kind, result.hits(), form, stream)
                else:
                    columns, rows = result.table()
                    with contextlib.closing(rows):
                        _write_rows(columns, rows, form, stream)
                notes = selection.notes()
        except BrokenPipeError:  # as with `| head`; the flush at exit must not fail too
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            notes = selection.notes()
        for warning in query_warnings(notes):
            typer.echo(printable(warning), err=True)
        if result.is_cut:
            typer.echo(limit_note(limit, "group" if layout.is_grouped else notes.noun), err=True)


def _form_of(output: Path | None) -> Form:
    suffix = output.suffix.lower() if output else ""
    if suffix not in _SUFFIXES:
        raise UsageError(
            f"cannot tell the format from the suffix {suffix} of --output",
            f"Give --format, or one of the suffixes {', '.join(filter(None, _SUFFIXES))}. To compress, use a pipe.",
        )
    return _SUFFIXES[suffix]


def _check_options(kind: str, form: Form, output: Path | None, *, is_whole: bool) -> None:
    if kind not in HISTORY_KINDS:
        raise UsageError(f"--kind {kind} is unknown", f"Give one of {', '.join(HISTORY_KINDS)}.")
    if form is Form.LONG and is_whole and kind not in JOB_KINDS:
        raise UsageError(f"{kind} cannot be printed as whole ClassAds", "Give --fields, or --format jsonl.")
    if form is Form.PARQUET and output is None and sys.stdout.isatty():
        raise UsageError("Parquet is binary, and cannot be written to a terminal", "Give -o FILE.")
    if form is Form.PARQUET and not find_spec("pyarrow"):
        raise UsageError("Parquet needs pyarrow", f"Install it with: {sys.executable} -m pip install pyarrow")


def _constraint(typed: list[str] | None) -> Constraint | None:
    """Join the constraints. Each is first checked alone, so that an error gives a position in the typed text."""
    os.environ["CONDOR_CONFIG"] = "ONLY_ENV"  # no pool is asked, so a fault in its configuration need not matter
    texts = [decode_argument(text) for text in typed or ()]
    checked = [Constraint(text) for text in texts]
    return Constraint(" && ".join(f"({text}\n)" for text in texts)) if checked[1:] else next(iter(checked), None)


def _names(typed: list[str] | None, option: str) -> list[str] | None:
    if typed is None:
        return None
    names = [name.strip() for name in decode_argument(",".join(typed)).split(",")]
    if not all(names):
        raise UsageError(f"{option} has an empty name", "Give names with commas between them, such as Owner,CoreHr.")
    return names


def _write_rows(columns: Columns, rows: Iterable[list[Any]], form: Form, stream: BinaryIO) -> None:
    if form is Form.PARQUET:
        from archiver.output.parquet import write_parquet

        write_parquet(columns, rows, stream)
    elif form is Form.CSV:
        text = cast(TextIO, codecs.getwriter("utf-8")(stream))
        write_csv(list(columns), ([flat(value) for value in row] for row in rows), text)
    elif form is Form.JSONL:
        stream.writelines(encode_json(dict(zip(columns, row, strict=True)), one_line=True) for row in rows)
    else:
        write_lines((table_lines if form is Form.TABLE else long_lines)(columns, rows), stream)


def _write_whole(kind: str, hits: Generator[Json], form: Form, stream: BinaryIO) -> None:
    with contextlib.closing(hits):
        if form is Form.LONG:
            write_lines(history_lines(full_body(hit["_source"]) for hit in hits), stream)
        else:
            documents = (exported(kind, hit["_id"], hit["_version"], hit["_source"]) for hit in hits)
            stream.writelines(encode_json(document, one_line=True) for document in documents)
