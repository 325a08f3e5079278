"""Loads the settings. Flags override `CONDOR_ARCHIVER_*` variables, which override the TOML file."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from archiver.config.settings import Config
from archiver.config.values import SettingsTable
from archiver.core.errors import UsageError
from archiver.core.text import suggestion

DEFAULT_FILE = Path("/etc/condor-archiver/config.toml")
ENV_PREFIX = "CONDOR_ARCHIVER_"
_FILE_VARIABLE = f"{ENV_PREFIX}CONFIG"

SettingPath = tuple[str, ...]

_LISTS_OF_PATHS = (("per_job_dir",), ("usage", "tables"))
_KEYS_OF_FLAGS: dict[str, SettingPath] = {"port": ("web", "port"), "address": ("web", "address")}


def setting_keys(section: type[SettingsTable] = Config, above: SettingPath = ()) -> Iterator[SettingPath]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, SettingsTable):
            yield from setting_keys(field.annotation, (*above, name))
        else:
            yield (*above, name)


def variable_name(key: SettingPath) -> str:
    return ENV_PREFIX + "_".join(key).upper()


def load_config(path: Path | None = None, flags: Mapping[str, Any] | None = None) -> Config:
    path = path or _chosen_file()
    settings = _read_file(path) if path else {}
    origins: dict[SettingPath, str] = {}
    given = [
        (_KEYS_OF_FLAGS.get(name, (name,)), value, "--" + name.replace("_", "-"))
        for name, value in (flags or {}).items()
    ]
    for key, value, origin in [*_from_environment(), *given]:
        if value is None or value == []:
            continue
        table = settings.setdefault(key[0], {}) if len(key) == 2 else settings
        if isinstance(table, dict):
            table[key[-1]] = value
            origins[key] = origin
    if (flags or {}).get("url") and isinstance(server := settings.get("server"), dict):
        server.pop("cloud_id", None)  # `cloud_id` stands for `url`, so --url overrides it too
    try:
        return Config.model_validate(settings).read_from(path)
    except ValidationError as error:
        problems = "; ".join(_explain(detail, origins, path) for detail in error.errors())
        raise UsageError(problems, "`condor-archiver export config` prints every setting.") from None


def _chosen_file() -> Path | None:
    if named := os.environ.get(_FILE_VARIABLE):
        return Path(named)
    return DEFAULT_FILE if os.access(DEFAULT_FILE, os.F_OK) else None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        return tomllib.loads(data.decode(json.detect_encoding(data)))  # Windows editors save a BOM, or UTF-16
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", "Check the file's name and rights.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", 'Settings look like: index_prefix = "condor"') from None


def _from_environment() -> Iterator[tuple[SettingPath, Any, str]]:
    keys = {variable_name(key): key for key in setting_keys()}
    for variable, value in os.environ.items():
        if not variable.startswith(ENV_PREFIX) or variable == _FILE_VARIABLE or not value:
            continue
        key = keys.get(variable.replace("__", "_"))
        if key is None:
            nearest = suggestion(variable.removeprefix(ENV_PREFIX), (name.removeprefix(ENV_PREFIX) for name in keys))
            remedy = f"Did you mean {ENV_PREFIX}{nearest}?" if nearest else "Unset it."
            raise UsageError(f"{variable} is not a setting", remedy)
        yield key, value.split(os.pathsep) if key in _LISTS_OF_PATHS else value, variable


def _explain(detail: ErrorDetails, origins: dict[SettingPath, str], path: Path | None) -> str:
    key = tuple(part for part in detail["loc"] if isinstance(part, str))
    message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if detail["type"] == "extra_forbidden":
        nearest = _nearest_key(key)
        message = "is not a setting" + (f" (did you mean {nearest}?)" if nearest else "")
    elif detail["type"] in ("model_type", "dict_type"):
        message = f"should be a table, headed [{'.'.join(key)}]"
    elif detail["type"] == "literal_error":
        nearest = suggestion(str(detail["input"]), re.findall(r"'(\w+)'", message))
        message += f" (did you mean '{nearest}'?)" if nearest else ""
    if origin := origins.get(key[:2]):
        return f"{origin}: {message}"
    return f"{path or 'configuration'}: {'.'.join(key) + ': ' if key else ''}{message}"


def _nearest_key(key: SettingPath) -> str | None:
    """Guess which key was meant: a similar key in the same table, or the same name in another table."""
    keys = [*setting_keys(), *((name,) for name in Config.model_fields)]
    moved = [".".join(other) for other in keys if other[-1] == key[-1].lower().replace("-", "_")]
    siblings = {other[-1]: ".".join(other) for other in keys if other[:-1] == key[:-1]}
    if moved:
        return next((name for name in moved if name in siblings.values()), moved[0])
    if nearest := suggestion(key[-1], siblings):
        return siblings[nearest]
    return suggestion(".".join(key), (".".join(other) for other in keys))
