from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.times import TimeRange, TypedTimes, iso_time, parse_time

NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("text", "age"),
    [
        ("90m", 5400),
        ("90 min", 5400),
        ("90 MIN", 5400),
        ("1h30m", 5400),
        ("1 hour 30 minutes ago", 5400),
        ("1.5H", 5400),
        ("now-2d", 172_800),
        ("2 days", 172_800),
        ("3mo", 90 * 86_400),
        ("3 Months", 90 * 86_400),
        ("1y", 365 * 86_400),
    ],
)
def test_an_age_counts_back_from_now(text, age):
    assert parse_time(text, "--since", NOW) == NOW - age


@pytest.mark.parametrize("text", ["3M", "now-3M", "3 M", "1H30M", "3M ago"])
def test_a_capital_m_is_refused_as_ambiguous(text):
    with pytest.raises(UsageError, match="minutes or months") as refusal:
        parse_time(text, "--since", NOW)
    assert text.replace("M", "mo") + " for months" in refusal.value.remedy


@pytest.mark.parametrize("text", ["1h30", "h", "3 fortnights", "5ms", "-2d", "1,5h", ""])
def test_other_text_is_refused(text):
    with pytest.raises(UsageError, match="cannot read"):
        parse_time(text, "--since", NOW)


def test_a_capital_m_is_refused_only_in_a_setting_that_could_be_months():
    assert Config.model_validate({"interval": "3M"}).interval == 180
    with pytest.raises(ValidationError, match="1mo for months"):
        Config.model_validate({"history": {"verify_interval": "1M"}})


@pytest.mark.parametrize(
    ("other", "rest"),
    [
        ((None, None), []),
        ((None, 15), [(15, 20)]),
        ((12, 15), [(10, 12), (15, 20)]),
        ((15, None), [(10, 15)]),
        ((20, 30), [(10, 20)]),
    ],
)
def test_a_range_without_another(other, rest):
    assert TimeRange(10, 20).without(TimeRange(*other)) == rest


@pytest.mark.parametrize(
    ("text", "zone", "in_utc"),
    [
        ("2026-11-01", "Europe/Berlin", "2026-10-31T23:00Z"),
        ("2026-07-01T12:00", "Asia/Kolkata", "2026-07-01T06:30Z"),
        ("2026-11-01T00:00Z", "Europe/Berlin", "2026-11-01T00:00Z"),
        ("2026-03-29T02:30", "Europe/Berlin", "2026-03-29T01:30Z"),  # skipped
        ("2026-10-25T02:30", "Europe/Berlin", "2026-10-25T00:30Z"),  # shown twice
        ("2026-10-25T02:30+01:00", "Europe/Berlin", "2026-10-25T01:30Z"),
        ("2026-09-06", "America/Santiago", "2026-09-06T04:00Z"),  # the day begins at one o'clock
    ],
)
def test_a_time_without_an_offset_is_in_the_zone(text, zone, in_utc):
    assert parse_time(text, "--since", zone=zone) == datetime.fromisoformat(in_utc).timestamp()


@pytest.mark.parametrize(
    ("zone", "month", "since", "until"),
    [
        ("America/Chicago", "2026-11", "2026-11-01T05:00Z", "2026-12-01T06:00Z"),
        ("America/Chicago", "this", "2026-12-01T06:00Z", "2027-01-01T06:00Z"),
        ("Asia/Tokyo", "this", "2026-12-31T15:00Z", "2027-01-31T15:00Z"),
        ("Asia/Tokyo", "last", "2026-11-30T15:00Z", "2026-12-31T15:00Z"),
    ],
)
def test_a_month_begins_at_the_zones_midnight(zone, month, since, until, monkeypatch):
    monkeypatch.setattr("time.time", datetime.fromisoformat("2026-12-31T20:00Z").timestamp)
    assert TimeRange.of_month(month, zone) == tuple(datetime.fromisoformat(end).timestamp() for end in (since, until))


def test_a_range_is_refused_early_only_if_it_is_empty_in_every_zone():
    typed = TypedTimes("2026-11-01T12:00", "2026-11-01T11:30Z").checked()
    since, until = typed.in_zone("Europe/Berlin")
    assert until - since == 1800
    for refused in (lambda: typed.in_zone("UTC"), TypedTimes("2026-11-02", "2026-11-01").checked):
        with pytest.raises(UsageError, match="is empty"):
            refused()


@pytest.mark.parametrize("epoch", [0, -0.5, 59, 60, 951_868_799.9, NOW + 61])
def test_a_time_is_written_to_the_second_that_it_is_in(epoch):
    assert iso_time(epoch) == f"{datetime.fromtimestamp(epoch, UTC):%Y-%m-%dT%H:%M:%SZ}"
