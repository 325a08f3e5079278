import io

import pytest

from archiver.classad.formats.framing import read_raw_ads
from archiver.classad.model import RawAd
from archiver.classad.values import to_old_syntax
from archiver.config import Config
from archiver.ingest.conversion import Converter
from archiver.records.jobs.workflows import ATTRIBUTES

CONVERTER = Converter(Config(), archiving=False)
NEXTFLOW_TASK = "4d/5d2be1f9fba0a32dd5306846298956"
SNAKEMAKE = "-m snakemake --snakefile /w/Snakefile --target-jobs 'align:sample=a b' --attempt 2"


def marks(**attributes):
    attributes = {"GlobalJobId": "ap#20.0#1700000000", "ClusterId": 20, "JobStatus": 4, **attributes}
    text = "".join(f"{name} = {to_old_syntax(value)}\n" for name, value in attributes.items())
    (document,) = CONVERTER.convert([RawAd(text, "test")], "test").documents
    return document.body


def common(document):
    return tuple(document.get(f"Workflow{part}") for part in ("System", "Run", "Step", "Node", "Role", "Retry"))


SYSTEMS = [
    (
        {"DAGManJobId": 7, "DAGNodeName": "fit_12", "DAGManNodeRetry": 2},
        ("DAGMan", "ap#7", "fit", "fit_12", "node", 2),
    ),
    ({"JobUniverse": 7, "Cmd": "/usr/bin/condor_dagman"}, ("DAGMan", "ap#20", "DAGMan", None, "manager", None)),
    ({"JobUniverse": 7, "Cmd": "wrap", "DAG_NodesTotal": 3}, ("DAGMan", "ap#20", "DAGMan", None, "manager", None)),
    (
        {"JobUniverse": 7, "Cmd": "make_dag.sh", "DAGManJobId": 7, "DAGNodeName": "plan"},
        ("DAGMan", "ap#7", "plan", "plan", "node", None),
    ),
    (
        {
            "DAGManJobId": 7,
            "pegasus_wf_uuid": "inner",
            "pegasus_root_wf_uuid": "top",
            "pegasus_wf_xformation": "montage::mAdd:1",
            "pegasus_wf_dag_job_id": "mAdd_ID01",
        },
        ("Pegasus", "top", "montage::mAdd:1", "mAdd_ID01", "node", None),
    ),
    (
        {"pegasus_wf_uuid": "top", "DAGNodeName": "compute_ID0000001"},
        ("Pegasus", "top", "compute", "compute_ID0000001", "node", None),
    ),
    (
        {"DAGManJobId": 7, "bps_run": "u_a_run", "bps_job_label": "isr", "bps_job_name": "isr_903"},
        ("bps", "u_a_run", "isr", "isr_903", "node", None),
    ),
    (
        {"Cmd": f"/w/{NEXTFLOW_TASK}/.command.run", "Iwd": f"/w/{NEXTFLOW_TASK}", "nextflow_process": "FASTQC"},
        ("Nextflow", "/w", "FASTQC", NEXTFLOW_TASK, "node", None),
    ),
    (
        {"Cmd": "/usr/bin/python", "Arguments": SNAKEMAKE, "Iwd": "/w", "JobBatchName": "map-reads-17"},
        ("Snakemake", "/w", "map-reads", "map-reads-17", "node", 1),
    ),
    ({"Args": SNAKEMAKE, "Iwd": "/w"}, ("Snakemake", "/w", "align", None, "node", 1)),
    (
        {"DAGManJobId": 7, "CRAB_ReqName": "231114_220000:a_crab_z", "CRAB_Id": "0-3", "CRAB_Retry": 0},
        ("CRAB3", "231114_220000:a_crab_z", "probe", "0-3", "node", 0),
    ),
    ({"CRAB_Workflow": "t", "JobUniverse": 12}, ("CRAB3", "t", "task process", None, "manager", None)),
    (
        {"WMAgent_RequestName": "req", "WMAgent_SubTaskName": "/req/Gen/Merge", "WMAgent_JobID": 0},
        ("WMAgent", "req", "Merge", "0", "node", None),
    ),
    ({"Cmd": "condor.sh", "TransferInput": "my_worker.dat"}, (None,) * 6),
    ({"Cmd": "/bin/sleep"}, (None,) * 6),
]


@pytest.mark.parametrize(("attributes", "expected"), SYSTEMS)
def test_each_system_is_recognised_from_the_listed_attributes(attributes, expected):
    assert common(marks(**attributes)) == expected
    assert set(attributes) <= set(ATTRIBUTES)


@pytest.mark.parametrize(
    ("node", "step"),
    [
        ("Job53", "Job"),
        ("stage2_003", "stage2"),
        ("tile_3_4", "tile"),
        ("VALID3", "VALID"),
        ("left+fit_07", "fit"),
        ("86+86", "run.sh"),
        ("12_3", "run.sh"),
        ("1" * 250 + "x", "1" * 250 + "x"),
    ],
)
def test_a_dag_step_is_the_node_without_its_numbering(node, step):
    assert marks(DAGManJobId=7, DAGNodeName=node, Cmd="/a/run.sh")["SubTask"] == step


def test_a_nested_dag_links_its_parent_to_its_nodes():
    inner = marks(JobUniverse=7, Cmd="condor_dagman", DAGManJobId=7, JobBatchName="top.dag+7")
    assert (inner["WorkflowRun"], inner["WorkflowSubRun"], inner["Task"]) == ("ap#7", "ap#20", "top.dag+7")


@pytest.mark.parametrize(
    ("command", "inputs", "arguments", "system", "manager", "log"),
    [
        ("worker.sh", "worker.sh,vine_worker", "-M 'my run' -d all -o w.log", "TaskVine", "my run", "/s/w.log"),
        ("condor.sh", "/s/vine_worker,", "./vine_worker -t 300 head.org 9123", "TaskVine", "head.org:9123", None),
        ("condor.sh", "vine_worker", "./vine_worker -C cat:9097 head:9123", "TaskVine", "head:9123", None),
        ("/s/work_queue_worker", "", "--manager-name=x --debug-file /l/w", "WorkQueue", "x", "/l/w"),
        ("condor.sh", "a, work_queue_worker", "./work_queue_worker --cores 4 -Nx 'open", "WorkQueue", "x", None),
    ],
)
def test_a_worker_is_described_and_its_removal_is_no_failure(command, inputs, arguments, system, manager, log):
    worker = marks(Cmd=command, TransferInput=inputs, Arguments=arguments, Iwd="/s", JobStatus=3)
    assert (worker["WorkflowSystem"], worker["WorkerManager"], worker.get("WorkerDebugLog")) == (system, manager, log)
    assert (worker["WorkflowRole"], worker["WorkerScratchDir"], worker["JobFailed"]) == ("worker", "/s", 0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("chtc-dag-nodes-8.5.0.newads", {("DAGMan", "node", "chtcjobwrapper")}),
        ("cms-crab3-history-8.3.long", {("CRAB3", "manager", "DAGMan"), ("CRAB3", "node", "analysis")}),
    ],
)
def test_real_ads(shared_ads, name, expected):
    ads = read_raw_ads(io.BytesIO((shared_ads / "jobs" / name).read_bytes()), name)
    jobs = [document.body for document in CONVERTER.convert(ads, "test").documents]
    marked = [job for job in jobs if "DAGManJobId" in job or "WorkflowSystem" in job]
    assert {(job["WorkflowSystem"], job["WorkflowRole"], job["WorkflowStep"]) for job in marked} == expected
