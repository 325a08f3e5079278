"""The package works outside the checkout, with its data files."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from archiver.cli import COMMANDS
from archiver.demo.server import free_port
from tests.ads import job_id, record
from tests.lab.command import Background
from tests.lab.site import fetch, wait_for_port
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


@pytest.mark.parametrize(("source", "reader"), [(wheel, "compiled"), (repository, "Python")])
def test_an_installation_works_outside_the_checkout(source, reader, archive, tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0 -g0")  # quicker; every other test runs the optimised build
    if reader == "Python":
        monkeypatch.setenv("CC", "no-such-compiler")
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    pip("--python", home / "bin/python", "install", "--no-deps", "--no-cache-dir", source(tmp_path))
    # This lends our dependencies. The editable checkout stays out, since only a site directory's .pth files are read.
    (site,) = home.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def run(program, *args):
        with Background([home / "bin" / program, *args], cwd=tmp_path, env={"PYTHONPATH": None}) as process:
            result = process.wait()
        assert result.status == 0, result.stderr
        return result.stdout

    assert run("python", "-c", "import archiver; print(archiver.__file__)").startswith(str(site))
    if reader == "compiled":  # other tests import all the commands together, which would hide a circular import
        for name in COMMANDS:
            assert f"Usage: condor-archiver {name}" in run("condor-archiver", name, "--help")
    templates = json.loads(run("condor-archiver", "setup", "--json", *archive.flags))["templates"]
    assert templates[f"{archive.prefix}-jobs"] == "installed"
    for name, file in [("mappings", "mappings/jobs.json"), ("kibana", "kibana/kibana.ndjson")]:
        assert run("condor-archiver", "export", name, file.partition("/")[2]) == (CHECKOUT / file).read_text()
    assert "Type=notify" in run("condor-archiver", "export", "unit")
    (tmp_path / "history").write_text(record(1))
    assert json.loads(run("condor-archiver", "convert", "history"))["GlobalJobId"] == job_id(1)
    run("condor-archiver", "backfill", "history", *archive.flags)
    assert f"parsed by the {reader} reader" in run("condor-archiver", "doctor", *archive.flags)
    run("condor-archiver", "report", "--html", "report.html", *archive.flags)
    assert "<html" in (tmp_path / "report.html").read_text()
    port = free_port()
    serve = [home / "bin/condor-archiver", "serve", "--port", port, *archive.flags]
    with Background(serve, cwd=tmp_path, env={"PYTHONPATH": None}) as site:
        wait_for_port(site, port)
        archive.wait_for(1)
        page = fetch(f"http://127.0.0.1:{port}/job/1.0")
        assert (page.status, job_id(1) in page.text) == (200, True)
        assets = re.findall(r'(?:href|src)="(/static/[^"]+)"', page.text)
        assert {fetch(f"http://127.0.0.1:{port}{path}").status for path in assets} == {200}
