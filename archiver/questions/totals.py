"""The jobs that a total counts, and what an answer must say of the other jobs."""

from dataclasses import dataclass

from archiver.config import Config
from archiver.questions.filters import Filter
from archiver.questions.grouping import Group, plan_group_by
from archiver.questions.measures import CORE_HOURS, FAILED_JOBS, Is
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of
from archiver.store.search import Plan, Search
from archiver.store.searches import run_alone


@dataclass
class LeftOut:
    """The jobs of one `UsageClass` that match a question, and are in none of its totals."""

    usage_class: str
    jobs: int
    failed: int
    core_hours: float


def left_out_classes(count_mirrors: bool) -> Is:
    """Return the condition for the jobs and attempts that totals leave out, in commands and saved objects alike."""
    return Is("UsageClass", ("no_slot",) if count_mirrors else ("no_slot", "mirror"))


def counted_in(archive: Archive, query: Json) -> Json:
    """Narrow a query to the documents that totals count."""
    return all_of(query, but=[left_out_classes(archive.config.records.count_mirrors).query])


def has_more_jobs_than(archive: Archive, job_filter: Filter, limit: int) -> bool:
    search = Search("jobs", job_filter.query(archive.config), options={"size": 0, "track_total_hits": limit + 1})
    return bool(archive.search(search)["hits"]["total"]["value"] > limit)


def left_out_of(archive: Archive, query: Json) -> list[LeftOut]:
    return run_alone(archive, plan_left_out(archive.config, query))


def plan_left_out(config: Config, query: Json) -> Plan[list[LeftOut]]:
    query = all_of(query, left_out_classes(config.records.count_mirrors).query)
    groups: list[Group] = []
    yield from plan_group_by("jobs", query, ["UsageClass"], [FAILED_JOBS, CORE_HOURS], groups.extend, 10)
    return [
        LeftOut(group.key[0], group.count, int(group.total(FAILED_JOBS)), group.total(CORE_HOURS))
        for group in reversed(groups)
    ]
