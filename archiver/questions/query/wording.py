"""What `query` tells the reader beside its rows."""

from collections.abc import Iterator

from archiver.questions.formatting import counted
from archiver.questions.query.selection import SelectionNotes
from archiver.questions.wording import left_out_notes


def query_warnings(notes: SelectionNotes) -> Iterator[str]:
    for name, nearest in notes.unknown_names.items():
        yield f"{name} is not a field or an attribute of any archived record, so it is undefined.{_hint(nearest)}"
    for name, nearest in notes.unknown_functions.items():
        yield f"{name}() is not a ClassAd function, so its value is an error.{_hint(nearest)}"
    for name in notes.shadowed_fields:
        yield f"Some ads have an attribute {name} of their own, which the constraint read in place of the field."
    for name in notes.pseudonymised_names:
        yield f"{name} is pseudonymised, so the constraint read its pseudonym. --user takes the real name."
    if notes.empty_indices:
        yield f"{notes.empty_indices} holds no record. Check --index-prefix, and that such records are archived."
    if notes.unsafe_records:
        yield (
            f"In {counted(notes.unsafe_records, 'record')}, the constraint names an expression that is circular, too "
            "costly or not safe to evaluate. They are left out if the result depends on it."
        )
    yield from (note.text for note in left_out_notes(notes.left_out, notes.noun))


def limit_note(limit: int, noun: str) -> str:
    return f"The list is cut after {counted(limit, noun)}, and there are more. Raise --limit, or leave it out."


def _hint(nearest: str | None) -> str:
    return f" Did you mean {nearest}?" if nearest else ""
