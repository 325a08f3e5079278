"""Hourly roll-ups of snapshots, and retention around them, on both servers."""

import json
import time
from datetime import datetime
from unittest import mock
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from archiver.cli import app
from archiver.config import Config
from archiver.core.times import DAY, HOUR
from archiver.ingest.pipeline import open_pipeline
from archiver.ingest.sampling.queue import JOB_GAUGES
from archiver.records.kinds import GAUGE_KINDS
from archiver.records.snapshots.rows import Row, documents, key_of, pass_row
from archiver.store.templates import install_templates
from archiver.store.write.bulk import BulkWriter
from archiver.upkeep.roll_up import roll_up
from tests.lab import wait_until
from tests.lab.release import run_release
from tests.lab.small_inputs import write_config

TODAY = int(time.time()) // DAY * DAY
RECENT, EXPIRED = TODAY - 2 * DAY, TODAY - 100 * DAY
HIDDEN = '[privacy]\npseudonymise = ["@people"]\nkey = "0123456789abcdef0123456789abcdef"'


class Snapshots:
    """An archive that is given snapshots of any age, and the commands on it."""

    def __init__(self, server, prefix, directory):
        self.server, self.prefix, self.directory = server, prefix, directory
        self.pipeline = open_pipeline(Config(url=[server.url], index_prefix=prefix, state_dir=directory / "state"))
        install_templates(self.pipeline.client, self.pipeline.config)

    def store(self, *passes):
        rows = [row for each in passes for row in each]
        assert len(BulkWriter(self.pipeline.client).write(rows).stored) == len(rows)
        self.server.refresh(f"{self.prefix}-*")

    def run(self, *words, settings="", expect=0):
        config = write_config(self.directory, settings, url=self.server.url, index_prefix=self.prefix)
        result = CliRunner().invoke(app, [*map(str, words), "--json", "--config", str(config)], catch_exceptions=False)
        assert result.exit_code == expect, result.output
        self.server.refresh(f"{self.prefix}-*")
        return json.loads(result.stdout)

    def trends(self):
        return self.server.documents(f"{self.prefix}-trends-*")

    def rows(self, level, key, *fields, kind="queue", hour=RECENT):
        rows = [
            (row.get(key), tuple(row.get(field) for field in fields))
            for row in self.trends().values()
            if (row["Kind"], row["Level"], seconds(row["@timestamp"])) == (kind, level, hour)
        ]
        assert len(dict(rows)) == len(rows)
        return dict(rows)

    def dated_indices(self, kind):
        return self.server.indices(f"{self.prefix}-{kind}-2*")


@pytest.fixture
def stored(each_server, prefix, tmp_path):
    return Snapshots(each_server, prefix, tmp_path)


def seconds(timestamp):
    return int(datetime.fromisoformat(timestamp).timestamp())


def jobs(user, running, site="A", schedd="s1", **more):
    key = key_of(ScheddName=schedd, Type="other", UserName=user, Task=more.pop("task", "t"), Site=site)
    gauges = dict.fromkeys(JOB_GAUGES, 0) | {"Running": running, "RunningCores": 4 * running, "RunningGpus": running}
    return Row("group", key, gauges | more)


def one_pass(at, *rows, kind="queue", interval=180, missing=(), answered=1, closed=True):
    closing = [pass_row(answered, missing)] if closed else []
    return documents(kind, GAUGE_KINDS[kind], at, interval, [*rows, *closing])


def test_means_and_peaks_are_right_at_each_level_whatever_was_missed(stored):
    def slots(claimed):
        return Row("site", key_of(Site="T2_XX_A"), {"Pilots": 2, "Cores": 100, "ClaimedCores": claimed})

    steady, waiting = jobs("cy", 7, "B", "s2"), jobs("ann", 0, None, Idle=12)
    stored.store(
        one_pass(RECENT, jobs("ann", 30), jobs("ann", 30, task="u"), steady, waiting),
        one_pass(RECENT + 180, jobs("bob", 90), missing=["s2"]),
        one_pass(RECENT + 360, missing=["s1", "s2"], answered=0),
        one_pass(RECENT + 540, jobs("ann", 5000), closed=False),
        one_pass(RECENT + 3000, steady),
        # An hour in which cron took over from the daemon.
        one_pass(RECENT + HOUR, jobs("ann", 10), interval=200),
        one_pass(RECENT + HOUR + 600, jobs("ann", 50), interval=600),
        one_pass(RECENT + 2 * HOUR),
        one_pass(RECENT, slots(20), kind="slots"),
        one_pass(RECENT + 180, slots(60), kind="slots"),
        one_pass(RECENT + 360, kind="slots", missing=["the site's pool"]),
        one_pass(int(time.time()), steady),
    )
    assert stored.run("retention")["rolled_up"] == 4
    figures = "Running", "PeakRunning"
    assert stored.rows("user", "UserName", *figures) == {"ann": (20, 60), "bob": (30, 90), "cy": (7, 7)}
    assert stored.rows("site", "Site", *figures, "Idle") == {"A": (50, 90, 0), "B": (7, 7, 0), None: (0, 0, 4)}
    assert stored.rows("schedd", "ScheddName", *figures) == {"s1": (50, 90), "s2": (7, 7)}
    assert stored.rows("type", "Type", "RunningCores", "PeakRunningGpus") == {"other": (228, 90)}
    assert stored.rows("total", "", *figures, "PeakIdle") == {None: (57, 90, 12)}
    assert stored.rows("total", "", *figures, hour=RECENT + HOUR) == {None: (40, 50)}
    assert stored.rows("total", "", *figures, hour=RECENT + 2 * HOUR) == {None: (0, 0)}
    assert stored.rows("site", "Tier", "Pilots", "ClaimedCores", "PeakClaimedCores", kind="slots") == {
        "T2": (2, 40, 60)
    }

    before = stored.trends()
    assert (stored.run("retention")["rolled_up"], stored.trends()) == (0, before)
    stored.server.request("DELETE", f"/{','.join(stored.dated_indices('trends'))}")
    assert (stored.run("retention")["rolled_up"], stored.trends()) == (4, before)

    stored.store(one_pass(RECENT + HOUR + 1200, jobs("al", 8), interval=800))  # as when parked rows are stored
    assert stored.run("retention")["rolled_up"] == 1
    assert stored.rows("user", "UserName", "Running", hour=RECENT + HOUR) == {"al": (4,), "ann": (20,)}


def test_snapshots_are_deleted_only_once_they_are_in_the_trends(stored):
    stored.store(one_pass(EXPIRED, jobs("ann", 3)), one_pass(EXPIRED, kind="negotiators"))
    assert len(stored.run("retention", "--dry-run")["expired"]) == 2
    assert roll_up(stored.pipeline, seconds=-1).waiting_since == {"queue": EXPIRED}
    assert stored.trends() == {}

    trends = f"{stored.prefix}-trends-{time.gmtime(EXPIRED).tm_year}.12.31"
    stored.server.request("PUT", f"/{trends}", {"settings": {"index.blocks.write": True}})
    stored.run("retention", expect=1)
    assert [len(stored.dated_indices(kind)) for kind in ("queue", "negotiators")] == [1, 0]
    stored.server.request("PUT", f"/{trends}/_settings", {"index.blocks.write": None})
    stored.run("retention")
    assert (stored.dated_indices("queue"), stored.rows("total", "", "Running", hour=EXPIRED)) == ([], {None: (3,)})


def test_a_short_retention_waits_for_the_last_hour_of_an_index(stored, monkeypatch):
    monday = EXPIRED - time.gmtime(EXPIRED).tm_wday * DAY
    stored.store(one_pass(monday - 150, jobs("ann", 3)))
    for seconds_later, indices, running in ((120, 1, {}), (HOUR, 0, {None: (3,)})):
        with monkeypatch.context() as patch:
            patch.setattr("archiver.upkeep.roll_up.time", Mock(wraps=time, time=lambda at=seconds_later: monday + at))
            stored.run("retention")
        assert len(stored.dated_indices("queue")) == indices
        assert stored.rows("total", "", "Running", hour=monday - HOUR) == running


def test_a_gauge_that_a_pass_lacks_is_unknown_and_not_0(stored):
    unmeasured = jobs("ann", 2)._replace(values={"Running": 2})
    stored.store(
        one_pass(RECENT, unmeasured), one_pass(RECENT + 180, jobs("ann", 6)), one_pass(RECENT + HOUR, unmeasured)
    )
    stored.run("retention")
    assert stored.rows("total", "", "Running", "RunningGpus") == {None: (4, 6)}
    assert stored.rows("total", "", "Running", "RunningGpus", hour=RECENT + HOUR) == {None: (2, None)}


def test_a_pass_that_two_releases_stored_counts_once(stored):
    monday = EXPIRED - time.gmtime(EXPIRED).tm_wday * DAY
    daily = f"{stored.prefix}-queue-{time.strftime('%Y.%m.%d', time.gmtime(monday))}"
    for row in one_pass(monday, jobs("ann", 3)):
        stored.server.request("PUT", f"/{daily}/_doc/{row.key.id}", row.body | {"schema_version": 1})
    stored.store(one_pass(monday, jobs("ann", 3)))
    assert [stored.run("retention", settings="[retention]\nsnapshots = 0")["rolled_up"] for _ in range(2)] == [1, 0]
    assert stored.rows("total", "", "Running", "PeakRunning", hour=monday) == {None: (3, 3)}


def test_an_erased_person_stays_out_and_privacy_rules_reach_old_snapshots_and_trends(stored):
    stored.store(one_pass(RECENT, jobs("ann", 3), jobs("bob", 4), jobs("cyril", 5)))
    stored.run("retention")
    assert stored.run("erase", "--user", "ann", "--yes")["counts"]["trends"] == 2
    assert stored.rows("total", "", "Running") == {None: (12,)}
    stored.store(one_pass(RECENT + 180, jobs("ann", 3), jobs("bob", 4), jobs("cyril", 5)))  # as from a backup
    assert stored.run("retention")["rolled_up"] == 1
    assert "ann" not in str(stored.trends())
    assert stored.rows("user", "UserName", "Running") == {"bob": (4,), "cyril": (5,), None: (1.5,)}

    assert [stored.run("reprocess", settings=HIDDEN)["trends"] for _ in range(2)] == [4, 0]
    hidden = stored.rows("user", "UserName", "Running")
    stored.store(one_pass(RECENT + HOUR, jobs("bob", 4), jobs("cyril", 5)))
    stored.run("retention", settings=HIDDEN)
    assert not any(name in str(stored.trends()) for name in ("bob", "cyril"))
    assert stored.rows("user", "UserName", "Running", hour=RECENT + HOUR) | {None: (1.5,)} == hidden

    stored.store(one_pass(RECENT + HOUR + 180))
    stored.run("retention", settings='[privacy]\ndrop = ["Owner"]')
    assert stored.rows("group", "UserName", "Running", hour=RECENT + HOUR) == {None: (4.5,)}


def test_the_daemon_takes_in_what_the_first_release_stored(each_archive, pool, start_cli, tmp_path):
    archive, server, schedd = each_archive, each_archive.server, pool.schedds[0]
    cluster = pool.submit(schedd, "executable = /bin/true\nhold = true\nqueue 2")
    try:
        held = len(schedd.queue("JobStatus == 5"))
        flags = ["--once", "--pool", pool.address, "--schedd", schedd.name, *archive.flags]
        assert run_release("run", *flags, env={"CONDOR_ARCHIVER_HISTORY_ENABLED": "false"}).status == 0
    finally:
        schedd.run("condor_rm", str(cluster))
    day, then = time.strftime("%Y.%m.%d", time.gmtime(EXPIRED)), time.strftime("%FT%TZ", time.gmtime(EXPIRED + 60))
    for kind in ("queue", "demand", "slots", "factories"):  # the same rows, as if it had run 100 days ago
        rows = server.documents(f"{archive.prefix}-{kind}-*").values()
        lines = [line for row in rows for line in ({"index": {}}, row | {"@timestamp": then})]
        assert not server.request("POST", f"/{archive.prefix}-{kind}-{day}/_bulk?refresh=true", lines)["errors"]

    start_cli("run", "--per-job-dir", tmp_path, *archive.flags)
    wait_until(lambda: not server.indices(f"{archive.prefix}-*-{day}"), what="the old day to go")
    rolled = Snapshots(server, archive.prefix, tmp_path / "reader")
    assert rolled.rows("schedd", "ScheddName", "Held", "RunningGpus", hour=EXPIRED) == {schedd.name: (held, None)}
    assert rolled.rows("total", "", "PeakCores", "Pilots", "TotalGpus", kind="slots", hour=EXPIRED) == {
        None: (8, 1, None)
    }


def test_report_reads_the_trends_by_itself_where_the_snapshots_are_gone(stored):
    def chart(since, *filters, name="jobs-in-the-queues", dashboard="overview", series="Running"):
        [found] = stored.run("report", dashboard, "--since", since, *filters)["dashboards"]
        [panel] = [each for each in found["panels"] if each["name"] == name]
        numbers = [row[panel["columns"].index(series)] for row in panel["rows"]]
        return [each for each in numbers if each is not None], " ".join(panel["notes"])[:18]

    years_ago = TODAY - 1500 * DAY
    stored.store(
        one_pass(years_ago, jobs("ann", 10), jobs("bob", 2, "B")),
        one_pass(years_ago + 5 * HOUR, jobs("bob", 4, "B")),  # the hours between were missed
        one_pass(years_ago + 9 * HOUR, kind="slots"),
        one_pass(RECENT, jobs("ann", 30)),
        one_pass(RECENT + 180, jobs("ann", 50)),
    )
    assert chart("5y") == ([8, 40], "")
    stored.run("retention", settings="[retention]\nsnapshots = 0")
    assert chart("5y") == ([8, 40], "From hourly trends")
    stored.run("retention")
    assert len(stored.dated_indices("queue")) == 1
    assert chart("5y") == ([8, 40], "From hourly trends")
    assert chart("5y", "--user", "ann", "--site", "A") == ([5, 40], "From hourly trends")
    assert chart(years_ago, "--until", years_ago + DAY) == ([8], "From hourly trends")
    assert chart("5y", name="cores-in-use-by-site", series="B") == ([12, 0], "From hourly trends")
    assert chart("5y", "--task", "t") == ([40], "Only as far back a")
    assert chart(RECENT, "--until", RECENT + HOUR) == ([30, 50], "")
    assert chart("5y", dashboard="trends", name="peaks-of-the-whole-pool", series="Peak running")[0] == [12, 50]


def test_a_whole_day_takes_no_more_searches_than_one_hour(stored):
    nodes = stored.pipeline.client.transport._nodes

    def searches_for(day, hours):
        stored.store(*(one_pass(day + hour * HOUR, jobs("ann", hour + 1)) for hour in range(hours)))
        with mock.patch.object(nodes, "perform_request", wraps=nodes.perform_request) as request:
            assert roll_up(stored.pipeline).hours == hours
        return sum("-queue-" in call.args[1] for call in request.call_args_list)

    assert 0 < searches_for(RECENT - DAY, 1) == searches_for(RECENT, 24)
    assert stored.rows("total", "Level", "Running", hour=RECENT + 23 * HOUR) == {"total": (24,)}
