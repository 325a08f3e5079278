"""Runs an earlier release from this repository's history, to test upgrades."""

import io
import subprocess
import sys
import tarfile

from archiver.demo.downloads import cached
from tests.lab.command import Background
from tests.lab.support import CHECKOUT

FORMAT_1 = "a0e1a5e"  # the release with version 1 of the state, documents and templates
FORMAT_2 = "334fa83"


def release_tree(commit=FORMAT_1):
    """The directory that holds the files of that commit."""

    def unpack(target):
        packed = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(target, filter="data")

    return cached(f"release-{commit}", unpack)


def run_release(*args, commit=FORMAT_1, env=None, stdin="", timeout=120):
    """Run `condor-archiver ARGS` of that commit to its end."""
    tree = release_tree(commit)
    command, env = [sys.executable, "-m", "archiver", *args], {"PYTHONPATH": tree} | (env or {})
    with Background(command, env=env, cwd=tree, stdin=subprocess.PIPE) as program:
        return program.wait(timeout, stdin.encode() if isinstance(stdin, str) else stdin)
