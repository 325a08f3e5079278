"""Hands a message to the site's mail server."""

import smtplib
import socket
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from archiver.config.mail import MailSettings
from archiver.errors import ArchiverError

_TIMEOUT = 60


def send_mail(settings: MailSettings, message: EmailMessage) -> None:
    message["From"] = settings.sender or f"condor-archiver@{socket.getfqdn()}"
    message["To"] = ", ".join(settings.to)
    message["Date"], message["Message-ID"] = formatdate(), make_msgid()
    server = f"{settings.host}:{settings.port}"
    try:
        with smtplib.SMTP(settings.host, settings.port, timeout=_TIMEOUT) as smtp:
            refused = smtp.send_message(message)
    except OSError as error:
        raise ArchiverError(
            f"cannot send mail through {server}: {error}", "Check the [mail] settings, and that server's log."
        ) from None
    if refused:
        raise ArchiverError(f"{server} refused mail for {', '.join(refused)}; the others have it", "Check mail.to.")
