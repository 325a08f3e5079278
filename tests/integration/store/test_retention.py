"""Retention and upgrades, on both servers."""

import time

import pytest

from archiver.config import Config
from archiver.core.errors import StoreError, UsageError
from archiver.demo.server import free_port
from archiver.records.document import DocumentKey
from archiver.store.client import Client
from archiver.store.templates import TEMPLATE_VERSION, build_template, install_templates
from tests.ads import record
from tests.lab import FaultProxy, Server, run_cli, wait_until
from tests.lab.small_inputs import DAY, NOW, small_job, small_job_id, write_config, write_text
from tests.lab.support import CHECKOUT, time_clear_of

OLD = NOW - 400 * DAY


def named(prefix, kind, at):
    return f"{prefix}-{kind}-" + time.strftime("%Y.%m" if kind == "jobs" else "%Y.%m.%d", time.gmtime(at))


def config_of(server, prefix):
    return Config.model_validate({"url": server.url, "index_prefix": prefix})


def install(config, **options):
    return install_templates(Client(config), config, **options)


def mappings(server, index):
    return server.request("GET", f"/{index}/_mapping")[index]["mappings"]


def template(server, name):
    return server.request("GET", f"/_index_template/{name}")["index_templates"][0]["index_template"]


def test_retention_deletes_only_our_expired_indices_and_they_stay_gone(each_server, prefix, tmp_path):
    now = time_clear_of(DAY, 120)  # at midnight, the oldest day that is kept expires
    old = now - 400 * DAY
    server, settings = each_server, {"url": each_server.url, "index_prefix": prefix}
    server.request("PUT", f"/{prefix}-jobs-2001.01")  # before the template, so it is not ours
    config = write_config(tmp_path, **settings)
    history = write_text(tmp_path / "history", small_job(1), small_job(2, old), small_job(3, now - 299 * DAY))
    assert run_cli("backfill", history, "--config", config).status == 0
    old_slots, old_jobs = named(prefix, "slots", now - 32 * DAY), named(prefix, "jobs", old)
    for index in (old_slots, named(prefix, "slots", now - 30 * DAY), f"{old_jobs}-restored", f"{prefix}-jobs-undated"):
        server.request("PUT", f"/{index}")
    everything = server.indices(f"{prefix}*")
    assert run_cli("setup", "--config", config).status == 0

    by_default = run_cli("retention", "--dry-run", "--json", "--config", config).json()
    assert (by_default["expired"], by_default["keep_seconds"]["jobs"]) == ([{"index": old_slots, "documents": 0}], None)
    write_config(tmp_path, '[retention]\njobs = "300d"', **settings)
    assert old_jobs in run_cli("retention", "--dry-run", "--config", config).stdout
    assert server.indices(f"{prefix}*") == everything

    deleted = run_cli("retention", "--json", "--config", config).json()["expired"]
    # The ledger's index holds a year, and the 300 days may not have passed since that year's end.
    old_year, kept_year = (time.gmtime(moment).tm_year for moment in (old, now - 300 * DAY))
    old_usage = [f"{prefix}-usage-{old_year}.12.31"] if old_year < kept_year else []
    assert [(each["index"], each["documents"]) for each in deleted] == [
        (old_jobs, 1),
        (old_slots, 0),
        *((index, 1) for index in old_usage),
    ]
    assert server.count(f"{prefix}-usage-*") == 2
    replay = run_cli("backfill", history, "--json", "--config", config).json()
    assert (replay["already_there"], replay["filtered_by_reason"]) == (2, {"expired": 1})
    verified = run_cli("verify", history, "--repair", "--json", "--config", config)
    assert (verified.status, verified.json()["missing"]) == (0, [])
    assert set(everything) - set(server.indices(f"{prefix}*")) == {old_jobs, old_slots, *old_usage}


def test_the_daemon_applies_retention(server, prefix, tmp_path, start_cli):
    install(config_of(server, prefix))
    for at in (NOW, OLD):
        server.request("PUT", f"/{named(prefix, 'queue', at)}")
    start_cli("run", "--config", write_config(tmp_path, url=server.url, index_prefix=prefix, per_job_dir=[tmp_path]))
    wait_until(lambda: server.indices(f"{prefix}-queue-*") == [named(prefix, "queue", NOW)], what="the old day to go")


def test_an_older_template_and_its_indices_are_updated(each_server, prefix):
    server, config = each_server, config_of(each_server, prefix)
    older = build_template("jobs", config) | {"composed_of": []}
    older["version"] = older["template"]["mappings"]["_meta"]["version"] = TEMPLATE_VERSION - 1
    fields = older["template"]["mappings"]["properties"]
    del fields["CpuEff"]
    fields |= {"Site": {"type": "long"}, "archived": {"properties": {"at": fields["archived"]["properties"]["at"]}}}
    server.request("PUT", f"/_index_template/{prefix}-jobs", older)
    server.request("PUT", f"/{(index := named(prefix, 'jobs', NOW))}")

    assert install(config)["jobs"] == "updated"
    assert (
        template(server, f"{prefix}-jobs")["version"] == mappings(server, index)["_meta"]["version"] == TEMPLATE_VERSION
    )
    fields = mappings(server, index)["properties"]
    assert (fields["CpuEff"]["type"], fields["Site"]["type"]) == ("double", "long")
    assert "source" in fields["archived"]["properties"]
    assert set(install(config).values()) == {"current"}


def test_a_newer_template_and_its_indices_are_left_alone(each_server, prefix):
    server, config = each_server, config_of(each_server, prefix)
    meta = {"managed_by": "condor-archiver", "version": TEMPLATE_VERSION + 1}
    newer = build_template("jobs", config) | {
        "version": meta["version"],
        "composed_of": [],
        "template": {"mappings": {"_meta": meta}},
    }
    server.request("PUT", f"/_index_template/{prefix}-jobs", newer)
    server.request("PUT", f"/{(index := named(prefix, 'jobs', NOW))}")
    before = template(server, f"{prefix}-jobs")
    assert install(config, replace=True)["jobs"] == "newer, left alone"
    assert template(server, f"{prefix}-jobs") == before

    server.request("DELETE", f"/_index_template/{prefix}-jobs")
    assert install(config)["jobs"] == "installed"
    assert mappings(server, index) == {"_meta": meta}


def test_another_programs_template_is_not_replaced(server, prefix):
    server.request("PUT", f"/_index_template/{prefix}-slots", {"index_patterns": [f"{prefix}-slots-*"]})
    with pytest.raises(UsageError, match=f"{prefix}-slots is another program's"):
        install(config_of(server, prefix), replace=True)
    assert len(server.request("GET", f"/_index_template/{prefix}-*")["index_templates"]) == 1


def test_setup_brings_more_custom_fields_and_promotions_to_an_existing_index(each_server, prefix, tmp_path):
    def archive(number, tables):
        config = write_config(tmp_path, tables, url=each_server.url, index_prefix=prefix)
        history = write_text(tmp_path / f"history{number}", small_job(number, Team="red", A=1, B=2, C=3))
        assert [run_cli(*command, "--config", config).status for command in (["setup"], ["backfill", history])] == [
            0,
            0,
        ]

    def found_by(field, value):
        return each_server.ids(f"{prefix}-jobs-*", {"term": {field: value}})

    archive(1, "[server]\ncustom_fields = 0")
    archive(2, '[server]\ncustom_fields = 10\n[records.promote]\nTeam = "keyword"')
    assert found_by("custom.pairs", "c=3") == [small_job_id(1)]
    assert found_by("custom.num.c", 3) == found_by("Team", "red") == [small_job_id(2)]


def clock_ahead(directory, seconds):
    """An environment in which Python's clock is wrong, and the server's is not."""
    (directory / "clock").mkdir()
    code = f"import time\nreal = time.time\ntime.time = lambda: real() + {seconds}\n"
    write_text(directory / "clock/sitecustomize.py", code)
    return {"PYTHONPATH": f"{CHECKOUT}:{directory / 'clock'}"}


def test_a_fast_clock_deletes_and_skips_nothing(each_server, prefix, tmp_path):
    (jobs := tmp_path / "jobs").mkdir()
    settings = {"url": each_server.url, "index_prefix": prefix, "per_job_dir": [jobs]}
    config = write_config(tmp_path, '[retention]\njobs = "1y"', **settings)
    assert run_cli("backfill", "-", "--config", config, stdin=small_job(0)).status == 0
    for number in range(1, 21):
        write_text(jobs / f"history.{number}.0", small_job(number).rpartition("***")[0])
    env = clock_ahead(tmp_path, 730 * DAY)
    for command in (["run", "--once"], ["retention"]):
        result = run_cli(*command, "--config", config, env=env)
        assert (result.status, "730 d ahead of the server's" in result.stderr) == (1, True), result
    assert each_server.ids(f"{prefix}-jobs-*") == sorted(map(small_job_id, range(21)))
    assert "archive:retention failed" in run_cli("status", "--config", config).stdout
    assert run_cli("run", "--once", "--config", config).status == 0
    assert "archive:retention" not in run_cli("status", "--config", config).stdout


def test_a_slow_clock_dates_no_job_wrongly(archive, tmp_path):
    now = int(time.time())
    job = record(1, submitted=now - 100 * DAY, end=now)
    result = archive.run("backfill", "-", stdin=job, env=clock_ahead(tmp_path, -40 * DAY), expect=1)
    assert ("40 d behind the server's" in result.stderr, archive.ids()) == (True, [])
    archive.run("backfill", "-", stdin=job)
    assert [found["RecordTime"] for found in archive.documents().values()] == [now]


def test_a_user_who_may_only_read_learns_the_servers_time(each_server, prefix):
    install(config_of(each_server, prefix))
    with FaultProxy(each_server.url) as proxy:
        proxy.answer(403, match="/_nodes")
        assert Client(config_of(proxy, prefix)).server_time() is None
        each_server.request("PUT", f"/{named(prefix, 'jobs', NOW)}")
        before = time.time()
        assert before - 1 < Client(config_of(proxy, prefix)).server_time() < time.time() + 1


def test_an_index_that_cannot_be_deleted_keeps_no_other(server, prefix, tmp_path):
    install(config_of(server, prefix))
    stuck, other = (named(prefix, "queue", OLD + day * DAY) for day in (0, 1))
    server.request("PUT", f"/{other}")
    server.request("PUT", f"/{stuck}", {"settings": {"index.blocks.read_only": True}})
    result = run_cli("retention", "--config", write_config(tmp_path, url=server.url, index_prefix=prefix))
    server.request("PUT", f"/{stuck}/_settings", {"index.blocks.read_only": None})
    assert (result.status, stuck in result.stderr, server.indices(f"{prefix}-queue-*")) == (1, True, [stuck])


def test_a_sites_custom_templates_win_and_survive_setup(each_server, prefix):
    server, config = each_server, config_of(each_server, prefix)
    install(config)
    everywhere = {"auto_expand_replicas": "false", "number_of_replicas": "2", "refresh_interval": "30s"}
    for name, settings in ((f"{prefix}@custom", everywhere), (f"{prefix}-jobs@custom", {"number_of_shards": "3"})):
        server.request("PUT", f"/_component_template/{name}", {"template": {"settings": settings}})
    install(config, replace=True)
    for kind, shards in (("jobs", "3"), ("queue", "1")):
        server.request("PUT", f"/{(index := named(prefix, kind, NOW))}")
        settings = server.request("GET", f"/{index}/_settings")[index]["settings"]["index"]
        assert settings.items() >= (everywhere | {"number_of_shards": shards, "codec": "best_compression"}).items()


@pytest.mark.parametrize(("nodes", "shards"), [(1, "1"), (3, "2")])
def test_jobs_get_two_shards_on_several_nodes_unless_the_site_says_otherwise(each_server, prefix, nodes, shards):
    def shards_of(kind, at):
        each_server.request("PUT", f"/{(index := DocumentKey(kind, '', at).index_name(prefix))}")
        return each_server.request("GET", f"/{index}/_settings")[index]["settings"]["index"]["number_of_shards"]

    with FaultProxy(each_server.url) as proxy:
        if nodes > 1:
            proxy.answer(200, {"number_of_data_nodes": nodes}, match="/_cluster/health")
        install(config_of(proxy, prefix))
    assert [shards_of(kind, OLD) for kind in ("jobs", "attempts", "usage")] == [shards, shards, "1"]
    each_server.request(
        "PUT", f"/_component_template/{prefix}@custom", {"template": {"settings": {"number_of_shards": 3}}}
    )
    assert shards_of("jobs", NOW) == "3"


def test_serverless_is_named_as_the_cause(proxy, prefix):
    reason = "Settings [index.number_of_shards] are not available when running in serverless mode"
    proxy.answer(400, {"error": {"type": "illegal_argument_exception", "reason": reason}}, match="PUT /")
    with pytest.raises(StoreError, match="Serverless is not supported"):
        install(config_of(proxy, prefix))


@pytest.mark.parametrize("fault", ["another program's", "Check the credentials"])
def test_a_daemon_that_cannot_install_templates_shows_it(proxied, proxy, start_cli, tmp_path, fault):
    server, name = proxied.server, f"/_index_template/{proxied.prefix}-slots"
    if fault == "another program's":
        server.request("PUT", name, {"index_patterns": [f"{proxied.prefix}-slots-*"]})
    else:
        proxy.answer(401, match="/")
    port = free_port()
    start_cli("run", "--per-job-dir", tmp_path, "--metrics-port", port, *proxied.flags)
    wait_until(lambda: fault in proxied.run("status").stdout)
    metrics = Server(f"http://127.0.0.1:{port}", "metrics").request("GET", "/metrics")
    assert 'condor_archiver_source_failing{source="archive:templates"} 1.0' in metrics
    proxy.clear()
    if fault == "another program's":
        findings = proxied.run("doctor", "--json", expect=1).json()["findings"]
        assert [each["subject"] for each in findings if each["check"] == "failing"] == ["source archive:templates"]
    else:
        wait_until(lambda: "archive:templates" not in proxied.run("status").stdout)
