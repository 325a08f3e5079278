"""What every part of the laboratory uses."""

import shlex
import subprocess
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


class LabError(Exception):
    """The laboratory failed, not the product."""


class UnavailableError(LabError):
    """This machine cannot provide what was asked for."""


def wait_until(predicate, timeout=60, what=None, interval=0.1):
    """Poll until `predicate` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what or predicate}; last saw {value!r}")
        time.sleep(interval)
    return value


def output_of(command, *, check=True, timeout=600, stdin="", merge=False, **options):
    """Run a program and return its standard output, with its standard error if `merge`. A failure carries both."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, input=stdin, capture_output=True, text=True, errors="replace", timeout=timeout, check=False, **options
    )
    if check and done.returncode:
        raise LabError(f"{shlex.join(words)} exited {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout + done.stderr if merge else done.stdout
