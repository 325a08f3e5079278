"""From an archive, through a real daemon's metrics and promtool, to the command that each alert names."""

import os
import subprocess
import time
from itertools import count

import pytest
from typer.testing import CliRunner

from archiver.cli import app
from archiver.config import Config
from archiver.core.times import iso_time
from archiver.demo.server import free_port
from archiver.ingest.pipeline import open_pipeline
from archiver.ingest.sources.batch import Batch
from archiver.questions.gauges import MAX_DAEMONS_OR_SITES, read_gauges
from archiver.records.kinds import GAUGE_KINDS
from archiver.records.snapshots.rows import Row, documents, key_of, pass_row
from archiver.records.transfers.documents import transfer_document
from archiver.store.templates import install_templates
from tests.ads import ad, convert
from tests.lab import UnavailableError, wait_until
from tests.lab.prometheus import RULES, check_alerts, pool_series, promtool, scrape
from tests.lab.small_inputs import write_config

ODD = "it's $(x) `y`; {{z}} *"  # users can name their jobs' site
QUOTED = "'it'\\''s $(x) `y`; {{z}} *'"
CACHE = "ca'c\\\"he"
QUICK = "[snapshots]\ninterval = 1\ntimeout = 4"


@pytest.fixture(scope="module", autouse=True)
def _valid_rules():
    try:
        promtool("check", "rules", "--lint-fatal", RULES)
    except UnavailableError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


def store(archive, rows):
    config = Config(url=[archive.server.url], index_prefix=archive.prefix, state_dir=archive.state_dir / "writer")
    pipeline = open_pipeline(config)
    install_templates(pipeline.client, config)
    assert pipeline.archive("test", Batch(documents=rows)).stored == len(rows)
    archive.server.refresh(f"{archive.prefix}-*")
    return pipeline.open_archive()


def one_pass(at, interval=180, **kinds):
    return [
        document
        for kind, rows in kinds.items()
        for document in documents(kind, GAUGE_KINDS[kind], at, interval, [*rows, pass_row(1, [])])
    ]


def snapshot(at, *, trouble):
    def schedd(name, **values):
        usual = {"Answered": True, "RecentDaemonCoreDutyCycle": 0.3, "PercentOfJobLimit": 50, "MaxJobsRunning": 4321}
        return Row("schedd", key_of(ScheddName=name), usual | (values if trouble else {}))

    def site(name, idle, **values):
        sizes = {"Pilots": 9, "Cores": 400, "IdleCores": idle, "ClaimedCores": 400 - idle}
        return Row("site", key_of(Site=name), sizes | values)

    def request(site, **values):
        key = key_of(ScheddName="holds", UserName="ann", Site=(site,), DESIRED_Sites=(site,), RequestMemory=64000)
        return Row("request", key, {"Idle": 50, "IdleCores": 50, "RequestCpus": 1} | values)

    def negotiator(name, seconds, age):
        cycle = {"Duration": seconds, "Phase4Duration": seconds, "End": at - age}
        values = {f"LastNegotiationCycle{part}0": value for part, value in cycle.items()}
        return Row("negotiator", key_of(Pool="cm", NegotiatorName=name), values)

    held = {"Held": 500 if trouble else 0, "HoldReason": "disk quota exceeded", "ReasonClass": "other"}
    silent = Row("schedd", key_of(ScheddName="silent"), {"Answered": False, "Error": "timed out"})
    return one_pass(
        at,
        queue=[
            Row("schedd", key_of(ScheddName="holds"), {"Held": held["Held"]}),
            Row("hold", key_of(ScheddName="holds", UserName="ann"), held),
            Row("schedd", key_of(ScheddName="always holds"), {"Held": 9200 if trouble else 9000}),
            request("full"),
            request("stranded"),
            request("invented by a user"),
            *([request("wanted"), request("gpus", IdleGpus=50)] if trouble else []),
        ],
        schedds=[
            schedd("sound"),
            schedd("busy", RecentDaemonCoreDutyCycle=0.99),
            schedd("limit", PercentOfJobLimit=100),
            silent if trouble else schedd("silent"),
        ],
        slots=[
            site("wanted", 300),
            Row("size", key_of(Site="wanted", Cpus=8, Memory=16000), {"Pilots": 9}),
            site("unwanted", 300, TotalGpus=8, IdleGpus=8),
            site("full", 20),
            site("stranded", 300, StrandedCores=300),
            site("gpus", 0, TotalGpus=8, IdleGpus=6),
        ],
        negotiators=[negotiator("slow", 777 if trouble else 20, 30), negotiator("hung", 20, 4000 if trouble else 30)],
    )


def history(now):
    numbers = count(1)

    def runs(site, host, jobs, banner="", age=600, **attributes):
        where = {"MATCH_EXP_JOB_GLIDEIN_Site": f'"{site}"', "LastRemoteHost": f'"slot1@{host}"', "Cmd": '"sim"'}
        times = {"submitted": now - 9 * 3600, "end": now - age, "JobCurrentStartDate": now - age - 8 * 3600}
        return "".join(ad(next(numbers), **where | times | attributes) + (banner or "***\n") for _ in range(jobs))

    def attempts(site, host, jobs, **attributes):
        ran = {"JobStatus": 2, "CompletionDate": None, "EpochWriteDate": now - 600, "NumShadowStarts": 1}
        return runs(site, host, jobs, "*** EPOCH ClusterId=1 ProcId=0 RunInstanceId=0\n", **ran | attributes)

    evicted = {"ExitCode": None, "VacateReasonCode": 1013, "VacateReason": '"the pilot was killed"'}
    removed = {"JobStatus": 3, "ExitCode": None, "RemoveReason": '"via condor_rm (by user alice)"'}
    gpus = {"RequestGPUs": 2, "GPUsAverageUsage": 0.0, "RemoteWallClockTime": 8 * 3600, "Owner": '"hoarder"'}
    return convert(
        "".join(
            runs("a", f"a{n}", 10) + attempts("a", f"a{n}", 10) + attempts("c", f"c{n}", 5, **evicted) for n in range(4)
        )
        + "".join(runs(ODD, f"b{n}", 5, ExitCode=42) for n in range(4))
        + runs("a", "hole", 60, ExitCode=127)
        + runs("a", "mended", 30, age=3 * 3600, ExitCode=1)
        + runs("a", "unlucky", 30, **removed)
        + runs("a", "gpu", 4, **gpus)
        + attempts("a", "flaky", 30, **evicted),
        archiving=True,
    ).documents


def transfers(now):
    def files(count, endpoint, failed=(), error=None):
        body = {"@timestamp": iso_time(now), "EpochWriteDate": now, "Endpoint": endpoint, "Site": "a"}
        body |= {"TransferFailed": int(bool(error)), "FailedEndpoints": list(failed), "ErrorClass": error}
        return [{name: value for name, value in body.items() if value or value == 0}] * count

    bodies = [
        *files(8, "sound", [CACHE]),
        *files(4, CACHE, [CACHE], "timeout"),
        *files(11, "busy", ["busy"], "server"),
        *files(12, "busy"),
        *files(30, "misspelt", ["misspelt"], "not_found"),
    ]
    return [transfer_document(body | {"TransferId": str(n)}) for n, body in enumerate(bodies)]


EVICTIONS = """--constraint 'Outcome == "Evicted"' --group-by Cause,EndReason"""
# Each alert, its labels, its command, and what that command must show.
TROUBLES = [
    ("HostFailsJobs", {"site": "a", "host": "hole"}, "job --failed --since 2h --host='hole'", "exit 127"),
    ("SiteFailsJobs", {"site": ODD}, f"job --failed --since 2h --site={QUOTED}", "exit 42"),
    (
        "HostEvictsJobs",
        {"site": "a", "host": "flaky"},
        f"query --kind attempts --since 2h --host='flaky' {EVICTIONS}",
        "the pilot was killed",
    ),
    (
        "SiteEvictsJobs",
        {"site": "c"},
        f"query --kind attempts --since 2h --site='c' {EVICTIONS}",
        "the pilot was killed",
    ),
    ("HeldJobsSpike", {"schedd": "holds"}, "report idle --since 2h --schedd='holds'", "disk quota exceeded"),
    ("ScheddSilent", {"schedd": "silent"}, "report schedds --since 2h --schedd='silent'", "timed out"),
    ("ScheddBusy", {"schedd": "busy"}, "report schedds --since 2h --schedd='busy'", "0.99"),
    ("ScheddAtJobLimit", {"schedd": "limit"}, "report schedds --since 2h --schedd='limit'", "100"),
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


def test_each_trouble_fires_one_alert_whose_command_explains_it(each_archive, start_cli, tmp_path):
    archive, now = each_archive, int(time.time())
    store(archive, snapshot(now - 100, trouble=False))
    port = start_daemon(start_cli, archive, tmp_path)
    quiet = pool_series(scrape_when(port, has_snapshot(now - 100)))
    check_alerts(tmp_path, {name: f"{value}x120" for name, value in quiet.items()}, [], 120)

    store(archive, history(now) + transfers(now))
    store(archive, snapshot(now - 50, trouble=True))
    promtool("check", "metrics", stdin=(metrics := scrape_when(port, has_snapshot(now - 50))))
    assert not any(text in metrics for text in ("invented", "hoarder", "mended", "unlucky"))
    series = {}
    for name, value in pool_series(metrics).items():
        quiet_minutes = 45 if 'state="held"' in name else 5  # a spike is news for an hour only
        before = " ".join([str(quiet.get(name, "_"))] * quiet_minutes)
        for instance in ("one", "two"):  # two archivers on one prefix
            series[name.replace("{", f'{{instance="{instance}",', 1)] = f"{before} {value}x70"
    expected = [
        (name, labels | {"index_prefix": archive.prefix}, f"condor-archiver {words} --index-prefix {archive.prefix}")
        for name, labels, words, _ in TROUBLES
    ]
    check_alerts(tmp_path, series, expected, 70)

    for (_, _, command), (*_, cause) in zip(expected, TROUBLES, strict=True):
        split = subprocess.run(["sh", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True, check=True)
        words = [*split.stdout.splitlines()[1:], "--url", archive.url]
        result = CliRunner().invoke(app, words, catch_exceptions=False, env={"COLUMNS": "250"})
        assert (result.exit_code, cause in result.stdout) == (0, True), f"{command}\n{result.output}"


def test_old_snapshots_raise_an_alert_of_their_own_and_a_short_trouble_none(tmp_path):
    series = {
        'condor_pool_snapshot_timestamp_seconds{index_prefix="p"}': "0+60x10 600x50",
        'condor_pool_schedd_answered{index_prefix="p",schedd="s"}': "1x30 0x6 1x20",
    }
    check_alerts(tmp_path, series, [], 37)
    stale = ("SnapshotsStale", {"index_prefix": "p"}, "condor-archiver doctor --index-prefix p")
    check_alerts(tmp_path, series, [stale], 50)


def test_a_saturated_schedd_that_answers_now_and_then_raises_an_alert(tmp_path):
    labels = '{index_prefix="p",schedd="s"}'
    series = {
        f"condor_pool_schedd_answered{labels}": "1x4 0x4 " * 4,
        f"condor_pool_schedd_duty_cycle_ratio{labels}": "0.99x4 stale _x4 " * 4,
    }
    command = "condor-archiver report schedds --since 2h --schedd='s' --index-prefix p"
    check_alerts(tmp_path, series, [("ScheddBusy", {"index_prefix": "p", "schedd": "s"}, command)], 33)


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
    scrape_when(port, lambda found: not found)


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
    readings, _ = read_gauges(store(each_archive, rows), now)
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
    readings, _ = read_gauges(store(archive, old + one_pass(now, schedds=schedds, slots=alike)), now)
    answered = {each.labels["schedd"]: each.value for each in readings if each.gauge == "schedd_answered"}
    assert (len(answered), answered["s350"]) == (MAX_DAEMONS_OR_SITES, 0)
    others = [(each.gauge, each.labels.get("site"), each.value) for each in readings if each.gauge != "schedd_answered"]
    assert others == [*(("site_cores", "a\\x1b", n) for n in (1, 0)), ("snapshot_timestamp_seconds", None, now - 3600)]
