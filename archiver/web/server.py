"""Runs the site."""

import contextlib
import signal
import socket

import uvicorn

from archiver.config import Config
from archiver.config.web import WebSettings
from archiver.errors import UsageError
from archiver.web.access import check_exposure
from archiver.web.app import make_app
from archiver.web.static_files import static_files

_MAX_CONNECTIONS = 900  # a process may usually have 1,024 files open


def listen(settings: WebSettings) -> socket.socket:
    check_exposure(settings)
    family = socket.AF_INET6 if settings.address.version == 6 else socket.AF_INET
    try:
        return socket.create_server((str(settings.address), settings.port), family=family, backlog=1024)
    except OSError as error:
        problem = f"cannot listen on {site_url(settings)}: {error.strerror}"
        raise UsageError(problem, "Choose another with --port or --address.") from None


def site_url(settings: WebSettings) -> str:
    host = f"[{settings.address}]" if settings.address.version == 6 else settings.address
    return f"http://{host}:{settings.port}/"


def serve_site(config: Config, listener: socket.socket, note: str = "") -> None:
    """Serve until SIGTERM or Ctrl-C."""
    static_files()
    options = uvicorn.Config(
        make_app(config, note),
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
