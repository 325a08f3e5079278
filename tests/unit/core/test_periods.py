import pytest

from archiver.core.errors import UsageError
from archiver.core.periods import Period, zone_named
from tests.runs import HOUR, at


@pytest.mark.parametrize(
    ("name", "zone", "moment", "label", "start", "hours"),
    [
        ("day", "Europe/Berlin", "2025-10-25T22:00", "2025-10-26", "2025-10-25T22:00", 25),
        ("day", "America/Chicago", "2026-03-09T04:59:59", "2026-03-08", "2026-03-08T06:00", 23),
        ("day", "America/Santiago", "2025-09-07T12:00", "2025-09-07", "2025-09-07T04:00", 23),  # it has no midnight
        ("day", "America/Havana", "2025-11-02T05:30", "2025-11-02", "2025-11-02T04:00", 25),  # it has two
        ("week", "Asia/Kolkata", "2026-01-04T18:29", "2025-12-29", "2025-12-28T18:30", 168),
        ("week", "Europe/Berlin", "2025-10-26T12:00", "2025-10-20", "2025-10-19T22:00", 169),
        ("month", "America/Chicago", "2025-12-01T05:59", "2025-11", "2025-11-01T05:00", 30 * 24 + 1),
        ("month", "UTC", "2024-02-29T23:59:59", "2024-02", "2024-02-01", 29 * 24),
        ("month", "Pacific/Auckland", "2025-12-31T11:00", "2026-01", "2025-12-31T11:00", 31 * 24),
    ],
)
def test_a_period_begins_at_local_midnight(name, zone, moment, label, start, hours):
    period = Period(name, zone)
    assert (period.label(at(moment)), period.start(at(moment))) == (label, at(start))
    assert period.next_start(at(moment)) == at(start) + hours * HOUR


@pytest.mark.parametrize("typed", ["America/New_York", " america/new_york ", "America/New York"])
def test_a_zone_may_be_typed_loosely(typed):
    assert zone_named(typed, "--time-zone") == "America/New_York"


@pytest.mark.parametrize(
    ("typed", "remedy"),
    [
        ("Berlin", "Europe/Berlin?"),
        ("Europe/Zuerich", "Europe/Zurich?"),
        ("+01:00", "IANA"),
        ("CST", "IANA"),
        ("../../etc", ""),
    ],
)
def test_a_wrong_zone_names_its_remedy(typed, remedy):
    with pytest.raises(UsageError, match="is no time zone") as refusal:
        zone_named(typed, "--time-zone")
    assert remedy in refusal.value.remedy
