"""Who gets into the web site, and what a user who is no operator sees there."""

import contextlib
import grp
import os
import re
import shutil
import socket
import sys
from html import unescape
from urllib.parse import quote

import pytest
import urllib3

from archiver.dashboards.catalogue import DASHBOARDS
from archiver.demo.server import free_port, make_work_directory, unprivileged
from tests.dashboards.known_pool import CAMPUS, ODD, PROD, A, B
from tests.integration.store.test_security import READ, documented_role
from tests.integration.web import web_archive
from tests.integration.web.web_archive import LONG_TASK, RANGE, START
from tests.lab import Background, run_cli
from tests.lab.secure import make_certificate
from tests.lab.site import FROM_PROXY, SECRET, USER_HEADER, Site, fetch, visit_as, wait_for_listener, wait_for_port
from tests.lab.support import CHECKOUT, wait_until

# The names of others than Ann, and of their tasks, jobs, projects and attributes.
OTHERS = re.compile(
    r"cmsprod|ReqA|Reco\b|\bbea\b|\bdan\b|fit\d|Premix|run\.dag|\[red\]|stars|elescope|(?:prod|submit)\.example\.org(?:#|%23)"
)
PROXY_GROUP = grp.getgrgid(unprivileged().get("group", os.getegid())).gr_name

needs_nginx = pytest.mark.skipif(not shutil.which("nginx") and os.environ.get("CI") != "true", reason="needs nginx")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other accounts")


@pytest.fixture(scope="module")
def flags(opensearch, make_prefix):
    return web_archive.load(opensearch, make_prefix())


@pytest.fixture(scope="module")
def site(flags):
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
    for path in (
        "/task/ReqA",
        "/jobs?project=cms",
        "/job/2",
        f"/job/{quote(f'{PROD}#2.0#{START - 9 * 3600}')}",
        "/search?q=cmsprod",
    ):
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
    assert '<a href="/user/ann" aria-current="false">My jobs</a>' in site.get(f"/site/{A}?since=7d", "ann").text
    assert site.get("/user/newcomer", "newcomer").status == 200
    mine, everyones = (site.get(f"/why?{RANGE}", user).text for user in ("ann", "olga"))
    assert ("whole pool" in mine, "whole pool" in everyones) == (False, True)
    assert mine.index("only your own") < mine.index(" running, ")


def test_the_header_counts_only_once_and_from_the_proxys_address(site):
    twice = urllib3.HTTPHeaderDict([(USER_HEADER, "olga"), (USER_HEADER, "ann"), *FROM_PROXY.items()])
    claimed = {USER_HEADER: "olga", "X-Forwarded-For": "127.0.0.1", **FROM_PROXY}
    assert fetch(site.url, claimed).status == 200
    nameless = (FROM_PROXY, twice, {USER_HEADER: "", **FROM_PROXY})
    assert [fetch(site.url, headers).status for headers in nameless] == [403] * 3
    assert fetch(site.url, claimed, source_address=("127.0.0.2", 0)).status == 403


def test_the_header_counts_only_with_the_proxys_secret(site):
    wrong = [{"X-Proxy-Secret": each} for each in ("", SECRET[:-1], SECRET + "0", SECRET.upper(), "é" * len(SECRET))]
    for headers in ({}, *wrong):
        reply = fetch(site.url, {USER_HEADER: "olga", **headers})
        assert (reply.status, "X-Proxy-Secret" in reply.text, SECRET[:16] in reply.text) == (403, True, False)
    assert SECRET[:16] not in site.program.stderr


def test_a_login_that_only_looks_like_an_operators_is_not_one(site):
    assert [site.get("/job/2", name.encode()).status for name in ("olga", "olga\N{NO-BREAK SPACE}")] == [200, 404]


def test_it_refuses_another_address_until_the_site_has_chosen():
    result = run_cli("serve", "--address", "0.0.0.0", "--port", free_port(), timeout=30)
    assert (result.status, "public = true" in result.stderr) == (2, True)


@contextlib.contextmanager
def nginx_with(example, directory):
    """Run the example in nginx, whose workers are not root's. Yield a function that asks for a page."""
    port, certificate = free_port(), make_certificate(directory, "pool", "subjectAltName=DNS:pool.example.org")
    (directory / "pool.htpasswd").write_text("ann:{PLAIN}a\nolga:{PLAIN}o\n")
    example = example.replace("/etc/nginx/", f"{directory}/").replace("listen 443", f"listen 127.0.0.1:{port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {directory}/{kind};" for kind in kinds)
    # A site's own nginx.conf may let local visitors in without a password.
    (config := directory / "nginx.conf").write_text(
        f"daemon off; user nobody {PROXY_GROUP}; pid {directory}/pid; events {{}}\n"
        f"http {{ access_log off; satisfy any; allow 127.0.0.1; {scratch}\n{example} }}"
    )

    def get(path, login=None, **headers):
        headers |= {"Host": "pool.example.org", **urllib3.make_headers(basic_auth=login)}
        trust = {"ca_certs": certificate.certificate, "server_hostname": "pool.example.org"}
        return fetch(f"https://127.0.0.1:{port}{path}", headers, **trust)

    with Background(["nginx", "-e", "stderr", "-c", config]) as nginx:
        wait_for_port(nginx, port)
        yield get


@pytest.fixture
def open_directory():
    """A directory that other accounts can enter, as they can /run."""
    (directory := make_work_directory("nginx")).chmod(0o755)
    yield directory
    shutil.rmtree(directory)


def check_logins(get):
    task = f"/task/{quote(LONG_TASK, safe='')}"
    assert get(task, "olga:o").status == 200
    forged = {USER_HEADER: "olga", USER_HEADER.replace("-", "_"): "olga"}
    assert [get(task, login, **forged).status for login in (None, "olga:x", "ann:a")] == [401, 401, 404]
    assert "Logged in as ann" in get("/user/ann", "ann:a").text


@needs_nginx
def test_the_nginx_example_logs_users_in_and_no_other_account_can_take_its_place(flags, open_directory, start_cli):
    path = open_directory / "web.sock"
    (config := open_directory / "web.toml").write_text(
        f'[web]\nsocket = "{path}"\nsocket_group = "{PROXY_GROUP}"\nhosts = ["pool.example.org"]\n'
        f'user_header = "{USER_HEADER}"\noperators = ["olga"]'
    )
    wait_for_listener(start_cli("serve", "--config", config, *flags), path)
    units_path = re.search(r"^ListenStream=(.*)", run_cli("export", "web-socket").stdout, re.MULTILINE)[1]
    with nginx_with(run_cli("export", "nginx").stdout.replace(units_path, str(path)), open_directory) as get:
        check_logins(get)
    if os.geteuid() == 0:
        assert visit_as(61001, path, {USER_HEADER: "olga"})[:2] == (None, "Permission denied")


@needs_nginx
def test_the_documented_lines_make_nginx_send_the_secret(site, open_directory):
    lines = re.search(r"```nginx\n(.*?)```", (CHECKOUT / "docs/web.md").read_text(), re.DOTALL)[1]
    lines = lines.replace("192.0.2.10:8080", f"127.0.0.1:{site.port}")
    (open_directory / "proxy-secret.conf").write_text(f'proxy_set_header X-Proxy-Secret "{SECRET}";')
    with nginx_with(re.sub(r"proxy_pass .*", lines, run_cli("export", "nginx").stdout), open_directory) as get:
        check_logins(get)


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@needs_root
@pytest.mark.parametrize("listener", ["127.0.0.1", "::1", "socket"])
def test_without_a_login_only_the_starter_and_root_get_in(flags, open_directory, listener):
    starter, other = 61000, unprivileged()["user"]
    if listener == "socket":
        os.chown(open_directory, starter, -1)
        addresses = [open_directory / "web.sock"]
        settings = {"SOCKET": addresses[0], "SOCKET_GROUP": PROXY_GROUP}  # so that the other account can open it
    else:
        settings = {"ADDRESS": listener, "PORT": free_port()}
        # Java's sockets reach an IPv4 address in the second way.
        hosts = [listener] if listener == "::1" else [listener, f"::ffff:{listener}"]
        addresses = [(host, settings["PORT"]) for host in hosts]
        if not has_ipv6():
            addresses = [each for each in addresses if ":" not in each[0]] or pytest.skip("needs IPv6 on loopback")
    account = ["setpriv", f"--reuid={starter}", f"--regid={PROXY_GROUP}", "--clear-groups"]
    account += ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]  # to read a Python that is root's
    env = {f"CONDOR_ARCHIVER_WEB_{name}": value for name, value in settings.items()} | {"PYTHONDONTWRITEBYTECODE": 1}
    with Background([*account, sys.executable, "-m", "archiver", "serve", *flags], env=env) as program:
        wait_for_listener(program, addresses[0])
        for address in addresses:
            for reply in (visit_as(starter, address), visit_as(0, address)):
                assert (reply.status, "cmsprod" in reply.text) == (200, True)
            refusal = visit_as(other, address, {USER_HEADER: "root", "X-Forwarded-For": "127.0.0.1"})
            assert (refusal.status, "web.public = true" in refusal.text) == (403, True)
        assert "only this account and root" in program.stderr


@needs_root
def test_a_public_site_lets_any_account_in(flags):
    with Site(*flags, public=True) as site:
        reply = visit_as(unprivileged()["user"], ("127.0.0.1", site.port))
    assert (reply.status, "cmsprod" in reply.text) == (200, True)


def test_it_serves_on_the_socket_that_systemd_passes_unless_anyone_may_open_that(flags, open_directory):
    def start(listener):
        passing = ["sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh"]
        command = [*passing, sys.executable, "-m", "archiver", "serve", *flags]
        return Background(command, stdin=listener, env={"CONDOR_ARCHIVER_WEB_USER_HEADER": USER_HEADER})

    path = open_directory / "web.sock"
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        path.chmod(0o666)  # systemd's default
        with start(listener) as program:
            assert (program.wait().status, "SocketMode=0660" in program.stderr) == (2, True)
        path.chmod(0o660)
        with start(listener) as program:
            wait_until(lambda: f"unix:{path}" in program.stderr, what="the site")
            assert [visit_as(os.getuid(), path, {USER_HEADER: name}).status for name in ("ann", "bea")] == [200, 404]
    with socket.create_server(("127.0.0.1", 0)) as listener, start(listener) as program:
        assert (program.wait().status, "other than one Unix socket" in program.stderr) == (2, True)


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
