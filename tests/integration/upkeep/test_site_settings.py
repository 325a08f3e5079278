"""The settings that the daemon records in the archive, and the commands and readers that go by them."""

import time

import pytest

from tests.ads import record
from tests.integration.archive import Archive
from tests.lab import run_cli, wait_until
from tests.lab.release import FORMAT_2, run_release
from tests.lab.site import Site
from tests.lab.small_inputs import DAY, write_text

NOW = int(time.time())
KEY = "a key that must not be stored"
SITE = """
[records]
charge = "slot"
project_attributes = ["Grant"]
[retention]
snapshots = "1y"
"""


def hour_on_four_cores(number, end=NOW, **attributes):
    usage = {"RequestCpus": 1, "CpusProvisioned": 4, "RemoteWallClockTime": 3600, "JobCurrentStartDate": end - 3600}
    return record(number, submitted=end - 4000, end=end, Grant='"ice"', **usage, **attributes)


class Daemon:
    """`run --once` with a configuration file."""

    def __init__(self, archive, directory):
        self.archive, self.jobs, self.file = archive, directory / "jobs", directory / "site.toml"
        self.jobs.mkdir(parents=True)

    def run(self, settings, *records, flags=(), **options):
        for number, text in enumerate(records):
            write_text(self.jobs / f"history.{number}.0", text.rpartition("***")[0])
        write_text(self.file, settings)
        return self.archive.run("run", "--once", "--per-job-dir", self.jobs, "--config", self.file, *flags, **options)


@pytest.fixture
def daemon(archive, tmp_path):
    return Daemon(archive, tmp_path)


def add_old_snapshots(archive):
    index = f"{archive.prefix}-schedds-" + time.strftime("%Y.%m.%d", time.gmtime(NOW - 100 * DAY))
    archive.server.request("PUT", f"/{index}")
    return lambda: index in archive.server.indices(f"{archive.prefix}-*")


def charged(archive):
    return [(job["CoreHr"], job.get("Project")) for job in archive.documents().values()]


def test_without_the_sites_file_nothing_is_deleted_or_rewritten_unless_forced(each_archive, tmp_path, start_cli):
    archive, daemon = each_archive, Daemon(each_archive, tmp_path)
    daemon.run(SITE, hour_on_four_cores(1))
    is_kept = add_old_snapshots(archive)
    later = write_text(tmp_path / "history", hour_on_four_cores(1, Extra=1))
    assert "retention.snapshots is 365d in the archive and 30d here" in archive.run("retention", expect=2).stderr
    for command in (
        ["reprocess"],
        ["backfill", later],
        ["verify", "--repair", later],
        ["run", "--once", "--per-job-dir", daemon.jobs],
        ["run", "--once", "--per-job-dir", daemon.jobs, "--config", write_text(tmp_path / "test.toml", "")],
    ):
        refused = archive.run(*command, expect=2).stderr
        assert 'records.charge is "slot" in the archive and "request" here' in refused
    assert "kept under other settings" in run_cli("doctor", *archive.flags).stdout
    assert start_cli("run", "--per-job-dir", daemon.jobs, *archive.flags).wait().status == 2
    for command in ("retention", "reprocess"):
        assert "in the archive and" in archive.run(command, "--dry-run").stderr
        archive.run(command, "--config", daemon.file)
    assert (charged(archive), is_kept()) == ([(4, "ice")], True)

    for command in ("retention", "reprocess"):
        archive.run(command, "--force")
    assert (charged(archive), is_kept()) == ([(1, None)], False)
    assert "two different settings" in archive.run("usage", expect=3).stdout  # the daemon goes on with its own


def test_an_archive_without_a_daemon_is_guarded_against_a_forgotten_file(archive, tmp_path):
    file = write_text(tmp_path / "site.toml", SITE)
    archive.run("backfill", "-", "--config", file, stdin=hour_on_four_cores(1))
    archive.run("reprocess", expect=2)
    archive.run("reprocess", "--config", write_text(file, SITE.replace('"slot"', '"request"')))
    assert charged(archive) == [(1, "ice")]
    archive.run("usage")

    is_kept = add_old_snapshots(archive)
    archive.run("retention", "--config", write_text(file, SITE.replace('"slot"', '"request"').replace("1y", "2y")))
    assert ("730d in the archive" in archive.run("retention", expect=2).stderr, is_kept()) == (True, True)
    archive.run("backfill", "-", "--config", write_text(file, SITE), stdin=hour_on_four_cores(2))
    archive.run("usage", expect=3)


def test_a_second_archiver_with_other_settings_archives_and_deletes_nothing(archive, daemon, tmp_path):
    daemon.run(SITE)
    is_kept = add_old_snapshots(archive)
    second = Daemon(Archive(archive.server, archive.prefix, tmp_path / "second"), tmp_path / "other")
    for _ in range(2):
        assert "another archiver has other settings" in second.run("", hour_on_four_cores(1)).stderr
    assert "retention.snapshots is 365d" in second.archive.run("status").stdout
    assert (len(archive.ids()), is_kept()) == (1, True)
    archive.run("usage", expect=3)
    assert "another archiver" not in second.run(SITE).stderr
    second.run("")  # now it is a change of this archiver's own settings
    assert not is_kept()


def test_a_second_archiver_stores_nothing_that_the_recorded_privacy_rules_hide(archive, daemon, tmp_path):
    daemon.run(f'[privacy]\npseudonymise = ["@people"]\nkey = "{KEY}"')
    second = Daemon(Archive(archive.server, archive.prefix, tmp_path / "second"), tmp_path / "other")
    assert "privacy.pseudonymise is" in second.run("", hour_on_four_cores(1), expect=2).stderr
    assert archive.ids() == []


def test_after_an_upgrade_setup_records_the_settings_before_the_daemon_does(archive, tmp_path):
    file = write_text(tmp_path / "site.toml", SITE)
    old = run_release("backfill", "-", *archive.flags, "--config", file, stdin=hour_on_four_cores(1), commit=FORMAT_2)
    assert old.status == 0
    archive.run("setup", "--config", file)
    for command in ("retention", "reprocess"):
        archive.run(command, expect=2)
    assert charged(archive) == [(4, "ice")]


def test_readers_take_the_recorded_settings_and_no_secret_is_recorded(archive, daemon):
    settings = f'[records]\ncount_mirrors = true\n[privacy]\npseudonymise = ["@people"]\nkey = "{KEY}"'
    routed = hour_on_four_cores(2, RoutedToJobId='"9.0"', Managed='"ScheddDone"', ManagedManager='"jobrouter"')
    daemon.run(settings, hour_on_four_cores(1), routed)
    assert KEY not in str(archive.server.hits(f"{archive.prefix}-*"))

    def jobs(*flags, **options):
        return sum(row["jobs"] for row in archive.run("usage", "--json", *flags, **options).json()["rows"])

    key = {"CONDOR_ARCHIVER_PRIVACY_KEY": KEY}
    assert jobs(env={"CONDOR_ARCHIVER_RECORDS_COUNT_MIRRORS": "false"}) == 1
    assert (jobs(), jobs("--user", "alice", env=key)) == (2, 2)
    for other in ({}, {"CONDOR_ARCHIVER_PRIVACY_KEY": "another"}):
        assert "is not the daemon's" in archive.run("usage", "--user", "alice", env=other, expect=2).stderr
    with Site(*archive.flags, env=key) as site:
        assert [row["jobs"] for row in site.get("/usage?user=alice&since=2d&format=json").json()["rows"]] == [2]


def test_answers_say_so_until_changed_settings_have_reached_all_their_jobs(archive, daemon):
    daemon.run("", hour_on_four_cores(1, NOW - 20 * DAY), hour_on_four_cores(2, NOW - DAY))
    daemon.run(SITE)

    def is_mixed(*flags, expect):
        return "two different settings" in str(archive.run("usage", "--json", *flags, expect=expect).json()["warnings"])

    assert is_mixed(expect=3)
    archive.run("reprocess", "--since", "10d", "--config", daemon.file)
    assert (is_mixed("--since", "5d", expect=0), is_mixed(expect=3)) == (False, True)
    assert "two different settings" in archive.run("query", "--format", "csv").stderr
    archive.run("reprocess", "--config", daemon.file)
    assert (is_mixed(expect=0), charged(archive)) == (False, [(4, "ice")] * 2)


def test_a_month_that_cannot_be_reprocessed_leaves_the_others_without_a_warning(archive, daemon):
    daemon.run("", hour_on_four_cores(1, NOW - 200 * DAY), hour_on_four_cores(2))
    old = archive.server.indices(archive.jobs)[0]
    archive.server.request("PUT", f"/{old}/_settings", {"index.blocks.write": True})
    daemon.run(SITE)
    archive.run("reprocess", "--config", daemon.file, expect=1)
    archive.run("usage", "--since", "5d")
    archive.run("usage", expect=3)


def test_new_privacy_rules_reach_a_job_that_is_held_back(archive, daemon, tmp_path):
    hook = write_text(tmp_path / "site.py", "def hook(job): return {'Share': 1 / job['ClusterId']}")
    hooks = f'[hooks]\nfunctions = ["{hook}:hook"]\n'
    daemon.run(hooks, hour_on_four_cores(0), hour_on_four_cores(1), expect=1)
    hidden = f'{hooks}[privacy]\npseudonymise = ["@people"]\nkey = "{KEY}"'
    daemon.run(hidden, expect=1)
    archive.run("reprocess", "--config", daemon.file)
    write_text(hook, "def hook(job): return None")
    daemon.run(hidden)
    assert (len(archive.ids()), "alice" in str(archive.documents())) == (2, False)


def test_an_interrupted_reprocess_is_told_of_and_does_not_resume_past_an_edited_hook(
    proxied, proxy, start_cli, tmp_path
):
    proxied.run("backfill", "-", stdin="".join(hour_on_four_cores(n, NOW - 31 * DAY * (n % 3)) for n in range(90)))
    # The hook's own file stays the same, and only a file that it reads is edited.
    team = write_text(tmp_path / "team", "red")
    hook = write_text(tmp_path / "site.py", f"def hook(job): return {{'Team': open('{team}').read()}}")
    env = {"CONDOR_ARCHIVER_HOOKS_FUNCTIONS": f"{hook}:hook"}
    newest = time.strftime("jobs-%Y.%m", time.gmtime(NOW)).encode()
    stuck = proxy.hang(match=lambda request: request.is_bulk and newest in request.body)
    interrupted = start_cli("reprocess", "--workers", "1", *proxied.flags, env=env)
    wait_until(lambda: stuck.hits)
    interrupted.kill()
    proxy.clear()
    assert "two different settings" in proxied.run("usage", expect=3).stdout

    write_text(team, "blue")
    proxied.run("reprocess", env=env)
    assert [job["custom"]["str"]["team"] for job in proxied.documents().values()] == ["blue"] * 90
    assert "two different settings" not in proxied.run("usage").stdout


def test_settings_that_cannot_be_read_stop_deletions_but_not_archiving(archive, daemon):
    daemon.run(SITE)
    is_kept = add_old_snapshots(archive)
    archive.server.request("POST", f"/{archive.prefix}-erasures/_close")
    assert "cannot read the daemon's settings" in archive.run("retention", expect=1).stderr
    daemon.run("", hour_on_four_cores(1), expect=1)
    assert (len(archive.ids()), is_kept()) == (1, True)
    assert "may not follow the site's settings" in archive.run("usage").stdout
