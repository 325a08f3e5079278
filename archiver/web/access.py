"""Who gets in, and as whom."""

import hmac
import os
import re
import socket
import struct
from http import HTTPStatus
from ipaddress import ip_address

from starlette.requests import Request

from archiver.config.settings import WebSettings
from archiver.core.errors import UsageError
from archiver.store.access import LOOPBACK_NAMES
from archiver.web.errors import PageError

SECRET_HEADER = "X-Proxy-Secret"
_MIN_SECRET_LENGTH = 32
# From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
_ALL_STATES, _NO_COOKIE = 2**32 - 1, 2**64 - 1
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_REQUEST = struct.Struct("=BB2xI36s4xQ")  # inet_diag_req_v2: family, protocol, states, ports and addresses, cookie
_REPLY = struct.Struct("=xB62xII")  # inet_diag_msg: state, uid, inode
_CREDENTIALS = struct.Struct("=4xI4x")  # ucred: uid


def check_tcp_exposure(settings: WebSettings) -> None:
    """Raise if the site cannot tell, on its TCP port, whom to let in."""
    if settings.user_header and not _proxy_secret(settings):
        raise UsageError(
            f"on a TCP port, anyone who can connect could send {settings.user_header} and be an operator",
            "Let the proxy use a Unix socket: enable condor-archiver-web.socket, or set web.socket. "
            f"Or set web.proxy_secret_file, and let the proxy send that secret as {SECRET_HEADER}. "
            "docs/web.md has the steps.",
        )
    if not (settings.address.is_loopback or settings.public or settings.user_header):
        raise UsageError(
            f"on {settings.address}, anyone who can reach this machine would see everyone's jobs",
            "Under [web], set public = true to allow that, or set user_header and put a proxy in front. "
            "docs/web.md has an example.",
        )


def audience(settings: WebSettings) -> str:
    """Say who gets in, for the log."""
    if settings.user_header:
        return "users whom the proxy names"
    return "everyone" if settings.public else "only this account and root; docs/web.md says how to let others in"


class Doorkeeper:
    """The checks on each request."""

    def __init__(self, settings: WebSettings) -> None:
        self._settings, self._secret = settings, _proxy_secret(settings)

    def admit(self, request: Request) -> str | None:
        """Return the user whom the proxy names, or None on a site without logins. Raise to refuse the request."""
        self._check_host(request)
        if self._settings.user_header:
            self._check_proxy(request)
            return _user_in(request, self._settings.user_header)
        if not self._settings.public:
            _check_account(request)
        return None

    def _check_host(self, request: Request) -> None:
        """Refuse an unlisted host name: another site could point its name at this server, and so read the pages."""
        host = request.headers.get("host", "").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        own_address, _ = request.scope["server"] or (None, None)
        if name not in (*LOOPBACK_NAMES, own_address, *map(str.lower, self._settings.hosts)):
            raise PageError(
                HTTPStatus.BAD_REQUEST,
                f"this site does not answer to the name {name[:100]!r}",
                "If it should, its operators can list the name in the setting web.hosts.",
            )

    def _check_proxy(self, request: Request) -> None:
        """Refuse anyone but the proxy, since any client that gets through can claim any name."""
        if request.client:
            peer = ip_address(request.client.host)
            if not any(peer in network for network in self._settings.proxy_addresses):
                raise _not_from_proxy("Its operators list the proxy in the setting web.proxy_addresses.")
        # A site without a secret is on a Unix socket, which only the proxy can open.
        sent = request.headers.get(SECRET_HEADER, "").encode("latin-1")
        if self._secret and not hmac.compare_digest(sent, self._secret):
            raise _not_from_proxy(f"Its proxy must send the setting web.proxy_secret in the header {SECRET_HEADER}.")


def _proxy_secret(settings: WebSettings) -> bytes | None:
    if (secret := settings.secret("proxy_secret")) is None:
        return None
    if len(secret) < _MIN_SECRET_LENGTH or not re.fullmatch(r"[!-~]+", secret):
        problem = f"web.proxy_secret should be one word of at least {_MIN_SECRET_LENGTH} ASCII characters"
        raise UsageError(problem, "Make one with `openssl rand -hex 32`.")
    return secret.encode()


def _not_from_proxy(remedy: str) -> PageError:
    problem = "this request did not come through the site's proxy"
    return PageError(HTTPStatus.FORBIDDEN, problem, f"Use the site's usual address. {remedy}")


def _user_in(request: Request, header: str) -> str:
    names = request.headers.getlist(header)
    # With two headers, the proxy has forwarded a header that the visitor made up.
    if len(names) != 1 or not names[0].strip():
        remedy = f"Log in. If you have, the proxy must set the header {header}, once."
        raise PageError(HTTPStatus.FORBIDDEN, "the proxy did not say who you are", remedy)
    # Not stripped: a login that ends in a no-break space is another login.
    return names[0].encode("latin-1").decode(errors="replace")


def _check_account(request: Request) -> None:
    """Refuse other local accounts, which would otherwise read the archive and the pool with this account's rights."""
    uid = getattr(request.state, "peer_uid", None)
    if uid not in (0, os.geteuid()):
        problem = "this site is open only to the account that started it, and to root"
        raise PageError(
            HTTPStatus.FORBIDDEN,
            problem + (", and the kernel did not say whose this connection is" if uid is None else ""),
            "To let others in, its operators can set web.public = true, which shows everyone's jobs, "
            "or put a login in front and set web.user_header.",
        )


def peer_uid(connection: socket.socket) -> int | None:
    """Return the uid that opened the other end. None if that end is on another machine, or is closed."""
    try:
        if connection.family != socket.AF_UNIX:
            return _tcp_peer_uid(connection)
        return int(*_CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)))
    except (OSError, struct.error):
        return None


def _tcp_peer_uid(connection: socket.socket) -> int | None:
    """Look up the peer's socket by its addresses. Reading /proc/net/tcp would take a line for every socket."""
    family, peer, local = connection.family, connection.getpeername(), connection.getsockname()
    ends = struct.pack("!HH16s16s", peer[1], local[1], *(socket.inet_pton(family, end[0]) for end in (peer, local)))
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES, ends, _NO_COOKIE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.connect((0, 0))
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request)
        reply = kernel.recv(8192, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _REPLY.unpack_from(reply, _HEADER.size)
    # A closed socket has no inode, and is reported as root's. With no match, the kernel gives a listener on that port.
    return int(uid) if inode and state != _TCP_LISTEN else None
