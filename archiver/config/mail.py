"""The settings of `[mail]`."""

from pydantic import Field

from archiver.config.values import Integer, MailAddress, MailAddresses, Section


class MailSettings(Section):
    """Where `usage --mail` sends its report."""

    to: MailAddresses = Field(default_factory=list)
    """Recipients' addresses."""
    sender: MailAddress | None = None
    """Sender's address. Without it, `condor-archiver@` and this machine's name."""
    host: str = "localhost"
    """SMTP server that takes mail from this machine without a password."""
    port: Integer = Field(25, ge=1, le=65535)
    """Its port."""
