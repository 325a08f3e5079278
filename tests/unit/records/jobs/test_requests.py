"""The cores and GPUs that a job is charged for."""

import pytest

from archiver.classad.model import RawAd
from archiver.classad.reading import parse
from archiver.config import Config
from archiver.records.jobs.normalise import Normaliser
from archiver.records.jobs.usage import ALLOCATION_ATTRIBUTES, allocation
from tests.ads import ad

WHOLE_NODE = {
    "RequestCpus": "ifThenElse(WantWholeNode =?= true, !isUndefined(TotalCpus) ? TotalCpus : JobCpus, OriginalCpus)",
    "JobCpus": "JobStatus == 2 ? int(MATCH_EXP_JOB_GLIDEIN_Cpus) : OriginalCpus",
    "OriginalCpus": 2,
}
RESIZABLE = {"RequestCpus": "Resize ? (JobStatus =?= 1 ? Cpus : OriginalCpus) : OriginalCpus", "OriginalCpus": 4}


def allocated(attributes, charge="request"):
    parsed = parse(RawAd(ad(**attributes), "sample"))
    Normaliser(Config()).attributes(parsed)
    return allocation(parsed, charge)[:2]


@pytest.mark.parametrize(
    ("attributes", "by_request", "by_slot"),
    [
        ({}, (1, 0), (1, 0)),
        ({"RequestCpus": 2, "CpusProvisioned": 8, "GPUsProvisioned": 1}, (2, 0), (8, 1)),
        ({"RequestCpus": "Threads * 2", "Threads": 3, "CpusProvisioned": 8}, (6, 0), (8, 0)),
        ({"RequestCpus": "TARGET.Cpus", "MachineAttrCpus0": 48}, (48, 0), (48, 0)),
        ({"RequestGPUs": "TARGET.TotalGPUs", "GPUsProvisioned": 4}, (1, 4), (1, 4)),
        ({**WHOLE_NODE, "WantWholeNode": "true", "CpusProvisioned": 96}, (96, 0), (96, 0)),
        ({**WHOLE_NODE, "WantWholeNode": "true", "JobStatus": 1}, (2, 0), (2, 0)),
        ({**WHOLE_NODE, "CpusProvisioned": 8}, (2, 0), (8, 0)),
        ({**RESIZABLE, "Resize": "true", "CpusProvisioned": 7}, (7, 0), (7, 0)),
        ({**RESIZABLE, "Resize": "false", "CpusProvisioned": 7}, (4, 0), (7, 0)),
        ({"JobUniverse": 11, "MaxHosts": 3, "RequestCpus": 4, "RequestGPUs": 2}, (12, 6), (12, 6)),
        ({"JobUniverse": 5, "MaxHosts": 3, "RequestCpus": 4}, (4, 0), (4, 0)),
        ({"RequestCpus": 10**15, "CpusProvisioned": 2}, (2, 0), (2, 0)),
    ],
)
def test_a_job_is_charged_its_request_or_else_its_slot(attributes, by_request, by_slot):
    assert (allocated(attributes), allocated(attributes, "slot")) == (by_request, by_slot)


def test_the_listed_attributes_are_enough():
    job = {"JobUniverse": 11, "MinHosts": 2, "RequestCpus": "TARGET.Cpus", "MachineAttrCpus0": 8, "RequestGPUs": 1}
    assert allocated({name: job.get(name) for name in ALLOCATION_ATTRIBUTES}) == (16, 2)
