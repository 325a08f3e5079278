"""Unpacks packages of any Debian release, from the mirror that this machine's apt uses. It installs nothing."""

import platform
import tempfile
from pathlib import Path

from tests.lab.support import LabError, download, output_of

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def unpack(release, packages, target):
    """Unpack these packages, and all that they depend on, into the new directory `target`."""
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        (work / "lists/partial").mkdir(parents=True)
        (work / "archives/partial").mkdir(parents=True)
        (work / "status").touch()
        (work / "sources.list").write_text(f"deb [signed-by={KEYRING}] {_mirror()} {release} main\n")
        options = {
            "Dir::Etc::SourceList": work / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::State::Lists": work / "lists",
            "Dir::State::Status": work / "status",
            "Dir::Cache": work,
            "Acquire::Languages": "none",
        }
        apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in options.items())]
        download([*apt, "update", "--error-on=any"])
        download([*apt, "install", "--download-only", "--no-install-recommends", *packages])
        target.mkdir()
        for package in sorted((work / "archives").glob("*.deb")):
            download(["dpkg-deb", "--extract", package, target])


def _mirror():
    """The first of apt's sources that has the main part of the release which this machine runs."""
    release = platform.freedesktop_os_release().get("VERSION_CODENAME")
    sources = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    if mirrors := output_of([*sources, f"Release: {release}", "Component: main"]).split():
        return mirrors[0]
    raise LabError(f"None of apt's sources has Debian's `{release} main`.")
