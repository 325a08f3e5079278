import pytest

from archiver.records.jobs.run_times import number_of_starts
from tests.ads import END, body

# As HTCondor 23.9 recorded a job that ran for 30 s, was vacated, and then ran for 61 s across a crash of its schedd.
VACATED_AND_RECONNECTED = {
    "JobStartDate": END - 93,
    "JobCurrentStartDate": END - 61,
    "RemoteWallClockTime": 50,
    "LastRemoteWallClockTime": 20,
    "CommittedTime": 61,
    "NumJobStarts": 1,
    "NumShadowStarts": 3,
    "NumJobReconnects": 1,
}


def test_a_last_run_of_under_a_second_is_known():
    times = {
        "JobStartDate": END - 90,
        "JobCurrentStartDate": END,
        "RemoteWallClockTime": 36,
        "LastRemoteWallClockTime": 0,
    }
    job = body(NumJobStarts=2, CommittedTime=0, **times)
    assert (job["WallClockHr"], job["LastRunWallClockHr"], job["Badput"]) == (0.01, 0, 0.01)


@pytest.mark.parametrize(
    ("changes", "earlier"),
    [
        ({}, 30),
        (
            {"RemoteWallClockTime": 91},
            32,
        ),  # the counter has the time before the reconnect, and the starts are 32 s apart
        ({"RemoteWallClockTime": 0}, 0),
        ({"JobStartDate": END - 61}, 0),
    ],
)
def test_a_reconnected_job_keeps_its_earlier_runs(changes, earlier):
    job = body(**VACATED_AND_RECONNECTED | changes)
    seconds = [job[name] * 3600 for name in ("WallClockHr", "LastRunWallClockHr", "Badput")]
    assert seconds == pytest.approx([61 + earlier, 61, earlier])


@pytest.mark.parametrize(
    ("changes", "starts"),
    [
        ({}, 2),
        ({"NumJobReconnects": 0}, 3),
        ({"NumJobReconnects": 9}, 2),
        ({"NumJobReconnects": 0, "JobStartDate": END - 61}, 1),
        ({"NumShadowStarts": 0, "NumJobStarts": 4}, 4),
    ],
)
def test_a_reconnect_is_not_a_start(changes, starts):
    assert number_of_starts(VACATED_AND_RECONNECTED | changes) == starts
