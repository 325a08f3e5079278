"""Whatever is asked about, `why` counts each waiting job once, and ranks the users by all that they run."""

import time
from collections import Counter

import pytest

from archiver.demo.snapshots import sample_snapshots
from archiver.questions.filters import Filter
from archiver.questions.why.question import WHY_KEYS, why_waiting
from archiver.store.archive import Archive
from archiver.store.query import FILTER_FIELDS
from tests.dashboards import known_pool as known

NOW = int(time.time())
POOLS = {"known": known.documents, "demo": lambda: sample_snapshots(NOW, hours=1, interval=3600)}


@pytest.mark.parametrize("pool", POOLS)
def test_the_reasons_add_up_to_the_waiting_jobs(make_module_archive, pool):
    stored, documents = make_module_archive(), list(POOLS[pool]())
    stored.store(documents=documents)
    archive = Archive.open(stored.config)
    at = max(each.key.time for each in documents if each.body.get("Level") == "pass")
    rows = [each.body for each in documents if each.key.time == at and each.body.get("Level") == "group"]
    rows = [row for row in rows if "Idle" in row or "Running" in row]
    asked = {(key, row[field]) for key in WHY_KEYS for row in rows if (field := FILTER_FIELDS[key][0]) in row}
    assert {"user", "task", "subtask", "schedd", "site"} <= {key for key, _ in asked}
    for key, name in asked:
        answer = why_waiting(archive, Filter({key: [name]}), at)
        queue = answer.queue
        waiting = queue.idle + queue.held + queue.unmaterialized + queue.waiting_dagmans
        assert sum(reason.jobs or 0 for reason in answer.reasons) == waiting, name
        if key != "site":
            assert queue.idle == sum(row.get("Idle", 0) for row in rows if row.get(FILTER_FIELDS[key][0]) == name)
        examples = [reason.example.id for reason in answer.reasons if reason.example]
        assert len(examples) == len(set(examples)), name
        for site in answer.sites:
            cores = Counter()
            for row in rows:
                cores[row["UserName"]] += row.get("RunningCores", 0) * (row.get("Site") == site.site)
            assert [user.cores for user in site.users] == [used for _, used in (+cores).most_common(5)], name
