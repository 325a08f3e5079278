"""Fetches OpenSearch and other programs from conda-forge, and keeps them in a cache."""

import asyncio
import fcntl
import os
import shutil
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from archiver.core.errors import ArchiverError

OPENSEARCH_VERSION = "3.5.0"


def cache_directory() -> Path:
    """Return the directory for downloads. Only this user can write there, and the server's user can read there."""
    if os.geteuid() == 0:
        return Path("/var/cache/condor-archiver")  # root's home is closed to other users
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "condor-archiver"


def cached(name: str, fetch: Callable[[Path], None]) -> Path:
    """Return the cache's entry `name`, which `fetch` creates unless an earlier call has completed the entry."""
    cache = cache_directory()
    target, finished = cache / name, cache / f"{name}.complete"
    umask = os.umask(0o022)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        status = cache.stat()
        if status.st_uid != os.geteuid() or status.st_mode & stat.S_IWOTH:
            raise ArchiverError(
                f"Another user can change {cache}, so programs in it are not safe to run.",
                "Remove that directory and try again.",
            )
        with (cache / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (finished.exists() and target.exists()):
                finished.unlink(missing_ok=True)
                shutil.rmtree(target, ignore_errors=True)
                fetch(target)
                finished.touch()
    except OSError as error:
        raise ArchiverError(
            f"Cannot install {name} in {cache}: {error}.",
            "Check that directory's rights and free space. Users other than root can move it with XDG_CACHE_HOME.",
        ) from error
    finally:
        os.umask(umask)
    return target


def install_from_conda_forge(specs: Sequence[str], target: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise ArchiverError(
            f"Fetching {', '.join(specs)} needs py-rattler, which is not installed.",
            "Install condor-archiver with its `demo` extra, or run `pip install py-rattler`.",
        ) from error

    async def install() -> None:
        downloads = cache_directory() / "conda"
        gateway = rattler.Gateway(cache_dir=downloads / "repodata")
        records = await rattler.solve(
            ["conda-forge"], specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, target, cache_dir=downloads / "packages", show_progress=False)

    try:
        asyncio.run(install())
    except Exception as error:  # rattler's errors share no narrower base class
        raise ArchiverError(
            f"Cannot fetch {', '.join(specs)} from conda-forge: {' '.join(str(error).split())}",
            f"Check that this machine reaches conda-forge, that the version exists, and that {target.parent} has room.",
        ) from error


@dataclass(frozen=True)
class ServerBuild:
    """An unpacked search server, and the Java that runs it."""

    program: str
    variable_prefix: str
    home: Path
    java_home: Path


def fetch_opensearch(version: str = OPENSEARCH_VERSION) -> ServerBuild:
    def fetch(target: Path) -> None:
        # OpenSearch 2 needs the security manager that Java 24 removed, and its package does not say so.
        java = "openjdk <24" if version.startswith("2.") else "openjdk"
        install_from_conda_forge([f"opensearch =={version}", java], target)
        (target / "libexec/opensearch/plugins").mkdir(exist_ok=True)  # the server needs it, and the package lacks it

    prefix = cached(f"opensearch-{version}", fetch)
    return ServerBuild("opensearch", "OPENSEARCH", prefix / "libexec/opensearch", prefix / "lib/jvm")
