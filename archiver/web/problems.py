"""The page of `problems`, and the problems and the banner that head other pages."""

import time
from collections.abc import Callable
from dataclasses import replace

from archiver.core.times import TimeRange
from archiver.questions.filters import Filter
from archiver.questions.ownership import are_impersonal
from archiver.questions.problems.question import ProblemsAnswer, find_problems, heading_of
from archiver.questions.problems.wording import problems_json, problems_table
from archiver.store.archive import Archive
from archiver.web.sections import Section, WebPage
from archiver.web.visit import Visit


def problems_page(visit: Visit) -> WebPage:
    owner, job_filter = _asker(visit)
    answer = _visible(visit, visit.ask(owner, _by_the_clock, find_problems, job_filter, now=visit.now))
    return WebPage(
        "Problems",
        "What needs attention? Choose a time range to see the problems that have ended too.",
        [Section],
        lambda: problems_json(answer, visit.config.index_prefix),
        lambda: problems_table(answer),
        problems=lambda: answer,
    )


def heading(visit: Visit, dashboard: str) -> ProblemsAnswer:
    """Return the problems that head a dashboard, at the end of the page's time range."""
    owner, job_filter = _asker(visit)
    at_the_end = replace(job_filter, times=TimeRange(until=visit.address.given_times(visit.now).until))
    return _visible(visit, visit.ask(owner, _by_the_clock, heading_of, dashboard, at_the_end, now=visit.now))


def banner(visit: Visit) -> ProblemsAnswer:
    """Return whether the data is stale now, whatever the page is about."""
    return visit.ask(None, _by_the_clock, heading_of, "", Filter(), now=visit.now)


def _by_the_clock(archive: Archive, question: Callable[..., ProblemsAnswer], *args: object, now: int) -> ProblemsAnswer:
    """Ask at the true time. A visit's `now` is rounded up for the cache, and would make fresh data seem stale."""
    return question(archive, *args, min(now, int(time.time())))


def _asker(visit: Visit) -> tuple[str | None, Filter]:
    """Return whose jobs the filter may pick, and the filter. The problems of a place are the same for everyone."""
    return None if are_impersonal(visit.address.names) else visit.owner, visit.job_filter


def _visible(visit: Visit, answer: ProblemsAnswer) -> ProblemsAnswer:
    """Keep the problems of endpoints for operators, since an endpoint may be a user's own server."""
    return replace(
        answer, problems=[each for each in answer.problems if not (visit.owner and "endpoint" in each.about)]
    )
