"""A private, single-node search server on loopback."""

import contextlib
import http.client
import json
import os
import pwd
import random
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from archiver.core.errors import ArchiverError
from archiver.demo.downloads import ServerBuild, cache_directory

LOOPBACK = "127.0.0.1"
START_SECONDS = 240
STOP_SECONDS = 30


def unprivileged() -> dict[str, Any]:
    """Return arguments for `subprocess` that give up root's rights, which search servers refuse to run with."""
    if os.geteuid() != 0:
        return {}
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        return {"user": 65534, "group": 65534, "extra_groups": []}
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def chown_to_unprivileged(path: Path) -> None:
    """Give a file or a tree to the `unprivileged` user, with the top last so that the tree stays closed meanwhile."""
    if account := unprivileged():
        for entry in [*path.rglob("*"), path]:
            os.chown(entry, account["user"], account["group"], follow_symlinks=False)


def make_work_directory(label: str) -> Path:
    """Make a private directory with a random name, under a directory that the `unprivileged` user can reach."""
    parent = Path(tempfile.gettempdir())
    if unprivileged() and not all(directory.stat().st_mode & stat.S_IXOTH for directory in [parent, *parent.parents]):
        parent = Path("/tmp")
    return Path(tempfile.mkdtemp(prefix=f"condor-archiver-{label}-", dir=parent))


def free_port() -> int:
    """Return a free port below the kernel's ephemeral range, where no outgoing connection can take it first."""
    for port in random.SystemRandom().sample(range(20000, 32000), 200):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port
    raise ArchiverError(f"No port is free on {LOOPBACK}.", "Check that the loopback interface is up.")


class LocalServer:
    """A search server in a directory of its own. A restart keeps its port and its data.

    A `with` block starts the server, and at its end stops and deletes the server unless `detach` was called.
    """

    def __init__(
        self,
        build: ServerBuild,
        *,
        heap: str = "1g",
        quick_start: bool = True,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        """`quick_start` trades peak speed for start-up time; turn it off to measure the server."""
        self.build = build
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.directory = make_work_directory(build.program)
        self.data_dir = self.directory / "data"
        self.config_dir = self.directory / "config"
        self.log_file = self.directory / "server.log"
        self._java_options = f"-Xms{heap} -Xmx{heap} -XX:-AlwaysPreTouch -XX:-UsePerfData"
        if quick_start:
            # The first flag alone leaves 48 MB for compiled code, which Elasticsearch fills.
            self._java_options += " -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=128m"
            self._java_options += " -XX:-UseG1GC -XX:+UseSerialGC -XX:+UseTransparentHugePages"
            # The serial collector lets garbage fill the heap, which would trip this breaker.
            settings = {"indices.breaker.total.use_real_memory": False, **(settings or {})}
        self._process: subprocess.Popen[bytes] | None = None
        self._detached = False
        self._configure(settings or {})
        # Opened before the directory changes hands: root must not follow links that its new owner could plant.
        self._log = self.log_file.open("a+b")
        chown_to_unprivileged(self.directory)

    @property
    def pid(self) -> int | None:
        """The running server's process, which also leads its process group."""
        return self._process.pid if self._process and self._process.poll() is None else None

    @property
    def environment(self) -> dict[str, str]:
        variables = {
            "JAVA_HOME": self.build.java_home,
            "PATH_CONF": self.config_dir,
            "JAVA_OPTS": self._java_options,
            "TMPDIR": self.directory / "tmp",
        }
        prefix = self.build.variable_prefix
        return {"PATH": os.defpath, "LANG": "C.UTF-8"} | {f"{prefix}_{k}": str(v) for k, v in variables.items()}

    def start(self) -> Self:
        """Start the server, and wait until it is healthy."""
        if self.pid:
            return self
        program = self.build.home / "bin" / self.build.program
        try:
            self._process = subprocess.Popen(
                [program],
                cwd=self.directory,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **unprivileged(),
            )
        except OSError as error:
            raise ArchiverError(
                f"Cannot run {program}: {error.strerror}.",
                f"Check that bash is installed, and that any user may run programs in {cache_directory()}.",
            ) from error
        try:
            self._wait_until_healthy()
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self) -> None:
        if self._process and self.pid:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
        self.kill()

    def kill(self) -> None:
        if self._process and (pid := self.pid):
            os.killpg(pid, signal.SIGKILL)
            self._process.wait()

    def detach(self) -> None:
        """Leave the server running, and its directory in place, when this program ends."""
        self._detached = True

    def close(self) -> None:
        """End the server and delete its data, unless it was detached."""
        self._log.close()
        if not self._detached:
            self.kill()
            shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def _configure(self, settings: Mapping[str, object]) -> None:
        shutil.copytree(self.build.home / "config", self.config_dir)
        (self.directory / "tmp").mkdir()
        options = self.config_dir / "jvm.options"
        # The garbage collector's log would go into the installation, which the server may not write.
        options.write_text("".join(line for line in options.read_text().splitlines(True) if "gc.log" not in line))
        defaults = {
            "cluster.name": self.directory.name,
            "discovery.type": "single-node",
            "network.host": LOOPBACK,
            "http.port": self.port,
            "transport.port": 0,
            "path.data": str(self.data_dir),
            "path.logs": str(self.directory / "logs"),
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        lines = [f"{name}: {json.dumps(value)}\n" for name, value in {**defaults, **settings}.items()]
        (self.config_dir / f"{self.build.program}.yml").write_text("".join(lines))

    def _wait_until_healthy(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.pid and time.monotonic() < deadline:
            with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
                health = self._health()
                if health.get("cluster_name") == self.directory.name and health["status"] != "red":
                    return
            time.sleep(0.2)
        outcome = f"was not ready after {START_SECONDS} s" if self.pid else "ended while starting"
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        log_tail = " | ".join([line[:300] for line in lines if line and not line[0].isspace()][-5:])
        raise ArchiverError(
            f"The {self.build.program} server {outcome}. Its log ends with: {log_tail}",
            f"Check that 2 GB of memory are free. Remove {cache_directory()} to have the server fetched again.",
        )

    def _health(self) -> Any:
        with contextlib.closing(http.client.HTTPConnection(LOOPBACK, self.port, timeout=5)) as connection:
            connection.request("GET", "/_cluster/health")
            return json.load(connection.getresponse())
