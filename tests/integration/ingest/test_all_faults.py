"""The daemon on a real pool and server, with every fault that one user or one index can cause present at once."""

import time

from tests.ads import END, job_id, record
from tests.lab import wait_until

DAY = 86400
NOW = int(time.time())
DOUBLING = "+A0 = 1\n" + "".join(f"+A{level + 1} = A{level} + A{level}\n" for level in range(22))


def recent(number, *lines, schedd="ap1@localhost", **attributes):
    return record(number, *lines, schedd=schedd, submitted=NOW - 100, end=NOW - 50, **attributes)


def test_every_other_job_is_archived_within_a_pass(archive, make_pool, start_cli):
    pool, server = make_pool(2, startd=False), archive.server
    archive.run("backfill", "-", stdin=record(0) + record(1, end=END + 31 * DAY))
    server.request("PUT", f"/{archive.prefix}-jobs-2023.11/_settings", {"index.blocks.write": True})
    server.request("POST", f"/{archive.prefix}-jobs-2023.12/_close")
    held = pool.submit("ap1", f"executable = /bin/true\nhold = true\n{DOUBLING}+DESIRED_Sites = A22")
    pool.submit("ap1", "executable = /bin/true\nhold = true\nqueue 3")
    expected = []
    for schedd in pool.schedds:
        name = schedd.name
        ids = {number: job_id(number, name, NOW - 100) for number in range(100, 160)}
        faults = [
            record(10, schedd=name),
            record(11, schedd=name, end=END + 31 * DAY),
            recent(150, schedd=name, CompletionDate=NOW + 500 * DAY),
            recent(151, schedd=name, GlobalJobId=f'"{ids[100]}"', Owner='"mallory"'),
            *(recent(n, *(f"Junk{n}x{i} = 1" for i in range(490)), schedd=name, Owner='"mallory"') for n in (152, 153)),
            recent(99, schedd=name, Owner='"torn"').partition("QDate")[0] + recent(154, schedd=name),
        ]
        others = [recent(number, schedd=name, Events=2) for number in range(100, 150)]
        schedd.append_history("".join([*others[:25], *faults, *others[25:]]))
        expected += [*(ids[number] for number in (*range(100, 151), 152, 153, 154)), f"{ids[100]}#job-151.0"]

    # The interval is so long that there is no second pass.
    start_cli("run", "--pool", pool.address, "--workers", "1", "--interval", "600", *archive.flags)

    def finished():
        sources = {each["name"]: each for each in archive.run("status", "--json").json()["sources"]}
        names = ["snapshots:pool", *(f"schedd:{schedd.name}" for schedd in pool.schedds)]
        return all(sources.get(name, {}).get("last_success") for name in names) and sources

    sources = wait_until(finished, 120, interval=1)
    current = f"{archive.prefix}-jobs-{time.strftime('%Y.%m', time.gmtime(NOW - 50))}"
    stored = server.documents(current)
    assert (sorted(stored), len(server.indices(archive.jobs))) == (sorted(expected), 3)
    assert {job["Owner"] for job in stored.values() if job["ClusterId"] in (100, 154)} == {"alice"}
    assert server.count(current, {"term": {"custom.num.events": 2}}) == 100
    assert [sources[f"schedd:{schedd.name}"]["parked"] for schedd in pool.schedds] == [2, 2]
    assert f"{held}.0" in str(sources["snapshots:pool"]["warnings"])
    (total,) = server.documents(f"{archive.prefix}-queue-*", {"term": {"Level": "total"}}).values()
    assert total["Held"] == 4


def test_forged_dates_cannot_create_hundreds_of_indices(archive, tmp_path):
    for number in range(30):
        end = END - (1000 + 40 * number) * DAY
        (tmp_path / f"history.{number}.0").write_text(record(number, submitted=end - 9, end=end).rpartition("***")[0])
    assert archive.counts("run", "--once", "--per-job-dir", tmp_path, expect=3) == (30, 24, 0, 6)
    assert archive.counts("dead-letters", "retry") == (6, 6, 0, 0)
