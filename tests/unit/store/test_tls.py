"""Whom a client trusts, against a small TLS server. `make newest-python` runs this where the defaults are stricter."""

import contextlib
import ssl
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from elasticsearch import Elasticsearch

from archiver.config import Config
from archiver.core.errors import StoreError
from archiver.store.client import Client
from tests.lab.secure import make_certificate
from tests.lab.support import output_of

NAMES = "subjectAltName=IP:127.0.0.1"


@contextlib.contextmanager
def serving(own, *chain):
    """Yield the server's URL, and the list of the logins that it is sent."""
    logins = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(b'{"nodes": {"a": {"version": "8.0.0"}}}')

    (both := own.certificate.with_suffix(".chain")).write_text(
        "".join(each.certificate.read_text() for each in (own, *chain))
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(both, own.key)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}", logins
        finally:
            server.shutdown()


def version(url, **server):
    return Client(Config.model_validate({"url": url, "server": {"api_key": "secret", **server}}), 0).version()


def fingerprint(made):
    return sha256(ssl.PEM_cert_to_DER_cert(made.certificate.read_text())).hexdigest()


@pytest.fixture
def authority(tmp_path):
    """A CA without `keyUsage`, as Elasticsearch long generated them."""
    return make_certificate(tmp_path, "authority")


def test_a_ca_without_key_usage_is_trusted_by_file_and_by_fingerprint(tmp_path, authority):
    with serving(make_certificate(tmp_path, "node", NAMES, signer=authority), authority) as (url, _):
        assert version(url, ca_file=authority.certificate) == "8.0.0"
        assert version(url, ca_fingerprint=fingerprint(authority)) == "8.0.0"


def test_a_copy_of_the_pinned_ca_in_the_chain_proves_nothing(tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    authority, namesake = (make_certificate(each, "ca") for each in (tmp_path, elsewhere))
    # Unlike `openssl req`, this leaves out the issuer's key id, so the real CA passes for the issuer.
    impostor = make_certificate(elsewhere, "node", NAMES)
    (settings := elsewhere / "extensions").write_text(f"{NAMES}\nauthorityKeyIdentifier=none")
    signing = ["-CA", namesake.certificate, "-CAkey", namesake.key, "-extfile", settings, "-clrext"]
    impostor.certificate.write_text(output_of(["openssl", "x509", "-in", impostor.certificate, *signing]))
    with serving(impostor, authority) as (url, logins):
        with pytest.raises(StoreError, match="CERTIFICATE_VERIFY_FAILED"):
            version(url, ca_fingerprint=fingerprint(authority))
        assert logins == []
        # Once the package's own check refuses this server too, `pinned_certificate` can go.
        package = Elasticsearch(url, ssl_assert_fingerprint=fingerprint(authority))
        assert package.transport.perform_request("GET", "/").meta.status == 200


def test_a_wrong_fingerprint_or_host_name_is_refused_before_the_login_is_sent(tmp_path, authority):
    node = make_certificate(tmp_path, "node", "subjectAltName=DNS:other.example.org", signer=authority)
    with serving(node, authority) as (url, logins):
        with pytest.raises(StoreError, match=r"no certificate that the server presents.*server\.ca_fingerprint"):
            version(url, ca_fingerprint="0" * 64)
        with pytest.raises(StoreError, match="mismatch"):
            version(url, ca_fingerprint=fingerprint(authority))
    assert logins == []


def test_a_named_ca_replaces_all_others(tmp_path, authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.certificate))
    monkeypatch.setattr("elastic_transport._node._http_urllib3.DEFAULT_CA_CERTS", str(authority.certificate))
    stranger = make_certificate(tmp_path, "stranger")
    with serving(make_certificate(tmp_path, "node", NAMES, signer=authority), authority, stranger) as (url, _):
        assert version(url) == "8.0.0"
        for trust in ({"ca_file": stranger.certificate}, {"ca_fingerprint": fingerprint(stranger)}):
            with pytest.raises(StoreError, match="CERTIFICATE_VERIFY_FAILED"):
                version(url, **trust)
