"""The real daemon, with a real socket in systemd's place."""

import contextlib
import json
import signal
import socket
import sqlite3
import time
from urllib.request import ProxyHandler, build_opener

import pytest

from archiver.demo.server import free_port
from tests.lab import run_cli, wait_until
from tests.lab.small_inputs import small_job, small_job_id, write_config

WATCHDOG = 3


class Manager:
    def __init__(self, channel):
        self.channel = channel

    def hear(self, timeout=30):
        self.channel.settimeout(timeout)
        with contextlib.suppress(TimeoutError):
            return self.channel.recv(4096).decode().partition("\n")[0]
        return None

    def next_state(self):
        return wait_until(lambda: (message := self.hear()) != "WATCHDOG=1" and message, what="a change of state")


@pytest.fixture
def service(tmp_path, start_cli):
    """Starts the daemon on `tmp_path/jobs`, and waits until it is ready."""
    (tmp_path / "jobs").mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind("")  # an abstract address, which no path's length limits
        address = "@" + channel.getsockname()[1:].decode()

        def start(**settings):
            config = write_config(tmp_path, per_job_dir=[tmp_path / "jobs"], **settings)
            env = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": WATCHDOG * 10**6}
            env |= {"CONDOR_ARCHIVER_PER_JOB_AFTER": "delete"}  # a file that has gone shows that it was archived
            daemon, manager = start_cli("run", "--config", config, env=env), Manager(channel)
            assert manager.hear() == "READY=1", daemon.stderr
            return daemon, manager

        yield start


def finish_job(tmp_path, number):
    (tmp_path / "jobs/.tmp").write_text(small_job(number).rpartition("***")[0])
    (tmp_path / "jobs/.tmp").rename(tmp_path / f"jobs/history.{number}.0")


def fetch(port, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}", timeout=20) as answer:
        return answer.read().decode()


@pytest.mark.parametrize("fault", ["reset", "hang"])
def test_with_a_dead_server_the_watchdog_is_fed_and_sigterm_still_stops_it(service, proxy, prefix, tmp_path, fault):
    getattr(proxy, fault)(match="/")
    finish_job(tmp_path, 1)
    port = free_port()
    daemon, manager = service(url=proxy.url, index_prefix=prefix, metrics_port=port)
    wait_until(lambda: proxy.requests, what="the daemon to try the server")
    assert [manager.hear() for _ in range(4)] == ["WATCHDOG=1"] * 4
    assert json.loads(fetch(port, "/health"))["status"] == "ok"
    assert run_cli("status", "--json", "--config", tmp_path / "config.toml").json()["daemon_running"]
    daemon.signal(signal.SIGTERM)
    assert manager.next_state() == "STOPPING=1"
    assert daemon.wait(10).status == 0
    assert (tmp_path / "jobs/history.1.0").exists()


def test_a_stuck_main_loop_starves_the_watchdog(service, proxy, prefix, tmp_path):
    _, manager = service(url=proxy.url, index_prefix=prefix)
    finish_job(tmp_path, 1)
    wait_until(lambda: not (tmp_path / "jobs/history.1.0").exists(), what="the first job")
    held = proxy.hang(times=1)
    finish_job(tmp_path, 2)
    wait_until(lambda: held.hits, what="the second job's request")
    # The main loop notes the server's trouble in the state file, and so blocks on this lock.
    with contextlib.closing(sqlite3.connect(tmp_path / "state/state.db", timeout=20)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        proxy.answer(503)
        proxy.clear(held)
        give_up = time.monotonic() + 12
        while manager.hear(WATCHDOG):
            assert time.monotonic() < give_up, "the watchdog is still fed"
    assert manager.hear() == "WATCHDOG=1"


def test_sighup_refuses_a_bad_configuration_and_takes_a_good_one(service, server, prefix, tmp_path):
    port = free_port()
    common = {"url": server.url, "metrics_port": port}
    daemon, manager = service(index_prefix=f"{prefix}-old", **common)

    def reload_and_archive(number, text="", **settings):
        write_config(
            tmp_path, text, per_job_dir=[tmp_path / "jobs"], index_prefix=f"{prefix}-new", **common, **settings
        )
        daemon.signal(signal.SIGHUP)
        assert [manager.next_state(), manager.next_state()] == ["RELOADING=1", "READY=1"]
        finish_job(tmp_path, number)
        wait_until(lambda: not (tmp_path / f"jobs/history.{number}.0").exists(), what=f"job {number}")

    reload_and_archive(1, intervl=5)
    reload_and_archive(2, '[hooks]\nfunctions = ["no_such_module:hook"]')
    reload_and_archive(3, '[server]\nca_file = "/no/such"\napi_key = "two words"')
    assert daemon.stderr.count("refused the new configuration") == 3
    assert "did you mean interval?" in daemon.stderr
    reload_and_archive(4)
    assert server.ids(f"{prefix}-old-jobs-*") == [small_job_id(number) for number in (1, 2, 3)]
    assert server.ids(f"{prefix}-new-jobs-*") == [small_job_id(4)]
    assert f'records_total{{outcome="stored",source="per-job:{tmp_path}/jobs"}} 4.0' in fetch(port, "/metrics")
