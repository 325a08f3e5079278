"""Checks of everything that archiving depends on. No check writes, and each fault comes with a fix."""

from collections.abc import Iterator

from archiver.config import Config
from archiver.core.text import without_login
from archiver.doctor.findings import Finding
from archiver.doctor.machine import check_configuration, check_directories, check_hooks, check_reader, check_state
from archiver.doctor.notices import check_notices
from archiver.doctor.pools import check_pools
from archiver.doctor.server import check_kibana, check_server
from archiver.doctor.tables import check_tables

_CHECKS = (
    check_configuration,
    check_reader,
    check_hooks,
    check_tables,
    check_notices,
    check_state,
    check_directories,
    check_server,
    check_kibana,
    check_pools,
)


def examine(config: Config) -> Iterator[Finding]:
    for check in _CHECKS:
        for finding in check(config):
            yield finding._replace(message=without_login(finding.message))
