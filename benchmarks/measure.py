"""Time and memory of a program with all its children."""

import contextlib
import resource
import time
from typing import NamedTuple

import psutil

MB = 2**20


class Usage(NamedTuple):
    wall: float
    cpu: float
    total_mb: float  # peak of the processes' proportional sizes added up, so that shared pages count once
    largest_mb: float  # peak resident size of any one process


def family(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    return []


def memory(processes):
    """Their total, and the largest."""
    sizes = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            sizes.append(process.memory_full_info())
    return sum(size.pss for size in sizes) / MB, max((size.rss for size in sizes), default=0) / MB


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(start, *, with_memory=True):
    """Run `start()`, which returns a `Background`, to its end. Reading its memory takes time from a busy program."""
    cpu, began, peaks = _children_cpu(), time.monotonic(), (0, 0)
    with start() as program:
        while with_memory and program.running:
            peaks = tuple(map(max, peaks, memory(family(program.pid))))
            with contextlib.suppress(TimeoutError):
                program.wait(0.25)
        result = program.wait(7200)
        wall = time.monotonic() - began
    if result.status:
        raise SystemExit(f"{program.process.args} exited {result.status}:\n{result.stderr[-2000:]}")
    return Usage(wall, _children_cpu() - cpu, *peaks)


def server_work(server):
    """The searches of shards and the seconds of CPU so far."""
    time.sleep(1.1)  # the server keeps its CPU time for a second
    nodes = server.request("GET", "/_nodes/stats/indices,process/search")["nodes"].values()
    searches = sum(node["indices"]["search"]["query_total"] for node in nodes)
    return searches, sum(node["process"]["cpu"]["total_in_millis"] for node in nodes) / 1000
