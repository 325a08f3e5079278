"""The archive's rules, on a scripted client. `test_whole_answers.py` provokes the faults on real servers."""

import time
from dataclasses import replace

import pytest

from archiver.config import Config
from archiver.core.errors import ClosedIndexError, IncompleteError
from archiver.core.times import epoch_seconds
from archiver.store.archive import Archive, DeadlineError, SearchCache
from archiver.store.client import Client, PartialAnswerError
from archiver.store.query import EVERYTHING, NOTHING, WITHOUT_DATE, all_of, any_of, between, term, times_of
from archiver.store.search import Search
from archiver.store.searches import count, has_any, newest

JANUARY, FEBRUARY, MARCH, APRIL = (epoch_seconds(f"2026-0{month}-01T00:00:00Z") for month in range(1, 5))


class Scripted(Client):
    """Has these months of jobs, each "open", "closed" or "lost". Every search finds one job, of the time `found`."""

    def __init__(self, months, found=None, older=0):
        super().__init__(Config(), retry_timeout=0)
        self.states = {f"condor-jobs-{month}": state for month, state in months.items()}
        self.found, self.older, self.requests, self.older_counts = found, older, [], 0

    def list_indices(self, _pattern):
        return {index: state == "closed" for index, state in self.states.items()}

    def unreachable(self, indices):
        return {index: "a shard is unassigned" for index in indices if self.states[index] == "lost"}

    def search(self, indices, body):
        return self.search_all([(indices, body)])[0]

    def search_all(self, searches):
        if "archived.schema_version" in str(searches):
            self.older_counts += 1
            times = {"count": self.older, "min": FEBRUARY * 1000, "max": FEBRUARY * 1000}
            return [{"hits": {"total": {"value": self.older}}, "aggregations": {"times": times}} for _ in searches]
        self.requests.append(searches)
        for indices, _ in searches:
            if any(state == "lost" and f",-{index}" not in indices for index, state in self.states.items()):
                raise PartialAnswerError("partial", "")
        hits = [{"_source": {"at": self.found}, "sort": [self.found * 1000]}] if self.found else []
        return [{"hits": {"total": {"value": len(hits)}, "hits": hits}, "asked": body} for _, body in searches]


def archive_of(months, found=None, **options):
    return Archive.open(Config(), Scripted(months, found), **options)


@pytest.mark.parametrize(
    ("query", "times"),
    [
        (term("Owner", "ann"), (None, None)),
        (all_of(between(10, 50), term("Owner", "ann"), between(20, None)), (20, 50)),
        (all_of(but=[between(10, 50)]), (None, None)),
        (any_of(between(10, 20), between(40, 50), NOTHING), (10, 50)),
        (any_of(between(10, 20), term("Owner", "ann")), (None, None)),
        (all_of(between(10, 50), any_of(between(None, 30), between(20, 40))), (10, 40)),
        (between(10, 20) | {"changed": True}, (None, None)),
    ],
)
def test_a_query_knows_a_time_range_that_holds_all_its_matches(query, times):
    assert times_of(query) == times


@pytest.mark.parametrize(("state", "error"), [("lost", IncompleteError), ("closed", ClosedIndexError)])
def test_only_a_search_that_needs_an_index_fails_for_it(state, error):
    months = {"2026.01": "open", "2026.02": state, "2026.03": "open"}
    for query in (between(None, FEBRUARY), between(MARCH, None), WITHOUT_DATE, NOTHING):
        assert count(archive_of(months, MARCH), "jobs", query) == 1
    for query in (between(None, FEBRUARY + 1), between(MARCH - 1, None), EVERYTHING):
        with pytest.raises(error, match=r"condor-jobs-2026\.02"):
            count(archive_of(months, MARCH), "jobs", query)

    assert has_any(archive_of(months, JANUARY), "jobs", EVERYTHING)
    assert newest(archive_of(months, MARCH), "jobs", EVERYTHING) == {"at": MARCH}
    for ask, found in ((has_any, None), (newest, None), (newest, JANUARY)):
        with pytest.raises(error):
            ask(archive_of(months, found), "jobs", EVERYTHING)


def test_an_index_whose_name_gives_no_time_is_always_needed():
    with pytest.raises(IncompleteError, match="restored"):
        count(archive_of({"2026.03": "open", "2026.01-restored": "lost"}), "jobs", between(MARCH, APRIL))


def test_omissions_are_those_of_the_time_range():
    months = {"undated": "open", "2025.10": "open", "2026.01": "closed", "2026.03": "open"}
    count(archive := archive_of(months, skips_closed=True), "jobs", EVERYTHING)
    assert archive.omissions.closed == {"condor-jobs-2026.01"}
    assert archive.omissions.missing == {f"condor-jobs-{month}" for month in ("2025.11", "2025.12", "2026.02")}
    count(archive := archive_of(months, skips_closed=True), "jobs", between(FEBRUARY, None))
    assert (archive.omissions.closed, archive.omissions.missing) == (set(), {"condor-jobs-2026.02"})


@pytest.mark.parametrize(("early", "missing"), [(["2020.01"], 0), (["2019.12", "2020.01"], 71), (["2025.06"], 6)])
def test_one_month_years_before_the_others_makes_no_month_missing(early, missing):
    count(archive := archive_of(dict.fromkeys([*early, "2026.01"], "open")), "jobs", EVERYTHING)
    assert len(archive.omissions.missing) == missing


def owners(*names):
    """A plan that searches for each name in turn, and returns the queries that the server got."""
    asked = []
    for name in names:
        answer = yield Search("jobs", term("Owner", name))
        asked.append(answer["asked"]["query"])
    return asked


def test_plans_share_requests_and_equal_searches_and_each_runs_once():
    client = Scripted({"2026.03": "open"})
    results = Archive.open(Config(), client).run([owners("a", "b", "c"), owners(), owners("a", "d")])
    assert [[query["term"]["Owner"] for query in each] for each in results] == [["a", "b", "c"], [], ["a", "d"]]
    assert list(map(len, client.requests)) == [1, 2, 1]


def test_the_cache_keeps_askers_apart_and_a_kind_that_is_not_granted_is_hidden():
    client = Scripted({"2026.03": "open"})
    shared = replace(Archive.open(Config(), client), cache=SearchCache(60))
    views = [shared, replace(shared, visible={"jobs": term("Owner", "ann")}), replace(shared, visible={}), shared]
    wanted = term("Owner", "bo")
    assert [view.run([owners("bo")])[0][0] for view in views] == [
        *(wanted, all_of(wanted, term("Owner", "ann")), all_of(wanted, NOTHING), wanted)
    ]
    assert len(client.requests) == 3


def test_an_answer_from_while_an_index_was_closed_is_not_given_once_it_is_open():
    client, cache = Scripted({"2026.02": "closed", "2026.03": "open"}), SearchCache(60)
    for state in ("closed", "closed", "open"):
        client.states["condor-jobs-2026.02"] = state
        replace(Archive.open(Config(), client, skips_closed=True), cache=cache).run([owners("bo")])
    assert len(client.requests) == 2


def test_no_search_starts_after_the_deadline():
    with pytest.raises(DeadlineError):
        count(replace(archive_of({"2026.03": "open"}), deadline=time.monotonic() - 1), "jobs", EVERYTHING)


def test_older_documents_of_all_kinds_are_counted_once_for_a_reader_of_jobs_and_never_for_upkeep():
    client = Scripted({"2026.02": "open"}, older=7)
    client.states["condor-attempts-2026.02"] = "open"
    archive = Archive.open(Config(), client)
    count(archive, "queue", EVERYTHING)
    count(Archive.for_upkeep(Config(), client), "jobs", EVERYTHING)
    assert (archive.omissions.older_documents, client.older_counts) == (0, 0)
    count(archive, "jobs", between(MARCH, None)), count(archive, "jobs", between(JANUARY, FEBRUARY))
    assert archive.omissions.older_documents == 0  # they are all of February
    count(archive, "jobs", EVERYTHING), count(archive, "attempts", EVERYTHING), archive.run([owners("bo")])
    assert (archive.omissions.older_documents, client.older_counts) == (14, 1)
