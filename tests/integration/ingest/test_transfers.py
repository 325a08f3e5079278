"""File transfers from a real pool, and what the archive does with them."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from archiver.core.errors import ExitStatus
from archiver.demo.server import chown_to_unprivileged
from archiver.state import State
from tests.ads import END, QDATE, ad, bodies, job_id, record
from tests.integration.archive import NO_SNAPSHOTS, Archive
from tests.lab import condor_version, run_cli, start_cli, wait_until
from tests.lab.release import FORMAT_2, run_release
from tests.lab.small_inputs import write_config, write_text
from tests.transfers import WRITTEN, many_files, result, transfers

ON = NO_SNAPSHOTS | {"CONDOR_ARCHIVER_HISTORY_EPOCHS": "false"}
HIDING = {"CONDOR_ARCHIVER_PRIVACY_PSEUDONYMISE": "@people", "CONDOR_ARCHIVER_PRIVACY_KEY": "k" * 32}


class Files(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(*((404, b"") if "absent" in self.path else (200, b"x" * 5000)))

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(201, b"")

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def ran(make_module_pool):
    """On ap1, three jobs have moved files. The history of ap2 is for tests to fill."""
    config = [
        "ENABLE_URL_TRANSFERS = true",
        "FILETRANSFER_PLUGINS = $(LIBEXEC)/curl_plugin",
        "PERIODIC_EXPR_INTERVAL = 1",
    ]
    pool = make_module_pool(2, config=config)
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        pool.endpoint = host = f"127.0.0.1:{web.server_port}"
        local = pool.write("in.txt", "x" * 500)
        pool.write("job.sh", "#!/bin/sh\n[ -f out ] && exit 0\necho hi > out\nexit $1\n", 0o755)
        usual = 'executable = job.sh\nshould_transfer_files = yes\nbatch_name = moving\n+ProjectName = "P"\n'
        jobs = (
            f"arguments = 0\ntransfer_input_files = file://{local}, http://me:hunter2@{host}/a?sig=hunter2\n"
            f"transfer_output_files = out\noutput_destination = http://{host}/up",
            f"transfer_input_files = http://me:hunter2@{host}/absent?sig=hunter2\nperiodic_remove = JobStatus == 5",
            "arguments = 85\ncheckpoint_exit_code = 85\ntransfer_checkpoint_files = out\n"
            f"checkpoint_destination = http://{host}/saved",
        )
        pool.wait_for("ap1", *(pool.submit("ap1", usual + job) for job in jobs))
        wait_until(lambda: pool.schedd("ap1").epoch_file.read_text().count("*** EPOCH") == 3)
        web.shutdown()
    return pool


@pytest.fixture
def filled(ran):
    """Appends to the epoch history of ap2, which starts empty."""
    path = ran.schedd("ap2").epoch_file
    chown_to_unprivileged(write_text(path))

    def append(*texts, fresh=False):
        write_text(path, "" if fresh else path.read_text(), *texts)

    return append


def once(archive, pool, schedd, *command, env=None, **options):
    command = command or ("run", "--once")
    flags = ("--pool", pool.address, "--schedd", f"{schedd}@localhost", "--json")
    return archive.run(*command, *flags, env=ON | (env or {}), **options).json()


def stored(archive, *fields):
    rows = (tuple(each.get(field) for field in fields) for each in archive.documents("transfers").values())
    return sorted(rows, key=str)


def epoch(number, attempt, start, end, **attributes):
    running = {"JobStatus": 2, "CompletionDate": None, "JobCurrentStartDate": start, "NumShadowStarts": attempt}
    text = ad(number, end=start, **running | attributes, EpochWriteDate=end)
    return text + f"*** EPOCH ClusterId={number} ProcId=0 RunInstanceId={attempt - 1}\n"


def test_real_transfers_are_the_same_by_every_route(ran, each_archive, make_prefix, tmp_path):
    archive, schedd, host = each_archive, ran.schedd("ap1"), ran.endpoint
    once(archive, ran, "ap1")
    assert stored(archive, "ClusterId", "Direction", "Protocol", "Endpoint", "Bytes", "ErrorClass") == [
        (1, "input", "file", None, 500, None),
        (1, "input", "http", host, 5000, None),
        (1, "output", "http", host, 3, None),
        (2, "input", "http", host, 0, "not_found"),
        (3, "checkpoint", "http", host, 3, None),
    ]
    owner = schedd.history()[0]["Owner"]
    whose = set(stored(archive, "UserName", "Task", "Project", "ScheddName", "Site", "Host"))
    assert whose == {(owner, "moving", "P", schedd.name, "local", "localhost")}
    assert "hunter2" not in json.dumps(archive.server.hits(f"{archive.prefix}-*"))

    from_files = Archive(archive.server, make_prefix(), tmp_path / "other")
    from_files.run("backfill", schedd.epoch_file)
    assert from_files.documents("transfers") == archive.documents("transfers")
    assert once(from_files, ran, "ap1", "backfill", env=ran.tools_env)["stored"] == 3  # the jobs alone


def test_job_lists_them_and_doctor_and_verify_know_them(ran, archive):
    once(archive, ran, "ap1", env=ran.tools_env)
    [failure] = archive.run("job", "2.0", "--json").json()["job"]["transfers"]
    assert (failure["url"], failure["success"]) == (f"http://{ran.endpoint}/absent", False)
    assert "failed: not_found" in archive.run("job", "2.0").stdout
    findings = once(archive, ran, "ap1", "doctor")["findings"]
    assert [each["level"] for each in findings if each["check"] == "transfers"] == ["ok"]

    lost = next(hit for hit in archive.server.hits(f"{archive.prefix}-transfers-*") if hit["_source"]["Bytes"] == 500)
    archive.server.request("PUT", f"/{lost['_index']}/_settings", {"index.gc_deletes": "0s"})
    archive.server.request("DELETE", f"/{lost['_index']}/_doc/{lost['_id'].replace('#', '%23')}")
    assert [each["id"] for each in once(archive, ran, "ap1", "verify", expect=ExitStatus.ATTENTION)["missing"]] == [
        lost["_id"]
    ]
    once(archive, ran, "ap1", "verify", "--repair")
    assert stored(archive, "Task") == [("moving",)] * 5


@pytest.mark.parametrize("form", ["-long", "-json", "-jsonl", "-xml"])
def test_saved_forms_give_the_ids_of_the_epoch_file(ran, form):
    def found(text):
        return {each["TransferId"]: (each["TransferUrl"], each["Bytes"]) for each in bodies(text) if "Bytes" in each}

    schedd = ran.schedd("ap1")
    saved = schedd.run("condor_history", "-epochs", "-type", "transfer", form)
    assert found(saved) == found(schedd.epoch_file.read_text()) != {}


@pytest.mark.parametrize("with_tool", [False, True])
def test_the_cursor_follows_and_a_rotation_is_a_gap_that_the_file_closes(ran, filled, archive, tmp_path, with_tool):
    def some(numbers):
        return "".join(
            transfers(number, result(), result(), written=QDATE + 10 * number)
            + epoch(number, 1, QDATE, QDATE + 10 * number, schedd="ap2@localhost")
            for number in numbers
        )

    def read(**options):
        counts = once(archive, ran, "ap2", env=ran.tools_env if with_tool else {}, **options)
        return counts["read"], counts["stored"], counts["gaps_found"]

    filled(some(range(1, 61)))
    assert read() == (120, 120, 0)
    filled(some([61]), transfers(62, written=QDATE + 615))
    assert [read(), read()] == [(3, 2, 0), (0, 0, 0)]
    filled(some(range(70, 73)), fresh=True)
    assert read(expect=ExitStatus.ATTENTION) == (6, 6, 1)
    assert set(stored(archive, "UserName", "ScheddName")) == {("alice", "ap2@localhost")}
    assert [gap.source for gap in State(archive.state_dir).gaps.open()] == ["transfers:ap2@localhost"]
    archive.run("backfill", write_text(tmp_path / "rotated", some(range(1, 70))))
    assert (State(archive.state_dir).gaps.open(), len(stored(archive))) == ([], 144)


def test_the_tool_finds_an_owner_whose_attempt_is_past_the_scan_limit(make_pool, archive):
    pool = make_pool(1, startd=False, config=["HISTORY_HELPER_MAX_HISTORY = 100"])
    path, text = pool.schedd("ap1").epoch_file, ""
    for number in (1000, 2000):  # a first run, and then a quick turn
        at = QDATE + number
        text += transfers(number, result(), written=at) + "".join(
            epoch(number + n, 1, QDATE, at + n) for n in range(150)
        )
        chown_to_unprivileged(write_text(path, text))
        once(archive, pool, "ap1", env=pool.tools_env)
    assert stored(archive, "ClusterId", "UserName") == [(1000, "alice"), (2000, "alice")]


@pytest.mark.parametrize("with_tool", [False, True])
def test_a_long_record_and_one_of_common_files_come_whole_from_the_schedd(ran, filled, archive, with_tool):
    def read(*command):
        return once(archive, ran, "ap2", *command, env=ran.tools_env if with_tool else {})

    filled(transfers(1, *many_files(900)))
    assert read()["stored"] == 900
    # HTCondor 23.9 does not know the type COMMON.
    common = transfers(3, result(size=0), kind="Common" if condor_version() >= (25,) else "Input")
    filled(transfers(2, *many_files(800)), common.replace("ProcID = 0", "ProcID = -1004"))
    assert [read()["stored"], read()["read"], read("verify")["missing"]] == [801, 0, []]
    expected = {(1, 0, size) for size in range(1, 901)} | {(2, 0, size) for size in range(1, 801)} | {(3, 4, 0)}
    assert set(stored(archive, "ClusterId", "ProcId", "Bytes")) == expected


@pytest.mark.parametrize("with_tool", [False, True])
def test_a_list_too_long_for_the_network_is_a_dead_letter_and_holds_up_nothing(ran, filled, archive, with_tool):
    if condor_version() < (25,):
        pytest.skip("this schedd sends the list")

    def read(**options):
        counts = once(archive, ran, "ap2", env=ran.tools_env if with_tool else {}, **options)
        return counts["stored"], counts["refused"]

    def short(numbers):
        return "".join(transfers(number, result(), written=QDATE + number) for number in numbers)

    long = transfers(3, *[result(Padding="x" * 60_000)] * 200, written=QDATE + 3)
    filled(short([1, 2]), long, short([4, 5, 6]))
    assert read(expect=ExitStatus.ATTENTION) == (5, 1)
    filled(short([7]))
    assert read() == (1, 0)
    if not with_tool:  # `doctor` always uses the bindings
        report = run_cli("doctor", "--json", "--pool", ran.address, "--schedd", "ap2@localhost", *archive.flags).json()
        assert [finding["level"] for finding in report["findings"] if finding["check"] == "transfers"] == ["ok"]
    assert "too long for HTCondor to send" in run_cli("dead-letters", "list", "--state-dir", archive.state_dir).stdout


def test_a_record_that_an_earlier_release_cut_down_is_mended_by_reading_it_again(archive, tmp_path):
    files = (file | {"Padding": "x" * 2500} for file in many_files(1000))
    history = write_text(tmp_path / "epochs", transfers(1, *files), record(1, NumShadowStarts=1))
    run_release("backfill", history, *archive.flags, commit=FORMAT_2)
    archive.run("reprocess")
    cut_down = stored(archive, "Bytes", "LinkedTo", "CacheHit")
    assert (len(cut_down) < 1000, (1000, "attempt", True) in cut_down) == (True, True)
    archive.run("backfill", history)
    assert stored(archive, "Bytes", "LinkedTo") == sorted(((size, "attempt") for size in range(1, 1001)), key=str)


def test_common_files_belong_to_the_job_that_prompted_them(ran, archive, make_prefix, tmp_path):
    if condor_version() < (25, 14):
        pytest.skip("this HTCondor has no shadow for common files")
    schedd, shared = ran.schedd("ap2"), ran.write("shared.txt", "x" * 77)
    chown_to_unprivileged(write_text(schedd.epoch_file))
    job = "executable = /bin/true\nshould_transfer_files = yes\nbatch_name = sharing\n"
    cluster = ran.submit("ap2", f'{job}MY.CommonInputFiles = "file://{shared}"')
    ran.wait_for("ap2", cluster)
    wait_until(lambda: "*** EPOCH" in schedd.epoch_file.read_text())
    once(archive, ran, "ap2")
    fields = ("Direction", "Bytes", "GlobalJobId", "Task", "LinkedTo")
    assert stored(archive, *fields) == [("common", 77, schedd.history()[0]["GlobalJobId"], "sharing", "attempt")]
    assert [file["bytes"] for file in archive.run("job", f"{cluster}.0", "--json").json()["job"]["transfers"]] == [77]
    from_file = Archive(archive.server, make_prefix(), tmp_path / "other")
    from_file.run("backfill", schedd.epoch_file)
    assert from_file.documents("transfers") == archive.documents("transfers")
    schedd.history_file.write_text("")


def test_the_daemon_links_a_transfer_when_its_job_ends(ran, filled, archive):
    schedd, now = ran.schedd("ap2"), int(time.time())
    cluster = ran.submit("ap2", "executable = /bin/true\nhold = true\nbatch_name = later")
    filled(transfers(cluster, result(), written=now + 5))
    flags = ("--pool", ran.address, "--schedd", schedd.name, "--interval", "1", *archive.flags)
    with start_cli("run", *flags, env=ON):
        wait_until(lambda: archive.server.count(f"{archive.prefix}-transfers-*"), what="the transfer")
        [queued] = schedd.queue(f"ClusterId == {cluster}", "GlobalJobId", "Owner")
        assert stored(archive, "GlobalJobId", "UserName", "Task") == [(queued["GlobalJobId"], queued["Owner"], None)]
        schedd.run("condor_rm", str(cluster))
        wait_until(lambda: stored(archive, "Task") == [("later",)], what="its task")
    assert f"transfers:{schedd.name}" in run_cli("status", "--json", "--state-dir", archive.state_dir).stdout
    schedd.history_file.write_text("")


@pytest.mark.parametrize("order", ["tja", "jat"])
def test_each_attempt_gives_its_own_site_in_any_order(archive, tmp_path, order):
    job = {"JobBatchName": '"task"', "AcctGroup": '"physics"'}
    last = {"NumShadowStarts": 2, "JobCurrentStartDate": WRITTEN, "MATCH_GLIDEIN_Site": '"Good"'}
    texts = {
        "t": transfers(1, result(), written=QDATE + 100) + transfers(1, result(), attempt=2),
        # Another schedd's job has the same numbers, and ended a day earlier.
        "j": record(1, **job, **last) + record(1, schedd="other", submitted=QDATE - 99_000, end=END - 90_000, **last),
        "a": epoch(1, 1, QDATE + 90, QDATE + 900, MATCH_GLIDEIN_Site='"Bad"', **job),
    }
    archive.run("backfill", write_text(tmp_path / "0", texts[order[0]]))
    for part in order[1:] + "t":
        archive.run("backfill", write_text(tmp_path / part, texts[part]))
    assert stored(archive, "Attempt", "Site", "Task", "Group", "GlobalJobId") == [
        (1, "Bad", "task", "physics", job_id()),
        (2, "Good", "task", "physics", job_id()),
    ]


def test_erase_finds_transfers_without_a_name_and_they_do_not_come_back(ran, filled, archive, tmp_path):
    home = result("https://data.example.org/zoe/in.dat")
    theirs = {"Owner": '"cms1"', "CRAB_UserHN": '"zoe"', "schedd": "ap2@localhost"}
    attempts = epoch(1, 1, QDATE, END, **theirs), epoch(2, 1, QDATE, END, schedd="ap2@localhost")
    archive.run("backfill", write_text(tmp_path / "attempts", *attempts))
    saved = write_text(tmp_path / "saved", transfers(1, home, owner=None), transfers(2, result(), owner=None))
    for each in bodies(saved.read_text()):  # as they are before they are linked
        path = f"/{archive.prefix}-transfers-2023.11/_doc/{each['TransferId'].replace('#', '%23')}"
        archive.server.request("PUT", path, each)
    archive.server.request("PUT", f"/{archive.prefix}-transfers-*/_settings", {"index.gc_deletes": "0s"})
    for flags in ((), ("--yes",)):
        assert archive.run("erase", "--user", "zoe", "--json", *flags).json()["counts"]["transfers"] == 1
    filled(transfers(1, home, owner="cms1"), transfers(2, result()), *attempts)
    assert once(archive, ran, "ap2")["filtered"] == 1
    assert once(archive, ran, "ap2", "verify")["missing"] == []
    assert stored(archive, "UserName") == [("alice",)]
    for file in (saved, ran.schedd("ap2").epoch_file):
        archive.run("backfill", file)
        assert "zoe" not in json.dumps(archive.server.hits(f"{archive.prefix}-*"))


def test_reprocess_applies_new_privacy_rules_and_retention_follows_that_of_jobs(each_archive, tmp_path):
    archive = each_archive
    text = transfers(1, result("https://h/zoe/cms1"), owner="cms1") + transfers(2, result("https://h/alice"))
    text += epoch(1, 1, QDATE, END, Owner='"cms1"', CRAB_UserHN='"zoe"')
    archive.run("backfill", write_text(tmp_path / "epochs", text))
    assert archive.run("reprocess", "--json").json()["changed"] == 0
    assert [archive.run("reprocess", "--json", env=HIDING).json()["changed"] for _ in range(2)] == [3, 0]
    kept = json.dumps(archive.documents("transfers"))
    assert [name for name in ("zoe", "cms1", "alice") if name in kept] == []
    archive.run("retention", "--config", write_config(tmp_path, '[retention]\njobs = "30d"'))
    assert (len(stored(archive)), len(archive.documents("attempts"))) == (0, 0)


def test_a_blocked_index_parks_them(archive, tmp_path):
    archive.run("backfill", write_text(tmp_path / "first", transfers(1, result())))
    settings = f"/{archive.prefix}-transfers-2023.11/_settings"
    archive.server.request("PUT", settings, {"index.blocks.write": True})
    later = write_text(tmp_path / "later", transfers(2, result()), record(2))
    assert archive.run("backfill", later, "--json", expect=ExitStatus.UNFINISHED).json()["parked"] == 1
    archive.server.request("PUT", settings, {"index.blocks.write": None})
    archive.run("parked", "retry")
    assert stored(archive, "ClusterId") == [(1,), (2,)]
