"""Keeps a command that lacks the site's settings from deleting or rewriting what was stored under them."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace

from archiver.config import Config
from archiver.config.recorded import CALENDAR, DERIVING, EXPIRING, differences, settings_to_record
from archiver.core.errors import UsageError
from archiver.core.logs import log, warn_throttled
from archiver.core.times import ALL_TIME, TimeRange
from archiver.ingest.pipeline import Pipeline
from archiver.state import keys
from archiver.store.client import Client
from archiver.store.shared_documents import (
    RecordedSettings,
    RefusedError,
    UnreadableSettingsError,
    change_recorded,
    read_recorded,
)

_ALL_TABLES = (*DERIVING, *EXPIRING, *CALENDAR)
_REMEDY = (
    "Give the site's configuration with --config. If you have changed it, reload the daemon first. "
    "To go on under these settings anyway, give --force."
)
_REMEDY_FOR_RUN = (
    "Give the site's configuration with --config. "
    "If these settings are to be the site's from now on, run `condor-archiver run --once --force` with them."
)
_REMEDY_FOR_AN_ARCHIVER = (
    "Give all archivers of this prefix the same settings. "
    "If this one's are right, stop it and run `condor-archiver run --once --force`."
)


class OtherSettingsError(UsageError):
    """The settings differ from the settings that are recorded in the archive."""


def require_site_settings(
    client: Client, config: Config, tables: Iterable[str] = _ALL_TABLES, *, force: bool = False, dry_run: bool = False
) -> RecordedSettings:
    """Return the recorded settings. Raise if these tables differ from the site's, or in a dry run only warn."""
    recorded = read_recorded(client)
    # Without a daemon, nothing else would record a change, so only a forgotten file stops the command.
    is_checked = not force and (recorded.by_daemon or _lacks_file(config, recorded))
    if is_checked and (problem := _difference(recorded, config, tables)):
        if not dry_run:
            raise OtherSettingsError(problem, _REMEDY)
        log.warning(problem)
    return recorded


def check_before_archiving(pipeline: Pipeline, *, force: bool) -> None:
    """Check and note the settings of a command that archives, since its documents replace stored documents."""
    with contextlib.suppress(UnreadableSettingsError):  # the jobs matter more
        recorded = require_site_settings(pipeline.client, pipeline.config, DERIVING, force=force)
        note_settings(pipeline.client, pipeline.config, recorded, derives=True)


def note_settings(client: Client, config: Config, recorded: RecordedSettings, *, derives: bool) -> None:
    """Note in the archive the settings of a command that has passed the check, and perhaps `derives` documents.

    The settings are recorded if they come from a file and no daemon has recorded its own.
    """

    def noted(now: RecordedSettings) -> RecordedSettings:
        if config.file and not now.by_daemon:
            return _with_settings_of(now, config)
        return _with_other_writer(now, config) if derives else now

    with contextlib.suppress(RefusedError):
        change_recorded(client, recorded, noted)


def record_daemon_settings(pipeline: Pipeline, *, force: bool) -> None:
    """Record the daemon's settings, unless another archiver has recorded different settings.

    An archiver may replace the settings that it has itself run under, because that is a change of its configuration.
    The archiver stops if it seems to have the wrong file, or would store what the recorded privacy rules hide.
    """
    config, client, current = pipeline.config, pipeline.client, settings_to_record(pipeline.config)
    key, file = keys.daemon_settings(archive=config.archive_id), str(config.file.absolute()) if config.file else None
    last = pipeline.state.get(key) or keys.DaemonSettings(None, current)
    try:
        recorded = read_recorded(client)
        may_record = force or not recorded.by_daemon
        may_record |= any(not differences(recorded.settings, used, _ALL_TABLES) for used in (current, last.settings))
        has_other_file = _lacks_file(config, recorded) or last.file not in (None, file)
        must_agree = _ALL_TABLES if has_other_file else () if may_record else ("privacy.",)
        if not force and (problem := _difference(recorded, config, must_agree)):
            raise OtherSettingsError(problem, _REMEDY_FOR_RUN)
        if may_record:
            change_recorded(client, recorded, lambda now: replace(_with_settings_of(now, config), by_daemon=True))
            pipeline.state.save(key, keys.DaemonSettings(file, current))
        else:
            change_recorded(client, recorded, lambda now: _with_other_writer(now, config))
    except (UnreadableSettingsError, RefusedError) as error:  # the jobs matter more
        warn_throttled("cannot record the settings in the archive", cause=str(error))


def disagreement(config: Config, recorded: RecordedSettings, tables: Iterable[str] = _ALL_TABLES) -> str | None:
    """Describe how an archiver's settings differ from another archiver's recorded settings, with the remedy."""
    diffs = differences(recorded.settings, settings_to_record(config), tables) if recorded.by_daemon else []
    return f"another archiver has other settings: {'; '.join(diffs)}. {_REMEDY_FOR_AN_ARCHIVER}" if diffs else None


def derives_otherwise(recorded: RecordedSettings, config: Config) -> bool:
    return bool(_difference(recorded, config, DERIVING))


def _lacks_file(config: Config, recorded: RecordedSettings) -> bool:
    return recorded.from_file and config.file is None


def _difference(recorded: RecordedSettings, config: Config, tables: Iterable[str]) -> str | None:
    diffs = differences(recorded.settings, settings_to_record(config), tables)
    return f"the settings are not those that the archive is kept under: {'; '.join(diffs)}" if diffs else None


def _with_settings_of(recorded: RecordedSettings, config: Config) -> RecordedSettings:
    if derives_otherwise(recorded, config):
        recorded = recorded.with_mixed(TimeRange(None, int(time.time()) + 1))
    return replace(recorded, settings=settings_to_record(config), from_file=config.file is not None)


def _with_other_writer(recorded: RecordedSettings, config: Config) -> RecordedSettings:
    return recorded.with_mixed(ALL_TIME) if derives_otherwise(recorded, config) else recorded
