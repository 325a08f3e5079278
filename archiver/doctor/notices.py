"""Checks the settings for notices of problems. Nothing is sent."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from archiver.config import Config
from archiver.daemon.notices import receivers_of, webhook_url
from archiver.doctor.findings import Finding, Subject


def check_notices(config: Config) -> Iterator[Finding]:
    subject = Subject("notify")
    if receivers_of(config) and config.is_first_shard:
        yield from subject.catching_errors("notify", _receivers(subject, config))


def _receivers(subject: Subject, config: Config) -> Iterator[Finding]:
    if addresses := config.notify.mail:
        server = f"{config.mail.host}:{config.mail.port}"
        yield subject.ok("notify", f"problems are mailed to {', '.join(addresses)} through {server}")
    if "webhook" in receivers_of(config):
        yield subject.ok("notify", f"problems are posted to {urlsplit(webhook_url(config.notify)).hostname}")
