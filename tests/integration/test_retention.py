"""Retention and upgrades, on both servers."""

import time

import pytest

from archiver.config import Config
from archiver.errors import UsageError
from archiver.store.connection import Connection
from archiver.store.templates import TEMPLATE_VERSION, build_template, install_templates
from tests.lab import run_cli, wait_until
from tests.lab.small_inputs import DAY, NOW, small_job, small_job_id, write_config, write_text

OLD = NOW - 400 * DAY


def named(prefix, kind, at):
    return f"{prefix}-{kind}-" + time.strftime("%Y.%m" if kind == "jobs" else "%Y.%m.%d", time.gmtime(at))


def connect(server, prefix):
    return Connection(Config.model_validate({"url": server.url, "index_prefix": prefix}))


def mappings(server, index):
    return server.request("GET", f"/{index}/_mapping")[index]["mappings"]


def template(server, name):
    return server.request("GET", f"/_index_template/{name}")["index_templates"][0]["index_template"]


def test_retention_deletes_only_our_expired_indices_and_they_stay_gone(each_server, prefix, tmp_path):
    server, settings = each_server, {"url": each_server.url, "index_prefix": prefix}
    server.request("PUT", f"/{prefix}-jobs-2001.01")  # before the template, so it is not ours
    config = write_config(tmp_path, **settings)
    history = write_text(tmp_path / "history", small_job(1), small_job(2, OLD), small_job(3, NOW - 299 * DAY))
    assert run_cli("backfill", history, "--config", config).status == 0
    old_slots, old_jobs = named(prefix, "slots", NOW - 32 * DAY), named(prefix, "jobs", OLD)
    for index in (old_slots, named(prefix, "slots", NOW - 30 * DAY), f"{old_jobs}-restored", f"{prefix}-jobs-undated"):
        server.request("PUT", f"/{index}")
    everything = server.indices(f"{prefix}*")
    assert run_cli("setup", "--config", config).status == 0

    by_default = run_cli("retention", "--dry-run", "--json", "--config", config).json()
    assert (by_default["expired"], by_default["keep_seconds"]["jobs"]) == ([{"index": old_slots, "documents": 0}], None)
    write_config(tmp_path, '[retention]\njobs = "300d"', **settings)
    assert old_jobs in run_cli("retention", "--dry-run", "--config", config).stdout
    assert server.indices(f"{prefix}*") == everything

    deleted = run_cli("retention", "--json", "--config", config).json()["expired"]
    assert deleted == [{"index": old_jobs, "documents": 1}, {"index": old_slots, "documents": 0}]
    replay = run_cli("backfill", history, "--json", "--config", config).json()
    assert (replay["already_there"], replay["filtered_by_reason"]) == (2, {"expired": 1})
    verified = run_cli("verify", history, "--repair", "--json", "--config", config)
    assert (verified.status, verified.json()["missing"]) == (0, [])
    assert set(everything) - set(server.indices(f"{prefix}*")) == {old_jobs, old_slots}


def test_the_daemon_applies_retention(server, prefix, tmp_path, start_cli):
    install_templates(connect(server, prefix))
    for at in (NOW, OLD):
        server.request("PUT", f"/{named(prefix, 'queue', at)}")
    start_cli("run", "--config", write_config(tmp_path, url=server.url, index_prefix=prefix, per_job_dir=[tmp_path]))
    wait_until(lambda: server.indices(f"{prefix}-queue-*") == [named(prefix, "queue", NOW)], what="the old day to go")


def test_an_older_template_and_its_indices_are_updated(each_server, prefix):
    server, connection = each_server, connect(each_server, prefix)
    older = build_template("jobs", connection.config)
    older["version"] = older["template"]["mappings"]["_meta"]["version"] = TEMPLATE_VERSION - 1
    fields = older["template"]["mappings"]["properties"]
    del fields["CpuEff"]
    fields |= {"Site": {"type": "long"}, "archived": {"properties": {"at": fields["archived"]["properties"]["at"]}}}
    server.request("PUT", f"/_index_template/{prefix}-jobs", older)
    server.request("PUT", f"/{(index := named(prefix, 'jobs', NOW))}")

    assert install_templates(connection)["jobs"] == "updated"
    assert (
        template(server, f"{prefix}-jobs")["version"] == mappings(server, index)["_meta"]["version"] == TEMPLATE_VERSION
    )
    fields = mappings(server, index)["properties"]
    assert (fields["CpuEff"]["type"], fields["Site"]["type"]) == ("double", "long")
    assert "source" in fields["archived"]["properties"]
    assert set(install_templates(connection).values()) == {"current"}


def test_a_newer_template_and_its_indices_are_left_alone(each_server, prefix):
    server, connection = each_server, connect(each_server, prefix)
    meta = {"managed_by": "condor-archiver", "version": TEMPLATE_VERSION + 1}
    newer = build_template("jobs", connection.config) | {
        "version": meta["version"],
        "template": {"mappings": {"_meta": meta}},
    }
    server.request("PUT", f"/_index_template/{prefix}-jobs", newer)
    server.request("PUT", f"/{(index := named(prefix, 'jobs', NOW))}")
    before = template(server, f"{prefix}-jobs")
    assert install_templates(connection, replace=True)["jobs"] == "newer, left alone"
    assert template(server, f"{prefix}-jobs") == before

    server.request("DELETE", f"/_index_template/{prefix}-jobs")
    assert install_templates(connection)["jobs"] == "installed"
    assert mappings(server, index) == {"_meta": meta}


def test_another_programs_template_is_not_replaced(server, prefix):
    server.request("PUT", f"/_index_template/{prefix}-slots", {"index_patterns": [f"{prefix}-slots-*"]})
    with pytest.raises(UsageError, match=f"{prefix}-slots is another program's"):
        install_templates(connect(server, prefix), replace=True)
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
