"""Runs the command in a fork of a process that has imported it already. Importing is most of a short command's time."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

from archiver.cli import main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "tests.lab.preloaded"])


class ForkedCommand:
    """As much of `subprocess.Popen` as `Background` uses."""

    def __init__(self, command, *, env, cwd, stdin, stdout, stderr, constants, **_):
        self.args = command
        reading_end, self._writing_end = _forks.Pipe(duplex=False) if stdin == subprocess.PIPE else (None, None)
        arguments = command, env, cwd, reading_end, stdout.name, stderr.name, constants
        self._process = _forks.Process(target=_run, args=arguments)
        self._process.start()
        self.pid = self._process.pid
        if reading_end:
            reading_end.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def communicate(self, stdin, timeout):
        if self._writing_end:
            threading.Thread(target=_feed, args=(self._writing_end, stdin or b""), daemon=True).start()
            self._writing_end = None
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)

    def wait(self):
        self._process.join()


def _feed(pipe, data):
    with pipe, contextlib.suppress(BrokenPipeError), open(pipe.fileno(), "wb", closefd=False) as stream:
        stream.write(data)


def _run(command, env, cwd, stdin, stdout, stderr, constants=()):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with that ignored
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate([os.devnull, stdout, stderr]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), number)
    if stdin:
        os.dup2(stdin.fileno(), 0)
    sys.stdin = os.fdopen(0)
    sys.argv = command
    for path, value in dict(constants).items():
        module, _, name = path.rpartition(".")
        assert hasattr(sys.modules[module], name), f"there is no {path}"
        setattr(sys.modules[module], name, value)
    main()
