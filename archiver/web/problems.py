"""The page of `problems`, and the problems and the banner that head other pages."""

from dataclasses import dataclass, field, replace

from archiver.core.times import TimeRange
from archiver.questions.filters import Filter
from archiver.questions.ownership import are_impersonal
from archiver.questions.problems.question import (
    HEADED_DASHBOARDS,
    ProblemsAnswer,
    find_problems,
    require_known_names,
    stale_data,
)
from archiver.questions.problems.wording import in_brief, problems_json, problems_table
from archiver.records.problems import Problem
from archiver.web.errors import PageError
from archiver.web.sections import Section, WebPage
from archiver.web.visit import Visit

_PATH = "/problems"
_HEADED_PATHS = ("/", *(f"/dashboard/{name}" for name in HEADED_DASHBOARDS))
_HEADED_SUBJECTS = ("site", "schedd", "host")


@dataclass
class Alerts:
    """What stands above a page's own content."""

    stale: list[Problem] = field(default_factory=list)
    answer: ProblemsAnswer | None = None
    shown: list[Problem] = field(default_factory=list)
    rest: list[Problem] = field(default_factory=list)
    failure: PageError | None = None


def _answer(visit: Visit, times: TimeRange) -> ProblemsAnswer:
    """Ask for the problems. A user's own server is a name of theirs, so only operators see problems of endpoints."""
    is_personal = not are_impersonal(visit.address.names)
    job_filter = replace(visit.job_filter, times=times) if is_personal else Filter(visit.address.names, times)
    answer = visit.ask(visit.owner if is_personal else None, find_problems, job_filter, visit.now)
    problems = [problem for problem in answer.problems if not (visit.owner and "endpoint" in problem.about)]
    return replace(answer, problems=problems)


def _whole_answer(visit: Visit) -> ProblemsAnswer:
    return _answer(visit, visit.job_filter.times)


def problems_page(visit: Visit) -> WebPage:
    named = Filter(visit.address.names).only(visit.address.names.keys() - {"user"})  # the filter has checked a user
    visit.ask(None if are_impersonal(named.names) else visit.owner, require_known_names, named, visit.now)
    answer = _whole_answer(visit)
    return WebPage(
        "Problems",
        "What needs attention? With a time range, the problems that have ended in it follow.",
        [Section],
        lambda: problems_json(answer, visit.config.index_prefix),
        lambda: problems_table(answer),
    )


def alerts_for(visit: Visit) -> Alerts:
    """Return the banner of any page, and the problems if the page is about the pool or one of its places."""
    path, alerts = visit.address.path, Alerts()
    try:
        alerts.stale = visit.ask(None, stale_data, visit.now)
        if path == _PATH:
            alerts.answer = _whole_answer(visit)
            alerts.shown = alerts.answer.problems
        elif path in _HEADED_PATHS or path.split("/")[1] in _HEADED_SUBJECTS:
            alerts.answer = _answer(visit, TimeRange(None, visit.address.time("until", visit.now)))
            alerts.shown, alerts.rest = in_brief(alerts.answer.problems, limit=5)
    except PageError as error:  # the rest of the page may need none of the indices that are out of reach
        alerts.failure = error
    return alerts
