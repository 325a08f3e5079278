"""Opens the pipeline for a command or for the daemon."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from archiver.config import Config
from archiver.core.errors import StateError
from archiver.core.logs import log
from archiver.core.times import ALL_TIME, TimeRange
from archiver.core.workers import tune_memory
from archiver.ingest.conversion import Converter
from archiver.ingest.pipeline import Pipeline
from archiver.state import State
from archiver.store.client import Client


def open_pipeline(
    config: Config, *, retry_timeout: float | None = None, times: TimeRange = ALL_TIME, owns_state: bool = False
) -> Pipeline:
    """Build the pipeline. Raise `UsageError` for whatever in the configuration cannot work."""
    state = State(config.state_dir, owns=owns_state)
    with contextlib.suppress(StateError):  # `verify` needs no state
        config = config.with_archive_id(state.archive_id(config.index_prefix, config.node_urls, config.archive_id))
    converter = Converter(config, times=times)
    if converter.hooks:
        converter.hooks.check()
    pipeline = Pipeline(converter, Client(config, retry_timeout), state)
    tune_memory()
    return pipeline


@contextlib.contextmanager
def with_usable_state(config: Config) -> Iterator[Config]:
    """Yield the configuration, with a temporary state directory if this user cannot write the real one."""
    try:
        State(config.state_dir).database.check()
        State(config.state_dir).database.check_writable()
        temporary_state = None
    except StateError as error:
        temporary_state = State(Path(tempfile.mkdtemp(prefix="condor-archiver-state-")))
        log.warning("going on without the state directory, so this cannot resume or close a gap", cause=str(error))
    try:
        yield config.model_copy(update={"state_dir": temporary_state.directory}) if temporary_state else config
    finally:
        if temporary_state and (
            temporary_state.dead_letters.count_by_source()
            or temporary_state.gaps.open()
            or temporary_state.parked.waiting()
        ):
            log.warning(
                "dead letters, parked records and gaps are kept elsewhere",
                remedy=f"Give --state-dir {temporary_state.directory}",
            )
        elif temporary_state:
            shutil.rmtree(temporary_state.directory, ignore_errors=True)
