from archiver.ingest.sources.history.pacing import Pace
from archiver.state.history_cursor import ListedRecord


def page(*times):
    return [ListedRecord("", time, "", None) for time in times]


def test_after_half_a_minute_of_scans_the_schedd_rests_three_times_as_long_as_it_works():
    pace = Pace([page(*range(0, 4000, 10))] * 4)
    assert [pace.rest_after(seconds) for seconds in (20, 9, 8, 5)] == [0, 0, 24, 15]


def test_a_history_is_read_twice_as_fast_as_it_was_written_whatever_a_few_dates_say():
    in_200_seconds = page(1, *range(1_000_001, 1_000_199), 2_000_000)
    pace = Pace([in_200_seconds] * 2)
    assert [pace.rest_after(40), pace.rest_after(150)] == [60, 0]
