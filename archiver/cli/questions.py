"""What the commands that ask a question share: the filter's options, and printing the answer."""

import functools
import inspect
from collections.abc import Iterable
from typing import Annotated, Any

from typer import Option

from archiver.cli.options import Command, Since, Until
from archiver.cli.output import print_blocks, print_json
from archiver.config import Config
from archiver.queries.answer import Answer
from archiver.queries.filters import Filter
from archiver.render.answer import answer_json, warnings_of
from archiver.render.blocks import Block, Break
from archiver.store.query import FILTER_FIELDS


def with_filter(command: Command) -> Command:
    """Give a command the filter's options, and pass it the `Filter` as its second argument."""
    options: dict[str, Any] = {
        key: Annotated[list[str] | None, Option(metavar="NAME", help=f"Only this {key}. Can be repeated.")]
        for key in FILTER_FIELDS
    }
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in (options | {"since": Since, "until": Until}).items()
    ]

    @functools.wraps(command)
    def run(config: Config, since: str | None, until: str | None, **given: Any) -> None:
        wanted = Filter.parse({key: given.pop(key) for key in FILTER_FIELDS}, since, until)
        command(config, wanted, **given)

    config, _, *own = inspect.signature(command).parameters.values()
    run.__signature__ = inspect.Signature([config, *own, *added])  # type: ignore[attr-defined]
    return run


def print_answer(
    answer: Answer, blocks: Iterable[Block], *, as_json: bool = False, as_submit_file: bool = False
) -> None:
    """Print an answer as JSON, or as its blocks followed by its warnings."""
    if as_json:
        print_json(answer_json(answer))
    else:
        warnings = list(warnings_of(answer))
        print_blocks([*blocks, Break(), *warnings] if warnings else blocks, as_submit_file=as_submit_file)
