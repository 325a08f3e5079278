"""The daemon's check, and what the command and the site make of it, on the stand-in server under a set clock."""

import json
import re
import time

import pytest

from archiver.core.errors import StoreError, UsageError
from archiver.daemon import problem_tasks
from archiver.daemon.sampling_tasks import health_rows
from archiver.daemon.service import _forget_dropped_sources
from archiver.questions.problems.conditions import CONDITIONS
from archiver.questions.problems.wording import labelled
from archiver.records.kinds import GAUGE_KINDS
from archiver.records.snapshots.model import Health
from archiver.records.snapshots.rows import Row, documents, key_of, pass_row
from archiver.state import keys
from archiver.state.state import SourceStatus
from tests.lab.support import CHECKOUT
from tests.runs import ran

INTERVAL, HOUR, DAY = 150, 3600, 86400
ODD = "<b>x</b>\x1b[2J"


class Pool:
    """Two schedds, whose state each sample is given. One has Ann's jobs, and the other Bob's."""

    def __init__(self, archive, monkeypatch):
        self.archive, self.now = archive, int(time.time()) - 2 * DAY
        monkeypatch.setattr(time, "time", lambda: self.now)
        # The stand-in has no aliases.
        monkeypatch.setattr(problem_tasks, "move_now_aliases", lambda client, *_: client.refresh("condor-*") and None)

    def sample(self, seconds=INTERVAL, *, held=0, silent=(), missing_pools=(), other_archivers=None, cycle_end=None):
        self.now += seconds
        queue, schedds = [], []
        for schedd, user in {"ap1": "ann", ODD: "bob"}.items():
            schedds.append(Row("schedd", key_of(Pool="cm", ScheddName=schedd), {"Answered": schedd not in silent}))
            if schedd not in silent:
                counts = {"Running": 5, "RunningCores": 20, "Held": held * (schedd == "ap1")}
                queue.append(Row("schedd", key_of(ScheddName=schedd), counts))
                queue.append(Row("group", key_of(ScheddName=schedd, UserName=user, UserId=user), counts))
        kinds = {"queue": [*queue, pass_row(1, silent)], "schedds": [*schedds, pass_row(1, silent)]}
        kinds |= {"slots": [pass_row(1, missing_pools)], "health": health_rows([], "here", "1/1", self.now)}
        cycle = Row("negotiator", key_of(Pool="cm", NegotiatorName="neg"), {"LastNegotiationCycleEnd0": cycle_end})
        kinds["negotiators"] = [*[cycle] * bool(cycle_end), pass_row(1, [])]
        for name, statuses in (other_archivers or {}).items():
            kinds["health"] += health_rows(statuses, name, "2/2", self.now)
        self.archive.store(
            documents=[
                row
                for kind, rows in kinds.items()
                for row in documents(kind, GAUGE_KINDS[kind], self.now, INTERVAL, rows)
            ]
        )
        return self.check()

    def check(self):
        assert problem_tasks._check(self.archive.pipeline, self.now, INTERVAL).problems == []
        self.memory = self.archive.state.get(keys.problems(archive=self.archive.config.archive_id))
        return [(problem.kind, problem.subject) for problem in self.memory.listed]

    def ask(self, *words):
        result = self.archive.run("problems", "--json", *words, statuses=(0, 3))
        problems = json.loads(result.stdout)["problems"]
        assert result.exit_code == 3 * any(problem["until"] is None for problem in problems)
        return problems

    def kinds(self, *words):
        return [problem["kind"] for problem in self.ask(*words)]


@pytest.fixture
def pool(make_archive, monkeypatch):
    return Pool(make_archive(web={"user_header": "X-Remote-User", "operators": ["olga"], "cache": 0}), monkeypatch)


def test_held_jobs_are_a_problem_until_they_go_and_not_only_for_an_hour(pool):
    assert pool.sample(held=1000) == pool.sample(held=1200) == []  # under a quarter more
    assert pool.sample(held=1300) == pool.sample(2 * HOUR, held=1300) == [("held_jobs", "ap1")]
    assert [(each["jobs"], each["message"]) for each in pool.ask()] == [
        (300, "The held jobs on ap1 have risen from 1,000 to 1,300.")
    ]
    assert pool.sample(silent=["ap1"]) == [("schedd_silent", "ap1"), ("held_jobs", "ap1")]
    assert pool.sample(held=1010) == []


def test_jobs_that_were_held_while_nobody_looked_are_found_and_given_up_after_a_day(pool):
    pool.sample()
    assert pool.sample(3 * HOUR, held=5000) == pool.sample(held=5000) == [("held_jobs", "ap1")]
    assert pool.sample(DAY, held=5000) == []
    assert list(map(labelled, pool.memory.known)) == [
        "No longer checked: The held jobs on ap1 have risen from 0 to 5,000."
    ]


def test_a_negotiator_that_stays_dead_stays_a_problem(pool):
    pool.sample(cycle_end=pool.now)
    assert [pool.sample(20 * HOUR) for _ in range(2)] == [[("negotiation_stalled", "neg")]] * 2
    assert pool.sample(cycle_end=pool.now) == []


def test_old_snapshots_give_no_all_clear(pool):
    pool.sample()
    pool.now += 8 * DAY
    pool.archive.store(documents=documents("health", Health, pool.now, INTERVAL, health_rows([], "x", "2/2", pool.now)))
    assert pool.archive.json("problems")["has_snapshots"] is False


def test_a_daemon_forgets_the_sources_that_it_no_longer_reads(make_archive):
    archive = make_archive(pool=["cm"], schedd=["ap*"], shard="1/2", notify={"mail": "ops"}, history={"epochs": False})
    ours, theirs = (
        next(f"ap{n}" for n in range(99) if archive.config.in_shard(f"ap{n}") is side) for side in (True, False)
    )
    kept = ["archive:ledger", "archive:mail", "files", "pool:cm", f"schedd:{ours}", "snapshots:pool"]
    for source in (*kept, "archive:webhook", "per-job:/dir", "pool:old", f"schedd:{theirs}", f"epochs:{ours}"):
        archive.state.note_failure(source, "it failed")
    _forget_dropped_sources(archive.config, archive.state)
    assert [source.name for source in archive.state.sources()] == kept


def test_the_filter_keeps_the_problems_of_its_places_or_of_its_jobs_places(pool):
    pool.sample()
    pool.sample(held=300, silent=[ODD])
    assert pool.kinds() == ["schedd_silent", "held_jobs"]
    assert pool.kinds("--schedd", "ap1") == pool.kinds("--user", "ann") == ["held_jobs"]
    assert pool.kinds("--user", "bob") == ["schedd_silent"]
    assert pool.kinds("--user", "bob", "--schedd", "ap1") == []
    with pytest.raises(Exception, match=r"knows no schedd 'AP1 '. Did you mean ap1\?"):
        pool.ask("--schedd", "AP1 ")
    assert pool.sample(missing_pools=["cm"]) == []  # as when the archiver of that pool has stopped
    pool.archive.state.note_failure("pool:cm", "no answer")
    pool.sample(missing_pools=["cm"])
    assert pool.kinds("--schedd", "ap1") == ["collector_silent"]


def test_a_time_range_gives_the_list_as_it_was_and_the_problems_that_ended(pool):
    pool.sample()
    pool.sample(silent=["ap1"]), pool.sample(silent=["ap1"])
    then = pool.now
    pool.sample(), pool.sample()
    assert (pool.ask(), pool.kinds("--until", then + 1), pool.kinds("--until", then - 290)) == (
        [],
        ["schedd_silent"],
        [],
    )
    assert pool.kinds("--until", then - INTERVAL - 1) == []
    assert pool.kinds("--until", then + INTERVAL - 1) == ["schedd_silent"]
    [ended] = pool.ask("--since", "1h")
    times = [time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at)) for at in (then - INTERVAL, then)]
    assert [ended[key] for key in ("since", "until", "jobs", "cores")] == [*times, 5, 20]


def test_the_sites_cache_makes_no_data_seem_stale(make_archive, monkeypatch):
    pool = Pool(make_archive(web={"user_header": "X-Remote-User", "cache": HOUR}), monkeypatch)
    pool.now -= pool.now % HOUR
    pool.sample()
    status, page = pool.archive.visit("/", "ann")
    assert (status, "Nothing needs attention" in page, "has not reported" in page) == (200, True, False)


def test_a_missing_webhook_file_fails_before_there_is_news(make_archive, tmp_path):
    archive = make_archive(notify={"webhook_file": str(tmp_path / "webhook")})
    with pytest.raises(UsageError, match="webhook_file: cannot read"):
        problem_tasks._notify("webhook", archive.pipeline, None)


def test_a_silent_schedds_page_gives_advice_and_no_wrong_cause(pool):
    pool.sample(silent=["ap1"])
    pool.now += 1
    for path in ("/schedd/ap1", "/schedd?schedd=ap1"):
        page = pool.archive.visit(path, "olga")[1]
        assert ("its SchedLog" in page, "Not read: ap1." in page, "Fed by snapshots" in page) == (True, True, False)


def test_a_stopped_archiver_heads_the_last_list_and_every_page(pool):
    pool.archive.store(ran(1, pool.now - 2 * HOUR, 1))
    pool.sample(), pool.sample(silent=[ODD])  # its jobs would rank the schedd first
    pool.now += 3 * INTERVAL + 59
    assert pool.kinds() == ["schedd_silent"]
    assert 'class="banner"' not in pool.archive.visit("/dashboard/health")[1]
    pool.now += 13 * HOUR - 509
    assert pool.kinds() == ["archiver_stopped", "schedd_silent"]
    for path in ("/", "/dashboard/health", "/jobs", "/usage", "/why", "/problems", "/schedd/ap1"):
        banners = re.findall(r'class="banner"[^>]*>([^<]*?) ?<', pool.archive.visit(path, "ann")[1])
        assert (path, banners) == (path, ["The archiver has not reported for 13 h, so nothing newer is known."])


def test_the_list_heads_the_overview_and_the_subjects_page_and_a_name_stays_text(pool, tmp_path):
    pool.sample()
    pool.sample(held=300, silent=[ODD])
    overview, of_ap1, usage = (pool.archive.visit(path, "ann")[1] for path in ("/", "/schedd/ap1", "/usage"))
    assert ("2 problems need" in overview, "1 problem needs" in of_ap1, "attention" in usage) == (True, True, False)
    assert overview.index("does not answer") < overview.index("<article")
    [link] = re.findall(r'<a href="([^"]*)">The schedd &lt;b&gt;x', overview)
    assert pool.archive.visit(link, "ann")[0] == 200
    printed = pool.archive.run("problems", statuses=[3]).stdout + pool.archive.run("report").stdout
    assert (printed.count("The schedd <b>x</b>\\x1b[2J does not answer"), "\x1b" in printed + overview) == (2, False)
    pool.archive.run("report", "overview", "--html", tmp_path / "page.html")
    assert "The schedd &lt;b&gt;x&lt;/b&gt;\\x1b[2J does not answer" in (tmp_path / "page.html").read_text()
    headed = {
        name: pool.archive.json("report", name)["dashboards"][0]["problems"] for name in ("schedds", "site", "health")
    }
    assert {name: len(problems) for name, problems in headed.items()} == {"schedds": 2, "site": 0, "health": 1}
    assert json.loads(pool.archive.visit("/problems?format=json")[1])["problems"] == pool.ask()
    assert pool.archive.visit("/problems?format=csv")[1].count("\n") == 3


def test_snapshots_that_stop_under_a_working_archiver_end_no_problem(pool):
    pool.sample(silent=["ap1"])
    pool.now += HOUR
    pool.archive.store(
        documents=documents("health", Health, pool.now, INTERVAL, health_rows([], "here", "1/1", pool.now))
    )
    assert pool.check() == [("schedd_silent", "ap1"), ("snapshots_stale", "")]
    assert pool.kinds() == ["schedd_silent", "snapshots_stale"]


def test_a_silent_schedd_is_one_problem_and_not_one_for_each_of_its_sources(pool):
    for seconds in (INTERVAL, HOUR, INTERVAL):
        for source in ("schedd:ap1", "epochs:ap1", "snapshots:pool", "per-job:/dir"):
            pool.archive.state.note_failure(source, "it timed out.")
        listed = pool.sample(seconds, silent=["ap1"])
    assert listed == [("schedd_silent", "ap1"), ("source_failing", "per-job:/dir")]
    assert pool.sample() == [("source_failing", "per-job:/dir")]  # the others get their time to recover


def test_another_shards_troubles_and_its_stop_are_listed_unless_its_sources_have_moved(pool):
    def source(name, **state):
        return SourceStatus(f"schedd:{name}", pool.now, state.pop("last_success", pool.now + HOUR), **state)

    def statuses(backlog):
        troubles = {"torn": {"gaps": 2}, "refused": {"dead_letters": 3}, "blocked": {"parked": 4}}
        troubles |= {"late": {"last_success": pool.now - HOUR}, "odd": {"warnings": ["look"]}}
        troubles |= {"swamped": {"backlog": backlog}, "catching up": {"backlog": 90_000 - backlog}, "sound": {}}
        return {"there": [source(name, **state) for name, state in troubles.items()]}

    pool.sample(other_archivers=statuses(20_000))
    listed = pool.sample(HOUR, other_archivers=statuses(30_000))
    assert [(kind, name.removeprefix("schedd:")) for kind, name in listed] == [
        ("gap", "torn"),
        ("backlog_growing", "swamped"),
        ("records_parked", "blocked"),
        ("dead_letters", "refused"),
        ("source_lagging", "late"),
        ("source_warning", "odd"),
    ]
    pool.archive.state.note_success("per-job:/dir", pool.now + DAY)
    assert ("shard_stopped", "2/2 on there") in set(pool.sample(HOUR)) & set(pool.sample(2 * DAY))
    assert pool.sample(other_archivers={"renamed": [source(each.source.name) for each in statuses(0)["there"]]}) == []


def test_a_daemon_whose_server_is_away_says_so_and_keeps_what_it_knew(pool, monkeypatch):
    def refuse(*_):
        raise StoreError("cannot reach http://secret.example.org:9200", "Start it.")

    for _ in range(2):
        pool.archive.state.note_failure("per-job:/private", "permission denied")
        pool.sample(HOUR, silent=["ap1"])
    monkeypatch.setattr(pool.archive.client, "list_indices", refuse)
    for _ in range(2):
        pool.now += HOUR
        pool.archive.state.note_failure("per-job:/dir", "cannot reach the server")
        assert sorted(pool.check()) == [
            ("archive_unreadable", ""),
            ("schedd_silent", "ap1"),
            ("source_failing", "per-job:/private"),
        ]
    assert "secret" not in str(pool.archive.state.get(keys.problems(archive=pool.archive.config.archive_id)))


def test_without_a_daemon_the_jobs_are_judged_and_the_answer_says_what_was_not(make_archive):
    archive, start = make_archive(), int(time.time()) - 5 * HOUR
    archive.store(*(ran(number, start, 1, host=f"wn{number % 3}") for number in range(30)))
    assert archive.run("problems").stdout.splitlines()[0] == "Nothing needs attention"
    assert "no recent snapshot, so schedds and slots were not checked" in archive.run("problems").stdout
    archive.store(*(ran(100 + number, start + 60 * number, 2, host="wn1", ExitCode=9) for number in range(20)))
    [problem] = archive.json("problems", statuses=[3])["problems"]
    assert problem["message"] == "The machine wn1 at North fails jobs: 20 of its last 20 runs failed."
    assert problem["since"] == time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(start + 2 * HOUR))
    for path, is_named in {"/host/wn1": True, problem["page"]: True, "/site/North": True, "/host/wn2": False}.items():
        assert (path, problem["message"] in archive.visit(path)[1]) == (path, is_named)


def test_the_manual_lists_every_kind_with_its_alert():
    rows = re.findall(r"(?m)^\| `(\w+)` \|.*\| `(Condor\w+)` \|$", (CHECKOUT / "docs/problems.md").read_text())
    assert dict(rows) == {kind: condition.alert for kind, condition in CONDITIONS.items()}
