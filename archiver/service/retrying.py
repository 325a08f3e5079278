"""Sending dead letters again, and forgetting those whose job has arrived since."""

import contextlib
from collections.abc import Sequence
from itertools import islice

from archiver.errors import StoreError
from archiver.logs import log, warn_sparingly
from archiver.pipeline import Pipeline, Tally
from archiver.sources.batch import Batch
from archiver.state.dead_letters import DeadLetter
from archiver.store.connection import Connection
from archiver.store.lookup import stored_versions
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


def forget_settled_letters(pipeline: Pipeline) -> None:
    """Remove each letter whose record the archive has in a form at least as good. Any trouble leaves them."""
    letters, forgotten = pipeline.state.dead_letters, 0
    connection = Connection(pipeline.config, patience=0)
    named = ((letter, document) for letter in letters if (document := letter.awaited))
    with contextlib.suppress(StoreError):
        while page := list(islice(named, 100)):
            versions = stored_versions(connection, [document.place for _, document in page])
            for (letter, document), version in zip(page, versions, strict=True):
                if version >= document.version:
                    letters.remove(letter)
                    forgotten += 1
    if forgotten:
        log.info("removed dead letters whose jobs are now archived", count=forgotten)
