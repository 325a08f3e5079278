"""Runs pytest under another release of Python, from conda-forge: `python -m tests.lab.other_python 3.14 ARGUMENTS`."""

import subprocess
import sys

from archiver.demo.downloads import cached, install_from_conda_forge
from tests.lab.support import CHECKOUT


def main(version, *arguments):
    base = cached(f"python-{version}", lambda target: install_from_conda_forge([f"python {version}.*"], target))
    environment = CHECKOUT / ".venv" / f"python-{version}"
    python = environment / "bin/python"
    if not python.exists():
        subprocess.run([base / "bin/python", "-m", "venv", environment], check=True)
    install = ["pip", "install", "--quiet", "--no-compile", "--requirement", "requirements.lock", "--editable", "."]
    subprocess.run([python, "-m", *install], cwd=CHECKOUT, check=True)
    return subprocess.run([python, "-m", "pytest", *arguments], cwd=CHECKOUT, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
