"""Signs of a mixture, and what is remembered of them. test_torn_remotely.py has what a real schedd sends."""

from pathlib import Path

import pytest

from archiver.classad.model import RawAd
from archiver.ingest.sources.batch import Batch
from archiver.ingest.sources.history.mixtures import AdText, sign_of_mixture
from archiver.ingest.sources.history.tears import Tears, crashed_between
from archiver.state import State
from archiver.state.keys import Sighting
from benchmarks.torn import false_alarms, varied_records
from tests.ads import END, ad

HOME = 'Iwd = "/home/alice/run"'


@pytest.mark.parametrize(
    "lines",
    [
        ['NumJAcctGroup = "a"'],
        ["'Cmd ActivationDuration' = 12"],
        ['**Args = ""'],
        ['JobStArguments = "x"'],
        ['ExitCoIn = "/dev/null"'],
        ['Cmd = "/biAccountingGroup = "'],
        ["Rank = Memory + ActivationDuration"],
        [HOME, 'CRAB_UserHN = "bob"'],
        [HOME, 'DAGManNodesLog = "/home/bob/a.dag.nodes.log"'],
        ['CRAB_UserHN = "bob"', 'WMAgent_RequestName = "x"'],
        ['CRAB_UserHN = "bob"', 'AccountingGroup = "analysis.carol"'],
        ['AcctGroup = "a"', 'AcctGroupUser = "alice"'],
        ["ActivationSetupDuration = 1"],
        ["ActivationDuration = 500", f"JobCurrentStartDate = {END - 100}"],
    ],
)
def test_a_joined_line_or_a_contradiction_is_a_sign(lines):
    assert sign_of_mixture(AdText(ad(1, *lines)))


@pytest.mark.parametrize(
    "lines",
    [
        ['CRAB_AlgoArgs = "x"', 'JavaVMArgs = "x"', 'MATCH_EXP_Args = "x"', 'ModelArguments = "x"', "StreamIn = false"],
        ['JobArgs = "x"', "NumJobStarts = 1"],
        ['OrigAccountingGroup = "a"', 'Nested = [ Args = "x"; In = "y" ]'],
        ['CRAB_UserHN = "bob"', 'AccountingGroup = "analysis.bob"', 'AcctGroupUser = "cms1"', 'Iwd = "/spool/1"'],
        [HOME, 'DAGManNodesLog = "/scratch/bob/a.dag.nodes.log"'],
        [f"ActivationDuration = {END}", f"JobCurrentStartDate = {END - 100}"],
    ],
)
def test_an_honest_oddity_is_no_sign(lines):
    assert sign_of_mixture(AdText(ad(1, *lines))) is None


def test_whole_records_have_no_sign():
    tests = Path(__file__).parents[3]
    assert false_alarms([tests / "cases", *tests.glob("workflows/*.long")]).keys() == {None}
    assert not any(sign_of_mixture(AdText(record)) for record in varied_records(500, 1, "alphabetical"))


def marked(state, *texts, written_after=0):
    batch = Tears(state, "schedd:ap", "jobs").mark(Batch([RawAd(text, "") for text in texts]), written_after)
    return [raw.maybe_torn for raw in batch.ads]


def spans(state):
    return [(gap.since - END, gap.until - END) for gap in state.gaps.open()]


def test_a_sign_that_comes_again_after_months_is_flagged_again(tmp_path):
    texts = [ad(number, 'NumJAcctGroup = "a"', end=END + number * 90 * 86400) for number in range(4)]
    assert [marked(State(tmp_path), text) for text in texts] == [[True]] * 4


def test_a_sign_that_keeps_coming_is_a_habit(tmp_path):
    state = State(tmp_path)
    jobs = [ad(number, 'MyAcctGroup = "a"', end=END + number) for number in range(5)]
    assert [marked(state, job) for job in jobs] == [[True], [True], [False], [False], [False]]
    assert (marked(state, *jobs), spans(state)) == ([True, True, False, False, False], [(0, 1)])


def test_any_number_of_tears_is_one_gap_that_rotated_files_close_in_any_order(tmp_path, logged):
    state = State(tmp_path)
    marked(state, *(ad(number, f'X{number}AcctGroup = "a"', end=END + 10 * number) for number in range(1200)))
    (gap,) = state.gaps.open()
    state.gaps.mark_archived("schedd:ap", END + 4000, END + 7990)
    assert state.gaps.open() == [gap]
    state.gaps.mark_archived("schedd:ap", END, END + 3990)
    assert spans(state) == [(8000, 11_990)]
    state.gaps.mark_archived("schedd:ap", END + 8000, END + 11_990)
    assert spans(state) == []


def test_a_new_tear_does_not_bring_back_a_dismissed_one(tmp_path):
    state = State(tmp_path)
    marked(state, ad(1, 'XAcctGroup = "a"'))
    state.gaps.dismiss(state.gaps.open()[0].id)
    marked(state, ad(2, 'YAcctGroup = "a"', end=END + 50))
    assert spans(state) == [(50, 50)]


def test_the_gap_of_a_job_that_is_written_late_lies_where_its_record_does(tmp_path):
    marked(State(tmp_path), ad(1, 'XAcctGroup = "a"'), written_after=END + 90_000)
    assert spans(State(tmp_path)) == [(90_000, 90_000)]


@pytest.mark.parametrize(
    ("silent_for", "counters", "is_crash"),
    [
        (60, (100, 53, 52, 3), False),  # it has not restarted
        (60, (200, 53, 52, 2), True),
        (60, (200, 53, 51, 2), False),  # it withdrew its ad
        (60, (200, 2, 1, 2), False),  # the collector restarted too
        (60, (200, 70, 69, 70), False),  # the same, long ago
        (840, (200, 53, 51, 2), True),  # its ad expired
    ],
)
def test_a_crash_is_a_restart_with_no_withdrawn_ad(silent_for, counters, is_crash):
    before = Sighting(100, 50, 49, 50, 1000, 1000 - silent_for)
    assert crashed_between(before, Sighting(*counters, 5000, 5000)) is is_crash
