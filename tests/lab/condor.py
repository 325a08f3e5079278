"""Where HTCondor's programs come from: this machine's own, or Debian's, unpacked and run under bubblewrap."""

import os
import shutil
from functools import cache, partial
from pathlib import Path

from archiver.core.errors import ArchiverError
from archiver.demo.downloads import cached
from archiver.demo.server import unprivileged
from tests.lab import debian
from tests.lab.support import LabError, RefusedError, UnavailableError, output_of

SYSTEM_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/bin"

# The Debian release that has each version. Until forky is stable, forky may move on to a later version.
DEBIAN_RELEASES = {"25.14": "forky", "23.9": "trixie"}
DEFAULT_VERSION = "25.14"


class Installed:
    def __init__(self, master):
        self.release_dir = Path(master).resolve().parents[1]
        nested = self.release_dir / "libexec/condor"
        self.libexec = nested if nested.is_dir() else nested.parent

    def launcher(self, directory):
        """The words that go before a daemon or tool of the pool in `directory`."""
        return []

    def client_command(self, tool):
        """A command that runs a tool as its caller: same user, environment, files and process id."""
        return [self.release_dir / "bin" / tool]


class Unpacked:
    release_dir = Path("/usr")
    libexec = Path("/usr/libexec/condor")

    def __init__(self, root):
        self.root = root

    def launcher(self, directory):
        words = [shutil.which("bwrap"), "--ro-bind", self.root / "usr", "/usr", "--proc", "/proc", "--dev", "/dev"]
        for name in ("bin", "sbin", "lib", "lib64"):
            words += ["--symlink", f"usr/{name}", f"/{name}"]
        for name in ("passwd", "group", "hosts"):
            words += ["--ro-bind", f"/etc/{name}", f"/etc/{name}"]
        words += ["--ro-bind", self.root / "usr/lib/os-release", "/etc/os-release"]
        words += ["--ro-bind", self.root / "etc/services", "/etc/services"]  # curl_plugin crashes without it
        # Clients prove who they are by making a directory in /tmp.
        return [*words, "--bind", "/tmp", "/tmp", "--bind", directory, directory]

    def client_command(self, tool):
        loader = next(self.root.glob("usr/lib/*-linux-gnu/ld-linux*.so.*"))
        libraries = f"{loader.parent}:{loader.parent}/condor:{self.root}/usr/lib:{self.root}/usr/lib/condor"
        return [loader, "--library-path", libraries, self.root / "usr/bin" / tool]


@cache
def find_condor():
    """Raises UnavailableError, with the reason, where no pool can be had."""
    version, root = os.environ.get("TEST_CONDOR"), os.environ.get("TEST_CONDOR_ROOTFS")
    if version and version not in DEBIAN_RELEASES:
        raise ValueError(f"TEST_CONDOR is {version}. Set it to {' or '.join(DEBIAN_RELEASES)}.")
    if not (version or root) and (master := shutil.which("condor_master", path=SYSTEM_PATH)):
        return Installed(master)
    _require("bwrap")
    version = version or DEFAULT_VERSION
    try:
        condor = Unpacked(Path(root or cached(f"condor-{version}", partial(_unpack, DEBIAN_RELEASES[version]))))
        output_of([*condor.launcher("/tmp"), "/bin/true"], cwd="/", **unprivileged())
    except (LabError, RefusedError, ArchiverError) as error:
        raise UnavailableError(
            f"Debian's HTCondor {version} cannot be run here. Install HTCondor, or set TEST_CONDOR_ROOTFS. {error}"
        ) from error
    return condor


@cache
def condor_version():
    """The version that the pools run, such as (25, 14, 1)."""
    banner = output_of(find_condor().client_command("condor_version"), env={"CONDOR_CONFIG": "ONLY_ENV"})
    return tuple(map(int, banner.split()[1].split(".")))


def _require(program):
    if not shutil.which(program):
        raise UnavailableError(
            f"Neither condor_master nor {program} is installed. Install HTCondor, or bubblewrap on Debian."
        )


def _unpack(release, target):
    _require("apt-get")
    debian.unpack(release, ["condor", "base-files", "coreutils", "dash"], target)
