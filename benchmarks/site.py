"""How fast the web site's pages appear in Chromium, and what many visitors cost the search server. Prints Markdown.

The archives are those of `benchmarks.reading`, with snapshots of their last days added. No page finds an answer in the
site's cache or in the server's.
"""

import contextlib
import math
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from statistics import median
from urllib.parse import quote

from archiver.core.times import DAY, iso_time
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.records.document import snapshot_document
from archiver.records.kinds import GAUGE_KINDS
from archiver.records.snapshots.model import weighted_fields
from benchmarks import reading
from benchmarks.measure import server_work
from benchmarks.reading import END, print_heading, print_row
from tests.lab.site import Site, chromium

INTERVAL = 180
VISITORS, TASKS, SITES, SITES_OF_A_TASK, SCHEDDS = 50, 60, 80, 5, 30
CACHE_SECONDS = 3  # long enough for the parts of one page to share their answers
KINDS = ("queue", "demand", "schedds", "slots", "negotiators", "factories", "problems")
FIELDS = {"site": "Site", "user": "UserName", "task": "Task", "schedd": "ScheddName", "host": "Host"}
FIELDS |= {"project": "Project", "group": "Group", "job": "GlobalJobId"}
# These dashboards are shown as the pages of the same name.
MERGED = {"overview": "/", "jobs": "/jobs", "idle": "/why", "usage": "/project", "schedds": "/schedd"}
MERGED |= {key: f"/{key}" for key in ("site", "user", "task")}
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


def busiest(server, jobs, field):
    """The names with the most jobs on the last day."""
    recent = {"range": {"@timestamp": {"gte": END - DAY, "format": "epoch_second"}}}
    body = {"size": 0, "query": recent, "aggs": {"top": {"terms": {"field": field, "size": SITES}}}}
    buckets = server.request("POST", f"/reading{jobs}-jobs-*/_search", body)["aggregations"]["top"]["buckets"]
    return [bucket["key"] for bucket in buckets]


def rows_at(at, names):
    """The kind, level and fields of each row of one pass."""

    def name(key, number):
        return names[key][number % len(names[key])]

    schedds = [f"ap{number + 1}@localhost" for number in range(SCHEDDS)]
    for number, task in enumerate(names["task"][:TASKS]):
        jobs = round(300 + 200 * math.sin(at / 20_000 + number))
        sites = [name("site", number * SITES_OF_A_TASK + step) for step in range(SITES_OF_A_TASK)]
        whose = {"Task": task, "ScheddName": schedds[number % SCHEDDS], "Type": ("production", "analysis")[number % 2]}
        whose |= {"UserName": name("user", number), "UserId": f"{name('user', number)}@example.org"}
        in_queue = whose | {"Project": name("project", number), "Group": name("group", number)}
        for site in sites:
            yield "queue", "group", in_queue | {"Site": site, "Running": jobs, "RunningCores": 2 * jobs, "Queued": jobs}
        yield "queue", "group", in_queue | {"Idle": 3 * jobs, "Held": 2, "Queued": 3 * jobs + 2}
        yield "queue", "request", in_queue | {"Site": sites, "Idle": 3 * jobs, "RequestCpus": 2, "RequestMemory": 4000}
        yield "queue", "hold", in_queue | {"Held": 2, "HoldReasonCode": 34, "ReasonClass": "memory"}
        yield "demand", "task", whose | {"Site": sites, "Pressure": 3 * jobs}
    for site in names["site"]:
        yield "demand", "site", {"Site": site, "Running": 1100, "RunningCores": 2200, "Pressure": 4000}
        yield "slots", "site", {"Site": site, "Pilots": 285, "Cores": 2280, "ClaimedCores": 2200, "IdleCores": 80}
        yield "slots", "size", {"Site": site, "Pilots": 285, "Cpus": 8, "Memory": 16000}
        yield "factories", "entry", {"Site": site, "EntryName": site, "FactoryName": "factory", "RunningPilots": 285}
    for schedd in schedds:
        yield "queue", "schedd", {"ScheddName": schedd, "Running": 3000}
        yield "schedds", "schedd", {"ScheddName": schedd, "Answered": True, "TotalRunningJobs": 3000}
    yield "negotiators", "negotiator", {"NegotiatorName": "negotiator", "LastNegotiationCycleDuration0": 40}
    for kind in KINDS:
        yield kind, "pass", {"Passes": 1, "SourcesAnswered": SCHEDDS, "SourcesMissing": 0}


def snapshots(days, names):
    for at in range(END - days * DAY, END, INTERVAL):
        for key, (kind, level, values) in enumerate(rows_at(at, names)):
            model = GAUGE_KINDS[kind]
            twins = {
                twin: values[gauge] * INTERVAL for gauge, twin in weighted_fields(model).items() if gauge in values
            }
            yield snapshot_document(kind, f"{at}-{key}", at, model(Level=level, Interval=INTERVAL, **values, **twins))


def load_snapshots(server, jobs, days, names):
    passes, queues = {"term": {"Level": "pass"}}, f"reading{jobs}-queue-*"
    if server.indices(queues) and server.count(queues, passes) >= days * DAY // INTERVAL:
        return
    (_, client), documents = reading.client_of(server, jobs), snapshots(days, names)
    while batch := list(islice(documents, 10_000)):
        reading.store(client, batch)
    server.refresh(f"reading{jobs}-*")


def pages():
    """Each page's address, with a place for each name, and its days. All but the last few open with those days."""
    yield from ((MERGED.get(each.name, f"/dashboard/{each.name}"), each.span // DAY) for each in DASHBOARDS)
    yield from ((f"/{key}/{{{key}}}", 1) for key in ("site", "user", "task", "schedd", "host"))
    yield from ((f"/{key}/{{{key}}}", 30) for key in ("project", "group"))
    yield from [("/job/{job}", 30), ("/why?user={user}", 1), ("/jobs?state=running", 1), ("/problems", 1)]
    yield from [("/usage", 30), ("/usage", 365), ("/", 30), ("/site/{site}", 30), ("/dashboard/failures", 30)]


def address_of(path, days, names):
    named = path.format_map({key: quote(some[0], safe="") for key, some in names.items()})
    return f"{named}{'&' if '?' in path else '?'}since={iso_time(END - days * DAY)}&until={iso_time(END)}"


def time_pages(server, archives, repeats, only):
    """`archives` has the site and the names for each number of jobs."""
    print_heading("Page", "Days", *(f"{jobs:,} jobs: first content, all of it" for jobs in archives))
    with chromium() as browser:
        page, cached_until = browser.new_page(viewport={"width": 1280, "height": 800}), dict.fromkeys(archives, 0)
        page.set_default_timeout(120_000)
        page.add_init_script(WATCH)

        def load(jobs, path, days):
            site, names = archives[jobs]
            page.goto("about:blank")
            reading.forget_answers(server)
            time.sleep(max(cached_until[jobs] - time.monotonic(), 0))
            status = page.goto(site.url + address_of(path, days, names)).status
            page.wait_for_function("() => seen.all", polling=100)
            cached_until[jobs] = time.monotonic() + CACHE_SECONDS
            if status != 200 or "A part of this page is missing" in page.content():
                raise SystemExit(f"{page.url} failed:\n{page.inner_text('body')[-500:]}")
            return page.evaluate("[seen.first / 1000, seen.all / 1000]")

        chosen = [(path, days) for path, days in pages() if not only or path in only]
        for site, names in archives.values():  # so that no figure pays for compiling, or for fetching Plotly
            for path, days in chosen:
                site.get(address_of(path, days, names))
            page.goto(site.url + address_of("/", 1, names))
        cached_until = dict.fromkeys(archives, time.monotonic() + CACHE_SECONDS)
        for path, days in chosen:
            loads = zip(*([load(jobs, path, days) for jobs in archives] for _ in range(repeats)), strict=True)
            cells = (", ".join(f"{median(times):.1f} s" for times in zip(*some, strict=True)) for some in loads)
            print_row(f"`{path}`", str(days), *cells)


def time_visitors(server, site, names):
    own = [f"/{key}/{quote(name, safe='')}?" for key in ("user", "task", "site") for name in names[key][:17]]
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
    parser = reading.parser_for(__doc__)
    parser.add_argument("--days", type=int, default=2, help="of snapshots, one every 3 minutes")
    parser.add_argument("--repeats", type=int, default=1, help="loads of each page, of which the median counts")
    parser.add_argument("--only", nargs="+", metavar="PAGE", help="measure only these, such as `/ /site/{site}`")
    arguments = parser.parse_args()
    with (
        reading.server_at(arguments.url) as server,
        tempfile.TemporaryDirectory() as scratch,
        contextlib.ExitStack() as sites,
    ):
        names = {}
        for jobs in arguments.jobs:
            reading.load(server, jobs, scratch)
            names[jobs] = {key: busiest(server, jobs, field) for key, field in FIELDS.items()}
            load_snapshots(server, jobs, arguments.days, names[jobs])
        if arguments.load_only:
            return

        def serve(jobs, **settings):
            return sites.enter_context(Site(*reading.flags_of(server, jobs, scratch), **settings))

        archives = {jobs: (serve(jobs, cache=CACHE_SECONDS), names[jobs]) for jobs in arguments.jobs}
        time_pages(server, archives, arguments.repeats, arguments.only)
        if not arguments.only:
            time_visitors(server, serve(max(names)), names[max(names)])


if __name__ == "__main__":
    main()
