"""One request: who asks, for which page, and the questions that they may put."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Concatenate, ParamSpec, TypeVar

from archiver.config import Config
from archiver.dashboards.model import Dashboard, Panel
from archiver.queries.filters import Filter
from archiver.queries.names import Extent, extent_of
from archiver.queries.ownership import are_impersonal, is_pool_total
from archiver.queries.panel_rows import Paging, PanelRows, rows_of_panel
from archiver.queries.panels import ReportAnswer, answer_dashboards
from archiver.queries.totals import has_more_jobs_than
from archiver.records.privacy import PrivacyRules
from archiver.store.connection import Connection
from archiver.web.address import Address
from archiver.web.archive import Archive
from archiver.web.errors import PageError

T = TypeVar("T")
P = ParamSpec("P")

OWN_JOBS_NOTE = "Only your own jobs."


@dataclass
class Visit:
    config: Config
    archive: Archive
    live_archive: Archive  # for questions that may wait for a schedd, so that they hold up no others
    address: Address
    user: str | None  # None on a site without logins
    now: int

    @property
    def owner(self) -> str | None:
        """The user whose jobs alone this visitor sees. None for one who sees all."""
        return None if self.user in self.config.web.operators else self.user

    @property
    def wanted(self) -> Filter:
        wanted = self.address.filter(self.now)
        own = PrivacyRules(self.config.privacy).user_spellings(self.owner) if self.owner else None
        if own and not set(own).issuperset(wanted.names.get("user", ())):
            remedy = f"You are logged in as {self.owner}, and can see the pool's totals and your own jobs."
            raise PageError(HTTPStatus.FORBIDDEN, "only operators can see other users' jobs", remedy)
        return wanted

    def ask(self, question: Callable[Concatenate[Connection, P], T], *args: P.args, **options: P.kwargs) -> T:
        """Ask about the jobs that this visitor may see."""
        return self.archive.ask(self.owner, question, *args, **options)

    def extent(self) -> Extent:
        return self.archive.ask(None, extent_of, self.now)

    def check_size(self, wanted: Filter) -> None:
        limit = self.config.web.max_jobs
        if self.archive.ask(None if are_impersonal(wanted.names) else self.owner, has_more_jobs_than, wanted, limit):
            remedy = "Choose a shorter time range or a narrower filter. Operators can raise the setting web.max_jobs."
            raise PageError(HTTPStatus.BAD_REQUEST, f"this page would cover more than {limit:,} jobs", remedy)

    def owner_for(self, panel: Panel) -> str | None:
        """The user whose jobs alone the panel may show. None for a total, or for a visitor who sees all."""
        return None if self.owner is None or is_pool_total(panel, self.wanted) else self.owner

    def panel_rows(self, panel: Panel, paging: Paging) -> PanelRows:
        return self.archive.ask(self.owner_for(panel), rows_of_panel, panel, self.wanted, paging)

    def report(self, dashboard: Dashboard) -> ReportAnswer:
        """Answer a dashboard. Its totals are asked for apart from a user's own panels, so that all users share them."""
        owners = [self.owner_for(panel) for panel in dashboard.panels]
        reports, answers = [], {}
        for owner in sorted(set(owners), key=bool):
            panels = tuple(panel for panel, its in zip(dashboard.panels, owners, strict=True) if its == owner)
            reports.append(self.archive.ask(owner, answer_dashboards, [replace(dashboard, panels=panels)], self.wanted))
            for panel, answer in zip(panels, reports[-1].dashboards[0].panels, strict=True):
                answers[panel] = replace(answer, notes=[OWN_JOBS_NOTE, *answer.notes]) if owner else answer
        panel_answers = [answers[panel] for panel in dashboard.panels]
        whole = replace(reports[0].dashboards[0], dashboard=dashboard, panels=panel_answers)
        closed = sorted({name for each in reports for name in each.closed_indices})
        return replace(reports[0], dashboards=[whole], closed_indices=closed)
