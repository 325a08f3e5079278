"""The question `problems`: the daemon's latest list, with what only a reader can know, which is that it is stale."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from archiver.core.errors import IncompleteError
from archiver.core.times import DAY, TimeRange
from archiver.questions.filters import Filter
from archiver.questions.grouping import group_by
from archiver.questions.passes import rows_at
from archiver.questions.problems.archive_conditions import ARCHIVE_CONDITIONS, STALE_DATA
from archiver.questions.problems.readings import Readings
from archiver.questions.problems.rows import LEVEL, problems_in
from archiver.questions.problems.tracking import judge
from archiver.records.problems import PROBLEMS, Problem, ProblemRow, Severity
from archiver.records.site_and_account import host_of
from archiver.store.archive import Archive
from archiver.store.query import all_of, between, term
from archiver.store.search import RUNS
from archiver.store.searches import read_as

_STALE_KINDS = {condition.kind for condition in STALE_DATA}
_PLACES = {"site": "Site", "host": "Host", "schedd": "ScheddName"}
_OF_THE_ARCHIVE = {"collector_silent", "schedd_silent", *(condition.kind for condition in ARCHIVE_CONDITIONS)}
# The dashboards that open with problems, each with the test for its own problems.
HEADED_DASHBOARDS: dict[str, Callable[[Problem], object]] = {
    "overview": lambda _: True,
    "site": lambda problem: problem.about.get("site"),
    "schedds": lambda problem: problem.about.get("schedd"),
    "health": lambda problem: problem.kind in _OF_THE_ARCHIVE,
}


@dataclass
class ProblemsAnswer:
    at: int  # the time that was asked about
    checked: int  # when the problems were last looked for
    problems: list[Problem]  # worst first, and then any that have ended
    has_snapshots: bool = False  # otherwise the pool's state was not judged
    is_filtered: bool = False
    is_listed: bool = True  # otherwise only stale data was looked for
    failure: str = ""  # why the problems could not be looked for, where the rest of an answer does not need them

    @property
    def present(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.until is None]

    @property
    def stale(self) -> list[Problem]:
        return [problem for problem in self.present if problem.kind in _STALE_KINDS]


def heading_of(archive: Archive, dashboard: str, job_filter: Filter, now: int) -> ProblemsAnswer:
    """Return the problems that head a dashboard, at the end of the time range. Stale data heads every dashboard."""
    at, archive, is_own = min(job_filter.times.until or now, now), archive.for_hints(), HEADED_DASHBOARDS.get(dashboard)
    try:
        if is_own is None:
            return ProblemsAnswer(at, at, _stale(Readings(archive, at, is_past=at < now)), is_listed=False)
        answer = find_problems(archive, replace(job_filter, times=TimeRange(until=at)), now)
    except IncompleteError as error:
        return ProblemsAnswer(at, at, [], is_listed=is_own is not None, failure=error.problem)
    kept = [each for each in answer.problems if is_own(each) or _concerns_everyone(each)]
    return replace(answer, problems=kept, is_filtered=answer.is_filtered or dashboard != "overview")


def _concerns_everyone(problem: Problem) -> bool:
    is_placed = any(problem.about.get(key) for key in _PLACES)
    return not is_placed and (problem.severity is Severity.CRITICAL or problem.kind in _STALE_KINDS)


def _stale(readings: Readings) -> list[Problem]:
    return list(judge(readings, STALE_DATA).found.values())


def find_problems(archive: Archive, job_filter: Filter, now: int) -> ProblemsAnswer:
    """List the problems at the end of the filter's time range. With a start, add those that ended in the range."""
    since, until = job_filter.times
    at = now if until is None else min(until, now)
    # The pool's problems are no secret, and only all users' runs show them.
    readings = Readings(archive.for_everyone(), at, is_past=at < now)
    checked, present = _present(readings)
    problems = sorted([*present, *_ended(readings, since, present)], key=_rank)
    if job_filter.names:
        problems = list(filter(_concern_of(archive, job_filter, readings), problems))
    snapshot = readings.latest("queue")
    has_snapshots = snapshot is not None and checked < readings.stale_from(snapshot.time, snapshot.interval)
    return ProblemsAnswer(at, checked, problems, has_snapshots, bool(job_filter.names))


def _rank(problem: Problem) -> tuple[object, ...]:
    """Put stale data first among its equals, since the rest of the list is then stale too."""
    return problem.rank[:2], problem.kind not in _STALE_KINDS, problem.rank


def _present(readings: Readings) -> tuple[int, list[Problem]]:
    """Return the daemon's last list, and its time. Where the daemon keeps none, judge the archive now."""
    stored, health = readings.latest(PROBLEMS), readings.latest("health")
    if not stored or (health or stored).time >= readings.stale_from(stored.time, stored.interval):
        return readings.now, list(judge(readings).found.values())
    rows = rows_at(readings.archive, PROBLEMS, ProblemRow, stored.time, term("Level", LEVEL))
    return stored.time, [*_stale(readings), *(each for each in problems_in(rows) if each.kind not in _STALE_KINDS)]


def _ended(readings: Readings, since: int | None, present: list[Problem]) -> list[Problem]:
    if since is None:
        return []
    in_range = all_of(term("Level", LEVEL), between(since, readings.so_far.until))
    groups = group_by(readings.archive, PROBLEMS, in_range, ["Occurrence"], newest=list(ProblemRow.model_fields))
    lasting = {(problem.key, problem.since) for problem in present}
    return [
        replace(problem, until=problem.last_seen)
        for problem in problems_in([read_as(ProblemRow, group.newest) for group in groups])
        if (problem.key, problem.since) not in lasting
    ]


def _concern_of(archive: Archive, job_filter: Filter, readings: Readings) -> Callable[[Problem], bool]:
    """Return the test for the problems at the filter's places, or at the places of the filter's jobs."""
    named = {
        key: set(map(host_of, names) if key == "host" else names)
        for key, names in job_filter.only(_PLACES).names.items()
    }
    of_jobs = _places_of_jobs(archive, job_filter, readings) if job_filter.names.keys() - _PLACES else None

    def concerns(problem: Problem) -> bool:
        places = {key: name for key, name in problem.about.items() if key in _PLACES and name}
        if not places:
            return _concerns_everyone(problem)
        shared = named.keys() & places.keys()
        is_named = not named or (bool(shared) and all(places[key] in named[key] for key in shared))
        return is_named and (of_jobs is None or list(places.items())[-1] in of_jobs)

    return concerns


def _places_of_jobs(archive: Archive, job_filter: Filter, readings: Readings) -> set[tuple[str, str]]:
    """Return where the filter's jobs were queued, wanted to run or ran, in the time range or else the last day."""
    since = job_filter.times.since
    times = readings.last(DAY if since is None else readings.now - since)
    whose = all_of(job_filter.only(job_filter.names.keys() - _PLACES).name_query(archive.config), times)
    return {
        (key, group.key[0])
        for kind, keys in (("queue", ("site", "schedd")), (RUNS, _PLACES))
        for key in keys
        for group in group_by(archive, kind, whose, [_PLACES[key]])
    }
