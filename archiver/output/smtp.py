"""Hands a message to the site's mail server."""

import contextlib
import smtplib
import socket
import ssl
from collections.abc import Callable, Sequence
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid

from archiver.config.settings import Access, MailSettings
from archiver.core.errors import ArchiverError, UsageError
from archiver.store.access import LOOPBACK_NAMES, tls_context

_TIMEOUT = 60


def send_mail(
    settings: MailSettings,
    message: EmailMessage,
    recipients: Sequence[str],
    before_data: Callable[[list[str]], None] = lambda _: None,
) -> dict[str, str]:
    """Send a message, and return the server's reply for each recipient who was refused. The others have the message.

    `before_data` is given the accepted recipients at the last moment at which none of them can have the message.
    """
    message["From"] = sender = settings.sender or f"condor-archiver@{socket.getfqdn()}"
    message["Date"], message["Message-ID"] = formatdate(), make_msgid()
    message["Auto-Submitted"] = "auto-generated"  # so that nobody's absence notice answers
    server, login = f"{settings.host}:{settings.port}", _login(settings)
    tls = tls_context(Access(ca_file=settings.ca_file)) if _needs_tls(settings) else None
    try:
        with contextlib.closing(smtplib.SMTP(settings.host, settings.port, timeout=_TIMEOUT)) as smtp:
            if tls:
                _start_tls(smtp, tls, server)
            if login:
                _log_in(smtp, login, server)
            smtp.ehlo_or_helo_if_needed()
            if cause := _refusal(*smtp.mail(sender)):
                raise ArchiverError(f"{server} refused the sender {sender}: {cause}", "Check the [mail] settings.")
            refused = _hand_over(smtp, message, recipients, before_data)
            with contextlib.suppress(OSError):  # the message has been taken
                smtp.quit()
    except (OSError, UnicodeError) as error:  # the latter for a host name that DNS cannot hold
        raise ArchiverError(
            f"cannot send mail through {server}: {error}", "Check the [mail] settings, and that server's log."
        ) from None
    return refused


def _hand_over(
    smtp: smtplib.SMTP, message: EmailMessage, recipients: Sequence[str], before_data: Callable[[list[str]], None]
) -> dict[str, str]:
    try:
        refused = {address: cause for address in recipients if (cause := _refusal(*smtp.rcpt(address)))}
    except smtplib.SMTPServerDisconnected:  # some servers hang up on a bad address
        return dict.fromkeys(recipients, "it closed the connection")
    if accepted := [address for address in recipients if address not in refused]:
        message["To"] = ", ".join(accepted)
        content = message.as_bytes(policy=SMTP)
        before_data(accepted)
        try:
            cause = _refusal(*smtp.data(content))
        except smtplib.SMTPDataError as error:
            cause = _refusal(error.smtp_code, error.smtp_error) or "it did not take the message"
        refused |= dict.fromkeys(accepted, cause) if cause else {}
    return refused


def _refusal(code: int, reply: bytes | str) -> str | None:
    text = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
    return None if 200 <= code < 300 else f"{code} {' '.join(text.split())[:200]}"


def _needs_tls(settings: MailSettings) -> bool:
    if settings.starttls is not None:
        return settings.starttls
    return bool(settings.username or settings.ca_file) or settings.host.lower() not in LOOPBACK_NAMES


def _login(settings: MailSettings) -> tuple[str, str] | None:
    if not settings.username:
        return None
    if not (password := settings.secret("password")):
        raise UsageError("mail.username has no password", "Set mail.password_file, or CONDOR_ARCHIVER_MAIL_PASSWORD.")
    if not (settings.username + password).isascii():  # smtplib sends no other
        raise UsageError("mail.username and its password should be ASCII", "Choose others on the mail server.")
    return settings.username, password


def _start_tls(smtp: smtplib.SMTP, tls: ssl.SSLContext, server: str) -> None:
    try:
        smtp.starttls(context=tls)
    except smtplib.SMTPNotSupportedError:
        raise ArchiverError(
            f"{server} does not offer STARTTLS, so nothing was sent",
            "Set mail.port to one that does, usually 587. "
            "Where no password is needed, mail.starttls = false sends the mail unencrypted.",
        ) from None
    except ssl.SSLCertVerificationError as error:
        raise ArchiverError(
            f"cannot trust the certificate of {server}: {error.verify_message}",
            "Set mail.host to a name in the certificate, and for a private CA set mail.ca_file.",
        ) from None


def _log_in(smtp: smtplib.SMTP, login: tuple[str, str], server: str) -> None:
    try:
        smtp.login(*login)
    except smtplib.SMTPNotSupportedError:
        remedy = "Set mail.port to one that does, usually 587, or remove mail.username and its password."
        raise ArchiverError(f"{server} does not offer a login", remedy) from None
    except smtplib.SMTPAuthenticationError as error:
        # The reply's text is left out, since a server may quote what it was sent.
        problem = f"{server} refused the login of {login[0]} with code {error.smtp_code}"
        raise ArchiverError(problem, "Check mail.username and its password, and that server's log.") from None
