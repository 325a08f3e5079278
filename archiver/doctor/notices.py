"""Checks the receivers of notices of problems. Only a test that is asked for sends anything."""

import time
from collections.abc import Iterator
from urllib.parse import urlsplit

from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.daemon.notices import RECEIVERS, receivers_of, webhook_url
from archiver.doctor.findings import Finding, Subject

_SUBJECT = Subject("notify")


def check_notices(config: Config) -> Iterator[Finding]:
    if receivers_of(config) and config.is_first_shard:
        yield from _SUBJECT.catching_errors("notify", _settings(config))


def send_test_notices(config: Config) -> Iterator[Finding]:
    if not receivers_of(config):
        raise UsageError("there is nobody to send a test notice to", "Set notify.mail or notify.webhook_file.")
    for receiver in receivers_of(config):
        yield from _SUBJECT.catching_errors("notify", _test(config, receiver))


def _where(config: Config, receiver: str) -> str:
    if receiver == "mail":
        return f"{', '.join(config.notify.mail)} through {config.mail.host}:{config.mail.port}"
    return f"the webhook at {urlsplit(webhook_url(config.notify)).hostname}"


def _settings(config: Config) -> Iterator[Finding]:
    places = " and to ".join(_where(config, receiver) for receiver in receivers_of(config))
    yield _SUBJECT.ok("notify", f"notices are set to go to {places}; only --test-notice shows whether they arrive")


def _test(config: Config, receiver: str) -> Iterator[Finding]:
    for refusal in RECEIVERS[receiver](config, [], int(time.time())):
        yield _SUBJECT.warning("notify", refusal, "Check notify.mail.")
    yield _SUBJECT.ok("notify", f"a test notice was sent to {_where(config, receiver)}")
