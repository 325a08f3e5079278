from itertools import pairwise

import pytest

from archiver.records.fields import SCHEMA_VERSION
from archiver.records.precedence import (
    INTACT_RANK_BONUS,
    highest_with_same_end,
    make_version,
    precedence,
    rank_of,
    schema_of,
    time_of_version,
    version_of,
    version_to_replace,
)

END, LAST_DATE = 1_700_000_000, 4_102_444_799


def test_versions_rise_with_schema_end_update_and_rank():
    updates = [END + seconds for seconds in (-(10**9), -9000, -1, 1, 2, 8192, 9000, 10**6, 10**9)]
    rising = [
        (1, END, None, 2),
        (1, LAST_DATE, None, 10**6),
        *((2, END, update, rank) for update in updates for rank in (0, 300, 10_002, INTACT_RANK_BONUS + 3)),
        (2, END + 1, updates[0], 0),
        (3, 0, None, 0),
    ]
    assert all(make_version(*lower) < make_version(*higher) for lower, higher in pairwise(rising))


@pytest.mark.parametrize("schema", [2, SCHEMA_VERSION])
def test_an_epoch_record_beats_any_other_and_its_version_can_be_read_back(schema):
    epoch = version_of(END, 300, {"schema_version": schema}, from_epoch=True)
    best_other = make_version(SCHEMA_VERSION, LAST_DATE, 10**18, INTACT_RANK_BONUS + 10_002)
    assert best_other < epoch < 2**63
    assert precedence(best_other) < precedence(epoch)
    assert (schema_of(epoch), time_of_version(epoch), rank_of(epoch)) == (schema, END, 300)
    assert version_to_replace(make_version(2, END, None, 300), epoch) == epoch  # as in the migration


@pytest.mark.parametrize("schema", [1, 2, 3])
@pytest.mark.parametrize("end", [0, END, LAST_DATE])
def test_the_end_can_be_read_back(schema, end):
    highest = highest_with_same_end(make_version(schema, end, end + 5, 300))
    assert (time_of_version(highest), time_of_version(highest + 1)) == (end, end + 1)


def test_schema_1_keeps_its_released_layout_and_its_later_end_takes_precedence():
    later = make_version(1, END + 1, END + 9, 300)
    assert later == (END + 1) * 65536 + 300
    assert precedence(later) > precedence(make_version(2, END, None, 300))


def test_a_newer_schema_outranks_neither_an_intact_record_nor_a_later_update():
    plain = make_version(3, END, END, 300)
    assert precedence(make_version(2, END, END, 400)) < precedence(plain)
    assert precedence(make_version(2, END, END, INTACT_RANK_BONUS + 200)) > precedence(plain)
    assert precedence(make_version(2, END, END + 1, 200)) > precedence(plain)


def test_a_document_that_is_derived_again_keeps_its_standing():
    intact, derived = INTACT_RANK_BONUS + 300, make_version(3, END, None, 290)
    assert version_to_replace(make_version(2, END, None, intact), derived) == make_version(3, END, None, intact)
    assert version_to_replace(make_version(1, END, None, 400), derived) == derived
