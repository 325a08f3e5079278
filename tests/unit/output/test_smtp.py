"""Mail, against a real SMTP server on loopback."""

import contextlib
import ssl
from email.message import EmailMessage

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from pydantic import ValidationError

from archiver.config.settings import MailSettings
from archiver.core.errors import ArchiverError, UsageError
from archiver.demo.server import free_port
from archiver.output.smtp import send_mail
from tests.lab.secure import make_certificate

PASSWORD = "c0rrect 'horse'"
ELSEWHERE = "127.0.0.2"  # on loopback, but not one of localhost's names

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")


class Mailbox:
    """Notes each login and each message, with whether it came over TLS."""

    def __init__(self):
        self.port, self.logins, self.messages = free_port(), [], []

    def authenticate(self, _server, session, _envelope, _mechanism, login):
        self.logins.append((login.login.decode(), login.password.decode(), bool(session.ssl)))
        is_right = login.password.decode() == PASSWORD
        return AuthResult(success=is_right, handled=False, message=None if is_right else f"535 not {login.password}")

    async def handle_DATA(self, _server, session, envelope):  # noqa: N802
        self.messages.append((envelope.rcpt_tos, bool(session.ssl)))
        return "250 OK"

    def send(self, host="127.0.0.1", **settings):
        (message := EmailMessage()).set_content("usage")
        send_mail(MailSettings(host=host, port=self.port, **settings), message, ["pi@example.org"])


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mail")
    authority = make_certificate(directory, "authority", "keyUsage=keyCertSign")
    return authority.certificate, make_certificate(directory, "smtp", "subjectAltName=IP:127.0.0.1", signer=authority)


@pytest.fixture
def serve(certificates):
    """Start a server that would take a password and mail in the clear too."""

    def start(host="127.0.0.1", *, tls=True):
        mailbox, context = Mailbox(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*certificates[1])
        options = {"tls_context": context if tls else None, "authenticator": mailbox.authenticate}
        (server := Controller(mailbox, host, mailbox.port, auth_require_tls=False, **options)).start()
        stack.callback(server.stop)
        return mailbox

    with contextlib.ExitStack() as stack:
        yield start


def test_the_password_and_the_mail_go_over_tls(serve, certificates, tmp_path, monkeypatch):
    (tmp_path / "secret_mail-password").write_text(f"{PASSWORD}\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))  # as under the unit
    mailbox = serve()
    mailbox.send(username="ann", password_file="mail-password", ca_file=certificates[0])
    mailbox.send(ca_file=certificates[0])
    assert (mailbox.logins, mailbox.messages) == ([("ann", PASSWORD, True)], [(["pi@example.org"], True)] * 2)


@pytest.mark.parametrize(
    ("host", "settings"),
    [("127.0.0.1", {"username": "ann", "password": PASSWORD}), ("127.0.0.1", {"starttls": True}), (ELSEWHERE, {})],
)
@pytest.mark.parametrize(("tls", "words"), [(False, "does not offer STARTTLS.*587"), (True, "cannot trust.*ca_file")])
def test_nothing_is_sent_without_tls_or_to_an_unknown_authority(serve, host, settings, tls, words):
    mailbox = serve(host, tls=tls)
    with pytest.raises(ArchiverError, match=words):
        mailbox.send(host, **settings)
    assert (mailbox.logins, mailbox.messages) == ([], [])


def test_nothing_is_sent_to_a_server_with_anothers_certificate(serve, certificates):
    mailbox = serve(ELSEWHERE)
    with pytest.raises(ArchiverError, match=r"mismatch.*mail\.host"):
        mailbox.send(ELSEWHERE, username="ann", password=PASSWORD, ca_file=certificates[0])
    assert (mailbox.logins, mailbox.messages) == ([], [])


@pytest.mark.parametrize(("host", "settings"), [("127.0.0.1", {}), (ELSEWHERE, {"starttls": False})])
def test_a_local_relay_needs_no_certificate_and_another_can_be_excused(serve, host, settings):
    mailbox = serve(host)
    mailbox.send(host, **settings)
    assert mailbox.messages == [(["pi@example.org"], False)]


def test_a_refused_password_is_not_shown(serve, certificates):
    mailbox = serve()
    with pytest.raises(ArchiverError, match="refused the login of ann with code 535") as caught:
        mailbox.send(username="ann", password="hunter2", ca_file=certificates[0])
    assert ("hunter2" in str(caught.value), mailbox.messages) == (False, [])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"username": "ann", "password": "a", "starttls": False}, "in the clear"),
        ({"password": "a"}, "needs username"),
        ({"username": "ann"}, "has no password"),
        ({"username": "ann", "password": "é"}, "should be ASCII"),
        ({"username": "ann", "password_file": "/no/such"}, "cannot read /no/such"),
        ({"ca_file": "/no/such"}, "cannot load ca_file"),
    ],
)
def test_a_wrong_setting_is_named_before_anything_is_sent(settings, words):
    with pytest.raises((UsageError, ValidationError), match=words):
        Mailbox().send(**settings)
