"""Every setting, declared once. The reference in docs/configuration.md is generated from the docstrings."""

import os
import re
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from archiver.config.values import (
    AbsolutePath,
    CredentialPath,
    Names,
    Paths,
    Pools,
    Regex,
    Seconds,
    SecondsOrOff,
    Section,
    Url,
    Urls,
    Whole,
)
from archiver.text import without_login

SERVICE_STATE_DIR = Path("/var/lib/condor-archiver")
DAY = 86400


def _default_state_dir() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given)
    if os.access(SERVICE_STATE_DIR, os.R_OK | os.X_OK):
        return SERVICE_STATE_DIR
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "condor-archiver")


class Access(Section):
    """How to log in to a server and trust it."""

    username: str | None = None
    """User for basic authentication."""
    password: SecretStr | None = None
    """Its password. Prefer the file, or the environment."""
    password_file: CredentialPath | None = None
    """File that holds the password."""
    api_key: SecretStr | None = None
    """Elasticsearch API key, encoded or as `id:key`."""
    api_key_file: CredentialPath | None = None
    """File that holds the API key."""
    bearer_token: SecretStr | None = None
    """Bearer token, such as a service account's."""
    bearer_token_file: CredentialPath | None = None
    """File that holds the bearer token."""
    ca_file: CredentialPath | None = None
    """PEM file of the authorities to trust, in place of the system's."""
    client_cert: CredentialPath | None = None
    """PEM file with a client certificate."""
    client_key: CredentialPath | None = None
    """PEM file with its key, if that is separate."""
    verify_tls: bool = True
    """Check the server's certificate."""
    proxy: Url | None = None
    """HTTP proxy. Without it, `https_proxy`, `http_proxy` and `no_proxy` apply."""
    timeout: Seconds = 60
    """How long to wait for one answer."""

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        given = [name for name in ("password", "api_key", "bearer_token") if self.has_secret(name)]
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        if (given == ["password"]) != bool(self.username):
            raise ValueError("username and password (or password_file) go together")
        if self.client_key and not self.client_cert:
            raise ValueError("client_key needs client_cert")
        return self


class Server(Access):
    """The search server."""

    compress: bool = False
    """Compress requests: a fifth of the traffic, for more CPU."""
    custom_fields: Whole = Field(1000, ge=0, le=20000)
    """How many users' own attributes get a field in each monthly index."""


class Kibana(Access):
    """Kibana or OpenSearch Dashboards. With no login of its own, it is given the search server's."""

    space: str | None = Field(None, pattern=r"^[a-z0-9_-]+$")
    """Kibana space for the dashboards."""
    tenant: str | None = Field(None, pattern=r"^[\w .@-]+$")
    """OpenSearch Dashboards tenant. Without it, the shared one."""


class History(Section):
    """History read from remote daemons."""

    enabled: bool = True
    """Read the schedds' job history. Turn it off to take only snapshots from a pool."""
    timeout: Seconds = 120
    """How long a collector, daemon or directory may stay silent before its worker is killed."""
    verify_interval: SecondsOrOff = DAY
    """How often the daemon compares a daemon's whole history with the archive, and repairs it. 0 is never."""
    epochs: bool = False
    """Also archive each schedd's job epochs, as attempts."""
    startds: Names = Field(default_factory=list)
    """Machines, by name or glob, whose startd history is archived as attempts."""
    use_tool: bool = True
    """Use `condor_history` from the path to stream long histories and to get past the scan limit."""


class PerJob(Section):
    """Per-job history directories."""

    after: Literal["delete", "move", "leave"] = "delete"
    """What happens to a file once it is archived: `delete`, `move` or `leave`."""
    move_to: AbsolutePath | None = None
    """Where `move` puts it."""

    @model_validator(mode="after")
    def _has_destination(self) -> Self:
        if (self.after == "move") != (self.move_to is not None):
            raise ValueError('after = "move" and move_to go together')
        return self


class Records(Section):
    """How ads become documents."""

    site_attributes: Names = Field(
        default=[
            "MATCH_EXP_JOB_GLIDEIN_CMSSite",
            "MATCH_EXP_JOBGLIDEIN_CMSSite",
            "MATCH_GLIDEIN_CMSSite",
            "MachineAttrGLIDEIN_CMSSite0",
            "MachineAttrCMSProcessingSiteName0",
            "MATCH_EXP_JOBGLIDEIN_ResourceName",
            "MachineAttrGLIDEIN_ResourceName0",
            "MATCH_EXP_JOB_GLIDEIN_Site",
            "MATCH_GLIDEIN_Site",
            "MachineAttrGLIDEIN_Site0",
            "RemoteHost",
            "LastRemoteHost",
        ]
    )
    """Job attributes that name the site; the first that is set counts. The two hosts give their DNS domain."""
    promote: dict[str, Literal["keyword", "long", "double", "boolean", "date"]] = Field(default_factory=dict)
    """Attributes that get a field of their own, each with its type: `keyword`, `long`, `double`, `boolean`, `date`."""
    error_patterns: dict[str, Regex] = Field(default_factory=dict)
    """More classes of error: a name, and a regular expression for shadow log lines and hold or vacate reasons."""


class Privacy(Section):
    """What is kept out of the archive. Names are globs, in any letter case."""

    drop: Names = Field(default_factory=list)
    """Attributes to leave out."""
    allow: Names = Field(default_factory=list)
    """If set, the only attributes to keep, besides a job's identity, status and end."""
    pseudonymise: Names = Field(default_factory=list)
    """Attributes to replace by a keyed hash. `@people` stands for user names, certificate subjects and addresses."""
    key: SecretStr | None = None
    """Key for that hash. Prefer the file, or the environment."""
    key_file: CredentialPath | None = None
    """File that holds the key."""

    @field_validator("drop", "allow", "pseudonymise")
    @classmethod
    def _knows_groups(cls, names: list[str]) -> list[str]:
        # A misspelt group would match nothing, and so hide nothing.
        if unknown := [name for name in names if name.startswith("@") and name != "@people"]:
            raise ValueError(f"has no group {unknown[0]} (did you mean @people?)")
        return names

    @model_validator(mode="after")
    def _has_key(self) -> Self:
        if self.pseudonymise and not self.has_secret("key"):
            raise ValueError("pseudonymise needs key or key_file; make one with `openssl rand -hex 32`")
        return self


class Hooks(Section):
    """Site hooks."""

    functions: Names = Field(default_factory=list)
    """Hooks to run on each job, in order: `module:function`, `/path/file.py:function` or an entry point's name."""
    timeout: Seconds = 5
    """How long the hooks may take over one job."""


class Snapshots(Section):
    """Samples of the live pool."""

    enabled: bool = True
    """Sample the pools."""
    interval: Seconds = 180
    """Time between samples."""
    timeout: Seconds = 60
    """How long one daemon may take to answer."""
    factory_pools: Pools = Field(default_factory=list)
    """Collectors that hold glideinWMS factory ads, besides the pools' own."""
    factory_urls: Urls = Field(default_factory=list)
    """Monitor directories of glideinWMS factories, for their status XML."""
    shadow_logs: dict[str, AbsolutePath] = Field(default_factory=dict)
    """Shadow logs to follow: a schedd's name, and the path of its `ShadowLog`."""


class Retention(Section):
    """How long each kind of index is kept. 0 is for ever."""

    jobs: SecondsOrOff = 0
    """Finished jobs."""
    attempts: SecondsOrOff = 0
    """Attempts."""
    snapshots: SecondsOrOff = 30 * DAY
    """Every kind of snapshot that has no setting of its own."""
    queue: SecondsOrOff | None = None
    """Queue snapshots."""
    demand: SecondsOrOff | None = None
    """Demand snapshots."""
    schedds: SecondsOrOff | None = None
    """Schedd statistics."""
    slots: SecondsOrOff | None = None
    """Slot snapshots."""
    negotiators: SecondsOrOff | None = None
    """Negotiator statistics."""
    factories: SecondsOrOff | None = None
    """Factory snapshots."""
    events: SecondsOrOff | None = None
    """Shadow errors."""
    health: SecondsOrOff | None = None
    """The archiver's own health."""

    @field_validator("*")
    @classmethod
    def _at_least_a_day(cls, seconds: float | None) -> float | None:
        # `jobs = 365` means days to most people; read as seconds it would delete the archive.
        if seconds and seconds < DAY:
            raise ValueError('should be 0, or a day or more with its unit, such as "365d"')
        return seconds

    def of(self, kind: str) -> float:
        seconds: float | None = getattr(self, kind)
        return self.snapshots if seconds is None else seconds


class Config(Section):
    """Settings that also have a flag."""

    url: Urls = Field(default=[SecretStr("http://localhost:9200")], min_length=1)
    """The search server, or several nodes of one cluster."""
    index_prefix: str = "condor"
    """What the names of our indices and templates start with."""
    state_dir: AbsolutePath = Field(default_factory=_default_state_dir)
    """For cursors, gaps and dead letters. Default: the service's if readable, or `~/.local/state/condor-archiver`."""
    pool: Pools = Field(default_factory=list)
    """Pools to read. Each is a collector's `HOST:PORT`, or several joined by commas for failover."""
    schedd: Names = Field(default_factory=list)
    """Schedds to read, by name or glob. Without it, all."""
    per_job_dir: Paths = Field(default_factory=list)
    """`PER_JOB_HISTORY_DIR` directories to read."""
    workers: Whole = Field(default_factory=lambda: min(len(os.sched_getaffinity(0)) + 1, 6), ge=1, le=256)
    """Worker processes at work at once. Default: one more than the cores, up to 6."""
    interval: Seconds = 60
    """Time between passes over a schedd."""
    give_up_after: Seconds = 60
    """How long commands, other than the daemon, wait out trouble with the search server."""
    shard: str = "1/1"
    """`I/N`: this is archiver I of N, counted from 1. The first also takes the pool's snapshots."""
    kibana_url: Url | None = None
    """Kibana or OpenSearch Dashboards, for `setup` and `doctor`."""
    metrics_port: Whole | None = Field(None, ge=1, le=65535)
    """Port for Prometheus metrics and the health check."""
    metrics_address: str = "127.0.0.1"
    """Address that the port listens on."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug`, `info`, `warning` or `error`."""
    log_format: Literal["auto", "text", "json"] = "auto"
    """`text`, `json`, or `auto` for text on a terminal."""

    server: Server = Field(default_factory=Server)
    kibana: Kibana = Field(default_factory=Kibana)
    history: History = Field(default_factory=History)
    per_job: PerJob = Field(default_factory=PerJob)
    records: Records = Field(default_factory=Records)
    privacy: Privacy = Field(default_factory=Privacy)
    hooks: Hooks = Field(default_factory=Hooks)
    snapshots: Snapshots = Field(default_factory=Snapshots)
    retention: Retention = Field(default_factory=Retention)

    @field_validator("index_prefix")
    @classmethod
    def _is_index_name(cls, prefix: str) -> str:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,99}", prefix):
            raise ValueError("should be lower-case letters, digits, '-', '_' and '.', and start with a letter or digit")
        return prefix

    @field_validator("shard")
    @classmethod
    def _is_shard(cls, shard: str) -> str:
        found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", shard)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise ValueError("should be I/N with I from 1 to N, such as 1/2 and 2/2")
        return f"{int(found[1])}/{int(found[2])}"

    @model_validator(mode="after")
    def _moves_elsewhere(self) -> Self:
        if self.per_job.move_to and self.per_job.move_to.resolve() in [path.resolve() for path in self.per_job_dir]:
            raise ValueError("per_job.move_to should not be one of the per_job_dir directories")
        return self

    @property
    def shown_url(self) -> str:
        return ", ".join(without_login(url.get_secret_value()) for url in self.url)

    @property
    def archive_id(self) -> str:
        """Names the destination, since what a cursor says of one archive does not hold for another."""
        return sha256(f"{self.shown_url} {self.index_prefix}".encode()).hexdigest()[:16]

    @property
    def is_first_shard(self) -> bool:
        return self.shard.startswith("1/")

    def in_shard(self, daemon_name: str) -> bool:
        number, total = map(int, self.shard.split("/"))
        return int.from_bytes(sha256(daemon_name.lower().encode()).digest()[:8]) % total == number - 1

    def wants_schedd(self, name: str) -> bool:
        return not self.schedd or matches_any(name, self.schedd)


def matches_any(name: str, globs: list[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob.lower()) for glob in globs)
