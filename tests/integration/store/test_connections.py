"""Ways to reach the server, with the fault proxy as the witness of what is sent."""

import base64
import time

import pytest

from archiver.config import Config
from archiver.core.errors import StoreError, UsageError
from archiver.demo.server import free_port
from archiver.store.client import Client
from tests.lab import FaultProxy, run_cli, wait_until
from tests.lab.servers import basic_authorization
from tests.lab.small_inputs import small_job, small_job_id, write_config, write_text


def connect(url, **server):
    return Client(Config.model_validate({"url": url, "server": server}), retry_timeout=0)


@pytest.mark.parametrize(
    ("login", "header"),
    [
        ({"api_key": "aWQ6a2V5"}, "ApiKey aWQ6a2V5"),
        ({"api_key": "id:key"}, "ApiKey aWQ6a2V5"),
        ({"bearer_token": "abc.def"}, "Bearer abc.def"),
        ({"username": "zoë", "password": "a b"}, "Basic " + base64.b64encode("zoë:a b".encode()).decode()),
    ],
)
def test_each_request_bears_the_login(proxy, login, header):
    client = connect(proxy.url, **login)
    assert client.describe().startswith("Elasticsearch 8")
    assert [request.headers["authorization"] for request in proxy.requests] == [header]


def test_a_secret_cannot_add_a_header(proxy):
    with pytest.raises(UsageError, match="api_key should be one word"):
        connect(proxy.url, api_key="key\r\nx-other: 1")


def test_a_dead_node_costs_no_request_and_a_login_in_any_url_counts(proxy):
    urls = [f"http://127.0.0.1:{free_port()}", proxy.url.replace("://", "://user:pass@"), proxy.url]
    for _ in range(8):  # each starts with a node at random
        client = connect(urls)
        assert [client.version()[:2] for _ in range(3)] == ["8."] * 3
    assert {request.headers["authorization"] for request in proxy.requests} == {"Basic dXNlcjpwYXNz"}


@pytest.mark.parametrize("fault", [503, 429, 502, "reset"])
def test_a_failing_node_beside_a_healthy_one_fails_no_request(server, proxy, fault):
    rule = (
        proxy.reset(match="")
        if fault == "reset"
        else proxy.answer(fault, "<html>", {"Content-Type": "text/html"}, match="")
    )
    # Each client starts with a node at random, and this request is not retried.
    assert [connect([proxy.url, server.url]).transport.send("GET", "/_cluster/health").status for _ in range(20)] == [
        200
    ] * 20
    assert rule.hits


def test_a_node_that_answers_with_a_web_page_is_left(server, proxy):
    page = proxy.garbage(match="")
    assert all(connect([proxy.url, server.url]).version() for _ in range(20))
    assert page.hits


def test_busy_nodes_are_asked_once_each(server, proxy):
    with FaultProxy(server.url) as second, FaultProxy(server.url) as third:
        rules = [each.answer(429, match="") for each in (proxy, second, third)]
        with pytest.raises(StoreError, match="429"):
            connect([proxy.url, second.url, third.url]).version()
    assert [rule.hits for rule in rules] == [1, 1, 1]


def test_a_node_that_hangs_is_left_for_good(server, proxy):
    hang = proxy.hang(match="")
    while not hang.hits:  # until a client starts with that node
        client = connect([proxy.url, server.url], timeout=0.5)
        assert client.version()
    rested = time.monotonic() + 1.2  # the package rests a node for a second
    wait_until(lambda: client.version() and time.monotonic() > rested)
    assert ([bool(client.version()) for _ in range(4)], hang.hits) == ([True] * 4, 1)


def test_a_scroll_goes_on_past_a_refusal_but_not_past_a_lost_page(proxied, proxy):
    proxied.run("backfill", "-", stdin="".join(map(small_job, range(600))))
    proxy.answer(503, match="POST /_search/scroll", times=1)
    assert len(proxied.run("query", "--format", "jsonl").json_lines()) == 600
    proxy.reset(after_forwarding=True, match="POST /_search/scroll", times=1)
    assert len(proxied.run("query", "--format", "jsonl", expect=1).json_lines()) == 250


def test_opensearch_gets_no_header_that_is_meant_for_elasticsearch(opensearch):
    with FaultProxy(opensearch.url) as proxy:
        assert connect(proxy.url).describe().startswith("OpenSearch")
    [request] = proxy.requests
    assert request.headers["user-agent"].startswith("elasticsearch-py/")
    assert "compatible-with" not in str(request.headers)


def test_a_path_prefix_and_compression_work_on_each_server(each_server, prefix, tmp_path):
    with FaultProxy(each_server.url, "/search/one") as proxy:
        config = write_config(tmp_path, "[server]\ncompress = true", url=proxy.url + "/", index_prefix=prefix)
        assert run_cli("backfill", write_text(tmp_path / "history", small_job(1)), "--config", config).status == 0
    assert each_server.ids(f"{prefix}-jobs-*") == [small_job_id(1)]
    assert all(request.target.startswith("/search/one/") for request in proxy.requests)
    assert proxy.bulk_requests[0].headers["content-encoding"] == "gzip"


@pytest.mark.parametrize("given_by", ["setting", "variable"])
def test_a_forward_proxy_is_used_with_its_own_login(proxy, monkeypatch, given_by):
    address = proxy.origin.replace("://", "://gate:p%40ss@")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", address if given_by == "variable" else "")
    # Nothing listens there, and unlike 127.0.0.1 it is not exempt from the variable.
    target = f"http://127.0.0.2:{free_port()}"
    assert connect(target, **{"proxy": address} if given_by == "setting" else {}).describe().startswith("Elastic")
    (request,) = proxy.requests
    assert request.target.startswith(f"{target}/_nodes")
    assert request.headers["proxy-authorization"] == basic_authorization("gate", "p@ss")["Authorization"]


def test_a_proxy_variable_that_cannot_be_used_is_explained(monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", "socks5://gate:hunter2@127.0.0.1:1")
    with pytest.raises(UsageError, match=r"^cannot use the proxy in http_proxy"):
        connect("http://127.0.0.2:1")


@pytest.mark.parametrize("fault", ["refused", "unreachable", "proxy unreachable"])
def test_a_password_in_a_url_is_shown_nowhere(proxy, prefix, tmp_path, fault):
    dead = f"http://127.0.0.1:{free_port()}"
    url = (dead if fault == "unreachable" else proxy.url).replace("://", "://user:hunter%402@")
    through = f'[server]\nproxy = "{dead.replace("://", "://gate:hunter3@")}"' if fault == "proxy unreachable" else ""
    proxy.answer(401, match="/")
    config = write_config(tmp_path, through, url=url, index_prefix=prefix, per_job_dir=[tmp_path], log_level="debug")
    for command in (["run", "--once"], ["doctor", "--json"]):
        result = run_cli(*command, "--config", config)
        assert result.status == 1
        assert "127.0.0.1" in result.stdout + result.stderr
        assert "hunter" not in result.stdout + result.stderr


def test_the_state_and_status_hold_the_servers_trouble_but_no_password(proxy, prefix, tmp_path, start_cli):
    proxy.answer(401)
    (jobs := tmp_path / "jobs").mkdir()
    write_text(jobs / "history.1.0", small_job(1).rpartition("***")[0])
    url = proxy.url.replace("://", "://user:hunter2@")
    daemon = start_cli("run", "--url", url, "--index-prefix", prefix, "--per-job-dir", jobs, "--state-dir", tmp_path)
    shown = wait_until(lambda: "401" in (text := run_cli("status", "--state-dir", tmp_path).stdout) and text)
    assert "Check the credentials" in shown
    assert "hunter2" not in shown + daemon.stop().stderr + (tmp_path / "state.db").read_text(errors="replace")
