"""Scrapes a daemon's metrics, and puts series through the shipped alert rules with Prometheus's own `promtool`."""

import json
import re
import shutil
import subprocess
from urllib.request import ProxyHandler, build_opener

from tests.lab.support import CHECKOUT, UnavailableError

RULES = CHECKOUT / "systemd/condor-archiver.rules.yml"


def promtool(*args, stdin=None):
    if not shutil.which("promtool"):
        raise UnavailableError("promtool is not installed; it is in Debian's package prometheus")
    done = subprocess.run(["promtool", *map(str, args)], input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def scrape(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics", timeout=20) as answer:
        return answer.read().decode()


def pool_series(metrics):
    """The value of each series about the pool, by its name and labels as they were served."""
    lines = (line.rpartition(" ") for line in metrics.split("\n") if line.startswith("condor_pool_"))
    return {series: float(value) for series, _, value in lines}


def check_alerts(directory, series, expected, minute, family="CondorPool"):
    """Assert that just the `expected` alerts of a family fire at that minute.

    `series` gives a value for each minute, in promtool's notation. An alert is its name, its labels and its command.
    """
    rules = re.sub(r"(?m)^ +(summary|description): .*\n", "", RULES.read_text())
    (directory / "rules.yml").write_text(rules)
    tests = [
        {
            "eval_time": f"{minute}m",
            "alertname": name,
            "exp_alerts": [
                {"exp_labels": labels | {"severity": severity}, "exp_annotations": {"command": command}}
                for alert, labels, command in expected
                if name == family + alert
            ],
        }
        for name, severity in re.findall(rf"(?s)alert: ({family}\w+).*?severity: (\w+)", rules)
    ]
    assert sum(len(test["exp_alerts"]) for test in tests) == len(expected), "an expected alert has no rule"
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    suite = {
        "rule_files": ["rules.yml"],
        "tests": [{"interval": "1m", "input_series": inputs, "alert_rule_test": tests}],
    }
    (directory / "test.yml").write_text(json.dumps(suite))
    promtool("test", "rules", directory / "test.yml")
