"""The types of settings, with the checks and conveniences that they share."""

import os
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from archiver.text import parse_duration


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, hide_input_in_errors=True, defer_build=True
    )

    def secret(self, name: str) -> str | None:
        """The secret `name`: given outright, in the file `<name>_file`, or as a systemd credential of that name."""
        value: SecretStr | None = getattr(self, name)
        if value is not None:
            return value.get_secret_value()
        path: Path | None = getattr(self, f"{name}_file")
        if path is None:
            return None
        try:
            secret = path.read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise ValueError(f"{name}_file: cannot read {path}: {cause}") from None
        if not secret:
            raise ValueError(f"{name}_file: {path} is empty")
        return secret


def _words(value: Any) -> Any:
    return value.split() if isinstance(value, str) else value


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def _names(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _seconds(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be seconds, or a duration such as 90s, 3m, 12h or 30d")
    if isinstance(value, str):
        try:
            return float(value)
        except ValueError:
            if (seconds := parse_duration(value)) is None:
                raise ValueError("should be seconds, or a duration such as 90s, 3m, 12h or 30d") from None
            return seconds
    return value


def _url(text: str) -> SecretStr:
    try:
        parts = urlsplit(text.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.path
    except ValueError:
        valid = False
    if not valid or parts.query or parts.fragment:
        raise ValueError("should look like https://host:9200 (percent-encode any / ? # in a password)")
    return SecretStr(text.strip().rstrip("/"))


def _credential(path: Path) -> Path:
    """A bare name is a systemd credential, where the service has any."""
    directory = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(directory, path) if directory and len(path.parts) == 1 else path.expanduser()


def _pool(text: str) -> str:
    collectors = [address.strip() for address in text.split(",")]
    for address in collectors:
        found = re.fullmatch(r"<[^<>\s]+>|(?:\[[0-9a-fA-F:]+\]|[\w.-]+)(?::([0-9]{1,5}))?(?:\?[\w=&.-]+)?", address)
        if not found or int(found[1] or 1) > 65535:
            raise ValueError("should be a collector's HOST or HOST:PORT, or several of one pool joined by commas")
    return ",".join(collectors)


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return text


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=4e9, allow_inf_nan=False)]
SecondsOrOff = Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=4e9, allow_inf_nan=False)]
Url = Annotated[SecretStr, AfterValidator(lambda url: _url(url.get_secret_value()))]
Urls = Annotated[list[Url], BeforeValidator(_words)]
Names = Annotated[list[str], BeforeValidator(_names)]
Pools = Annotated[list[Annotated[str, AfterValidator(_pool)]], BeforeValidator(_words)]
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Paths = Annotated[list[AbsolutePath], BeforeValidator(_one_or_many)]
CredentialPath = Annotated[Path, AfterValidator(_credential)]
Regex = Annotated[str, AfterValidator(_regex)]
