"""The settings that shape an archive. The daemon records them in the archive, for commands and the site to use."""

import hmac
from collections.abc import Iterable
from typing import Any

import orjson

from archiver.config.settings import Config, Privacy, RecordSettings, Retention
from archiver.core.times import DAY

Settings = dict[str, Any]  # plain values, by a name such as `records.charge`

# The tables that decide how documents are derived, and how long they are kept.
DERIVING = ("records.", "privacy.", "hooks.")
EXPIRING = ("retention.",)
CALENDAR = ("time_zone",)  # the ledger's days begin in it
_FOR_READING_ONLY = ("records.count_mirrors", "snapshots.interval")
_PRIVACY_RULES = ("drop", "allow", "pseudonymise")


def settings_to_record(config: Config) -> Settings:
    """Return the settings that shape the archive. `privacy.key` is replaced by a short fingerprint."""
    tables = {
        "records": config.records.model_dump(mode="json"),
        "privacy": {name: sorted(getattr(config.privacy, name)) for name in _PRIVACY_RULES}
        | {"key": _key_fingerprint(config.privacy)},
        "hooks": {"functions": config.hooks.functions},
        "retention": {kind: config.retention.of(kind) for kind in Retention.model_fields},
        "snapshots": {"interval": config.snapshots.interval},
    }
    settings = {f"{table}.{name}": value for table, values in tables.items() for name, value in values.items()}
    return settings | {"time_zone": config.time_zone}


def _key_fingerprint(privacy: Privacy) -> str | None:
    key = privacy.secret("key") if privacy.pseudonymise else None
    return key and hmac.digest(key.encode(), b"", "sha256")[:4].hex()


def differences(recorded: Settings, local: Settings, tables: Iterable[str]) -> list[str]:
    """Describe each setting of these tables whose values differ. A setting that one side lacks is skipped."""
    names = (name for name in local if name.startswith(tuple(tables)) and name not in _FOR_READING_ONLY)
    descriptions: dict[str, str] = {}
    for name in names:
        if recorded.get(name, local[name]) != local[name]:
            values = f"{_shown(name, recorded[name])} in the archive and {_shown(name, local[name])} here"
            # Most ages follow from `jobs` or `snapshots`, which come first, so each pair of values is shown once.
            descriptions.setdefault(values if name.startswith(EXPIRING) else name, f"{name} is {values}")
    return list(descriptions.values())


def _shown(name: str, value: Any) -> str:
    if name.startswith(EXPIRING):
        return f"{value / DAY:g}d" if value else "0 (for ever)"
    if name == "privacy.key":
        return f"a key with the fingerprint {value}" if value else "not in use"
    return orjson.dumps(value).decode()


def with_recorded(config: Config, recorded: Settings) -> Config:
    """Return a reader's configuration, with the recorded value of each setting that the reader leaves unset.

    Hooks are not taken over, since whoever can write to the archive must not choose code for its readers to run.
    """
    taken = {"records": RecordSettings.model_fields, "privacy": _PRIVACY_RULES, "snapshots": ("interval",)}
    tables = {}
    for table, names in taken.items():
        local = getattr(config, table)
        unset = (name for name in names if name not in local.model_fields_set and f"{table}.{name}" in recorded)
        tables[table] = local.model_copy(update={name: recorded[f"{table}.{name}"] for name in unset})
    if recorded.get("privacy.key") not in (None, _key_fingerprint(tables["privacy"])):  # a wrong key matches nobody
        tables["privacy"] = tables["privacy"].model_copy(update={"key": None, "key_file": None})
    zone = config.time_zone if "time_zone" in config.model_fields_set else recorded.get("time_zone", config.time_zone)
    return config.model_copy(update=tables | {"time_zone": zone})
