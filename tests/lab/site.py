"""The web site as a process of its own, and a browser to visit it with."""

import contextlib
import csv
import io
import json
import shutil
import socket
from typing import NamedTuple

import urllib3
from playwright.sync_api import sync_playwright

from archiver.demo.server import free_port
from tests.lab.command import start_cli
from tests.lab.support import LabError, UnavailableError, wait_until

USER_HEADER = "X-Remote-User"


class Reply(NamedTuple):
    status: int
    text: str
    headers: urllib3.HTTPHeaderDict

    def json(self):
        return json.loads(self.text)

    def csv(self):
        return list(csv.reader(io.StringIO(self.text)))


def fetch(url, headers=None, method="GET", **pool_options):
    with urllib3.PoolManager(retries=False, timeout=120, **pool_options) as http:
        response = http.request(method, url, headers=headers)
    return Reply(response.status, response.data.decode(), response.headers)


def wait_for_port(program, port):
    def is_open():
        if not program.running:
            raise LabError(f"{program.process.args} ended:\n{program.stderr[-2000:]}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(is_open, 240, what=f"port {port}")


class Site:
    """`condor-archiver serve FLAGS` on a free port. `settings` are those under [web]. Use it in a `with` block."""

    def __init__(self, *flags, env=None, **settings):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        variables = {f"CONDOR_ARCHIVER_WEB_{name.upper()}": value for name, value in settings.items()}
        self.program = start_cli("serve", "--port", self.port, *flags, env=variables | (env or {}))

    def get(self, path, user=None):
        return fetch(self.url + path, {USER_HEADER: user} if user else None)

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
