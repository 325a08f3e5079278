"""Attempts and transfers are archived wherever a real schedd offers them, and are not missed where it does not."""

import time

import pytest

from archiver.condor.collector import find_daemons
from archiver.core.errors import ExitStatus
from archiver.demo.server import chown_to_unprivileged
from archiver.ingest.sources.history import query
from archiver.ingest.sources.history.query import History, HistoryQuery, NotOfferedError
from archiver.state import State
from benchmarks.scans import bytes_read, counting_pool
from tests.ads import QDATE, ad, record
from tests.integration.archive import NO_SNAPSHOTS
from tests.lab import wait_until
from tests.transfers import result, transfers

NO_EPOCHS_ON_AP2 = ["AP2.JOB_EPOCH_HISTORY ="]
ONCE = ("run", "--once")


@pytest.fixture(scope="module")
def mixed_pool(make_module_pool):
    pool = make_module_pool(2, startd=False)
    pool.reconfigure(NO_EPOCHS_ON_AP2)
    for schedd in pool.schedds:
        schedd.append_history(record(1, schedd=schedd.name))
    return pool


@pytest.fixture
def pool(mixed_pool):
    """Each schedd has one job. The epoch file of ap1 is yet to be written, and ap2 keeps none."""
    for schedd in mixed_pool.schedds:
        schedd.epoch_file.unlink(missing_ok=True)
    return mixed_pool


def attempts(numbers, start=QDATE, run=1, **attributes):
    return "".join(
        ad(number, end=start + number, MyType='"Job"', NumShadowStarts=run, **attributes, EpochWriteDate=start + number)
        + f"*** EPOCH ClusterId={number} ProcId=0 RunInstanceId=0\n"
        for number in numbers
    )


def moved(number):
    return transfers(number, result(), written=QDATE + number) + attempts([number])


def write_epochs(schedd, *texts):
    schedd.epoch_file.write_text("".join(texts))
    chown_to_unprivileged(schedd.epoch_file)


def run(archive, pool, *command, env=None, **options):
    return archive.run(*command or ONCE, "--pool", pool.address, env=NO_SNAPSHOTS | (env or {}), **options)


def stored(archive):
    return [archive.server.count(f"{archive.prefix}-{kind}-*") for kind in ("jobs", "attempts", "transfers")]


def sources(archive):
    return {source.name.removesuffix("@localhost"): source for source in State(archive.state_dir).sources()}


def findings(archive, pool, schedd, env=None, **options):
    report = run(archive, pool, "doctor", "--json", env=env, **options).json()["findings"]
    return {finding["check"]: finding for finding in report if finding["subject"] == f"schedd {schedd}@localhost"}


@pytest.mark.parametrize("with_tool", [False, True])
@pytest.mark.parametrize("command", [ONCE, ("backfill",)])
def test_each_schedd_gives_what_it_has_without_a_setting_or_a_warning(pool, archive, command, with_tool):
    env = pool.tools_env if with_tool else {}
    logs = [run(archive, pool, *command, env=env).stderr]
    assert stored(archive) == [2, 0, 0]
    write_epochs(pool.schedd("ap1"), moved(1), attempts([2]))
    logs.append(run(archive, pool, *command, env=env).stderr)
    assert stored(archive) == [2, 2, 1]
    verified = run(archive, pool, "verify", "--json", env=env)
    checked = {source["source"].removesuffix("@localhost"): source["checked"] for source in verified.json()["sources"]}
    assert checked == {"epochs:ap1": 2, "transfers:ap1": 1, "schedd:ap1": 1, "schedd:ap2": 1}
    assert [log for log in [*logs, verified.stderr] if '"warning"' in log or '"error"' in log] == []
    assert not {"epochs:ap2", "transfers:ap2"} & sources(archive).keys()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"EPOCHS": "false"}, [2, 0, 1]),
        ({"TRANSFERS": "false", "EPOCHS": "true"}, [2, 1, 0]),
        ({"ENABLED": "false"}, [0, 0, 0]),
        ({"ENABLED": "false", "EPOCHS": "true"}, [0, 1, 0]),
    ],
)
def test_the_settings_turn_them_off(pool, archive, settings, expected):
    write_epochs(pool.schedd("ap1"), moved(1))
    run(archive, pool, env={f"CONDOR_ARCHIVER_HISTORY_{name}": value for name, value in settings.items()})
    assert stored(archive) == expected


def test_a_file_that_the_schedd_cannot_read_is_a_failure(pool, archive):
    write_epochs(pool.schedd("ap1"), moved(1))
    pool.schedd("ap1").epoch_file.chmod(0)
    run(archive, pool, expect=ExitStatus.UNFINISHED)
    assert [name for name, source in sources(archive).items() if source.error] == ["epochs:ap1", "transfers:ap1"]
    assert stored(archive) == [2, 0, 0]
    assert findings(archive, pool, "ap1", expect=ExitStatus.UNFINISHED)["epochs"]["level"] == "error"


def test_the_daemon_notices_when_a_schedd_starts_to_keep_epochs(pool, archive, start_cli):
    advice = findings(archive, pool, "ap2")["epochs"]
    assert advice["level"] == "warning"
    write_epochs(pool.schedd("ap2"), attempts([1], schedd="ap2@localhost"))
    flags = ("--pool", pool.address, "--schedd", "ap2@*", "--interval", "0.2")
    daemon = start_cli("run", *flags, *archive.flags, env=NO_SNAPSHOTS | {"CONDOR_ARCHIVER_LOG_LEVEL": "debug"})
    wait_until(lambda: daemon.stderr.count("does not offer") >= 2, what="both histories to be asked for")
    try:
        pool.reconfigure([f"AP2.{advice['fix'].split('`')[1]}"])
        wait_until(lambda: stored(archive) == [1, 1, 0], what="the attempt")
    finally:
        pool.reconfigure(NO_EPOCHS_ON_AP2)
    wait_until(lambda: "epochs:ap2" not in sources(archive), what="the source to leave `status`")


def test_rare_transfers_that_rotate_away_are_a_gap_only_if_the_attempts_do_too(pool, archive):
    schedd = pool.schedd("ap1")
    for texts in (
        [moved(1), attempts(range(2, 10))],
        [attempts(range(5, 20))],
        [attempts(range(15, 30))],
        [attempts(range(25, 35)), moved(35), attempts(range(36, 40))],
    ):
        write_epochs(schedd, *texts)
        run(archive, pool, "run", "--once", "--schedd", schedd.name)
    assert stored(archive) == [1, 39, 2]
    write_epochs(schedd, attempts(range(50, 60)))
    run(archive, pool, expect=ExitStatus.ATTENTION)
    run(archive, pool)
    gaps = [(gap.source, gap.since - QDATE, gap.until - QDATE) for gap in State(archive.state_dir).gaps.open()]
    assert gaps == [(f"epochs:{schedd.name}", 39, 50), (f"transfers:{schedd.name}", 39, 59)]


def test_a_turn_without_new_transfers_scans_only_the_end_of_the_history(archive):
    with counting_pool() as pool:
        schedd, padding = pool.schedd("ap1"), f'"{"x" * 40_000}"'
        text, only_transfers = (
            moved(1) + attempts(range(2, 200), Padding=padding),
            {"CONDOR_ARCHIVER_HISTORY_EPOCHS": "0"},
        )
        write_epochs(schedd, text)
        run(archive, pool, env=only_transfers)
        write_epochs(schedd, text, attempts([200]))
        before = bytes_read(pool)
        run(archive, pool, env=only_transfers)
        assert 0 < bytes_read(pool) - before < len(text) / 10
        write_epochs(schedd, text, attempts([200]), moved(201))
        run(archive, pool, env=only_transfers)
        assert stored(archive) == [0, 0, 2]


def test_a_turn_after_many_retries_scans_only_the_end_of_the_history(archive):
    def retries(*runs):
        return "".join(attempts(range(200, 210), QDATE + 100 * number, number) for number in runs)

    with counting_pool() as pool:
        schedd, only_attempts = pool.schedd("ap1"), {"CONDOR_ARCHIVER_HISTORY_TRANSFERS": "0"}
        text = attempts(range(1, 200), Padding=f'"{"x" * 40_000}"') + retries(*range(1, 9))
        write_epochs(schedd, text)
        run(archive, pool, env=only_attempts)
        write_epochs(schedd, text, retries(9))
        before = bytes_read(pool)
        run(archive, pool, env=only_attempts)
        assert 0 < bytes_read(pool) - before < len(text) / 10
        assert stored(archive) == [0, 199 + 90, 0]


def test_doctor_names_a_small_epoch_file_and_the_tool_that_would_help(pool, archive):
    text = attempts(range(2000), int(time.time()) - 2000, Padding=f'"{"x" * 800}"')
    write_epochs(pool.schedd("ap1"), text)
    report = findings(archive, pool, "ap1", {"PATH": ""})
    name, size = report["epoch_span"]["fix"].split("`")[1].split(" = ")
    # An attempt a second, for a day, in two rotated files.
    assert (name, int(size)) == ("MAX_EPOCH_HISTORY_LOG", pytest.approx(len(text) / 2000 * 86400 / 2, rel=0.15))
    assert "htcondor-utils" in report["condor_history"]["fix"]
    assert "condor_history" not in findings(archive, pool, "ap1", pool.tools_env)


@pytest.mark.parametrize(
    ("version", "offered"),
    [("", []), ("9.0.17", []), ("10.4.3", []), ("23.0.1", ["attempts"]), ("23.8.1", ["attempts", "transfers"])],
)
def test_a_schedd_is_asked_only_for_what_its_version_understands(pool, monkeypatch, version, offered):
    monkeypatch.setenv("CONDOR_CONFIG", "ONLY_ENV")
    write_epochs(pool.schedd("ap1"), moved(1))
    daemon = find_daemons(pool.address)[0]
    monkeypatch.setattr(type(daemon), "version", tuple(map(int, version.split("."))) if version else ())
    tool = str(pool.tools_dir / "condor_history")
    for ask in (query.query_bindings, lambda *arguments: query.query_tool(tool, *arguments)):
        for kind in ("attempts", "transfers"):
            if kind in offered:
                assert len(list(ask(History(daemon, kind), HistoryQuery()))) == 1
            else:
                with pytest.raises(NotOfferedError, match="too old"):
                    list(ask(History(daemon, kind), HistoryQuery()))
        if offered == ["attempts"]:  # such a schedd sends every type of record
            assert len(list(ask(History(daemon, "attempts"), HistoryQuery(epoch_types=["ALL"])))) == 1
