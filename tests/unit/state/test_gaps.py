import pytest

from archiver.state import State


def spans(state):
    return [(gap.since, gap.until) for gap in state.gaps.open()]


@pytest.mark.parametrize(
    ("gap", "covered", "slack", "left"),
    [
        ((100, 200), (100, 200), 0, []),
        ((100, 200), (50, 150), 0, [(150, 200)]),
        ((100, 200), (150, 250), 0, [(100, 150)]),
        ((100, 200), (130, 160), 0, [(100, 130), (160, 200)]),
        ((100, 200), (105, 195), 5, []),
        ((100, 200), (106, 195), 5, [(100, 106)]),
        ((100, 200), (201, 300), 50, [(100, 200)]),
        ((0, 200), (150, 250), 0, []),
        ((0, 200), (200, 250), 0, [(0, 200)]),
    ],
)
def test_a_backfill_narrows_a_gap_to_what_it_does_not_span(tmp_path, gap, covered, slack, left):
    state = State(tmp_path)
    state.gaps.record("schedd:ap", "rotated", *gap)
    state.gaps.mark_archived("schedd:other", 0, 1000)
    state.gaps.mark_archived("schedd:ap", 0, 1000, cause="scan_limit")
    state.gaps.mark_archived("schedd:ap", *covered, slack)
    assert spans(state) == left


def test_gaps_that_overlap_are_merged(tmp_path):
    state = State(tmp_path)
    for span in ((100, 200), (300, 400), (600, 500), (150, 350)):
        state.gaps.record("schedd:ap", "rotated", *span)
    assert spans(state) == [(100, 400), (500, 600)]
