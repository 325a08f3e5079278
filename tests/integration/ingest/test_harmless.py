"""A real pool with jobs and slots whose references take a daemon seconds to follow, and with two startds."""

import os
import time

import pytest

from archiver.classad.reading import parse
from archiver.condor import job_queue
from archiver.condor.collector import find_daemons
from archiver.config import Config
from archiver.core.workers import Worker, WorkerTimeoutError, call_isolated
from archiver.ingest.sampling.jobs import projection
from archiver.ingest.sampling.queue import sample_queue
from archiver.ingest.sampling.shadow_lines import ShadowLogEntry
from archiver.ingest.sampling.shadow_log import look_up
from archiver.records.jobs.normalise import Normaliser
from tests.integration.ingest.test_snapshots import Archive
from tests.lab import run_cli, wait_until

LEVELS = 22  # about 3 s for each attribute; 25 outlast condor_q's timeout
DOUBLING = "A0 = 1\n" + "".join(f"A{n + 1} = A{n} + A{n}\n" for n in range(LEVELS))
TOP = f"A{LEVELS}"
HELD = "executable = /bin/true\nhold = true\n"
HOSTILE = HELD + "".join(f"+{line}\n" for line in DOUBLING.splitlines())
UNSAFE = [
    f"+DESIRED_Sites = {TOP}",
    f"+CMS_Type = {{ [ a = {TOP} ] }}",
    f"+MySite = {TOP}",
    f"+MySecret = MY.{TOP}",
    f"request_cpus = 3\n+MaxWallTimeMins = {TOP}\nqueue 4",
]
SETTINGS = {"records": {"site_attributes": ["MySite"]}, "privacy": {"pseudonymise": ["MySecret"], "key": "k"}}
SECOND_STARTD = [
    "STARTD2 = $(STARTD)\nSTARTD2_ARGS = -f -local-name STARTD2\nSTARTD2.STARTD_NAME = second",
    "DAEMON_LIST = $(DAEMON_LIST) STARTD2\nDC_DAEMON_LIST = $(DC_DAEMON_LIST) STARTD2",
    "STARTD2.STARTD_LOG = $(LOG)/StartLog2\nSTARTD2.STARTD_ADDRESS_FILE = $(LOG)/.startd2_address",
    "STARTD2.STARTD_HISTORY = $(LOCAL_DIR)/startd2_history\nSTARTD2.EXECUTE = $(LOCAL_DIR)/work",
]


@pytest.fixture(scope="module", autouse=True)
def unanswered_query(make_module_pool):
    """A worker that asks a hung schedd. The other tests run during the 20 s that the bindings always wait."""
    pool = make_module_pool(1, startd=False)
    pool.schedds[0].stop()

    def read(_connection):
        os.environ["CONDOR_CONFIG"] = "ONLY_ENV"
        return list(job_queue.JobQueue(*find_daemons(pool.address), []))

    worker = Worker(read)
    yield worker
    worker.kill()


@pytest.fixture(scope="module")
def hostile_pool(make_module_pool):
    # With no query workers, the daemons answer in their own process, so their CPU time shows what a query cost.
    pool = make_module_pool(1, config=[*SECOND_STARTD, "SCHEDD_QUERY_WORKERS = 0", "COLLECTOR_QUERY_WORKERS = 0"])
    [schedd] = pool.schedds
    for text in UNSAFE:
        pool.submit(schedd, HOSTILE + text)
    pool.submit(schedd, f"{HELD}request_cpus = 2 * Half\n+Half = 4\nqueue 2")
    wait_until(lambda: "second@" in pool.run("condor_status", "-af", "Name"), 60, "the second startd")
    ran = [
        pool.submit(schedd, f'executable = /bin/true\nrequirements = {negation}regexp("second", TARGET.Name)')
        for negation in ("", "!")
    ]
    pool.wait_for(schedd, *ran)
    slot = (
        f'MyType = "Machine"\nName = "slot1@wn"\nMachine = "wn"\nMyAddress = "<{pool.address}>"\nRequirements = false'
    )
    odd = "".join(f"{name} = {TOP}\n" for name in ("MySite", "SlotType", "DynamicSlot", "GlideinMyType"))
    pool.advertise(f"{slot}\nCpus = 5\nMemory = 100\n{odd}{DOUBLING}", "UPDATE_STARTD_AD")
    record = f'{DOUBLING}ClusterId = 99\nProcId = 0\nOwner = "mallory"\nEnteredCurrentStatus = {TOP}\nJobPrio = {TOP}\n'
    schedd.append_history(f'{record}*** Offset = 0 ClusterId = 99 ProcId = 0 Owner = "mallory" CompletionDate = 0\n')
    return pool


@pytest.fixture
def isolated(hostile_pool, monkeypatch):
    """Calls a function with the schedd, in a worker."""
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    return lambda work: call_isolated(lambda: work(*find_daemons(hostile_pool.address)), 60)


def cpu_seconds(pool):
    """Of the schedd and the collector, with the history helpers that they have waited for."""
    daemons = [each for each in pool.master.children() if each.name() in ("condor_schedd", "condor_collector")]
    return sum(sum(each.cpu_times()[:4]) for each in daemons)


@pytest.fixture(scope="module")
def cost_of_following(hostile_pool):
    """The CPU time that the schedd takes to project one such attribute of one job."""
    before = cpu_seconds(hostile_pool)
    hostile_pool.schedds[0].queue("ClusterId == 1", "DESIRED_Sites")
    return cpu_seconds(hostile_pool) - before


@pytest.fixture
def follows_nothing(hostile_pool, cost_of_following):
    before = cpu_seconds(hostile_pool)
    yield
    assert cpu_seconds(hostile_pool) - before < cost_of_following / 2


@pytest.mark.usefixtures("follows_nothing")
def test_a_sample_counts_and_names_such_jobs(hostile_pool, server, prefix, tmp_path):
    archive = Archive(hostile_pool, server, prefix, tmp_path)
    archive.run('records.site_attributes = ["MySite"]\nprivacy = { pseudonymise = ["MySecret"], key = "k" }')
    assert archive.now("queue", "total", "Held", "HeldCores") == [(10, 4 + 4 * 3 + 2 * 8)]
    assert archive.now("slots", "total", "Cores") == [(8 + 8 + 5,)]
    sources = run_cli("status", "--json", "--state-dir", tmp_path / "state").json()["sources"]
    [(error, [warning])] = [(each["error"], each["warnings"]) for each in sources if each["name"] == "snapshots:pool"]
    assert error is None
    assert "ap1@localhost" in warning
    assert ": 1.0, 2.0, 3.0, 4.0, 5.0, 5.1, 5.2, 5.3. " in warning


@pytest.mark.usefixtures("follows_nothing")
@pytest.mark.parametrize(("narrowings", "cores"), [(3, 32), (0, 8 + 2 * 8)])
def test_many_such_jobs_are_counted_without_their_whole_ads(isolated, monkeypatch, narrowings, cores):
    def read(daemon):
        config = Config(**SETTINGS)
        ads = list(job_queue.JobQueue(daemon, projection(config)))
        return sample_queue(Normaliser(config), ads, "ap1", "cm").totals, sum("A0 = " in raw.text for raw in ads)

    monkeypatch.setattr(job_queue, "MAX_WHOLE_ADS", 2)
    monkeypatch.setattr(job_queue, "_MAX_NARROWINGS", narrowings)
    totals, whole_ads = isolated(read)
    assert (totals["Held"], totals["HeldCores"]) == (10, cores)
    assert whole_ads <= 2


@pytest.mark.usefixtures("follows_nothing")
def test_the_jobs_of_shadow_errors_are_found_in_the_queue_and_the_history(isolated):
    errors = [ShadowLogEntry((0, b""), int(time.time()), (n, 0), "slot1@wn", "other", "") for n in (1, 99, 7, 1000)]
    found = isolated(lambda daemon: look_up(Config(**SETTINGS), daemon, errors))
    assert sorted(found.jobs) == [(1, 0), (7, 0), (99, 0)]
    assert parse(found.jobs[99, 0]).values["owner"] == "mallory"
    assert list(found.sites) == ["wn"]


@pytest.mark.usefixtures("follows_nothing")
def test_doctor_measures_both_histories(hostile_pool, server, prefix, tmp_path):
    arguments = Archive(hostile_pool, server, prefix, tmp_path).arguments()
    (tmp_path / "config.toml").write_text("")
    answer = run_cli("doctor", "--json", *arguments).json()
    findings = {each["check"]: each["message"] for each in answer["findings"]}
    assert findings["history_span"].startswith("its history lasts about")
    assert "it honours -scanlimit" in findings["scan_limit"]
    words = findings["epoch_span"].replace(",", "").split()
    bytes_per_attempt = hostile_pool.schedds[0].epoch_file.stat().st_size / 2
    # Two rotated files of 20 MiB, by default.
    assert float(words[5]) * float(words[8]) == pytest.approx(40 * 2**20 / bytes_per_attempt, rel=0.15)


def test_each_startd_of_a_machine_is_read_and_a_name_that_matches_none_is_reported(
    hostile_pool, server, prefix, tmp_path
):
    archive = Archive(hostile_pool, server, prefix, tmp_path)
    result = archive.run('history.startds = ["localhost", "typo*"]\nsnapshots.enabled = false', status=1)
    assert "no startd matches typo*" in result.stderr
    assert sorted(each["ClusterId"] for each in archive.all("attempts")) == [7, 8]
    sources = run_cli("status", "--json", "--state-dir", tmp_path / "state").json()["sources"]
    assert {each["name"] for each in sources} >= {"startd:localhost", "startd:second@localhost"}


def test_a_query_that_the_bindings_give_up_counts_as_timed_out(unanswered_query):
    with pytest.raises(WorkerTimeoutError, match="cannot read the queue"):
        unanswered_query.result(60).unwrap()
