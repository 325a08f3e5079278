"""The daemon migrates what an earlier release stored, and readers are warned until it has finished."""

import sys
from urllib.parse import quote

import pytest

from archiver.classad.model import RawAd
from archiver.config import Config
from archiver.ingest.pipeline import open_pipeline
from archiver.ingest.sources.batch import Batch
from tests.ads import END, ad, job_id, record
from tests.integration.archive import Archive
from tests.lab import wait_until
from tests.lab.release import FORMAT_1, FORMAT_2, run_release
from tests.lab.support import CHECKOUT, output_of
from tests.transfers import result, transfers

DAY = 86400


def usage(archive, expect):
    return archive.run("usage", "--by", "user", "--since", "2000-01-01", "--json", expect=expect).json()


def run_once(archive, tmp_path, **options):
    (jobs := tmp_path / "jobs").mkdir(exist_ok=True)
    return archive.run("run", "--once", "--per-job-dir", jobs, **options)


@pytest.mark.parametrize("commit", [FORMAT_1, FORMAT_2])
def test_an_upgrade_is_install_and_restart(each_archive, make_prefix, tmp_path, start_cli, commit):
    old, fresh = each_archive, Archive(each_archive.server, make_prefix(), tmp_path / "fresh")
    history = output_of([sys.executable, CHECKOUT / "benchmarks/make-varied-history", 150])
    history += record(1, NumShadowStarts=1, Args='"--api_key s3cr3t-0f-0ld"')
    history += record(1, NumShadowStarts=1, EpochWriteDate=END).replace("*** Offset = 0", "*** EPOCH")
    history += transfers(1, result(), written=END - 50) if commit == FORMAT_2 else ""
    assert run_release("backfill", "-", *old.flags, stdin=history, commit=commit).status == 0
    fresh.run("backfill", "-", stdin=history)

    before = usage(old, expect=3)
    assert before["older_documents"] == 152 + (commit == FORMAT_2)
    assert sum("older schema" in warning for warning in before["warnings"]) == 1

    (jobs := tmp_path / "jobs").mkdir()
    start_cli("run", "--per-job-dir", jobs, *old.flags)
    unmigrated = {"bool": {"must_not": {"term": {"archived.schema_version": 3}}}}
    records = ",".join(f"{old.prefix}-{kind}-*" for kind in ("jobs", "attempts", "transfers"))
    wait_until(lambda: old.server.count(records, unmigrated) == 0, what="the migration")
    for kind in ("jobs", "attempts", "transfers"):
        assert old.documents(kind) == fresh.documents(kind)
    after = usage(old, expect=0)
    assert (after["older_documents"], after["rows"]) == (0, usage(fresh, expect=0)["rows"])
    assert not any("two different settings" in warning for warning in after["warnings"])


def test_a_blocked_month_is_named_and_one_behind_an_alias_is_migrated(archive, tmp_path):
    server, history = archive.server, "".join(record(number, end=END + 31 * DAY * number) for number in range(3))
    assert run_release("backfill", "-", *archive.flags, stdin=history).status == 0
    blocked, aliased = f"{archive.prefix}-jobs-2023.11", f"{archive.prefix}-jobs-2023.12"
    for index in (blocked, aliased):
        server.request("PUT", f"/{index}/_settings", {"index.blocks.write": True})
    behind = f"{archive.prefix}-shrunk"
    server.request("POST", f"/{aliased}/_clone/{behind}", {"settings": {"index.blocks.write": None}})
    swap = [{"add": {"index": behind, "alias": aliased}}, {"remove_index": {"index": aliased}}]
    server.request("POST", "/_aliases", {"actions": swap})

    def schemas():
        return [job["schema_version"] for _, job in sorted(archive.documents().items())]

    run_once(archive, tmp_path)
    assert (schemas(), usage(archive, expect=3)["older_documents"]) == ([1, 3, 3], 1)
    assert archive.run("usage", "--month", "2024-01", "--json").json()["older_documents"] == 0
    assert f"cannot migrate all documents: cannot write to {blocked}" in " ".join(archive.run("status").stdout.split())
    server.request("PUT", f"/{blocked}/_settings", {"index.blocks.write": None})
    run_once(archive, tmp_path)
    assert (schemas(), usage(archive, expect=0)["total"]["jobs"]) == ([3, 3, 3], 3)
    assert "migrate" not in archive.run("status").stdout


def test_the_migration_deletes_no_job_that_a_hook_now_drops(archive, tmp_path):
    assert run_release("backfill", "-", *archive.flags, stdin=record(1) + record(2), commit=FORMAT_2).status == 0
    hook = "from archiver.hooks import DROP\ndef hook(job): return DROP if job['ClusterId'] == 1 else None"
    (tmp_path / "hooks.py").write_text(hook)
    run_once(archive, tmp_path, env={"CONDOR_ARCHIVER_HOOKS_FUNCTIONS": f"{tmp_path}/hooks.py:hook"})
    assert {key: job["schema_version"] for key, job in archive.documents().items()} == {job_id(1): 2, job_id(2): 3}
    assert "condor-archiver reprocess" in " ".join(archive.run("status").stdout.split())


def test_a_write_to_a_migrated_index_is_preceded_by_no_look_up(proxied, proxy, tmp_path):
    assert run_release("backfill", "-", *proxied.flags, stdin=record(1, end=END + 60), commit=FORMAT_2).status == 0
    assert proxied.counts("backfill", "-", stdin=record(1)) == (1, 0, 1, 0)  # the later record stays
    run_once(proxied, tmp_path)
    sent_before = len(proxy.requests)
    assert proxied.counts("backfill", "-", stdin=record(2)) == (1, 1, 0, 0)
    paths = [request.path for request in proxy.requests[sent_before:] if "refresh=true" not in request.path]
    assert not [path for path in paths if "-jobs-2023.11/" in path and ("_mget" in path or "_search" in path)]
    assert any("_bulk" in path for path in paths)


@pytest.mark.parametrize("is_daemon", [True, False])
def test_a_new_index_is_searched_for_older_documents_until_it_has_answered_once(proxied, proxy, is_daemon):
    proxied.run("setup")
    config = Config.model_validate({"url": proxied.url, "index_prefix": proxied.prefix, "state_dir": proxied.state_dir})
    pipeline, sent_before = open_pipeline(config, owns_state=is_daemon), len(proxy.requests)
    being_created = {"error": {"type": "search_phase_execution_exception", "reason": "all shards failed"}}
    proxy.answer(503, being_created, match="/_search", times=1)
    for number in range(1, 5):
        if is_daemon:
            pipeline.forget_indices()  # as before each turn
        assert pipeline.archive("test", Batch([RawAd(ad(number).rstrip(), "test")])).stored == 1
    paths = [request.path for request in proxy.requests[sent_before:] if "-jobs-2023.11/" in request.path]
    assert sum("/_search" in path for path in paths) == 2
    assert sum("/_mget?_source" in path for path in paths) == 1  # of the first job, while nothing was known


def test_an_earlier_record_does_not_replace_a_later_import_from_adstash(archive, tmp_path):
    archive.run("backfill", "-", stdin=record(2))
    imported = archive.server.documents(archive.jobs)[job_id(2)] | {"GlobalJobId": job_id(1), "flags": ["adstash"]}
    version = f"version={(END + 60) * 2**16 + 1}&version_type=external&refresh=true"
    archive.server.request("PUT", f"/{archive.prefix}-jobs-2023.11/_doc/{quote(job_id(1))}?{version}", imported)
    run_once(archive, tmp_path)
    assert archive.counts("backfill", "-", stdin=record(1)) == (1, 0, 1, 0)
    assert archive.counts("backfill", "-", stdin=record(1, end=END + 60)) == (1, 1, 0, 0)
