"""TLS contexts: which certificates are trusted, and which one we present."""

import ssl
from collections.abc import Callable
from hashlib import sha256
from typing import Any

import urllib3

from archiver.config.settings import Access
from archiver.core.errors import UsageError


def tls_context(access: Access) -> ssl.SSLContext:
    """Build a context that trusts the CAs in `ca_file`, or else the system's. With `ca_fingerprint` it trusts none."""
    try:
        if access.ca_fingerprint:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # the pinned certificate need not be a root
        else:
            context = ssl.create_default_context(cafile=access.ca_file)
    except OSError as error:
        raise UsageError(f"cannot load ca_file {access.ca_file}: {error}", "Give a readable PEM file.") from None
    # Python 3.13 turns this on. It rejects a CA without `keyUsage`, and Elasticsearch generated such CAs for years.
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
    looks for it in the chain, where anyone can put a copy of a CA's public certificate.
    """
    chain: list[str] = []

    class Socket(ssl.SSLSocket):
        _sslobj: Any

        def do_handshake(self, block: bool = False) -> None:
            super().do_handshake(block)
            chain.extend(each.public_bytes() for each in self._sslobj.get_unverified_chain() or ())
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
