import pytest
from pydantic import ValidationError

from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.times import TimeRange, parse_time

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
