"""From an archive, through a real daemon's metrics and promtool, to the command that each alert names."""

import os
import subprocess
import time
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from archiver.cli import app
from archiver.demo.server import free_port
from archiver.questions.problems.gauges import MAX_DAEMONS_OR_SITES, read_gauges
from archiver.questions.problems.readings import Readings
from archiver.questions.problems.tracking import follow, judge
from archiver.records.snapshots.rows import Row, key_of
from archiver.state import State, keys
from archiver.state.problem_memory import ProblemMemory
from tests.integration.daemon.troubles import CACHE, ODD, history, one_pass, snapshot, store, transfers
from tests.lab import UnavailableError, wait_until
from tests.lab.prometheus import RULES, check_alerts, pool_series, promtool, scrape
from tests.lab.small_inputs import write_config

QUOTED = "'it'\\''s $(x) `y`; {{z}} *'"
QUICK = "[snapshots]\ninterval = 1\ntimeout = 4"


@pytest.fixture(scope="module", autouse=True)
def _valid_rules():
    try:
        promtool("check", "rules", "--lint-fatal", RULES)
    except UnavailableError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


EVICTIONS = """--constraint 'Outcome == "Evicted"' --group-by Cause,EndReason"""
# Each alert, its labels, its command, and what that command must show.
TROUBLES = [
    ("HostFailsJobs", {"site": "a", "host": "hole"}, "job --failed --since 1d --host='hole'", "exit 127"),
    ("SiteFailsJobs", {"site": ODD}, f"job --failed --since 1d --site={QUOTED}", "exit 42"),
    (
        "HostEvictsJobs",
        {"site": "a", "host": "flaky"},
        f"query --kind attempts --since 1d --host='flaky' {EVICTIONS}",
        "the pilot was killed",
    ),
    (
        "SiteEvictsJobs",
        {"site": "c"},
        f"query --kind attempts --since 1d --site='c' {EVICTIONS}",
        "the pilot was killed",
    ),
    ("HeldJobsSpike", {"schedd": "holds"}, "report idle --since 2h --schedd='holds'", "disk quota exceeded"),
    ("ScheddSilent", {"schedd": "silent"}, "report schedds --since 2h --schedd='silent'", "timed out"),
    ("ScheddBusy", {"schedd": "busy"}, "report schedds --since 2h --schedd='busy'", "0.99"),
    ("ScheddAtJobLimit", {"schedd": "limit"}, "report schedds --since 2h --schedd='limit'", "100"),
    ("SiteWithoutPilots", {"site": "empty"}, "why --site='empty'", "no pilots"),
    ("IdleCoresWithDemand", {"site": "wanted"}, "why --site='wanted'", "memory"),
    ("IdleGpusWithDemand", {"site": "gpus"}, "why --site='gpus'", "full"),
    ("GpusUnused", {}, "query --since 1d --constraint 'GpuEff < 1' --group-by UserName,Task", "hoarder"),
    (
        "EndpointFailing",
        {"endpoint": CACHE},
        "query --kind transfers --since 2h --group-by ErrorClass,Site --constraint "
        r"""'member("ca'\''c\\"he", FailedEndpoints)'""",
        "timeout",
    ),
    ("NegotiationSlow", {"pool": "cm", "negotiator": "slow"}, "report negotiation --since 6h", "Matching"),
    ("NegotiationStalled", {"pool": "cm", "negotiator": "hung"}, "report negotiation --since 1d", "hung"),
]


def start_daemon(start_cli, archive, directory, *args):
    (directory / "jobs").mkdir(parents=True)
    settings = {"url": archive.url, "index_prefix": archive.prefix, "metrics_port": (port := free_port())}
    start_cli("run", "--config", write_config(directory, QUICK, per_job_dir=[directory / "jobs"], **settings), *args)
    return port


def scrape_when(port, wanted):
    def attempt():
        try:
            metrics = scrape(port)
        except OSError:
            return None
        return wanted(pool_series(metrics)) and metrics

    return wait_until(attempt, what="the gauges")


def has_snapshot(at):
    return lambda series: any("snapshot_timestamp" in name and value == at for name, value in series.items())


def problem_series(metrics):
    return {name: value for name, value in pool_series(metrics).items() if name.startswith("condor_pool_problem")}


def shell_words(command):
    split = subprocess.run(["sh", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True, check=True)
    return split.stdout.splitlines()


def test_each_trouble_is_one_problem_and_one_alert_whose_command_explains_it(each_archive, start_cli, tmp_path):
    archive, now = each_archive, int(time.time())
    store(archive, snapshot(now - 400, trouble=False))
    assert archive.run("problems", "--json").json()["problems"] == []

    # The daemon starts as one that saw the troubles over an hour ago, since idle cores are normal for a while.
    stored = store(archive, history(now) + transfers(now) + snapshot(now - 50, trouble=True))
    memory = follow(ProblemMemory(), judge(Readings(stored, now)), now)
    memory.watches = {key: replace(watch, first_seen=now - 4000) for key, watch in memory.watches.items()}
    State(archive.state_dir).save(keys.problems(archive=stored.config.archive_id), memory)
    port = start_daemon(start_cli, archive, tmp_path, "--state-dir", archive.state_dir)
    scrape_when(port, has_snapshot(now - 50))
    store(archive, snapshot(now - 20, trouble=True))
    metrics = scrape_when(port, has_snapshot(now - 20))
    promtool("check", "metrics", stdin=metrics)
    assert not any(text in metrics for text in ("invented", "hoarder", "mended", "unlucky"))
    series = {
        name.replace("{", f'{{instance="{instance}",', 1): f"{value}x3"
        for name, value in problem_series(metrics).items()
        for instance in ("one", "two")  # two archivers on one prefix
    }
    expected = [
        (name, labels | {"index_prefix": archive.prefix}, f"condor-archiver {words} --index-prefix {archive.prefix}")
        for name, labels, words, _ in TROUBLES
    ]
    check_alerts(tmp_path, series, expected, 1)

    listed = archive.run("problems", "--json", expect=3).json()["problems"]
    assert sorted(shell_words(each["command"]) for each in listed) == sorted(shell_words(each[2]) for each in expected)
    assert [each["severity"] for each in listed] == ["critical"] * 2 + ["warning"] * 12 + ["info"]
    for (_, _, command), (*_, cause) in zip(expected, TROUBLES, strict=True):
        words = [*shell_words(command)[1:], "--url", archive.url]
        result = CliRunner().invoke(app, words, catch_exceptions=False, env={"COLUMNS": "250"})
        assert (result.exit_code, cause in result.stdout) == (0, True), f"{command}\n{result.output}"


def test_the_rules_about_a_source_fire_on_its_gauges(tmp_path):
    series = {
        'up{job="condor-archiver"}': "1x70",
        'condor_archiver_lag_seconds{source="late"}': "60+60x70",
        'condor_archiver_lag_seconds{source="in time"}': "90x70",
        'condor_archiver_backlog_records{source="growing"}': "20000+100x70",
        'condor_archiver_backlog_records{source="catching up"}': "0x50 90000-100x20",
        'condor_archiver_source_failing{source="briefly"}': "0x60 1x10",
        'condor_archiver_gaps{source="torn"}': "0x60 1x10",
    }
    fired = {"Lagging": "late", "BacklogGrowing": "growing", "Gap": "torn"}
    expected = [(alert, {"source": source}, "condor-archiver status") for alert, source in fired.items()]
    check_alerts(tmp_path, series, expected, 70, "CondorArchiver")


def test_gauges_match_a_real_pool_cost_a_scrape_nothing_and_end_with_their_data(
    proxied, proxy, pool, start_cli, tmp_path
):
    schedd = pool.schedds[0]
    cluster = pool.submit(schedd, "executable = /bin/true\nhold = true\nqueue 3")
    try:
        port = start_daemon(start_cli, proxied, tmp_path, "--pool", pool.address, "--schedd", schedd.name)
        ours = f'index_prefix="{proxied.prefix}"'
        held = f'condor_pool_schedd_jobs{{{ours},schedd="{schedd.name}",state="held"}}'
        cores = f'condor_pool_site_cores{{{ours},site="local",state="all"}}'
        answered = f'condor_pool_schedd_answered{{{ours},schedd="{schedd.name}"}}'
        metrics = scrape_when(port, lambda found: {held, cores, answered} <= {*found} and "cycle_sec" in str(found))
        found = pool_series(metrics)
        assert (found[held], found[cores], found[answered]) == (len(schedd.queue("JobStatus == 5")), 8, 1)
    finally:
        schedd.run("condor_rm", str(cluster))
    promtool("check", "metrics", stdin=metrics)
    proxy.answer(503, match="/")
    assert held in pool_series(scrape(port))
    left = scrape_when(port, lambda found: len(found) == 1 and "problem" in str(found))
    assert 'kind="archive_unreadable"' in next(iter(problem_series(left)))


def test_a_negotiator_that_its_collector_has_forgotten_is_stalled(each_archive):
    def negotiator(pool, name, **values):
        return Row("negotiator", key_of(Pool=pool, NegotiatorName=name), values)

    now = int(time.time())
    pools = ("gone", "restarted", "failed over", "unreachable", "no longer sampled")
    cycle = {"LastNegotiationCycleEnd0": now - 2500, "LastNegotiationCycleDuration0": 1200}
    before = [negotiator(pool, "old", **cycle) for pool in pools]
    latest = [negotiator("restarted", "old"), negotiator("failed over", "spare", LastNegotiationCycleEnd0=now - 9)]
    schedds = [
        Row("schedd", key_of(Pool=pool, ScheddName=pool), {"Answered": pool != "unreachable"}) for pool in pools[:-1]
    ]
    rows = one_pass(now - 2400, negotiators=before) + one_pass(now, negotiators=latest, schedds=schedds)
    readings = read_gauges(Readings(store(each_archive, rows), now), [], "p", 150)
    lengths = {each.labels["pool"]: each.value for each in readings if each.gauge == "negotiation_cycle_seconds"}
    assert lengths == {"gone": 1200, "restarted": 1200}
    ages = [each for each in readings if each.gauge == "negotiation_age_seconds"]
    assert {(each.labels["pool"], each.labels["negotiator"]): each.value for each in ages} == {
        ("gone", "old"): 2500,
        ("restarted", "old"): 2500,
        ("failed over", "spare"): 9,
    }


def test_series_are_bounded_and_a_stale_snapshot_gives_only_its_time(archive):
    now = int(time.time())
    schedds = [Row("schedd", key_of(ScheddName=f"s{n}"), {"Answered": n != 350}) for n in range(400)]
    old = one_pass(now - 3600, queue=[Row("schedd", key_of(ScheddName="s0"), {"Held": 1})])
    alike = [Row("site", key_of(Site=name), {"Cores": 1}) for name in ("a\x1b", "a\\x1b")]
    stored = store(archive, old + one_pass(now, schedds=schedds, slots=alike))
    readings = read_gauges(Readings(stored, now), [], "p", 150)
    answered = {each.labels["schedd"]: each.value for each in readings if each.gauge == "schedd_answered"}
    assert (len(answered), answered["s350"]) == (MAX_DAEMONS_OR_SITES, 0)
    others = [(each.gauge, each.labels.get("site"), each.value) for each in readings if each.gauge != "schedd_answered"]
    assert others == [*(("site_cores", "a\\x1b", n) for n in (1, 0)), ("snapshot_timestamp_seconds", None, now - 3600)]
