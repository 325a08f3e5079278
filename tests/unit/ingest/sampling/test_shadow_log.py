import time

import pytest

from archiver.classad.model import RawAd
from archiver.condor.collector import Daemon
from archiver.config import Config
from archiver.core import workers
from archiver.core.errors import SourceError
from archiver.ingest.sampling import shadow_log
from archiver.ingest.sampling.shadow_lines import ShadowReader
from archiver.ingest.sampling.shadow_log import NOTHING_FOUND, JobLookup, error_document
from archiver.records.error_classes import ErrorClassifier
from archiver.records.jobs.normalise import Normaliser
from archiver.state import State
from tests.unit.ingest.sampling.test_sampler import map_without_workers

AT = int(time.mktime((2016, 3, 1, 10, 15, 2, 0, 0, -1)))
GLEXEC = (
    "Job 4711.0 going into Hold state (code 28,256): Error from slot1@wn01.example.org: error changing sandbox "
    "ownership to the user: condor_glexec_setup exited with status 256 and the following output: denied /home/alice"
)


def lines(*clusters):
    tags = [f"03/01/16 10:15:02 ({cluster}.0) (28113):" for cluster in clusters]
    return "".join(f"{tag} Request to run on slot1@wn was ACCEPTED\n{tag} Reconnect FAILED: gone\n" for tag in tags)


def errors(text, **patterns):
    return list(ShadowReader(ErrorClassifier(patterns)).errors(text.encode(), 0, AT + 60))


class Follower:
    def __init__(self, directory):
        self.path, self.state = directory / "ShadowLog", State(directory / "state")
        self.config, self.problems, self.documents = Config(), [], []

    def write(self, text, suffix=""):
        with self.path.with_suffix(suffix).open("a") as file:
            file.write(text)

    def rotate(self, suffix):
        self.path.rename(self.path.with_suffix(suffix))

    def follow(self, acknowledge=True):
        log = shadow_log.ShadowLog(self.config, Normaliser(self.config), self.state, "ap", self.path)
        self.documents = []
        for batch in log.batches():
            self.documents += batch.documents
            if acknowledge and batch.acknowledge:
                batch.acknowledge()
        self.problems = log.problems
        return sorted(document.body["ClusterId"] for document in self.documents)


@pytest.fixture
def log(tmp_path):
    return Follower(tmp_path)


@pytest.mark.parametrize(
    ("header", "at"),
    [
        ("03/01/16 10:15:02 (4711.0) (28113):", AT),
        ("03/01/16 10:15:02.123 (4711.0) (28113>28114):", AT),
        ("3/1 10:15:02 (4711.0) (28113):", AT),
        ("03/01/16 10:15:02 (fd:4) (pid:28113) (D_ALWAYS:2) (4711.0) (28113):", AT),
        (f"{AT} (4711.0) (28113):", AT),
        (f"({AT}.250) (4711.0) (28113):", AT),
        ("2016-03-01 10:15:02 (4711.0) (28113):", AT),
        ("2016-02-29T10:15:02+0100 (4711.0) (28113):", 1456737302),
        ("Tue Mar 1 10:15 (4711.0) (28113):", AT + 60),
        ("99/99/16 10:15:02 (4711.0) (28113):", AT + 60),
    ],
)
def test_each_form_of_header_is_read(header, at):
    [error] = errors(f"{header} all is well\n{header} {GLEXEC}\n{header} all is well\n")
    assert error[1:] == (at, (4711, 0), "slot1@wn01.example.org", "glexec_setup", GLEXEC, 28, 256)


def test_a_message_runs_on_over_lines_and_operators_add_patterns():
    text = '03/01/16 10:15:02 (1.2) (9): ERROR "Error from slot2@wn: boom\n  cvmfs is down"\n03/01/16 10:15:03 fine\n'
    assert [error.error_class for error in errors(text)] == ["other"]
    [error] = errors(text, cvmfs="cvmfs is down")
    assert (error.error_class, error.job, error.message.count("\n")) == ("cvmfs", (1, 2), 1)


def test_an_error_gets_the_slot_that_its_own_shadow_named():
    [_, stranger] = found = errors(lines(1) + "03/01/16 10:15:02 (?.?) (7): SECMAN: FAILED\n")
    assert [error.slot for error in found] == ["slot1@wn", None]
    assert stranger.job is None


def test_rotations_between_passes_lose_and_repeat_nothing(log):
    assert log.follow() == []
    log.write(lines(1))
    assert log.follow() == [1]
    for cluster in (2, 3, 4):
        log.write(lines(cluster))
        log.rotate(f".20160301T10150{cluster}")
    assert log.follow() == [2, 3, 4]
    log.write(lines(5))
    log.rotate(".old")
    log.write(lines(6))
    assert log.follow() == [5, 6]
    log.write(lines(7), ".old")
    assert log.follow() == [7]
    assert (log.follow(), log.problems) == ([], [])


def test_what_was_not_acknowledged_comes_again_under_the_same_ids(log):
    log.write(lines(1, 1))
    assert log.follow(acknowledge=False) == [1, 1]
    first = log.documents
    log.rotate(".old")
    log.follow()
    assert log.documents == first
    assert first[0].key != first[1].key


def test_a_message_that_is_being_written_waits(log):
    log.write(lines(1) + "03/01/16 10:15:02 (2.0) (9): Reconnect FA")
    assert log.follow() == [1]
    assert log.follow() == []
    log.write("ILED: gone\n")
    assert log.follow() == [2]


def test_chunks_end_between_messages(log, monkeypatch):
    monkeypatch.setattr(shadow_log, "CHUNK_BYTES", 150)
    log.write("".join(f"03/01/16 10:15:02 ({n}.0) (9): {'x' * n}\n  Reconnect FAILED\n" for n in range(50)))
    assert log.follow() == list(range(50))


def test_a_log_that_is_gone_before_it_was_read_is_reported(log):
    log.write(lines(1))
    log.follow()
    for cluster in (2, 3):
        log.write(lines(cluster))
        log.rotate(".old")
    log.write(lines(4, 5))
    assert log.follow() == [3, 4, 5]
    assert "MAX_NUM_SHADOW_LOG" in log.problems[0]
    log.path.write_text(lines(6, 7, 8))
    assert (log.follow(), len(log.problems)) == ([6, 7, 8], 1)
    assert (log.follow(), log.problems) == ([], [])


def test_a_missing_directory_is_an_error(log):
    log.path = log.path.parent / "nowhere/ShadowLog"
    with pytest.raises(SourceError, match=r"nowhere.*snapshots\.shadow_logs"):
        log.follow()


def event(started=AT - 5, *, sites=None, known=True, **settings):
    config = Config(**settings)
    ad = f'Owner = "alice"\nQDate = {AT - 9}\nJobCurrentStartDate = {started}\nCMS_Type = "Analysis"\n'
    ad += 'LastRemoteHost = "slot1@wn01.example.org"\nMATCH_GLIDEIN_CMSSite = "T2_A_Last"'
    found = JobLookup("cm", {(4711, 0): RawAd(ad, "ap")}, sites or {}) if known else NOTHING_FOUND
    [error] = errors(f"03/01/16 10:15:02 (4711.0) (9): {GLEXEC} password=hunter2hunter2\n")
    return error_document(config, Normaliser(config), "ap", error, found).body


def test_the_site_is_that_of_the_run_that_failed():
    assert (event()["Site"], event()["UserName"], event()["JobId"]) == ("T2_A_Last", "alice", "4711.0")
    assert "Site" not in event(started=AT + 600)
    assert event(started=AT + 600, sites={"wn01.example.org": "T1_B_First"})["Tier"] == "T1"
    assert event(known=False)["Host"] == "wn01.example.org"


@pytest.mark.parametrize("known", [True, False])
def test_messages_lose_secrets_and_hidden_names(known):
    assert "alice" in event(known=known)["Message"]
    assert "hunter2" not in event(known=known)["Message"]
    hidden = event(known=known, privacy={"pseudonymise": ["@people"], "key": "k"})
    assert "alice" not in str(hidden)
    assert hidden["ReasonClass"] == "glexec_setup"
    assert "wn01" not in str(event(known=known, privacy={"allow": ["Owner"]}))


def test_a_look_up_that_timed_out_twice_is_not_sent_again_until_the_schedd_restarts(log, monkeypatch):
    asked, started = [], [1]

    def look_up(_config, daemon, _errors):
        asked.append(daemon.started)
        raise workers.WorkerTimeoutError("no answer", "Wait.")

    monkeypatch.setattr(workers, "map_isolated", map_without_workers)
    monkeypatch.setattr(shadow_log, "find_daemons", lambda pool, name: [Daemon("schedd", name, pool, started[0], {})])
    monkeypatch.setattr(shadow_log, "look_up", look_up)
    monkeypatch.setattr(shadow_log, "ping_daemon", lambda _: None)
    log.config = Config(pool=["cm"])
    for cluster, started[0] in enumerate([1, 1, 1, 2], 1):
        log.write(lines(cluster))
        assert log.follow() == [cluster]
        assert "may lack their user" in log.problems[0]
    assert asked == [1, 1, 2]
