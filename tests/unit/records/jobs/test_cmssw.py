"""Events, I/O and HS06 hours."""

import pytest

from tests.records import has, job

CMS = {"CMS_Type": '"production"', "RequestCpus": 4, "RemoteUserCpu": 7200}


def test_rates_are_per_core_and_per_cpu_second():
    found = job(**CMS, ChirpCMSSWEvents=28800, ChirpCMSSWReadBytes=2_500_000_000, ChirpCMSSWReadTimeMsecs=900_000)
    has(found, KEvents=28.8, EventCoreHr=4, EventRate=2, TimePerEvent=0.5, CpuEventRate=4, CpuTimePerEvent=0.25)
    has(found, InputGB=2.5, ReadTimeHrs=0.25, OutputGB=None)


def test_steps_share_their_events_and_add_up_their_bytes():
    steps = {f"ChirpCMSSW_cmsRun{step}_Events": events for step, events in enumerate((-1, 900, 200), 1)}
    steps |= {f"ChirpCMSSW_cmsRun{step}_WriteBytes": step * 10**9 for step in (1, 2, 3)}
    has(job(**CMS, **steps), KEvents=0.9, OutputGB=6)


@pytest.mark.parametrize(("cores", "hs06"), [('"8"', 11), (16, 5.5), ('"Unknown"', None), ('"nan"', None), (0, None)])
def test_hs06_hours_need_the_pilots_cores(cores, hs06):
    found = job(**CMS, MachineAttrMJF_JOB_HS06_JOB0=88, MATCH_EXP_JOB_GLIDEIN_Cpus=cores)
    has(found, BenchmarkJobHS06=hs06, HS06CoreHr=hs06 and 4 * hs06, HS06CpuTimeHr=hs06 and 2 * hs06, EventRate=None)
