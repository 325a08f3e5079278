"""Secrets in real jobs, and those that an earlier release stored."""

import json
import time

from archiver.state import State
from tests.ads import END, ad, job_id, record
from tests.integration.archive import Archive
from tests.integration.upkeep.test_reprocess import reprocess, schema_warnings
from tests.lab import FaultProxy
from tests.lab.release import FORMAT_2, run_release
from tests.transfers import result, transfers
from tests.unit.classad.test_secrets import HIDING_PLACES
from tests.unit.core.test_redaction import as_submit_stores

SECRET = "SECRET123"


def test_no_copy_that_htcondor_makes_of_the_arguments_keeps_a_secret(make_pool, archive):
    pool = make_pool(1)
    (schedd,) = pool.schedds
    script = pool.write("job.sh", "#!/bin/sh\nexit 0\n", 0o755)
    arguments = [
        f"--cpus $$(Cpus) --password=it's,{SECRET} -v",
        f"\"--cpus $$(Cpus) --password 'a ''b \"\" {SECRET}' -H 'Authorization: Basic {SECRET}' -v\"",
    ]
    clusters = [pool.submit(schedd, f"executable = {script}\narguments = {each}") for each in arguments]
    held = pool.submit(schedd, f"executable = {script}\nbatch_name = run --api_key {SECRET}\nhold = true")
    schedd.run("condor_qedit", str(held), "HoldReason", f'"curl -u me:{SECRET} failed"')
    pool.wait_for(schedd, *clusters)
    history = schedd.history_file.read_text().replace('\\"', '"')
    assert f"--cpus 1 --password=it's,{SECRET} -v" in history
    assert as_submit_stores("--cpus", "1", "--password", f"a 'b \" {SECRET}") in history

    archive.run("run", "--once", "--pool", pool.address)
    old, new = (job for _, job in sorted(archive.documents().items()))
    assert old["Args"] == "--cpus $$(Cpus) --password=[redacted] -v"
    assert old["custom"]["str"]["match_exp_args"] == "--cpus 1 --password=[redacted] -v"
    expanded = "--cpus 1 --password [redacted] -H Authorization:' 'Basic' '[redacted] -v"
    assert new["custom"]["str"]["match_exp_arguments"] == expanded
    stored = json.dumps(archive.server.hits(f"{archive.prefix}-*"))
    queued = archive.run("job", str(held), "--json", "--pool", pool.address).stdout
    for text in (stored, queued):
        assert SECRET not in text
        assert "curl -u me:[redacted] failed" in text
        assert "run --api_key [redacted]" in text


def test_the_upgrade_hides_and_then_removes_what_the_last_release_stored(each_archive, make_prefix, tmp_path):
    old, fresh = each_archive, Archive(each_archive.server, make_prefix(), tmp_path / "fresh")
    arguments = f'Arguments = "--api_key {SECRET} -v"'
    history = "".join(record(number, line) for number, line in enumerate(HIDING_PLACES, 3))
    history += record(1, arguments, JobBatchName=f'"run --token={SECRET}"') + record(2, arguments)
    epochs = ad(1, arguments, NumShadowStarts=1, EpochWriteDate=END) + "*** EPOCH ClusterId=1 ProcId=0\n"
    epochs += transfers(1, result(TransferError=f"X-Api-Key: {SECRET}", TransferSuccess=False))
    files = [tmp_path / "history", tmp_path / "epochs"]
    for path, text in zip(files, (history, epochs), strict=True):
        path.write_text(text)
    with FaultProxy(old.server.url) as proxy:
        # The full form of one job is refused, so it is stored in the minimal one.
        proxy.fail_items(400, "document_parsing_exception", where=lambda item: is_full_form_of(job_id(2), item))
        released = run_release("backfill", *files, *old.flags[2:], "--url", proxy.url, commit=FORMAT_2)
        assert released.status == 0, released.stderr
    fresh.run("backfill", *files)
    kinds, total = ("jobs", "attempts", "transfers"), len(HIDING_PLACES) + 4
    before = {kind: old.documents(kind) for kind in kinds}
    assert all(SECRET in str(documents) for documents in before.values())
    assert SECRET in before["jobs"][job_id(2)]["raw"]
    assert schema_warnings(old) == [
        f"jobs of an older schema: {total - 2}",
        "attempts of an older schema: 1",
        "transfers of an older schema: 1",
    ]

    for command in (
        ["job", job_id(1), "--json"],
        ["query", "--format", "jsonl"],
        ["query", "--format", "long"],
        ["query", "--fields", "Arguments,JobBatchName", "--format", "csv"],
    ):
        shown = old.run(*command)
        assert (SECRET in shown.stdout, "[redacted]" in shown.stdout) == (False, True), command

    assert reprocess(old) == {"changed": total}
    assert SECRET not in json.dumps(old.server.hits(f"{old.prefix}-*"))
    for kind in ("jobs", "attempts"):
        assert old.documents(kind) == fresh.documents(kind)
    assert (reprocess(old), schema_warnings(old)) == ({"unchanged": total}, [])


def test_the_upgrade_cleans_snapshots_waiting_records_and_a_job_that_is_still_refused(proxied, proxy):
    archive, secret = proxied, f'Args = "--api_key {SECRET}"'
    proxy.fail_items(400, "document_parsing_exception", where=lambda item: is_full_form_of(job_id(1), item))
    proxy.fail_items(403, "cluster_block_exception", where=[job_id(2)])
    history = record(1, secret) + record(3, secret, GlobalJobId=None) + record(4)
    for text, status in ((history, 3), (record(2, secret), 1)):
        assert run_release("backfill", "-", *archive.flags, stdin=text, commit=FORMAT_2).status == status
    today = time.gmtime()
    row = {
        "@timestamp": time.strftime("%FT%TZ", today),
        "schema_version": 2,
        "Task": f"run --api_key {SECRET}",
        "Held": 2,
    }
    daily = f"{archive.prefix}-queue-" + time.strftime("%Y.%m.%d", today)  # as the first release named them
    archive.server.request("PUT", f"/{daily}/_doc/row?refresh=true", row)

    def secrets():
        state = State(archive.state_dir)
        waiting = [*state.dead_letters, *state.parked.matching(lambda _: True)]
        return [SECRET in str(each) for each in (*waiting, archive.documents(), archive.documents("queue"))]

    assert secrets() == [True] * 4
    assert reprocess(archive, "--dry-run")["cleaned"] == 3
    assert reprocess(archive) == {"changed": 2, "cleaned": 3}
    assert secrets() == [False] * 4
    assert archive.server.documents(daily) == {"row": row | {"Task": "run --api_key [redacted]"}}
    assert archive.run("usage", "--json").json()["total"]["jobs"] == 2


def is_full_form_of(document_id, item):
    return item.id == document_id and "raw" not in item.source


def test_a_backfill_replaces_what_the_last_release_stored_unless_that_is_the_later_record(archive):
    secret = f'Args = "--api_key {SECRET}"'
    later = record(2, CRAB_PostJobStatus='"FINISHED"', CRAB_PostJobLastUpdate=END + 9)
    assert run_release("backfill", "-", *archive.flags, stdin=record(1, secret) + later, commit=FORMAT_2).status == 0
    earlier = record(2, CRAB_PostJobStatus='"TRANSFERRING"', CRAB_PostJobLastUpdate=END)
    assert archive.counts("backfill", "-", stdin=record(1, secret) + earlier) == (2, 1, 1, 0)
    first, second = (job for _, job in sorted(archive.documents().items()))
    assert (first["Args"], second["CRAB_PostJobStatus"]) == ("--api_key [redacted]", "FINISHED")
