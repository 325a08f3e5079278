"""Decides what each receiver of notices is told, and sends it by mail or to a webhook."""

from collections.abc import Callable
from dataclasses import replace

import orjson
import urllib3

from archiver.config import Config
from archiver.config.settings import Access, NotifySettings
from archiver.config.values import checked_webhook
from archiver.core.errors import ArchiverError, UsageError
from archiver.core.text import without_login
from archiver.core.times import HOUR
from archiver.output.notice import notice_chat_text, notice_mail
from archiver.output.smtp import send_mail
from archiver.records.problems import Problem
from archiver.state.problem_memory import ProblemMemory, Told
from archiver.store.access import HttpPool, login_headers, short_cause

_MESSAGES_AN_HOUR = 4  # about one kind of problem. Further news of that kind waits, and is gathered
_WEBHOOK_SECONDS = 20


def news_for(told: Told | None, memory: ProblemMemory, now: int) -> tuple[list[Problem], Told]:
    """Return the beginnings and ends that a receiver lacks, worst first, and what it knows once it has them."""
    truth = {key: watch.problem for key, watch in memory.ended.items()}
    told = told or Told(dict(truth))  # a new receiver is not told of the past
    for problem in memory.raised:
        truth[problem.key] = replace(problem, until=None)
    for key, problem in told.problems.items():
        if key not in truth and problem.until is None:  # it ended while the receiver was away for over a day
            truth[key] = replace(problem, until=now)
    messages = {kind: [at for at in times if 0 <= now - at < HOUR] for kind, times in told.messages.items()}
    news = [
        problem
        for key, problem in truth.items()
        if (key not in told.problems or told.problems[key].until != problem.until)
        and len(messages.get(problem.kind, ())) < _MESSAGES_AN_HOUR
    ]
    for kind in {problem.kind for problem in news}:
        messages[kind] = [*messages.get(kind, ()), now]
    known = {key: problem for key, problem in told.problems.items() if key in truth}
    known |= {problem.key: problem for problem in news}
    return sorted(news, key=lambda problem: problem.rank), Told(known, messages)


def _mail(config: Config, news: list[Problem], now: int) -> list[str]:
    refused = send_mail(config.mail, notice_mail(config, news, now), config.notify.mail)
    causes = [f"the mail server refused {address}: {cause}" for address, cause in refused.items()]
    if refused.keys() >= set(config.notify.mail):
        raise ArchiverError(causes[0], "Check notify.mail, and that server's log.")
    return causes


def webhook_url(settings: NotifySettings) -> str:
    try:
        return checked_webhook(settings.secret("webhook") or "").get_secret_value()
    except ValueError as error:
        raise UsageError(f"the URL in {settings.webhook_file} {error}", "Put the URL alone in that file.") from None


def _post(config: Config, news: list[Problem], now: int) -> list[str]:
    """Post to the webhook. Its URL is a secret, so no message has more of it than the host."""
    url, access = webhook_url(config.notify), Access(timeout=_WEBHOOK_SECONDS)
    headers = {"content-type": "application/json"} | login_headers(access, url)
    body = orjson.dumps({"text": notice_chat_text(config, news, now)})
    remedy = "Check notify.webhook. The notice is sent again until it is taken."
    try:
        status = HttpPool(access, without_login(url)).urlopen("POST", "", headers=headers, body=body).status
    except urllib3.exceptions.HTTPError as error:
        raise ArchiverError(f"cannot reach the webhook: {short_cause(error)}", remedy) from None
    if not 200 <= status < 300:
        raise ArchiverError(f"the webhook answered {status}", remedy)
    return []


# Each sends one message, and returns any warnings.
RECEIVERS: dict[str, Callable[[Config, list[Problem], int], list[str]]] = {"mail": _mail, "webhook": _post}


def receivers_of(config: Config) -> list[str]:
    settings = config.notify
    return ["mail"] * bool(settings.mail) + ["webhook"] * bool(settings.webhook or settings.webhook_file)
