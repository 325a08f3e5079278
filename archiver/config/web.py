"""The settings of `[web]`."""

from typing import Self

from pydantic import Field, IPvAnyAddress, SecretStr, model_validator

from archiver.config.values import (
    AbsolutePath,
    CredentialPath,
    Duration,
    DurationOrOff,
    Integer,
    NameList,
    Networks,
    Section,
)


class WebSettings(Section):
    """The web site of `serve`."""

    address: IPvAnyAddress = Field("127.0.0.1", validate_default=True)
    """Address to listen on. Any other than loopback needs `public` or `user_header`."""
    port: Integer = Field(8080, ge=1, le=65535)
    """Port to listen on."""
    socket: AbsolutePath | None = None
    """Unix socket to listen on, in place of the address and port. The socket unit needs no setting."""
    socket_group: str | None = None
    """Group that may open that socket, which is the proxy's. Without it, only the site's own account may."""
    hosts: NameList = Field(default_factory=list)
    """Host names under which visitors reach the site, besides `localhost` and its own address."""
    public: bool = False
    """Show everyone's jobs to anyone who can reach the site. By default, only its own account and root get in."""
    user_header: str | None = Field(None, pattern=r"^[A-Za-z0-9-]+$")
    """Header in which a proxy names the user, who then sees pool totals and their own jobs."""
    proxy_addresses: Networks = Field(default=["127.0.0.1", "::1"], validate_default=True, min_length=1)
    """Addresses or networks of that proxy. On a port, requests from anywhere else are refused."""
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
    """The most finished jobs that a page's time range and filter may cover."""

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
