"""The options of `usage` that say whom to mail."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from typer import Option

from archiver.config import Config
from archiver.core.errors import UsageError


class MailSubject(StrEnum):
    PROJECT = "project"
    USER = "user"
    GROUP = "group"


MailEach = Annotated[
    list[MailSubject] | None,
    Option(case_sensitive=False, help="Send each one its own report, at its address in the setting usage.tables."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Show who would be mailed what, and send nothing.")]
Again = Annotated[bool, Option("--again", help="Also mail those who have had this report.")]


@dataclass(frozen=True)
class Mailing:
    """The options that say whom to mail. A mailing is false if they name nobody."""

    whole: bool
    each: Sequence[str]
    dry_run: bool = False
    again: bool = False
    when_due: bool = False

    def __bool__(self) -> bool:
        return bool(self.whole or self.each)

    def check(self, config: Config) -> None:
        if not self and (self.dry_run or self.again):
            raise UsageError("--dry-run and --again are about mail", "Give --mail or --mail-each too.")
        if self.whole and not config.mail.to:
            raise UsageError("--mail has no recipient", "List the addresses in the setting mail.to.")
