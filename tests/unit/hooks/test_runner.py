import pytest

from archiver.config import Config
from archiver.errors import UsageError
from archiver.hooks.runner import HookRunner
from archiver.records.document import Document, Place

HOOKS = """
import os
from archiver.hooks import DROP

def obey(job):
    return eval(job["order"])

def double(job):
    return {"Twice": 2 * job["Once"]}
"""


@pytest.fixture
def runner(tmp_path):
    (file := tmp_path / "hooks.py").write_text(HOOKS)

    def make(*names, **promote):
        hooks = {"functions": [f"{file}:{name}" for name in names], "timeout": 30}
        config = Config.model_validate({"hooks": hooks, "records": {"promote": promote}})
        return HookRunner(config.hooks, config.records)

    return make


def apply(runner, *orders, kind="jobs"):
    return runner.apply([Document(Place(kind, order, 0), {"order": order}, rank=5) for order in orders])


def test_hooks_run_in_order_and_their_fields_are_filed_or_promoted(runner):
    (document,) = apply(runner("obey", "double", Twice="long"), "{'Once': 4}")
    assert document.body == {"order": "{'Once': 4}", "Twice": 8, "custom": {"num": {"once": 4}}}


def test_a_job_can_be_dropped_and_an_attempt_is_not_shown_to_hooks(runner):
    hooks = runner("obey")
    assert [document.place.id for document in apply(hooks, "DROP", "None")] == ["None"]
    assert len(apply(hooks, "DROP", kind="attempts")) == 1


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("5", "not a mapping"),
        ("{'x': float('nan')}", "not text, a finite number"),
        ("{'Size': 'big'}", "promoted as long"),
        ("os._exit(1)", "crashed its process"),
    ],
)
def test_a_hook_that_fails_costs_neither_its_job_nor_the_next(runner, order, cause):
    failed, following = apply(runner("obey", Size="long"), order, "{'Size': 1}")
    assert (failed.body["flags"], cause in failed.body["hook_error"], failed.rank) == (["hook_failed"], True, 4)
    assert following.body["Size"] == 1


def test_hooks_that_keep_crashing_are_paused(runner):
    *_, last = apply(runner("obey"), *["os._exit(1)"] * 3, "{'x': 1}")
    assert "were skipped" in last.body["hook_error"]


def test_a_hook_that_cannot_be_loaded_is_named(runner):
    with pytest.raises(UsageError, match=r"hooks\.py:missing"):
        runner("missing").check()
