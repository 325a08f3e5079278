import ast
from collections import Counter

import pytest

from archiver.classad.formats.long_format import parse_long
from archiver.config import Config
from archiver.core.errors import SourceError
from archiver.daemon.sampling_tasks import health_rows, pass_time, seconds_covered, snapshot_tasks
from archiver.demo import pool as demo
from archiver.demo.snapshots import sample_snapshots
from archiver.ingest.sampling.factories import entries_of_ads, factory_rows, read_factory_files
from archiver.ingest.sampling.negotiators import submitter_row
from archiver.ingest.sampling.queue import schedd_statistics
from archiver.ingest.sampling.slots import group_pilots, pilot_of, slot_rows, slot_site_attributes
from archiver.records.kinds import KINDS
from archiver.records.privacy import PrivacyRules
from archiver.state.state import SourceStatus
from tests.unit.ingest.sampling.factory_files import factory_files

NOW = 1_800_000_000
SITE_ATTRIBUTES = slot_site_attributes(Config().records.site_attributes)


def slots(*ads, known_sites=()):
    pilots = [pilot_of({"name": "slot1@wn.example.org", **ad}, SITE_ATTRIBUTES, NOW) for ad in ads]
    return [row.fields() for row in slot_rows(Counter((("cm",), pilot) for pilot in pilots), known_sites)]


def pick(rows, level, *names):
    return sorted(tuple(row.get(name) for name in names) for row in rows if row["Level"] == level)


def partitionable(cpus, memory, **more):
    whole = {"partitionableslot": True, "totalslotcpus": 8, "totalslotmemory": 16000, "glidein_cmssite": "T2_A_B"}
    return whole | {"cpus": cpus, "memory": memory, "state": "Unclaimed"} | more


def test_every_core_is_claimed_idle_retiring_or_unavailable():
    rows = slots(
        partitionable(2, 500),
        partitionable(3, 6000, glidein_toretire=NOW - 1),
        {"cpus": 4, "memory": 8000, "state": "Claimed"},
        {"cpus": 1, "memory": 2000, "state": "Unclaimed"},
        {"cpus": 1, "memory": 2000, "state": "Owner"},
        {"cpus": "many", "memory": 2000},
        known_sites=["Emptied"],
    )
    cores = ("Cores", "ClaimedCores", "IdleCores", "RetiringCores", "UnavailableCores", "StrandedCores")
    assert pick(rows, "site", "Site", *cores) == [
        ("Emptied", 0, 0, 0, 0, 0, 0),
        ("T2_A_B", 16, 11, 2, 3, 0, 2),
        ("example.org", 6, 4, 1, 0, 1, 0),
    ]
    assert pick(rows, "total", "Pilots", "SingleCorePilots", "MulticorePilots", "Unreadable") == [(6, 2, 3, 1)]
    assert pick(rows, "total", "MemoryMB", "ClaimedMemoryMB", "RetiringMemoryMB") == [(44000, 33500, 6000)]


def test_a_site_is_ready_for_multicore_when_all_its_pilots_have_several_cores():
    sizes = [("all", 8), ("some", 8), ("some", 1), ("none", 1)]
    rows = slots(
        *({"glidein_cmssite": site, "cpus": cores, "memory": 2000} for site, cores in sizes), known_sites=["empty"]
    )
    assert pick(rows, "site", "Site", "MulticoreReady") == [
        ("all", "yes"),
        ("empty", None),
        ("none", "no"),
        ("some", "partly"),
    ]


def test_free_shapes_keep_cores_and_memory_together():
    rows = slots(
        partitionable(6, 1000),
        partitionable(1, 9000),
        partitionable(1, 9000),
        partitionable(1, 800),
        partitionable(8, 16000, draining=True),
    )
    assert pick(rows, "free", "Cpus", "Memory", "Pilots") == [(1, 9000, 2), (6, 1000, 1)]
    assert pick(rows, "size", "Cpus", "Memory", "Pilots") == [(8, 16000, 5)]


def test_a_backfill_slot_counts_only_where_its_startd_has_no_other():
    ads = [
        partitionable(1, 100, name="slot2@a", myaddress="<a>", backfillslot=True),
        partitionable(2, 100, name="slot1@a", myaddress="<a>"),
        partitionable(3, 100, name="slot1@b", myaddress="<b>", backfillslot=True),
    ]
    assert [pilot.unclaimed.cores for pilot, _ in group_pilots(ads, SITE_ATTRIBUTES, NOW)] == [2, 3]


def test_schedd_rates_and_limits_and_a_value_of_the_wrong_type():
    ad = parse_long(
        'RecentJobsStarted = 40\nRecentStatsLifetime = 1200\nShadowsRunning = "x"\nTotalRunningJobs = 50\n'
        "MaxJobsRunning = 200\nStartSchedulerUniverse = TotalSchedulerJobsRunning < 250"
    )
    found = schedd_statistics(ad)
    assert (found["StartsPerMinute"], found["PercentOfJobLimit"], found["MaxDagmansRunning"]) == (2, 25, 250)
    assert "ShadowsRunning" not in found


def test_a_submitter_is_named_as_its_jobs_are():
    def name(**privacy):
        ad = {"name": "analysis.a.smith@cms", "accountinggroup": "analysis", "priority": 5.0}
        row = submitter_row(ad, "cm", "n", PrivacyRules(Config(privacy=privacy).privacy))
        return row and row.fields()["UserName"]

    hiding = {"pseudonymise": ["CRAB_UserHN"], "key": "k"}
    assert name() == "a.smith"
    assert name(**hiding) == PrivacyRules(Config(privacy=hiding).privacy).pseudonym("a.smith")
    assert name(drop=["Owner"]) is None


def test_an_entry_without_totals_adds_up_its_clients():
    own = {"mytype": "glidefactory", "factoryname": "f", "entryname": "e", "glideinconfigperentrymaxheld": 5}
    own["glideinconfigdefaultperfrontendmaxheld"] = 4
    client = {"mytype": "glidefactoryclient", "reqfactoryname": "f", "reqentryname": "e", "glideinmonitorstatusheld": 3}
    [entry] = entries_of_ads([own, client, client], SITE_ATTRIBUTES)
    assert (entry.values["HeldPilots"], entry.values["EntryStatus"]) == (6, "held at limit")
    [entry] = entries_of_ads([own | {"glideinmonitortotalstatusheld": 4}, client, client], SITE_ATTRIBUTES)
    assert (entry.values["HeldPilots"], entry.values["EntryStatus"]) == (4, "ok")


def test_real_factory_ads(shared_ads):
    ads = []
    for name in ("glidefactory", "glidefactoryclient"):
        found = ast.literal_eval((shared_ads / f"daemons/{name}.repr.txt").read_text())
        ads += [
            {key.lower(): value for key, value in ad.items()}
            for ad in (found.values() if type(found) is dict else found)
        ]
    rows = [row.fields() for row in factory_rows(entries_of_ads(ads, SITE_ATTRIBUTES))]
    assert ("TEST_SITE_1", "Test_Site_1", 2, 1000) in pick(
        rows, "entry", "EntryName", "Site", "RunningPilots", "MaxHeldPilots"
    )


def test_factory_files_give_entries_and_one_known_twice_counts_once():
    entries = read_factory_files(factory_files(NOW).__getitem__, "host", SITE_ATTRIBUTES, NOW)
    rows = [row.fields() for row in factory_rows(entries * 2)]
    assert pick(rows, "entry", "FactoryName", "EntryName", "Site", "EntryStatus", "GLIDEIN_CPUS") == [
        ("web", "down", "T2_XX_Web", "downtime", None),
        ("web", "up", "T2_XX_Web", "idle at limit", 8),
    ]
    assert pick(rows, "site", "IdlePilots", "RunningPilots", "HeldPilots", "RequestedIdlePilots") == [(20, 0, 3, 25)]


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        (factory_files(NOW - 7200), "2 h old"),
        (factory_files(NOW) | {"descript.xml": b"<html/>"}, "holds <html>"),
        (factory_files(NOW) | {"schedd_status.xml": b"<glideFactoryQStats><entr"}, "is not XML"),
    ],
)
def test_factory_files_that_say_nothing_of_the_present_are_an_error(files, problem):
    with pytest.raises(SourceError, match=problem):
        read_factory_files(files.__getitem__, "host", SITE_ATTRIBUTES, NOW)


def test_health_has_a_row_a_source_and_no_login():
    failing = SourceStatus("schedd:ap", NOW, NOW - 90, "https://u:hunter2@host is down", backlog=7, gaps=1)
    rows = [row.fields() for row in health_rows([failing, SourceStatus("pool:cm")], "vm", "2/3", NOW)]
    assert [(row.get("ScheddName"), row["Failing"], row["LagSeconds"], row["Backlog"]) for row in rows[:2]] == [
        ("ap", 1, 90, 7),
        (None, 0, None, 0),
    ]
    assert pick(rows, "pass", "Shard", "Missing") == [("2/3", ["schedd:ap"])]
    assert "hunter2" not in str(rows)


def test_a_sleeping_machines_cores_are_not_free():
    slot = {"name": "slot1@wn", "state": "Unclaimed", "cpus": 4, "memory": 8000, "offline": True}
    rows = slot_rows({(("cm",), pilot_of(slot, [], NOW)): 1})
    assert [(row.values["IdleCores"], row.values["UnavailableCores"]) for row in rows if row.level == "total"] == [
        (0, 4)
    ]
    assert "free" not in {row.level for row in rows}


def test_no_two_samples_share_a_time():
    assert pass_time(NOW + 179.5, 180, NOW, once=False) == pass_time(NOW + 200, 180, NOW, once=False) == NOW + 180
    assert pass_time(NOW + 60, 180, NOW, once=False) is None
    assert pass_time(NOW + 60.5, 180, NOW, once=True) == NOW + 60
    assert pass_time(NOW + 60.5, 180, NOW + 60, once=True) == NOW + 61


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({}, []),
        ({"pool": ["cm"]}, ["snapshots:pool"]),
        ({"pool": ["cm"], "shard": "2/2"}, []),
        ({"pool": ["cm"], "snapshots": {"enabled": False}}, []),
        ({"snapshots": {"shadow_logs": {"ap": "/log"}}}, ["shadow-log:ap"]),
    ],
)
def test_tasks_follow_the_configuration(settings, names):
    assert [task.name for task in snapshot_tasks(Config(**settings), once=False)] == names


def test_the_sample_day_has_every_kind_and_is_the_same_each_time():
    documents = list(sample_snapshots(NOW, hours=11, interval=3600))
    assert documents == list(sample_snapshots(NOW, hours=11, interval=3600))
    assert {document.key.kind for document in documents} == KINDS.keys() - {
        "jobs",
        "attempts",
        "transfers",
        "trends",
        "usage",
        "unfinished",
        "problems",
    }
    assert len({document.key for document in documents}) == len(documents)
    assert {name for document in documents for name in document.body.get("Missing", ())} >= {demo.MISSING_SCHEDD}
    now = [document.body for document in documents if document.key[::2] == ("slots", NOW)]
    assert {site for site, idle in pick(now, "site", "Site", "IdleCores") if not idle} >= {
        demo.FULL_SITE,
        demo.HELD_SITE,
    }


@pytest.mark.parametrize(
    ("runs", "seconds"),
    [
        ([3], 150),
        ([3, 607], 600),
        ([3, 607, 1201], 600),
        ([3, 607, 1201, 3001], 600),  # two runs were missed
        ([3, 607, 1201, 1325], 120),  # by hand, in between
        ([3, 607, 1201, 1325, 1802], 480),
        ([3, 9], 6),
        ([3, 86403], 150),
        ([3, 607, 2], 600),  # the clock was set back
    ],
)
def test_a_run_from_cron_stands_for_the_time_since_the_last(runs, seconds):
    assert seconds_covered(runs, 150) == seconds
