"""Defines the findings that a check reports."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from archiver.core.errors import ArchiverError
from archiver.core.times import human_duration

CLOCK_TOLERANCE = 30  # seconds


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    check: str  # a fixed word, for scripts
    subject: str
    message: str
    fix: str | None = None


class Subject(NamedTuple):
    """Makes the findings about one server, daemon or directory."""

    name: str

    def ok(self, check: str, message: str) -> Finding:
        return Finding("ok", check, self.name, message)

    def warning(self, check: str, message: str, fix: str) -> Finding:
        return Finding("warning", check, self.name, message, fix)

    def error(self, check: str, message: str, fix: str) -> Finding:
        return Finding("error", check, self.name, message, fix)

    def failure(self, check: str, error: ArchiverError) -> Finding:
        return self.error(check, error.problem, error.remedy)

    def catching_errors(self, check: str, findings: Iterable[Finding]) -> Iterator[Finding]:
        """Yield a check's findings, and an error if the check cannot finish."""
        try:
            yield from findings
        except ArchiverError as error:
            yield self.failure(check, error)

    def clock(self, ahead: float, of: str = "this machine's") -> Finding:
        if abs(ahead) <= CLOCK_TOLERANCE:
            return self.ok("clock", f"its clock agrees with {of}")
        direction = "ahead of" if ahead > 0 else "behind"
        return self.wrong_clock(f"its clock is {human_duration(abs(ahead))} {direction} {of}")

    def wrong_clock(self, message: str) -> Finding:
        fix = "Synchronise both (`timedatectl set-ntp true`): tokens, snapshots and retention rely on it."
        return self.warning("clock", message, fix)


def excused(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Turn errors into warnings, for a dead collector or server whose spare answers."""
    return (finding._replace(level="warning") if finding.level == "error" else finding for finding in findings)
