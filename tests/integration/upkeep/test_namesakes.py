"""Namesakes on a real server: in what a release stored, in the trends, and under `erase`."""

import time

import pytest

from archiver.core.times import DAY, HOUR, iso_time
from archiver.records.document import period
from tests.ads import job_id, record
from tests.lab.release import FORMAT_2, run_release
from tests.transfers import result, transfers

PHYSICS, BIOLOGY = "zquirk@physics.org", "zquirk@biology.org"
HIDING = {"CONDOR_ARCHIVER_PRIVACY_PSEUDONYMISE": "@people", "CONDOR_ARCHIVER_PRIVACY_KEY": "k"}
YESTERDAY = (int(time.time()) - DAY) // HOUR * HOUR


def job(number, user, schedd):
    return record(number, schedd=schedd, Owner=f'"{user.partition("@")[0]}"', User=f'"{user}"', NumShadowStarts=1)


HISTORY = job(1, PHYSICS, "p") + job(2, BIOLOGY, "b") + job(3, "ann@physics.org", "p")


def put_older_rows(archive, kind, *rows):
    """Store rows as the second release wrote them."""
    for number, row in enumerate(rows):
        body = {"@timestamp": iso_time(YESTERDAY), "schema_version": 2, "Interval": 150} | row
        archive.server.request(
            "PUT", f"/{archive.prefix}-{kind}-{period(kind, YESTERDAY)}/_doc/{row['Level']}-{number}", body
        )
    archive.server.refresh(f"{archive.prefix}-*")


def users(archive, kind, field="UserId", **where):
    rows = archive.documents(kind).values()
    return sorted(row[field] for row in rows if field in row and row.items() >= where.items())


def test_a_releases_snapshots_and_trends_get_the_ids_of_their_jobs(archive, tmp_path):
    assert run_release("backfill", "-", *archive.flags, commit=FORMAT_2, stdin=HISTORY).status == 0
    running = [("zquirk", "p"), ("zquirk", "b"), ("ann", "p"), ("unfinished", "b"), ("(other)", "p")]
    groups = [{"Level": "group", "UserName": user, "ScheddName": schedd, "Running": 2} for user, schedd in running]
    groups[2]["Group"] = "group_Physics"
    put_older_rows(archive, "queue", *groups)
    put_older_rows(archive, "negotiators", {"Level": "submitter", "UserName": "ann"})
    put_older_rows(
        archive, "trends", *({"Level": "user", "Kind": "old", "UserName": name} for name in ("ann", "zquirk"))
    )
    assert PHYSICS in archive.run("erase", "--user", "zquirk", expect=2).stderr  # even before the migration

    (tmp_path / "jobs").mkdir()
    archive.run("run", "--once", "--per-job-dir", tmp_path / "jobs")
    put_older_rows(archive, "queue", {"Level": "pass", "Passes": 1, "SourcesAnswered": 2})
    archive.run("retention")  # rolls the pass up
    everyone = ["(other)", "ann@physics.org", "unfinished@biology.org", BIOLOGY, PHYSICS]
    assert users(archive, "queue") == users(archive, "trends", Kind="queue", Level="user") == everyone
    assert users(archive, "queue", "Group") == ["group_physics"]
    assert users(archive, "negotiators") == ["ann@physics.org"]
    assert users(archive, "trends", Kind="old") == ["ann@physics.org", "zquirk"]  # the sum of two people
    assert archive.server.count(f"{archive.prefix}-queue-*", {"term": {"UserId": BIOLOGY}}) == 1

    erased = archive.run("erase", "--user", BIOLOGY, "--yes", "--json", expect=3).json()
    assert [erased["counts"][kind] for kind in ("jobs", "queue", "trends")] == [1, 1, 2]
    assert "--user zquirk@." in erased["warnings"][0]
    assert users(archive, "queue", UserName="zquirk") == users(archive, "jobs", UserName="zquirk") == [PHYSICS]

    archive.run("reprocess", "--force", env={"CONDOR_ARCHIVER_RECORDS_MERGE_DOMAINS": "*"})
    assert users(archive, "queue") == ["(other)", "ann", "unfinished", "zquirk"]


def test_a_releases_pseudonyms_stay_one_person_each(archive):
    assert run_release("backfill", "-", *archive.flags, commit=FORMAT_2, stdin=HISTORY, env=HIDING).status == 0
    archive.run("reprocess", env=HIDING)
    archive.run("backfill", "-", stdin=job(4, PHYSICS, "p"), env=HIDING)
    ids = {row["ClusterId"]: row["UserId"] for row in archive.documents().values()}
    assert ids[1] == ids[4]
    assert len(set(ids.values())) == 3


@pytest.mark.parametrize("env", [{}, HIDING])
def test_erasing_a_person_spares_the_namesake(archive, env):
    moved = "".join(transfers(number, result(), owner="zquirk") for number in (1, 2))
    archive.run("backfill", "-", stdin=HISTORY + moved, env=env)
    archive.run("erase", "--user", "zquirk@Biology.org", "--yes", env=env)
    archive.run("backfill", "-", stdin=HISTORY + moved + job(5, PHYSICS, "p") + job(6, BIOLOGY, "b"), env=env)
    assert archive.ids() == [job_id(number, "p") for number in (1, 3, 5)]
    assert [row["ClusterId"] for row in archive.documents("transfers").values()] == [1]


def test_erasing_the_only_person_of_a_name_does_not_keep_out_a_namesake_who_comes_later(archive):
    without_domain = record(7, Owner='"zquirk"')
    archive.run("backfill", "-", stdin=job(1, PHYSICS, "p") + without_domain)
    archive.run("erase", "--user", PHYSICS, "--yes")
    archive.run("backfill", "-", stdin=HISTORY + without_domain)
    assert archive.ids() == [job_id(2, "b"), job_id(3, "p")]


def test_erasing_takes_the_domains_for_merged_if_the_archive_does(archive, tmp_path):
    (config := tmp_path / "config.toml").write_text('records.merge_domains = ["physics.org", "biology.org"]')
    archive.run("backfill", "-", "--config", config, stdin=HISTORY)
    archive.run("erase", "--user", BIOLOGY, "--yes")
    assert archive.ids() == [job_id(3, "p")]


def test_erasing_a_bare_name_reaches_every_domain(archive):
    through_a_portal = record(8, Owner='"gateway"', User='"gateway@portal.org"', AcctGroupUser='"zquirk"')
    archive.run("backfill", "-", stdin=job(1, PHYSICS, "p") + through_a_portal)
    archive.run("erase", "--user", "zquirk", "--yes")
    archive.run("backfill", "-", stdin=HISTORY + through_a_portal)
    assert archive.ids() == [job_id(3, "p")]
