"""The web site as a process of its own, and a browser to visit it with."""

import contextlib
import csv
import io
import json
import shutil
import socket
import sys
from typing import NamedTuple

import urllib3
from playwright.sync_api import sync_playwright

from archiver.demo.server import free_port
from tests.lab.command import start_cli
from tests.lab.support import UnavailableError, output_of, wait_until

USER_HEADER = "X-Remote-User"
SECRET = "c1f0a7d29be84356-the-test-proxy's"
FROM_PROXY = {"X-Proxy-Secret": SECRET}

# It gives up root's rights only after its imports, since another account may be unable to read this Python.
_VISIT = """
import encodings.idna, http.client, json, os, socket, sys
uid, family, address, headers = json.loads(sys.argv[1])
if uid != os.getuid():
    os.setgroups([]), os.setgid(uid), os.setuid(uid)
connection = http.client.HTTPConnection("localhost")
connection.sock = socket.socket(family)
try:
    connection.sock.connect(address if isinstance(address, str) else tuple(address))
except PermissionError as error:
    sys.exit(print(json.dumps([None, error.strerror])))
connection.request("GET", "/job/1?format=json", headers=headers)
response = connection.getresponse()
print(json.dumps([response.status, response.read().decode()]))
"""


class Reply(NamedTuple):
    status: int
    text: str
    headers: urllib3.HTTPHeaderDict

    def json(self):
        return json.loads(self.text)

    def csv(self):
        return list(csv.reader(io.StringIO(self.text.removeprefix("\ufeff"))))


def fetch(url, headers=None, method="GET", **pool_options):
    with urllib3.PoolManager(retries=False, timeout=120, **pool_options) as http:
        response = http.request(method, url, headers=headers)
    return Reply(response.status, response.data.decode(), response.headers)


def visit_as(uid, address, headers=None):
    """Ask for job 1 as the account, and group, of that number. The status is None if the socket would not open."""
    family, address = _family_and_address(address)
    return Reply(
        *json.loads(output_of([sys.executable, "-c", _VISIT, json.dumps([uid, family, address, headers or {}])])), {}
    )


def _family_and_address(address):
    if isinstance(address, tuple):
        return socket.AF_INET6 if ":" in address[0] else socket.AF_INET, address
    return socket.AF_UNIX, str(address)


def wait_for_port(program, port):
    wait_for_listener(program, ("127.0.0.1", port))


def wait_for_listener(program, address):
    """`address` is a host and a port, or a Unix socket's path."""
    family, address = _family_and_address(address)

    def is_open():
        assert program.running, f"{program.process.args} ended:\n{program.stderr[-2000:]}"
        with socket.socket(family) as probe:
            return probe.connect_ex(address) == 0

    wait_until(is_open, 240, what=f"a listener on {address}")


class Site:
    """`condor-archiver serve FLAGS` on a free port. `settings` are those under [web]. Use it in a `with` block."""

    def __init__(self, *flags, env=None, **settings):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        if "user_header" in settings:
            settings = {"proxy_secret": SECRET} | settings
        variables = {f"CONDOR_ARCHIVER_WEB_{name.upper()}": value for name, value in settings.items()}
        self.program = start_cli("serve", "--port", self.port, *flags, env=variables | (env or {}))

    def get(self, path, user=None):
        return fetch(self.url + path, {USER_HEADER: user, **FROM_PROXY} if user else None)

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(self.program)
            wait_for_port(self.program, self.port)
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.program.close()


@contextlib.contextmanager
def chromium():
    if not (path := shutil.which("chromium")):
        raise UnavailableError("chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser
