"""Each kind of secret is found in text that has no sign of any other kind."""

import pytest

from tests.ads import body

REDACTED_ARGUMENTS = {
    "eyJhbGciOiJI.eyJzdWIiOiIx.c2ln": "[redacted]",
    "<10.0.0.1:9618>#1700000000#7#0123456789abcdef": "<10.0.0.1:9618>#[redacted]",
    "-----BEGIN EC PRIVATE KEY----- MHcCAQEE -----END EC PRIVATE KEY-----": "[redacted]",
    "--TOKEN hunter22": "--TOKEN [redacted]",
    "Secret=hunter22": "Secret=[redacted]",
    "passwd=hunter22": "passwd=[redacted]",
    "API_KEY=hunter22": "API_KEY=[redacted]",
    "Bearer hunter22": "Bearer [redacted]",
    "ftp://ann:hunter22@host/file": "ftp://ann:[redacted]@host/file",
    "https://ann:p@ss@example.org/f": "https://ann:[redacted]@example.org/f",
    "https://ann@example.org:pw@example.org/f": "https://ann@example.org:[redacted]@example.org/f",
    "redis://:pw@host": "redis://:[redacted]@host",
    "https://ghp_abc123@example.org/repo": "https://[redacted]@example.org/repo",
    "https://example.org/f?authz=hunter22&v=2": "https://example.org/f?authz=[redacted]&v=2",
    "https://example.org/f?v=2&sig=hunter22": "https://example.org/f?v=2&sig=[redacted]",
    "https://example.org/f?X-Amz-Signature=hunter22": "https://example.org/f?X-Amz-Signature=[redacted]",
    "ssh://git@example.org/repo": "ssh://git@example.org/repo",
    "docker://python:3.11-slim@sha256:ab12": "docker://python:3.11-slim@sha256:ab12",
    "--input=/store/file.root": "--input=/store/file.root",
}


@pytest.mark.parametrize(("given", "stored"), REDACTED_ARGUMENTS.items())
def test_a_secret_among_arguments_that_name_a_url_is_redacted(given, stored):
    source = "--source=https://example.org/cache"
    assert body(Arguments=f'"{source} {given}"')["Arguments"] == f"{source} {stored}"


@pytest.mark.parametrize("url", ["https://ann:pw@example.org/in", "https://example.org/in?sig=abc"])
def test_a_url_loses_a_login_without_a_query_and_a_query_without_a_login(url):
    assert body(TransferInput=f'"{url}"')["TransferInput"] == "https://example.org/in"


def test_a_query_after_a_plain_path_is_dropped_from_a_reason():
    assert body(RemoveReason='"cannot read /a/b?sig=abc today"')["RemoveReason"] == "cannot read /a/b today"
