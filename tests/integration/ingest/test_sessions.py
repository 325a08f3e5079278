"""How long the archiver keeps a security session with HTCondor's daemons."""

import sys

from tests.lab import Background

READ_AGAIN_WITHOUT_THE_TOKEN = """
import os, sys, time
from archiver.condor import bindings, collector
from archiver.ingest.sources.history.query import History, HistoryQuery, query_bindings
bindings._SESSION_SECONDS = 1
history = History(collector.find_daemons(sys.argv[1])[0], "jobs")
list(query_bindings(history, HistoryQuery()))
os.remove(os.environ["_condor_SEC_TOKEN_DIRECTORY"] + "/token")
time.sleep(1.1)
collector.find_daemons(sys.argv[1])
print("the collector answered")
list(query_bindings(history, HistoryQuery()))
"""


def test_a_session_with_a_schedd_lasts_as_long_as_the_site_asks_or_else_as_we_do(make_pool):
    pool = make_pool(1, startd=False, require_token=True)
    for sites_seconds, has_ended in ((None, True), (600, False)):
        env = pool.token_env() | {"_condor_SEC_DEFAULT_SESSION_DURATION": sites_seconds}
        with Background([sys.executable, "-c", READ_AGAIN_WITHOUT_THE_TOKEN, pool.address], env=env) as program:
            result = program.wait()
        assert (result.stdout, "Failed to authenticate" in result.stderr) == ("the collector answered\n", has_ended)
