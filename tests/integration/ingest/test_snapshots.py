"""Snapshots of a real pool whose every job is known."""

import socket
import threading
import time
from datetime import datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from operator import itemgetter

import pytest

from archiver.classad.reading import parse
from archiver.condor import job_queue
from archiver.condor.collector import find_daemons
from archiver.config import Config
from archiver.core.workers import call_isolated
from archiver.records.kinds import KINDS
from tests.integration.store.test_security import ARCHIVE, READ, SETUP, documented_role
from tests.lab import run_cli, wait_until
from tests.lab.kibana import KibanaStandIn
from tests.lab.pool_config import PROMPT_UPDATES
from tests.lab.release import release_tree
from tests.lab.servers import basic_authorization
from tests.unit.ingest.sampling.factory_files import factory_files

SLEEP = "executable = /bin/sleep\narguments = 3000\nrequest_memory = 100\n"
CRAB = '+CRAB_UserHN = "alice"\n+CRAB_ReqName = "260301_070000:alice_crab_z"\n'
WMAGENT = '+WMAgent_RequestName = "r"\n+WMAgent_SubTaskName = "/r/reco"\n'
WAIT = f"{SLEEP}requirements = false\n"
BROKEN = f"{SLEEP}should_transfer_files = yes\nskip_filechecks = true\ntransfer_input_files = /no/such/file\n"
DOUBLING = "".join(f"+A{n} = strcat(A{n + 1}, A{n + 1})\n" for n in range(12))
GPUS_AND_BACKFILL = [
    "MACHINE_RESOURCE_GPUs = GPU-a, GPU-b, GPU-c",
    *(f"SLOT_TYPE_{n} = 100%\nSLOT_TYPE_{n}_PARTITIONABLE = true\nNUM_SLOTS_TYPE_{n} = 1" for n in (1, 2)),
    "SLOT_TYPE_2_BACKFILL = true\nSLOT_TYPE_2_START = false",
]
GROUPS = ["GROUP_NAMES = physics", "GROUP_QUOTA_physics = 6", "GROUP_ACCEPT_SURPLUS = true"]
OVERDUE = '+MaxWallTimeMins = 90\naccounting_group = physics\n+ProjectName = "higgs"\n'
PILOT = """MyType = "Machine"
Name = "slot1@glidein_{0}@wn{0}.example.org"
Machine = "wn{0}.example.org"
MyAddress = "<COLLECTOR?sock={0}>"
Requirements = false
GLIDEIN_CMSSite = "T2_XX_Pilots"
State = "{1}"
{2}"""
FACTORY = """MyType = "glidefactory"
Name = "ce1@v1@ads"
FactoryName = "ads"
EntryName = "ce1"
GLIDEIN_CMSSite = "T2_XX_Pilots"
GlideinConfigPerEntryMaxHeld = 5

MyType = "glidefactoryclient"
Name = "ce1@v1@ads@frontend"
ReqFactoryName = "ads"
ReqEntryName = "ce1"
GlideinMonitorStatusRunning = 3
GlideinMonitorStatusIdle = 2
GlideinMonitorStatusHeld = 5"""


@pytest.fixture(scope="module")
def known_pool(make_module_pool):
    site = [
        'GLIDEIN_CMSSite = "T2_XX_Lab"',
        "STARTD_ATTRS = GLIDEIN_CMSSite",
        "SYSTEM_JOB_MACHINE_ATTRS = GLIDEIN_CMSSite",
    ]
    pool = make_module_pool(3, config=[*site, *GPUS_AND_BACKFILL, *GROUPS, *PROMPT_UPDATES])
    first, second, _ = pool.schedds
    pool.submit(first, f"{SLEEP}{CRAB}{OVERDUE}request_cpus = 2\nrequest_gpus = 1\nqueue 2")
    pool.submit(first, f'{WAIT}{CRAB}+DESIRED_Sites = "T2_XX_Lab"\n+MaxWallTimeMins = 60\nqueue 3')
    pool.submit(first, f"{BROKEN}{CRAB}hold = $(held)\nqueue held in (false, true)")
    pool.submit(second, f'{WAIT}{WMAGENT}+DESIRED_Sites = "T2_XX_Lab,T1_XX_Far"\nrequest_cpus = 8\nqueue 4')
    pool.submit(second, f"{SLEEP}hold = true\nqueue 2")
    pool.submit(second, f'{WAIT}batch_name = odd\n{DOUBLING}+A12 = "{"x" * 2000}"\nrequest_gpus = size(A0)')
    pool.write("node.sub", f"{WAIT}queue")
    pool.submit_dag(second, "JOB fit1 node.sub\nJOB fit2 node.sub\nPARENT fit1 CHILD fit2")
    multicore = "PartitionableSlot = true\nTotalSlotCpus = 8\nTotalSlotMemory = 16000\nCpus = 3\nMemory = 4000"
    pilots = [
        PILOT.format(1, "Unclaimed", multicore),
        PILOT.format(2, "Unclaimed", f"{multicore}\nGLIDEIN_ToRetire = {int(time.time()) - 60}"),
        PILOT.format(3, "Claimed", "Cpus = 1\nMemory = 2000"),
    ]
    pool.advertise("\n\n".join(pilots).replace("COLLECTOR", pool.address), "UPDATE_STARTD_AD")
    pool.advertise(FACTORY)
    wait_until(lambda: [len(first.queue(f"JobStatus == {n}", "ProcId")) for n in (2, 5)] == [2, 2], 90, "jobs to start")
    # One job fails on each side of a rotation. With a tiny MAX_SHADOW_LOG, HTCondor would overwrite its rotated files.
    first.shadow_log.rename(first.shadow_log.with_suffix(".old"))
    first.run("condor_release", "3.1")
    wait_until(lambda: len(first.queue("HoldReasonCode == 13", "ProcId")) == 2, 90, "the second job to fail")
    first.run("condor_rm", "3.1")
    wait_until(lambda: first.history("ClusterId == 3", "ProcId"), 90, "a job to reach the history")
    wait_until(lambda: second.queue("DAGNodeName =!= undefined", "ProcId"), 90, "the DAG's node")
    first.run("condor_qedit", "1", "JobCurrentStartDate", str(int(time.time()) - 7200))
    settled = [
        ("-any", 'MyType == "Accounting" && Name == "physics" && WeightedResourcesUsed == 4'),
        ("-any", 'Machine == "localhost" && PartitionableSlot && Cpus == 4 && BackfillSlot =!= true'),
        ("-any", "BackfillSlot"),
        ("-schedd", "TotalRunningJobs == 2"),
        ("-any", 'MyType == "Accounting" && !IsAccountingGroup && WeightedResourcesUsed == 4'),
    ]
    for kind, constraint in settled:
        command = ["condor_status", kind, "-constraint", constraint, "-af", "Name"]
        wait_until(partial(pool.run, *command), 90, constraint, 0.5)
    # No other job will start, and each cycle of this pool takes a tenth of a second of CPU.
    pool.reconfigure(["NEGOTIATOR_INTERVAL = 10", "NEGOTIATOR_CYCLE_DELAY = 10", "NEGOTIATOR_MIN_INTERVAL = 10"])
    return pool


@pytest.fixture(scope="module")
def factory_url(tmp_path_factory):
    directory = tmp_path_factory.mktemp("monitor")
    for name, content in factory_files(int(time.time())).items():
        (directory / name).write_bytes(content)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as web:
        thread = threading.Thread(target=web.serve_forever)
        thread.start()
        yield f"http://127.0.0.1:{web.server_port}"
        web.shutdown()
        thread.join()


class Archive:
    def __init__(self, pool, server, prefix, directory):
        self.pool, self.server, self.prefix, self.directory = pool, server, prefix, directory
        self.address = pool.address

    def arguments(self, settings="", state="state"):
        (config := self.directory / "config.toml").write_text(f"history.enabled = false\n{settings}")
        where = ["--url", self.server.url, "--index-prefix", self.prefix, "--state-dir", self.directory / state]
        return ["--config", config, *where, "--pool", self.address]

    def run(self, settings="", *more, status=0, state="state"):
        result = run_cli("run", "--once", *self.arguments(settings, state), *more)
        assert result.status == status, result.stderr
        return result

    def all(self, kind):
        return list(self.server.documents(f"{self.prefix}-{kind}-*").values())

    def now(self, kind, level, *names):
        """Those fields of the level's rows in the latest complete pass."""
        rows = self.all(kind)
        latest = max(row["@timestamp"] for row in rows if row["Level"] == "pass")
        chosen = [row for row in rows if (row["@timestamp"], row["Level"]) == (latest, level)]
        return sorted((tuple(row.get(name) for name in names) for row in chosen), key=repr)


@pytest.fixture
def archive(known_pool, server, prefix, tmp_path):
    return Archive(known_pool, server, prefix, tmp_path)


def following(pool):
    return f'snapshots.shadow_logs = {{ "{pool.schedds[0].name}" = "{pool.schedds[0].shadow_log}" }}\n'


@pytest.fixture(scope="module")
def sampled(known_pool, each_server, make_prefix, tmp_path_factory, factory_url):
    """Two passes, with the one pool given twice, as if its schedds flocked to a second."""
    archive = Archive(known_pool, each_server, make_prefix(), tmp_path_factory.mktemp("sampled"))
    settings = f'snapshots.factory_urls = ["{factory_url}"]\n{following(known_pool)}'
    for _ in range(2):
        archive.run(settings, "--pool", known_pool.address.replace("127.0.0.1", "localhost"))
    return archive


def test_the_queue(sampled):
    gauges = ("Running", "RunningCores", "Idle", "IdleCores", "Held", "DagmansRunning", "Unreadable")
    assert sampled.now("queue", "total", *gauges) == [(2, 4, 9, 37, 3, 1, 1)]
    assert sampled.now("queue", "schedd", "ScheddName", "Running", "Idle", "Held") == [
        ("ap1@localhost", 2, 3, 1),
        ("ap2@localhost", 0, 6, 2),
        ("ap3@localhost", 0, 0, 0),
    ]
    groups = sampled.now("queue", "group", "Type", "UserName", "Task", "Site", "Running")
    assert ("analysis", "alice", "260301_070000:alice_crab_z", "T2_XX_Lab", 2) in groups
    requests = sampled.now("queue", "request", "SubTask", "RequestCpus", "MaxWallTimeMins", "DESIRED_Sites", "Idle")
    assert requests == [
        ("analysis", 1, 60, ["T2_XX_Lab"], 3),
        ("fit", 1, None, None, 1),
        ("reco", 8, None, ["T1_XX_Far", "T2_XX_Lab"], 4),
        (None, 1, None, None, 1),
    ]
    assert sampled.now("queue", "hold", "ReasonClass", "Held") == [("transfer_input", 1), ("user", 2)]
    assert sampled.now("queue", "dagman", "ScheddName", "DagmansRunning") == [("ap2@localhost", 1)]


def test_running_jobs_have_their_project_and_group_and_are_over_their_request(sampled):
    fields = ("Project", "Group", "Country", "Queued", "RunningOverRequest", "RunningOverMemory", "RunningOverTime")
    assert ("higgs", "physics", "XX", 2, 2, 0, 2) in sampled.now("queue", "group", *fields)
    assert ("physics", 6, 4) in sampled.now("negotiators", "group", "Group", "EffectiveQuota", "WeightedResourcesUsed")


def test_the_aliases_show_only_the_latest_pass_and_runs_from_cron_cover_the_time_between_them(sampled):
    first, second = sorted(
        (row for row in sampled.all("queue") if row["Level"] == "total"), key=itemgetter("@timestamp")
    )
    for kind in ("queue", "demand", "schedds", "slots", "negotiators", "factories"):
        shown = sampled.server.documents(f"{sampled.prefix}-now-{kind}").values()
        assert len(shown) == sum(row["@timestamp"] == second["@timestamp"] for row in sampled.all(kind)) > 1
        assert {row["@timestamp"] for row in shown} == {second["@timestamp"]}
    apart = (datetime.fromisoformat(second["@timestamp"]) - datetime.fromisoformat(first["@timestamp"])).seconds
    assert first["Interval"] == 150
    assert second["Interval"] in (apart, 60)
    assert second["RunningSeconds"] == 2 * second["Interval"]


def test_demand(sampled):
    assert sampled.now("demand", "site", "Site", "Pressure", "UniquePressure", "Running") == [
        ("(any)", 2, 0, 0),
        ("T1_XX_Far", 4, 0, 0),
        ("T2_XX_Lab", 7, 3, 2),
        ("T2_XX_Pilots", 0, 0, 0),
        ("T2_XX_Web", 0, 0, 0),
    ]


def test_slots_and_factories(sampled):
    gauges = ("SingleCorePilots", "MulticorePilots", "ClaimedCores", "IdleCores", "RetiringCores")
    assert sampled.now("slots", "site", "Site", *gauges) == [
        ("T2_XX_Lab", 0, 1, 4, 4, 0),
        ("T2_XX_Pilots", 1, 2, 11, 3, 3),
        ("T2_XX_Web", 0, 0, 0, 0, 0),
    ]
    assert sampled.now("slots", "total", "TotalGpus", "ClaimedGpus", "IdleGpus") == [(3, 2, 1)]
    assert sampled.now("queue", "total", "RunningGpus") == [(2,)]
    assert ("T2_XX_Pilots", 3, 4000) in sampled.now("slots", "free", "Site", "Cpus", "Memory")
    assert sampled.now(
        "factories", "entry", "FactoryName", "EntryStatus", "IdlePilots", "RunningPilots", "HeldPilots"
    ) == [
        ("ads", "held at limit", 2, 3, 5),
        ("web", "downtime", 0, 0, 0),
        ("web", "idle at limit", 20, 0, 3),
    ]


def test_daemons_and_health(sampled):
    first, *_ = sampled.now("schedds", "schedd", "ScheddName", "Answered", "TotalRunningJobs", "MaxDagmansRunning")
    assert first == ("ap1@localhost", True, 2, 500)
    [(duration,)] = sampled.now("negotiators", "negotiator", "LastNegotiationCycleDuration0")
    assert duration >= 0
    assert sampled.now("negotiators", "submitter", "AccountingGroup", "WeightedResourcesUsed") == [
        ("physics", 4),
        (None, 0),
    ]
    assert ("snapshots:pool", 0) in sampled.now("health", "source", "Source", "Failing")


def test_errors_are_tied_to_job_and_site_once_each(sampled):
    events = sampled.all("events")
    assert {(each["JobId"], each["UserName"], each["Site"], each["Host"]) for each in events} == {
        ("3.0", "alice", "T2_XX_Lab", "localhost"),
        ("3.1", "alice", "T2_XX_Lab", "localhost"),
    }
    assert [each["ReasonClass"] for each in events if each["EventSource"] != "shadow_log"] == ["transfer_input"]
    files = list(sampled.pool.schedds[0].directory.glob("ShadowLog*"))
    # The shadow always logs the failed upload. It often exits before it logs "File transfer failed".
    assert [file.read_text().count("): DoUpload: ") for file in files] == [1, 1]
    logged = [each["Message"] for each in events if each["EventSource"] == "shadow_log"]
    assert sum(message.startswith("DoUpload: ") for message in logged) == 2


def test_a_total_over_several_passes_is_right_under_a_filter(sampled):
    def total(kind, field, **terms):
        query = {"bool": {"filter": [{"term": {name: value}} for name, value in terms.items()]}}
        body = {"size": 0, "query": query, "aggs": {"sum": {"sum": {"field": field}}}}
        return sampled.server.request("POST", f"/{sampled.prefix}-{kind}-*/_search", body)["aggregations"]["sum"][
            "value"
        ]

    assert total("demand", "Passes") == 2
    assert total("demand", "Pressure", Level="task", Site="T2_XX_Lab") == 2 * 7
    assert total("queue", "RunningCoresSeconds", Level="group", UserName="alice") == 4 * total(
        "queue", "Interval", Level="pass"
    )


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"jobs", "attempts", "transfers", "trends"}))
def test_every_field_written_is_declared(sampled, kind):
    assert set() < {name for row in sampled.all(kind) for name in row} <= KINDS[kind].fields.keys()


def test_what_does_not_answer_is_missing_and_not_zero(archive, factory_url):
    stopped = archive.pool.schedds[1]
    stopped.stop()
    try:
        result = archive.run(f'snapshots.timeout = 6\nsnapshots.factory_urls = ["{factory_url}/wrong"]', status=1)
    finally:
        stopped.cont()
    assert stopped.name in result.stderr
    assert "answered 404" in result.stderr
    assert archive.now("queue", "pass", "SourcesAnswered", "Missing") == [(2, [stopped.name])]
    assert archive.now("queue", "schedd", "ScheddName", "Idle") == [("ap1@localhost", 3), ("ap3@localhost", 0)]
    assert (stopped.name, False, None) in archive.now("schedds", "schedd", "ScheddName", "Answered", "TotalIdleJobs")
    assert archive.now("factories", "pass", "Missing") == [([f"{factory_url}/wrong"],)]
    assert archive.now("slots", "total", "Cores") == [(25,)]
    archive.run()  # the schedd answers a probe, so it is read at once
    assert archive.now("queue", "total", "Idle") == [(9,)]


def test_a_hung_collector_costs_its_own_pool_and_nothing_where_it_has_a_spare(archive):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hung = f"127.0.0.1:{silent.getsockname()[1]}"
        archive.address = f"{hung},{archive.pool.address}"
        archive.run("snapshots.timeout = 6\nhistory.timeout = 6", "--pool", hung, status=1)
    assert archive.now("queue", "total", "Idle") == [(9,)]
    assert archive.now("queue", "pass", "Missing") == archive.now("slots", "pass", "Missing") == [([hung],)]


def test_pseudonyms_reach_every_kind(archive):
    archive.run(f'privacy = {{ pseudonymise = ["@people"], key = "k" }}\n{following(archive.pool)}')
    owner = archive.pool.schedds[0].queue("true", "Owner")[0]["Owner"]
    for kind in ("queue", "demand", "events", "negotiators"):
        rows = archive.all(kind)
        assert {row["UserName"][:5] for row in rows if "UserName" in row} == {"anon-"}
        # The negotiator is named after the account that the pool runs as.
        text = str([row | {"NegotiatorName": ""} for row in rows])
        assert "alice" not in text
        assert f"'{owner}" not in text


def test_two_shards_give_the_totals_of_one(archive):
    for shard in "12":
        archive.run("", "--shard", f"{shard}/2", state=shard)
    assert [(row["Idle"], row["Held"]) for row in archive.all("queue") if row["Level"] == "total"] == [(9, 3)]
    assert {row["Shard"] for row in archive.all("health")} == {"1/2", "2/2"}


def test_archivers_of_different_schedds_add_up_and_count_what_both_sample_once(
    known_pool, each_server, prefix, tmp_path
):
    archive = Archive(known_pool, each_server, prefix, tmp_path)
    archive.run("", "--schedd", "ap1*", "--schedd", "ap3*", state="a")
    assert archive.now("queue", "total", "Idle") == [(3,)]
    archive.address = known_pool.address.replace("127.0.0.1", "localhost")
    archive.run("", "--schedd", "ap2*", "--schedd", "ap3*", state="b")
    for passes in (1, 2):
        assert [row["Idle"] for row in archive.all("queue") if row["Level"] == "total"] == [9] * passes
        assert sum(idle for (idle,) in archive.now("queue", "group", "Idle")) == 9
        assert archive.now("queue", "pass", "SourcesAnswered", "SourcesMissing") == [(3, 0)]
        assert ("T2_XX_Lab", 7) in archive.now("demand", "site", "Site", "Pressure")
        assert archive.now("slots", "total", "Cores") == [(25,)]
        assert archive.now("factories", "total", "HeldPilots") == [(5,)]
        assert len(archive.now("negotiators", "negotiator", "NegotiatorName")) == 1
        if passes == 1:
            archive.run("", "--schedd", "ap2*", "--schedd", "ap3*", state="b")


def test_a_newcomer_joins_a_lone_archiver_and_each_total_is_whole_or_names_what_it_lacks(archive):
    first, second, third = (schedd.name for schedd in archive.pool.schedds)
    lone, newcomer = ("--schedd", first, "--schedd", third), ("--schedd", second)
    alone, partial, whole = (3, 2, None), (6, 1, [first, third]), (9, 3, None)

    def passes():
        rows = sorted(archive.all("queue"), key=lambda row: row["@timestamp"])
        totals, closing = ([row for row in rows if row["Level"] == level] for level in ("total", "pass"))
        return [
            (total["Idle"], end["SourcesAnswered"], end.get("Missing"))
            for total, end in zip(totals, closing, strict=True)
        ]

    for schedds, state in ((lone, "a"), (lone, "a"), (newcomer, "b"), (newcomer, "b")):
        archive.run("", *schedds, state=state)
    assert passes()[-1] == partial
    archive.run("", *lone, state="a")
    # The time between the commands decides whether a sample joins the current pass or begins the next.
    one, two, *between, last = passes()
    assert (one, two, last) == (alone, alone, whole)
    assert all(row == partial for row in between)


def test_archivers_that_race_and_may_only_write_add_up(known_pool, secure_elasticsearch, prefix, tmp_path, start_cli):
    server = secure_elasticsearch
    role = {"indices": [{"names": [f"{prefix}-*"], "privileges": ["index", "auto_configure"]}]}

    def login(user):
        settings = {"USERNAME": user.user, "PASSWORD": user.password, "CA_FILE": str(server.ca_file)}
        return {f"CONDOR_ARCHIVER_SERVER_{name}": value for name, value in settings.items()}

    assert run_cli("setup", "--url", server.url, "--index-prefix", prefix, env=login(server.admin)).status == 0
    archive, writer = Archive(known_pool, server, prefix, tmp_path), login(server.add_user(f"{prefix}-writer", role))
    commands = [[*archive.arguments(state=name), "--schedd", f"{name}*"] for name in ("ap1", "ap2", "ap3")]
    for run in [start_cli("run", "--once", *command, env=writer) for command in commands]:
        result = run.wait()
        assert result.status == 0, result.stderr
    assert [(row["Idle"], row["Held"]) for row in archive.all("queue") if row["Level"] == "total"] == [(9, 3)]
    assert archive.now("queue", "pass", "SourcesAnswered") == [(3,)]


def test_the_released_role_goes_on_archiving_and_is_told_what_to_grant(
    known_pool, secure_elasticsearch, prefix, tmp_path
):
    server, archive = secure_elasticsearch, Archive(known_pool, secure_elasticsearch, prefix, tmp_path)
    released = (release_tree() / "docs/security.md").read_text()

    def run_as(name, role, *words):
        user = logins[name] = logins.get(name) or server.add_user(f"{prefix}-{name}", role)
        settings = {"USERNAME": user.user, "PASSWORD": user.password, "CA_FILE": str(server.ca_file)}
        return run_cli(*words, env={f"CONDOR_ARCHIVER_SERVER_{name}": value for name, value in settings.items()})

    logins = {}
    with KibanaStandIn() as site:
        where = ["--url", server.url, "--index-prefix", prefix, "--kibana-url", site.url]
        assert run_as("setup", documented_role(SETUP, prefix, released), "setup", *where).status == 0
    old = documented_role(ARCHIVE, prefix, released)
    result = run_as("old", old, "run", "--once", *archive.arguments())
    assert (result.status, archive.now("queue", "total", "Idle")) == (0, [(9,)])
    assert f"grant this user `manage` on {prefix}-now-*, {prefix}-queue-*" in result.stderr
    assert f"lacks `manage` on {prefix}-now-*" in run_as("old", old, "doctor", "--json", *archive.arguments()).stdout
    assert server.count(f"{prefix}-now-queue") == 0

    result = run_as("new", documented_role(ARCHIVE, prefix), "run", "--once", *archive.arguments())
    assert (result.status, "manage" in result.stderr) == (0, False), result.stderr
    reader = basic_authorization(*server.add_user(f"{prefix}-reader", documented_role(READ, prefix, released)))
    status, found = server.exchange("GET", f"/{prefix}-now-queue/_search?q=Level:total", headers=reader)
    assert (status, [hit["_source"]["Idle"] for hit in found["hits"]["hits"]]) == (200, [9])


def test_an_archiver_that_cannot_share_its_sample_stores_its_own_and_says_so(archive):
    archive.server.request("PUT", f"/{archive.prefix}-health-undated", {"settings": {"index.blocks.write": True}})
    assert "the totals leave out any other archiver" in archive.run().stderr
    assert archive.now("queue", "total", "Idle") == [(9,)]


def test_the_daemon_samples_on_the_clock_and_misses_a_schedd_that_left(archive, start_cli):
    def passes():
        return [row for row in archive.all("schedds") if row["Level"] == "pass"]

    gone = 'MyType = "Scheduler"\nName = "gone@localhost"\nMyAddress = "{}"'
    address = archive.pool.run("condor_status", "-schedd", "ap3@localhost", "-af", "MyAddress").strip()
    archive.pool.advertise(gone.format(address), "UPDATE_SCHEDD_AD")
    try:
        daemon = start_cli("run", *archive.arguments("snapshots.interval = 2"))
        wait_until(passes, 60, "a pass", 0.5)
    finally:
        query = 'MyType = "Query"\nTargetType = "Scheduler"\nRequirements = TARGET.Name == "gone@localhost"'
        archive.pool.advertise(query, "INVALIDATE_SCHEDD_ADS")
    wait_until(lambda: any(row.get("Missing") == ["gone@localhost"] for row in passes()), 60, "a missing schedd", 0.5)
    assert daemon.stop().status == 0
    assert all(int(row["@timestamp"][-3:-1]) % 2 == 0 for row in passes())


def test_pages_hold_each_job_once(known_pool, monkeypatch):
    def job_ids():
        [daemon] = find_daemons(known_pool.address, name="ap2@localhost")
        return sorted(parse(raw).values["globaljobid"] for raw in job_queue.JobQueue(daemon, ["GlobalJobId"]))

    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    monkeypatch.setattr(job_queue, "PAGE_JOBS", 2)
    expected = sorted(ad["GlobalJobId"] for ad in known_pool.schedds[1].queue("true", "GlobalJobId"))
    assert call_isolated(job_ids, Config().snapshots.timeout) == expected
