import random
from collections import Counter

import pytest

from archiver.ads.framing import read_raw_ads
from archiver.ads.model import Form, RawAd
from archiver.analysis.classad import history_lines
from archiver.analysis.failures import Suspects
from archiver.analysis.figures import chance_of_at_least, spread
from archiver.analysis.meanings import exit_meaning, reason_meaning
from archiver.analysis.timeline import Lanes, Timeline
from archiver.config import Config
from archiver.conversion import Converter

CONVERTER = Converter(Config(), archiving=False)


def accused(*tasks):
    suspects = Suspects()
    for task in tasks:
        suspects.compare({(site, None): Counter(failed=failed, jobs=jobs) for site, (failed, jobs) in task.items()})
    return [suspect["site"] for suspect in suspects.found()]


def test_fishers_test_gives_the_known_values():
    assert chance_of_at_least(4, 4, 4, 8) == pytest.approx(1 / 70)
    assert chance_of_at_least(3, 4, 4, 8) == pytest.approx(17 / 70)
    assert chance_of_at_least(60_000, 10**6, 10**5, 2 * 10**6) < 1e-100


def test_only_a_place_that_fails_far_more_and_beyond_chance_is_accused():
    assert accused({"bad": (20, 40), "a": (2, 100), "b": (3, 100)}) == ["bad"]
    assert accused({"few": (2, 2), "a": (2, 100)}) == []
    assert accused({"by chance": (4, 20), "a": (8, 100)}) == []
    assert accused({"a little worse": (12_000, 100_000), "a": (10_000, 100_000)}) == []


def test_a_broken_task_does_not_accuse_the_site_where_most_of_it_ran():
    assert accused({"a": (100, 100), "b": (5, 5)}, {"a": (0, 10), "b": (0, 500)}) == []
    assert accused({"a": (100, 100)}, {"a": (0, 10), "b": (0, 500)}) == []


def test_equal_sites_raise_few_false_alarms():
    draw = random.Random(1)
    pools = ({site: (sum(draw.random() < 0.1 for _ in range(30)), 30) for site in range(40)} for _ in range(300))
    assert sum(bool(accused(pool)) for pool in pools) <= 3


def test_meanings():
    assert "SIGKILL" in exit_meaning(137)
    assert "could not be read" in exit_meaning(8021, is_cms=True)
    assert "program's own" in exit_meaning(8021)
    assert reason_meaning(34, 104) == "it used more disk than it requested"
    assert reason_meaning(6, 2).endswith("No such file or directory")
    assert reason_meaning(999) is None


def test_spread():
    assert spread(range(1, 21)) == {"total": 210, "min": 1, "median": 10, "p95": 19, "max": 20}
    assert spread([]) is None


def test_real_ads_survive_being_restored(shared_ads, tmp_path):
    def read(path):
        with path.open("rb") as stream:
            return [each.body for each in CONVERTER.convert(read_raw_ads(stream, "test"), "test").documents]

    for name in ("cms-crab3-history-8.3.long", "chtc-history-banners-24.9.hist", "chtc-octal-escapes-8.5.5.newads"):
        jobs = read(shared_ads / "jobs" / name)
        (tmp_path / name).write_text("\n".join(history_lines(jobs)) + "\n")
        assert jobs
        assert read(tmp_path / name) == jobs


def test_no_name_or_value_adds_a_line_to_a_restored_ad():
    ad = '{"GlobalJobId": "a#1.0#1700000000", "Owner": "x\\n*** y", "a\\nb = 1": 2, "RequestCpus": "many"}'
    (document,) = CONVERTER.convert([RawAd(ad, "test", form=Form.JSON)], "test").documents
    lines = "\n".join(history_lines([document.body])).splitlines()
    assert [line.split()[0] for line in lines] == ["GlobalJobId", "Owner", "RequestCpus", "***"]


def test_lanes_are_the_lowest_that_are_free():
    lanes = Lanes()
    assert [lanes.take(*span) for span in [(0, 10), (2, 5), (5, 12), (10, 11)]] == [1, 2, 2, 1]
    assert lanes.take(20, 21) == 1
    assert lanes.take(3, 4) == 3  # out of order, and still no overlap


def test_a_restarted_job_shows_each_run_once_and_the_wait_between():
    job = {"GlobalJobId": "a", "SubTask": "fit", "QDate": 100, "JobStartDate": 110}
    first = job | {"JobCurrentStartDate": 110, "RecordTime": 120}
    last = job | {"JobCurrentStartDate": 150, "JobCurrentStartExecutingDate": 152, "RecordTime": 170}
    last |= {"JobCurrentStartTransferOutputDate": 119, "NumShadowStarts": 3}
    removed = {"GlobalJobId": "b", "SubTask": "fit", "QDate": 105, "RecordTime": 130, "Outcome": "Removed"}
    timeline = Timeline()
    spans = [*timeline.waits([last, removed, {}]), *timeline.executions([last, removed, {}], [first, last])]
    assert [(span.track, span.name, span.start, span.end) for span in spans] == [
        ("waiting", "fit", 100, 110),
        ("waiting", "fit", 105, 130),
        ("running", "fit", 110, 120),
        ("running", "fit", 150, 170),
        ("running", "input transfer", 150, 152),
        ("waiting again", "fit", 120, 150),
    ]
    summary = timeline.summary()
    step = summary["steps"][0]
    assert (step["jobs"], step["run_seconds"]["total"], step["wait_seconds"]["total"]) == (2, 30, 65)
    assert (summary["elapsed_seconds"], summary["jobs_without_times"], summary["executions_not_archived"]) == (70, 1, 1)
