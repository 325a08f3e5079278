"""`serve`: the web site."""

from archiver.cli.options import SERVER_FLAGS, with_config
from archiver.config import Config
from archiver.core.logs import log
from archiver.web.access import audience
from archiver.web.server import listen, serve_site, site_url


@with_config(*SERVER_FLAGS, "pool", "port", "address")
def serve(config: Config) -> None:
    """Serve a read-only web site with the dashboards, jobs, reasons for waiting and usage.

    It listens on loopback, and lets in only your account and root. docs/web.md says how to let others in.
    """
    with listen(config.web) as listener:
        log.info("serving the web site", url=site_url(listener), open_to=audience(config.web))
        serve_site(config, listener)
