"""OpenSearch with its security plugin: TLS from a private authority, users and roles."""

import contextlib
import os
import secrets
import shutil
import ssl
from dataclasses import replace

from archiver.demo.downloads import cached, fetch_opensearch
from archiver.demo.server import LOOPBACK, chown_to_unprivileged
from tests.lab.secure import Login, make_certificate
from tests.lab.servers import OwnServer, basic_authorization, unzip_from_maven
from tests.lab.support import output_of

VERSION = "2.19.1"  # the newest for which both the server and the plugin can be fetched
PLUGIN = "plugins/opensearch-security"
API = "/_plugins/_security/api"


def fetch_with_plugin():
    plain = fetch_opensearch(VERSION)

    def fetch(target):
        shutil.copytree(plain.home, target, copy_function=os.link)
        unzip_from_maven(f"org.opensearch.plugin:opensearch-security:{VERSION}.0:zip", target / PLUGIN)
        (target / "logs").mkdir(exist_ok=True)

    return replace(plain, home=cached(f"opensearch-{VERSION}-secure", fetch))


class SecureOpenSearch(OwnServer):
    """Its own requests are made as `admin`, who may do everything. Accounts can be added while it runs."""

    def __init__(self, settings=None):
        files = {"pemcert": "localhost.pem", "pemkey": "localhost.key", "pemtrustedcas": "authority.pem"}
        security = {f"ssl.{layer}.{name}_filepath": files[name] for layer in ("transport", "http") for name in files}
        security |= {
            "ssl.http.enabled": True,
            "nodes_dn": ["CN=localhost"],
            "allow_default_init_securityindex": True,
            "restapi.roles_enabled": ["all_access"],
            "unsupported.restapi.allow_securityconfig_modification": True,
            "password.hashing.bcrypt.rounds": 4,
        }
        settings = {f"plugins.security.{name}": value for name, value in security.items()} | (settings or {})
        super().__init__(fetch_with_plugin(), settings=settings)
        self.url = f"https://{LOOPBACK}:{self.port}"
        authority = make_certificate(self.config_dir, "authority", "keyUsage=keyCertSign")
        make_certificate(self.config_dir, "localhost", f"subjectAltName=DNS:localhost,IP:{LOOPBACK}", signer=authority)
        self.ca_file = authority.certificate
        self.tls = ssl.create_default_context(cafile=self.ca_file)
        self.admin = Login("admin", secrets.token_hex(12))
        self.headers = basic_authorization(*self.admin)
        self._write_first_user()

    def _write_first_user(self):
        home, directory = self.build.home, self.config_dir / "opensearch-security"
        shutil.copytree(home / PLUGIN / "config", directory)
        java = [self.build.java_home / "bin/java", "-cp", f"{home / PLUGIN}/*:{home}/lib/*"]
        digest = output_of([*java, "org.opensearch.security.tools.Hasher", "-r", 4, "-p", self.admin.password])
        (directory / "internal_users.yml").write_text(
            "_meta: {type: internalusers, config_version: 2}\n"
            f'admin: {{hash: "{digest.split()[-1]}", backend_roles: [admin]}}\n'
        )
        chown_to_unprivileged(directory)

    def add_user(self, name, role):
        """A user with one role, which is given as the body of the plugin's request."""
        login = Login(name, f"Lab-{secrets.token_hex(12)}")
        self.request("PUT", f"{API}/roles/{name}", role)
        self.request("PUT", f"{API}/internalusers/{name}", {"password": login.password})
        self.request("PUT", f"{API}/rolesmapping/{name}", {"users": [name]})
        return login

    @contextlib.contextmanager
    def hiding_forbidden_indices(self):
        """Leave forbidden indices out of answers, as sites with OpenSearch Dashboards often choose to."""

        def choose(value):
            change = f'[{{"op": "add", "path": "/config/dynamic/do_not_fail_on_forbidden", "value": {value}}}]'
            self.request("PATCH", f"{API}/securityconfig", change)

        choose("true")
        try:
            yield
        finally:
            choose("false")

    def _health(self):
        status, answer = self.exchange("GET", "/_cluster/health")
        return answer if status == 200 else {}
