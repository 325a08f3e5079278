"""What the wording and the JSON of every answer have in common."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict

from archiver.queries.answer import Answer
from archiver.queries.formatting import core_hours, counted, joined
from archiver.queries.totals import LeftOut
from archiver.render.blocks import Sentence
from archiver.text import first_few

_MAX_NAMES = 5
_WHY_LEFT_OUT = {
    "no_slot": "DAGMan and other jobs that the schedd runs itself hold no slot.",
    "mirror": "Routed and Condor-C jobs mirror the usage of others; the setting records.count_mirrors counts them.",
}


def warnings_of(answer: Answer) -> Iterator[Sentence]:
    """What the answer leaves out, with the remedy."""
    if closed := answer.closed_indices:
        what, them = ("index", "it") if len(closed) == 1 else ("indices", "each")
        yield Sentence(
            f"This answer leaves out the closed {what} {first_few(closed, _MAX_NAMES)}. "
            f"Have the search server's administrator open {them}, as with POST /{closed[0]}/_open.",
            "warning",
        )
    if answer.older_documents:
        yield Sentence(
            f"This answer rests on {counted(answer.older_documents, 'document')} of an older schema, so totals may "
            "follow older rules. Have the archive's administrator run `condor-archiver reprocess`.",
            "warning",
        )


def left_out_notes(left_out: Iterable[LeftOut]) -> Iterator[Sentence]:
    for each in left_out:
        failed = each.failed and f"of which {each.failed:,} failed"
        figures = joined([f"{counted(each.jobs, 'job')} with {core_hours(each.core_hours)}", failed])
        yield Sentence(f"Left out of the totals: {figures}. {_WHY_LEFT_OUT[each.usage_class]}")


def answer_json(answer: Answer, fields: dict[str, object] | None = None) -> dict[str, object]:
    """An answer's JSON: `fields`, or else its own, and its warnings. A name such as `class_` loses its underscore."""
    fields = fields or asdict(answer, dict_factory=lambda own: {name.removesuffix("_"): value for name, value in own})
    shared = {"closed_indices": answer.closed_indices, "older_documents": answer.older_documents}
    return {**fields, **shared, "warnings": [each.text for each in warnings_of(answer)]}


def no_match(prefix: str, what: str) -> Sentence:
    return Sentence(f"No {what} in {prefix}-jobs-* matches. Names must be exact, and only finished jobs are there.")
