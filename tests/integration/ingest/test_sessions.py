"""How long a process keeps its security sessions with HTCondor's daemons."""

import sys

import pytest

from tests.lab import Background

# A new interpreter has no session yet. Once the token is gone, only an old session lets a query through.
ASK_AGAIN_WITHOUT_THE_TOKEN = """
import os, sys, time
from archiver.condor import bindings
from archiver.condor.collector import find_daemons
from archiver.core.errors import SourceError
from archiver.ingest.sources.history.query import History, HistoryQuery, query_bindings

bindings._LASTING = 1
history = History(find_daemons(sys.argv[1])[0], "jobs")
list(query_bindings(history, HistoryQuery()))
os.remove(os.environ["_condor_SEC_TOKEN_DIRECTORY"] + "/token")
time.sleep(1.1)
for ask in (lambda: find_daemons(sys.argv[1]), lambda: list(query_bindings(history, HistoryQuery()))):
    try:
        ask()
        print("kept")
    except SourceError:
        print("ended")
"""


@pytest.fixture(scope="module")
def pool(make_module_pool):
    return make_module_pool(1, startd=False, require_token=True)


@pytest.mark.parametrize(("sites_seconds", "with_the_schedd"), [(None, "ended"), (600, "kept")])
def test_a_collectors_session_ends_at_once_and_a_schedds_when_we_or_the_site_say(pool, sites_seconds, with_the_schedd):
    env = pool.token_env() | {"_condor_SEC_DEFAULT_SESSION_DURATION": sites_seconds}
    with Background([sys.executable, "-c", ASK_AGAIN_WITHOUT_THE_TOKEN, pool.address], env=env) as program:
        result = program.wait()
    assert result.stdout.split() == ["ended", with_the_schedd], result.stderr
