"""Hands a message to the site's mail server."""

import smtplib
import socket
import ssl
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from archiver.config.settings import Access, MailSettings
from archiver.core.errors import ArchiverError, UsageError
from archiver.store.access import LOOPBACK_NAMES, tls_context

_TIMEOUT = 60


def send_mail(settings: MailSettings, message: EmailMessage) -> None:
    message["From"] = settings.sender or f"condor-archiver@{socket.getfqdn()}"
    message["To"] = ", ".join(settings.to)
    message["Date"], message["Message-ID"] = formatdate(), make_msgid()
    server, login = f"{settings.host}:{settings.port}", _login(settings)
    tls = tls_context(Access(ca_file=settings.ca_file)) if _needs_tls(settings) else None
    try:
        with smtplib.SMTP(settings.host, settings.port, timeout=_TIMEOUT) as smtp:
            if tls:
                _start_tls(smtp, tls, server)
            if login:
                _log_in(smtp, login, server)
            refused = smtp.send_message(message)
    except (OSError, UnicodeError) as error:  # the latter for a host name that DNS cannot hold
        raise ArchiverError(
            f"cannot send mail through {server}: {error}", "Check the [mail] settings, and that server's log."
        ) from None
    if refused:
        raise ArchiverError(f"{server} refused mail for {', '.join(refused)}; the others have it", "Check mail.to.")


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
