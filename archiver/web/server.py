"""Runs the site on its socket: the one that systemd passes, a Unix socket of its own, or a TCP port."""

import asyncio
import contextlib
import grp
import os
import signal
import socket
import stat
from pathlib import Path

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from archiver.config import Config
from archiver.config.settings import WebSettings
from archiver.core.errors import UsageError
from archiver.web.access import check_tcp_exposure, peer_uid
from archiver.web.app import make_app
from archiver.web.static_files import static_files

_MAX_CONNECTIONS = 900  # a process may usually have 1,024 files open
_BACKLOG = 1024
_FIRST_PASSED_DESCRIPTOR = 3


class _ProtocolWithPeer(H11Protocol):
    """Puts `peer_uid` in the state of each request on a connection, since ASGI hides the socket."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"peer_uid": peer_uid(transport.get_extra_info("socket"))}


def serve_site(config: Config, listener: socket.socket, note: str = "") -> None:
    """Serve until SIGTERM or Ctrl-C."""
    static_files()
    options = uvicorn.Config(
        make_app(config, note),
        http=_ProtocolWithPeer,
        proxy_headers=False,  # or a visitor could claim the proxy's address
        server_header=False,
        lifespan="off",
        ws="none",
        access_log=False,
        log_level="error",
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=3,
    )
    # After stopping, uvicorn raises the signal again. A request to stop is no failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(options).run([listener])


def listen(settings: WebSettings) -> socket.socket:
    if os.environ.get("LISTEN_PID") == str(os.getpid()):
        return _from_systemd(settings)
    return _on_path(settings.socket, settings.socket_group) if settings.socket else _on_port(settings)


def site_url(listener: socket.socket) -> str:
    name = listener.getsockname()
    return f"unix:{name}" if listener.family == socket.AF_UNIX else _http_url(*name[:2])


def _http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _on_port(settings: WebSettings) -> socket.socket:
    check_tcp_exposure(settings)
    family = socket.AF_INET6 if settings.address.version == 6 else socket.AF_INET
    address = (str(settings.address), settings.port)
    try:
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        problem = f"cannot listen on {_http_url(*address)}: {error.strerror}"
        raise UsageError(problem, "Choose another with --port or --address.") from None


def _from_systemd(settings: WebSettings) -> socket.socket:
    listener = socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)
    listener.set_inheritable(False)
    path = listener.getsockname()
    # A port's name is a tuple, and an abstract socket's is bytes. Neither has permissions.
    if os.environ.get("LISTEN_FDS") != "1" or not isinstance(path, str):
        remedy = "Give the socket unit one ListenStream, with a path. For a port, disable that unit and set web.port."
        raise UsageError("systemd passed something other than one Unix socket", remedy)
    try:
        mode = Path(path).stat().st_mode
    except OSError as error:
        raise UsageError(f"cannot check who may open {path}: {error.strerror}", "Put the socket in /run.") from None
    if settings.user_header and mode & stat.S_IWOTH:
        remedy = "In the socket unit, set SocketMode=0660, and a SocketGroup that only the proxy is in."
        raise UsageError(f"any account may open {path}, and so claim any user's name", remedy)
    return listener


def _on_path(path: Path, group: str | None) -> socket.socket:
    try:
        gid = grp.getgrnam(group).gr_gid if group else -1
    except (KeyError, ValueError):
        raise UsageError(f"web.socket_group: there is no group {group!r}", "Name the proxy's group.") from None
    listener = socket.socket(socket.AF_UNIX)
    try:
        _remove_if_stale(path)
        listener.bind(str(path))
        os.chown(path, -1, gid)
        path.chmod(0o660 if group else 0o600)
        listener.listen(_BACKLOG)  # nobody can connect before this, whatever mode the umask gave
    except OSError as error:
        listener.close()
        remedy = "Give web.socket a short, unused path in a directory that this account may write."
        membership = f" The account must also be in the group {group}." if group else ""
        raise UsageError(f"cannot listen on {path}: {error.strerror or error}", remedy + membership) from None
    return listener


def _remove_if_stale(path: Path) -> None:
    """Remove a socket that an earlier process left. A socket in use and any other file stay, and fail the bind."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(BlockingIOError):
            probe.setblocking(False)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
