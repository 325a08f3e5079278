"""Every setting, declared once. The reference in docs/configuration.md is generated from the docstrings."""

import os
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from hashlib import sha256
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, IPvAnyAddress, SecretStr, field_validator, model_validator

from archiver.config.values import (
    AbsolutePath,
    CloudId,
    CredentialPath,
    Duration,
    DurationOrOff,
    Encoding,
    Fingerprint,
    Integer,
    LinkTemplate,
    LongDurationOrOff,
    MailAddress,
    MailAddresses,
    NameList,
    Networks,
    PathList,
    PoolList,
    Price,
    PriceOrPrices,
    Regex,
    SettingsTable,
    SiteUrl,
    TimeZone,
    Url,
    Urls,
    WebhookUrl,
    url_of_cloud_id,
)
from archiver.core.text import without_login
from archiver.core.times import DAY

Charge = Literal["request", "slot"]

SERVICE_STATE_DIR = Path("/var/lib/condor-archiver")
_SNAPSHOT_SECONDS = 30.0 * DAY
_SNAPSHOT_KINDS = ("queue", "demand", "schedds", "slots", "negotiators", "factories", "events", "health", "problems")


def _default_state_dir() -> Path:
    if given := os.environ.get("STATE_DIRECTORY"):
        return Path(given)
    if os.access(SERVICE_STATE_DIR, os.R_OK | os.X_OK):
        return SERVICE_STATE_DIR
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "condor-archiver")


class Access(SettingsTable):
    """How to log in to a server and trust it."""

    username: str | None = None
    """User for basic authentication."""
    password: SecretStr | None = None
    """The user's password. Prefer the file, or the environment."""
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
    """PEM file with the CA certificates to trust, in place of the system's."""
    ca_fingerprint: Fingerprint | None = None
    """SHA-256 fingerprint of the CA certificate in the server's chain, in place of `ca_file`."""
    client_cert: CredentialPath | None = None
    """PEM file with a client certificate."""
    client_key: CredentialPath | None = None
    """PEM file with the client certificate's key, if that is separate."""
    verify_tls: bool = True
    """Check the server's certificate."""
    proxy: Url | None = None
    """HTTP proxy. Without it, `https_proxy`, `http_proxy` and `no_proxy` apply."""
    timeout: Duration = 60
    """Timeout of one request."""

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        given = [name for name in ("password", "api_key", "bearer_token") if self.has_secret(name)]
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        if (given == ["password"]) != bool(self.username):
            raise ValueError("username and password (or password_file) go together")
        if self.client_key and not self.client_cert:
            raise ValueError("client_key needs client_cert")
        if self.ca_fingerprint and (self.ca_file or not self.verify_tls):
            raise ValueError(
                f"give only one of ca_fingerprint and {'ca_file' if self.ca_file else 'verify_tls = false'}"
            )
        return self


class ServerSettings(Access):
    """The search server."""

    cloud_id: CloudId | None = None
    """The Cloud ID of an Elastic Cloud deployment, in place of `url`."""
    compress: bool = False
    """Compress requests: a fifth of the traffic, for more CPU."""
    custom_fields: Integer = Field(1000, ge=0, le=20000)
    """How many users' own attributes get a field in each monthly index."""
    custom_fields_per_user: Integer = Field(150, ge=0, le=20000)
    """How many of the `custom_fields` one user can take, for attributes that no other user has."""
    parked_limit_mb: Integer = Field(1024, ge=0, le=2**24)
    """MiB of the state directory for records that wait for a blocked or closed index."""


class KibanaSettings(Access):
    """Kibana or OpenSearch Dashboards. Without a login here, the search server's login is used."""

    space: str | None = Field(None, pattern=r"^[a-z0-9_-]+$")
    """Kibana space for the dashboards."""
    tenant: str | None = Field(None, pattern=r"^[\w .@-]+$")
    """OpenSearch Dashboards tenant. Without it, the global tenant."""
    workspace: str | None = None
    """OpenSearch Dashboards workspace, by name or id, where workspaces are on. Without it, the only one."""


class OldClusterSettings(Access):
    """The cluster that `backfill --from-adstash` reads, if that is not the archive's. It has a login of its own."""

    url: Urls = Field(default_factory=list)
    """The cluster's URL, or several of its nodes. Without it, the archive's cluster is read."""

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if not self.url and self.model_dump(exclude_defaults=True):
            raise ValueError("url is missing; give the cluster that these settings are for")
        if self.ca_fingerprint and not all(url.get_secret_value().startswith("https:") for url in self.url):
            raise ValueError("ca_fingerprint needs a url that starts with https://")
        return self


class HistorySettings(SettingsTable):
    """History read from remote daemons."""

    enabled: bool = True
    """Read the schedds' job history. Turn it off to take only snapshots from a pool."""
    timeout: Duration = 120
    """How long a collector, daemon or directory may stay silent before its worker is killed."""
    verify_interval: LongDurationOrOff = DAY
    """How often each whole history is compared with the archive, and missing records are fetched. 0 is never."""
    epochs: bool | None = None
    """Archive the attempts of each schedd that keeps an epoch history. Default: yes, unless `enabled` is off."""
    transfers: bool | None = None
    """Archive the file transfers in that history. Default: yes, unless `enabled` is off."""
    startds: NameList = Field(default_factory=list)
    """Machines, by name or glob, whose startd history is archived as attempts."""
    use_tool: bool = True
    """Use `condor_history` from the path to stream long histories and to get past the scan limit."""
    catch_up_mb: Integer = Field(600, ge=250, le=2**20)
    """MiB of memory for catching up with one history without `condor_history`. More means fewer queries."""

    def is_on(self, setting: str) -> bool:
        """Return whether the history that `setting` turns on and off is read."""
        value: bool | None = getattr(self, setting)
        return self.enabled if value is None else value


class PerJob(SettingsTable):
    """Per-job history directories."""

    after: Literal["delete-later", "delete", "move", "leave"] = "delete-later"
    """What happens to an archived file. `delete-later` deletes it after a day, unless another program is seen to take
    files from the directory. `delete` and `move` act at once, and `leave` never removes a file."""
    move_to: AbsolutePath | None = None
    """Directory into which `move` puts an archived file."""

    @property
    def verb(self) -> str:
        return self.after.removesuffix("-later")

    @model_validator(mode="after")
    def _check_destination(self) -> Self:
        if (self.after == "move") != (self.move_to is not None):
            raise ValueError('after = "move" and move_to go together')
        return self


class RecordSettings(SettingsTable):
    """How ads become documents."""

    site_attributes: NameList = Field(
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
    """Job attributes that name the site; the first that is set counts. A host gives its DNS domain."""
    user_attributes: NameList = Field(default=["CRAB_UserHN", "Owner"], min_length=1)
    """Job attributes that name the user; the first that is set counts. The domain is that of `User`."""
    merge_domains: NameList = Field(default_factory=list)
    """Domains, by name or glob, in which one login name is one person. They go by the first. `*` merges all."""
    project_attributes: NameList = Field(default=["ProjectName"])
    """Job attributes that name the project; the first that is set counts."""
    group_attributes: NameList = Field(default=["AcctGroup", "AccountingGroup"])
    """Job attributes that name the group; the first that is set counts. `AccountingGroup` loses its user's name."""
    charge: Charge = "request"
    """Whether a job is charged for the cores, GPUs and memory of its `request`, or for all that its `slot` gave."""
    count_mirrors: bool = False
    """Count routed jobs' sources and Condor-C jobs in totals. Set this if the mirrored jobs are not archived."""
    promote: dict[str, Literal["keyword", "long", "double", "boolean", "date"]] = Field(default_factory=dict)
    """Attributes that get a field of their own, each with its type: `keyword`, `long`, `double`, `boolean`, `date`."""
    error_patterns: dict[str, Regex] = Field(default_factory=dict)
    """More classes of error: a name, and a regular expression for shadow log lines and hold or vacate reasons."""


class Privacy(SettingsTable):
    """What is kept out of the archive. Names are globs, in any letter case."""

    drop: NameList = Field(default_factory=list)
    """Attributes to leave out."""
    allow: NameList = Field(default_factory=list)
    """If set, the only attributes to keep, besides a job's identity, status and end."""
    pseudonymise: NameList = Field(default_factory=list)
    """Attributes to replace by a keyed hash. `@people` stands for user names, certificate subjects and addresses."""
    key: SecretStr | None = None
    """Key for the hash of `pseudonymise`. Prefer the file, or the environment."""
    key_file: CredentialPath | None = None
    """File that holds the key."""

    @field_validator("drop", "allow", "pseudonymise")
    @classmethod
    def _check_groups(cls, names: list[str]) -> list[str]:
        # A misspelt group would match nothing, and so hide nothing.
        if unknown := [name for name in names if name.startswith("@") and name != "@people"]:
            raise ValueError(f"has no group {unknown[0]} (did you mean @people?)")
        return names

    @model_validator(mode="after")
    def _has_key(self) -> Self:
        if self.pseudonymise and not self.has_secret("key"):
            raise ValueError("pseudonymise needs key or key_file; make one with `openssl rand -hex 32`")
        return self


class HookSettings(SettingsTable):
    """Site hooks."""

    functions: NameList = Field(default_factory=list)
    """Hooks to run on each job, in order: `module:function`, `/path/file.py:function` or an entry point's name."""
    timeout: Duration = 5
    """How long the hooks may take over one job."""


class SnapshotSettings(SettingsTable):
    """Samples of the live pool."""

    enabled: bool = True
    """Sample the pools."""
    interval: Duration = 150
    """Time between samples. Kibana's charts are exact if it divides an hour."""
    timeout: Duration = 60
    """How long one daemon may take to answer."""
    factory_pools: PoolList = Field(default_factory=list)
    """Collectors that hold glideinWMS factory ads, besides the pools' own."""
    factory_urls: Urls = Field(default_factory=list)
    """Monitor directories of glideinWMS factories, for their status XML."""
    shadow_logs: dict[str, AbsolutePath] = Field(default_factory=dict)
    """Shadow logs to follow: a schedd's name, and the path of its `ShadowLog`."""


class Retention(SettingsTable):
    """How long each kind of index is kept. 0 keeps it forever."""

    jobs: DurationOrOff = 0
    """Finished jobs."""
    attempts: DurationOrOff | None = None
    """Attempts. Without it, as long as jobs."""
    transfers: DurationOrOff | None = None
    """File transfers. Without it, as long as jobs."""
    usage: DurationOrOff | None = None
    """The ledger, which has each day's usage by user, project and site. Without it, as long as jobs."""
    snapshots: DurationOrOff | None = None
    """Each kind of snapshot that has no setting of its own. Without it, 30 days, but no longer than jobs."""
    queue: DurationOrOff | None = None
    """Queue snapshots."""
    demand: DurationOrOff | None = None
    """Demand snapshots."""
    schedds: DurationOrOff | None = None
    """Schedd statistics."""
    slots: DurationOrOff | None = None
    """Slot snapshots."""
    negotiators: DurationOrOff | None = None
    """Negotiator statistics."""
    factories: DurationOrOff | None = None
    """Factory snapshots."""
    events: DurationOrOff | None = None
    """Shadow errors."""
    health: DurationOrOff | None = None
    """The archiver's own health."""
    problems: DurationOrOff | None = None
    """The lists of problems."""
    trends: DurationOrOff = 0
    """The hourly means and peaks of the snapshots."""
    trend_names: DurationOrOff | None = None
    """Users' names in the trends. Older figures stay, under `(other)`. Without it, as long as jobs."""

    @field_validator("*")
    @classmethod
    def _at_least_a_day(cls, seconds: float | None) -> float | None:
        # `jobs = 365` means days to most people; read as seconds it would delete the archive.
        if seconds and seconds < DAY:
            raise ValueError('should be 0, or a day or more with its unit, such as "365d"')
        return seconds

    def of(self, kind: str) -> float:
        seconds: float | None = getattr(self, kind, None)
        if seconds is not None:
            return seconds
        # By default, nothing that names a user outlasts the jobs.
        if kind not in ("snapshots", *_SNAPSHOT_KINDS):
            return self.jobs
        return min(self.jobs or _SNAPSHOT_SECONDS, _SNAPSHOT_SECONDS) if self.snapshots is None else self.snapshots


class UsageSettings(SettingsTable):
    """The site's own tables and prices, for `usage`."""

    tables: PathList = Field(default_factory=list)
    """CSV files. The first column is headed `user`, `project`, `group` or `site`; each other column becomes a key."""
    core_hour_price: Price | None = None
    """The price of one core hour."""
    gpu_hour_price: PriceOrPrices | None = None
    """The price of one GPU hour, or a table of prices by `GpuModel`. A model may be a glob, and `*` is all others."""

    def gpu_price(self, model: str | None) -> float | None:
        """Return the price of an hour of a GPU model, which may be unknown. Of several globs, the longest counts."""
        if not isinstance(prices := self.gpu_hour_price, dict):
            return prices
        name = (model or "").lower()
        globs = [glob for glob in prices if glob.lower() == name or matches_any(name, [glob])]
        return prices[max(globs, key=lambda glob: (glob.lower() == name, len(glob)))] if globs else None


class MailSettings(SettingsTable):
    """The mail server, and the reports that `usage` sends through it."""

    to: MailAddresses = Field(default_factory=list)
    """The addresses to which `usage --mail` sends the whole report."""
    sender: MailAddress | None = None
    """Sender's address. Without it, `condor-archiver@` and this machine's name."""
    when_due: bool = False
    """Do not mail `--month last` before 06:00 on the 1st, or on a month's last day. The timer's service sets this."""
    host: str = "localhost"
    """SMTP server."""
    port: Integer = Field(25, ge=1, le=65535)
    """The SMTP server's port. A server that wants a password usually has 587."""
    starttls: bool | None = None
    """Require STARTTLS and a valid certificate. Default: yes, except on localhost with no `username` or `ca_file`."""
    ca_file: CredentialPath | None = None
    """PEM file with the CA certificates to trust, in place of the system's."""
    username: str | None = None
    """User to log in as."""
    password: SecretStr | None = None
    """The user's password. Prefer the file, or the environment."""
    password_file: CredentialPath | None = None
    """File that holds the password."""

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        # The password is not read here, so that only the command that sends mail needs access to the file.
        if (self.password or self.password_file) and not self.username:
            raise ValueError("password (or password_file) needs username")
        if self.username and self.starttls is False:
            raise ValueError("starttls = false would send the password in the clear; remove it, or username")
        return self


class NotifySettings(SettingsTable):
    """Where the daemon reports a problem that begins or ends."""

    mail: MailAddresses = Field(default_factory=list)
    """Addresses to mail, through the server of `[mail]`."""
    webhook: WebhookUrl | None = None
    """An incoming webhook of Slack or Mattermost. The URL is a secret, so prefer the file, or the environment."""
    webhook_file: CredentialPath | None = None
    """File that holds the webhook's URL."""
    web_url: SiteUrl | None = None
    """The address at which people reach the web site. With it, each problem in a message has a link."""


class LinkSettings(SettingsTable):
    """Your own links from a site, task or schedd, such as to a ticket system. `{name}` in a URL stands for its name."""

    site: dict[str, LinkTemplate] = Field(default_factory=dict)
    """Links from each site: a label, and a URL."""
    task: dict[str, LinkTemplate] = Field(default_factory=dict)
    """Links from each task."""
    schedd: dict[str, LinkTemplate] = Field(default_factory=dict)
    """Links from each schedd."""


class WebSettings(SettingsTable):
    """The web site of `serve`."""

    address: IPvAnyAddress = Field("127.0.0.1", validate_default=True)
    """Address to listen on. Any other than loopback needs `public` or `user_header`."""
    port: Integer = Field(8080, ge=1, le=65535)
    """Port to listen on."""
    socket: AbsolutePath | None = None
    """Unix socket to listen on, in place of the address and port. The socket unit needs no setting."""
    socket_group: str | None = None
    """Group that may open `socket`: the proxy's group. Without it, only the site's own account may."""
    hosts: NameList = Field(default_factory=list)
    """Host names under which visitors reach the site, besides `localhost` and its own address."""
    public: bool = False
    """Show everyone's jobs to anyone who can reach the site. By default, only the site's account and root get in."""
    user_header: str | None = Field(None, pattern=r"^[A-Za-z0-9-]+$")
    """Header in which a proxy names the user, who then sees pool totals and their own jobs."""
    proxy_addresses: Networks = Field(default=["127.0.0.1", "::1"], validate_default=True, min_length=1)
    """Addresses or networks of the proxy. On a port, requests from anywhere else are refused."""
    proxy_secret: SecretStr | None = None
    """Secret that the proxy sends as `X-Proxy-Secret`. Logins on a port need it. Prefer the file."""
    proxy_secret_file: CredentialPath | None = None
    """File that holds the secret, of at least 32 characters."""
    operators: NameList = Field(default_factory=list)
    """Users who see everyone's jobs."""
    cache: DurationOrOff = 20
    """How long results are cached, and shared between visitors."""
    questions_at_once: Integer = Field(4, ge=1, le=32)
    """How many queries the site runs on the search server at once."""
    timeout: Duration = 20
    """How long a query may wait to start, and how long it may then run."""
    max_jobs: Integer = Field(5_000_000, ge=1, le=2_000_000_000)
    """The most finished jobs that a page's time range and filter may cover. A page shortens its range to fit."""

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.public and self.user_header:
            raise ValueError("give only one of public and user_header")
        if self.operators and not self.user_header:
            raise ValueError("operators needs user_header; without it, every visitor sees all jobs")
        if (self.proxy_secret or self.proxy_secret_file) and not self.user_header:
            raise ValueError("proxy_secret needs user_header")
        if self.socket_group and not self.socket:
            raise ValueError("socket_group needs socket; with the socket unit, set its SocketGroup instead")
        if self.socket and self.model_fields_set & {"address", "port"}:
            raise ValueError("give either socket, or address and port")
        return self


class Config(SettingsTable):
    """Settings that also have a flag."""

    url: Urls = Field(default=[SecretStr("http://localhost:9200")], min_length=1)
    """The search server, or several nodes of one cluster."""
    index_prefix: str = "condor"
    """The prefix of the archive's index and template names."""
    state_dir: AbsolutePath = Field(default_factory=_default_state_dir)
    """For cursors, gaps and dead letters. Default: the service's if readable, or `~/.local/state/condor-archiver`."""
    pool: PoolList = Field(default_factory=list)
    """Pools to read. Each is a collector's `HOST:PORT`, or several joined by commas for failover."""
    schedd: NameList = Field(default_factory=list)
    """Schedds to read, by name or glob. Without it, all."""
    per_job_dir: PathList = Field(default_factory=list)
    """`PER_JOB_HISTORY_DIR` directories to read."""
    encoding: Encoding | None = None
    """Character encoding of files that have no byte-order mark, such as `latin-1`. Without it, UTF-8."""
    time_zone: TimeZone = "UTC"
    """The site's time zone, such as `Europe/Berlin`. Days, weeks and months of accounting begin in it. Dates that are
    typed without an offset are in it too."""
    workers: Integer = Field(default_factory=lambda: min(len(os.sched_getaffinity(0)) + 1, 6), ge=1, le=256)
    """How many worker processes may run at once. Default: one more than the cores, up to 6."""
    interval: Duration = 60
    """How often each schedd is polled."""
    give_up_after: Duration = 60
    """How long commands, other than the daemon, retry while the search server is down or busy."""
    shard: str = "1/1"
    """`I/N`: this is archiver I of N, counted from 1. The first also takes the pool's snapshots."""
    kibana_url: Url | None = None
    """Kibana or OpenSearch Dashboards, for `setup` and `doctor`."""
    metrics_port: Integer | None = Field(None, ge=1, le=65535)
    """Port for Prometheus metrics and the health check."""
    metrics_address: str = "127.0.0.1"
    """Address on which `metrics_port` listens."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug`, `info`, `warning` or `error`."""
    log_format: Literal["auto", "text", "json"] = "auto"
    """`text`, `json`, or `auto` for text on a terminal."""

    server: ServerSettings = Field(default_factory=ServerSettings)
    kibana: KibanaSettings = Field(default_factory=KibanaSettings)
    old_cluster: OldClusterSettings = Field(default_factory=OldClusterSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    per_job: PerJob = Field(default_factory=PerJob)
    records: RecordSettings = Field(default_factory=RecordSettings)
    privacy: Privacy = Field(default_factory=Privacy)
    hooks: HookSettings = Field(default_factory=HookSettings)
    snapshots: SnapshotSettings = Field(default_factory=SnapshotSettings)
    retention: Retention = Field(default_factory=Retention)
    usage: UsageSettings = Field(default_factory=UsageSettings)
    mail: MailSettings = Field(default_factory=MailSettings)
    notify: NotifySettings = Field(default_factory=NotifySettings)
    links: LinkSettings = Field(default_factory=LinkSettings)
    web: WebSettings = Field(default_factory=WebSettings)
    _archive_id: str | None = None
    _file: Path | None = None

    @field_validator("index_prefix")
    @classmethod
    def _is_index_name(cls, prefix: str) -> str:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,99}", prefix):
            raise ValueError("should be lower-case letters, digits, '-', '_' and '.', and start with a letter or digit")
        return prefix

    @field_validator("shard")
    @classmethod
    def _is_shard(cls, shard: str) -> str:
        match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ValueError("should be I/N with I from 1 to N, such as 1/2 and 2/2")
        return f"{int(match[1])}/{int(match[2])}"

    @model_validator(mode="after")
    def _check_move_to(self) -> Self:
        if self.per_job.move_to and self.per_job.move_to.resolve() in [path.resolve() for path in self.per_job_dir]:
            raise ValueError("per_job.move_to should not be one of the per_job_dir directories")
        return self

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        if self.server.cloud_id and "url" in self.model_fields_set:
            raise ValueError("give only one of url and server.cloud_id")
        if self.server.ca_fingerprint and not all(url.startswith("https:") for url in self.node_urls):
            raise ValueError("server.ca_fingerprint needs a url that starts with https://")
        return self

    @property
    def node_urls(self) -> list[str]:
        """The server's URLs, without their credentials."""
        if self.server.cloud_id:
            return [url_of_cloud_id(self.server.cloud_id)]
        return [without_login(url.get_secret_value()) for url in self.url]

    @property
    def display_url(self) -> str:
        return ", ".join(self.node_urls)

    @property
    def archive_id(self) -> str:
        """The id of the destination archive. A cursor is valid only for the archive that it was written for."""
        return self._archive_id or sha256(f"{self.display_url} {self.index_prefix}".encode()).hexdigest()[:16]

    def with_archive_id(self, archive_id: str) -> Self:
        """Return a copy with the id that the archive had under its earlier URLs."""
        copy = self.model_copy()
        copy._archive_id = archive_id
        return copy

    @property
    def file(self) -> Path | None:
        """The file that the settings were read from, if there was one."""
        return self._file

    def read_from(self, file: Path | None) -> Self:
        self._file = file
        return self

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


def unmatched_globs(globs: list[str], names: Collection[str]) -> list[str]:
    return [glob for glob in globs if not any(matches_any(name, [glob]) for name in names)]
