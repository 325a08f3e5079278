"""HTCondor's own archiver, condor_adstash: the old one for migration tests, and the rewritten one for comparisons."""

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
from tests.lab.servers import Server
from tests.lab.support import download

OLD_VERSION = "25.7.2"


def fetch_old_adstash():
    specs = [f"htcondor =={OLD_VERSION}", "opensearch-py <3"]
    return cached(f"htcondor-{OLD_VERSION}", lambda target: install_from_conda_forge(specs, target))


def fetch_clients():
    """The rewritten condor_adstash needs both clients to write to OpenSearch, and fails with our `elasticsearch` 8."""
    install = [sys.executable, "-m", "pip", "install", "--quiet", "opensearch-py<3", "elasticsearch<8", "--target"]
    return cached("adstash-clients", lambda target: download([*install, target]))


def pool_path(path):
    """Where this machine has a file of the pools' own HTCondor."""
    return Path(getattr(find_condor(), "root", "/"), path.relative_to("/"))


def _arguments(url, index, *, history_file=None, pool=None):
    if (history_file is None) == (pool is None):
        raise ValueError("Give either history_file or pool")
    words = ["--standalone", "--interface", "opensearch", "--se_host", urlsplit(url).netloc, "--se_index_name", index]
    if history_file:
        return [*words, "--ad_file", Path(history_file).resolve()]
    names = ",".join(schedd.name for schedd in pool.schedds)
    return [*words, "--schedd_history", "--collectors", pool.address, "--schedds", names]


def _start_rewritten(arguments, state_dir):
    condor = find_condor()
    command = [sys.executable, pool_path(condor.release_dir / "bin/condor_adstash"), *arguments]
    env = {"_condor_LIBEXEC": pool_path(condor.libexec), "_condor_LOG": state_dir, "PYTHONPATH": fetch_clients()}
    return Background(command, env=env, cwd=state_dir)


def prepare_adstash(url, alias, state_dir):
    """Make the index that the pools' own condor_adstash asks for, and return a function that starts one pass.

    The function takes `history_file` or `pool`. The index is ALIAS-000001, in OpenSearch at `url`.
    """
    (state_dir := Path(state_dir).resolve()).mkdir(parents=True)
    options = ["--no_ilm", "--no_template", "--se_index_name", alias, "--init_output_directory", state_dir]
    with _start_rewritten(["--init_index", *options], state_dir) as program:
        result = program.wait()
    assert result.status == 0, result
    Server(url, "opensearch").request("PUT", f"/{alias}-000001", (state_dir / f"{alias}-000001.json").read_text())
    # Its index waits for all replicas, and one node holds none.
    Server(url, "opensearch").request("PUT", f"/{alias}-000001/_settings", {"index.number_of_replicas": 0})
    return lambda **source: _start_rewritten(_arguments(url, alias, **source), state_dir)


def run_old_adstash(url, index, **source):
    """Run one pass to its end. Its status is 0 even when it loses jobs, so count the documents."""
    prefix = fetch_old_adstash()
    command = [prefix / "bin/python", prefix / "bin/condor_adstash", *_arguments(url, index, **source)]
    with tempfile.TemporaryDirectory() as scratch:
        env = {"_condor_LIBEXEC": prefix / "libexec/condor", "_condor_LOG": scratch, "PYTHONPATH": None}
        with Background(command, env=env, cwd=scratch) as program:
            return program.wait(600)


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
    ads = [
        (history, [ad for ad in re.split(r"(?m)^\*\*\*.*\n", text) if ad.strip()])
        for history, text in texts_by_history.items()
    ]
    command = [sys.executable, "-B", "-W", "ignore", "-c", _CONVERT, pool_path(find_condor().libexec)]
    done = subprocess.run(command, input=json.dumps(ads), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
