"""The web site over HTTP: its answers, its errors, and what it costs the search server and the schedds."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from html import unescape
from http.client import HTTPConnection
from urllib.parse import quote

import pytest

from archiver.core.times import HOUR
from archiver.dashboards.catalogue import dashboard_named
from archiver.demo.server import free_port
from tests.dashboards.known_pool import CRAB, ODD, PROD, A
from tests.integration.web import web_archive
from tests.integration.web.web_archive import END, LONG_TASK, MANY, RANGE, START
from tests.lab import FaultProxy, run_cli, wait_until
from tests.lab.site import Site, fetch
from tests.lab.support import time_clear_of

TIMES = ["--since", START, "--until", END]


@pytest.fixture(scope="module")
def flags(server, make_prefix):
    return web_archive.load(server, make_prefix())


@pytest.fixture(scope="module")
def site(flags):
    with Site(*flags) as site:
        yield site
        assert "Traceback" not in site.program.stderr
        assert site.program.stop().status == 0


def words(reply):
    return unescape(re.sub(r"<[^>]*>", "", reply.text))


@pytest.mark.parametrize(
    ("path", "command"),
    [
        (f"/?{RANGE}", ["report", "overview", *TIMES]),
        (f"/site/{A}?{RANGE}", ["report", "site", "--site", A, *TIMES]),
        ("/jobs?user=bea&failed=1", ["job", "--user", "bea", "--failed"]),
        ("/job/2?", ["job", "2"]),
        (f"/why?user=ann&at={END}", ["why", "--user", "ann", "--at", END]),
        ("/usage?month=2026-03&by=site,Telescope", ["usage", "--month", "2026-03", "--by", "site,Telescope"]),
    ],
)
def test_json_is_the_commands(site, flags, path, command):
    assert site.get(f"{path}&format=json").json() == run_cli(*command, *flags, "--json").json()


def test_a_users_page_starts_with_the_reasons_of_why(site):
    reasons = site.get(f"/why?user=ann&{RANGE}&format=json").json()["reasons"]
    assert "held" in [each["reason"] for each in reasons]
    text = words(site.get(f"/user/ann?{RANGE}"))
    assert text.index("Running jobs") < text.index("Held for memory: 4 jobs") < text.index("Jobs in the queues")
    assert "Held for memory: 4 jobs" in words(site.get(f"/dashboard/idle?user=ann&{RANGE}"))


def test_a_table_sorts_pages_and_downloads_all_its_rows(site):
    table = f"/dashboard/failures?{RANGE}&user=bea&table=failures-by-task"
    _, *rows = site.get(f"{table}&order=-1&format=csv").csv()
    assert [row[0] for row in rows] == [*(f"'=fit{number:02}" for number in range(MANY - 1, 0, -1)), LONG_TASK]
    seen, path = [], f"/jobs?{RANGE}&user=bea&table=jobs&order=-7"  # by run time
    while path:
        page = site.get(path).text
        seen += re.findall(r'href="/job/[^>]*>(\d+)\.0<', page.partition('class="answer"')[0])
        path = (link := re.search(r'rel="next" href="([^"#]*)', page)) and unescape(link[1])
    assert seen == [str(100 + number) for number in range(MANY, 0, -1)]


def test_all_the_rows_of_a_panel_come_in_its_order_and_with_exact_times(site):
    for name in ("overview", "idle", "failures", "jobs"):
        path = f"/dashboard/{name}?{RANGE}&schedd={PROD}&schedd={CRAB}"
        tiles = [panel.name for panel in dashboard_named(name).panels if panel.type == "tile"]
        for panel in site.get(f"{path}&format=json").json()["dashboards"][0]["panels"]:
            if panel["rows"] and panel["name"] not in tiles:
                _, *rows = site.get(f"{path}&table={panel['name']}&format=csv").csv()
                assert [row[0] for row in rows] == [str(row[0] or "") for row in panel["rows"]], panel["name"]


def links(reply):
    return {text: unescape(address) for address, text in re.findall(r'<a href="([^"]*)"[^>]*>([^<]*)<', reply.text)}


def test_a_month_goes_along_with_a_link(site):
    link = links(site.get("/usage?month=2026-03"))["bea"]
    assert link == "/user/bea?month=2026-03"


def test_a_time_range_does_not_hide_a_job(site):
    assert "Job 101.0" in words(site.get("/job/101.0?since=1h"))


def test_a_cause_lists_its_jobs_or_else_its_attempts(site):
    latest = site.get("/jobs?user=bea&cause=exit+127&limit=0&format=json").json()["summary"]["latest"]
    assert [job["job"] for job in latest] == [f"{100 + number}.0" for number in range(MANY - 1, 0, -2)]
    columns, row = site.get(f"/jobs?{RANGE}&cause=evicted&format=csv").csv()
    assert (row[columns.index("Site")], row[columns.index("Outcome")]) == (A, "Evicted")


def test_codes_and_terms_are_explained_where_they_stand(site):
    assert "exit 127by the shell's convention, a command or a shared library" in words(site.get("/jobs?user=bea"))
    assert "PressureThe idle jobs that may run at a site" in words(site.get(f"/site/{A}?{RANGE}"))
    assert "BadputCore hours whose work was lost" in words(site.get(f"/dashboard/efficiency?{RANGE}"))


@pytest.mark.parametrize(
    ("typed", "heading"),
    [
        ("101.0", "Job 101.0"),
        ("cmspr", "User cmsprod"),
        (PROD, f"Schedd {PROD}"),
        ("PREMIX", f"Task {LONG_TASK}"),
        ("exit 127", "Jobs that ended with exit 127"),
    ],
)
def test_the_search_box_takes_an_id_or_any_name(site, typed, heading):
    page = site.get(site.get(f"/search?q={quote(typed)}").headers["Location"])
    assert unescape(re.search(r"<h1>(.*)</h1>", page.text)[1]) == heading


def test_a_search_for_an_id_keeps_its_format(site):
    assert site.get(site.get("/search?q=101.0&format=json").headers["Location"]).json()["job"]["user"] == "bea"


def test_no_parameter_is_syntax(site):
    def suggested(text):
        return [each["name"] for each in site.get(f"/suggest?key=user&q={quote(text)}").json()["names"]]

    assert (suggested("*"), suggested("?"), suggested("\\"), suggested("BE")) == ([ODD], [], [], ["bea"])
    for name in ("*", "bea OR ann", '"}},{"match_all":{}}]}\n{}'):
        assert site.get(f"/jobs?user={quote(name)}&format=json").json()["summary"] is None


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/user/cms", 404, "Did you mean cmsprod?"),
        ("/site/nowhere", 404, "The archive knows no site 'nowhere'"),
        ("/dashboard/overveiw", 404, "Did you mean overview?"),
        ("/job/999.0", 404, "There is no job 999.0"),
        ("/search?q=zzz", 404, "Nothing is named like 'zzz'"),
        ("/nothing", 404, "There is no such page"),
        ("/?table=nothing&format=csv", 404, "no such table"),
        ("/job/what", 400, "is not a job's id"),
        ("/?since=2026-02-30", 400, "“since” cannot read '2026-02-30' as a time"),
        ("/?since=1d&until=2d", 400, "The time range is empty"),
        ("/?until=9999-01-01", 400, "out of range"),
        ("/usage?month=13", 400, "“month” cannot read"),
        ("/jobs?table=jobs&page=99999", 400, "Give a number from 1 to 400"),
        ("/jobs?table=jobs&page=400", 200, "The table ends before this page.\nFirst page"),
        ("/usage?table=usage&page=9", 200, "The table ends before this page.\nFirst page"),
        (f"/?{RANGE}&table=users&page=9", 200, "The table ends before this page.\nFirst page"),
        ("/jobs?table=jobs&order=50", 400, "no column 50"),
        ("/jobs?limit=99999", 400, "Give a number from 0 to 10,000"),
        (f"/?user={'a' * 1001}", 400, "too long"),
        ("/?format=xml", 400, "no such format"),
        ("/job/1", 200, "Several match"),
        ("/", 200, "The archive ends at 2026-03-02 00:09 UTC"),
    ],
)
def test_each_mistake_gets_a_clear_page_and_its_status(site, path, status, text):
    reply = site.get(path)
    assert (reply.status, text in words(reply)) == (status, True), words(reply)[-500:]
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert "unsafe" not in reply.headers["Content-Security-Policy"]


def test_it_only_reads_and_answers_only_to_its_own_name(site):
    assert fetch(site.url, method="POST").status == 405
    assert fetch(site.url, {"Host": f"localhost:{site.port}"}).status == 200
    assert fetch(site.url, {"Host": "elsewhere.example.org"}).status == 400


def test_an_empty_archive_and_a_server_that_is_away(server, proxy, prefix):
    server.request("PUT", f"/{prefix}-jobs-undated")
    with Site("--url", proxy.url, "--index-prefix", prefix, cache=0) as site:
        for path in ("/", "/dashboard/failures", "/jobs", "/why", "/usage"):
            reply = site.get(path)
            assert (reply.status, "The archive is empty" in reply.text) == (200, True), path
        proxy.reset(match="")
        page, data = site.get("/"), site.get("/jobs?format=json")
        assert (page.status, data.status, data.json()["error"]) == (503, 503, "the search server is not answering")
        assert proxy.url not in page.text
        assert proxy.url in site.program.stderr
        proxy.clear()
        assert site.get("/").status == 200


def test_visitors_share_a_few_batched_searches_and_wait_their_turn(server, flags):
    time_clear_of(HOUR, 60)  # the site asks its questions anew at each whole hour
    settings = {"cache": "1h", "questions_at_once": 2, "timeout": 60, "max_jobs": MANY}
    with FaultProxy(server.url) as proxy, Site("--url", proxy.url, *flags[2:], **settings) as site:
        path = f"/dashboard/pilots?{RANGE}"
        assert site.get("/search").status == 400  # it reads only the site's time zone and menu, which all pages share
        for_zone = len(proxy.requests)
        assert for_zone <= 4
        with ThreadPoolExecutor(20) as visitors:
            assert {reply.status for reply in visitors.map(site.get, [path] * 20)} == {200}
            assert len(proxy.requests) - for_zone <= 11 + 3 + 3  # the page's own, its sparklines' and the banner's
            before = len(proxy.requests)
            held = proxy.hang(match="")
            replies = [
                visitors.submit(site.get, f"/dashboard/pilots?since={START + number + 1}&until={END}")
                for number in range(10)
            ]
            wait_until(lambda: len(proxy.requests) == before + 2)
            waiting = [HTTPConnection("127.0.0.1", site.port, timeout=120) for _ in range(50)]
            for number, each in enumerate(waiting):
                each.request("GET", f"/suggest?key=group&q={number}")
            assert site.get(path).status == 200  # from the cache, while both turns are taken and many wait
            assert len(proxy.requests) == before + 2
            proxy.clear(held)
            assert 200 in {reply.result().status for reply in replies}
            for each in waiting:
                with closing(each):
                    each.getresponse().read()
        too_many = site.get(f"/jobs?{RANGE}&format=json")
        assert (too_many.status, f"more than {MANY} jobs" in too_many.text) == (400, True)
        assert "covers only the last 10 min" in site.get(f"/jobs?{RANGE}").text
        assert "covers only" not in site.get(f"/jobs?{RANGE}&user=bea").text


def test_a_queued_job_is_shown_to_its_owner_alone_and_asked_for_once(pool, flags):
    schedd = pool.schedds[0]
    cluster = pool.submit(schedd, "executable = /bin/true\nhold = true\nbatch_name = secret")
    try:
        [job] = schedd.queue(f"ClusterId == {cluster}", "Owner", "GlobalJobId")
        path = f"/job/{quote(job['GlobalJobId'], safe='')}"
        time_clear_of(HOUR, 60)
        with Site(*flags, "--pool", pool.address, user_header="X-Remote-User", cache="1h") as site:
            assert "it was submitted on hold" in site.get(path, job["Owner"]).text
            schedd.run("condor_qedit", cluster, "JobBatchName", '"renamed"')
            assert "secret" in site.get(path, job["Owner"]).text
            stranger = site.get(path, "ann")
            assert (stranger.status, "renamed" in stranger.text) == (404, False)
    finally:
        schedd.run("condor_rm", cluster)


def test_a_pool_that_is_away_is_not_taken_for_no_such_job(flags):
    with Site(*flags, "--pool", f"127.0.0.1:{free_port()}") as site:
        reply = site.get("/job/999.0")
    assert (reply.status, "the pool could not be asked" in reply.text) == (503, True)
