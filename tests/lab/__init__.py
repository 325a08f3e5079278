"""Real servers, a real HTCondor pool and ways to break them, for tests and benchmarks. Nothing here needs pytest."""

from tests.lab.command import Background, Result, run_cli, start_cli
from tests.lab.condor import condor_version
from tests.lab.peer import run_old_adstash
from tests.lab.pool import Pool, Schedd
from tests.lab.proxy import FaultProxy
from tests.lab.secure import SecureElasticsearch
from tests.lab.secure_opensearch import SecureOpenSearch
from tests.lab.servers import Elasticsearch, OpenSearch, Server
from tests.lab.support import LabError, RefusedError, UnavailableError, wait_until

__all__ = [
    "Background",
    "Elasticsearch",
    "FaultProxy",
    "LabError",
    "OpenSearch",
    "Pool",
    "RefusedError",
    "Result",
    "Schedd",
    "SecureElasticsearch",
    "SecureOpenSearch",
    "Server",
    "UnavailableError",
    "condor_version",
    "run_cli",
    "run_old_adstash",
    "start_cli",
    "wait_until",
]
