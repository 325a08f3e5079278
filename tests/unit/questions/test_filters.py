import pytest

from archiver.config import Config
from archiver.questions.filters import task_spellings
from archiver.records.privacy import PrivacyRules
from tests.ads import bodies, record

PRIVACY = {"pseudonymise": ["@people"], "key": "k" * 32}


@pytest.mark.parametrize(
    ("user", "task"),
    [("john_doe", "john_doe_fit"), ("carol", "Carol-fit"), ("Carol", "fit carol"), ("a.b-c", "x_a.b-c_a.b-c")],
)
def test_a_task_is_found_by_its_true_name(user, task):
    (job,) = bodies(record(Owner=f'"{user}"', JobBatchName=f'"{task}"'), privacy=PRIVACY)
    assert "anon-" in job["Task"]
    assert job["Task"] in task_spellings(task, PrivacyRules(Config(privacy=PRIVACY).privacy))
