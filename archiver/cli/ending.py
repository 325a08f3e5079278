"""Ends a command: logs its problems, prints its result as JSON or as text, and sets the exit status."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import typer

from archiver.cli.output import print_json
from archiver.core.errors import ExitStatus
from archiver.core.logs import log


def finish(
    result: object,
    print_text: Callable[[], None],
    *,
    as_json: bool,
    problems: Sequence[str] = (),
    warnings: Sequence[str] = (),
    status: ExitStatus = ExitStatus.DONE,
) -> NoReturn:
    """Print `result` as JSON, or else call `print_text`. Exit with `status`, or as unfinished after a problem."""
    for problem in problems:
        log.error(problem)
    for warning in warnings:
        log.warning(warning)
    if as_json:
        print_json(result)
    else:
        print_text()
    raise typer.Exit(ExitStatus.UNFINISHED if problems else status)
