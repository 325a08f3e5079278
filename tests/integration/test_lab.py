"""The laboratory does what other tests rely on it to do."""

import gzip
import http.client
import json
import os
import sys

import classad2
import psutil
import pytest

from benchmarks import workload
from benchmarks.sink import Sink
from tests.lab import Background, FaultProxy, LabError, Pool, RefusedError, Server, run_old_adstash, wait_until
from tests.lab.condor import DEFAULT_VERSION, condor_version
from tests.lab.servers import basic_authorization, connect
from tests.lab.site import wait_for_listener
from tests.lab.support import output_of

READ_HISTORY = """
import json, sys, htcondor2
ad = htcondor2.Collector(sys.argv[1]).locate(htcondor2.DaemonType.Schedd, sys.argv[2])
read = getattr(htcondor2.Schedd(ad), sys.argv[3])
print(json.dumps([job["GlobalJobId"] for job in read(sys.argv[4], ["GlobalJobId"])]))
"""


def read_remotely(pool, schedd, constraint, env=None, method="history"):
    command = [sys.executable, "-c", READ_HISTORY, pool.address, schedd.name, method, constraint]
    with Background(command, env=env or pool.client_env) as client:
        return client.wait()


def read_with_tool(pool, schedd, constraint, env=None):
    command = ["condor_history", "-pool", pool.address, "-name", schedd.name, "-constraint", constraint]
    with Background([*command, "-af", "GlobalJobId"], env=pool.tools_env | (env or {})) as tool:
        return tool.wait()


def bulk_lines(index, *ids):
    return [line for each in ids for line in ({"index": {"_index": index, "_id": each}}, {"name": each})]


def test_jobs_and_a_dag_run_and_are_recorded_everywhere(pool):
    first, second = pool.schedds
    script = pool.write("exit-3.sh", "#!/bin/sh\nexit 3\n", 0o755)
    pool.write("node.sub", "executable = /bin/true\nqueue\n")
    dag = pool.submit_dag(second, "JOB A node.sub\nJOB B node.sub\nPARENT A CHILD B")
    sleeper = pool.submit(first, "executable = /bin/sleep\narguments = 1")
    failing = pool.submit(second, f"executable = {script}")

    for schedd, cluster, exit_code in [(first, sleeper, 0), (second, failing, 3)]:
        (ad,) = pool.wait_for(schedd, cluster)
        job_id, only_this = ad["GlobalJobId"], f"ClusterId == {cluster}"
        assert (ad["ExitCode"], job_id.partition("#")[0]) == (exit_code, schedd.name)
        assert job_id in (schedd.per_job_dir / f"history.{cluster}.0").read_text()
        assert job_id in schedd.epoch_file.read_text()
        assert f"({cluster}.0)" in schedd.shadow_log.read_text()
        assert read_remotely(pool, schedd, only_this).json() == [job_id]
        assert read_remotely(pool, schedd, only_this, method="jobEpochHistory").json() == [job_id]
        assert read_with_tool(pool, schedd, only_this).stdout.split() == [job_id]
        wait_until(lambda job_id=job_id: job_id in pool.startd_history_file.read_text())

    assert pool.wait_for(second, dag)[0]["ExitCode"] == 0
    assert [ad["DAGNodeName"] for ad in second.history(f"DAGManJobId == {dag}")] == ["B", "A"]


def test_pool_runs_the_version_that_was_asked_for(pool):
    reported = pool.run("condor_status", "-schedd", "-af", "CondorVersion").split()[1]
    assert reported == ".".join(map(str, condor_version()))
    asked_for = os.environ.get("TEST_CONDOR") or DEFAULT_VERSION
    if not reported.startswith(f"{asked_for}."):
        pytest.skip(f"The pools run HTCondor {reported}, not {asked_for}")


def test_pool_listens_on_loopback_only(pool):
    daemons = [pool.master, *pool.master.children()]
    assert {link.laddr.ip for daemon in daemons for link in daemon.net_connections("inet")} == {"127.0.0.1"}


def test_advertised_ad_reaches_the_collector(pool):
    pool.advertise('MyType = "LabProbe"\nName = "probe"\nColour = "green"')
    query = ["condor_status", "-any", "-constraint", 'MyType == "LabProbe"', "-af", "Colour"]
    assert wait_until(lambda: pool.run(*query)).split() == ["green"]


def test_schedd_of_a_token_pool_survives_abuse_and_serves_only_token_holders(make_pool):
    pool = make_pool(1, startd=False, require_token=True)
    (schedd,) = pool.schedds
    schedd.append_history(workload.history_text(5))
    newest_first, token = workload.job_ids(5)[::-1], pool.token_env()

    assert read_remotely(pool, schedd, "true").status != 0
    assert read_with_tool(pool, schedd, "true").status != 0
    assert read_with_tool(pool, schedd, "true", token).stdout.split() == newest_first

    schedd.stop()
    wait_until(lambda: schedd.process.status() == psutil.STATUS_STOPPED)
    schedd.cont()
    before = schedd.pid
    schedd.kill()
    schedd.wait_up()
    assert schedd.pid != before
    assert read_remotely(pool, schedd, "true", token).json() == newest_first

    pool.reconfigure(["HISTORY_HELPER_MAX_HISTORY = 2"])
    assert read_remotely(pool, schedd, "true", token).json() == newest_first[:2]

    daemons = pool.master.children()
    pool.stop()
    assert not [each for each in daemons if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def test_adstash_reads_a_file_and_a_schedd(make_pool, opensearch, prefix):
    pool = make_pool(1, startd=False)
    (schedd,) = pool.schedds
    schedd.append_history(workload.history_text(30))
    for name, source in {"file": {"history_file": schedd.history_file}, "remote": {"pool": pool}}.items():
        result = run_old_adstash(opensearch.url, f"{prefix}-{name}", **source)
        stored = opensearch.documents(f"{prefix}-{name}").values()
        assert sorted(each["GlobalJobId"] for each in stored) == workload.job_ids(30), result


def test_server_helpers_read_and_delete_only_their_prefix(each_server, prefix):
    each_server.request("POST", "/_bulk", bulk_lines(f"{prefix}-a-1", "x", "y") + bulk_lines(f"{prefix}-b", "x"))
    each_server.request("PUT", f"/_index_template/{prefix}-a", {"index_patterns": [f"{prefix}-a-*"]})
    assert each_server.documents(f"{prefix}-a*") == {"x": {"name": "x"}, "y": {"name": "y"}}
    assert each_server.ids(f"{prefix}*") == ["x", "x", "y"]
    with pytest.raises(AssertionError, match="doubled"):
        each_server.documents(f"{prefix}*")

    each_server.delete_prefix(f"{prefix}-a")
    assert each_server.indices(f"{prefix}*") == [f"{prefix}-b"]
    assert each_server.count(f"{prefix}-a*") == 0
    assert each_server.exchange("GET", f"/_index_template/{prefix}-a")[0] == 404


def test_secure_server_enforces_roles_tokens_and_certificates(secure_elasticsearch, prefix):
    server = secure_elasticsearch
    role = {"indices": [{"names": [f"{prefix}-*"], "privileges": ["index", "auto_configure"]}]}
    writer = basic_authorization(*server.add_user(f"{prefix}-writer", role))
    assert server.exchange("PUT", f"/{prefix}-a/_doc/1", {}, writer)[0] == 201
    assert server.exchange("GET", f"/{prefix}-a/_doc/1", None, writer)[0] == 403
    assert server.exchange("GET", f"/{prefix}-a/_doc/1", None, {})[0] == 401

    bearer = {"Authorization": f"Bearer {server.service_token()}"}
    assert server.exchange("GET", "/_security/_authenticate", None, bearer)[1]["username"] == "elastic/fleet-server"

    client = Server(server.url, server.kind)
    client.tls = server.tls_context(server.client_certificate(f"{prefix}-host", role))
    assert client.exchange("PUT", f"/{prefix}-a/_doc/2", {})[0] == 201
    assert server.ids(f"{prefix}-a") == ["1", "2"]


def test_proxy_injects_faults_and_stores_only_what_it_lets_through(proxy, server, prefix):
    client = Server(proxy.url, server.kind)

    def send(*ids):
        return client.exchange("POST", "/_bulk", bulk_lines(prefix, *ids))

    proxy.answer(429, times=2, skip=1)
    assert [send(name)[0] for name in "abcd"] == [200, 429, 429, 200]
    for name, after_forwarding in [("e", False), ("f", True)]:
        proxy.reset(after_forwarding, times=1)
        with pytest.raises(ConnectionResetError):
            send(name)
    proxy.garbage(b"<html>", times=1)
    with pytest.raises(json.JSONDecodeError):
        send("g")
    proxy.limit_body(250)
    assert send(*"hijkl")[0] == 413
    proxy.fail_items(400, "document_parsing_exception", where={"n"})
    assert [item["index"]["status"] for item in send(*"mno")[1]["items"]] == [201, 400, 201]

    proxy.hang()
    connection = connect(proxy.url, timeout=0.3)
    connection.request("POST", "/_bulk")
    with pytest.raises(TimeoutError):
        connection.getresponse()
    connection.close()
    proxy.clear()
    assert send("n")[1]["errors"] is False
    assert server.ids(prefix) == list("adfmno")


def test_proxy_takes_a_path_prefix_absolute_addresses_and_gzip(server, prefix):
    body = gzip.compress("".join(json.dumps(line) + "\n" for line in bulk_lines(prefix, "a")).encode())
    with FaultProxy(server.url, "/search") as proxy:
        assert Server(proxy.origin, server.kind).exchange("GET", "/_cluster/health")[0] == 404
        connection = http.client.HTTPConnection(proxy.origin.removeprefix("http://"))
        headers = {"Content-Encoding": "gzip", "Content-Type": "application/x-ndjson"}
        connection.request("POST", f"{proxy.url}/_bulk", body, headers)
        assert connection.getresponse().status == 200
        connection.close()
    (request,) = proxy.bulk_requests
    assert (request.path, request.headers["content-encoding"]) == ("/_bulk", "gzip")
    assert server.ids(prefix) == [item.id for item in request.items] == ["a"]


def test_sink_counts_distinct_ids_and_forwards_the_rest(server, prefix):
    with Sink(server.url) as sink:
        client = Server(sink.url, server.kind)
        assert len(client.request("POST", "/_bulk", bulk_lines(prefix, *"aba"))["items"]) == 3
        client.request("PUT", f"/{prefix}")
        assert (sink.count(), sink.counts()["documents"], server.count(prefix)) == (2, 3, 0)
        assert server.indices(f"{prefix}*") == [prefix]


def test_workload_is_repeatable_and_htcondor_reads_it():
    jobs = list(workload.jobs(300))
    assert list(workload.jobs(100, first=200)) == jobs[200:]
    assert workload.job_ids(300) == [job.id for job in jobs] != workload.job_ids(300, seed=2)
    assert {job.removed for job in jobs} == {True, False}
    for job in jobs:
        ad = classad2.parseOne(job.text)
        assert 225 <= len(ad) == job.text.count("\n") <= 240
        assert (ad["GlobalJobId"], ad["EnteredCurrentStatus"]) == (job.id, job.end)
        assert ("CompletionDate" not in ad) == job.removed


def test_only_an_unavailable_server_is_the_laboratorys_fault(server, proxy, prefix):
    with pytest.raises(RefusedError, match="404"):
        server.request("GET", f"/{prefix}/_search")
    with pytest.raises(RefusedError, match="400"):
        server.request("POST", "/_search", {"no_such_option": 1})
    for status, error in [(500, RefusedError), (429, LabError), (503, LabError)]:
        proxy.answer(status, times=1)
        with pytest.raises(error, match=str(status)):
            Server(proxy.url, server.kind).request("POST", "/_bulk", bulk_lines(prefix, "a"))


def test_only_a_crash_or_a_daemon_that_is_down_is_the_pools_fault(pool, make_pool):
    with pytest.raises(RefusedError, match="no-such-program"):
        pool.submit("ap1", "executable = no-such-program")
    with pytest.raises(RefusedError, match="The pool did not start"):
        make_pool(1, config=["use NO_SUCH : Template"])
    with pytest.raises(LabError):
        pool.run("sh", "-c", "kill -KILL $$")
    never_started = Pool(1)
    try:
        for tool in (["condor_status"], ["condor_q"], ["condor_submit", "executable=/bin/true", "-queue", "1"]):
            with pytest.raises(LabError):
                never_started.schedd("ap1").run(*tool)
    finally:
        never_started.close()


def test_a_program_of_ours_that_fails_is_not_the_laboratorys_fault(tmp_path):
    command = [sys.executable, "-c", "raise SystemExit(2)"]
    with pytest.raises(RefusedError, match="exited 2"):
        output_of(command)
    with Background(command) as program, pytest.raises(AssertionError, match="ended"):
        wait_for_listener(program, tmp_path / "socket")
