"""Keeps a command that lacks the site's settings from deleting or rewriting what was stored under them."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace

from archiver.config import Config
from archiver.config.recorded import DERIVING, EXPIRING, Settings, differences, settings_to_record
from archiver.errors import UsageError
from archiver.logs import warn_throttled
from archiver.pipeline import Pipeline
from archiver.store.client import Client
from archiver.store.recorded_settings import RecordedSettings, UnreadableSettingsError, change_recorded, read_recorded
from archiver.store.shared_document import RefusedError
from archiver.times import TimeRange

_ALL_TABLES = (*DERIVING, *EXPIRING)
_REMEDY = (
    "Give the site's configuration with --config. If you have changed it, reload the daemon first. "
    "To go on under these settings anyway, give --force."
)
_REMEDY_FOR_AN_ARCHIVER = (
    "Give all archivers of this prefix the same settings. "
    "If this one's are right, stop it and run `condor-archiver run --once --force`."
)


def require_site_settings(
    client: Client, config: Config, tables: Iterable[str] = _ALL_TABLES, *, force: bool = False
) -> RecordedSettings:
    """Return the archive's record. Raise `UsageError` if these tables differ from the site's, unless `force` is set."""
    recorded = read_recorded(client)
    # Without a daemon, nothing else would record a change, so only a forgotten file stops the command.
    if not force and (recorded.by_daemon or _lacks_file(config, recorded)):
        _raise_if_different(recorded, config, tables)
    return recorded


def _lacks_file(config: Config, recorded: RecordedSettings) -> bool:
    return recorded.from_file and config.file is None


def _raise_if_different(recorded: RecordedSettings, config: Config, tables: Iterable[str]) -> None:
    if found := differences(recorded.settings, settings_to_record(config), tables):
        raise UsageError(f"the settings are not those that the archive is kept under: {'; '.join(found)}", _REMEDY)


def check_before_archiving(pipeline: Pipeline, tables: Iterable[str] = DERIVING, *, force: bool) -> None:
    """Check the settings of a command that archives, since its documents replace stored ones."""
    with contextlib.suppress(UnreadableSettingsError):  # the jobs matter more
        recorded = require_site_settings(pipeline.client, pipeline.config, tables, force=force)
        if not recorded.settings:
            record_without_daemon(pipeline, recorded)


def record_without_daemon(pipeline: Pipeline, recorded: RecordedSettings) -> None:
    """Record a command's settings if they come from a file, unless a daemon has recorded its own."""
    own = settings_to_record(pipeline.config)
    if pipeline.config.file and not recorded.by_daemon and own != recorded.settings:
        with contextlib.suppress(RefusedError):
            change_recorded(
                pipeline.client, lambda now: now if now.by_daemon else replace(now, settings=own, from_file=True)
            )


def record_daemon_settings(pipeline: Pipeline, *, force: bool) -> None:
    """Record the daemon's settings, unless they differ from those of another archiver.

    An archiver may replace the settings that it has itself run under, because that is a change of its configuration.
    """
    config, own = pipeline.config, settings_to_record(pipeline.config)
    cursor = f"{config.archive_id} settings"
    try:
        recorded = read_recorded(pipeline.client)
        if not force and _lacks_file(config, recorded):
            _raise_if_different(recorded, config, _ALL_TABLES)
        run_under = filter(None, (own, pipeline.state.cursor(cursor)))
        has_agreed = any(not differences(recorded.settings, each, _ALL_TABLES) for each in run_under)
        if force or has_agreed or not recorded.by_daemon:
            if _under(recorded, config, own) != recorded:
                change_recorded(pipeline.client, lambda now: _under(now, config, own))
            pipeline.state.save_cursor(cursor, own)
    except (UnreadableSettingsError, RefusedError) as error:  # the jobs matter more
        warn_throttled("cannot record the settings in the archive", cause=str(error))


def _under(recorded: RecordedSettings, config: Config, own: Settings) -> RecordedSettings:
    if differences(recorded.settings, own, DERIVING):
        recorded = recorded.with_mixed(TimeRange(None, int(time.time()) + 1))
    return replace(recorded, settings=own, from_file=config.file is not None, by_daemon=True)


def disagreement(config: Config, recorded: RecordedSettings, tables: Iterable[str] = _ALL_TABLES) -> str | None:
    """Describe how an archiver's settings differ from those that another has recorded, with the remedy."""
    found = differences(recorded.settings, settings_to_record(config), tables) if recorded.by_daemon else []
    return f"another archiver has other settings: {'; '.join(found)}. {_REMEDY_FOR_AN_ARCHIVER}" if found else None
