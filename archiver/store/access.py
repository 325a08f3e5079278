"""Logins, TLS and proxies, for the search server and for Kibana."""

import re
import ssl
from base64 import b64encode
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import urllib3

from archiver.config.settings import Access
from archiver.errors import UsageError
from archiver.text import without_login

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()


def _login_in(url: str) -> str | None:
    parts = urlsplit(url)
    return f"{unquote(parts.username)}:{unquote(parts.password or '')}" if parts.username else None


def login_headers(access: Access, url: str) -> dict[str, str]:
    key, token, password = (access.secret(name) for name in ("api_key", "bearer_token", "password"))
    if (word := key or token) and not re.fullmatch(r"[!-~]+", word):
        name = "api_key" if key else "bearer_token"
        raise UsageError(f"{name} should be one word of ASCII characters", "Give the secret alone, on one line.")
    if key:
        return {"authorization": f"ApiKey {_base64(key) if ':' in key else key}"}
    if token:
        return {"authorization": f"Bearer {token}"}
    login = f"{access.username}:{password}" if password else _login_in(url)
    return {"authorization": f"Basic {_base64(login)}"} if login else {}


def tls_context(access: Access) -> ssl.SSLContext:
    """Build a TLS context that trusts the system's CA certificates, or those in `ca_file`."""
    try:
        context = ssl.create_default_context(cafile=access.ca_file)
    except OSError as error:
        raise UsageError(f"cannot load ca_file {access.ca_file}: {error}", "Give a readable PEM file.") from None
    if access.client_cert:
        try:
            context.load_cert_chain(access.client_cert, access.client_key, password="")
        except OSError as error:
            remedy = "Give readable PEM files, and a key that has no pass phrase."
            raise UsageError(f"cannot load client_cert {access.client_cert}: {error}", remedy) from None
    if not access.verify_tls:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return context


def _proxy_for(access: Access, url: str) -> str | None:
    if access.proxy:
        return access.proxy.get_secret_value()
    parts = urlsplit(url)
    if parts.hostname in LOOPBACK_NAMES or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    proxy = getproxies_environment().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def http_pool(access: Access, url: str) -> urllib3.PoolManager:
    """Build a connection pool for `url`, with the configured TLS and proxy. It never retries."""
    options: dict[str, Any] = {"timeout": access.timeout, "retries": False}
    if url.startswith("https"):
        options |= {"ssl_context": tls_context(access), "cert_reqs": "REQUIRED" if access.verify_tls else "NONE"}
    if proxy := _proxy_for(access, url):
        try:
            login = _login_in(proxy)
            headers = {"proxy-authorization": f"Basic {_base64(login)}"} if login else {}
            return urllib3.ProxyManager(without_login(proxy), proxy_headers=headers, **options)
        except ValueError:
            remedy = "Give an http:// proxy there or in the setting `proxy`, or list the server in no_proxy."
            raise UsageError(f"cannot use the proxy in {urlsplit(url).scheme}_proxy", remedy) from None
    return urllib3.PoolManager(**options)
