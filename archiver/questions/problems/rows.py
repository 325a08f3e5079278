"""Problems as the rows of a stored pass, and back."""

from collections.abc import Iterator, Sequence

from archiver.questions.problems.conditions import CONDITIONS, command_for
from archiver.records.document import Document
from archiver.records.fields import KEYWORD_CHARACTERS
from archiver.records.problems import PROBLEMS, Problem, ProblemRow, Severity
from archiver.records.snapshots.rows import Row, digest, documents, key_of, pass_row

LEVEL = "problem"
_FIELD_OF_LABEL = {"site": "Site", "host": "Host", "schedd": "ScheddName", "pool": "Pool", "source": "Source"} | {
    "negotiator": "NegotiatorName",
    "endpoint": "Endpoint",
    "archiver": "Archiver",
}


def problem_documents(problems: Sequence[Problem], prefix: str, at: int, interval: float) -> list[Document]:
    """Return the pass that lists these problems, which are in their order. The `pass` row is last."""
    return list(documents(PROBLEMS, ProblemRow, at, interval, _rows(problems, prefix)))


def _rows(problems: Sequence[Problem], prefix: str) -> Iterator[Row]:
    for position, problem in enumerate(problems):
        names = {_FIELD_OF_LABEL[label]: name for label, name in problem.about.items() if name}
        values = {
            "Severity": problem.severity.value,
            "Urgency": len(problems) - position,
            "Subject": problem.subject or None,
            "Message": problem.message[:KEYWORD_CHARACTERS],
            "Command": command_for(problem, prefix),
            "Since": problem.since,
            "LastSeen": problem.last_seen,
            "Occurrence": digest(problem.key, problem.since),
            "Jobs": problem.jobs,
            "Cores": problem.cores,
            "Problems": 1,
        }
        yield Row(LEVEL, key_of(Kind=problem.kind, **names), values)
    yield pass_row(1, [])


def problems_in(rows: Sequence[ProblemRow]) -> Iterator[Problem]:
    """Yield the rows' problems."""
    for row in rows:
        if condition := CONDITIONS.get(row.Kind or ""):
            about = {label: getattr(row, _FIELD_OF_LABEL[label]) or "" for label in condition.labels}
            times = row.Since or 0, row.LastSeen or 0
            yield Problem(
                condition.kind, Severity(row.Severity or ""), about, row.Message or "", *times, row.Jobs, row.Cores
            )
