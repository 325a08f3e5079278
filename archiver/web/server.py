"""Runs the site."""

import asyncio
import contextlib
import signal
import socket

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from archiver.config import Config
from archiver.web.app import make_app
from archiver.web.peer import peer_uid
from archiver.web.static_files import static_files

_MAX_CONNECTIONS = 900  # a process may usually have 1,024 files open


class _ProtocolWithPeer(H11Protocol):
    """Puts `peer_uid` in the state of each request on a connection, since ASGI does not pass the socket on."""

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
    # uvicorn raises the signal again once it has stopped, and being told to stop is no failure.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(options).run([listener])
