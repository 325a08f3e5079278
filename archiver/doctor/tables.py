"""Checks the files of `usage.tables`."""

from collections.abc import Iterator

from archiver.config import Config
from archiver.doctor.findings import Finding, Subject
from archiver.doctor.machine import as_service
from archiver.questions.formatting import counted
from archiver.questions.usage.table_file import ALLOCATION, EMAIL, LEADERS, SUBJECTS
from archiver.questions.usage.tables import Tables, is_address

_MISTAKEN_FOR = {"allocation": ALLOCATION, "leader": LEADERS, "mail": EMAIL, "emails": EMAIL, "email_address": EMAIL}


def check_tables(config: Config) -> Iterator[Finding]:
    subject = Subject("usage.tables")
    if config.usage.tables:
        yield from as_service(config, subject, lambda: subject.catching_errors("tables", _content(subject, config)))


def _content(subject: Subject, config: Config) -> Iterator[Finding]:
    tables = Tables(config)
    for file in tables.files:
        yield subject.ok(
            "tables", f"{file.path} has {counted(len(file.lines), file.subject)}: {', '.join(file.headings)}"
        )
        for column in file.headings.keys() & _MISTAKEN_FOR.keys():
            if (meant := _MISTAKEN_FOR[column]) not in file.headings:
                problem = f"{file.place}: the column {file.headings[column]!r} is only a key to split usage by"
                yield subject.warning("tables", problem, f"If it is meant as {meant}, give it that heading.")
    for row in (row for name in SUBJECTS for row in tables.rows(name)):
        for text in row.addresses:
            if not is_address(text):
                fix = "Write it as ann@example.org, with commas between several. Until then it gets no mail."
                yield subject.warning("tables", f"{row.place}: {text[:100]!r} is no mail address", fix)
