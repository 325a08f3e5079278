from collections import Counter

import pytest

from archiver.config.settings import ServerSettings
from archiver.state import State
from archiver.state.field_budget import FieldBudget


@pytest.fixture
def admit(tmp_path):
    budget = FieldBudget(State(tmp_path).database, ServerSettings(custom_fields=6, custom_fields_per_user=2))

    def admit(month="2026.01", mapped="", **usage):
        """Each letter is one job's use of a field."""
        by_owner = {owner: Counter(letters) for owner, letters in usage.items()}
        return "".join(sorted(budget.allocate_fields(f"condor-jobs-{month}", by_owner, lambda: mapped)))

    return admit


def test_a_users_share_goes_to_the_fields_that_most_jobs_have(admit):
    assert admit(ann="abccdd") == "ab"
    assert admit(ann="cde") == "e"


def test_a_field_that_a_second_user_has_leaves_the_share(admit):
    assert admit(ann="abc") == "c"
    assert admit(bob="a") == ""
    assert admit(ann="cd") == "d"


def test_the_whole_budget_counts_the_fields_that_the_index_has_already(admit):
    assert admit(mapped="vwxyz", ann="abz", bob="cb") == "ac"


def test_carried_fields_take_half_the_room_at_most(admit):
    many = "a" * 40 + "b" * 30 + "c" * 20 + "d" * 10
    assert admit(ann=many, bob="abcd") == ""
    assert admit("2026.02", eve="uv", fay="wx") == "x"
    assert admit("2026.02", ann="abcd") == "d"


def test_the_server_is_not_asked_again_about_a_field_that_got_no_room(tmp_path):
    budget, asked = FieldBudget(State(tmp_path).database, ServerSettings(custom_fields_per_user=1)), []
    for letters in ("aab", "ab", "ac"):
        budget.allocate_fields(
            "condor-jobs-2026.01", {"ann": Counter(letters)}, lambda at=letters: asked.append(at) or ()
        )
    assert asked == ["aab", "ac"]
