"""One request, and how its questions are put to the archive: a few at a time, for a limited time, with a cache."""

import contextlib
import math
import queue
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from threading import Condition
from typing import Concatenate, ParamSpec, TypeVar, cast

from cachetools import TLRUCache, cached

from archiver.config import Config
from archiver.core.errors import ArchiverError
from archiver.core.times import human_duration, iso_time, parse_duration
from archiver.questions.filters import Filter
from archiver.questions.ownership import (
    are_impersonal,
    is_pool_total,
    own_jobs,
    projects_led_by,
    spellings_of,
    visible_to,
)
from archiver.questions.people import require_single_people
from archiver.questions.report.answer import PanelAnswer
from archiver.questions.report.panel import Dashboard, Panel
from archiver.questions.report.question import ReportAnswer, answer_dashboards
from archiver.questions.totals import has_more_jobs_than
from archiver.questions.usage.sums import ledger_answers
from archiver.store.archive import Archive, SearchCache
from archiver.store.client import Client
from archiver.store.coverage import Omissions
from archiver.web.address import Address
from archiver.web.errors import PageError, busy, to_page_error

T = TypeVar("T")
P = ParamSpec("P")

_ANSWERS_KEPT = 300
_FAILURE_SECONDS = 2  # a failure is cached too, so that the visitors who waited do not each try again
_SHORTER_RANGES = ("365d", "90d", "30d", "14d", "7d", "4d", "2d", "1d", "6h", "1h", "10m", "1m")
OWN_JOBS_NOTE = "Only your own jobs."


def site_zone(archive: Archive) -> str:
    return archive.config.time_zone


class Questions:
    """Puts questions to the archive through a fixed number of clients, and keeps the answers for a while."""

    def __init__(self, config: Config) -> None:
        self._config, settings = config, config.web
        server = config.server.model_copy(update={"timeout": min(config.server.timeout, settings.timeout)})
        self._clients: queue.SimpleQueue[Client] = queue.SimpleQueue()
        for _ in range(settings.questions_at_once):
            self._clients.put(Client(config.model_copy(update={"server": server}), retry_timeout=0))
        self._searches = SearchCache(settings.cache)

        def expiry(_key: object, answer: object, now: float) -> float:
            return now + (min(_FAILURE_SECONDS, settings.cache) if isinstance(answer, PageError) else settings.cache)

        # With the condition, visitors who ask the same question at the same time wait for one answer.
        keep = cached(TLRUCache(_ANSWERS_KEPT, expiry), key=self._cache_key, condition=Condition())
        self._kept_answer = keep(self._answer)

    def _cache_key(self, *question: object) -> str:
        """Return a key that changes with the site's tables too, so that an edit shows at once."""
        versions = []
        for path in self._config.usage.tables:
            with contextlib.suppress(OSError):  # the reader of the tables reports that
                status = path.stat()
                versions.append((status.st_ino, status.st_ctime_ns, status.st_size))
        return repr((question, versions))

    def now(self) -> int:
        """Return the end of open time ranges. The time moves in steps, so that questions repeat."""
        step = max(int(self._config.web.cache), 1)
        return math.ceil(time.time() / step) * step

    def ask(
        self, user: str | None, question: Callable[Concatenate[Archive, P], T], *args: P.args, **options: P.kwargs
    ) -> tuple[T, Omissions]:
        """Ask about one user's jobs, or with None about everyone's. Never change the shared result."""
        answer = self._kept_answer(user, question, args, options)
        if isinstance(answer, PageError):
            raise PageError(answer.http_status, answer.problem, answer.remedy)
        return cast("tuple[T, Omissions]", answer)

    def _answer(
        self, user: str | None, question: Callable[..., object], args: tuple[object, ...], options: dict[str, object]
    ) -> object:
        try:
            client = self._clients.get(timeout=self._config.web.timeout)
        except queue.Empty:
            return busy()
        try:
            archive = Archive.open(self._config, client, skips_closed=True)
            archive = replace(archive, deadline=time.monotonic() + self._config.web.timeout, cache=self._searches)
            if user is not None:
                archive = replace(archive, visible=visible_to(archive, user))
            return question(archive, *args, **options), archive.omissions
        except ArchiverError as error:
            return to_page_error(error)
        finally:
            self._clients.put(client)


@dataclass
class Visit:
    """One request: who asks, and for which page. Every question of the page goes through the visit."""

    config: Config
    questions: Questions
    live_questions: Questions  # for questions that may wait for a schedd, and must not hold up other questions
    address: Address
    user: str | None  # None on a site without logins
    now: int
    omissions: Omissions = field(default_factory=Omissions)  # of all the answers so far
    warnings: list[str] = field(default_factory=list)  # about the address, which head the answer

    @property
    def owner(self) -> str | None:
        """The user whose jobs alone this visitor sees. None for a visitor who sees all jobs."""
        return None if self.user in self.config.web.operators else self.user

    @property
    def led_projects(self) -> list[str]:
        return self.ask(None, projects_led_by, self.user) if self.user and self.config.usage.tables else []

    @property
    def leads_filter(self) -> bool:
        """Whether the filter names projects, all of which this visitor leads, and the visitor is no operator."""
        projects = self.address.names.get("project")
        return bool(self.owner and projects and set(projects).issubset(self.led_projects))

    @property
    def moment(self) -> int | None:
        """The second of the past whose queues the address asks about, or None for the present."""
        at, until = self.address.time("at", self.now), self.address.given_times(self.now).until
        if at is None and until is not None and until < self.now:
            return max(until - 1, 0)
        return at if at is not None and at < self.now else None

    @property
    def job_filter(self) -> Filter:
        job_filter = self.address.filter(self.now)
        if not (users := job_filter.names.get("user")):
            return job_filter
        if not self.owner:
            self.ask(None, require_single_people, users)
        elif not self.ask(None, spellings_of, self.owner).issuperset(users):
            remedy = f"You are logged in as {self.owner}, and can see the pool's totals and your own jobs."
            raise PageError(HTTPStatus.FORBIDDEN, "only operators can see other users' jobs", remedy)
        return self.of_own_jobs(job_filter)

    def of_own_jobs(self, job_filter: Filter) -> Filter:
        """Return the filter with the visitor as its user, unless the visitor sees all jobs."""
        if not self.owner:
            return job_filter
        if not (jobs := self.ask(None, own_jobs, self.owner)):
            problem = f"several people have the login name {self.owner}, and the site cannot tell which you are"
            raise PageError(HTTPStatus.FORBIDDEN, problem, "Its proxy must send your name as NAME@DOMAIN.")
        return replace(job_filter, names={**job_filter.names, **jobs.names}, person=jobs.person)

    def ask(
        self, owner: str | None, question: Callable[Concatenate[Archive, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Ask about one user's jobs, or with None about everyone's."""
        return self._noted(*self.questions.ask(owner, question, *args, **options))

    def ask_live(
        self, owner: str | None, question: Callable[Concatenate[Archive, P], T], *args: P.args, **options: P.kwargs
    ) -> T:
        """Like `ask`, for a question that may wait for a schedd."""
        return self._noted(*self.live_questions.ask(owner, question, *args, **options))

    def _noted(self, answer: T, omissions: Omissions) -> T:
        self.omissions.add(omissions)
        return answer

    def fit_range(self, ledger_keys: Sequence[str] | None = None, *, is_for_leader: bool = False) -> None:
        """Shorten a page's time range until it has few enough jobs. A program gets an error, and no other range.

        Any range fits a page that only adds up usage by `ledger_keys`, if the ledger has those.
        """
        limit, (since, until) = self.config.web.max_jobs, self.job_filter.times
        owner = None if are_impersonal(self.job_filter.names) or is_for_leader else self.owner

        def fits() -> bool:
            if not self.ask(owner, has_more_jobs_than, self.job_filter, limit):
                return True
            return ledger_keys is not None and self.ask(None, ledger_answers, self.job_filter, ledger_keys, limit)

        if fits():
            return
        asked, end = self.address, min(until or self.now, self.now)
        for age in _SHORTER_RANGES if asked.is_page else ():
            seconds = parse_duration(age) or 0
            if end - seconds > (since or 0):
                past = asked.with_times(since=iso_time(end - seconds), until=iso_time(end))
                self.address = past if end < self.now else asked.with_times(since=age)
                if fits():
                    self.warnings.append(
                        f"This page covers only the last {human_duration(seconds)} of its time range, which has more "
                        f"than {limit:,} jobs. With a filter, it can cover more."
                    )
                    return
        self.address = asked
        remedy = "Choose a shorter time range or a narrower filter. Operators can raise the setting web.max_jobs."
        raise PageError(HTTPStatus.BAD_REQUEST, f"this page would cover more than {limit:,} jobs", remedy)

    def owner_for(self, panel: Panel) -> str | None:
        """Return the user whose jobs alone the panel may show. None for a total, or for a visitor who sees all."""
        return None if self.owner is None or is_pool_total(panel, self.job_filter) else self.owner

    def labelled(self, answer: PanelAnswer, owner: str | None) -> PanelAnswer:
        """Mark a panel that counts only the visitor's jobs, or counts jobs that the visitor cannot list."""
        if owner:
            return replace(answer, notes=[OWN_JOBS_NOTE, *answer.notes])
        return replace(answer, can_list_jobs=not self.owner)

    def report(self, dashboard: Dashboard) -> ReportAnswer:
        """Answer a dashboard. The pool's totals are a separate question, so that all users share the cached answer."""
        owners = {panel: self.owner_for(panel) for panel in dashboard.panels}
        reports, answers = [], {}
        for owner in sorted(set(owners.values()), key=bool):
            panels = tuple(panel for panel in dashboard.panels if owners[panel] == owner)
            asked = [replace(dashboard, panels=panels)]
            reports.append(self.ask(owner, answer_dashboards, asked, self.job_filter, sparklines=self.address.is_page))
            for panel, answer in zip(panels, reports[-1].dashboards[0].panels, strict=True):
                answers[panel] = self.labelled(answer, owner)
        panel_answers = [answers[panel] for panel in dashboard.panels]
        whole = replace(reports[0].dashboards[0], dashboard=dashboard, panels=panel_answers)
        return replace(reports[0], dashboards=[whole])
