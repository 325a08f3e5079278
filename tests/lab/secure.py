"""Elasticsearch with security on: TLS from a private authority, users, roles, client certificates and tokens."""

import base64
import contextlib
import hashlib
import json
import re
import secrets
import ssl
from pathlib import Path
from typing import NamedTuple

from archiver.demo.server import LOOPBACK, chown_to_unprivileged, unprivileged
from tests.lab.servers import Elasticsearch, basic_authorization, connect
from tests.lab.support import output_of, wait_until


class Login(NamedTuple):
    user: str
    password: str


class Certificate(NamedTuple):
    certificate: Path
    key: Path


def make_certificate(directory, name, *extensions, signer=None):
    made = Certificate(directory / f"{name}.pem", directory / f"{name}.key")
    command = ["openssl", "req", "-x509", "-nodes", "-days", "30", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", made.key, "-out", made.certificate]
    if signer:
        command += ["-CA", signer.certificate, "-CAkey", signer.key, "-addext", "basicConstraints=CA:false"]
    for extension in extensions:
        command += ["-addext", extension]
    output_of(command)
    chown_to_unprivileged(made.certificate)
    chown_to_unprivileged(made.key)
    return made


def password_hash(password):
    """A hash for the file realm. `elasticsearch-users` writes the same files, but takes seconds for each user."""
    salt, rounds = secrets.token_bytes(32), 10000
    digest = hashlib.pbkdf2_hmac("sha512", password.encode(), salt, rounds, 32)
    return f"{{PBKDF2}}{rounds}${base64.b64encode(salt).decode()}${base64.b64encode(digest).decode()}"


class SecureElasticsearch(Elasticsearch):
    """Its own requests are made as `admin`, a superuser. Accounts can be added while it runs."""

    def __init__(self, *, client_certificates="optional", settings=None, **options):
        """`client_certificates` is "none", "optional" or "required"."""
        security = {
            "xpack.security.enabled": True,
            "xpack.security.http.ssl.enabled": True,
            "xpack.security.http.ssl.certificate": "localhost.pem",
            "xpack.security.http.ssl.key": "localhost.key",
            "xpack.security.http.ssl.certificate_authorities": ["authority.pem"],
            "xpack.security.http.ssl.client_authentication": client_certificates,
            "xpack.security.authc.realms.file.passwords.order": 0,
            "resource.reload.interval.high": "200ms",
        }
        if client_certificates != "none":
            security["xpack.security.authc.realms.pki.certificates.order"] = 1
            security["xpack.license.self_generated.type"] = "trial"  # the basic licence has no certificate realm
        super().__init__(settings=security | (settings or {}), **options)
        self.url = f"https://{LOOPBACK}:{self.port}"
        self._authority = make_certificate(self.config_dir, "authority", "keyUsage=keyCertSign")
        self.ca_file = self._authority.certificate
        names = f"subjectAltName=DNS:localhost,DNS:search.cloud.example.org,IP:{LOOPBACK}"
        own = make_certificate(self.config_dir, "localhost", names, signer=self._authority).certificate
        own.write_text(own.read_text() + self.ca_file.read_text())  # the chain, as after the automatic setup
        self.tls = self.tls_context(self.client_certificate("lab") if client_certificates == "required" else None)
        self._members = {}
        self.admin = self.add_user("admin", "superuser")
        self.headers = basic_authorization(*self.admin)

    def add_user(self, name, role, password=None):
        """A user with one role: a built-in role's name, or a definition as in roles.yml."""
        login = Login(name, password or secrets.token_hex(12))
        role_name = self._define_role(name, role)
        self._members.setdefault(role_name, []).append(name)
        memberships = "".join(f"{each}:{','.join(users)}\n" for each, users in self._members.items())
        (self.config_dir / "users_roles").write_text(memberships)
        self._append("users", f"{name}:{password_hash(login.password)}")
        self._await_role(role_name, basic_authorization(*login), self.tls)
        return login

    def client_certificate(self, name, role=None):
        """A certificate that the server trusts. With a role, it logs in by itself as the user `name`."""
        made = make_certificate(self.config_dir, name, "extendedKeyUsage=clientAuth", signer=self._authority)
        if role:
            role_name = self._define_role(name, role)
            reloads = self.log_file.read_text().count("updating mappings")
            self._append("role_mapping.yml", f'{role_name}: ["CN={name}"]')
            # A login that races with the reload would be cached without its role.
            wait_until(lambda: not self.pid or self.log_file.read_text().count("updating mappings") > reloads)
            self._await_role(role_name, {}, self.tls_context(made))
        return made

    def service_token(self, account="elastic/fleet-server"):
        """A bearer token. A service account's rights are fixed: fleet-server may write to `logs-*` and `metrics-*`."""
        tool = self.build.home / "bin/elasticsearch-service-tokens"
        command = [tool, "create", account, f"token-{secrets.token_hex(4)}"]
        token = output_of(command, env=self.environment, cwd=self.directory, **unprivileged()).split()[-1]
        if self.pid:
            bearer = {"Authorization": f"Bearer {token}"}
            wait_until(lambda: self._identity(bearer, self.tls).get("username") == account, what="the token to load")
        return token

    def _define_role(self, owner, role):
        if isinstance(role, str):
            return role
        name = f"role-of-{owner}"
        before = self._count_roles() if self.pid else None
        self._append("roles.yml", f"{name}: {json.dumps(role)}")
        if self.pid:
            wait_until(lambda: self._count_roles() > before, 20, f"{name} to load; is it valid, and its name new?")
        return name

    def _count_roles(self):
        """From the log, since this build has no API that lists the roles of a file."""
        return int(re.findall(r"parsed \[(\d+)\] roles from file", self.log_file.read_text())[-1])

    def _await_role(self, role_name, headers, tls):
        if self.pid:
            wait_until(lambda: role_name in self._identity(headers, tls).get("roles", []), what=f"role {role_name}")

    def _identity(self, headers, tls):
        with contextlib.closing(connect(self.url, tls)) as connection:
            connection.request("GET", "/_security/_authenticate", headers=headers)
            return json.load(connection.getresponse())

    def tls_context(self, client):
        context = ssl.create_default_context(cafile=self.ca_file)
        if client:
            context.load_cert_chain(*client)
        return context

    def _append(self, file_name, line):
        with (self.config_dir / file_name).open("a") as file:
            file.write(f"\n{line}\n")

    def _health(self):
        return self.exchange("GET", "/_cluster/health")[1]
