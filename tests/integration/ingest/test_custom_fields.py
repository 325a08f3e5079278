"""No user can take the custom fields that the site's own attributes need."""

from tests.ads import record

DECEMBER = 1_701_400_000


def flood(number, owner, names=490, **options):
    return record(number, *(f"Junk{number}x{name} = 1" for name in range(names)), Owner=f'"{owner}"', **options)


def total(archive, month, field):
    index = f"{archive.prefix}-jobs-{month}"
    archive.server.refresh(index)
    body = {"size": 0, "aggs": {"total": {"sum": {"field": f"custom.num.{field}"}}}}
    return archive.server.request("POST", f"/{index}/_search", body)["aggregations"]["total"]["value"]


def test_one_user_gets_a_small_share_and_doctor_shows_the_budget(each_archive):
    archive = each_archive
    for number in (1, 2, 3):
        archive.run("backfill", "-", stdin=flood(number, "mallory"))
    site = "".join(record(number, *(f"Site{name} = {number}" for name in range(100))) for number in range(10, 20))
    archive.run("backfill", "-", stdin=site)
    assert total(archive, "2023.11", "site99") == sum(range(10, 20))
    assert archive.server.count(archive.jobs, {"term": {"custom.pairs": "junk3x489=1"}}) == 1
    (budget,) = [
        each for each in archive.run("doctor", "--json").json()["findings"] if each["check"] == "custom_fields"
    ]
    assert budget["level"] == "warning"
    assert budget["message"].endswith("250 of at most 1,000 custom fields; these users have used up their 150: mallory")


def test_fields_in_real_use_keep_their_room_in_the_next_month(archive):
    env = {"CONDOR_ARCHIVER_SERVER_CUSTOM_FIELDS": "40"}
    november = "".join(record(number, Events=5) for number in range(10)) + record(10, Once=1)
    floods = "".join(flood(number, f"user{number}", 30, end=DECEMBER) for number in (20, 21))
    for history in (november, floods, record(30, Events=7, Once=1, end=DECEMBER)):
        archive.run("backfill", "-", stdin=history, env=env)
    assert (total(archive, "2023.12", "events"), total(archive, "2023.12", "once")) == (7, 0)


def test_an_index_that_another_archiver_filled_still_takes_every_job(each_archive, tmp_path):
    archive, env = each_archive, {"CONDOR_ARCHIVER_SERVER_CUSTOM_FIELDS": "10"}
    archive.run("backfill", "-", stdin=record(1, Events=5) + flood(2, "bob", 9), env=env)
    archive.state_dir = tmp_path / "other"  # and it believes that there is more room
    assert archive.counts("backfill", "-", stdin=record(3, Events=7, Late=1))[1] == 1
    assert total(archive, "2023.11", "events") == 12
    assert archive.server.count(archive.jobs, {"term": {"custom.pairs": "late=1"}}) == 1


def test_new_fields_are_mapped_in_one_update_as_the_server_would_map_them(each_archive):
    archive, index = each_archive, f"{each_archive.prefix}-jobs-2023.11"
    values = {"num": "1", "str": '"x"', "bool": "true"}
    lines = [f"Own{number}{bucket} = {value}" for number in range(40) for bucket, value in values.items()]
    archive.run("backfill", "-", stdin="".join(record(number, line) for number, line in enumerate(lines)))
    described = archive.server.request("GET", f"/_cluster/state/metadata/{index}")["metadata"]["indices"][index]
    assert described["mapping_version"] <= 4
    archive.server.request(
        "POST", f"/{index}/_doc", {"custom": {"num": {"a": 1}, "str": {"a": "x"}, "bool": {"a": True}}}
    )
    buckets = archive.server.request("GET", f"/{index}/_mapping")[index]["mappings"]["properties"]["custom"][
        "properties"
    ]
    for bucket in values:
        assert buckets[bucket]["properties"][f"own39{bucket}"] == buckets[bucket]["properties"]["a"]
    assert total(archive, "2023.11", "own39num") == 1
