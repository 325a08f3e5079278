"""Dates, sites, CMS's fields, and the values that are kept."""

import pytest

from archiver.records.fields import field_types
from archiver.records.jobs.model import Attempt, Job
from benchmarks import workload
from tests.ads import END, QDATE, ad, bodies, body, convert, job_id, record
from tests.records import has

REQUEST = "pdmvserv_task_HIG-RunIISpring16DR80-01026__v1_T_160530_083522_4482"


def test_a_restarted_crab_job_that_ran_offsite():
    found = body(
        CMS_Type='"Analysis"',
        CRAB_UserHN='"alice"',
        CRAB_Workflow='"231114_220000:alice_crab_zmm"',
        RequestCpus=4,
        RemoteWallClockTime=10800,
        CommittedTime=7200,
        RemoteUserCpu=20000,
        RemoteSysCpu=1600,
        JobCurrentStartDate=1700005400,
        ResidentSetSize_RAW=2048000,
        DiskUsage_RAW=1500000,
        MATCH_GLIDEIN_CMSSite='"T2_US_MIT"',
        DESIRED_Sites='"T2_US_MIT,T2_CH_CERN"',
        DESIRED_CMSDataLocations='"T2_CH_CERN"',
        end=1700012600,
    )
    has(found, WallClockHr=3, CoreHr=12, CommittedCoreHr=8, CpuTimeHr=6, CpuEff=75, Badput=4, CpuBadput=2, QueueHrs=1.5)
    has(found, MemoryMB=2000, DiskUsageGB=1.5, JobFailed=0, ErrorType="Success", ErrorClass="Success", Tier="T2")
    has(found, Country="US", TaskType="Analysis", Campaign="crab_alice", Workflow="alice_crab_zmm", InputData="Offsite")
    has(found, CRAB_TaskCreationDate=1699999200, OverflowType="IgnoreLocality")
    has(found, CommittedCpuEff=75, LastRunWallClockHr=2)
    assert found["DESIRED_Sites"] == ["T2_US_MIT", "T2_CH_CERN"]


def test_a_production_job_whose_application_failed():
    found = body(
        CMS_Type='"production"',
        CMS_JobType='"Production"',
        WMAgent_RequestName=f'"{REQUEST}"',
        WMAgent_SubTaskName=f'"/{REQUEST}/HIG-RunIISpring16DR80-01026_0"',
        RequestCpus=1,
        RemoteWallClockTime=3600,
        CommittedTime=3600,
        RemoteUserCpu=900,
        JobCurrentStartDate=1700000900,
        Chirp_WMCore_cmsRun_ExitCode=8021,
        MATCH_GLIDEIN_CMSSite='"T1_US_FNAL_Disk"',
    )
    has(found, CoreHr=1, CpuEff=25, Badput=0, CpuBadput=0.75, QueueHrs=0.25, AppExitCode=8021, ExitCode=0, JobFailed=1)
    has(found, ErrorType="FileRead", ErrorClass="DataAccess", Site="T1_US_FNAL", TaskType="DIGI", InputData="Onsite")
    has(found, Campaign="RunIISpring16DR80", Workflow="HIG-RunIISpring16DR80-01026", Outcome="Failure")


def test_a_crab_job_that_was_removed_before_it_started():
    found = body(
        JobStatus=3,
        CompletionDate=None,
        ExitCode=None,
        RequestCpus=1,
        CRAB_UserHN='"bob"',
        CRAB_Id='"7"',
        CRAB_Workflow='"231114_220000:bob_crab_x"',
    )
    has(found, CoreHr=0, CpuEff=None, AppExitCode=None, QueueHrs=2, ErrorClass="Removed", Type="analysis")
    has(found, Campaign="crab_bob", Workflow="bob_crab_x", Site=None, InputData=None, OverflowType=None, UserName="bob")


@pytest.mark.parametrize("completion", [None, 0, -1, QDATE + 60])
def test_a_removed_job_is_dated_when_it_left_the_queue(completion):
    found = body(JobStatus=3, CompletionDate=completion)
    assert found["@timestamp"] == "2023-11-15T00:13:20Z"
    assert "invalid" not in found


def test_a_job_with_no_dates_is_dated_by_its_id_or_not_at_all():
    undated = {"CompletionDate": None, "EnteredCurrentStatus": None, "QDate": None}
    assert body(**undated)["RecordTime"] == QDATE
    (document,) = convert(record(GlobalJobId='"ap1#1.0"', **undated)).documents
    assert "@timestamp" not in document.body
    assert document.key.index_name("condor") == "condor-jobs-undated"


CRAB = {"CRAB_UserHN": '"bob"'}


@pytest.mark.parametrize(
    ("code", "error_type", "error_class"),
    [
        (10000, "Environment", "System"),
        (50513, "Environment", "System"),
        (68999, "StageOut", "System"),
        (69000, "Publication", "System"),
        (80001, "JobWrapper", "Application"),
        (8028, "FileOpen", "DataAccess"),
        (8032, "OutOfBounds", "Application"),
        (50660, "OutOfBounds", "Application"),
        (8001, "Executable", "Application"),
        (139, "Executable", "Application"),
        (1, "Other", "Other"),
    ],
)
def test_cms_exit_codes_are_classed(code, error_type, error_class):
    has(body(**CRAB, JobExitCode=code), ErrorType=error_type, ErrorClass=error_class)


@pytest.mark.parametrize(
    ("attributes", "site"),
    [
        ({"MATCH_GLIDEIN_CMSSite": '"T2_IT_Bari_Disk"'}, "T2_IT_Bari"),
        ({"MATCH_EXP_JOB_GLIDEIN_CMSSite": '"Unknown"', "MachineAttrGLIDEIN_CMSSite0": '"T2_DE_X"'}, "T2_DE_X"),
        ({"MachineAttrGLIDEIN_ResourceName0": '"SU-ITS"', "LastRemoteHost": '"slot1@a.b.edu"'}, "SU-ITS"),
        ({"MATCH_EXP_JOBGLIDEIN_ResourceName": '"Local Job"', "LastRemoteHost": '"slot1@e9.Lab.edu"'}, "lab.edu"),
        ({"LastRemoteHost": '"slot1@node7"'}, "local"),
        ({**CRAB, "LastRemoteHost": '"slot1@a.b.edu"'}, None),
        ({}, None),
    ],
)
def test_the_site_suits_cms_osg_and_a_campus(attributes, site):
    assert body(**attributes).get("Site") == site


def test_the_site_attributes_are_configurable():
    (found,) = bodies(record(Building='"North"'), records={"site_attributes": ["BUILDING"]})
    assert found["Site"] == "North"


def test_a_site_is_not_found_inside_a_longer_name():
    found = body(**CRAB, MATCH_GLIDEIN_CMSSite='"T2_CH_CERN"', DESIRED_CMSDataLocations='"T2_CH_CERN_HLT, T1_X_Y"')
    has(found, InputData="Offsite", OverflowType="FrontendOverflow")


def test_a_plain_job_gets_no_cms_fields_and_no_invented_zeros():
    has(body(), Type="other", TaskType=None, ErrorClass=None, CoreHr=None, CpuEff=None, MemoryMB=None, QueueHrs=None)


def test_a_value_of_the_wrong_type_is_set_aside():
    found = body(RequestMemory='"2 GB"', RequestCpus="true", RemoteWallClockTime=-8382063121022416774, Owner=5)
    has(found, RequestMemory=None, RequestCpus=None, WallClockHr=None, Owner=None)
    assert found["invalid"] == {
        "RequestMemory": "2 GB",
        "RequestCpus": True,
        "RemoteWallClockTime": -8382063121022416774,
        "Owner": 5,
    }
    assert found["flags"] == ["invalid"]


def test_a_value_that_is_only_spelled_differently_is_taken():
    found = body(NumJobStarts=2.0, CRAB_Id=971, NiceUser=0, LastSuspensionTime=0, RequestMemory="1000 * 1.5005")
    assert [found[name] for name in ("NumJobStarts", "CRAB_Id", "NiceUser", "RequestMemory")] == [
        2,
        "971",
        False,
        1500.5,
    ]
    assert not {"invalid", "LastSuspensionTime"} & found.keys()


@pytest.mark.parametrize(
    "text",
    ["time()", "CurrentTime - QDate", "random(10)", "TARGET.Memory =?= undefined", 'eval("time()")', "Live + 1", "Env"],
)
def test_an_expression_that_the_ad_does_not_determine_keeps_only_its_text(text):
    found = body(X=text, Live="time()", Env='"A=b"')
    assert found["expressions"]["x"] == text
    assert "custom" not in found


def test_the_default_memory_request_is_evaluated():
    found = body(
        RequestMemory="ifthenelse(MemoryUsage =!= undefined,MemoryUsage,(ImageSize + 1023) / 1024)", ImageSize=2048
    )
    assert found["RequestMemory"] == 2


def test_a_promoted_attribute_gets_a_typed_field():
    promote = {"promote": {"Project": "keyword", "Events": "long"}}
    (found,) = bodies(record(PROJECT='"x"', Events='"many"'), records=promote)
    assert (found["Project"], found["invalid"]) == ("x", {"Events": "many"})


@pytest.mark.parametrize(
    "line",
    [
        'Environment = "A=hunter2hunter2"',
        'ENV = strcat("A=", "hunter2hunter2")',
        'Orig_Environment = "A=hunter2hunter2"',
        'Environment = "A=hunter2hunter2',
        'ClaimId = "<192.0.2.1:9618>#1#2#hunter2hunter2"',
        'TransferKey = "1#hunter2hunter2"',
        'MyApiKey = "hunter2hunter2"',
        'GITHUB_TOKEN = "hunter2hunter2"',
        'Arguments = "run --password hunter2hunter2 -v"',
        'Arguments = "run --password=hunter2hunter2 -v"',
        'TransferInput = "https://me:hunter2hunter2@example.org/f"',
        'Note = "see eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.hunter2hunter2"',
        'Inner = [ Secret = "hunter2hunter2"; Size = 1 ]',
        'Inner = [ Secret = "hunter2hunter2"; Size = 1 + 1 ]',
    ],
)
def test_secrets_are_dropped(line, logged):
    assert "hunter2" not in f"{body(line)} {logged}"


def test_what_only_resembles_a_secret_is_kept():
    found = body(MaxTokens=4096, AuthTokenSubject='"alice"', Monkey='"x"', Arguments='"--key name --tokens 5"')
    assert found["custom"] == {"num": {"maxtokens": 4096}, "str": {"monkey": "x"}}
    has(found, AuthTokenSubject="alice", Arguments="--key name --tokens 5")


def test_an_epoch_is_an_attempt_with_its_own_hours():
    banner = '*** EPOCH ClusterId=1 ProcId=0 RunInstanceId=0 Owner="alice"\n'
    run = {
        "JobStatus": 2,
        "CompletionDate": None,
        "RemoteWallClockTime": 99999,
        "RequestCpus": 2,
        "EpochWriteDate": END,
    }
    evicted = ad(**run, NumShadowStarts=1, JobCurrentStartDate=END - 1800, LastVacateTime=END, ExitCode=None)
    finished = ad(**run, NumShadowStarts=2, JobCurrentStartDate=END - 3600, TerminationPending="true")
    first, second = convert(evicted + banner + finished + banner).documents
    assert [first.key.id, second.key.kind] == [f"{job_id()}#1", "attempts"]
    has(first.body, Attempt=1, Outcome="Evicted", WallClockHr=0.5, Badput=1)
    has(second.body, Attempt=2, Outcome="Success", WallClockHr=1, Badput=0)
    assert second.body.keys() <= field_types(Attempt).keys()


def test_documents_hold_only_what_the_model_declares():
    for found in bodies(workload.history_text(200)):
        assert Job.model_validate(found, strict=True).model_dump(by_alias=True, exclude_none=True) == found
