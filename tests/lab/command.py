"""Run the product's command line as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.lab.forked import ForkedCommand
from tests.lab.support import CHECKOUT


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str

    def json(self):
        return json.loads(self.stdout)

    def json_lines(self):
        return [json.loads(line) for line in self.stdout.split("\n") if line]


def clean_environment(extra=None):
    """Our environment without the developer's own archiver, HTCondor and proxy settings. None unsets a name."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("CONDOR_", "_CONDOR_")) and not name.upper().endswith("_PROXY")
    }
    environment |= {"CONDOR_CONFIG": "ONLY_ENV", "PYTHONPATH": CHECKOUT}
    environment |= {"PYTHONDONTWRITEBYTECODE": None, **(extra or {})}
    return {name: str(value) for name, value in environment.items() if value is not None}


class Background:
    """A program in its own process group. Leaving the `with` block kills whatever is left of that group."""

    def __init__(self, command, *, env=None, cwd=None, stdin=subprocess.DEVNULL, start=subprocess.Popen):
        # Files, not pipes: a talkative daemon never blocks, and its output can be read while it runs.
        self._output = tempfile.TemporaryDirectory(prefix="condor-archiver-output-")
        self._stdout, self._stderr = Path(self._output.name, "stdout"), Path(self._output.name, "stderr")
        self._last_output = {}
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            self.process = start(
                [str(word) for word in command],
                env=clean_environment(env),
                cwd=cwd,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self._read(self._stdout)

    @property
    def stderr(self):
        return self._read(self._stderr)

    @property
    def running(self):
        return self.process.poll() is None

    def signal(self, number):
        """Signal the main process alone."""
        self.process.send_signal(number)

    def wait(self, timeout=120, stdin=None):
        try:
            self.process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"{self.process.args} still ran after {timeout} s:\n{self.stderr[-4000:]}") from None
        return Result(self.process.returncode, self.stdout, self.stderr)

    def stop(self, timeout=30):
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """SIGKILL the main process alone, so that a test can see what becomes of its children."""
        self.signal(signal.SIGKILL)
        return self.wait()

    def close(self):
        if self._last_output:
            return
        self.signal(signal.SIGKILL)  # a fork may not lead its group yet
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        self._last_output = {self._stdout: self.stdout, self._stderr: self.stderr}
        self._output.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _read(self, path):
        return self._last_output[path] if self._last_output else path.read_bytes().decode(errors="replace")


def start_cli(*args, env=None, constants=(), **options):
    """Start `condor-archiver ARGS`; use the result in a `with` block.

    `constants` has new values for the product's constants by their dotted names, to shorten a wait that has no setting.
    """
    # Only a new interpreter heeds a setting such as PYTHONPATH. Outside pytest, a fork would run the script again.
    is_plain = all(name.upper().startswith(("CONDOR_", "_CONDOR_", "PATH")) for name in env or ())
    if is_plain and "PYTEST_CURRENT_TEST" in os.environ:
        start = partial(ForkedCommand, constants=constants)
        return Background(["condor-archiver", *args], env=env, start=start, **options)
    assert not constants, "only a forked command can be given constants"
    return Background([sys.executable, "-m", "archiver", *args], env=env, **options)


def run_cli(*args, env=None, cwd=None, stdin=b"", timeout=120, constants=()):
    """Run `condor-archiver ARGS` to its end. `stdin` is text or bytes."""
    source = subprocess.PIPE if stdin else subprocess.DEVNULL
    with start_cli(*args, env=env, cwd=cwd, stdin=source, constants=constants) as program:
        return program.wait(timeout, stdin.encode() if isinstance(stdin, str) else stdin)
