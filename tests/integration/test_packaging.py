"""The package works outside the checkout, with its data files."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.ads import job_id, record
from tests.lab.command import Background
from tests.lab.support import CHECKOUT


def pip(*args):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, args)], check=True)


def wheel(directory):
    pip("wheel", "--no-deps", "--wheel-dir", directory, CHECKOUT)
    (built,) = directory.glob("*.whl")
    return built


def repository(_directory):
    if not shutil.which("git") or not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, repository])
def test_an_installation_works_outside_the_checkout(source, archive, tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    pip("--python", home / "bin/python", "install", "--no-deps", source(tmp_path))
    # This lends our dependencies. The editable checkout stays out, since only a site directory's .pth files are read.
    (site,) = home.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def run(program, *args):
        with Background([home / "bin" / program, *args], cwd=tmp_path, env={"PYTHONPATH": None}) as process:
            result = process.wait()
        assert result.status == 0, result.stderr
        return result.stdout

    assert run("python", "-c", "import archiver; print(archiver.__file__)").startswith(str(site))
    templates = json.loads(run("condor-archiver", "setup", "--json", *archive.flags))["templates"]
    assert templates[f"{archive.prefix}-jobs"] == "installed"
    for name, file in [("mappings", "mappings/jobs.json"), ("kibana", "kibana/kibana.ndjson")]:
        assert run("condor-archiver", "export", name, file.partition("/")[2]) == (CHECKOUT / file).read_text()
    assert "Type=notify" in run("condor-archiver", "export", "unit")
    (tmp_path / "history").write_text(record(1))
    assert json.loads(run("condor-archiver", "convert", "history"))["GlobalJobId"] == job_id(1)
    run("condor-archiver", "backfill", "history", *archive.flags)
    run("condor-archiver", "report", "--html", "report.html", *archive.flags)
    assert "<html" in (tmp_path / "report.html").read_text()
