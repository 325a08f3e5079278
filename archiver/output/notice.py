"""The problems that have begun or ended, as a mail and as a message for Slack or Mattermost."""

from collections.abc import Sequence
from email.message import EmailMessage
from html import escape

from archiver.config import Config
from archiver.core.text import printable
from archiver.questions.formatting import counted
from archiver.questions.problems.conditions import advice_for, command_for, ending_for, page_for
from archiver.questions.problems.wording import in_brief, labelled, the_rest, time_and_size
from archiver.records.problems import Problem

_TEST = "This is a test of the notices of problems"  # the title of a message without news
_IN_A_MAIL = 50
_SUBJECT_CHARACTERS = 150
# Both products split a message of over 4,000 characters, which would end a block of code early.
_CHAT_CHARACTERS, _CHAT_LINE_CHARACTERS = 3400, 400


def _title(config: Config, news: Sequence[Problem]) -> str:
    ended = sum(problem.until is not None for problem in news)
    counts = {"began": len(news) - ended, "ended": ended}
    parts = (f"{counted(number, 'problem')} {verb}" for verb, number in counts.items() if number)
    return f"[{config.index_prefix}] {', '.join(parts) or _TEST}"


def _gist(problem: Problem) -> str:
    return problem.message if problem.until is None or problem.has_lapsed else ending_for(problem)


def _lines(config: Config, problem: Problem, now: int) -> list[str]:
    when = time_and_size(problem, now)
    if problem.until is None:
        lines = [labelled(problem), f"{when} {advice_for(problem)}", command_for(problem, config.index_prefix)]
    elif problem.has_lapsed:
        lines = [labelled(problem), when]
    else:
        lines = [f"Ended: {ending_for(problem)}", f"The problem was: {problem.message}", when]
    return list(map(printable, lines))


def _link(config: Config, problem: Problem) -> list[str]:
    url = config.notify.web_url
    return [url + page_for(problem)] if url else []


def _rest(rest: Sequence[Problem]) -> list[str]:
    """Count the problems that are not named, those that began apart from those that ended."""
    began = [problem for problem in rest if problem.until is None]
    ended = [problem for problem in rest if problem.until is not None]
    return [the_rest(problems, verb) for verb, problems in (("began", began), ("ended", ended)) if problems]


def notice_mail(config: Config, news: Sequence[Problem], now: int) -> EmailMessage:
    """Return a message without addresses. It is plain text, in which no name can be markup."""
    shown, rest = in_brief(news, _IN_A_MAIL, each_kind=_IN_A_MAIL // 5)
    message = EmailMessage()
    # In a header, `=?` begins an encoded word, which could hold a line break.
    subject = printable(": ".join([_title(config, news), *map(_gist, news[:1])])).replace("=?", "= ?")
    message["Subject"] = subject[:_SUBJECT_CHARACTERS]
    parts = ["\n".join([*_lines(config, problem, now), *_link(config, problem)]) for problem in shown]
    message.set_content("\n\n".join([*parts, *_rest(rest)]), cte="quoted-printable")
    return message


def notice_chat_text(config: Config, news: Sequence[Problem], now: int) -> str:
    """Return the text for a webhook. Each problem is a block of code, in which no markup or mention is read."""
    shown, rest = in_brief(news)
    text = _title(config, news)
    for problem in shown:
        lines = (line[:_CHAT_LINE_CHARACTERS].replace("`", "\\x60") for line in _lines(config, problem, now))
        # Slack reads `<!channel>` even in code.
        part = "\n".join(["", "```", *(escape(line, quote=False) for line in lines), "```", *_link(config, problem)])
        if len(text + part) <= _CHAT_CHARACTERS:
            text += part
        else:
            rest.append(problem)
    return "\n".join([text, *_rest(rest)])
