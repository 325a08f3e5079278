"""Who gets in, and as whom."""

from http import HTTPStatus
from ipaddress import ip_address

from starlette.requests import Request

from archiver.config.web import WebSettings
from archiver.errors import UsageError
from archiver.store.access import LOOPBACK_NAMES
from archiver.web.errors import PageError


def check_exposure(settings: WebSettings) -> None:
    """Raise if the site would show everyone's jobs beyond this machine without anyone having chosen that."""
    if not (settings.address.is_loopback or settings.public or settings.user_header):
        raise UsageError(
            f"on {settings.address}, anyone who can reach this machine would see everyone's jobs",
            "Under [web], set public = true to allow that, or set user_header and put a proxy in front. "
            "docs/web.md has an example.",
        )


def check_host(request: Request, settings: WebSettings) -> None:
    """Refuse a name that is not ours: another site could point its own name at us, and so read our pages."""
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    own_address, _ = request.scope["server"]
    if name not in (*LOOPBACK_NAMES, own_address, *map(str.lower, settings.hosts)):
        raise PageError(
            HTTPStatus.BAD_REQUEST,
            f"this site does not answer to the name {name[:100]!r}",
            "If it should, its operators can list the name in the setting web.hosts.",
        )


def user_of(request: Request, settings: WebSettings) -> str | None:
    """The user whom the proxy names. None on a site that has no logins."""
    if not settings.user_header:
        return None
    peer = ip_address(request.client.host) if request.client else None
    if peer is None or not any(peer in network for network in settings.proxy_addresses):
        remedy = "Use the site's usual address. Its operators list the proxy in the setting web.proxy_addresses."
        raise PageError(HTTPStatus.FORBIDDEN, "this request did not come through the site's proxy", remedy)
    names = request.headers.getlist(settings.user_header)
    # With two, the proxy has passed on one that the visitor made up.
    if len(names) != 1 or not names[0].strip():
        remedy = f"Log in. If you have, the proxy must set the header {settings.user_header}, once."
        raise PageError(HTTPStatus.FORBIDDEN, "the proxy did not say who you are", remedy)
    return names[0].encode("latin-1").decode(errors="replace").strip()
