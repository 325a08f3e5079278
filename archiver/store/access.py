"""Logins, TLS, proxies and sockets, for the search server, Kibana and factories' web servers."""

import re
import ssl
from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import urllib3

from archiver.config.settings import Access
from archiver.core.errors import UsageError
from archiver.core.text import without_login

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


def _proxy_for(access: Access, url: str) -> str | None:
    if access.proxy:
        return access.proxy.get_secret_value()
    parts = urlsplit(url)
    if parts.hostname in LOOPBACK_NAMES or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    proxy = getproxies_environment().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class HttpPool:
    """The connections to one server, with the configured TLS and proxy. No request is retried or redirected."""

    def __init__(self, access: Access, url: str) -> None:
        self._access, self._url = access, url
        self._tls = tls_context(access) if url.startswith("https") else None
        self._lacks_ca = bool(access.ca_fingerprint)
        self._manager = _pool_manager(access, url, self._tls)

    def urlopen(self, method: str, path: str, **options: Any) -> urllib3.BaseHTTPResponse:
        """Send a request. `path` is added to the URL."""
        if self._tls and self._lacks_ca:
            self._tls.load_verify_locations(cadata=pinned_certificate(self._access, self._shake_hands))
            self._lacks_ca = False
        return self._manager.urlopen(method, self._url + path, redirect=False, **options)

    def _shake_hands(self, tls: ssl.SSLContext) -> None:
        with _pool_manager(self._access, self._url, tls) as manager:
            manager.urlopen("HEAD", self._url)

    def close(self) -> None:
        self._manager.clear()


def _pool_manager(access: Access, url: str, tls: ssl.SSLContext | None) -> urllib3.PoolManager:
    options: dict[str, Any] = {"timeout": access.timeout, "retries": False}
    if tls:
        options |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
    if proxy := _proxy_for(access, url):
        try:
            login = _login_in(proxy)
            headers = {"proxy-authorization": f"Basic {_base64(login)}"} if login else {}
            return urllib3.ProxyManager(without_login(proxy), proxy_headers=headers, **options)
        except ValueError:
            remedy = "Give an http:// proxy there or in the setting `proxy`, or list the server in no_proxy."
            raise UsageError(f"cannot use the proxy in {urlsplit(url).scheme}_proxy", remedy) from None
    return urllib3.PoolManager(**options)


def short_cause(error: BaseException) -> str:
    """Return urllib3's message, without its leading `<connection object>: `."""
    return without_login(str(error)).rpartition(">: ")[2][:200]


def tls_context(access: Access) -> ssl.SSLContext:
    """Build a context that trusts the CAs in `ca_file`, or else the system's. With `ca_fingerprint`, no CA."""
    try:
        if access.ca_fingerprint:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the pinned certificate need not be a root
        else:
            context = ssl.create_default_context(cafile=access.ca_file)
    except OSError as error:
        raise UsageError(f"cannot load ca_file {access.ca_file}: {error}", "Give a readable PEM file.") from None
    # Python 3.13 sets this flag, which rejects a CA without `keyUsage`, and Elasticsearch generated such CAs for years.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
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


def pinned_certificate(access: Access, connect: Callable[[ssl.SSLContext], object]) -> str:
    """Return the certificate with `ca_fingerprint` from the chain that the server presents to `connect`, as PEM.

    The caller verifies the server against that certificate. The `elasticsearch` package's own fingerprint check only
    looks for the certificate in the chain, where anyone can put a copy of a CA's public certificate.
    """
    chain: list[str] = []

    class Socket(ssl.SSLSocket):
        _sslobj: Any

        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            chain.extend(link.public_bytes() for link in self._sslobj.get_unverified_chain() or ())
            raise ConnectionAbortedError  # nothing is sent to a server that is not verified yet

    context = tls_context(access)
    context.check_hostname, context.verify_mode, context.sslsocket_class = False, ssl.CERT_NONE, Socket
    try:
        connect(context)
    except urllib3.exceptions.HTTPError:
        if not chain:
            raise
    for certificate in chain:
        if sha256(ssl.PEM_cert_to_DER_cert(certificate)).hexdigest() == access.ca_fingerprint:
            return certificate
    raise urllib3.exceptions.SSLError("no certificate that the server presents has the configured fingerprint")
