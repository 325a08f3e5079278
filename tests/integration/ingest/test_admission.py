"""Every writer heeds an erasure and the retention, also when they come while it waits for the server."""

import time

import pytest

from archiver.config.settings import Privacy
from archiver.ingest.sampling.negotiators import submitter_row
from archiver.records.privacy import PrivacyRules
from archiver.records.snapshots.rows import Row, key_of
from tests.ads import END, job_id, record
from tests.integration.archive import Archive
from tests.integration.store.test_retention import clock_ahead
from tests.integration.upkeep.test_trends import RECENT, Snapshots, jobs, one_pass, seconds
from tests.lab import wait_until
from tests.lab.small_inputs import DAY, write_text

HISTORY = [record(number, Owner='"zelda"' if number < 5 else '"link"', Lab='"north"') for number in range(8)]
OTHERS = [job_id(number) for number in range(5, 8)]
BY_LAB = {"CONDOR_ARCHIVER_RECORDS_SITE_ATTRIBUTES": "Lab"}
ERASE = ("erase", "--user", "zelda", "--yes")


@pytest.fixture(params=["refused", "in flight"])
def while_erasing(request, archive, proxy, tmp_path):
    """Gives a function that starts a writer, and lets its first bulk request through only once `erase` has ended."""
    eraser = Archive(archive.server, archive.prefix, tmp_path / "elsewhere")

    def run(start):
        rule = proxy.answer(429) if request.param == "refused" else proxy.delay()
        writer = start()
        wait_until(lambda: rule.hits)
        eraser.run(*ERASE)
        proxy.clear()
        return writer.wait()

    return run


def everything(archive):
    return str(archive.server.hits(f"{archive.prefix}-*"))


def test_the_daemon_brings_nobody_back(while_erasing, proxied, start_cli, tmp_path):
    (directory := tmp_path / "jobs").mkdir()
    for number, text in enumerate(HISTORY):
        write_text(directory / f"history.{number}.0", text.rpartition("***")[0])
    proxied.run("backfill", "-", stdin=HISTORY[-1])
    flags = ["--once", "--json", "--per-job-dir", directory, *proxied.flags]
    result = while_erasing(lambda: start_cli("run", *flags))
    assert (result.status, result.json()["filtered_by_reason"]) == (0, {"erased": 5})
    assert (proxied.ids(), "zelda" in everything(proxied)) == (OTHERS, False)


def test_reprocess_brings_nobody_back(while_erasing, proxied, start_cli):
    proxied.run("backfill", "-", stdin="".join(HISTORY))
    # Otherwise the server would itself refuse a deleted document for a minute.
    proxied.server.request("PUT", f"/{proxied.jobs}/_settings", {"index.gc_deletes": "0s"})
    result = while_erasing(lambda: start_cli("reprocess", "--json", *proxied.flags, env=BY_LAB))
    assert (result.status, result.json()["changed"], result.json()["deleted"]) == (0, 3, 5)
    assert proxied.ids() == OTHERS


def test_a_roll_up_brings_nobody_back(while_erasing, proxied, start_cli, tmp_path):
    stored = Snapshots(proxied.server, proxied.prefix, tmp_path)
    stored.store(one_pass(RECENT, jobs("zelda", 3), jobs("zelda", 1, "B"), jobs("link", 4)))
    assert while_erasing(lambda: start_cli("retention", *proxied.flags, "--give-up-after", 60)).status == 0
    assert "zelda" not in everything(proxied)
    assert stored.rows("user", "UserName", "Running") == {"link": (4,)}


def test_what_a_killed_writer_had_on_its_way_is_deleted_when_it_is_read_again(
    archive, proxied, proxy, start_cli, tmp_path
):
    history = write_text(tmp_path / "history", *HISTORY)
    archive.run("backfill", "-", stdin=HISTORY[-1])
    in_flight = proxy.delay()
    writer = start_cli("backfill", history, *proxied.flags)
    wait_until(lambda: in_flight.hits)
    archive.run(*ERASE)
    writer.kill()
    proxy.clear()
    archive.wait_for(len(HISTORY))
    archive.run("backfill", history)
    assert archive.ids() == OTHERS


def test_a_wrong_clock_erases_nothing_and_so_suppresses_nothing(archive, tmp_path):
    archive.run("backfill", "-", stdin=HISTORY[0])
    result = archive.run(*ERASE, env=clock_ahead(tmp_path, 365 * DAY), expect=1)
    assert "nothing was erased, since this machine's clock is 365 d ahead" in result.stderr
    now = int(time.time())
    archive.run("backfill", "-", stdin=record(1, Owner='"zelda"', submitted=now - 60, end=now))
    assert len(archive.ids()) == 2


@pytest.mark.parametrize("settings", [{}, {"PSEUDONYMISE": "@people", "KEY": "k"}])
def test_a_negotiators_row_under_group_and_name_is_erased_but_not_a_namesakes(archive, settings):
    env = {f"CONDOR_ARCHIVER_PRIVACY_{name}": value for name, value in settings.items()}
    in_group = {"AcctGroup": '"physics"', "AcctGroupUser": '"zelda"', "AccountingGroup": '"physics.zelda"'}
    history = record(1, Owner='"zelda"', **in_group) + record(2, Owner='"ann.zelda"')
    archive.run("backfill", "-", stdin=history, env=env)
    submitters = [
        "physics.zelda",
        "ann.zelda",
        "physics.ann.zelda",
        "physics.link",
        *([] if settings else ["chemistry.zelda"]),
    ]
    privacy = PrivacyRules(Privacy(pseudonymise=settings.get("PSEUDONYMISE", []), key=settings.get("KEY")))
    for name in submitters:
        # This is the ad of a submitter whose group is not among the negotiator's GROUP_NAMES.
        row = submitter_row({"name": f"{name}@example.org", "accountinggroup": "<none>"}, "pool", "cm", privacy)
        archive.server.request("PUT", f"/{archive.prefix}-negotiators-2023.11.19/_doc/{name}", row.fields())
    archive.run(*ERASE, env=env)
    assert archive.server.ids(f"{archive.prefix}-negotiators-*") == ["ann.zelda", "physics.ann.zelda", "physics.link"]
    # Such a name may be the login of someone whose jobs have yet to come.
    assert archive.counts("backfill", "-", stdin=record(3, Owner='"chemistry.zelda"'), env=env) == (1, 1, 0, 0)


def test_a_negotiator_that_still_lists_an_erased_person_does_not_bring_them_back(archive, tmp_path):
    archive.run("backfill", "-", stdin=record(1, Owner='"zelda"', AcctGroup='"physics"'))
    archive.run(*ERASE)
    rows = [Row("submitter", key_of(UserName=name), {}) for name in ("zelda", "physics.zelda", "link")]
    pipeline = Snapshots(archive.server, archive.prefix, tmp_path).pipeline
    pipeline.write(one_pass(int(time.time()) + 3600, *rows, kind="negotiators", closed=False))
    assert [row["UserName"] for row in archive.documents("negotiators").values()] == ["link"]


def test_reprocess_writes_nothing_to_an_index_that_has_expired(proxied, proxy, start_cli):
    proxied.run("backfill", "-", stdin="".join(HISTORY))
    env = BY_LAB | {"CONDOR_ARCHIVER_RETENTION_JOBS": "1y"}
    reading = proxy.delay(after_forwarding=True, match="scroll=", times=1)
    running = start_cli("reprocess", "--json", *proxied.flags, env=env)
    wait_until(lambda: reading.hits)
    expired = proxied.run("retention", "--json", env=env).json()["expired"]
    assert [each["index"] for each in expired] == [
        f"{proxied.prefix}-{name}" for name in ("jobs-2023.11", "usage-2023.12.31")
    ]
    proxy.clear()
    assert running.wait().json()["skipped"] == len(HISTORY)
    assert proxied.server.indices(proxied.jobs) == []


def test_names_last_no_longer_than_jobs_and_the_figures_stay(each_server, prefix, tmp_path):
    stored, old = Snapshots(each_server, prefix, tmp_path), RECENT - 200 * DAY
    for hour in (old, RECENT):
        stored.store(one_pass(hour, jobs("zelda", 3), jobs("link", 4)))
    stored.run("retention", settings='[retention]\njobs = "90d"\ntrend_names = 0')
    assert stored.rows("user", "UserName", "Running", hour=old) == {"zelda": (3,), "link": (4,)}

    stored.store(one_pass(old + 3600, jobs("zelda", 5)))  # which is rolled up only once its names have expired
    attempt = record(1, NumShadowStarts=1, EpochWriteDate=END).replace("*** Offset = 0", "*** EPOCH")
    Archive(each_server, prefix, tmp_path / "state").run("backfill", "-", stdin=attempt)
    stored.run("retention", settings='[retention]\njobs = "90d"')
    rows = [row for row in stored.trends().values() if row["Level"] == "user" and seconds(row["@timestamp"]) < RECENT]
    assert sorted((row["UserName"], row["Running"]) for row in rows) == [("(other)", each) for each in (3, 4, 5)]
    assert str(stored.trends()).count("zelda") == 2  # the recent hour's rows for the user and the group
    assert stored.rows("user", "UserName", "PeakRunning") == {"zelda": (3,), "link": (4,)}
    assert stored.rows("total", "", "Running", "PeakRunning", hour=old) == {None: (7, 7)}
    assert each_server.indices(f"{prefix}-attempts-*") == []
