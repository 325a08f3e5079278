"""`serve`: the web site."""

from archiver.cli.options import SERVER_FLAGS, with_config
from archiver.config import Config
from archiver.logs import log
from archiver.web.server import listen, serve_site, site_url


@with_config(*SERVER_FLAGS, "pool", "port", "address")
def serve(config: Config) -> None:
    """Serve a read-only web site with the dashboards, jobs, reasons for waiting and usage.

    It listens on loopback. For another address, first choose who gets in, as docs/web.md describes.
    """
    with listen(config.web) as listener:
        log.info("serving the web site", url=site_url(config.web))
        serve_site(config, listener)
