import os
import re
import shlex
import shutil
import sys
import tomllib

import pytest

from archiver.cli.export import EXPORTS
from tests.lab import Background, run_cli
from tests.lab.support import CHECKOUT, output_of

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze") and os.environ.get("CI") != "true", reason="systemd-analyze is not installed"
)


def test_export_prints_one_file_and_asks_which_of_several():
    assert run_cli("export", "unit").stdout == (CHECKOUT / "systemd/condor-archiver.service").read_text()
    assert run_cli("export", "mappings", "jobs.json").json()["index_patterns"] == ["condor-jobs-*"]
    several, misspelt = run_cli("export", "mappings"), run_cli("export", "alert")
    assert (several.status, misspelt.status) == (2, 2)
    assert "jobs.json" in several.stderr
    assert "Did you mean alerts?" in misspelt.stderr


def test_export_replaces_an_edited_file_only_when_forced(tmp_path):
    (edited := tmp_path / "config.toml").write_text("interval = 5")
    assert (run_cli("export", "config", "--to", tmp_path).status, edited.read_text()) == (2, "interval = 5")
    assert run_cli("export", "config", "--to", tmp_path, "--force").stdout == f"{edited}\n"
    assert edited.read_text() == (CHECKOUT / "systemd/config.toml").read_text()


@pytest.mark.slow
def test_everything_is_exported_from_the_layout_of_the_wheel(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(CHECKOUT / "archiver", site / "archiver")
    wheel = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    for source, target in wheel["force-include"].items():
        shutil.copytree(CHECKOUT / source, site / target)
    (site / "archiver/data/systemd/per-job.conf").write_text("the installed copy")
    for name in EXPORTS:
        command = [sys.executable, "-m", "archiver", "export", name, "--to", tmp_path / name]
        with Background(command, env={"PYTHONPATH": site}, cwd=site) as program:
            assert program.wait().status == 0, program.stderr
        assert list((tmp_path / name).iterdir())
    assert (tmp_path / "per-job/per-job.conf").read_text() == "the installed copy"


@needs_systemd
@pytest.mark.parametrize("with_drop_in", [False, True])
def test_systemd_accepts_the_unit_and_rates_it_hardened(tmp_path, with_drop_in):
    unit = shutil.copy(CHECKOUT / "systemd/condor-archiver.service", tmp_path)
    if with_drop_in:
        (drop_ins := tmp_path / "condor-archiver.service.d").mkdir()
        shutil.copy(CHECKOUT / "systemd/per-job.conf", drop_ins)
    complaints = output_of(["systemd-analyze", "verify", unit], merge=True)
    assert "condor-archiver" not in complaints
    rating = output_of(["systemd-analyze", "security", "--offline=true", unit])
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", rating)[1]) <= 2.0


@needs_systemd
def test_systemd_accepts_the_unit_of_the_web_site(tmp_path):
    unit = run_cli("export", "web-unit", "--to", tmp_path).stdout.strip()
    socket = run_cli("export", "web-socket", "--to", tmp_path).stdout.strip()
    assert "condor-archiver" not in output_of(["systemd-analyze", "verify", unit, socket], merge=True)
    rating = output_of(["systemd-analyze", "security", "--offline=true", unit])
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", rating)[1]) <= 2.0


@needs_systemd
def test_systemd_accepts_the_timer_that_mails_usage(tmp_path):
    service, timer = run_cli("export", "usage-mail", "--to", tmp_path).stdout.split()
    assert "condor-archiver" not in output_of(["systemd-analyze", "verify", service, timer], merge=True)
    rating = output_of(["systemd-analyze", "security", "--offline=true", service])
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", rating)[1]) <= 2.0


@pytest.mark.parametrize("credentials", [None, ["secret_password"], ["secret_password", "token_pool"]])
def test_the_unit_copies_the_tokens_and_starts_without_credentials(tmp_path, credentials):
    given, runtime = tmp_path / "credentials", tmp_path / "condor-archiver"
    runtime.mkdir()
    for name in credentials or ():
        given.mkdir(exist_ok=True)
        (given / name).write_text(name)
    line = re.search(r"^ExecStartPre=(.*)", (CHECKOUT / "systemd/condor-archiver.service").read_text(), re.MULTILINE)[1]
    output_of(shlex.split(line.replace("%d", str(given)).replace("%t", str(tmp_path))))
    copied = {path.name: path.stat().st_mode & 0o777 for path in runtime.iterdir()}
    assert copied == ({"token_pool": 0o600} if "token_pool" in (credentials or ()) else {})
