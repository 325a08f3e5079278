"""The demo, as a newcomer meets it."""

import shlex
import subprocess

from tests.lab import run_cli


def test_the_demo_shows_a_sample_and_each_command_that_it_prints_works(tmp_path):
    result = run_cli("demo", "--keep", cwd=tmp_path, timeout=280)
    assert result.status == 0, result.stderr
    lines = result.stdout.splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("  condor-archiver ")]
    try:
        assert "generated sample" in lines[0]
        assert lines[1].endswith("already there 0, refused 0")
        assert "T2_CH_CERN" in result.stdout
        assert "T2_CH_CERN" in (tmp_path / "condor-report.html").read_text()
        assert [command[0] for command in commands] == ["report", "job", "advise", "why"]
        for command in commands:
            answer = run_cli(*command)
            assert (answer.status, len(answer.stdout.splitlines()) > 3) == (0, True), answer
    finally:
        subprocess.run(["sh", "-ec", lines[-1]], check=True)
    assert "cannot reach" in run_cli(*commands[0], "--give-up-after", "0.01").stderr
