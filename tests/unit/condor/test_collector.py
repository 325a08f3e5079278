from archiver.condor.collector import Daemon, startds_of


def slot(name, started=1):
    machine = name.rpartition("@")[2]
    return Daemon("startd", machine, "cm", started, {"Name": name, "Machine": machine})


def test_a_machines_only_startd_has_its_name_and_several_have_their_own():
    slots = ["slot1@a", "slot2@a", "slot1@glidein_7@b", "c", "slot1@d", "slot1@gpu@d", "slot2@gpu@d", "glidein_3@d"]
    assert sorted(daemon.name for daemon in startds_of(map(slot, slots))) == [
        "a",
        "b",
        "c",
        "d",
        "glidein_3@d",
        "gpu@d",
    ]


def test_the_ads_of_a_startd_from_before_its_restart_are_ignored():
    assert [daemon.started for daemon in startds_of([slot("slot1@a", 9), slot("slot2@a", 5)])] == [9]
