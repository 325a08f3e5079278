"""Gathers the evidence for `suspects` in a few searches, however many jobs there are.

Counting each task on each host would take about one bucket a job. So only the largest tasks are looked at, and only
the hosts that stand out are counted one by one.
"""

import math
from collections import defaultdict

from archiver.questions.suspects import MIN_FAILURES, OTHER_HOSTS, TELLS_OF_ITS_PLACE, Runs, Suspect, find_suspects
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, Json, all_of, any_of, exists, term, terms
from archiver.store.searches import aggregate, composite_buckets

MAX_TASKS = 300
MAX_HOSTS = 100
MAX_SITES = 5
_PLACES_SCREENED = 2000
_PAGE = 20_000
_FAILED = {"failed": {"value_count": {"field": "Cause"}}}


def search_suspects(archive: Archive, query: Json) -> list[Suspect]:
    """Return the sites and hosts where the jobs of `query` fail far more often than elsewhere."""
    query = all_of(query, TELLS_OF_ITS_PLACE)
    screening = {
        # Tasks that were chosen by their failures would make sound hosts look bad.
        "tasks": {"terms": {"field": "Task", "size": MAX_TASKS}},
        "hosts": _most_failures("Host"),
        "sites": _most_failures("Site"),
        "host_count": {"cardinality": {"field": "Host"}},
    }
    found = aggregate(archive, "jobs", query, {"all": {"filter": EVERYTHING, "aggs": screening | _FAILED}})
    if not found or (everything := found["all"])["failed"]["value"] < MIN_FAILURES:
        return []
    on_hosts = terms("Host", _standing_out(everything, "hosts")[:MAX_HOSTS])
    # A bad place may have ruined only tasks that are small in the whole.
    places = [on_hosts, *(term("Site", site) for site in _standing_out(everything, "sites")[:MAX_SITES])]
    by_place = {"places": {"filters": {"filters": places}, "aggs": {"tasks": screening["tasks"]}}}
    theirs = aggregate(archive, "jobs", all_of(query, any_of(*places)), by_place)["places"]["buckets"]
    tasks = {bucket["key"] for each in (everything, *theirs) for bucket in each["tasks"]["buckets"]}
    query = all_of(query, any_of(terms("Task", sorted(tasks)), all_of(but=[exists("Task")])))
    return find_suspects(_runs_by_task(archive, query, on_hosts), everything["host_count"]["value"])


def _most_failures(field: str) -> Json:
    return {"terms": {"field": field, "size": _PLACES_SCREENED, "order": {"failed": "desc"}}, "aggs": _FAILED}


def _standing_out(everything: Json, kind: str) -> list[str]:
    """The hosts or sites, first those whose failures lie the most standard deviations above the average."""
    rate = everything["failed"]["value"] / everything["doc_count"]

    def excess(place: Json) -> float:
        return float((place["failed"]["value"] - rate * place["doc_count"]) / math.sqrt(place["doc_count"]))

    places = [place for place in everything[kind]["buckets"] if place["failed"]["value"] >= MIN_FAILURES]
    return [place["key"] for place in sorted(places, key=excess, reverse=True)]


def _runs_by_task(archive: Archive, query: Json, on_hosts: Json) -> list[list[Runs]]:
    runs = defaultdict(list)
    keys = ["Task", "SubTask", "Site"]
    by_host = any_of(on_hosts, all_of(but=[exists("Host")]))  # a job with no host did not run on the other hosts
    for part, fields in ((all_of(query, by_host), [*keys, "Host"]), (all_of(query, but=[by_host]), keys)):
        for bucket in composite_buckets(archive, "jobs", part, fields, _FAILED, _PAGE):
            key, counts = bucket["key"], (bucket["doc_count"], bucket["failed"]["value"])
            runs[key["Task"], key["SubTask"]].append(Runs(key["Site"], key.get("Host", OTHER_HOSTS), *counts))
    return list(runs.values())
