"""What the commands that ask a question share: the archive, the filter's options, and printing the answer."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any

import typer
from typer import Option

from archiver.cli.options import Command, Since, Until
from archiver.cli.output import print_blocks, print_json
from archiver.config import Config
from archiver.core.errors import ExitStatus
from archiver.core.periods import zone_named
from archiver.core.text import printable
from archiver.questions.blocks import Block, Break, Sentence
from archiver.questions.filters import Filter
from archiver.questions.people import require_single_people
from archiver.questions.wording import answer_json, omission_warnings, with_omissions
from archiver.store.archive import Archive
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
        job_filter = Filter.parse({key: given.pop(key) for key in FILTER_FIELDS}, since, until)
        command(config, job_filter, **given)

    config, _, *declared = inspect.signature(command).parameters.values()
    run.__signature__ = inspect.Signature([config, *declared, *added])  # type: ignore[attr-defined]
    return run


class Asking:
    """One command's use of the archive. The output says what the answer leaves out.

    Questions take `job_filter` from here, since only the archive may know the zone of the dates that were typed.
    """

    def __init__(self, config: Config, typed_filter: Filter, time_zone: str | None) -> None:
        self.archive = Archive.open(config, skips_closed=True)
        zone = self.archive.config.time_zone if time_zone is None else zone_named(time_zone, "--time-zone")
        self.job_filter = typed_filter.in_zone(zone)
        self.has_warned = False

    def warnings(self) -> list[Sentence]:
        """Return the warnings about all that was read, for the caller to put in its output."""
        self.has_warned = True
        return list(omission_warnings(self.archive.omissions))

    def print_json(self, data: Mapping[str, object]) -> None:
        self.has_warned = True
        print_json(with_omissions(data, self.archive.omissions))

    def print_answer(
        self, answer: object, blocks: Iterable[Block], *, as_json: bool = False, prose: Callable[[str], str] = str
    ) -> None:
        """Print an answer as JSON, or as its blocks followed by its warnings."""
        if as_json:
            self.print_json(answer_json(answer))
        else:
            warnings = self.warnings()
            print_blocks([*blocks, Break(), *warnings] if warnings else blocks, prose)


@contextlib.contextmanager
def asking(config: Config, job_filter: Filter, time_zone: str | None = None) -> Iterator[Asking]:
    """Let a command skip closed indices. The command then exits with status 3, and always prints the warning.

    A filter whose user's name is several people's is refused. `time_zone` takes the place of the site's zone.
    """
    command = Asking(config, job_filter, time_zone)
    require_single_people(command.archive, job_filter.names.get("user", ()))
    yield command
    if not command.has_warned:
        for warning in command.warnings():
            typer.echo(printable(warning.text), err=True)
    if command.archive.omissions.closed:
        raise typer.Exit(ExitStatus.ATTENTION)
