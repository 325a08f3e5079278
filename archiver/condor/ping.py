"""Probes: requests that a daemon answers at once in its main process, whatever the size of its queue or pool."""

from archiver.condor.bindings import bindings, despite_ended_session, querying
from archiver.condor.collector import Daemon

_REMEDY = "Check that it runs, and see its log."


def ping_daemon(daemon: Daemon) -> None:
    with querying(f"the {daemon.kind} does not answer", _REMEDY):
        despite_ended_session(lambda: bindings().ping(daemon.ad(), "READ"))


def ping_collector(pool: str) -> None:
    """Return once any of the pool's collectors has answered."""
    htcondor = bindings()
    with querying(f"the collector {pool} does not answer", _REMEDY):
        htcondor.Collector(pool.split(",")).query(htcondor.AdType.Collector, "false", ["Name"])
