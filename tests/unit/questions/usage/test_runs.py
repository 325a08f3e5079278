from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archiver.questions import measures
from archiver.questions.usage.amounts import _amounts_of, _Timing, parts_of
from archiver.questions.usage.figures import AmountSums
from tests.ads import END, body

HOUR = 3600


def job(first, last_start, last, wall, starts=2, **attributes):
    """A job that ended at END. The starts are in hours before that, and the durations in hours."""
    dates = {"JobStartDate": END - first * HOUR, "JobCurrentStartDate": END - last_start * HOUR}
    times = {"LastRemoteWallClockTime": last * HOUR, "RemoteWallClockTime": wall * HOUR, "NumShadowStarts": starts}
    return body(submitted=END - 1000 * HOUR, **dates | times | attributes)


def attempt(site, start, hours, **fields):
    return {"Site": site, "RecordTime": END - (start - hours) * HOUR, "WallClockHr": hours, **fields}


def runs(document, attempts, name="CoreHr"):
    """Each run's site, its start and end in hours before END, and an amount."""
    found = [part for part in parts_of(document, attempts) if "Jobs" not in part.amounts]
    sites = [part.attempt["Site"] if part.attempt else "assumed" if part.is_assumed else "last" for part in found]
    return {
        site: ((END - part.start) / HOUR, (END - part.end) / HOUR, round(part.amounts.get(name, 0), 6))
        for site, part in zip(sites, found, strict=True)
    }


def test_a_job_that_was_held_for_weeks_is_charged_when_it_ran():
    held = job(500, 500, 2, 2, starts=1, JobStatus=3, LastJobStatus=5, CompletionDate=None, ExitCode=None)
    assert runs(held, []) == {"last": (500, 498, 2)}


def test_runs_without_an_attempt_take_what_is_left():
    found = runs(job(20, 1, 1, 11, starts=3), [attempt("A", 20, 4), attempt("Z", 1, 1)])
    assert found == {"last": (1, 0, 1), "A": (20, 16, 4), "assumed": (20, 1, 6)}


def test_two_records_of_one_run_count_once():
    attempts = [attempt("A", 20, 4), attempt("A from its startd", 19.99, 3.98), attempt("B", 10, 6)]
    assert runs(job(20, 1, 1, 11, starts=3), attempts) == {"last": (1, 0, 1), "A": (20, 16, 4), "B": (10, 4, 6)}


def test_checkpointed_hours_and_cpu_go_to_the_runs_that_had_them():
    document = job(20, 1, 1, 11, starts=3, CommittedTime=4 * HOUR, RemoteUserCpu=HOUR, CumulativeRemoteUserCpu=6 * HOUR)
    attempts = [attempt("A", 20, 4, CommittedWallClockHr=3, CpuTimeHr=4), attempt("B", 10, 6, CpuTimeHr=1)]
    for name, hours in {"CommittedCoreHr": [1, 3, 0], "CumulativeCpuTimeHr": [1, 4, 1], "CpuBadput": [0, 0, 5]}.items():
        assert [each[2] for each in runs(document, attempts, name).values()] == hours


HOURS = st.integers(0, 30)


@given(
    st.tuples(HOURS, HOURS, HOURS, HOURS, st.integers(0, 4)),
    st.fixed_dictionaries(
        {"JobStatus": st.sampled_from([3, 4]), "RequestCpus": st.integers(0, 4)},
        optional=dict.fromkeys(["CommittedTime", "RemoteUserCpu", "CumulativeRemoteUserCpu"], st.integers(0, 10**5))
        | dict.fromkeys(["JobStartDate", "JobCurrentStartDate", "LastRemoteWallClockTime"], st.none()),
    ),
    st.lists(st.builds(attempt, st.just("A"), HOURS, HOURS, CpuTimeHr=HOURS, CommittedWallClockHr=HOURS), max_size=4),
)
def test_the_parts_of_any_job_add_up_to_it_and_lie_between_its_dates(times, attributes, attempts):
    document, total = job(*times, **attributes), Counter()
    for part in parts_of(document, attempts):
        assert document.get("JobStartDate", 0) <= part.start <= part.end <= END
        assert min(part.amounts.values(), default=0) > -1e-9
        total.update(part.amounts)
    whole = _amounts_of(_Timing.of(document))
    assert {name: total[name] for name in whole} == pytest.approx(whole, abs=1e-6)


@pytest.mark.parametrize(
    "figure",
    [
        measures.count("Failures", measures.Is("JobFailed", (1,))),
        measures.measure("Longest", "max", "WallClockHr"),
    ],
)
def test_a_figure_that_sums_cannot_give_is_refused(figure):
    with pytest.raises(ValueError, match="cannot give"):
        AmountSums().value(figure)
