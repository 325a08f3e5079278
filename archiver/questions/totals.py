"""The jobs that a total counts, and what an answer must say of the others."""

from dataclasses import dataclass

from archiver.config import Config
from archiver.questions.counting import JOBS_OF_CLASS, classes_left_out, is_counted
from archiver.questions.filters import Filter
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, term
from archiver.store.search import Plan, Search
from archiver.store.searches import plan_aggregate, run_alone


@dataclass
class LeftOut:
    """The jobs of one `UsageClass` that match a question, and are in none of its totals."""

    usage_class: str
    jobs: int
    failed: int
    core_hours: float


def counted_in(archive: Archive, query: Json, kind: str = "jobs") -> Json:
    """Narrow a query to the documents that totals count."""
    return all_of(query, is_counted(archive.config.records.count_mirrors, kind).query)


def has_more_jobs_than(archive: Archive, wanted: Filter, limit: int) -> bool:
    search = Search("jobs", wanted.query(archive.config), options={"size": 0, "track_total_hits": limit + 1})
    return bool(archive.search(search)["hits"]["total"]["value"] > limit)


def left_out_of(archive: Archive, query: Json) -> list[LeftOut]:
    return run_alone(archive, plan_left_out(archive.config, query))


def plan_left_out(config: Config, query: Json) -> Plan[list[LeftOut]]:
    figures = {"failed": {"filter": term("JobFailed", 1)}, "hours": {"sum": {"field": "CoreHr"}}}
    classes = classes_left_out(config.records.count_mirrors)
    aggs = {name: {"filter": JOBS_OF_CLASS[name].query, "aggs": figures} for name in classes}
    found = yield from plan_aggregate("jobs", query, aggs)
    return [
        LeftOut(name, bucket["doc_count"], bucket["failed"]["doc_count"], bucket["hours"]["value"])
        for name in classes
        if (bucket := found.get(name)) and bucket["doc_count"]
    ]
