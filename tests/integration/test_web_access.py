"""Who gets into the web site, and what a user who is no operator sees there."""

import os
import re
import shutil
from html import unescape
from urllib.parse import quote

import pytest
import urllib3

from archiver.dashboards.catalogue import DASHBOARDS
from archiver.demo.server import free_port
from tests.dashboards.known_pool import CAMPUS, ODD, PROD, A, B
from tests.integration import web_archive
from tests.integration.test_security import READ, documented_role
from tests.integration.web_archive import LONG_TASK, RANGE, START
from tests.lab import Background, run_cli
from tests.lab.secure import make_certificate
from tests.lab.site import USER_HEADER, Site, fetch, wait_for_port

# The names of others than Ann, and of their tasks, jobs, projects and attributes.
OTHERS = re.compile(
    r"cmsprod|ReqA|Reco\b|\bbea\b|\bdan\b|fit\d|Premix|run\.dag|\[red\]|stars|elescope|(?:prod|submit)\.example\.org(?:#|%23)"
)


@pytest.fixture(scope="module")
def site(opensearch, make_prefix):
    flags = web_archive.load(opensearch, make_prefix())
    with Site(*flags, user_header=USER_HEADER, operators="olga", hosts="pool.example.org", cache="1h") as site:
        yield site
        assert "Traceback" not in site.program.stderr


def test_no_dashboard_or_download_shows_a_user_anothers_names(site):
    seen_by_operator = set()
    for dashboard in DASHBOARDS:
        path = f"/dashboard/{dashboard.name}?{RANGE}"
        # The operator goes first, so that whatever is cached is theirs.
        seen_by_operator.update(OTHERS.findall(site.get(f"{path}&format=json", "olga").text))
        page = site.get(path, "ann")
        assert "is missing" not in page.text
        downloads = map(unescape, re.findall(r'href="([^"]*format=csv[^"]*)"', page.text))
        for each in (path, f"{path}&format=json", *downloads):
            reply = site.get(each, "ann")
            assert (reply.status, OTHERS.findall(reply.text)) == (200, []), each
    assert {"cmsprod", "ReqA", "bea", "[red]", "stars", "prod.example.org#"} <= seen_by_operator


@pytest.mark.parametrize(
    "path",
    [
        f"/jobs?{RANGE}",
        f"/jobs?{RANGE}&host=a1",
        f"/jobs?{RANGE}&cause=exit+8021",
        f"/jobs?{RANGE}&project=cms",
        "/job/1?",
        f"/why?{RANGE}",
        f"/why?{RANGE}&site={B}",
        f"/why?{RANGE}&user=ann",
        f"/why?{RANGE}&task=TaskB",
        f"/user/ann?{RANGE}",
        f"/site/{A}?{RANGE}",
        f"/schedd/{CAMPUS}?{RANGE}",
        "/usage?",
        "/usage?by=task,site",
        "/usage?by=project",
        "/search?q=r",
        "/suggest?q=a",
        "/suggest?key=task",
    ],
)
def test_no_other_page_does_in_any_format(site, path):
    forms = [f"{path}&format={form}" for form in ("html", "json", "csv")]
    assert OTHERS.search("".join(site.get(each, "olga").text for each in forms))
    for each in forms:
        reply = site.get(each, "ann")
        assert (reply.status in (200, 404), OTHERS.findall(reply.text)) == (True, []), each
    assert site.get(forms[0], "ann").status == 200


def test_what_is_anothers_is_refused_or_as_absent_as_what_does_not_exist(site):
    for path in ("/user/cmsprod", "/user/nobody", "/jobs?user=ann&user=bea", "/why?user=bea", "/usage?by=Telescope"):
        for form in ("html", "json", "csv"):
            assert site.get(f"{path}{'&' if '?' in path else '?'}format={form}", "ann").status == 403, path
    for path in ("/task/ReqA", "/job/2", f"/job/{quote(f'{PROD}#2.0#{START - 9 * 3600}')}", "/search?q=cmsprod"):
        assert (site.get(path, "olga").status < 400, site.get(path, "ann").status) == (True, 404), path
    assert "Did you mean" not in site.get("/task/Req", "ann").text


def test_a_user_sees_the_pools_totals_and_their_own_jobs(site):
    def rows(path, user):
        [dashboard] = site.get(f"{path}&format=json", user).json()["dashboards"]
        return {panel["name"]: panel["rows"] for panel in dashboard["panels"]}

    mine, everyones = rows(f"/?{RANGE}", "ann"), rows(f"/?{RANGE}", "olga")
    assert mine["running-jobs"] == everyones["running-jobs"] == [[52]]
    assert mine["cores-in-use-by-site"] == everyones["cores-in-use-by-site"]
    assert [row[0] for row in mine["users"]] == ["ann"]
    assert [row[0] for row in rows(f"/?{RANGE}", ODD)["users"]] == [ODD]
    assert [rows(f"/?{RANGE}&task=ReqA", user)["running-jobs"] for user in ("ann", "olga")] == [[[0]], [[40]]]
    assert site.get("/job/1?format=json", "ann").json()["job"]["user"] == "ann"
    by_site = [site.get("/usage?by=site&format=csv", user).text for user in ("ann", "olga")]
    assert by_site[0] == by_site[1]


def test_a_user_is_led_to_their_jobs_and_told_when_only_those_are_counted(site):
    assert '<a href="/user/ann?since=7d">My jobs</a>' in site.get(f"/site/{A}?since=7d", "ann").text
    assert site.get("/user/newcomer", "newcomer").status == 200
    mine, everyones = (site.get(f"/why?{RANGE}", user).text for user in ("ann", "olga"))
    assert ("whole pool" in mine, "whole pool" in everyones) == (False, True)
    assert mine.index("only your own") < mine.index(" running, ")


def test_the_header_counts_only_once_and_from_the_proxys_address(site):
    twice = urllib3.HTTPHeaderDict([(USER_HEADER, "olga"), (USER_HEADER, "ann")])
    claimed = {USER_HEADER: "olga", "X-Forwarded-For": "127.0.0.1"}
    assert fetch(site.url, claimed).status == 200
    assert [fetch(site.url, headers).status for headers in (None, twice, {USER_HEADER: ""})] == [403] * 3
    assert fetch(site.url, claimed, source_address=("127.0.0.2", 0)).status == 403


def test_it_refuses_another_address_until_the_site_has_chosen():
    result = run_cli("serve", "--address", "0.0.0.0", "--port", free_port(), timeout=30)
    assert (result.status, "public = true" in result.stderr) == (2, True)


@pytest.mark.skipif(not shutil.which("nginx") and os.environ.get("CI") != "true", reason="needs nginx")
def test_the_nginx_example_logs_users_in(site, tmp_path):
    port, certificate = free_port(), make_certificate(tmp_path, "pool", "subjectAltName=DNS:pool.example.org")
    (tmp_path / "pool.htpasswd").write_text("ann:{PLAIN}a\nolga:{PLAIN}o\n")
    example = run_cli("export", "nginx").stdout.replace("/etc/nginx/", f"{tmp_path}/")
    example = example.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":8080", f":{site.port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {tmp_path}/{kind};" for kind in kinds)
    (config := tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{example} }}"
    )

    def get(path, login=None, **headers):
        headers |= {"Host": "pool.example.org", **urllib3.make_headers(basic_auth=login)}
        trust = {"ca_certs": certificate.certificate, "server_hostname": "pool.example.org"}
        return fetch(f"https://127.0.0.1:{port}{path}", headers, **trust)

    with Background(["nginx", "-e", "stderr", "-c", config]) as nginx:
        wait_for_port(nginx, port)
        task = f"/task/{quote(LONG_TASK, safe='')}"
        assert get(task, "olga:o").status == 200
        assert [get(task, login, **{USER_HEADER: "olga"}).status for login in (None, "olga:x", "ann:a")] == [
            401,
            401,
            404,
        ]
        assert "Logged in as ann" in get("/user/ann", "ann:a").text


def test_the_read_role_is_enough(secure_elasticsearch, prefix, tmp_path):
    secure = secure_elasticsearch
    (history := tmp_path / "history").write_text("***\n".join(web_archive.ads()) + "***\n")
    writer = secure.add_user(f"{prefix}-w", {"cluster": ["all"], "indices": [{"names": ["*"], "privileges": ["all"]}]})
    reader = secure.add_user(f"{prefix}-r", documented_role(READ, prefix))
    flags = ["--url", secure.url, "--index-prefix", prefix, "--state-dir", tmp_path / "state"]

    def login(user, password):
        given = {"USERNAME": user, "PASSWORD": password, "CA_FILE": secure.ca_file}
        return {f"CONDOR_ARCHIVER_SERVER_{name}": value for name, value in given.items()}

    assert run_cli("backfill", history, *flags, env=login(*writer)).status == 0
    secure.refresh(f"{prefix}-*")
    with Site(*flags, env=login(*reader)) as site:
        for path in (f"/user/bea?{RANGE}", "/jobs?user=bea", "/job/101.0", "/usage", "/suggest?q=b"):
            reply = site.get(path)
            assert (reply.status, "bea" in reply.text, "is missing" in reply.text) == (200, True, False), path
