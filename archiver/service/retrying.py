"""Sending dead letters again."""

from collections.abc import Sequence

from archiver.logs import warn_sparingly
from archiver.pipeline import Pipeline, Tally
from archiver.sources.batch import Batch
from archiver.state.dead_letters import DeadLetter
from archiver.store.searches import refresh
from archiver.store.templates import install_templates


def retry_letters(pipeline: Pipeline, letters: Sequence[DeadLetter]) -> Tally:
    """A letter goes once the server has its record. One that is refused again stays, with the new reason."""
    total = Tally()
    if any(letter.record_id for letter in letters):
        install_templates(pipeline.connection)
    for letter in letters:
        if not letter.record_id:
            warn_sparingly("a dead letter holds no job that could be stored", id=letter.id, cause=letter.reason)
            total.refused += 1
            continue
        tally = pipeline.archive(letter.source, Batch(documents=[letter.document]))
        total.add(tally)
        if not tally.refused:
            pipeline.state.dead_letters.remove(letter)
    refresh(pipeline.connection)
    return total
