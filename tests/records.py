"""Jobs and attempts that ran, for the tests of derived fields."""

import pytest

from tests.ads import END, ad, bodies, record

START = END - 3600


def has(found, **expected):
    """Assert these fields. None expects the field to be absent."""
    assert {name: found.get(name) for name in expected} == pytest.approx(expected)


def job(records=None, **attributes):
    """The document of a job that ran once, for its last hour. `records` is that section of the settings."""
    ran = {"JobStartDate": START, "JobCurrentStartDate": START, "RemoteWallClockTime": 3600, "CommittedTime": 3600}
    (found,) = bodies(record(**ran | attributes), records=records or {})
    return found


def attempt(**attributes):
    """The document of an epoch record of an hour's run. With `EpochWriteDate=None` and an end, it is a startd's."""
    ran = {"JobStatus": 2, "CompletionDate": None, "JobCurrentStartDate": START, "EpochWriteDate": END}
    (found,) = bodies(ad(NumShadowStarts=2, **ran | attributes) + "*** EPOCH ClusterId=1 ProcId=0 RunInstanceId=1\n")
    return found
