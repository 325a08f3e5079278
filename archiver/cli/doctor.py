"""`doctor`: check everything that archiving depends on."""

from collections import Counter
from itertools import chain
from typing import Annotated

import typer

from archiver.cli.ending import finish
from archiver.cli.options import SERVER_FLAGS, SOURCE_FLAGS, JsonFlag, with_config
from archiver.cli.output import print_line
from archiver.config import Config
from archiver.core.errors import ExitStatus
from archiver.doctor import examine
from archiver.doctor.notices import send_test_notices

_STYLES = {"ok": "", "warning": "yellow", "error": "bold red"}


@with_config(*SERVER_FLAGS, *SOURCE_FLAGS, "interval", "kibana_url")
def doctor(
    config: Config,
    test_notice: Annotated[
        bool, typer.Option("--test-notice", help="Send a test to each receiver of notices.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check the configuration, servers, daemons, directories and clock, and say how to fix what is wrong.

    Exit status 1 means that an error was found. Warnings alone give 0.
    """
    findings = []
    for finding in chain(send_test_notices(config) if test_notice else (), examine(config)):
        findings.append(finding)
        if not as_json:
            print_line(f"{finding.level:<8}{finding.subject}: {finding.message}", _STYLES[finding.level])
            if finding.fix:
                print_line(f"{'':<8}Fix: {finding.fix}")
    levels = Counter(finding.level for finding in findings)
    errors, warnings = levels["error"], levels["warning"]

    def print_totals() -> None:
        print_line()
        print_line(f"Errors: {errors}. Warnings: {warnings}.", "bold")

    result = {"errors": errors, "warnings": warnings, "findings": [finding._asdict() for finding in findings]}
    finish(result, print_totals, as_json=as_json, status=ExitStatus.UNFINISHED if errors else ExitStatus.DONE)
