"""Fills an archive and asks it questions, all in this process."""

import asyncio
import contextlib
import io
import json
import os
from functools import cached_property
from unittest import mock
from urllib.parse import unquote

from typer.testing import CliRunner

from archiver.classad.formats.framing import read_raw_ads
from archiver.classad.model import AdKind
from archiver.cli import app
from archiver.config import Config
from archiver.ingest.conversion import Converter
from archiver.ingest.pipeline import Pipeline
from archiver.ingest.sources.batch import Batch
from archiver.state import State
from archiver.store.client import Client
from archiver.store.templates import install_templates
from archiver.upkeep.ledger import update_ledger
from archiver.web.app import make_app
from tests.lab.memory.server import MemoryServer
from tests.lab.site import USER_HEADER

OPERATOR = "olga"


def ads_in(*records):
    """Read the records of a history file, as `tests.ads.record` writes them."""
    stream = io.BytesIO("".join(records).encode())
    return list(read_raw_ads(stream, "test", AdKind.UNKNOWN, None)) if records else []


class InProcessArchive:
    """An archive on `server`, which may be a real one. `settings` are those of its pipeline and its site."""

    def __init__(self, server, state_dir, prefix="condor", **settings):
        self.server, self._flags = server, ["--url", server.url, "--index-prefix", prefix, "--state-dir", state_dir]
        # Tests date their snapshots once and for all, so by default none expires.
        usual = {"web": {"user_header": USER_HEADER, "operators": [OPERATOR]}, "retention": {"snapshots": 0}}
        location = {"url": server.url, "index_prefix": prefix, "state_dir": state_dir}
        self.config = Config.model_validate(location | usual | settings)
        self.client, self.state = Client(self.config, retry_timeout=0), State(state_dir)
        install_templates(self.client, self.config)
        self.pipeline = Pipeline(Converter(self.config), self.client, self.state)

    def store(self, *records, ads=(), documents=(), acknowledge=None):
        """Pass one batch through the pipeline, as the source `test`, and return the pipeline's counts."""
        batch = Batch([*ads_in(*records), *ads], list(documents), acknowledge=acknowledge)
        counts = self.pipeline.archive("test", batch)
        self.client.refresh(f"{self.config.index_prefix}-*")
        return counts

    def update_ledger(self):
        """Do what the daemon, `run --once` and `backfill` do once they have stored jobs."""
        assert update_ledger(self.pipeline) == []

    def hits(self, kind="jobs"):
        """Return all that is stored of a kind, with each document's index and version, in the order of the ids."""
        answer = self.client.search(f"{self.config.index_prefix}-{kind}-*", {"size": 10_000, "version": True})
        return sorted(answer["hits"]["hits"], key=lambda hit: hit["_id"])

    def run(self, *words, statuses=(0,), env=None):
        """Run a command, and return a result with its `stdout` and `stderr`."""
        with mock.patch.dict(os.environ, env or {}):  # `query` sets a variable too
            result = CliRunner().invoke(app, list(map(str, [*words, *self._flags])), catch_exceptions=False)
        assert result.exit_code in statuses, result.output
        return result

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def rows(self, *words, **options):
        """Return the rows that `query` prints."""
        lines = self.run("query", *words, "--format", "jsonl", **options).stdout.split("\n")
        return [json.loads(line) for line in lines if line]

    @cached_property
    def _site(self):
        return make_app(self.config)

    def visit(self, address, user=OPERATOR):
        """Ask the site for a page as its proxy would on a Unix socket. Return the status and the text."""
        path, _, query = address.partition("?")
        headers = [(b"host", b"localhost"), (USER_HEADER.lower().encode(), user.encode())]
        scope = {"type": "http", "asgi": {"spec_version": "2.4"}, "method": "GET", "server": None, "headers": headers}
        messages = []

        async def send(message):
            messages.append(message)

        asyncio.run(self._site(scope | {"path": unquote(path), "query_string": query.encode()}, None, send))
        return messages[0]["status"], b"".join(message["body"] for message in messages[1:]).decode()


@contextlib.contextmanager
def archive_in_memory(state_dir, **settings):
    with MemoryServer().serving() as server:
        yield InProcessArchive(server, state_dir, **settings)
