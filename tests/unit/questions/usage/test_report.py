"""The report that people send: the site's keys, cost, allocations, available cores and the period before."""

import csv
import io
import json
import time
from dataclasses import replace
from datetime import date

import pytest

from archiver.core.errors import UsageError
from archiver.core.times import DAY, TimeRange
from archiver.questions.filters import Filter
from archiver.questions.ownership import visible_to
from archiver.questions.usage.allocations import allocation_year
from archiver.questions.usage.comparison import period_before
from archiver.questions.usage.question import usage_of
from archiver.questions.usage.wording import usage_json
from archiver.records.snapshots.rows import Row, documents
from archiver.records.snapshots.trends import TRENDS, Trend
from archiver.store.archive import Archive
from tests.queues import read_queue, running
from tests.runs import HOUR, at, dagman, ran

PROJECTS = """Project,Department,PI,email,allocation_core_hours,allocation_start
higgs,Physics,Curie,curie@example.org,350,
stars,physics,Rubin,rubin@example.org,50,2024-11-01
genes,Biology,Curie,genes@example.org,9000,
idle,Biology,,,70,
"""
NOVEMBER = "--month", "2025-11"
RELEASED_COLUMNS = (
    "jobs,core_hours,cpu_hours,gpu_hours,memory_gib_hours,good_core_hours,good_share,cpu_efficiency,gpu_efficiency,"
    "memory_efficiency,wasted_core_hours,wasted_gpu_hours,wasted_memory_gib_hours,starts_per_job,holds_per_job,"
    "short_job_share,"
)


def gpus(number, model):
    return {"RequestGPUs": number, "MachineAttrGPUs_DeviceName0": model}


def slots(start, hours, taken_back=0, **cores):
    """The trends of sites that had these cores for some hours."""
    levels = [("site", (("Site", site),), count) for site, count in cores.items()]
    rows = [
        Row(level, (("Kind", "slots"), *key), {"Cores": count, "UnavailableCores": taken_back})
        for level, key, count in [*levels, ("total", (), sum(cores.values()))]
    ]
    return [row for hour in range(hours) for row in documents(TRENDS, Trend, at(start) + hour * HOUR, HOUR, rows)]


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    (path := tmp_path_factory.mktemp("tables") / "projects.csv").write_text(PROJECTS)
    return path


@pytest.fixture(scope="module")
def pool(make_module_archive, tables):
    """In November higgs has 100 + 20 core hours, stars 60, genes 30, `secret` 8, and no project 2."""
    archive = make_module_archive(usage={"tables": [tables]})
    archive.store(
        ran(1, at("2025-10-01T01:00"), 20, cores=8, ProjectName="higgs"),
        ran(2, at("2025-10-09"), 40, user="bob", ProjectName="stars"),
        ran(3, at("2025-11-03"), 25, cores=4, ProjectName="higgs", **gpus(2, "NVIDIA A100")),
        ran(4, at("2025-11-10"), 10, cores=2, user="bob", ProjectName="higgs", ExitCode=1, **gpus(1, "Tesla T4")),
        ran(5, at("2025-11-12"), 30, cores=2, user="bob", site="South", ProjectName="stars"),
        ran(6, at("2025-11-20"), 30, user="carol", site="South", ProjectName="genes"),
        ran(7, at("2025-11-21"), 8, user="dave", ProjectName="secret"),
        ran(8, at("2025-11-30T22:00"), 2, user="dave"),
        dagman(9, at("2025-11-20"), 1, user="carol", ProjectName="genes"),
    )
    archive.update_ledger()
    return archive


@pytest.fixture
def usage(pool, tables, monkeypatch):
    monkeypatch.setenv("CONDOR_ARCHIVER_USAGE_TABLES", str(tables))
    return lambda *words: pool.json("usage", *words)


def column(answer, name="core_hours", rows="rows"):
    return {",".join(str(row[key]) for key in answer["by"] if key in row): row[name] for row in answer[rows]}


def test_a_tables_keys_come_from_the_ledger_and_a_missing_name_has_its_own_row(usage):
    answer = usage(*NOVEMBER, "--by", "department")
    assert column(answer) == {"Physics": 180, "Biology": 30, "secret (not listed)": 8, "None": 2}
    assert (answer["from_ledger"], answer["total"]["core_hours"], answer["total"]["failed_jobs"]) == (True, 220, 1)
    assert "table of projects lacks secret (8 core hours). Such a name has a row" in answer["warnings"][0]


def test_conditions_on_one_key_are_alternatives_and_on_several_keys_must_all_hold(usage):
    def where(*conditions):
        return usage(*NOVEMBER, *(word for text in conditions for word in ("--where", text)))

    physics = where("Department=physics")
    assert (column(physics), physics["left_out"]) == ({"alice": 100, "bob": 80}, [])
    assert "lacks secret (8 core hours). That usage is left out" in physics["warnings"][0]
    assert [left_out.get("jobs") for left_out in where("department=Biology")["left_out"]] == [1]
    assert column(where("department=Physics", "department=Biology", "pi=Curie")) == {
        "alice": 100,
        "carol": 30,
        "bob": 20,
    }
    south = where("department=Physics", "site=South")
    assert (column(south), south["unlisted"]) == ({"bob": 60}, [])
    assert column(where("RequestCpus=2.0")) == {"bob": 80}
    assert column(where("project=(none)", "project=genes")) == {"carol": 30, "dave": 2}


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["--where", "department=Fysics"], "Did you mean Physics"),
        (["--where", "departmnt=Physics"], "Did you mean department"),
        (["--where", "department!=Physics"], "KEY=VALUE"),
        (["--sort", "cost"], "when it applies"),
    ],
)
def test_a_wrong_option_names_its_remedy(usage, words, remedy):
    with pytest.raises(UsageError, match=remedy):
        usage(*words)


def test_subtotals_are_in_the_table_and_not_among_the_rows_of_csv_or_json(pool, usage):
    words = *NOVEMBER, "--by", "pi,user"
    answer = usage(*words)
    assert column(answer, rows="subtotals") == {"Curie": 150, "Rubin": 60, "secret (not listed)": 8, "None": 2}
    text = pool.run("usage", *words, "--format", "csv").stdout
    assert text.startswith(f"pi,user,{RELEASED_COLUMNS}")
    assert sum(float(row["core_hours"]) for row in csv.DictReader(io.StringIO(text))) == sum(column(answer).values())
    lines = [line.split() for line in pool.run("usage", *words).stdout.splitlines()]
    assert [line[1:4] for line in lines if line[:1] == ["Curie"]][:4] == [
        ["alice", "1", "100.0"],
        ["carol", "1", "30.0"],
        ["bob", "1", "20.0"],
        ["Subtotal", "3", "150.0"],
    ]


def test_the_days_under_a_subtotal_are_in_their_own_order(pool):
    lines = pool.run("usage", *NOVEMBER, "--by", "user,day", "--user", "bob").stdout.splitlines()
    days = [line.split()[1] for line in lines if line.startswith("bob")]
    assert days[:4] == ["2025-11-10", "2025-11-12", "2025-11-13", "Subtotal"]


def test_the_table_leaves_out_what_is_empty(pool):
    text = pool.run("usage", "--user", "carol").stdout
    assert [label for label in ("Core hours", "GPU", "Running", "Cost", "Failed", "Holds") if label in text] == [
        "Core hours"
    ]


def test_gpus_cost_by_model_and_a_model_without_a_price_is_named(usage, monkeypatch):
    monkeypatch.setenv("CONDOR_ARCHIVER_USAGE_CORE_HOUR_PRICE", "0.5")
    monkeypatch.setenv("CONDOR_ARCHIVER_USAGE_GPU_HOUR_PRICE", '{ "*A100" = 3 }')
    answer = usage(*NOVEMBER, "--sort", "cost", "--limit", 2)
    assert column(answer, "cost") == {"alice": 100 * 0.5 + 50 * 3, "bob": 80 * 0.5}
    assert (answer["others"]["cost"], answer["total"]["cost"]) == (40 * 0.5, 260)
    assert "The cost lacks 10.0 GPU hours on Tesla T4" in answer["warnings"][0]
    monkeypatch.delenv("CONDOR_ARCHIVER_USAGE_GPU_HOUR_PRICE")
    assert "The cost lacks 60.0 GPU hours," in usage(*NOVEMBER)["warnings"][0]


def test_an_allocation_is_used_from_the_start_of_its_year_and_runs_out_at_the_latest_pace(usage):
    answer = usage(*NOVEMBER, "--by", "project")
    names = "name", "first_day", "used_core_hours", "is_used_up", "runs_out"
    assert [tuple(allocation[name] for name in names) for allocation in answer["allocations"]] == [
        ("stars", "2025-11-01", 60, True, None),
        ("higgs", "2025-01-01", 160 + 120, False, "2025-12-18"),  # 70 hours are left, at 4 a day
        ("genes", "2025-01-01", 30, False, None),
        ("idle", "2025-01-01", 0, False, None),
    ]
    assert "allocations is counted only from 2025-10-01" in answer["warnings"][0]


def test_an_allocation_counts_once_however_the_rows_are_split(usage):
    name = "allocation_core_hours"
    by_department = column(usage(*NOVEMBER, "--by", "department"), name)
    assert by_department == {"Physics": 400, "Biology": 9070, "secret (not listed)": None, "None": None}
    split = usage(*NOVEMBER, "--by", "project,user,day")
    assert [row for row in split["rows"] if name in row] == []
    assert (column(split, name, "subtotals")["higgs"], split["total"][name]) == (350, 350 + 50 + 9000 + 70)
    assert column(usage(*NOVEMBER, "--by", "department,project"), name, "subtotals") == by_department
    assert usage(*NOVEMBER, "--project", "higgs")["total"][name] == 350
    assert usage(*NOVEMBER, "--user", "bob", "--by", "project")["allocations"] == []


def test_a_department_has_the_use_of_its_projects_allocations(usage, pool, tables):
    assert column(usage(*NOVEMBER, "--by", "department"), "allocation_used_core_hours")["Physics"] == 160 + 120 + 60
    text = pool.run(
        "usage", *NOVEMBER, "--by", "department,user", env={"CONDOR_ARCHIVER_USAGE_TABLES": str(tables)}
    ).stdout
    assert "Physics 400 340.0" in " ".join(text.split())


@pytest.mark.parametrize("options", [[], ["--limit", 1]])
def test_the_departments_allocations_add_up_although_one_has_no_row(pool, tables, options):
    env = {"CONDOR_ARCHIVER_USAGE_TABLES": str(tables)}
    text = pool.run("usage", "--month", "2025-10", "--by", "department", *options, env=env).stdout
    assert "Biology 9,070 0.0 Physics 400 200.0 Total 9,470 200.0" in " ".join(text.split())


def test_a_field_gives_the_same_allocations_as_its_key(usage):
    for words in (["--by", "Project"], ["--where", "Project=higgs"]):
        assert usage(*NOVEMBER, *words)["allocations"] == usage(*NOVEMBER, *map(str.lower, words))["allocations"] != []


def test_the_site_can_ask_for_a_project_together_with_no_project(pool):
    page = pool.visit("/usage?month=2025-11&where=project=genes&where=project=(none)&format=json")[1]
    assert json.loads(page)["total"]["core_hours"] == 30 + 2


def test_an_accent_matches_however_it_is_typed(pool, tmp_path):
    (table := tmp_path / "projects.csv").write_text("project,pi\ngenes,Zo\u00eb\n")
    answer = pool.json("usage", "--where", "pi=Zoe\u0308", env={"CONDOR_ARCHIVER_USAGE_TABLES": str(table)})
    assert answer["total"]["core_hours"] == 30


def test_a_cut_table_shows_the_gpu_hours_of_the_rest(pool):
    assert "GPU hours" in pool.run("usage", *NOVEMBER, "--by", "project", "--sort", "project", "--limit", 1).stdout


def test_a_year_that_began_on_a_leap_day_has_an_anniversary():
    assert allocation_year(date(2024, 2, 29), date(2026, 2, 27)) == (date(2025, 2, 28), date(2026, 2, 28))


def test_a_visitor_learns_nothing_of_others_from_the_tables(pool):
    archive = Archive.open(pool.config, pool.client)
    archive = replace(archive, visible=visible_to(archive, "bob"))
    november = Filter(times=TimeRange.of_month("2025-11"))
    answer = usage_json(usage_of(archive, november, ["project"], where=["department=Physics"]))
    assert [allocation["name"] for allocation in answer["allocations"]] == ["stars"]  # higgs has alice's hours too
    assert [word for word in ("secret", "genes", "idle", "alice", "@") if word in str(answer)] == []
    assert usage_of(archive, november, ["project"], where=["pi=Curi"]).rows == []
    with pytest.raises(UsageError, match="only operators"):
        usage_of(archive, november, ["email"])


def test_each_row_is_compared_with_the_month_before_if_the_archive_has_that(usage):
    answer = usage(*NOVEMBER)
    assert column(answer, "core_hours_change") == {"alice": 100 / 160 - 1, "bob": 1, "carol": None, "dave": None}
    assert (answer["previous"]["total"]["core_hours"], answer["total"]["core_hours_change"]) == (200, 0.1)
    assert usage("--month", "2025-10")["previous"] is None


@pytest.mark.parametrize(
    ("zone", "since", "until", "now", "expected"),
    [
        ("UTC", "2026-03-01", "2026-04-01", "2026-05-01", ("2026-02-01", "2026-03-01")),
        ("UTC", "2026-03-01", "2026-04-01", "2026-03-10T06:00", ("2026-02-01", "2026-02-10T06:00")),
        ("UTC", "2026-03-01", "2026-04-01", "2026-03-31", ("2026-02-01", "2026-03-01")),
        ("UTC", "2026-03-08T05:00", None, "2026-03-10T05:00", ("2026-03-06T05:00", "2026-03-08T05:00")),
        # The week before has the 25 hours of 25 October.
        ("Europe/London", "2026-10-26", "2026-11-02", "2026-12-01", ("2026-10-18T23:00", "2026-10-26")),
    ],
)
def test_like_is_compared_with_like(zone, since, until, now, expected):
    assert period_before(TimeRange(at(since), until and at(until)), zone, at(now)) == tuple(map(at, expected))


def test_hours_without_a_snapshot_do_not_lower_the_available_cores(make_archive):
    archive = make_archive()
    trends = [*slots("2025-11-03", 3, North=10, South=5), *slots("2025-11-06T20:00", 2, 1, North=21)]
    archive.store(ran(1, at("2025-11-03"), 36, cores=10), documents=trends)
    days = "--since", "2025-11-03", "--until", "2025-11-07"
    answer = archive.json("usage", *days, "--by", "site")
    assert column(answer, "available_core_hours") == {"North": 48 * 10 + 48 * 20, "South": 48 * 5}
    assert (column(answer, "used_share"), answer["sampled_hours"]) == ({"North": 0.25, "South": 0}, 5)
    by_day = archive.json("usage", *days, "--by", "day", "--site", "North")
    assert list(column(by_day, "available_core_hours").values()) == [240, 240, 480, 480]
    text = archive.run("usage", *days).stdout
    assert "21% of the 1,680 available core hours. Available cores are sampled from the pool, in 5 of" in text
    for words in ([*days, "--user", "alice"], NOVEMBER):  # the trends cover too little of the month
        assert "available_core_hours" not in archive.json("usage", *words)["total"]


def test_a_month_is_that_of_the_time_zone(pool):
    words = "usage", *NOVEMBER, "--user", "dave", "--time-zone", "europe/berlin"
    assert pool.run(*words).stdout.startswith("HTCondor usage in 2025-11 (Europe/Berlin)")
    assert column(pool.json(*words, "--by", "week")) == {"2025-11-17": 8, "2025-11-24": 1}


def test_a_new_pool_reports_its_running_job(make_archive):
    archive, start = make_archive(), int(time.time()) - 2 * HOUR
    read_queue(archive, start + HOUR, running(1, start, cores=4))
    answer = archive.json("usage")
    assert (column(answer), column(answer, "running_core_hours"), answer["warnings"]) == (*[{"alice": 4}] * 2, [])
    finished = archive.json("usage", "--finished-only")
    assert (finished["rows"], "still running" in finished["warnings"][0]) == ([], True)
    read_queue(archive, start + HOUR, schedd="ap2", read_at=start - DAY)
    assert "since their queue was last read: ap2" in archive.json("usage")["warnings"][0]
    assert archive.json("usage", "--until", start - DAY)["queues_behind"] == {}


def test_the_ledger_answers_for_deleted_jobs_and_other_keys_say_what_they_lack(make_archive):
    archive = make_archive(retention={"usage": 0})
    archive.store(ran(1, at("2025-10-01"), 2), ran(2, at("2025-10-31"), 3), ran(3, at("2025-11-30"), 7))
    archive.update_ledger()

    def ask(*words):
        answer = archive.json("usage", *words)
        return answer["total"]["core_hours"], " ".join(answer["warnings"][:-1])

    archive.client.delete_index("condor-jobs-2025.10")
    assert (ask("--month", "2025-10"), ask(*NOVEMBER)) == ((5, ""), (7, ""))
    assert ask(*NOVEMBER, "--by", "host") == (7, "")
    assert "jobs, which have been deleted" in ask("--by", "host")[1]
    assert "midnight is that of UTC" in ask("--month", "2025-10", "--time-zone", "Asia/Tokyo")[1]
    assert "ask for whole days" in ask("--since", "2025-10-01T01:00", "--until", "2025-11-01")[1]
    for index in Archive.open(archive.config, archive.client).index_states("jobs"):
        archive.client.delete_index(index)
    assert ask("--since", "2025-10-01", "--until", "2025-12-01") == (12, "")
    assert archive.json("usage", *NOVEMBER)["total"]["core_hours_change"] == 0.4


@pytest.mark.parametrize("key", ["user", "host"])
def test_a_deleted_month_that_one_job_has_begun_again_does_not_pass_for_whole(make_archive, key):
    archive, back = make_archive(retention={"usage": 0}), ran(2, at("2025-10-31"), 3)
    archive.store(ran(1, at("2025-10-01"), 20), back, ran(3, at("2025-11-30"), 6))
    archive.update_ledger()
    archive.client.delete_index("condor-jobs-2025.10")
    archive.store(back)
    assert "no job that ended before" in archive.json("usage", "--month", "2025-10", "--by", key)["warnings"][0]
    assert archive.json("usage", *NOVEMBER, "--by", key)["previous"] is None


def test_an_answer_that_lacks_deleted_jobs_has_no_share_of_the_available_cores(make_archive):
    archive = make_archive(retention={"usage": 0})
    archive.store(ran(1, at("2025-10-31"), 12), ran(2, at("2025-11-01"), 12))
    archive.pipeline.write(slots("2025-10-31", 48, North=1))
    archive.update_ledger()
    archive.client.delete_index("condor-jobs-2025.10")
    days = ("usage", "--since", "2025-10-31", "--until", "2025-11-02", "--by")
    assert [archive.json(*days, key)["total"].get("used_share") for key in ("user", "host")] == [0.5, None]


def test_deleted_jobs_are_told_of_wherever_they_ran_in_the_period(make_archive):
    archive, back = make_archive(retention={"usage": 0}), ran(4, at("2025-11-20"), 1)
    archive.store(ran(1, at("2025-09-05"), 2), ran(2, at("2025-10-09"), 3), ran(3, at("2025-10-31T20:00"), 9), back)
    archive.store(ran(5, at("2025-11-20"), 1), ran(6, at("2025-12-09"), 1))
    archive.update_ledger()
    archive.client.delete_index("condor-jobs-2025.11")

    def warnings(month, *words):
        return " ".join(archive.json("usage", "--month", month, *words)["warnings"])

    for _ in range(2):  # the second time, one job has brought the month's index back
        lacking = [month for month in range(9, 13) if "been deleted" in warnings(f"2025-{month:02}", "--by", "task")]
        assert lacking == [10, 11]
        assert "deleted" not in warnings("2025-10") + warnings("2025-09", "--time-zone", "Asia/Tokyo")
        assert "midnight is that of UTC" in warnings("2025-10", "--time-zone", "Asia/Tokyo")
        assert archive.json("usage", "--month", "2025-12", "--by", "task")["previous"] is None
        archive.store(back)
        archive.update_ledger()
