"""TLS, logins and the documented roles on both servers with security on, and the READ-only token on a real pool."""

import base64
import contextlib
import json
import re
import select
import socket
import socketserver
import threading
from calendar import timegm
from urllib.parse import quote

import pytest

from archiver.config import Config
from archiver.core.errors import StoreError
from archiver.store.client import Client
from archiver.store.templates import install_templates
from benchmarks import workload
from tests.lab import run_cli
from tests.lab.kibana import KibanaStandIn
from tests.lab.release import run_release
from tests.lab.secure import make_certificate
from tests.lab.small_inputs import DAY, NOW, small_job, small_job_id, write_config, write_text
from tests.lab.support import CHECKOUT, output_of
from tests.transfers import result as file_result
from tests.transfers import transfers

SETUP, ARCHIVE, WRITE, READ = "To set up", "To archive", "Only to write", "To read"
OLD = NOW - 400 * DAY
on_both_servers = pytest.mark.parametrize("secure", ["elasticsearch", "opensearch"], indirect=True)
on_opensearch = pytest.mark.parametrize("secure", ["opensearch"], indirect=True)


@pytest.fixture
def secure(request):
    return request.getfixturevalue(f"secure_{getattr(request, 'param', 'elasticsearch')}")


def documented_role(heading, prefix, page=None, kind="elasticsearch"):
    page = page or (CHECKOUT / "docs/security.md").read_text()
    blocks = re.findall(r"```json\n(.*?)```", page.partition(f"### {heading}\n")[2], re.DOTALL)
    return json.loads(blocks[kind == "opensearch"].replace('"condor-', f'"{prefix}-'))


@pytest.fixture
def run_as(secure, prefix, tmp_path):
    """Runs a command as a user who has only the role under this heading of docs/security.md, or else `role`."""
    logins = {}

    def run(heading, *args, settings="", env=None, role=None):
        if heading not in logins:
            role = role or documented_role(heading, prefix, kind=secure.kind)
            logins[heading] = secure.add_user(f"{prefix}-{len(logins)}", role)
        user, password = logins[heading]
        password_file = write_text(tmp_path / "password", password, "\n")
        table = f'[server]\nusername = "{user}"\npassword_file = "{password_file}"\nca_file = "{secure.ca_file}"\n'
        config = write_config(tmp_path, table + settings, url=secure.url, index_prefix=prefix)
        return run_cli(*args, "--config", config, env=env)

    return run


def whoami(url, **server):
    client = Client(Config.model_validate({"url": url, "server": server}), retry_timeout=0)
    return [client.transport.request("GET", "/_security/_authenticate").body["username"] for _ in range(2)][-1]


def findings(result, level):
    return [each for each in result.json()["findings"] if each["level"] == level and each["check"] != "sources"]


def test_the_certificate_is_verified_against_the_systems_or_the_named_authority(secure, tmp_path, monkeypatch):
    login = {"username": "admin", "password": secure.admin.password}
    stranger = make_certificate(tmp_path, "stranger", "keyUsage=keyCertSign").certificate
    assert whoami(secure.url, ca_file=secure.ca_file, **login) == "admin"
    assert whoami(secure.url, verify_tls=False, **login) == "admin"
    with pytest.raises(StoreError, match=r"CERTIFICATE_VERIFY_FAILED.*server\.ca_file"):
        whoami(secure.url, **login)
    monkeypatch.setenv("SSL_CERT_FILE", str(secure.ca_file))  # where OpenSSL finds the system's authorities
    assert whoami(secure.url, **login) == "admin"
    with pytest.raises(StoreError, match="CERTIFICATE_VERIFY_FAILED"):
        whoami(secure.url, ca_file=stranger, **login)


@contextlib.contextmanager
def tunnel_to(port):
    """A proxy that answers any CONNECT with a tunnel to this port. Yields its URL, and the hosts asked for."""
    asked = []

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().split()[1].decode())
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", port)) as upstream, contextlib.suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {upstream: self.request, self.request: upstream}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_address[1]}", asked
        finally:
            listener.shutdown()


def test_tls_goes_through_a_proxy_and_the_host_name_is_still_verified(secure):
    with tunnel_to(secure.port) as (proxy, asked):
        access = {"username": "admin", "password": secure.admin.password, "ca_file": secure.ca_file, "proxy": proxy}
        assert whoami(secure.url, **access) == "admin"
        assert asked == [f"127.0.0.1:{secure.port}"]
        with pytest.raises(StoreError, match="mismatch"):
            whoami(secure.url.replace("127.0.0.1", "127.0.0.2"), **access)


def test_a_login_in_the_url_may_hold_any_character(secure, prefix):
    user, password = secure.add_user(prefix, "viewer", "p@ss/w:rd #é%")
    assert whoami(secure.url.replace("://", f"://{user}:{quote(password, safe='')}@"), ca_file=secure.ca_file) == user
    with pytest.raises(StoreError, match=r"401.*Check the credentials") as caught:
        whoami(secure.url.replace("://", f"://{user}:hunter2@"), ca_file=secure.ca_file)
    assert "hunter2" not in str(caught.value)


def test_a_client_certificate_logs_in(secure, prefix):
    certificate, key = secure.client_certificate(prefix, documented_role(ARCHIVE, prefix))
    assert whoami(secure.url, ca_file=secure.ca_file, client_cert=certificate, client_key=key) == prefix


def test_a_bearer_token_from_the_environment_archives(secure, make_prefix, tmp_path):
    prefix = make_prefix("logs")  # the service account's rights are fixed
    env = {"CONDOR_ARCHIVER_SERVER_BEARER_TOKEN": secure.service_token(), "SSL_CERT_FILE": secure.ca_file}
    config = write_config(tmp_path, url=secure.url, index_prefix=prefix)
    admin = {"username": "admin", "password": secure.admin.password, "ca_file": secure.ca_file}
    as_admin = Config.model_validate({"url": secure.url, "index_prefix": prefix, "server": admin})
    install_templates(Client(as_admin), as_admin)
    result = run_cli("backfill", write_text(tmp_path / "history", small_job(1)), "--config", config, env=env)
    assert (result.status, secure.ids(f"{prefix}-jobs-*")) == (0, [small_job_id(1)]), result.stderr


@on_both_servers
def test_the_documented_roles_do_their_work(run_as, secure, prefix, tmp_path):
    history = write_text(tmp_path / "history", small_job(1), small_job(2, OLD), small_job(3, NOW - 40 * DAY))
    assert run_as(SETUP, "setup").status == 0
    assert run_as(ARCHIVE, "backfill", history).status == 0
    # The same job, ending in a later month: the earlier record has to be deleted.
    later = write_text(tmp_path / "later", small_job(3, GlobalJobId=small_job_id(3, NOW - 40 * DAY)))
    assert run_as(ARCHIVE, "backfill", later).status == 0
    assert secure.count(f"{prefix}-jobs-*") == 3
    doctor = run_as(ARCHIVE, "doctor", "--json")
    unknown = {"rights"} if secure.kind == "opensearch" else set()  # it cannot be asked what a user may do
    assert findings(doctor, "error") == []
    assert {each["check"] for each in findings(doctor, "warning")} == {"months", *unknown}  # the jobs are a year apart
    assert {"rights", "clock", "templates", "size"} - unknown <= {each["check"] for each in findings(doctor, "ok")}
    shards = secure.request("GET", f"/_cat/indices/{prefix}-jobs-*?format=json")
    assert [index["pri"] for index in shards] == ["2"] * 3  # `setup` could not see that there is only one node

    promotion = '[records.promote]\nTeam = "keyword"'
    before_setup = run_as(ARCHIVE, "backfill", later, settings=promotion)
    assert (before_setup.status, "a template is outdated" in before_setup.stderr) == (0, True)
    assert run_as(SETUP, "setup", settings=promotion).status == 0
    mappings = secure.request("GET", f"/{prefix}-jobs-*/_mapping").values()
    assert [each["mappings"]["properties"]["Team"]["type"] for each in mappings] == ["keyword"] * 3

    assert run_as(READ, "verify", history, "--json").json()["sources"][0]["checked"] == 3
    assert "alice" in run_as(READ, "job", small_job_id(1)).stdout
    assert run_as(READ, "report", "jobs").status == 0
    assert run_as(READ, "query", "--fields", "Owner", "--format", "csv").stdout.split() == ["Owner", *["alice"] * 3]
    assert run_as(READ, "usage", "--by", "user", "--format", "csv").stdout.splitlines()[1].startswith("alice,3,")
    assert run_as(ARCHIVE, "retention", settings='[retention]\njobs = "300d"').status == 0
    assert small_job_id(2, OLD) not in secure.ids(f"{prefix}-jobs-*")
    assert [each["id"] for each in run_as(READ, "verify", history, "--json").json()["missing"]] == [
        small_job_id(2, OLD)
    ]


@on_both_servers
def test_the_archiving_role_reprocesses_and_erases_and_a_writer_heeds_the_erasure(run_as, secure, prefix, tmp_path):
    history = write_text(tmp_path / "history", small_job(1, Lab="north"), small_job(2, Owner="zoe"))
    assert [run_as(SETUP, "setup").status, run_as(WRITE, "backfill", history).status] == [0, 0]
    assert run_as(ARCHIVE, "erase", "--user", "zoe", "--yes", "--json").json()["counts"]["jobs"] == 1
    by_lab = '[records]\nsite_attributes = ["Lab"]'
    assert run_as(ARCHIVE, "reprocess", "--json", settings=by_lab).json()["changed"] == 1
    promoting, block = '[records.promote]\nLab = "keyword"', f"/{prefix}-jobs-*/_settings"
    secure.request("PUT", block, {"index.blocks.read_only": True})
    unmapped = run_as(ARCHIVE, "reprocess", settings=promoting)
    secure.request("PUT", block, {"index.blocks.read_only": None})
    assert (unmapped.status, "lacks the new fields" in unmapped.stderr) == (1, True)
    assert run_as(ARCHIVE, "reprocess", settings=promoting).status == 0  # this role may add a field
    assert secure.count(f"{prefix}-jobs-*", {"term": {"Lab": "north"}}) == 1
    (tmp_path / "state/state.db").unlink()
    assert run_as(WRITE, "backfill", history, "--json").json()["filtered_by_reason"] == {"erased": 1}
    assert secure.ids(f"{prefix}-jobs-*") == [small_job_id(1)]


@on_both_servers
def test_a_role_can_do_no_more_than_its_work_and_says_so(run_as, secure, prefix, tmp_path):
    history = write_text(tmp_path / "history", small_job(1))
    for heading, *command in (
        (ARCHIVE, "setup"),
        (ARCHIVE, "backfill", history),
        (READ, "backfill", history),
        (WRITE, "retention"),
    ):
        result = run_as(heading, *command)
        assert (result.status, "docs/security.md" in result.stderr) == (1, True), result
    assert secure.indices(f"{prefix}-*") == []
    doctor = run_as(READ, "doctor", "--json")
    # OpenSearch does not say what a user may do. It refused the reader's job as one item, so that job is parked.
    errors = ["rights"] if secure.kind == "elasticsearch" else ["parked"]
    assert (doctor.status, [each["check"] for each in findings(doctor, "error")]) == (1, errors)


@on_both_servers
def test_the_documented_roles_sample_a_pool_feed_kibana_and_leave_no_scroll_open(run_as, secure, pool, prefix):
    def open_scrolls():
        nodes = secure.request("GET", "/_nodes/stats/indices/search")["nodes"].values()
        return sum(node["indices"]["search"]["scroll_current"] for node in nodes)

    before, flags = open_scrolls(), ["--pool", pool.address]
    with KibanaStandIn() as kibana:
        assert run_as(SETUP, "setup", "--kibana-url", kibana.url).status == 0
    for role in (WRITE, ARCHIVE):
        result = run_as(role, "run", "--once", *flags)
        assert (result.status, "Kibana's panels" in result.stderr) == (0, role == WRITE), result.stderr
    assert secure.count(f"{prefix}-now-slots", {"term": {"Level": "pass"}}) == 1
    for words in (["why", "--site", "local", *flags], ["report", "--json"], ["query"], ["usage"]):
        result = run_as(READ, *words)
        assert (result.status, "scroll" in result.stderr) == (0, False), result.stderr
    assert open_scrolls() == before


@on_opensearch
def test_a_role_that_may_not_clear_scrolls_is_told_so(run_as, secure, prefix, tmp_path):
    history = write_text(tmp_path / "history", small_job(1))
    assert [run_as(SETUP, "setup").status, run_as(WRITE, "backfill", history).status] == [0, 0]
    secure.refresh(f"{prefix}-*")
    role = documented_role(READ, prefix, kind="opensearch") | {"cluster_permissions": ["cluster_composite_ops_ro"]}
    result = run_as("leaking", "query", role=role)
    assert (result.status, "indices:data/read/scroll/clear" in result.stderr) == (0, True)
    [error] = findings(run_as("leaking", "doctor", "--json"), "error")
    assert "indices:data/read/scroll/clear" in error["fix"]


@on_both_servers
def test_a_login_that_sees_no_index_gets_no_report_of_zero(run_as, secure, prefix, tmp_path):
    history = write_text(tmp_path / "history", small_job(1))
    assert [run_as(SETUP, "setup").status, run_as(WRITE, "backfill", history).status] == [0, 0]
    role = documented_role(READ, "elsewhere", kind=secure.kind)
    with secure.hiding_forbidden_indices() if secure.kind == "opensearch" else contextlib.nullcontext():
        for words in (["usage"], ["query"], ["report"]):
            result = run_as("stranger", *words, role=role)
            assert (result.status, result.stdout, "docs/security.md" in result.stderr) == (1, "", True)


@on_both_servers
def test_the_read_role_tells_whole_months_from_closed_and_unassigned_ones(run_as, secure, prefix, tmp_path):
    ends = [timegm((2025, month, 15, 0, 0, 0)) for month in (3, 4, 5)]
    history = write_text(tmp_path / "history", *(small_job(number, end) for number, end in enumerate(ends)))
    assert [run_as(SETUP, "setup").status, run_as(ARCHIVE, "backfill", history).status] == [0, 0]
    secure.refresh(f"{prefix}-*")
    secure.unassign(f"{prefix}-jobs-2025.03")
    secure.request("POST", f"/{prefix}-jobs-2025.04/_close")
    results = [run_as(READ, "usage", "--month", f"2025-0{month}", "--json") for month in (3, 4, 5)]
    assert [each.status for each in results] == [1, 3, 0]
    assert f"{prefix}-jobs-2025.03 cannot be read" in results[0].stderr
    assert results[1].json()["closed_indices"] == [f"{prefix}-jobs-2025.04"]
    assert results[2].json()["total"]["jobs"] == 1


def test_a_fingerprint_and_a_cloud_id_lead_to_the_server(secure):
    login = {"username": "admin", "password": secure.admin.password}
    printed = output_of(["openssl", "x509", "-noout", "-fingerprint", "-sha256", "-in", secure.ca_file])
    assert whoami(secure.url, ca_fingerprint=printed, **login) == "admin"
    with tunnel_to(secure.port) as (proxy, asked):
        cloud_id = "lab:" + base64.b64encode(b"cloud.example.org:9243$search$kibana").decode()
        server = {"cloud_id": cloud_id, "ca_fingerprint": printed, "proxy": proxy, **login}
        assert Client(Config.model_validate({"server": server}), 0).describe().startswith("Elasticsearch 8")
    assert set(asked) == {"search.cloud.example.org:9243"}


def test_a_write_only_user_with_a_read_only_token_archives_a_pool(run_as, secure, make_pool, prefix):
    pool = make_pool(1, startd=False, require_token=True)
    pool.schedds[0].append_history(workload.history_text(20))
    flags = ["--pool", pool.address]
    assert run_as(SETUP, "setup").status == 0

    refused = run_as(WRITE, "doctor", "--json", *flags)
    (error,) = findings(refused, "error")
    assert (refused.status, error["check"]) == (1, "authentication")
    assert "condor_token_create" in error["fix"]

    token = pool.token_env()
    accepted = run_as(WRITE, "doctor", "--json", *flags, env=token)
    assert accepted.status == 0
    assert "lacks `read`" in accepted.stdout
    result = run_as(WRITE, "run", "--once", *flags, env=token)
    assert (result.status, secure.ids(f"{prefix}-jobs-*")) == (0, workload.job_ids(20)), result.stderr


@on_both_servers
def test_the_archiving_role_alone_upgrades_what_the_first_release_set_up(run_as, secure, prefix, tmp_path):
    admin = {"USERNAME": "admin", "PASSWORD": secure.admin.password, "CA_FILE": secure.ca_file}
    flags = ["--url", secure.url, "--index-prefix", prefix, "--state-dir", tmp_path / "old"]
    env = {f"CONDOR_ARCHIVER_SERVER_{name}": str(value) for name, value in admin.items()}
    assert run_release("backfill", "-", *flags, stdin=small_job(1, NumShadowStarts=1), env=env).status == 0
    old = f"{prefix}-queue-2020.01.01"
    secure.request("PUT", f"/{old}/_doc/1?refresh=true", {"@timestamp": "2020-01-01T10:00:00Z", "Level": "pass"})
    (jobs := tmp_path / "jobs").mkdir()
    write_text(jobs / "history.2.0", small_job(2).rpartition("***")[0])
    epochs = write_text(tmp_path / "epochs", transfers(1, file_result(), written=NOW - 50))

    for command in (["backfill", epochs], ["run", "--once", "--per-job-dir", jobs]):
        result = run_as(ARCHIVE, *command)
        assert result.status == 0, result.stderr
    assert secure.count(f"{prefix}-jobs-*", {"term": {"UsageClass": "slot"}}) == 2
    assert secure.count(f"{prefix}-transfers-*", {"term": {"GlobalJobId": small_job_id(1)}}) == 1
    assert (secure.count(f"{prefix}-trends-2020.12.31", {"term": {"Kind": "queue"}}), secure.indices(old)) == (2, [])
    for index in secure.request("GET", f"/{prefix}-tr*/_mapping").values():
        assert (index["mappings"]["_meta"]["managed_by"], index["mappings"]["dynamic"]) == ("condor-archiver", "false")
    assert run_as(READ, "usage").status == 0
