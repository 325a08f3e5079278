"""Late materialisation against `condor_q -factory`, and cores in use against `condor_userprio`, on a real pool."""

import re

import pytest

from tests.integration.ingest.test_snapshots import Archive
from tests.lab import run_cli, wait_until

SLEEP = "executable = /bin/sleep\narguments = 900\ntransfer_executable = false\n"
DOUBLING = "+A0 = 1\n" + "".join(f"+A{n + 1} = A{n} + A{n}\n" for n in range(40))
# Each cluster's submit lines, and its expected limit, value of the limit, and jobs to come.
CLUSTERS = {
    "two": ("max_materialize = 2\nqueue 500", "max_materialize", 2, 498),
    "items": ("max_idle = 3\n+X = $(Item)\nqueue 10 Item in (1, 2, 3, 4)", "max_idle", 3, 37),
    "held": ("max_materialize = 2\nqueue 30", "hold", None, 28),
    "none": ("max_idle = 0\nqueue 20", "max_idle", 0, 20),
    "unknown": ("max_idle = 0\n+X = $(Item)\nqueue Item in (1, 2, 3)", "max_idle", 0, 0),
    "broken": ("max_materialize = 5\n+X = $(Item)\nqueue Item in (1, 2+, 3)", "hold", None, 0),
    "capped": ("max_materialize = 900\nqueue 150", "MAX_MATERIALIZED_JOBS_PER_CLUSTER", 120, 30),
    "hostile": (f"max_idle = 0\n{DOUBLING}+DESIRED_Sites = A40\nqueue 7", "max_idle", 0, 7),
    "complete": ("max_materialize = 5\nqueue 3",),
    "plain": ("queue 2",),
}
TO_COME = 498 + 37 + 28 + 20 + 30 + 7
SETTINGS = ["MAX_MATERIALIZED_JOBS_PER_CLUSTER = 120", "GROUP_NAMES = a, b\nGROUP_QUOTA_a = 4\nGROUP_QUOTA_b = 4"]


@pytest.fixture(scope="module")
def live_pool(make_module_pool):
    pool = make_module_pool(1, config=SETTINGS)
    pool.submit(pool.schedds[0], f"{SLEEP}accounting_group = a\naccounting_group_user = ann\nrequest_cpus = 2")
    wait_until(lambda: pool.schedds[0].queue("JobStatus == 2", "ProcId"), 60, "a job to run")
    return pool


@pytest.fixture(scope="module")
def late(live_pool, server, make_prefix, tmp_path_factory):
    [schedd] = live_pool.schedds
    ids = {
        name: live_pool.submit(schedd, f"{SLEEP}requirements = false\nbatch_name = {name}\n{text}")
        for name, (text, *_) in CLUSTERS.items()
    }
    wait_until(
        lambda: len(schedd.queue("JobStatus == 1", "ClusterId", "ProcId")) == 2 + 3 + 2 + 120 + 3 + 2,
        60,
        "the first jobs",
    )
    schedd.run("condor_hold", str(ids["held"]), "-reason", "wait for the data")
    schedd.run("condor_rm", f"{ids['held']}.0", f"{ids['held']}.1")
    wait_until(lambda: not schedd.queue(f"ClusterId == {ids['held']}", "ProcId"), 60, "the held jobs to leave")
    archive = Archive(live_pool, server, make_prefix(), tmp_path_factory.mktemp("late"))
    archive.ids, archive.log = ids, archive.run().stderr
    server.refresh(f"{archive.prefix}-*")
    return archive


def ask(archive, *arguments):
    where = ["--url", archive.server.url, "--index-prefix", archive.prefix, "--pool", archive.address]
    result = run_cli(*arguments, *where)
    assert result.status == 0, result.stderr
    return result


def text_of(result):
    return " ".join(result.stdout.split())


def test_a_snapshot_counts_the_jobs_to_come_and_names_their_limits(late):
    rows = late.now("queue", "unmaterialized", "Task", "LimitedBy", "LimitValue", "Unmaterialized")
    assert set(rows) == {(name, *limit) for name, (_, *limit) in CLUSTERS.items() if limit}
    assert late.now("queue", "total", "Idle", "Unmaterialized") == [(130, TO_COME)]
    assert sum(jobs for (jobs,) in late.now("queue", "group", "Unmaterialized")) == TO_COME
    unknown = late.now("queue", "unmaterialized", "Task", "ClustersOfUnknownSize")
    assert {task for task, clusters in unknown if clusters} == {"unknown", "broken"}
    assert f"can stall a schedd: {late.ids['hostile']}. " in late.log
    printed = late.pool.schedds[0].run(
        "condor_q", "-factory", "-af", "JobBatchName", "TotalSubmitProcs - JobMaterializeNextProcId"
    )
    known = {name: int(jobs) for name, jobs in map(str.split, printed.splitlines()) if jobs not in ("undefined", "0")}
    assert known.keys() == {"two", "items", "held", "capped"}
    assert known.items() <= {task: jobs for task, _, _, jobs in rows}.items()


def test_why_and_job_show_them_for_a_user_and_a_task(late):
    [(user,)] = set(late.now("queue", "unmaterialized", "UserName"))
    answer = ask(late, "why", "--user", user, "--json").json()
    assert answer["queue"]["unmaterialized"] == TO_COME
    assert sum(each["jobs"] or 0 for each in answer["reasons"] if each["reason"] == "not_made_yet") == TO_COME
    held = text_of(ask(late, "why", "--task", "held"))
    assert "0 idle, 0 held, 28 not made yet" in held
    assert re.search(rf"condor_release -name \S+ {late.ids['held']}\b", held)
    assert "wait for the data" in held
    assert "yet to make 498 jobs" in text_of(ask(late, "job", "--task", "two"))


@pytest.mark.parametrize(
    ("command", "name", "proc", "words"),
    [
        ("job", "two", "", "Still in the queue: 2 idle .* Not made yet: 498 jobs .* max_materialize = 2"),
        ("why", "two", ".300", r"\.300 is not in the queue yet, and it comes after 298 others"),
        ("job", "two", ".500", "No job in the pool's queues matches"),
        ("job", "capped", "", "120 idle .* MAX_MATERIALIZED_JOBS_PER_CLUSTER = 120"),
        ("why", "broken", "", "an unknown number of jobs .*Parse error"),
    ],
)
def test_a_cluster_and_a_job_that_is_not_made_yet_are_found(late, command, name, proc, words):
    assert re.search(words, text_of(ask(late, command, f"{late.ids[name]}{proc}")))


def test_cores_in_use_are_the_negotiators_although_the_collector_keeps_old_ads(live_pool, server, prefix, tmp_path):
    def in_use(*source):
        printed = live_pool.run(*source, "-af", "Name", "WeightedResourcesUsed")
        return {name: float(cores) for name, cores in map(str.split, printed.splitlines())}

    def in_collector():
        return in_use("condor_status", "-any", "-constraint", 'MyType == "Accounting"')

    ann = "a.ann@localhost"
    wait_until(lambda: in_collector().get(ann) == in_collector().get("a") == 2, 60, "the job's use", 0.5)
    # Whether a user's last ad has cores in it depends on the moment at which the last job ends, so advertise such ads.
    old = 'MyType = "Accounting"\nName = "{}"\nIsAccountingGroup = {}\nAccountingGroup = "b"\nLastUpdate = 1000\n{}'
    negotiator = live_pool.run("condor_status", "-negotiator", "-af", "Name").strip()
    use = f'NegotiatorName = "{negotiator}"\nResourcesUsed = 1\nWeightedResourcesUsed = 3.0\nSubmitterShare = 1.0'
    for ad in (old.format("b.cy@localhost", "false", use), old.format("b.deleted", "true", use)):
        live_pool.advertise(ad, "UPDATE_ACCOUNTING_AD")
    wait_until(lambda: in_collector().get("b.deleted") == 3, 60, "the old ads")
    archive = Archive(live_pool, server, prefix, tmp_path)
    archive.run()
    users = dict(archive.now("negotiators", "submitter", "AccountingGroup", "WeightedResourcesUsed"))
    groups = dict(archive.now("negotiators", "group", "Group", "WeightedResourcesUsed"))
    truth = in_use("condor_userprio", "-negotiator", "-allusers")
    assert (users["a"], users["b"]) == (truth[ann], 0) == (2, 0)
    assert groups == {name: truth[name] for name in ("<none>", "a", "b")}
