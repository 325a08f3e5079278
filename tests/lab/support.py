"""What every part of the laboratory uses."""

import shlex
import subprocess
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


class LabError(Exception):
    """A server, a daemon or a download broke, through no fault of the product or the test. The test is run again."""


class RefusedError(Exception):
    """A server or a program worked, and refused what was asked of it. The test is not run again."""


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


def time_clear_of(step, seconds):
    """Return the time, after waiting for the next whole `step` of the clock if that comes within `seconds`."""
    if (left := step - time.time() % step) < seconds:
        time.sleep(left + 1)
    return int(time.time())


def output_of(command, *, check=True, timeout=600, stdin="", merge=False, is_lab_fault=None, **options):
    """Run a program and return its standard output, with its standard error if `merge`.

    A failure raises `RefusedError`, or `LabError` if `is_lab_fault` is true of the finished process.
    """
    words = [str(word) for word in command]
    done = subprocess.run(
        words, input=stdin, capture_output=True, text=True, errors="replace", timeout=timeout, check=False, **options
    )
    if check and done.returncode:
        error = LabError if is_lab_fault and is_lab_fault(done) else RefusedError
        raise error(f"{shlex.join(words)} exited {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout + done.stderr if merge else done.stdout


def download(command, **options):
    """Run a program that fetches a part of the laboratory. Any failure is the laboratory's."""
    output_of(command, is_lab_fault=lambda _: True, **options)
