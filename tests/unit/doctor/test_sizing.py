"""What `doctor` advises for a campus pool and for a million jobs a day. The expected figures are worked out by hand."""

from archiver.config import Config
from archiver.doctor.findings import Subject
from archiver.doctor.sizing import Growth, size_findings

GB, TB = 10**9, 10**12


def advice(growth, disks, **retention):
    config = Config.model_validate({"retention": retention})
    return [(each.level, each.message, each.fix) for each in size_findings(Subject("server"), config, growth, disks)]


def busy(shards, copies, stored=0):
    """A million jobs of 2 GB a day, and their attempts of 2.4 GB."""
    return {"jobs": Growth(1e6, 2000, shards, copies, stored), "attempts": Growth(1.2e6, 2000, shards, copies, stored)}


def test_a_campus_pool_needs_one_node_and_one_shard():
    # 20 MB a day, and 15 of the 100 GB stay free
    message = (
        "at 10,000 jobs a day and with no attempts or transfers, the archive grows by 7.3 GB within a year, "
        "and the data nodes have room for 65 GB until they are 85% full"
    )
    assert advice({"jobs": Growth(10_000, 2000, 1, 1, 0)}, [(100 * GB, 80 * GB)]) == [("ok", message, None)]


def test_a_million_a_day_outgrows_one_shard_and_one_node():
    shards, disk = advice(busy(1, 1), [(TB, TB)])
    assert shards == (
        "warning",
        "a month of attempts will take 74 GB, which is 74 GB in a shard",
        "Set number_of_shards to 3 in the template condor-jobs@custom. That applies from next month. "
        "Give each shard a data node: the cluster has 1.",
    )
    # 4.4 GB for 365 days, less 850 GB of room, is 756 GB, which is 85% of 889 GB.
    assert "grows by 1,606 GB within a year, and the data nodes have room for 850 GB" in disk[1]
    assert disk[2] == "Add 889 GB of disk, or shorten the ages in [retention]."


def test_many_transfers_get_no_advice_that_would_multiply_the_shards_of_every_index():
    shards, _ = advice(busy(2, 1) | {"transfers": Growth(1e7, 300, 1, 1, 0)}, [(TB, TB)] * 3)  # 93 GB a month
    assert shards[2] == "Before each month, create its index condor-transfers-YYYY.MM with number_of_shards set to 3."


def test_replicas_count_for_the_disks_and_not_for_a_shard():
    [(level, message, fix)] = advice(busy(2, 2), [(TB, TB)] * 2)
    assert (level, "grows by 3,212 GB" in message) == ("warning", True)
    assert fix == "Add 1,779 GB of disk, or shorten the ages in [retention]."
    assert advice(busy(2, 3), [(TB, TB)] * 2)[0][2].startswith("Add 3,668 GB of disk, on 3 data nodes in all,")
    assert [level for level, *_ in advice(busy(2, 2), [(2 * TB, 2 * TB)] * 3)] == ["ok"]


def test_retention_bounds_the_growth():
    # 90 days and the month that has not wholly expired, at 8.8 GB, less the 400 GB that are there
    [(level, message, _)] = advice(busy(2, 2, 200 * GB), [(TB, 800 * GB)] * 2, jobs="90d")
    assert (level, "grows by 665 GB" in message) == ("ok", True)
