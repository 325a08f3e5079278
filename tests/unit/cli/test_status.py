import json
import re
import socket
import time
from multiprocessing import RawValue
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from archiver.config import Config
from archiver.core.workers import Worker
from archiver.daemon.metrics import serve_metrics
from archiver.questions.problems.gauges import GAUGES
from archiver.records.document import Document, DocumentKey
from archiver.state import State
from tests.lab import run_cli
from tests.lab.support import CHECKOUT

SCHEDD = 'schedd:ap"1\x1b[31m'


@pytest.fixture
def state(tmp_path):
    state = State(tmp_path / "state")
    state.count(SCHEDD, {"stored": 1200, "already_there": 3, "filtered": 2, "dead": 1}, 1_700_000_000)
    state.note_success(SCHEDD, time.time() - 600)
    state.note_failure(SCHEDD, "cannot reach https://user:hunter2@search:9200")
    state.note_backlog(SCHEDD, 40)
    state.gaps.record(SCHEDD, "rotated", 1_700_000_000, 1_700_003_600)
    state.dead_letters.add(SCHEDD, [(Document(DocumentKey("jobs", "", 0), {}), "no job identity")])
    state.count("files", {"stored": 5}, 0)
    return state


def test_status_reports_each_source(state):
    result = run_cli("status", "--json", "--state-dir", state.directory)
    files, schedd = result.json()["sources"]
    assert (result.status, result.json()["daemon_running"]) == (0, False)
    assert (files["name"], files["lag_seconds"], files["last_success"]) == ("files", None, None)
    assert 600 <= schedd["lag_seconds"] < 900
    assert schedd["counts"] == {"stored": 1200, "already_there": 3, "filtered": 2, "dead": 1}
    assert (schedd["backlog"], schedd["dead_letters"], schedd["error"]) == (40, 1, "cannot reach https://search:9200")
    (gap,) = schedd["gaps"]
    assert (gap["cause"], gap["since"], gap["until"]) == ("rotated", "2023-11-14T22:13:20Z", "2023-11-14T23:13:20Z")
    assert "MAX_HISTORY_LOG" in gap["remedy"]


def test_the_table_says_what_to_do_and_cannot_steer_the_terminal(state):
    shown = run_cli("status", "--state-dir", state.directory).stdout
    for part in (
        "not running",
        "1,206",
        "from 2023-11-14T22:13:20Z to",
        "--dismiss-gap 1",
        "dead-letters list",
        "\\x1b",
    ):
        assert part in shown
    assert "\x1b" not in shown
    assert "hunter2" not in shown


@pytest.mark.parametrize(("kind", "records"), [("epochs", "attempts"), ("transfers", "transfers")])
def test_a_gap_in_the_epoch_history_names_its_own_records_and_settings(tmp_path, kind, records):
    (state := State(tmp_path / "state")).count(f"{kind}:ap1", {"stored": 1}, 0)
    state.gaps.record(f"{kind}:ap1", "rotated", 1_700_000_000, 1_700_003_600)
    shown = run_cli("status", "--state-dir", state.directory).stdout
    assert f"may lack {records} from" in shown
    assert "MAX_EPOCH_HISTORY_LOG or MAX_EPOCH_HISTORY_ROTATIONS" in shown


def test_status_of_nothing_creates_nothing(tmp_path):
    result = run_cli("status", "--state-dir", tmp_path / "state")
    assert (result.status, list(tmp_path.iterdir())) == (0, [])
    assert "Nothing has been archived" in result.stdout


def test_a_gap_is_dismissed_only_when_every_id_is_right(state):
    wrong = run_cli("status", "--state-dir", state.directory, "--dismiss-gap", 1, "--dismiss-gap", 2**70)
    assert (wrong.status, len(state.gaps.open())) == (2, 1)
    right = run_cli("status", "--state-dir", state.directory, "--dismiss-gap", 1, "--json")
    assert (right.status, right.json()["sources"][1]["gaps"], state.gaps.open()) == (0, [], [])


def test_state_from_a_newer_release_is_refused_and_left_as_it_is(state):
    state.database.transact(lambda db: db.execute("PRAGMA user_version = 99"))
    before = state.database.path.read_bytes()
    for command in (["status"], ["run", "--per-job-dir", state.directory, "--url", "http://127.0.0.1:1"]):
        result = run_cli(*command, "--state-dir", state.directory)
        assert result.status == 2
        assert "has version 99, from a newer release" in result.stderr
    assert state.database.path.read_bytes() == before


@pytest.mark.parametrize("offset", [0, 4096 * 3])
def test_readers_report_a_damaged_state_file_and_change_nothing(state, endpoint, offset):
    with state.database.path.open("r+b") as file:
        file.seek(offset)
        file.write(b"garbage!" * 2048)
    before = {path: path.read_bytes() for path in state.directory.rglob("*") if path.is_file()}
    status = run_cli("status", "--state-dir", state.directory)
    doctor = run_cli("doctor", "--state-dir", state.directory, "--url", "http://127.0.0.1:1")
    assert (status.status, "state.db is damaged" in status.stderr, "state.db is damaged" in doctor.stdout) == (
        1,
        True,
        True,
    )
    assert endpoint.samples()["condor_archiver_state_readable",] == 0
    assert {path: path.read_bytes() for path in state.directory.rglob("*") if path.is_file()} == before


class Endpoint:
    def __init__(self, listener):
        self.address, self.age = listener.getsockname(), RawValue("d", 0.5)

    def get(self, path):
        try:
            answer = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.address[1]}{path}", timeout=5)
        except HTTPError as error:
            answer = error
        with answer:
            return answer.status, answer.read().decode()

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return {
            (each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples
        }


@pytest.fixture
def endpoint(state):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        endpoint = Endpoint(listener)
        worker = Worker(
            lambda _: serve_metrics(Config(state_dir=state.directory), listener, lambda: endpoint.age.value)
        )
        yield endpoint
        worker.kill()


def test_metrics_give_the_state(endpoint):
    samples = endpoint.samples()
    outcomes = ("stored", "already_there", "filtered", "dead")
    assert [samples["condor_archiver_records_total", *sorted([SCHEDD, each])] for each in outcomes] == [1200, 3, 2, 1]
    gauges = ("backlog_records", "gaps", "dead_letters", "source_failing")
    assert [samples[f"condor_archiver_{name}", SCHEDD] for name in gauges] == [40, 1, 1, 1]
    assert 600 <= samples["condor_archiver_lag_seconds", SCHEDD] < 900
    assert ("condor_archiver_lag_seconds", "files") not in samples


def test_the_alert_rules_and_the_manual_name_the_metrics_that_are_served(endpoint):
    def named_in(file, family="archiver"):
        return set(re.findall(rf"condor_{family}_\w+", (CHECKOUT / file).read_text()))

    served = {name for name, *_ in endpoint.samples()}
    assert set() < named_in("systemd/condor-archiver.rules.yml") <= served
    assert named_in("docs/monitoring.md") == served
    assert set() < named_in("systemd/condor-archiver.rules.yml", "pool") < named_in("docs/monitoring.md", "pool")
    assert named_in("docs/monitoring.md", "pool") == {f"condor_pool_{name}" for name in GAUGES}


def test_health_fails_for_a_stuck_loop_or_unreadable_state_but_not_for_a_failing_source(endpoint, state):
    def health():
        status, body = endpoint.get("/health")
        return status, json.loads(body)["status"]

    with socket.create_connection(endpoint.address):  # a silent client holds up no other
        assert health() == (200, "ok")
    assert endpoint.get("/other")[0] == 404
    state.database.transact(lambda db: db.execute("PRAGMA user_version = 99"))
    assert health() == (503, "state_unreadable")
    assert endpoint.samples()["condor_archiver_state_readable",] == 0
    endpoint.age.value = 61
    assert health() == (503, "stuck")
