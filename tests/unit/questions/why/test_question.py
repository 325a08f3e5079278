import pytest

from archiver.config import Config
from archiver.ingest.sampling.jobs import JobGroup
from archiver.ingest.sampling.queue import summarise
from archiver.ingest.sampling.slots import Pilot, SlotSize, slot_rows
from archiver.questions.passes import stale_from
from archiver.questions.why.pool_state import PoolSnapshot
from archiver.questions.why.question import explain
from archiver.questions.why.reasons import Example
from archiver.records.live import Clause, Found, Match, QueuedJob
from archiver.records.snapshots.model import Factory, Negotiator, Queue, Schedd, Slots, SnapshotPass
from archiver.records.snapshots.rows import key_of
from archiver.store.searches import read_as

NOW = 1_700_000_000


def site(name="A", claimed=100, retiring=0, free=None):
    cores = {"Cores": 100, "ClaimedCores": claimed, "IdleCores": 100 - claimed - retiring, "RetiringCores": retiring}
    return [
        ("site", {"Site": name, "Pilots": 10, **cores}),
        ("size", {"Site": name, "Cpus": 10, "Memory": 20000, "GPUs": 0, "WallTimeMins": 2880}),
        *([("free", {"Site": name, "GPUs": 0, **free})] if free else []),
    ]


def idle(*sites, jobs=50, **request):
    work = {"ScheddName": "ap", "UserName": "ann", "Pool": "cm", "Idle": jobs, "IdleCores": jobs}
    where = {"Site": list(sites), "DESIRED_Sites": list(sites)} if sites else {"Site": ["(any)"]}
    return [("group", work), ("request", work | where | {"RequestCpus": 1, "RequestMemory": 2000} | request)]


MODELS = dict.fromkeys(("group", "request", "hold", "dagman"), Queue) | {"schedd": Schedd, "entry": Factory}
MODELS |= dict.fromkeys(("site", "type", "size", "free", "room"), Slots)
MODELS |= dict.fromkeys(("negotiator", "submitter", "quota"), Negotiator)


def sampled(answered=True, missing=()):
    return SnapshotPass(NOW, 180, answered, frozenset(missing))


def state_of(rows, **options):
    state = PoolSnapshot(NOW, passes={"queue": sampled(), "slots": sampled()}, **options)
    for level, row in rows:
        if level in MODELS:
            state.add(read_as(MODELS[level], row | {"Level": level.replace("quota", "group")}))
    return state


def reasons(state):
    return [(reason.reason, reason.jobs) for reason in explain(state, NOW).reasons]


ROOMY = site(claimed=50, free={"Cpus": 4, "Memory": 8000, "WallTimeMins": 600})
NEARLY_FULL = site(claimed=98, free={"Cpus": 1, "Memory": 2000})
LIMITED = ("schedd", {"ScheddName": "ap", "TotalRunningJobs": 200, "MaxJobsRunning": 200})


def entry(**fields):
    return "entry", {"Site": "B", "FactoryName": "f", "EntryName": "e", "EntryStatus": "ok", **fields}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([*ROOMY, *idle("B", "C")], [("no_pilots", 50)]),
        (idle(), [("no_pilots", 50)]),
        ([*ROOMY, *idle("A", "B")], [("unexplained", 50)]),
        ([*ROOMY, *idle(RequestMemory=30000)], [("too_large", 50)]),
        ([*ROOMY, *idle(RequestGPUs=1)], [("too_large", 50)]),
        ([*ROOMY, *idle(RequestCpus=8)], [("no_free_slot", 50)]),
        ([*ROOMY, *idle(MaxWallTimeMins=1200)], [("no_free_slot", 50)]),
        ([*ROOMY, *idle(jobs=20, RequestCpus=2), *idle()], [("too_few_free_cores", 40), ("unexplained", 30)]),
        ([*site(), *idle("A", "B")], [("sites_full", 50)]),
        ([*NEARLY_FULL, *idle()], [("sites_full", 50)]),
        ([*NEARLY_FULL, *idle(jobs=1)], [("unexplained", 1)]),
        ([*site(claimed=20, retiring=80), *idle()], [("pilots_retiring", 50)]),
        ([*ROOMY, *idle(), LIMITED], [("schedd_limit", 50)]),
        ([*site(), *idle(), LIMITED], [("sites_full", 50), ("schedd_limit", None)]),
        ([*ROOMY, *idle(jobs=3), *idle(jobs=2, RequestGPUs=1), LIMITED], [("schedd_limit", 3), ("too_large", 2)]),
        ([*ROOMY, *idle(ScheddName="other"), LIMITED], [("unexplained", 50)]),
        ([*ROOMY, *idle("(other)")], [("unexplained", 50)]),
        ([("group", {"Idle": 2})], [("unexplained", 2)]),
        ([*idle("B"), entry(HeldPilots=9)], [("no_pilots", 50), ("factory_held", None)]),
        ([*idle("B"), entry(EntryStatus="downtime")], [("no_pilots", 50), ("factory_downtime", None)]),
        ([*idle("B"), entry(IdlePilots=9)], [("no_pilots", 50), ("factory_idle", None)]),
        ([*idle("C"), entry(HeldPilots=9)], [("no_pilots", 50)]),
        (
            [*idle(), ("negotiator", {"Pool": "cm", "LastNegotiationCycleDuration0": 900})],
            [("no_pilots", 50), ("slow_negotiator", None)],
        ),
        (
            [*idle(), ("schedd", {"ScheddName": "ap", "RecentDaemonCoreDutyCycle": 0.99})],
            [("no_pilots", 50), ("schedd_busy", None)],
        ),
        (
            [
                ("dagman", {"ScheddName": "ap", "DagmansIdle": 3}),
                ("schedd", {"ScheddName": "ap", "TotalSchedulerJobsRunning": 200, "MaxDagmansRunning": 200}),
            ],
            [("dagman_limit", 3)],
        ),
        ([("dagman", {"DagmansRunning": 1, "DAG_NodesReady": 4, "DAG_NodesUnready": 3})], [("dag_nodes", None)]),
        ([("hold", {"Held": 2, "HoldReasonCode": 34}), ("hold", {"DagmansHeld": 1})], [("held", 2), ("held", 1)]),
        ([("group", {"Running": 5})], []),
    ],
)
def test_reasons(rows, expected):
    assert reasons(state_of(rows)) == expected


def test_a_job_is_the_example_of_only_one_reason():
    found = explain(state_of([*ROOMY, *idle(jobs=60, JobId="1.0")]), NOW).reasons
    assert [(each.reason, each.jobs, each.example) for each in found] == [
        ("unexplained", 50, Example("ap#1.0", None)),
        ("too_few_free_cores", 10, None),
    ]


def test_a_request_that_is_too_large_names_what_is_lacking():
    (reason,) = explain(state_of([*ROOMY, *idle(RequestMemory=30000)]), NOW).reasons
    assert (reason.figures["lacking"], reason.figures["closest_slot"]["memory_mb"]) == (["memory_mb"], 20000)


def test_a_full_site_names_who_fills_it_though_nothing_waits():
    state = state_of([*site(), ("submitter", {"UserName": "bob", "Priority": 500})], site="A", has_owner_filter=False)
    state.running = [Queue(Site="A", UserName=user, RunningCores=cores) for user, cores in [("bob", 90), ("ann", 10)]]
    (reason,) = explain(state, NOW).reasons
    assert "A is full: 100 of 100 cores" in reason.text
    assert "bob 90 (priority 500), ann 10" in reason.text


@pytest.mark.parametrize("slots", [None, sampled(missing=["cm"])])
def test_missing_slots_are_not_taken_for_no_pilots(slots):
    state = state_of(idle("B"))
    state.passes = {"queue": state.passes["queue"]} | ({"slots": slots} if slots else {})
    assert reasons(state) == [("unexplained", 50)]
    assert "slots" in explain(state, NOW).caveats[0]


def test_an_old_snapshot_is_called_stale():
    state = state_of([], stale_from=stale_from(NOW, 180, Config()))  # three intervals, and the timeout of 60 s
    assert [explain(state, NOW + age).snapshot.stale for age in (599, 600)] == [False, True]


def test_an_unknown_site_matches_nothing_though_jobs_may_run_anywhere():
    assert explain(state_of([*ROOMY, *idle()], site="Z", has_owner_filter=False), NOW).queue is None


def test_rows_may_lack_any_field():
    rows = [*NEARLY_FULL, *idle("A", RequestCpus=2), *idle(RequestGPUs=1), LIMITED, entry(Site="A", HeldPilots=1)]
    for missing in {name for _, row in rows for name in row}:
        sparse = [(level, {name: value for name, value in row.items() if name != missing}) for level, row in rows]
        assert explain(state_of(sparse), NOW).reasons


def state_from(slots, jobs):
    """The rows that the snapshot code makes of pilots by pool, and of idle jobs by cores and memory."""
    work = key_of(ScheddName="ap", UserName="ann")
    profiles = {
        JobGroup("Idle", work, cores=cores, request=key_of(RequestCpus=cores, RequestMemory=memory)): count
        for (cores, memory), count in jobs.items()
    }
    pilots = {(pools, Pilot("A", SlotSize(*size), SlotSize(*size))): count for (pools, size), count in slots.items()}
    rows = [*slot_rows(pilots), *summarise(profiles, "ap", "cm", {}).queue]
    return state_of((row.level, row.fields()) for row in rows)


def test_one_large_slot_among_many_small_ones_takes_one_large_job():
    slots = {(("cm",), (8, 16000)): 1, (("cm",), (1, 2000)): 1000}
    state = state_from(slots, {(8, 2000): 100, (1, 2000): 900})
    assert reasons(state) == [("unexplained", 901), ("too_few_free_cores", 99)]
    assert "Only 8 of them are in slots that are large enough" in explain(state, NOW).reasons[1].text


def test_another_pools_slots_count_only_if_the_schedd_is_in_that_pool_too():
    slots, jobs = {(("other",), (8, 16000)): 5, (("cm",), (1, 2000)): 5}, {(8, 2000): 3}
    assert reasons(state_from(slots, jobs)) == [("too_large", 3)]
    assert reasons(state_from({(("other", "cm"), (8, 16000)): 5}, jobs)) == [("unexplained", 3)]
    flocking = state_from(slots, jobs)
    flocking.schedds = [Schedd(ScheddName="ap", Pools=["cm", "other"])]
    assert reasons(flocking) == [("unexplained", 3)]


def test_merged_rows_are_too_large_like_the_rest_and_all_make_one_reason():
    state = state_from({(("cm",), (8, 16000)): 500}, {(1, 20000 + number): 1 for number in range(2100)})
    assert sum(row.RequestMemory is None for row in state.requests) == 1
    assert reasons(state) == [("too_large", 2100)]


def test_a_merged_row_is_not_said_to_fit():
    rows = idle(LeastRequestMemory=100)
    del rows[1][1]["RequestMemory"]
    assert "they lack these jobs' requests" in explain(state_of([*ROOMY, *rows]), NOW).reasons[0].text


def test_many_reasons_of_a_kind_are_added_up():
    found = reasons(state_of(row for number in range(300) for row in idle(f"S{number}", jobs=1)))
    assert found == [("no_pilots", 296), *[("no_pilots", 1)] * 4]


def quota(group, used, policy="no"):
    return "quota", {"Pool": "cm", "Group": group, "SubtreeQuota": 10, "WeightedResourcesUsed": used} | {
        "SurplusPolicy": policy
    }


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (idle(LastRejMatchReason="concurrency limit db reached", LastRejMatchTime=NOW - 60), "concurrency_limit"),
        (idle(LastRejMatchReason="concurrency limit db reached", LastRejMatchTime=NOW - 7200), "unexplained"),
        (idle(LastRejMatchReason="submitter limit exceeded", LastRejMatchTime=NOW), "low_priority"),
        ([*idle(AccountingGroup="Physics.hep"), quota("physics", 4), quota("physics.hep", 6)], "group_quota"),
        ([*idle(AccountingGroup="physics2"), quota("physics", 10)], "unexplained"),
        ([*idle(AccountingGroup="physics"), quota("physics", 9)], "unexplained"),
        ([*idle(AccountingGroup="physics"), quota("physics", 10, "byquota")], "unexplained"),
    ],
)
def test_the_negotiators_reasons(rows, expected):
    assert reasons(state_of([*ROOMY, *rows])) == [(expected, 50)]


@pytest.mark.parametrize(("where", "expected"), [("A", ["sites_full", "low_priority"]), ("B", ["sites_full"])])
def test_a_better_priority_counts_only_where_its_user_runs(where, expected):
    users = [("submitter", {"Pool": "cm", "UserName": user, "Priority": n}) for user, n in [("ann", 900), ("bob", 500)]]
    state = state_of([*site(), *idle("A"), *users], running=[Queue(Site=where, UserName="bob", RunningCores=100)])
    assert reasons(state) == list(zip(expected, [50, None], strict=False))


@pytest.mark.parametrize(
    ("closing", "listed_in", "expected"),
    [
        (sampled(), "other", "no_negotiator"),
        (sampled(), "cm", "unexplained"),
        (sampled(missing=["cm"]), "other", "unexplained"),
    ],
)
def test_a_pool_lacks_a_negotiator_only_if_its_collector_said_so(closing, listed_in, expected):
    state = state_of([*ROOMY, *idle(), ("negotiator", {"Pool": listed_in})])
    state.passes["negotiators"] = closing
    assert reasons(state) == [(expected, 50)]


def compared(job_id, clause):
    match = Match(1, False, 0, 0, 0, [Clause(clause, 0)], Clause(clause, 0))
    return QueuedJob({}, {"ScheddName": "ap", "JobId": job_id, "AutoClusterId": 99}, match)


def test_one_jobs_comparison_holds_for_all_tasks_of_its_autocluster():
    rows = [*idle(jobs=3, Task="a", JobId="1.0", AutoClusterId=4), *idle(jobs=4, JobId="2.0", AutoClusterId=4)]
    state = state_of([*ROOMY, *rows, *idle(jobs=1, JobId="3.0", AutoClusterId=5)])
    found = explain(state, NOW, live=Found([compared("2.0", "A")])).reasons
    assert [(each.reason, each.jobs, each.example) for each in found] == [
        ("requirements", 7, Example("ap#1.0", "a")),
        ("unexplained", 1, Example("ap#3.0", None)),
    ]


def test_every_clause_that_was_found_is_named():
    clauses = {f"{number}.0": f"Has{number}" for number in range(8)}
    rows = (row for number, job_id in enumerate(clauses) for row in idle(JobId=job_id, AutoClusterId=number))
    answer = explain(state_of([*ROOMY, *rows]), NOW, live=Found([compared(*each) for each in clauses.items()]))
    assert [each.figures["clause"] for each in answer.reasons] == list(clauses.values())
