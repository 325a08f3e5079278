"""The small inputs of tests/cases, each made after a fault that tools like this one have had."""

import csv
from pathlib import Path

import pytest

from tests.ads import bodies

CASES = Path(__file__).parents[2] / "cases"
EXPECTED = list(csv.DictReader((CASES / "expected.tsv").read_text().splitlines(), delimiter="\t"))


def documents(name, **settings):
    return bodies((CASES / name).read_bytes(), **settings)


@pytest.mark.parametrize("case", EXPECTED, ids=lambda case: f"{case['file']}-{case['field']}")
def test_a_field_has_its_right_value(case):
    found = documents(case["file"])[0].get(case["field"], "absent")
    right = case["right"]
    assert found == (pytest.approx(float(right), abs=1e-3) if right[0].isdigit() else right), case["why"]


@pytest.mark.parametrize(
    ("name", "count", "core_hours"),
    [
        ("routed-job-and-its-source.hist", 2, 8),
        ("condor-c-job-on-both-schedds.hist", 2, 1),
        ("local-universe-job.hist", 1, 0),
    ],
)
def test_only_the_job_that_held_a_slot_counts(name, count, core_hours):
    found = documents(name)
    assert len(found) == count
    assert sum(job["CoreHr"] for job in found if job["UsageClass"] == "slot") == core_hours
    assert sum(job.get("Badput", 0) for job in found) == 0


def test_a_site_may_charge_the_slot():
    (found,) = documents("slot-larger-than-request.hist", records={"charge": "slot"})
    assert (found["CoreHr"], found["CpuEff"], found["RequestedCpus"]) == (16, 90, 1)


@pytest.mark.parametrize(
    ("name", "invalid"),
    [
        ("cpu-time-wrapped-64-bit.hist", {"RemoteSysCpu": 18446744100.0}),
        ("committed-exceeds-wall.hist", {"CommittedTime": 7200}),
        (
            "activation-duration-is-a-timestamp.hist",
            {"ActivationTeardownDuration": 1790004200, "ActivationSetupDuration": -8382063121022416774},
        ),
    ],
)
def test_what_cannot_be_true_is_set_aside_and_flagged(name, invalid):
    (found,) = documents(name)
    assert (found["invalid"], found["flags"]) == (invalid, ["invalid"])
    assert found.keys().isdisjoint(invalid)
