"""Where the site agrees to listen, and whom it finds at the other end."""

import grp
import os
import socket
import stat

import pytest
from pydantic import ValidationError
from starlette.requests import Request

from archiver.config.settings import WebSettings
from archiver.core.errors import UsageError
from archiver.demo.server import free_port
from archiver.web.access import Doorkeeper, peer_uid
from archiver.web.errors import PageError
from archiver.web.server import listen


@pytest.fixture
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("s") / "s"  # a socket's path must be short


def test_logins_on_a_port_need_a_secret():
    with pytest.raises(UsageError, match=r"condor-archiver-web\.socket.*web\.proxy_secret_file"):
        listen(WebSettings(user_header="X-User", port=free_port()))


@pytest.mark.parametrize("secret", ["q" * 31, "q" * 20 + " " + "q" * 20, "q" * 40 + "é", "q" * 40 + "\nq"])
def test_a_short_or_unsendable_secret_is_refused_and_not_shown(secret, tmp_path):
    (file := tmp_path / "secret").write_text(secret, encoding="utf-8")
    for given in ({"proxy_secret": secret}, {"proxy_secret_file": file}):
        with pytest.raises(UsageError, match="at least 32") as caught:
            listen(WebSettings(user_header="X-User", port=free_port(), **given))
        assert "qq" not in str(caught.value)
    file.write_text("q" * 32 + "\n")
    listen(WebSettings(user_header="X-User", port=free_port(), proxy_secret_file=file)).close()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"proxy_secret_file": "/a"}, "proxy_secret needs user_header"),
        ({"socket_group": "a"}, "socket_group needs socket"),
        ({"socket": "/a", "port": 80}, "either socket, or address and port"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(settings, words):
    with pytest.raises(ValidationError, match=words):
        WebSettings(**settings)


@pytest.mark.parametrize(("group", "mode"), [(None, 0o600), (grp.getgrgid(os.getegid()).gr_name, 0o660)])
def test_a_socket_is_closed_to_others_whatever_the_umask(path, group, mode):
    umask = os.umask(0)
    try:
        listen(WebSettings(socket=path, socket_group=group)).close()
    finally:
        os.umask(umask)
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_only_a_stale_socket_is_replaced(path):
    settings = WebSettings(socket=path)
    listen(settings).close()
    with listen(settings), socket.socket(socket.AF_UNIX) as client:
        with pytest.raises(UsageError, match="already in use"):
            listen(settings)
        client.connect(str(path))
    path.unlink()
    path.write_text("precious")
    with pytest.raises(UsageError, match="already in use"):
        listen(settings)
    assert path.read_text() == "precious"


@pytest.mark.parametrize(
    ("name", "group", "words"),
    [("s", "no-such-group", "no group"), ("absent/s", None, "No such file"), ("s" * 120, None, "too long")],
)
def test_a_socket_that_cannot_be_made_is_a_usage_error(path, name, group, words):
    with pytest.raises(UsageError, match=words):
        listen(WebSettings(socket=path.parent / name, socket_group=group))


def test_a_peer_that_has_closed_its_end_is_not_taken_for_root():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        connection, _ = listener.accept()
        with connection:
            client.shutdown(socket.SHUT_WR)
            assert peer_uid(connection) == os.geteuid()
            client.close()
            assert peer_uid(connection) is None


@pytest.mark.parametrize("state", [{}, {"peer_uid": None}])
def test_an_unknown_peer_is_refused(state):
    request = Request({"type": "http", "headers": [(b"host", b"localhost")], "server": None, "state": state})
    with pytest.raises(PageError, match="did not say whose"):
        Doorkeeper(WebSettings()).admit(request)
