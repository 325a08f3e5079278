import random

import pytest

from archiver.questions.job.failures import _meaning
from archiver.questions.suspects import Runs, find_suspects


def accused(*tasks):
    """Each task gives failed and all jobs by site, or by SITE/HOST."""
    runs = [
        [Runs(*[*place.split("/"), None][:2], jobs, failed) for place, (failed, jobs) in task.items()] for task in tasks
    ]
    return [suspect.host or suspect.site for suspect in find_suspects(runs)]


def test_only_a_place_that_fails_far_more_and_beyond_chance_is_accused():
    assert accused({"bad": (20, 40), "a": (2, 100), "b": (3, 100)}) == ["bad"]
    assert accused({"few": (2, 2), "a": (2, 100)}) == []
    assert accused({"by chance": (4, 20), "a": (8, 100)}) == []
    assert accused({"a little worse": (12_000, 100_000), "a": (10_000, 100_000)}) == []


def test_a_broken_task_does_not_accuse_the_site_where_most_of_it_ran():
    assert accused({"a": (100, 100), "b": (5, 5)}, {"a": (0, 10), "b": (0, 500)}) == []
    assert accused({"a": (100, 100)}, {"a": (0, 10), "b": (0, 500)}) == []


@pytest.mark.parametrize(
    "others", [{}, {"a/2": (0, 1)}, {"a/2": (1, 3), "a/3": (0, 2)}, {"a/2": (2, 50), "a/3": (3, 50)}]
)
def test_one_bad_host_does_not_accuse_its_site_however_few_jobs_the_others_ran(others):
    assert accused({"a/hole": (200, 200), **others, "b/1": (5, 100), "b/2": (4, 100)}) == ["hole"]


def test_a_site_whose_hosts_all_fail_is_accused_and_none_of_them():
    assert accused({f"a/{n}": (8 + n % 3, 10) for n in range(6)} | {"b/1": (5, 100), "b/2": (4, 100)}) == ["a"]


def test_a_bad_host_does_not_hide_a_bad_site_elsewhere():
    sound = {"b/1": (1, 50), "b/2": (1, 50), "b/hole": (900, 900)}
    assert accused({f"a/{n}": (6, 10) for n in range(6)} | sound) == ["hole", "a"]


def test_equal_sites_raise_few_false_alarms():
    draw = random.Random(1)
    pools = ({str(site): (sum(draw.random() < 0.1 for _ in range(30)), 30) for site in range(40)} for _ in range(300))
    assert sum(bool(accused(pool)) for pool in pools) <= 3


def test_a_hold_explains_a_removal_only_if_it_was_not_released():
    job = {"Outcome": "Removed", "RemoveReason": "via condor_rm", "LastHoldReasonCode": 1}
    assert _meaning(job) == "the latest was held: someone ran condor_hold"
    assert _meaning(job | {"ReleaseReason": "via condor_release"}) == "via condor_rm"
