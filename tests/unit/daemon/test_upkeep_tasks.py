import time

import pytest

from archiver.config import Config
from archiver.daemon import upkeep_tasks
from archiver.daemon.scheduler import TaskQueue


@pytest.mark.parametrize(("cpu_seconds", "minutes"), [(0.3, 0), (2, 5), (60, 15)])
def test_linking_transfers_rests_the_longer_the_more_it_costs(monkeypatch, cpu_seconds, minutes):
    spent = [100]
    monkeypatch.setattr(time, "process_time", lambda: sum(spent))
    monkeypatch.setattr(upkeep_tasks, "link_transfers", lambda _: spent.append(cpu_seconds))
    _, [links], _ = upkeep_tasks.closing_stages(Config(), once=False)
    assert max(links.run(None, TaskQueue.UNLIMITED).pause, 0) == pytest.approx(60 * minutes)
