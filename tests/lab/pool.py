"""A real HTCondor pool on loopback."""

import contextlib
import json
import os
import re
import secrets
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from archiver.demo.server import LOOPBACK, chown_to_unprivileged, free_port, make_work_directory, unprivileged
from tests.lab.condor import find_condor
from tests.lab.pool_config import pool_settings
from tests.lab.support import LabError, RefusedError, output_of, wait_until

_DAEMON_IS_DOWN = re.compile(r"(?i)failed to connect|can't find address of local|CEDAR:6001|condor_schedd is not")


def _crashed(status):
    """Whether a signal ended the process. Bubblewrap reports a signal as a status above 128, as a shell does."""
    return status < 0 or 128 < status < 160


def is_pool_fault(tool):
    """Whether a tool failed because it crashed or a daemon was down, and not because of its arguments."""
    return _crashed(tool.returncode) or bool(_DAEMON_IS_DOWN.search(tool.stderr + tool.stdout))


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Schedd:
    def __init__(self, pool, number):
        self.pool = pool
        self.local_name = f"ap{number}"
        self.name = f"{self.local_name}@localhost"
        self.directory = pool.directory / self.local_name
        self.history_file = self.directory / "history"
        self.epoch_file = self.directory / "epoch_history"
        self.per_job_dir = self.directory / "per-job"
        self.shadow_log = self.directory / "ShadowLog"
        self.log_file = self.directory / "SchedLog"

    @property
    def environment(self):
        """The settings that its shadows and tools need too, and which a local name would not pass on to them."""
        settings = {
            "SCHEDD_NAME": self.name,
            "SPOOL": self.directory,
            "SCHEDD_ADDRESS_FILE": self.directory / ".schedd_address",
            "SCHEDD_DAEMON_AD_FILE": self.directory / ".schedd_classad",
            "JOB_EPOCH_HISTORY": self.epoch_file,
            "SHADOW_LOG": self.shadow_log,
            "SHADOW_LOCK": self.directory / "ShadowLock",
        }
        return {f"_CONDOR_{name}": str(value) for name, value in settings.items()}

    @property
    def process(self):
        for child in self.pool.master.children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if self.local_name in child.cmdline():
                    return child
        return None

    @property
    def pid(self):
        return self._await_process().pid

    def append_history(self, text):
        """Add records, banners included, to the history file that the schedd serves."""
        with self.history_file.open("ab") as file:
            file.write(text.encode() if isinstance(text, str) else text)
        chown_to_unprivileged(self.history_file)

    def history(self, constraint="true", *attributes):
        """The finished jobs as HTCondor's own tool reads them, newest first."""
        projection = ["-attributes", ",".join(attributes)] if attributes else []
        arguments = ["-search", self.history_file, "-constraint", constraint, "-json", *projection]
        return json.loads(self.pool.run("condor_history", *arguments) or "[]") if self.history_file.exists() else []

    def queue(self, constraint="true", *attributes):
        projection = ["-attributes", ",".join(attributes)] if attributes else []
        return json.loads(self.run("condor_q", "-allusers", "-constraint", constraint, "-json", *projection) or "[]")

    def run(self, *tool_args, **options):
        """Run a tool with this as its local schedd."""
        return self.pool.run(*tool_args, env=self.environment, **options)

    def kill(self):
        """SIGKILL. The master starts it again in a second or two, on another port."""
        process = self._await_process()
        self.pool.orphans += process.children(recursive=True)
        process.kill()
        wait_until(lambda: has_ended(process), what=f"{self.name} to die")

    def stop(self):
        """SIGSTOP: it accepts connections and never answers."""
        self._await_process().suspend()

    def cont(self):
        self._await_process().resume()

    def wait_up(self, timeout=60):
        """Wait until it answers at the address that the collector gives."""
        command = ["condor_q", "-name", self.name, "-totals"]
        wait_until(lambda: "Total for" in self.pool.run(*command, check=False), timeout, f"{self.name} to answer")

    def _await_process(self):
        return wait_until(lambda: self.process, what=f"the master to start {self.name}")


class Pool:
    """A collector, a negotiator, schedds named apN@localhost and an 8-core startd. A context manager."""

    def __init__(self, schedds=2, *, config=(), startd=True, require_token=False):
        self._condor = find_condor()
        self.directory = make_work_directory("pool")
        self.address = f"{LOOPBACK}:{free_port()}"
        self.schedds = [Schedd(self, number) for number in range(1, schedds + 1)]
        self.startd_history_file = self.directory / "startd_history"
        self.work_dir = self.directory / "work"
        self.tools_dir = self.directory / "tools"
        self.client_env = {"CONDOR_CONFIG": "ONLY_ENV"}
        self.master = None
        self.orphans = []
        self._launcher = None
        self._startd = startd
        self._require_token = require_token
        self._config_file = self.directory / "condor_config"
        self._base_config = [
            f"{name} = {value}"
            for name, value in pool_settings(self, self._condor, startd=startd, require_token=require_token).items()
        ] + list(config)
        self._lay_out()

    @property
    def tools_env(self):
        """`client_env`, with `condor_history` on the path."""
        return self.client_env | {"PATH": f"{self.tools_dir}:{os.environ['PATH']}"}

    def schedd(self, which):
        """Find a schedd by its name or its local name."""
        return next(schedd for schedd in self.schedds if which in (schedd, schedd.name, schedd.local_name))

    def start(self):
        if self._require_token:
            self._mint(self.directory / "tokens/pool", "condor@localhost")
        with (self.directory / "log/master.out").open("ab") as log:
            self._launcher = subprocess.Popen(
                [*self._condor.launcher(self.directory), "condor_master", "-f"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._process_options(),
            )
        try:
            wait_until(self._is_complete, 120, "every daemon to report to the collector")
        except (TimeoutError, ChildProcessError) as error:
            logs = [self.directory / "log/master.out", self.directory / "log/MasterLog"]
            logs += [schedd.log_file for schedd in self.schedds]
            endings = "\n".join(log.read_text()[-2000:] for log in logs if log.exists())
            status = self._launcher.poll()  # the master exits by itself over a bad configuration
            failure = LabError if status is None or _crashed(status) else RefusedError
            raise failure(f"The pool did not start: {error}\n{endings}") from error
        launcher = psutil.Process(self._launcher.pid)
        self.master = next(each for each in [launcher, *launcher.children()] if each.name() == "condor_master")
        return self

    def stop(self):
        """Kill every process of the pool. Its files stay."""
        processes = self.orphans
        if self._launcher and self._launcher.poll() is None:
            launcher = psutil.Process(self._launcher.pid)
            # Frozen first, so that none starts another while the rest are killed.
            while new := [each for each in [launcher, *launcher.children(recursive=True)] if each not in processes]:
                processes += new
                for process in new:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.suspend()
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        wait_until(lambda: all(map(has_ended, processes)), what="the pool's processes to end")
        if self._launcher:
            self._launcher.wait()
        self.orphans = []

    def close(self):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    def run(self, *tool_args, env=None, stdin="", check=True, timeout=120):
        """Run an HTCondor tool as the pool's user, in `work_dir`, and return its standard output."""
        command = [*self._condor.launcher(self.directory), *tool_args]
        options = self._process_options(env)
        return output_of(command, stdin=stdin, check=check, timeout=timeout, is_lab_fault=is_pool_fault, **options)

    def write(self, name, text, mode=0o644):
        """Put a file in `work_dir`, where jobs are submitted from."""
        path = self.work_dir / name
        path.write_text(text)
        path.chmod(mode)
        chown_to_unprivileged(path)
        return path

    def submit(self, schedd, submit_text):
        """Return the cluster id. A description with no `queue` statement queues one job."""
        if not any(line.lower().split()[:1] == ["queue"] for line in submit_text.splitlines()):
            submit_text += "\nqueue"
        answer = self.schedd(schedd).run("condor_submit", "-terse", "-", stdin=submit_text + "\n")
        return int(answer.partition(".")[0])

    def submit_dag(self, schedd, dag_text):
        """Return the cluster id of the DAGMan job."""
        dag = self.write(f"{secrets.token_hex(4)}.dag", dag_text + "\n")
        self.schedd(schedd).run("condor_submit_dag", "-no_submit", dag.name)
        return self.submit(schedd, Path(f"{dag}.condor.sub").read_text())

    def wait_for(self, schedd, *clusters, timeout=120):
        """Wait until these clusters have left the queue, and return their history ads, oldest first."""
        schedd = self.schedd(schedd)
        constraint = " || ".join(f"ClusterId == {cluster}" for cluster in clusters)
        wait_until(lambda: not schedd.queue(constraint, "ClusterId"), timeout, f"{constraint} to finish", 0.3)
        return schedd.history(constraint)[::-1]

    def advertise(self, ad_text, command="UPDATE_AD_GENERIC"):
        """Send ads, separated by blank lines, to the collector."""
        self.run("condor_advertise", "-multiple", command, "-", stdin=ad_text + "\n")

    def reconfigure(self, lines=()):
        """Apply these lines in place of those of the last call, and wait until the schedds have. No lines: undo."""
        mark = secrets.token_hex(4)
        self._write_config([*lines, f"LAB_CONFIG_MARK = {mark}"])
        self.run("condor_reconfig")
        for schedd in self.schedds:
            query = ["condor_config_val", "-name", schedd.name, "-schedd", "LAB_CONFIG_MARK"]
            wait_until(lambda query=query: mark in self.run(*query, check=False), what=f"{schedd.name} to reconfigure")

    def token_env(self, identity="archiver@localhost", rights=("READ",)):
        """`client_env`, with a new token that is limited to these rights."""
        directory = Path(tempfile.mkdtemp(prefix="token-", dir=self.directory))
        (directory / "token").write_text(self._token(identity, rights))
        (directory / "token").chmod(0o600)
        return self.client_env | {"_condor_SEC_TOKEN_DIRECTORY": str(directory)}

    def _token(self, identity, rights=()):
        limits = [word for right in rights for word in ("-authz", right)]
        return self.run("condor_token_create", "-identity", identity, *limits)

    def _mint(self, path, identity):
        path.write_text(self._token(identity))
        path.chmod(0o600)
        chown_to_unprivileged(path)

    def _lay_out(self):
        for name in ("log", "run", "lock", "spool", "execute", "keys", "tokens", "work", "tools"):
            (self.directory / name).mkdir()
        for schedd in self.schedds:
            schedd.per_job_dir.mkdir(parents=True)
        key = self.directory / "keys/POOL"
        key.write_text(secrets.token_hex(32))
        key.chmod(0o600)
        wrapper = self.tools_dir / "condor_history"
        wrapper.write_text(
            f'#!/bin/sh\nexec {shlex.join(map(str, self._condor.client_command("condor_history")))} "$@"\n'
        )
        wrapper.chmod(0o755)
        self._write_config([])
        chown_to_unprivileged(self.directory)

    def _write_config(self, lines):
        self._config_file.write_text("\n".join([*self._base_config, *lines, ""]))

    def _process_options(self, env=None):
        release = self._condor.release_dir
        base = {"PATH": f"{release}/sbin:{release}/bin:/usr/bin:/bin", "CONDOR_CONFIG": str(self._config_file)}
        return {"cwd": self.work_dir, "env": base | (env or {}), **unprivileged()}

    def _is_complete(self):
        if self._launcher.poll() is not None:
            raise ChildProcessError(f"condor_master exited {self._launcher.returncode}")
        types = self.run("condor_status", "-any", "-af", "MyType", check=False).split()
        wanted = {"Negotiator", "Machine"} if self._startd else {"Negotiator"}
        return types.count("Scheduler") >= len(self.schedds) and wanted <= set(types)
