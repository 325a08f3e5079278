"""How fast the web site's pages appear in Chromium, and what many visitors cost the search server. Prints Markdown.

The archive is that of `benchmarks.reading`, a year of varied jobs, with snapshots of its last days added.
"""

import argparse
import contextlib
import math
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, islice
from statistics import median
from urllib.parse import quote

from archiver.config import Config
from archiver.core.times import DAY
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.records.document import snapshot_document
from archiver.records.kinds import GAUGE_KINDS
from archiver.records.snapshots.model import weighted_fields
from archiver.store.client import Client
from archiver.store.write.bulk import BulkWriter
from benchmarks import reading
from benchmarks.measure import server_work
from tests.lab import OpenSearch, Server
from tests.lab.site import Site, chromium

END = reading.YEAR_START + 365 * DAY
INTERVAL = 180
VISITORS, TASKS, SITES, SCHEDDS = 50, 15, 8, 5
KINDS = ("queue", "demand", "schedds", "slots", "negotiators", "factories")
# Notes when the first figure or answer is in the page, and when all of it is, with every chart drawn.
WATCH = """
window.seen = {};
const watcher = setInterval(() => {
  if (document.querySelector("#content h2")) seen.first ??= performance.now();
  const charts = [...document.querySelectorAll(".chart")];
  if (document.readyState !== "loading" && charts.every((each) => each.querySelector(".main-svg"))) {
    clearInterval(watcher);
    seen.all = performance.now();
    seen.first ??= seen.all; // a page with nothing to show has no heading
  }
}, 10);
"""


def busiest(server, prefix, field, size):
    recent = {"range": {"@timestamp": {"gte": END - 30 * DAY, "format": "epoch_second"}}}
    body = {"size": 0, "query": recent, "aggs": {"top": {"terms": {"field": field, "size": size}}}}
    buckets = server.request("POST", f"/{prefix}-jobs-*/_search", body)["aggregations"]["top"]["buckets"]
    return [bucket["key"] for bucket in buckets]


def rows_at(at, names):
    """The kind, level and fields of each row of one pass."""
    sites, schedds = names["site"][:SITES], names["schedd"][:SCHEDDS]
    work = zip(names["task"][:TASKS], cycle(names["user"]), cycle(sites), cycle(schedds))
    for number, (task, user, site, schedd) in enumerate(work):
        jobs = round(300 + 200 * math.sin(at / 20_000 + number))
        whose = {"Task": task, "UserName": user, "ScheddName": schedd, "Type": ("production", "analysis")[number % 2]}
        yield "queue", "group", whose | {"Site": site, "Running": jobs, "RunningCores": 2 * jobs, "Queued": jobs}
        yield "queue", "group", whose | {"Idle": 3 * jobs, "Held": 2, "Queued": 3 * jobs + 2}
        yield "queue", "request", whose | {"Site": sites[:3], "Idle": 3 * jobs, "RequestCpus": 2, "RequestMemory": 4000}
        yield "queue", "hold", whose | {"Held": 2, "HoldReasonCode": 34, "ReasonClass": "memory"}
        yield "demand", "task", whose | {"Site": sites[:3], "Pressure": 3 * jobs}
    for site in sites:
        yield "demand", "site", {"Site": site, "Running": 600, "RunningCores": 1200, "Pressure": 4000}
        yield "slots", "site", {"Site": site, "Pilots": 160, "Cores": 1280, "ClaimedCores": 1200, "IdleCores": 80}
        yield "slots", "size", {"Site": site, "Pilots": 160, "Cpus": 8, "Memory": 16000}
        yield "factories", "entry", {"Site": site, "EntryName": site, "FactoryName": "factory", "RunningPilots": 160}
    for schedd in schedds:
        yield "queue", "schedd", {"ScheddName": schedd, "Running": 900}
        yield "schedds", "schedd", {"ScheddName": schedd, "Answered": True, "TotalRunningJobs": 900}
    yield "negotiators", "negotiator", {"NegotiatorName": "negotiator", "LastNegotiationCycleDuration0": 40}
    for kind in KINDS:
        yield kind, "pass", {"Passes": 1, "SourcesAnswered": len(schedds), "SourcesMissing": 0}


def snapshots(days, names):
    for at in range(END - days * DAY, END, INTERVAL):
        for key, (kind, level, values) in enumerate(rows_at(at, names)):
            model = GAUGE_KINDS[kind]
            twins = {
                twin: values[gauge] * INTERVAL for gauge, twin in weighted_fields(model).items() if gauge in values
            }
            yield snapshot_document(kind, f"{at}-{key}", at, model(Level=level, Interval=INTERVAL, **values, **twins))


def load_snapshots(server, prefix, days, names):
    passes, queues = {"term": {"Level": "pass"}}, f"{prefix}-queue-*"
    if server.indices(queues) and server.count(queues, passes) >= days * DAY // INTERVAL:
        return
    config = Config.model_validate({"url": server.url, "index_prefix": prefix, "give_up_after": 600})
    writer, documents = BulkWriter(Client(config)), snapshots(days, names)
    while batch := list(islice(documents, 10_000)):
        if refused := writer.write(batch).refused:
            raise SystemExit(f"the server refused a snapshot: {refused[0]}")
    server.refresh(f"{prefix}-*")


def pages(names):
    """Each page's label, its address without a time range, and the days that it opens with."""
    yield from ((f"/dashboard/{each.name}", f"/dashboard/{each.name}?", each.span // DAY) for each in DASHBOARDS)
    for key in ("site", "user", "task", "schedd"):
        yield f"/{key}/NAME", f"/{key}/{quote(names[key][0], safe='')}?", 1
    yield "/jobs", "/jobs?", 7
    yield "/job/ID", f"/job/{quote(names['job'][0], safe='')}?", 30
    yield "/why", f"/why?user={quote(names['user'][0])}&", 1
    yield "/usage", "/usage?", 30
    yield "/", "/?", 30
    yield "/site/NAME", f"/site/{quote(names['site'][0], safe='')}?", 30
    yield "/dashboard/failures", "/dashboard/failures?", 365


def time_pages(site, names, repeats):
    shifts = count()  # no two loads have the same range, so that the server cannot answer from its own cache
    print("| Page | Days | First content | All of it |\n|---|---|---|---|")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(120_000)
        page.add_init_script(WATCH)

        def load(path, days):
            until = END - next(shifts)
            status = page.goto(f"{site.url}{path}since={until - days * DAY}&until={until}").status
            page.wait_for_function("() => seen.all", polling=100)
            if status != 200 or "A part of this page is missing" in page.content():
                raise SystemExit(f"{page.url} failed:\n{page.inner_text('#content')[-500:]}")
            return page.evaluate("[seen.first / 1000, seen.all / 1000]")

        for label, path, days in pages(names):
            load(path, days)  # so that no figure pays for the JVM's compiling, or for fetching Plotly
            first, whole = map(median, zip(*(load(path, days) for _ in range(repeats)), strict=True))
            print(f"| `{label}` | {days} | {first:.2f} s | {whole:.2f} s |", flush=True)


def time_visitors(server, site, names):
    own = [f"/{key}/{quote(name, safe='')}?" for key in ("user", "task", "site") for name in names[key]]
    crowds = {"1 on the overview": ["/?"], f"{VISITORS} on the overview": ["/?"] * VISITORS}
    crowds[f"{len(own[:VISITORS])} on a page of their own"] = own[:VISITORS]
    print("\n| Visitors at once | Shard searches | Server's CPU | Median wait | Longest | Not served in full |")
    print("|---|---|---|---|---|---|")

    def visit(address):
        began, reply = time.monotonic(), site.get(address)
        return time.monotonic() - began, reply.status != 200 or "A part of this page is missing" in reply.text

    for number, (label, paths) in enumerate(crowds.items(), 1):
        until, before = END - 1000 * number, server_work(server)
        with ThreadPoolExecutor(VISITORS) as visitors:
            results = visitors.map(visit, [f"{path}since={until - DAY}&until={until}" for path in paths])
            waits, failures = zip(*results, strict=True)
        searches, cpu = (after - earlier for after, earlier in zip(server_work(server), before, strict=True))
        print(
            f"| {label} | {searches:,} | {cpu:.1f} s | {median(waits):.1f} s | {max(waits):.1f} s | {sum(failures)} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=30, help="of snapshots, one every 3 minutes")
    parser.add_argument("--repeats", type=int, default=3, help="loads of each page, of which the median counts")
    parser.add_argument("--url", help="a server of your own, which keeps the archive for the next run")
    parser.add_argument("--load-only", action="store_true", help="fill that server, and measure nothing")
    arguments = parser.parse_args()
    own = (
        contextlib.nullcontext(Server(arguments.url, "")) if arguments.url else OpenSearch(heap="3g", quick_start=False)
    )
    with own as server, tempfile.TemporaryDirectory() as scratch:
        prefix = f"reading{arguments.jobs}"
        flags = ["--url", server.url, "--index-prefix", prefix, "--state-dir", scratch]
        reading.load(server, flags, prefix, arguments.jobs)
        fields = {"site": "Site", "user": "UserName", "task": "Task", "schedd": "ScheddName", "job": "GlobalJobId"}
        names = {key: busiest(server, prefix, field, 25) for key, field in fields.items()}
        load_snapshots(server, prefix, arguments.days, names)
        if arguments.load_only:
            return
        with Site(*flags) as site:
            time_pages(site, names, arguments.repeats)
            time_visitors(server, site, names)


if __name__ == "__main__":
    main()
