"""Where HTCondor's programs come from: this machine's own, or Debian 13's, unpacked and run under bubblewrap."""

import os
import shutil
from pathlib import Path

from archiver.core.errors import ArchiverError
from archiver.demo.downloads import cached
from archiver.demo.server import unprivileged
from tests.lab.support import LabError, RefusedError, UnavailableError, download, output_of

SYSTEM_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/bin"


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


def find_condor():
    """Raises UnavailableError, with the reason, where no pool can be had."""
    if master := shutil.which("condor_master", path=SYSTEM_PATH):
        return Installed(master)
    _require("bwrap")
    try:
        condor = Unpacked(Path(os.environ.get("TEST_CONDOR_ROOTFS") or cached("condor-trixie", _unpack)))
        output_of([*condor.launcher("/tmp"), "/bin/true"], cwd="/", **unprivileged())
    except (LabError, RefusedError, ArchiverError) as error:
        raise UnavailableError(f"No condor_master is installed, and Debian's cannot run here: {error}") from error
    return condor


def _require(program):
    if not shutil.which(program):
        raise UnavailableError(
            f"Neither condor_master nor {program} is installed. "
            "Install HTCondor, or Debian's mmdebstrap, bubblewrap and debian-archive-keyring."
        )


def _unpack(target):
    _require("mmdebstrap")
    mode = "root" if os.geteuid() == 0 else "chrootless"
    packages = "condor,base-files,coreutils,dash"
    download(["mmdebstrap", f"--mode={mode}", "--variant=extract", f"--include={packages}", "trixie", target])
