import pytest

from archiver.doctor.findings import Subject
from archiver.doctor.histories import HistoryFacts, judge_history


@pytest.mark.parametrize(
    ("version", "level", "words"),
    [
        ((10, 9, 0), "warning", "HTCondor 10.9.0 ignores -scanlimit"),
        ((23, 0, 10), "warning", "ignores"),
        ((23, 0, 12), "ok", "honours"),
        ((23, 7, 2), "warning", "ignores"),
        ((23, 8, 1), "ok", "honours"),
        ((), "warning", "may ignore"),
    ],
)
def test_condor_history_gets_past_the_scan_limit_only_where_the_schedd_lets_it(version, level, words):
    history = HistoryFacts(1, 1000, 10**8, 2, False, 10_000)
    _, finding = judge_history(Subject("a"), history, 60, has_tool=True, version=version)
    assert finding.level == level
    assert words in finding.message
