"""Runs the command in a fork of a process that has imported it already. Importing is most of a short command's time."""

import multiprocessing
import os
import subprocess
import sys

from archiver.cli import COMMANDS, main

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, *(f"archiver.cli.{name.replace('-', '_')}" for name in COMMANDS)])


class ForkedCommand:
    """As much of `subprocess.Popen` as `Background` uses."""

    def __init__(self, command, *, env, cwd, stdout, stderr, **_):
        self.args = command
        self._process = _forks.Process(target=_run, args=(command, env, cwd, stdout.name, stderr.name))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def communicate(self, _stdin, timeout):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)

    def wait(self):
        self._process.join()


def _run(command, env, cwd, stdout, stderr):
    os.setsid()
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(env)
    for number, path in enumerate([os.devnull, stdout, stderr]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), number)
    sys.argv = command
    main()
