"""Nested counters as fields that can be summed."""

from archiver.records.fields import field_types
from archiver.records.jobs.model import Job
from tests.ads import END
from tests.records import attempt, job

STATS = (
    "[ CedarSizeBytesTotal = 30; CedarSizeBytesLastRun = 10; OSDFSizeBytesTotal = 400; OSDFFilesCountTotal = 2; "
    'MineSizeBytesTotal = 5; YoursSizeBytesTotal = 6; HttpSizeBytesTotal = "many"; ContainerDuration = 9 ]'
)


def test_a_job_has_the_counts_of_all_its_runs_and_keeps_the_nested_ads():
    found = job(TransferInputStats=STATS, NumHoldsByReason="[ UserRequest = 2; jobpolicy = 3; Whim = 1; Odd = -4 ]")
    assert found["InputBytesByProtocol"] == {"Cedar": 30, "Osdf": 400, "Other": 11, "Total": 441}
    assert found["InputFilesByProtocol"] == {"Osdf": 2, "Total": 2}
    assert found["HoldsByReason"] == {"UserRequest": 2, "JobPolicy": 3, "Other": 1, "Total": 6}
    assert found["NumHoldsByReason"] == {"UserRequest": 2, "jobpolicy": 3, "Whim": 1, "Odd": -4}


def test_an_attempt_has_only_its_own_counts():
    stats = {"TransferInputStats": STATS, "TransferOutputStats": STATS, "NumVacatesByReason": "[ ScheddVacate = 1 ]"}
    evicted, finished = attempt(**stats, LastVacateTime=END), attempt(**stats)
    assert evicted["InputBytesByProtocol"] == finished["OutputBytesByProtocol"] == {"Cedar": 10, "Total": 10}
    assert evicted.keys().isdisjoint({"OutputBytesByProtocol", "VacatesByReason"})


def test_names_that_users_make_up_get_no_field():
    made_up = "[ " + "; ".join(f"P{number}SizeBytesTotal = 1" for number in range(50)) + "; Total = 1 ]"
    found = job(TransferOutputStats=made_up, NumVacatesByReason=made_up)
    assert found["VacatesByReason"] == {"Other": 51, "Total": 51}
    for name in ("OutputBytesByProtocol", "VacatesByReason"):
        assert found[name].keys() <= field_types(Job)[name].mapping["properties"].keys()
