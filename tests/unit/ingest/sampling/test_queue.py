import pytest

from archiver.classad.model import Format, RawAd
from archiver.classad.reading import parse
from archiver.config import Config
from archiver.ingest.sampling.jobs import JobGroup, JobGrouper, job_group_of, projection
from archiver.ingest.sampling.queue import sample_queue, summarise
from archiver.ingest.sampling.sample import Sample, pass_documents
from archiver.records.jobs.normalise import Normaliser
from archiver.records.snapshots.rows import ROW_LIMIT, key_of

NOW = 1_800_000_000
PRIVATE = {"pseudonymise": ["@people"], "key": "k" * 32}
CRAB = 'CRAB_UserHN = "alice"; CRAB_ReqName = "260301_070000:alice_crab_z"'
MEMORY = "Job has gone over cgroup memory limit of 100 megabytes."


def job(text="", number=0):
    """`text` has attributes parted by semicolons."""
    attributes = {"GlobalJobId": f'"ap#7.{number}#{NOW - 500}"', "ClusterId": 7, "ProcId": number, "JobStatus": 1}
    attributes |= {"Owner": '"bob"', "Cmd": '"/bin/sim"', "JobUniverse": 5, "RequestCpus": 1, "ServerTime": NOW}
    attributes |= {"QDate": NOW - 500, "EnteredCurrentStatus": NOW - 100}
    attributes |= dict(part.split(" = ", 1) for part in text.split("; ") if part)
    return RawAd("\n".join(f"{name} = {value}" for name, value in attributes.items()), "ap")


def sampled(*texts, since=0, **settings):
    """The bodies of a whole pass over one schedd, by kind and level."""
    ads = [job(text, number) for number, text in enumerate(texts)]
    sample = sample_queue(Normaliser(Config(**settings)), ads, "ap", "cm", since)
    whole, found = Sample(NOW, 180), {}
    whole.add("queue", "ap", sample)
    documents = [*sample.events, *pass_documents([whole], NOW, 180)]
    assert len({document.key for document in documents}) == len(documents)
    for document in documents:
        found.setdefault(f"{document.key.kind} {document.body.get('Level', '')}".strip(), []).append(document.body)
    return found


def pick(rows, *names):
    return sorted((tuple(row.get(name) for name in names) for row in rows), key=repr)


def test_pressure_counts_a_job_at_each_site_and_unique_pressure_at_its_only_one():
    rows = sampled('DESIRED_Sites = "A"', 'DESIRED_Sites = "A, B"; RequestCpus = 4', 'DESIRED_Sites = "C,B,B"', "")
    assert pick(rows["demand site"], "Site", "Pressure", "UniquePressure", "PressureCores") == [
        ("(any)", 1, 0, 1),
        ("A", 2, 1, 5),
        ("B", 2, 0, 5),
        ("C", 1, 0, 1),
    ]
    assert sum(row["Pressure"] for row in rows["demand task"]) == rows["queue total"][0]["Idle"] == 4
    assert sum(row["Pressure"] for row in rows["demand task"] if "B" in row["Site"]) == 2


def test_running_jobs_over_their_request_are_counted_though_they_are_otherwise_alike():
    asked = (
        "RequestMemory = 100; MaxWallTimeMins = 60; JobStatus = {}; ResidentSetSize_RAW = {}; JobCurrentStartDate = {}"
    )
    uses = [(2, 102400, 3600), (2, 102401, 10), (2, 5, 3601), (2, 200000, 4000), (1, 200000, 4000), (2, '"x"', 0)]
    rows = sampled(*(asked.format(status, kib, NOW - seconds) for status, kib, seconds in uses))
    fields = ("Queued", "Running", "RunningOverRequest", "RunningOverMemory", "RunningOverTime")
    assert pick(rows["queue group"], *fields) == [(1, 0, None, None, None), (5, 5, 3, 2, 2)]


def test_each_level_adds_up_and_dagmans_are_counted_apart():
    rows = sampled(
        f'{CRAB}; JobStatus = 2; RequestCpus = 8; RequestMemory = 100; MATCH_GLIDEIN_CMSSite = "T2_US_MIT"',
        f'{CRAB}; JobStatus = 6; MATCH_GLIDEIN_CMSSite = "T2_US_MIT"',
        f'{CRAB}; MATCH_GLIDEIN_CMSSite = "T2_US_MIT"; QDate = {NOW - 900}',
        CRAB,
        f"{CRAB}; JobStatus = 2; JobUniverse = 7; DAG_NodesReady = 12",
        'WMAgent_RequestName = "r"; JobPrio = 110000; JobStatus = 5; HoldReasonCode = 1; HoldReason = "by user"',
        "JobStatus = 4",
        "JobStatus = 3",
    )
    gauges = ("Running", "Idle", "Held", "RunningCores", "RunningCoresSeconds", "RunningMemoryMB", "DagmansRunning")
    assert pick(rows["queue total"], *gauges) == pick(rows["queue schedd"], *gauges) == [(2, 2, 1, 9, 1620, 100, 1)]
    assert pick(
        rows["queue group"], "Type", "UserName", "Site", "Tier", "PriorityBlock", "Running", "Idle", "Held"
    ) == [
        *[("analysis", "alice", "T2_US_MIT", "T2", None, 1, 0, 0)] * 2,  # their requests differ
        ("analysis", "alice", None, None, None, 0, 2, 0),
        ("production", "bob", None, None, "B1", 0, 0, 1),
    ]
    assert pick(rows["queue request"], "Idle", "OldestQDate", "Site") == [(2, NOW - 900, ["(any)"])]
    assert pick(rows["queue dagman"], "UserName", "DagmansRunning", "DAG_NodesReady") == [("alice", 1, 12)]
    assert pick(rows["queue hold"], "ReasonClass", "HoldReason", "Held") == [("user", "by user", 1)]
    assert ("T2_US_MIT", "analysis", 9) in pick(rows["demand type"], "Site", "Type", "RunningCores")


def test_running_jobs_are_grouped_by_equal_requests_and_a_site_knows_their_types():
    running = 'JobStatus = 2; MATCH_GLIDEIN_CMSSite = "A"; RequestMemory = 100'
    large = f'{running}; WMAgent_RequestName = "r"; RequestCpus = 4; MaxWallTimeMins = 60'
    rows = sampled(large, large, f"{large}; RequestMemory = 200", f"{running}; {CRAB}", running)
    assert pick(rows["queue group"], "Type", "RequestCpus", "RequestMemory", "MaxWallTimeMins", "Running") == [
        ("analysis", 1, 100, None, 1),
        ("other", 1, 100, None, 1),
        ("production", 4, 100, 60, 2),
        ("production", 4, 200, 60, 1),
    ]
    assert pick(rows["demand site"], "ProductionCores", "AnalysisCores", "RunningCores") == [(12, 1, 14)]


def test_a_job_on_the_schedd_itself_is_no_dagman_and_asks_for_no_site():
    rows = sampled(f"{CRAB}; JobUniverse = 12")
    assert pick(rows["queue total"], "Idle", "DagmansIdle") == [(1, 0)]
    assert "demand site" not in rows


def test_an_empty_queue_reads_zero_and_a_missing_one_reads_nothing():
    assert pick(sampled()["queue schedd"], "Running", "Idle", "Held") == [(0, 0, 0)]
    whole = Sample(NOW, 180)
    whole.add_missing("queue", "ap", "no answer")
    documents = pass_documents([whole], NOW, 180)
    queue = [document.body for document in documents if document.key.kind == "queue"]
    assert pick(queue, "Level", "SourcesAnswered", "Missing", "Idle") == [("pass", 0, ["ap"], None)]


def test_an_idle_grid_job_is_counted_but_is_no_demand():
    rows = sampled("JobUniverse = 9; RequestCpus = 8", "RequestCpus = 2")
    assert pick(rows["queue total"], "Idle", "IdleCores") == [(2, 10)]
    assert pick(rows["demand site"], "Pressure", "PressureCores") == pick(rows["queue request"], "Idle", "IdleCores")
    assert pick(rows["demand site"], "Pressure", "PressureCores") == [(1, 2)]


def test_cores_and_gpus_are_those_that_the_jobs_will_be_charged_for():
    rows = sampled(
        "JobStatus = 2; RequestCpus = isUndefined(TotalCpus) ? 1 : TotalCpus; CpusProvisioned = 64; RequestGPUs = 4",
        "JobUniverse = 11; MinHosts = 3; MaxHosts = 3; RequestCpus = 2; RequestGPUs = 1",
        "JobStatus = 5; RequestGPUs = 2",
    )
    gauges = ("RunningCores", "RunningGpus", "IdleCores", "IdleGpus", "HeldGpus", "Unreadable")
    assert pick(rows["queue total"], *gauges) == [(64, 4, 6, 3, 2, 0)]
    rows = sampled("JobStatus = 2; CpusProvisioned = 4", "CpusProvisioned = 16", records={"charge": "slot"})
    assert pick(rows["queue total"], "RunningCores", "IdleCores") == [(4, 1)]


VARIED = [
    f'{CRAB}; CRAB_Id = "17"',
    f'{CRAB}; CRAB_Id = "0-3"',
    f'{CRAB}; CRAB_Id = "2-3"',
    'DAGManJobId = 3; DAGNodeName = "fit_12"',
    'DAGManJobId = 3; DAGNodeName = "fit2d_12"',
    'DAGManJobId = 3; DAGNodeName = "12"',
    'JobUniverse = 7; Cmd = "/usr/bin/condor_dagman"; ClusterId = 3',
    'JobUniverse = 7; Cmd = "/usr/bin/condor_dagman"; ClusterId = 4',
    'Arguments = "--snakefile S --target-jobs align:x"; Iwd = "/runs/a"',
    'Arguments = "--snakefile S --target-jobs sort:x"; Iwd = "/runs/b"',
    'TransferInput = "/opt/vine_worker"; Args = "-M one"',
    'TransferInput = "/opt/vine_worker"; Args = "-M two"',
    f'Cmd = "/w/.command.run"; Iwd = "/w/ab/{"0" * 30}"',
    'JobStatus = 2; RemoteHost = "slot1@wn1.a.example.org"',
    'JobStatus = 2; RemoteHost = "slot1@wn1.b.example.org"',
    'JobStatus = 2; RemoteHost = "slot1@first.last@wn1.c.example.org"',
    'JobStatus = 2; RemoteHost = "slot1@10.0.0.1"',
    "RequestCpus = ProcId + 1",
    "RequestCpus = Hidden; Hidden = ProcId * 2",
]


@pytest.mark.parametrize("privacy", [{}, PRIVATE])
def test_jobs_are_named_as_their_history_will_be_although_alike_ones_are_normalised_once(privacy):
    config = Config(privacy=privacy)
    normaliser = Normaliser(config)
    profiler, asked = JobGrouper(normaliser, "ap"), {*projection(config), "ServerTime", "Hidden"}
    for number, text in enumerate(VARIED * 2):
        raw = job(text, number)
        assert {line.split()[0] for line in raw.text.split("\n")} <= asked
        profile, _, _ = profiler.read(raw)
        assert profile == job_group_of(normaliser, parse(raw), "ap")
        assert profile.work
        assert dict(profile.work).items() <= normaliser.documents([(parse(raw), "jobs", "")])[0].body.items()


DOUBLING = "; ".join(f"A{n} = strcat(A{n + 1}, A{n + 1})" for n in range(60))


@pytest.mark.parametrize(
    "text",
    [
        'RequestCpus = "eight"',
        "RequestCpus = -4",
        "RequestCpus = 9000000000000000000",
        "RequestCpus = TARGET.Cpus",
        "RequestMemory = 1e300",
        f'RequestCpus = size(A0); {DOUBLING}; A60 = "x"',
        "CRAB_UserHN = { 1, 2 }",
        "DESIRED_Sites = 7",
        'DESIRED_Sites = "' + ",".join(f"S{n}" for n in range(5000)) + '"',
    ],
    ids=lambda text: text[:30],
)
def test_a_job_with_an_unusable_value_is_counted_and_marked(text):
    rows = sampled(text, "")
    assert pick(rows["queue total"], "Idle", "IdleCores", "Unreadable") == [(2, 2, 1)]
    assert sum(row["Pressure"] for row in rows["demand site"]) == 2


def test_an_ad_that_is_not_utf8_is_counted():
    raw = RawAd(f'[ JobStatus = 1; Owner = "b\\351b"; QDate = {NOW}; RequestCpus = 2 ]', "ap", 0, Format.NEW)
    assert sample_queue(Normaliser(Config()), [raw], "ap", "cm").totals["IdleCores"] == 2


def test_rows_are_bounded_and_sums_and_other_users_survive():
    flood = [f'JobBatchName = "b{n}"; CMS_Type = "t{n}"; DESIRED_Sites = "S{n}"; RequestCpus = 2' for n in range(3000)]
    rows = sampled(*flood, *flood, 'Owner = "carol"')
    for level, gauge in [("queue group", "Idle"), ("queue request", "Idle"), ("demand task", "Pressure")]:
        assert len(rows[level]) <= 2 * ROW_LIMIT
        assert sum(row[gauge] for row in rows[level]) == 6001
        assert ("carol", "sim") in pick(rows[level], "UserName", "Task")
    for level in ("demand site", "demand type"):
        assert len(rows[level]) <= 2 * ROW_LIMIT
        assert sum(row["Pressure"] for row in rows[level]) == 6001


@pytest.mark.parametrize(("sites", "with_request"), [(3, 700), (15, 0)])
def test_running_jobs_requests_take_only_the_rows_that_users_and_sites_leave(sites, with_request):
    work = [(f"u{user}", f"S{site}", memory) for user in range(100) for site in range(sites) for memory in range(1, 5)]
    jobs = {
        JobGroup("Running", key_of(UserId=user), site=site, request=key_of(RequestMemory=mb)): mb
        for user, site, mb in work
    }
    rows = [row.fields() for row in summarise(jobs, "ap", "cm", {}).queue if row.level == "group"]
    assert sum("RequestMemory" in row for row in rows) == with_request
    assert sum(row["Running"] for row in rows if "(other)" not in row.values()) == 10 * 100 * sites


def test_an_eviction_is_not_charged_to_the_place_where_the_job_runs_now():
    vacated = f'VacateReason = "{MEMORY}"; LastVacateTime = {NOW - 101}; LastRemoteHost = "slot1@wn1.bad.org"'
    again = 'JobStatus = 2; RemoteHost = "slot1@wn2.good.org"; MachineAttrGLIDEIN_Site0 = "Good"'
    assert pick(sampled(f"{vacated}; {again}")["events"], "Host", "Site") == [("wn1.bad.org", "bad.org")]


def test_an_error_that_evicts_and_then_holds_a_job_is_one_event():
    vacated = f'VacateReason = "{MEMORY}"; LastVacateTime = {NOW - 101}; LastRemoteHost = "slot1@wn1.example.org"'
    held = f'{vacated}; JobStatus = 5; HoldReason = "{MEMORY}"; HoldReasonCode = 34'
    names = ("@timestamp", "ReasonClass", "JobId", "Host", "Site", "UserName")
    [as_hold], [as_vacate] = sampled(held)["events"], sampled(vacated)["events"]
    assert (as_hold["EventSource"], as_vacate["EventSource"]) == ("hold", "vacate")
    assert pick([as_hold], *names) == pick([as_vacate], *names)
    assert pick([as_hold], *names)[0][1:] == ("memory", "7.0", "wn1.example.org", "example.org", "bob")
    assert "events" not in sampled(held, since=NOW - 10)
    assert "events" not in sampled(f"{vacated}; LastVacateTime = {NOW + 10**8}")


def test_an_operators_pattern_classifies_reasons_and_secrets_leave_them():
    held = 'JobStatus = 5; HoldReason = "cvmfs is down, token=hunter2hunter2"'
    assert "events" not in sampled(held)
    rows = sampled(held, records={"error_patterns": {"cvmfs": "cvmfs is down"}})
    assert rows["events"][0]["ReasonClass"] == rows["queue hold"][0]["ReasonClass"] == "cvmfs"
    assert "hunter2" not in str(rows)


@pytest.mark.parametrize("privacy", [PRIVATE, {"allow": ["RequestCpus"]}, {"drop": ["Owner", "CRAB_*", "Hold*"]}])
def test_privacy_rules_reach_every_row(privacy):
    texts = [CRAB, f'{CRAB}; JobStatus = 5; HoldReason = "{MEMORY} /home/alice of bob"', "JobStatus = 2"]
    rows = sampled(*texts, privacy=privacy)
    assert "alice" in str(sampled(*texts))
    assert "alice" not in str(rows)
    assert "bob" not in str(rows)
    assert pick(rows["queue total"], "Running", "Idle", "Held") == [(1, 1, 1)]


@pytest.mark.parametrize(
    ("limits", "named"),
    [('"DB:2, other"', "db"), ('"sw.matlab license"', "license, sw.matlab"), ("5", None), ("A + B", None)],
)
def test_a_rejection_names_only_the_jobs_own_concurrency_limits(limits, named):
    every = "db, license, sw.matlab"
    rejected = f'LastRejMatchReason = "concurrency limit {every} reached "; LastRejMatchTime = {NOW}'
    [row] = sampled(f"ConcurrencyLimits = {limits}; {rejected}")["queue request"]
    assert row["LastRejMatchReason"] == f"concurrency limit {named or every} reached"
