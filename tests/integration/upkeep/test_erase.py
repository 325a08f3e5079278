import shutil
import time

import pytest

from archiver.config import Config
from archiver.core.errors import StoreError
from archiver.store.client import Client
from archiver.store.shared_documents import read_erasures
from tests.ads import END, job_id, record
from tests.lab import FaultProxy

PSEUDONYMS = {"CONDOR_ARCHIVER_PRIVACY_PSEUDONYMISE": "@people", "CONDOR_ARCHIVER_PRIVACY_KEY": "key"}
ZOE = '"zoe"'


def everything(archive):
    on_disk = [path.read_bytes() for path in archive.state_dir.rglob("*") if path.is_file()]
    return str(archive.server.hits(f"{archive.prefix}-*")) + str(on_disk)


def erase(archive, *args, **options):
    counts = archive.run("erase", "--user", "zoe", "--json", *args, **options).json()["counts"]
    return {kind: count for kind, count in counts.items() if count}


def is_refused(item):
    """Job 1 is stored in its minimal form, and job 2 becomes a dead letter."""
    return item.action == "index" and (item.id == job_id(2) or (item.id == job_id(1) and "raw" not in item.source))


def test_a_person_leaves_every_index_and_the_state(each_archive):
    archive = each_archive
    never = {"template": {"settings": {"refresh_interval": "-1"}}}
    archive.server.request("PUT", f"/_component_template/{archive.prefix}@custom", never)
    attempt = record(1, Owner=ZOE, NumShadowStarts=1, EpochWriteDate=END).replace("*** Offset = 0", "*** EPOCH")
    history = "".join(record(number, Owner=ZOE, Own=1) for number in range(3)) + attempt
    history += record(4, CRAB_UserHN=ZOE) + record(5) + record(6, Owner='"zoey"')
    with FaultProxy(archive.url) as proxy:
        archive.url = proxy.url
        proxy.answer(403, match="/_refresh")  # as for the archiving role
        proxy.fail_items(400, "document_parsing_exception", where=is_refused)
        archive.run("backfill", "-", stdin=history, expect=3)
        blocked = proxy.fail_items(403, "cluster_block_exception", where=[job_id(7)])
        archive.run("backfill", "-", stdin=record(7, Owner=ZOE), expect=1)
        proxy.clear(blocked)
        for kind in ("queue", "events"):
            archive.server.request("PUT", f"/{archive.prefix}-{kind}-2023.11.14/_doc/1", {"UserName": "zoe"})
        listed = erase(archive)
        assert listed == {"jobs": 3, "attempts": 1, "queue": 1, "events": 1, "usage": 2, "dead_letters": 1, "parked": 1}
        assert erase(archive, "--yes") == listed
        assert erase(archive) == {}
    assert archive.ids() == [job_id(5), job_id(6)]
    assert "zoe" not in everything(archive).replace("zoey", "")


@pytest.fixture(scope="module")
def pool(make_module_pool):
    return make_module_pool(1, startd=False)


def test_erased_jobs_stay_away_without_the_state_and_later_ones_are_archived(archive, pool):
    schedd, once = pool.schedds[0], ["run", "--once", "--pool", pool.address]
    schedd.append_history(record(1, Owner=ZOE) + record(2))
    pool.submit(schedd, 'executable = /bin/true\naccounting_group_user = zoe\n+CRAB_UserHN = "zoe"\nhold = true')
    archive.run(*once, env=PSEUDONYMS)
    erased = erase(archive, "--yes", env=PSEUDONYMS)
    assert (erased["jobs"], erased["queue"] > 0) == (1, True)
    shutil.rmtree(archive.state_dir)
    later = int(time.time()) + 60
    schedd.append_history(record(3, Owner=ZOE) + record(4, Owner=ZOE, submitted=later, end=later))
    new_key = PSEUDONYMS | {"CONDOR_ARCHIVER_PRIVACY_KEY": "new"}
    found = archive.run(*once, "--force", "--json", env=new_key).json()
    assert (found["stored"], found["filtered_by_reason"]) == (1, {"erased": 2})
    for source in (["--pool", pool.address], [schedd.history_file]):
        archive.run("verify", "--repair", *source, env=new_key)
    assert archive.ids() == [job_id(2), job_id(4, submitted=later)]


def test_an_index_that_keeps_their_jobs_is_named(archive):
    archive.run("backfill", "-", stdin=record(1, Owner=ZOE) + record(2, Owner=ZOE, end=END + 31 * 86400))
    archive.server.request("PUT", f"/{archive.prefix}-jobs-2023.11/_settings", {"index.blocks.write": True})
    archive.server.request("POST", f"/{archive.prefix}-jobs-2023.12/_close")
    closed = archive.run("erase", "--user", "zoe", "--yes", expect=1)
    assert f"nothing was erased, since the closed index {archive.prefix}-jobs-2023.12" in closed.stderr
    archive.server.request("POST", f"/{archive.prefix}-jobs-2023.12/_open")
    assert len(archive.ids()) == 2
    blocked = archive.run("erase", "--user", "zoe", "--yes", expect=1)
    assert (f"delete from {archive.prefix}-jobs-2023.11" in blocked.stderr, archive.ids()) == (True, [job_id(1)])


def test_a_missing_or_other_key_is_pointed_out(archive):
    archive.run("backfill", "-", stdin=record(1, Owner=ZOE) + record(2), env=PSEUDONYMS)
    command = ["erase", "--user", "zoe", "--yes"]
    assert "privacy.key is not set" in archive.run(*command, expect=3).stderr
    assert "none is that of zoe" in archive.run(*command, env={"CONDOR_ARCHIVER_PRIVACY_KEY": "new"}, expect=3).stderr
    assert erase(archive, "--yes", env={"CONDOR_ARCHIVER_PRIVACY_KEY": "key"}) == {"jobs": 1, "usage": 1}
    assert archive.ids() == [job_id(2)]


def test_a_name_that_lost_its_quotes_is_erased(each_archive):
    history = record(1, Owner="zoe") + record(2, Owner="zoe", GlobalJobId=None) + record(3, Owner="zoe", zoe='"bo"')
    each_archive.run("backfill", "-", stdin=history, expect=3)
    assert erase(each_archive, "--yes") == {"jobs": 1, "dead_letters": 1}
    assert each_archive.counts("backfill", "-", stdin=history) == (3, 0, 1, 0)
    assert each_archive.ids() == [job_id(3)]


def test_a_list_that_cannot_be_read_is_not_taken_for_an_empty_one(each_archive):
    archive, index = each_archive, f"{each_archive.prefix}-erasures"
    client = Client(Config(url=[archive.url], index_prefix=archive.prefix), retry_timeout=0)
    assert read_erasures(client, has_copy=False) == []
    erase(archive, "--yes", expect=3)  # there is no archive yet
    assert len(read_erasures(client, has_copy=False)) == 1
    archive.server.request("POST", f"/{index}/_close")
    assert read_erasures(client, has_copy=True) == []
    with pytest.raises(StoreError, match=f"{index}.*closed"):
        read_erasures(client, has_copy=False)
    archive.server.unassign(index)
    try:
        with pytest.raises(StoreError, match=f"{index}.*no shard"):
            read_erasures(client, has_copy=False)
    finally:
        archive.server.request("DELETE", f"/{index}")


def test_archiving_stops_when_neither_the_server_nor_the_state_can_say_who_was_erased(archive):
    history = record(1, Owner=ZOE) + record(2)
    archive.run("backfill", "-", stdin=history)
    erase(archive, "--yes")
    archive.server.request("POST", f"/{archive.prefix}-erasures/_close")
    archive.run("backfill", "-", stdin=history)
    shutil.rmtree(archive.state_dir)
    assert "list of erased people" in archive.run("backfill", "-", stdin=history, expect=1).stderr
    assert archive.ids() == [job_id(2)]
