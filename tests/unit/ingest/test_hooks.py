import pytest

from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.ingest.hooks import HookError, HookRunner
from archiver.records.document import Document, DocumentKey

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


def apply(runner, order, kind="jobs"):
    return runner.apply(Document(DocumentKey(kind, order, 0), {"order": order}))


def test_hooks_run_in_order_and_their_fields_are_filed_or_promoted(runner):
    document = apply(runner("obey", "double", Twice="long"), "{'Once': 4}")
    assert document.body == {"order": "{'Once': 4}", "Twice": 8, "custom": {"num": {"once": 4}}}


def test_a_job_can_be_dropped_and_an_attempt_is_not_shown_to_hooks(runner):
    hooks = runner("obey")
    assert (apply(hooks, "DROP"), apply(hooks, "None").key.id) == (None, "None")
    assert apply(hooks, "DROP", kind="attempts").body == {"order": "DROP"}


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
def test_a_hook_that_fails_gives_no_verdict_and_does_not_cost_the_next_job(runner, order, cause):
    hooks = runner("obey", Size="long")
    with pytest.raises(HookError, match=cause):
        apply(hooks, order)
    assert apply(hooks, "{'Size': 1}").body["Size"] == 1


def test_hooks_that_keep_crashing_are_paused(runner):
    hooks = runner("obey")
    for order, cause in [*[("os._exit(1)", "crashed")] * 3, ("{'x': 1}", "were skipped")]:
        with pytest.raises(HookError, match=cause):
            apply(hooks, order)


def test_a_hook_that_cannot_be_loaded_is_named(runner):
    with pytest.raises(UsageError, match=r"hooks\.py:missing"):
        runner("missing").check()
