"""How jobs and attempts ended."""

import pytest

from tests.ads import END
from tests.records import START, attempt, has, job

CRAB = {"CRAB_UserHN": '"bob"'}
MEMORY_HOLD = {"LastHoldReason": '"x"', "LastHoldReasonCode": 34}
CONDOR_RM = {"JobStatus": 3, "RemoveReason": '"via condor_rm (by user DAGmar)"'}
POLICY = "The system macro SYSTEM_PERIODIC_REMOVE expression 'DAGManJobId > 0 && regexp(Disk quota exceeded)' evaluated"
STARTD = {"EpochWriteDate": None, "CompletionDate": END, "JobStatus": 4}
KILLED = {"ExitBySignal": "true", "ExitSignal": 15}
OWN_ACCORD = f'[ How = "OF_ITS_OWN_ACCORD"; When = {END} ]'


@pytest.mark.parametrize(
    ("attributes", "outcome", "failed", "cause"),
    [
        ({}, "Success", 0, None),
        ({"ExitCode": 3}, "Failure", 1, "exit 3"),
        ({"ExitCode": None}, "Unknown", None, None),
        ({"ExitCode": '"0"'}, "Unknown", None, None),
        ({"ExitBySignal": "true", "ExitSignal": 9}, "Signal", 1, "signal 9"),
        ({"JobSuccessExitCode": 3}, "Failure", 1, "exit 0"),
        ({**CONDOR_RM, "LastJobStatus": 4, "ExitCode": 2}, "Failure", 1, "exit 2"),
        (CONDOR_RM, "Removed", 1, "removed: by a user"),
        ({"JobStatus": 3, **MEMORY_HOLD}, "Removed", 1, "removed: memory"),
        ({**CONDOR_RM, **MEMORY_HOLD, "LastJobStatus": 5, "ReleaseReason": '"once"'}, "Removed", 1, "removed: memory"),
        ({**CONDOR_RM, **MEMORY_HOLD, "LastJobStatus": 1}, "Removed", 1, "removed: by a user"),
        ({**CONDOR_RM, **MEMORY_HOLD, "ReleaseReason": '"x"'}, "Removed", 1, "removed: by a user"),
        ({**CONDOR_RM, "VacateReason": '"Reconnect FAILED"'}, "Removed", 1, "removed: by a user"),
        ({"JobStatus": 3, "RemoveReason": f'"{POLICY}"'}, "Removed", 1, "removed: by policy"),
        ({"JobStatus": 3, "RemoveReason": '"DAG Abort (by user x)"'}, "Removed", 1, "removed: with its DAG"),
        ({"JobStatus": 3, "RemoveReason": '"Removed due to memory use"'}, "Removed", 1, "removed: memory"),
        ({**CRAB, "Chirp_CRAB3_Job_ExitCode": 0, "JobStatus": 3}, "Removed", 1, "removed"),
        ({**CRAB, "Chirp_CRAB3_Job_ExitCode": 0, "ExitCode": 151}, "Failure", 1, "exit 151"),
        ({**CRAB, "Chirp_CRAB3_Job_ExitCode": 0, "ExitCode": None}, "Unknown", None, None),
        ({**CRAB, "JobExitCode": 0, "ExitBySignal": "true", "ExitSignal": 11}, "Signal", 1, "signal 11"),
        ({**CRAB, "JobExitCode": 60324, "Chirp_CRAB3_Job_ExitCode": 0}, "Failure", 1, "exit 60324"),
        ({**CRAB, "JobSuccessExitCode": 3, "ExitCode": 3}, "Success", 0, None),
        ({**CRAB, "JobSuccessExitCode": 3}, "Failure", 1, "exit 0"),
    ],
)
def test_outcomes_are_told_apart(attributes, outcome, failed, cause):
    has(job(**attributes), Outcome=outcome, JobFailed=failed, Cause=cause)


def test_what_an_earlier_run_left_is_not_the_reason_for_the_end():
    earlier = {"ExitReason": '"died on signal 15 (Terminated)"', "ExitSignal": 15, **MEMORY_HOLD}
    has(job(**earlier), EndReason="exited with code 0", ReasonClass=None)
    removed = job(**CRAB, **CONDOR_RM, ExitCode=139)
    has(removed, EndReason="via condor_rm (by user DAGmar)", AppExitCode=None, ErrorType="Removed")


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"LastVacateTime": START, "ExitCode": 2}, "exit 2"),
        ({"LastVacateTime": END, **KILLED}, "evicted"),
        ({**STARTD, **KILLED}, "signal 15"),
        ({**STARTD, **KILLED, "LastVacateTime": START - 9, "VacateReasonCode": 1013}, "evicted"),
        ({**STARTD, **KILLED, "VacateReasonCode": 34, "VacateReasonSubCode": 104}, "held: disk"),
        ({"LastVacateTime": END, "VacateReasonCode": 12, "ToE": OWN_ACCORD}, "held: transfer_output"),
        ({"HoldReason": '"x"', "HoldReasonCode": 34}, "held: memory"),
        ({"LastVacateTime": END, "VacateReasonCode": 1023, "VacateReason": '"via condor_rm"'}, "removed: by a user"),
        ({"LastVacateTime": END, "RemoveReason": f'"{POLICY}"'}, "removed: by policy"),
        ({"ExitCode": 85, "SuccessCheckpointExitCode": 85, "ToE": OWN_ACCORD}, "evicted"),
        ({**KILLED, "SuccessCheckpointExitBySignal": "true", "SuccessCheckpointExitSignal": 15}, "evicted"),
        ({**MEMORY_HOLD, "ExitCode": 3, "JobSuccessExitCode": 3}, None),
    ],
)
def test_an_attempt_ends_for_a_reason_of_its_own_run(attributes, cause):
    found = attempt(**attributes)
    assert found.get("Cause") == cause
    assert (found["Outcome"] == "Held") == str(cause).startswith("held")
