"""HTCondor's own archiver, condor_adstash, from conda-forge: for migration tests and comparisons."""

import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from archiver.demo.downloads import cached, install_from_conda_forge
from tests.lab.command import Background

ADSTASH_VERSION = "25.7.2"


def fetch_adstash():
    specs = [f"htcondor =={ADSTASH_VERSION}", "opensearch-py <3"]
    return cached(f"htcondor-{ADSTASH_VERSION}", lambda target: install_from_conda_forge(specs, target))


def start_adstash(url, index, state_dir, *, history_file=None, pool=None, schedds=(), args=()):
    """Start one pass over a file, or over a pool's schedds (by default all), into OpenSearch at `url`.

    Its checkpoint and its log, adstash.log, are kept in `state_dir`.
    """
    if (history_file is None) == (pool is None):
        raise ValueError("Give either history_file or pool")
    prefix, state_dir = fetch_adstash(), Path(state_dir).resolve()
    state_dir.mkdir(parents=True, exist_ok=True)
    command = [prefix / "bin/python", prefix / "bin/condor_adstash", "--standalone", "--interface", "opensearch"]
    command += ["--se_host", urlsplit(url).netloc, "--se_index_name", index]
    if pool:
        names = ",".join(pool.schedd(each).name for each in schedds or pool.schedds)
        command += ["--schedd_history", "--collectors", pool.address, "--schedds", names]
    else:
        command += ["--ad_file", Path(history_file).resolve()]
    env = {"_condor_LIBEXEC": prefix / "libexec/condor", "_condor_LOG": state_dir, "PYTHONPATH": None}
    return Background([*command, *args], env=env, cwd=state_dir)


def run_adstash(url, index, *, state_dir=None, timeout=600, **source):
    """Run one pass to its end. Its status is 0 even when it loses jobs, so count the documents."""
    with tempfile.TemporaryDirectory() as scratch, start_adstash(url, index, state_dir or scratch, **source) as program:
        return program.wait(timeout)
