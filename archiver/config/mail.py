"""The settings of `[mail]`."""

from typing import Self

from pydantic import Field, SecretStr, model_validator

from archiver.config.values import CredentialPath, Integer, MailAddress, MailAddresses, Section


class MailSettings(Section):
    """Where `usage --mail` sends its report."""

    to: MailAddresses = Field(default_factory=list)
    """Recipients' addresses."""
    sender: MailAddress | None = None
    """Sender's address. Without it, `condor-archiver@` and this machine's name."""
    host: str = "localhost"
    """SMTP server."""
    port: Integer = Field(25, ge=1, le=65535)
    """Its port. A server that wants a password usually has 587."""
    starttls: bool | None = None
    """Require STARTTLS and a valid certificate. Default: yes, except on localhost with no `username` or `ca_file`."""
    ca_file: CredentialPath | None = None
    """PEM file with the CA certificates to trust, in place of the system's."""
    username: str | None = None
    """User to log in as."""
    password: SecretStr | None = None
    """Its password. Prefer the file, or the environment."""
    password_file: CredentialPath | None = None
    """File that holds the password."""

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        # The password is not read here, so that only the command which mails needs to have it.
        if (self.password or self.password_file) and not self.username:
            raise ValueError("password (or password_file) needs username")
        if self.username and self.starttls is False:
            raise ValueError("starttls = false would send the password in the clear; remove it, or username")
        return self
