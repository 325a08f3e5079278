"""Prometheus's alert rules, made from the conditions of `problems`."""

import json
from collections.abc import Iterator

from archiver.daemon.metrics import STUCK_AFTER
from archiver.questions.problems.condition import Condition
from archiver.questions.problems.conditions import CONDITIONS, WITHOUT_A_SITE
from archiver.records.problems import Severity

_HEADING = """\
# Prometheus alert rules. They expect a scrape job named condor-archiver.
# Archivers that share an index prefix serve the same problems, so each rule about those takes their maximum.
# Users can choose the names in labels. A command has them in single quotes, with any quote in them escaped.
groups:
"""
_LEAST_WAIT = 300  # for a rule that Prometheus judges. The daemon has confirmed the others' problems already
# What a daemon cannot say of itself in a list of problems.
_OF_THE_PROCESS = {
    "CondorArchiverStuck": (
        f"condor_archiver_main_loop_age_seconds > {STUCK_AFTER}",
        "condor-archiver's main loop is stuck",
        "Check the state directory's file system, and restart the service.",
    ),
    "CondorArchiverStateUnreadable": (
        "condor_archiver_state_readable == 0",
        "condor-archiver cannot read its state",
        "Run `condor-archiver doctor`.",
    ),
}


def _quoted(label: str, form: str) -> str:
    in_single_quotes = r"reReplaceAll `'` `'\''`"
    if form == "classad":
        return f'{{{{ $labels.{label} | reReplaceAll `"` `\\"` | {in_single_quotes} }}}}'
    return f"'{{{{ $labels.{label} | {in_single_quotes} }}}}'"


def _rule(alert: str, expression: str, wait: int, severity: Severity, **annotations: str) -> Iterator[str]:
    yield f"      - alert: {alert}"
    yield f"        expr: {json.dumps(expression)}"  # YAML reads JSON's strings
    yield from [f"        for: {wait // 60}m"] if wait else []
    yield f"        labels: {{severity: {severity}}}"
    yield "        annotations:"
    yield from (f"          {name}: {json.dumps(text)}" for name, text in annotations.items())


def _rule_of(condition: Condition) -> Iterator[str]:
    summary = condition.summary.format_map({label: f"{{{{ $labels.{label} }}}}" for label in condition.labels})
    command = condition.command_with(_quoted)
    if condition.labels == ("site",):
        command = f"{{{{ if $labels.site }}}}{command}{{{{ else }}}}{WITHOUT_A_SITE}{{{{ end }}}}"
    if expression := condition.expression:
        wait = max(condition.lasts, _LEAST_WAIT)
    else:
        labels = ", ".join(["index_prefix", *condition.labels])
        expression, wait = f'max by ({labels}) (condor_pool_problem{{kind="{condition.kind}"}})', 0
        command += " --index-prefix {{ $labels.index_prefix }}"
    texts = {"summary": summary, "description": condition.advice, "command": command}
    return _rule(condition.alert, expression, wait, condition.severity, **texts)


def alert_rules() -> str:
    lines = ["  - name: condor-archiver", "    rules:"]
    for alert, (expression, summary, advice) in _OF_THE_PROCESS.items():
        lines += _rule(alert, expression, _LEAST_WAIT, Severity.CRITICAL, summary=summary, description=advice)
    of_pool = [condition for condition in CONDITIONS.values() if condition.alert.startswith("CondorPool")]
    lines += (line for condition in CONDITIONS.values() if condition not in of_pool for line in _rule_of(condition))
    lines += ["  - name: condor-pool", "    rules:", *(line for condition in of_pool for line in _rule_of(condition))]
    return _HEADING + "\n".join(lines) + "\n"
