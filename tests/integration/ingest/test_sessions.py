"""How long a process keeps its security sessions with HTCondor's daemons."""

import subprocess
import sys

import pytest

from archiver.demo.server import free_port
from tests.ads import record
from tests.lab import Background, wait_until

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


# Each child has the session of its parent, as the workers of a sample do.
ASK_AGAIN_AFTER_A_LINE = """
import sys
from archiver.condor.collector import find_daemons
from archiver.condor.ping import ping_daemon
from archiver.core.workers import call_isolated
from archiver.ingest.sources.history.query import History, HistoryQuery, query_bindings

[schedd] = find_daemons(sys.argv[1])
history = lambda: len(list(query_bindings(History(schedd, "jobs"), HistoryQuery())))
print(history(), flush=True)
input()
for ask in (history, lambda: len(schedd.ask("query", "true", [])), lambda: ping_daemon(schedd) or 0):
    print(call_isolated(ask, 60))
"""


def test_a_schedd_that_restarts_at_the_same_address_fails_no_query(make_pool):
    pool = make_pool(1, startd=False, config=[f"AP1_ARGS = -f -local-name ap1 -p {free_port()}"])
    (schedd := pool.schedd("ap1")).append_history(record(1))
    with Background([sys.executable, "-c", ASK_AGAIN_AFTER_A_LINE, pool.address], stdin=subprocess.PIPE) as program:
        wait_until(lambda: program.stdout or not program.running)
        schedd.kill()
        schedd.wait_up()
        result = program.wait(stdin=b"\n")
    assert result.stdout.split() == ["1", "1", "0", "0"], result.stderr
