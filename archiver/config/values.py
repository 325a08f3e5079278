"""The types of settings, with the checks and conveniences that they share."""

import contextlib
import math
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, IPvAnyNetwork, SecretStr

from archiver.core.errors import UsageError
from archiver.core.periods import zone_named
from archiver.core.times import ambiguous_unit_remedy, parse_duration

CREDENTIALS = Path("/etc/condor-archiver/credentials")
MAIL_ADDRESS = re.compile(r"[\w.+'=-]+(@[\w.-]+)?", re.ASCII)


class SettingsTable(BaseModel):
    """The settings of one TOML table. Unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, hide_input_in_errors=True, defer_build=True
    )

    def has_secret(self, name: str) -> bool:
        """Return whether a secret is set. A file that only root may read counts, since `status` never reads it."""
        try:
            return bool(self.secret(name))
        except UsageError as error:
            if isinstance(error.__context__, PermissionError):
                return True
            raise ValueError(error.problem) from None

    def secret(self, name: str) -> str | None:
        """Return the secret `name`, from its setting or else from the file `<name>_file`."""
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
            raise UsageError(f"{name}_file: cannot read {path}: {cause}", "Check the file's name and rights.") from None
        if not secret:
            raise UsageError(f"{name}_file: {path} is empty", "Put the secret in it.")
        return secret


def _words(value: Any) -> Any:
    return value.split() if isinstance(value, str) else value


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def _names(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _seconds(value: Any) -> Any:
    if not isinstance(value, bool | str):
        return value
    try:
        return float(str(value))
    except ValueError:
        if (seconds := parse_duration(str(value))) is None:
            raise ValueError("should be seconds, or a duration such as 90s, 3m, 12h or 30d") from None
        return seconds


def _not_capital_m(value: Any) -> Any:
    if isinstance(value, str) and (remedy := ambiguous_unit_remedy(value)):
        raise ValueError(f"is ambiguous: write {remedy}")
    return value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _url(text: str) -> SecretStr:
    try:
        parts = urlsplit(text.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.path
    except ValueError:
        valid = False
    # A blank would hide the login from `without_login`.
    if not valid or parts.query or parts.fragment or len(text.split()) > 1:
        raise ValueError("should look like https://host:9200 (percent-encode any blank or / ? # in a password)")
    return SecretStr(text.strip().rstrip("/"))


def checked_webhook(text: str) -> SecretStr:
    """Check a webhook's URL. Unlike a server's, the URL may have a query, and is used exactly as given."""
    try:
        _url(text.replace("?", "/"))
    except ValueError:
        raise ValueError("should look like https://chat.example.org/hooks/TOKEN") from None
    return SecretStr(text.strip())


def _site_url(text: str) -> str:
    try:
        return _url(text).get_secret_value()
    except ValueError:
        raise ValueError("should look like https://pool.example.org") from None


def _link_template(text: str) -> str:
    # Users choose the names of tasks and sites, so a name must not be able to choose the host.
    if not re.fullmatch(r"https?://[^\s/?#{}@\\]+([/?#][^\s{}]*(\{name\}[^\s{}]*)*)?", text):
        raise ValueError("should look like https://tickets.example.org/search?site={name}, with {name} after the host")
    return text


def url_of_cloud_id(cloud_id: str) -> str:
    from elastic_transport.client_utils import parse_cloud_id  # slow to import, and seldom needed

    try:
        host, port = parse_cloud_id(cloud_id).es_address or ("", 0)
        return _url(f"https://{host}:{port}").get_secret_value()
    except ValueError:
        raise ValueError("should be the deployment's whole Cloud ID, as Elastic Cloud's console shows it") from None


def _cloud_id(text: str) -> str:
    url_of_cloud_id(text)
    return text


def _zone(text: str) -> str:
    try:
        return zone_named(text, "")
    except UsageError as error:
        raise ValueError(f"{error.problem.strip()}. {error.remedy}") from None


def _fingerprint(text: str) -> str:
    """Accept the forms that Elasticsearch and `openssl x509 -fingerprint` print."""
    digits = re.sub(r"^\s*sha-?256:|[:\s]", "", text.rpartition("=")[2].lower())
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise ValueError(
            "should be the 64 hex digits that `openssl x509 -noout -fingerprint -sha256 -in CA.pem` prints"
        )
    return digits


def _credential(path: Path) -> Path:
    """Resolve a bare name to a systemd credential, or outside the service to the file that the unit loads."""
    if len(path.parts) != 1:
        return _expanded(path)
    if directory := os.environ.get("CREDENTIALS_DIRECTORY"):
        from_directory = Path(directory, f"secret_{path}")
        return from_directory if os.access(from_directory, os.F_OK) else Path(directory, path)
    return CREDENTIALS / path if os.access(CREDENTIALS, os.F_OK) and not os.access(path, os.F_OK) else path


def _expanded(path: Path) -> Path:
    if "\0" in str(path):
        raise ValueError("should be a path")
    try:
        return path.expanduser()
    except RuntimeError:
        raise ValueError(f"there is no home directory for {path.parts[0]}") from None


def _pool(text: str) -> str:
    collectors = [address.strip() for address in text.split(",")]
    for address in collectors:
        match = re.fullmatch(r"<[^<>\s]+>|(?:\[[0-9a-fA-F:]+\]|[\w.-]+)(?::([0-9]{1,5}))?(?:\?[\w=&.-]+)?", address)
        if not match or int(match[1] or 1) > 65535:
            raise ValueError("should be a collector's HOST or HOST:PORT, or several of one pool joined by commas")
    return ",".join(collectors)


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return text


def _mail_address(text: str) -> str:
    if not MAIL_ADDRESS.fullmatch(text):
        raise ValueError("should be a bare address, such as ann@example.org")
    return text


def _price(value: Any) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and 0 <= float(value) < math.inf:
            return float(value)
    raise ValueError("should be a number from 0, with a decimal point and no currency, such as 0.02")


def _price_or_prices(value: Any) -> float | dict[str, float]:
    """Accept a price, or a table of prices. A variable holds the table as TOML writes it on one line."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = tomllib.loads(f"prices = {value}")["prices"]
        except tomllib.TOMLDecodeError:
            raise ValueError('should be a number, or a table such as { "*A100*" = 1.5, "*" = 0.5 }') from None
    if not isinstance(value, dict):
        return _price(value)
    prices: dict[str, float] = {}
    for model, price in value.items():
        if model.lower() in map(str.lower, prices):
            raise ValueError(f"has two prices for {model!r}, since letter case does not count")
        try:
            prices[model] = _price(price)
        except ValueError as error:
            raise ValueError(f"the price of {model!r} {error}") from None
    return prices


def checked_encoding(name: str) -> str:
    try:
        b"a".decode(name, "replace")
    except (LookupError, ValueError):
        raise ValueError("should be a character encoding, such as utf-8, utf-16-le or latin-1") from None
    return name


Encoding = Annotated[str, AfterValidator(checked_encoding)]
Integer = Annotated[int, BeforeValidator(_not_boolean)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0, le=4e9, allow_inf_nan=False)]
DurationOrOff = Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=4e9, allow_inf_nan=False)]
LongDurationOrOff = Annotated[DurationOrOff, BeforeValidator(_not_capital_m)]  # here `M` could mean months
Url = Annotated[SecretStr, AfterValidator(lambda url: _url(url.get_secret_value()))]
Urls = Annotated[list[Url], BeforeValidator(_words)]
SiteUrl = Annotated[str, AfterValidator(_site_url)]
WebhookUrl = Annotated[SecretStr, AfterValidator(lambda url: checked_webhook(url.get_secret_value()))]
LinkTemplate = Annotated[str, AfterValidator(_link_template)]
CloudId = Annotated[str, AfterValidator(_cloud_id)]
Fingerprint = Annotated[str, AfterValidator(_fingerprint)]
NameList = Annotated[list[str], BeforeValidator(_names)]
Networks = Annotated[list[IPvAnyNetwork], BeforeValidator(_names)]
PoolList = Annotated[list[Annotated[str, AfterValidator(_pool)]], BeforeValidator(_words)]
AbsolutePath = Annotated[Path, AfterValidator(lambda path: _expanded(path).absolute())]
PathList = Annotated[list[AbsolutePath], BeforeValidator(_one_or_many)]
CredentialPath = Annotated[Path, AfterValidator(_credential)]
Regex = Annotated[str, AfterValidator(_regex)]
MailAddress = Annotated[str, AfterValidator(_mail_address)]
MailAddresses = Annotated[list[MailAddress], BeforeValidator(_names)]
Price = Annotated[float, BeforeValidator(_price)]
PriceOrPrices = Annotated[float | dict[str, float], BeforeValidator(_price_or_prices)]
TimeZone = Annotated[str, AfterValidator(_zone)]
