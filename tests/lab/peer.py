"""HTCondor's own archiver, condor_adstash, from conda-forge: for migration tests and comparisons."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from archiver.demo.downloads import cached, install_from_conda_forge
from tests.lab.command import Background
from tests.lab.condor import find_condor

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


_CONVERT = """
import json, sys
import classad2, htcondor2
sys.path.insert(0, sys.argv[1])
from adstash.main import AD_TYPE_CONVERTERS
from adstash.mapping import functions, job, job_epoch, transfer_epoch
mappings = {"history": job, "job_epoch_history": job_epoch, "transfer_epoch_history": transfer_epoch}
for history, text in json.load(sys.stdin):
    converter = AD_TYPE_CONVERTERS[history](mapping=functions.get_default_mappings(mappings[history]))
    for ad in map(classad2.parseOne, text):
        is_transfer = history == "transfer_epoch_history"
        for document in converter.convert_transfer_ad_to_docs(ad) if is_transfer else [converter.convert_ad_to_doc(ad)]:
            print(json.dumps(document))
"""


def rewritten_adstash_documents(**texts_by_history):
    """Put history files' texts through the converters of the pools' own condor_adstash, of HTCondor 25.14 or later."""
    condor = find_condor()
    libexec = Path(getattr(condor, "root", "/"), condor.libexec.relative_to("/"))
    ads = [
        (history, [ad for ad in re.split(r"(?m)^\*\*\*.*\n", text) if ad.strip()])
        for history, text in texts_by_history.items()
    ]
    command = [sys.executable, "-B", "-W", "ignore", "-c", _CONVERT, libexec]
    done = subprocess.run(command, input=json.dumps(ads), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
