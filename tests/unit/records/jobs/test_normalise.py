"""What reaches a document, and under which name."""

import pytest

from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.records.jobs import usage
from archiver.records.jobs.normalise import Normaliser
from archiver.store.templates import build_template
from tests.records import has, job


@pytest.mark.parametrize(("name", "value"), [("QueueHrs", "long"), ("QueueHrs", -1.0), ("QueueHrs", 1e30), ("Queu", 1)])
def test_a_derived_value_that_its_model_does_not_allow_is_left_out(monkeypatch, logged, name, value):
    monkeypatch.setattr(usage, "add_wait", lambda *args: args[-1].update({name: value}))
    found = job(NumJobStarts='"two"')
    assert name not in found
    assert (found["flags"], found["CoreHr"]) == (["not_derived", "invalid"], 1)
    assert name in str(logged)


@pytest.mark.parametrize(
    ("attributes", "group"),
    [
        ({"AcctGroup": '"group_a.sub"', "AccountingGroup": '"group_a.sub.alice"'}, "group_a.sub"),
        ({"AccountingGroup": '"group_a.j.doe"', "AcctGroupUser": '"j.doe"'}, "group_a"),
        ({"AccountingGroup": '"analysis.bob"'}, "analysis"),
        ({"AccountingGroup": '"group_a"'}, "group_a"),
        ({"AccountingGroup": '"bob"', "AcctGroupUser": '"bob"'}, None),
    ],
)
def test_the_group_is_without_its_user(attributes, group):
    assert job(**attributes).get("Group") == group


def test_a_site_chooses_the_attributes_for_project_and_group():
    settings = {"project_attributes": ["Grant", "ProjectName"], "group_attributes": ["Lab"]}
    has(job(settings, Grant=4711, ProjectName='"ice"', Lab='"north"', AcctGroup='"a"'), Project="4711", Group="north")


def test_a_users_attribute_stays_custom_when_a_field_has_its_name():
    found = job(Project='"mine"', Cores=99, ProjectName='"ice"', JobSuccessExitCode=0)
    has(found, Project="ice", Cores=1)
    assert found["custom"] == {"str": {"project": "mine"}, "num": {"cores": 99, "jobsuccessexitcode": 0}}


def test_a_site_keeps_a_field_that_it_promoted_before_we_derived_one():
    settings = {"promote": {"Project": "long", "Cores": "keyword", "Group": "keyword"}}
    found = job(settings, Project=7, Cores='"many"', ProjectName='"ice"', AcctGroup='"a"', RequestCpus=2)
    has(found, Project=7, Cores="many", Group=None, CoreHr=2, flags=None)
    properties = build_template("jobs", Config(records=settings))["template"]["mappings"]["properties"]
    assert (properties["Project"]["type"], properties["Cores"]["type"]) == ("long", "keyword")
    with pytest.raises(UsageError, match="CoreHr"):
        Normaliser(Config(records={"promote": {"CoreHr": "double"}}))
