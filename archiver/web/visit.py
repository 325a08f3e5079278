"""One request: who asks, for which page, and the questions that they may put."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Concatenate, ParamSpec, TypeVar

from archiver.config import Config
from archiver.questions.filters import Filter
from archiver.questions.names import Extent, extent_of
from archiver.questions.ownership import are_impersonal, is_pool_total, spellings_of
from archiver.questions.report.panel import Dashboard, Panel
from archiver.questions.report.question import ReportAnswer, answer_dashboards
from archiver.questions.totals import has_more_jobs_than
from archiver.store.archive import Archive
from archiver.store.coverage import Omissions
from archiver.web.address import Address
from archiver.web.errors import PageError
from archiver.web.questions import Questions

T = TypeVar("T")
P = ParamSpec("P")

OWN_JOBS_NOTE = "Only your own jobs."


@dataclass
class Visit:
    config: Config
    questions: Questions
    live_questions: Questions  # for questions that may wait for a schedd, so that they hold up no others
    address: Address
    user: str | None  # None on a site without logins
    now: int
    omissions: Omissions = field(default_factory=Omissions)  # of all the answers so far

    @property
    def owner(self) -> str | None:
        """The user whose jobs alone this visitor sees. None for one who sees all."""
        return None if self.user in self.config.web.operators else self.user

    @property
    def wanted(self) -> Filter:
        wanted = self.address.filter(self.now)
        others = set(wanted.names.get("user", ())) - {self.owner}
        if self.owner and others and not others.issubset(self.ask_as(None, spellings_of, self.owner)):
            remedy = f"You are logged in as {self.owner}, and can see the pool's totals and your own jobs."
            raise PageError(HTTPStatus.FORBIDDEN, "only operators can see other users' jobs", remedy)
        return wanted

    def ask(self, question: Callable[Concatenate[Archive, P], T], *args: P.args, **options: P.kwargs) -> T:
        """Ask about the jobs that this visitor may see."""
        return self.ask_as(self.owner, question, *args, **options)

    def ask_as(
        self, owner: str | None, question: Callable[Concatenate[Archive, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Ask about one user's jobs, or with None about everyone's."""
        return self._noted(*self.questions.ask(owner, question, *args, **options))

    def ask_live(
        self, owner: str | None, question: Callable[Concatenate[Archive, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Ask as `ask_as` does, a question that may wait for a schedd."""
        return self._noted(*self.live_questions.ask(owner, question, *args, **options))

    def _noted(self, answer: T, omissions: Omissions) -> T:
        self.omissions.add(omissions)
        return answer

    def extent(self) -> Extent | None:
        return self.ask_as(None, extent_of, self.now)

    def check_size(self, wanted: Filter) -> None:
        limit = self.config.web.max_jobs
        if self.ask_as(None if are_impersonal(wanted.names) else self.owner, has_more_jobs_than, wanted, limit):
            remedy = "Choose a shorter time range or a narrower filter. Operators can raise the setting web.max_jobs."
            raise PageError(HTTPStatus.BAD_REQUEST, f"this page would cover more than {limit:,} jobs", remedy)

    def owner_for(self, panel: Panel) -> str | None:
        """The user whose jobs alone the panel may show. None for a total, or for a visitor who sees all."""
        return None if self.owner is None or is_pool_total(panel, self.wanted) else self.owner

    def report(self, dashboard: Dashboard) -> ReportAnswer:
        """Answer a dashboard. Its totals are asked for apart from a user's own panels, so that all users share them."""
        owners = [self.owner_for(panel) for panel in dashboard.panels]
        reports, answers = [], {}
        for owner in sorted(set(owners), key=bool):
            panels = tuple(panel for panel, its in zip(dashboard.panels, owners, strict=True) if its == owner)
            reports.append(self.ask_as(owner, answer_dashboards, [replace(dashboard, panels=panels)], self.wanted))
            for panel, answer in zip(panels, reports[-1].dashboards[0].panels, strict=True):
                answers[panel] = replace(answer, notes=[OWN_JOBS_NOTE, *answer.notes]) if owner else answer
        panel_answers = [answers[panel] for panel in dashboard.panels]
        whole = replace(reports[0].dashboards[0], dashboard=dashboard, panels=panel_answers)
        return replace(reports[0], dashboards=[whole])
