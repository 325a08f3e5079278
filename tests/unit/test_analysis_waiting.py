from collections import Counter

import pytest

from archiver.analysis.pool_state import PoolState
from archiver.analysis.waiting import explain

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


def state_of(rows, **options):
    passes = {kind: {"Interval": 180, "SourcesAnswered": 1} for kind in ("queue", "slots")}
    state = PoolState(NOW, passes=passes, **options)
    for level, row in rows:
        state.rows[level].append(row)
    return state


def reasons(state):
    return [(reason["reason"], reason["jobs"]) for reason in explain(state, NOW)["reasons"]]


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
            [("no_pilots", 50), ("schedd_busy", 50)],
        ),
        (
            [
                ("dagman", {"ScheddName": "ap", "DagmansIdle": 3}),
                ("schedd", {"ScheddName": "ap", "TotalSchedulerJobsRunning": 200, "MaxDagmansRunning": 200}),
            ],
            [("dagman_limit", 3)],
        ),
        ([("dagman", {"DagmansRunning": 1, "DAG_NodesReady": 4, "DAG_NodesUnready": 3})], [("dag_nodes", 7)]),
        ([("hold", {"Held": 2, "HoldReasonCode": 34}), ("hold", {"DagmansHeld": 1})], [("held", 2), ("held", 1)]),
        ([("group", {"Running": 5})], []),
    ],
)
def test_reasons(rows, expected):
    assert reasons(state_of(rows)) == expected


def test_a_request_that_is_too_large_names_what_is_lacking():
    (reason,) = explain(state_of([*ROOMY, *idle(RequestMemory=30000)]), NOW)["reasons"]
    assert (reason["figures"]["lacking"], reason["figures"]["closest_slot"]["memory_mb"]) == (["memory_mb"], 20000)


def test_a_full_site_names_who_fills_it_though_nothing_waits():
    state = state_of([*site(), ("submitter", {"UserName": "bob", "Priority": 500})], site="A", is_someones=False)
    state.others["A"] = Counter(bob=90, ann=10)
    (reason,) = explain(state, NOW)["reasons"]
    assert "A is full: 100 of 100 cores" in reason["text"]
    assert "bob 90 (priority 500), ann 10" in reason["text"]


@pytest.mark.parametrize("slots", [None, {"SourcesAnswered": 1, "Missing": ["cm"]}])
def test_missing_slots_are_not_taken_for_no_pilots(slots):
    state = state_of(idle("B"))
    state.passes = {"queue": state.passes["queue"]} | ({"slots": slots} if slots else {})
    assert reasons(state) == [("unexplained", 50)]
    assert "slots" in explain(state, NOW)["caveats"][0]


def test_an_old_snapshot_is_called_stale():
    assert [explain(state_of([]), NOW + age)["snapshot"]["stale"] for age in (400, 500)] == [False, True]


def test_an_unknown_site_matches_nothing_though_jobs_may_run_anywhere():
    assert explain(state_of([*ROOMY, *idle()], site="Z", is_someones=False), NOW)["queue"] is None


def test_rows_may_lack_any_field():
    rows = [*NEARLY_FULL, *idle("A", RequestCpus=2), *idle(RequestGPUs=1), LIMITED, entry(Site="A", HeldPilots=1)]
    for missing in {name for _, row in rows for name in row}:
        sparse = [(level, {name: value for name, value in row.items() if name != missing}) for level, row in rows]
        assert explain(state_of(sparse), NOW)["reasons"]
