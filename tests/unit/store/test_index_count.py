from datetime import UTC, datetime

import pytest

from archiver.config import Config
from archiver.core.times import DAY
from archiver.records.document import DocumentKey, is_expired, period, period_end
from archiver.records.kinds import KINDS

START = int(datetime(2026, 1, 15, tzinfo=UTC).timestamp())
DAYS = range(START, START + (5 * 365 + 1) * DAY, DAY)


def most_indices(kinds):
    """The most dated indices at any time in five years of daily writing, under the default retention."""
    retention, kept, most = Config().retention, set(), 0
    for now in DAYS:
        kept |= {(name, retention.of(kind), kind) for kind in kinds if (name := period(kind, now))}
        most = max(most, len(kept))  # just after midnight, before the hourly retention
        kept -= {each for each in kept if each[1] and is_expired(*each[:2], now)}
    return most


def test_five_years_at_default_settings_need_under_150_indices():
    kinds = KINDS.keys() - {"attempts", "transfers"}
    undated_and_erasures = len(kinds) + 1
    assert most_indices(kinds) + undated_and_erasures < 150


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [
        ("jobs", "2028.02"),
        ("events", "2028.02.27"),
        ("queue", "2028.02.27"),
        ("health", "2028.02.29"),
        ("trends", "2028.12.31"),
    ],
)
def test_an_index_is_named_so_that_it_ends_after_all_that_it_holds(kind, suffix):
    tuesday = int(datetime(2028, 2, 22, 23, 59, 59, tzinfo=UTC).timestamp())
    assert DocumentKey(kind, "", tuesday).index_name("p") == f"p-{kind}-{suffix}"
    assert period(kind, period_end(suffix) - 1) == suffix != period(kind, period_end(suffix))
