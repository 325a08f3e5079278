"""Flags beat `CONDOR_ARCHIVER_*` variables, which beat the TOML file. An error says which of them was wrong."""

import codecs
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from archiver.config.settings import Config
from archiver.config.values import Section
from archiver.errors import UsageError
from archiver.text import suggestion

DEFAULT_FILE = Path("/etc/condor-archiver/config.toml")
ENV_PREFIX = "CONDOR_ARCHIVER_"
_NOT_SETTINGS = {f"{ENV_PREFIX}CONFIG", f"{ENV_PREFIX}CACHE"}

Key = tuple[str, ...]


def setting_keys(section: type[Section] = Config, above: Key = ()) -> Iterator[Key]:
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from setting_keys(field.annotation, (*above, name))
        else:
            yield (*above, name)


def variable_name(key: Key) -> str:
    return ENV_PREFIX + "_".join(key).upper()


def load_config(path: Path | None = None, flags: Mapping[str, Any] | None = None) -> Config:
    path = path or _chosen_file()
    settings = _read_file(path) if path else {}
    origins: dict[Key, str] = {}
    given = [((name,), value, "--" + name.replace("_", "-")) for name, value in (flags or {}).items()]
    for key, value, origin in [*_from_environment(), *given]:
        if value is None or value == []:
            continue
        table = settings.setdefault(key[0], {}) if len(key) == 2 else settings
        if isinstance(table, dict):
            table[key[-1]] = value
            origins[key] = origin
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problems = "; ".join(_explain(detail, origins, path) for detail in error.errors())
        raise UsageError(problems, "`condor-archiver export config` prints every setting.") from None


def _chosen_file() -> Path | None:
    if named := os.environ.get(f"{ENV_PREFIX}CONFIG"):
        return Path(named)
    return DEFAULT_FILE if os.access(DEFAULT_FILE, os.F_OK) else None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return tomllib.loads(data.decode("utf-16" if wide else "utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", "Check the file's name and rights.") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", 'Settings look like: index_prefix = "condor"') from None


def _from_environment() -> Iterator[tuple[Key, Any, str]]:
    keys = {variable_name(key): key for key in setting_keys()}
    for variable, value in os.environ.items():
        if not variable.startswith(ENV_PREFIX) or variable in _NOT_SETTINGS or not value:
            continue
        key = keys.get(variable.replace("__", "_"))
        if key is None:
            nearest = suggestion(variable.removeprefix(ENV_PREFIX), (name.removeprefix(ENV_PREFIX) for name in keys))
            remedy = f"Did you mean {ENV_PREFIX}{nearest}?" if nearest else "Unset it."
            raise UsageError(f"{variable} is not a setting", remedy)
        yield key, value.split(os.pathsep) if key == ("per_job_dir",) else value, variable


def _explain(detail: ErrorDetails, origins: dict[Key, str], path: Path | None) -> str:
    key = tuple(part for part in detail["loc"] if isinstance(part, str))
    message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if detail["type"] == "extra_forbidden":
        nearest = _nearest_key(key)
        message = "is not a setting" + (f" (did you mean {nearest}?)" if nearest else "")
    elif detail["type"] == "model_type":
        message = f"should be a table, headed [{key[0]}]"
    elif detail["type"] == "literal_error":
        nearest = suggestion(str(detail["input"]), re.findall(r"'(\w+)'", message))
        message += f" (did you mean '{nearest}'?)" if nearest else ""
    if origin := origins.get(key[:2]):
        return f"{origin}: {message}"
    return f"{path or 'configuration'}: {'.'.join(key) + ': ' if key else ''}{message}"


def _nearest_key(key: Key) -> str | None:
    """The likeliest meant key: in the same table, or the same word in another."""
    keys = [*setting_keys(), *((name,) for name in Config.model_fields)]
    moved = [".".join(other) for other in keys if other[-1] == key[-1].lower().replace("-", "_")]
    siblings = {other[-1]: ".".join(other) for other in keys if other[:-1] == key[:-1]}
    if moved:
        return next((name for name in moved if name in siblings.values()), moved[0])
    if nearest := suggestion(key[-1], siblings):
        return siblings[nearest]
    return suggestion(".".join(key), (".".join(other) for other in keys))
