import os
import re
import shutil
import time

import pytest

from archiver.config import Config
from archiver.demo.server import chown_to_unprivileged, free_port, make_work_directory
from archiver.doctor.findings import Subject
from archiver.doctor.histories import HistoryFacts, judge_history
from archiver.doctor.pools import check_pools
from archiver.records.document import DocumentKey
from archiver.store.client import Client
from tests.lab import run_cli, wait_until
from tests.lab.kibana import KibanaStandIn
from tests.lab.small_inputs import small_job, write_config, write_text


class Report:
    def __init__(self, config, env=None):
        result = run_cli("doctor", "--json", "--config", config, env=env)
        self.status, self.findings = result.status, result.json()["findings"]
        assert all(each["fix"] for each in self.findings if each["level"] != "ok")

    def one(self, check, subject=""):
        (found,) = [each for each in self.findings if each["check"] == check and subject in each["subject"]]
        return found

    def at(self, level):
        return [(each["check"], each["subject"].split()[0]) for each in self.findings if each["level"] == level]


@pytest.fixture(scope="module")
def small_pool(make_module_pool):
    """The first schedd finished 100 jobs of 1,000 bytes in the last hour, and keeps two rotated files by default."""
    limits = [
        "MAX_HISTORY_LOG = 1000 * 1000",
        "HISTORY_HELPER_MAX_HISTORY = 500",
        "AP2.IMMUTABLE_JOB_ATTRS = GlobalJobId",
    ]
    pool = make_module_pool(2, startd=False, config=limits)
    ads = [small_job(number, int(time.time()) - 36 * (100 - number), Padding="x" * 790) for number in range(100)]
    pool.schedds[0].append_history("".join(ads))
    return pool


def test_a_sound_installation_has_no_fault_and_nothing_is_written(each_server, prefix, tmp_path):
    with KibanaStandIn() as kibana:
        config = write_config(
            tmp_path, url=each_server.url, index_prefix=prefix, per_job_dir=[tmp_path], kibana_url=kibana.url
        )
        before = Report(config)
        assert (before.status, before.at("warning")) == (0, [("templates", "server")])
        assert (each_server.indices(f"{prefix}*"), list(tmp_path.iterdir())) == ([], [config])
        assert run_cli("setup", "--url", each_server.url, "--index-prefix", prefix).status == 0
        after = Report(config)
    assert after.at("warning") + after.at("error") == []
    assert each_server.kind in after.one("reach", "server")["message"].lower()
    assert {("reach", "Kibana"), ("clock", "server"), ("templates", "server"), ("rights", "per-job")} <= set(
        after.at("ok")
    )


def test_each_fault_is_found_and_none_hides_another(tmp_path):
    dead = f"127.0.0.1:{free_port()}"
    tables = '[hooks]\nfunctions = ["no_such_module:hook"]\n[records.promote]\nOwner = "long"'
    places = {
        "url": f"http://{dead}",
        "kibana_url": f"http://{dead}",
        "pool": [dead],
        "per_job_dir": [tmp_path / "none"],
    }
    config = write_config(tmp_path, tables, state_dir=write_text(tmp_path / "file", "") / "state", **places)
    report = Report(config)
    assert report.status == 1
    subjects = ["configuration", "hook", "state", "per-job", "server", "Kibana", "collector"]
    assert [subject for _, subject in report.at("error")] == subjects
    shown = run_cli("doctor", "--config", config).stdout
    assert (shown.count("Fix: "), "Errors: 7." in shown) == (7, True)


def test_server_faults(server, proxy, prefix, tmp_path):
    server.request("PUT", f"/{prefix}-jobs-2026.01", {"settings": {"index.blocks.write": True}})
    proxy.answer(200, {"nodes": {"a": {"timestamp": (time.time() + 7200) * 1000}}}, match="/stats")
    proxy.answer(200, {"status": "red"}, match="/_cluster/health")
    report = Report(write_config(tmp_path, url=[f"http://127.0.0.1:{free_port()}", proxy.url], index_prefix=prefix))
    unmarked, blocked, _clock = [each["message"] for each in report.findings if each["level"] == "error"]
    assert "made without our template" in unmarked
    assert "index.blocks.write" in blocked
    assert report.one("clock")["message"] == "its clock is 2 h ahead of this machine's"
    assert {("reach", "server"), ("health", "server")} <= set(report.at("warning"))


@pytest.mark.parametrize(("version", "level"), [("7.17.9", "error"), ("1.3.0", "error"), ("9.1.0", "ok")])
def test_a_server_that_is_too_old_is_an_error(proxy, prefix, tmp_path, version, level):
    proxy.answer(200, {"nodes": {"a": {"version": version}}}, match="nodes.*.version")
    assert Report(write_config(tmp_path, url=proxy.url, index_prefix=prefix)).one("version")["level"] == level


def test_shard_headroom_is_reckoned_at_the_configured_retention(each_server, prefix, tmp_path):
    settings = {"url": each_server.url, "index_prefix": prefix}
    assert run_cli("setup", "--config", write_config(tmp_path, **settings)).status == 0
    for kind in ("queue", "events", "trends"):
        each_server.request("PUT", f"/{DocumentKey(kind, '', int(time.time())).index_name(prefix)}")
    used = len(each_server.request("GET", "/_cat/shards?format=json"))
    for days, weeks, level in ((30, 5, "ok"), (3148, 450, "warning")):
        found = Report(write_config(tmp_path, f'[retention]\nsnapshots = "{days}d"', **settings)).one("shards")
        later = used + 121 + 10 + 2 * weeks  # ten years of jobs and trends, and what events and queue lack
        message = f"the cluster has {used} of at most 1,000 shards, and up to {later:,} within ten years"
        assert (found["level"], found["message"]) == (level, message)


def test_growth_is_projected_from_the_archives_own_rate(each_server, prefix, tmp_path):
    config, last = write_config(tmp_path, url=each_server.url, index_prefix=prefix, state_dir=tmp_path), 1_750_000_000
    # Over two weeks, the first schedd has 60 jobs a day. The second has had 100 a day for 4 days, and one stray job.
    swept = [*range(last, last - 28 * 86400, -8640), *[last - 6 * 86400] * 700]
    young = [*range(last, last - 4 * 86400, -864), last - 10 * 86400]
    ends = [("swept", end) for end in swept] + [("young", end) for end in young]
    jobs = "".join(small_job(n, end, GlobalJobId=f"{name}#{n}.0#{end - 100}") for n, (name, end) in enumerate(ends))
    in_june = sum(end >= 1_748_736_000 for _, end in ends)
    assert run_cli("backfill", "-", "--config", config, stdin=jobs).status == 0
    message = Report(config).one("size")["message"]
    rate = re.match(r"at (\d+) jobs a day and with no attempts or transfers, the archive grows by 0\.", message)[1]
    assert int(rate) == pytest.approx(160, abs=3)
    client, index = Client(Config(url=[each_server.url], index_prefix=prefix)), f"{prefix}-jobs-2025.06"

    def agrees():  # the server may still be merging
        stats = each_server.request("GET", f"/{index}/_stats")["_all"]["total"]
        return client.storage().indices[index] == (in_june, stats["store"]["size_in_bytes"])

    wait_until(agrees, 20, what="the index's size")


def test_directories_are_checked_as_the_services_user(server, tmp_path):
    home = make_work_directory("doctor")  # under root it belongs to `nobody`
    try:
        chown_to_unprivileged(home)
        (jobs := home / "jobs").mkdir(0o555)
        settings = {"url": server.url, "state_dir": home, "per_job_dir": [jobs]}
        refused = Report(write_config(tmp_path, **settings)).one("rights", "per-job")
        assert (refused["level"], "cannot delete" in refused["message"]) == ("error", True)
        assert "Do not change its owner or mode" in refused["fix"]
        assert Report(write_config(tmp_path, '[per_job]\nafter = "leave"', **settings)).status == 0
        assert (jobs.stat().st_mode & 0o777, jobs.stat().st_uid) == (0o555, os.getuid())
    finally:
        shutil.rmtree(home)


def test_a_schedds_history_span_and_scan_limit(small_pool, server, tmp_path):
    config = write_config(tmp_path, url=server.url, pool=[small_pool.address])
    report = Report(config, {"PATH": ""})
    span, limit = report.one("history_span", "ap1"), report.one("scan_limit", "ap1")
    hours, rate = map(
        int, re.fullmatch(r"its history lasts about (\d+) hours at (\d+) jobs an hour", span["message"]).groups()
    )
    assert (hours, rate) == (pytest.approx(20, rel=0.1), pytest.approx(100, rel=0.1))
    assert (report.status, span["level"], limit["level"]) == (0, "warning", "warning")
    assert [report.one("job_ids", name)["level"] for name in ("ap1", "ap2")] == ["warning", "ok"]
    assert "at most 500 records" in limit["message"]
    assert report.one("history_span", "ap2")["level"] == report.one("clock", "collector")["level"] == "ok"
    assert Report(config, small_pool.tools_env).one("scan_limit", "ap1")["level"] == "ok"


def test_a_hung_schedd_a_dead_spare_and_a_wrong_name_are_findings(small_pool, server, tmp_path):
    pools = [f"127.0.0.1:{free_port()},{small_pool.address}"]
    config = write_config(tmp_path, "[history]\ntimeout = 4", url=server.url, pool=pools, schedd=["ap*", "typo"])
    small_pool.schedds[1].stop()
    try:
        report = Report(config)
    finally:
        small_pool.schedds[1].cont()
    assert (report.status, report.at("error")) == (1, [("schedds", "configuration"), ("reach", "schedd")])
    assert "no answer for 4 s" in report.one("reach", "ap2")["message"]
    assert report.one("reach", "ap1")["level"] == "ok"
    assert ("reach", "collector") in report.at("warning")


def test_a_clock_that_differs_from_the_collectors_is_found(small_pool, monkeypatch):
    real = time.time
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    monkeypatch.setattr(time, "time", lambda: real() + 300)
    config = Config.model_validate({"pool": small_pool.address, "history": {"enabled": False}})
    assert [each.level for each in check_pools(config) if each.check == "clock"] == ["warning"]


@pytest.mark.parametrize(
    ("history", "levels"),
    [
        (HistoryFacts(1, 1000, 10**8, 2, False, 2 * 10**9), ["ok", "ok"]),
        (HistoryFacts(1, 1000, 10**8, 2, False, 10_000), ["ok", "warning"]),
        (HistoryFacts(1000, 1000, 10**7, 2, False, 50_000), ["error", "ok"]),
        (HistoryFacts(1, 1000, None, None, False, None), ["warning", "warning"]),
    ],
)
def test_how_history_is_judged(history, levels):
    assert [each.level for each in judge_history(Subject("a"), history, 60, has_tool=False)] == levels
