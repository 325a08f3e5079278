"""`usage` against a calculation of its own from the raw ads, and against arithmetic."""

import csv
import io
import sys
import time
from calendar import timegm
from email import message_from_bytes, policy
from itertools import pairwise

import pytest
from aiosmtpd.controller import Controller

from archiver.config import Config
from archiver.core.errors import UsageError
from archiver.core.times import TimeRange
from archiver.demo.server import free_port
from archiver.questions.filters import Filter
from archiver.questions.usage import adder, amounts
from archiver.questions.usage.question import usage_of
from archiver.questions.usage.wording import usage_json
from archiver.state import State
from archiver.store.archive import Archive as StoredArchive
from tests import accounts
from tests.ads import job_id, record
from tests.integration.archive import Archive
from tests.lab import FaultProxy
from tests.lab.support import CHECKOUT, output_of

HOUR = 3600
OCTOBER, NOVEMBER, DECEMBER = (timegm((2025, month, 1, 0, 0, 0)) for month in (10, 11, 12))


def ask(archive, *by, since=None, until=None, sort=None, limit=None, **names):
    config = Config(url=[archive.url], index_prefix=archive.prefix, state_dir=archive.state_dir)
    wanted = Filter({key: [name] for key, name in names.items()}, TimeRange(since, until))
    answer = usage_of(StoredArchive.open(config, skips_closed=True), wanted, by, sort, limit)
    return usage_json(answer)


def column(answer, name):
    return {tuple(row[key] for key in answer["by"]): row[name] for row in answer["rows"]}


def has_attempts(ad):
    return ad["QDate"] % 3 > 0


@pytest.fixture(scope="module")
def varied():
    options = ["--start", OCTOBER + 14 * 86400, "--per-day", 10, "--schedds", 3]
    history = output_of([sys.executable, CHECKOUT / "benchmarks/make-varied-history", 1200, *options])
    return history, accounts.ads_in(history)


@pytest.fixture(scope="module")
def months(each_server, make_prefix, tmp_path_factory, varied):
    """Four months of jobs, with the attempts of two thirds of them."""
    archive, (history, ads) = Archive(each_server, make_prefix(), tmp_path_factory.mktemp("state")), varied
    epochs = "".join(epoch for ad in ads if has_attempts(ad) for epoch in accounts.epochs_of(ad))
    archive.run("backfill", "-", stdin=history + epochs)
    return archive


@pytest.mark.parametrize(
    ("by", "options"),
    [
        (["project", "user"], {"since": NOVEMBER, "until": DECEMBER}),
        (["site", "month"], {}),
        (["day"], {"since": NOVEMBER - 5000}),
        (["user", "day", "site"], {"until": DECEMBER + 40_000}),
        (["user"], {"since": NOVEMBER, "site": "Elsewhere1"}),
        (["JobPrio", "ExitBySignal", "GlobalJobId"], {}),  # more rows than the server gives at once
        (["JobSubmitFile", "ChirpCMSSWReadOps", "QDate", "ClusterId", "ProcId"], {}),
        (["Arguments"], {"since": NOVEMBER, "until": DECEMBER}),  # the server cannot group by it
    ],
)
def test_every_row_equals_a_calculation_from_the_raw_ads(months, varied, by, options):
    times = {name: options[name] for name in ("since", "until") if name in options}
    expected = accounts.expected_usage(varied[1], by, has_attempts=has_attempts, only_site=options.get("site"), **times)
    answer = ask(months, *by, **options)
    rows = {tuple(row[key] for key in by): row for row in answer["rows"]}
    assert len(rows) == len(answer["rows"]) == len(expected) > 10
    for key, figures in expected.items():
        assert {name: rows[key][name] for name in figures} == pytest.approx(figures, abs=1e-5), key
    assert answer["total"]["core_hours"] == pytest.approx(sum(row["core_hours"] for row in expected.values()))
    assert answer["total"]["jobs"] == sum(row["jobs"] for row in expected.values())


def test_periods_add_up_whatever_the_keys(months):
    edges = [None, NOVEMBER, NOVEMBER + 12345, DECEMBER, None]
    whole = ask(months)["total"]
    for by in ("user", "host"):
        parts = [ask(months, by, since=since, until=until)["total"] for since, until in pairwise(edges)]
        for name in ("jobs", "core_hours", "cpu_hours", "gpu_hours", "wasted_core_hours", "good_core_hours"):
            assert sum(part[name] for part in parts) == pytest.approx(whole[name])


def test_only_jobs_that_cross_an_edge_or_need_their_attempts_are_fetched(months, varied, monkeypatch):
    fetched, parts_of = [], amounts.parts_of
    monkeypatch.setattr(amounts, "parts_of", lambda job, *rest: fetched.append(job) or parts_of(job, *rest))
    edge = varied[1][600]["EnteredCurrentStatus"] - 1
    ask(months, "task", since=edge)
    later = [ad for ad in varied[1] if edge <= ad["EnteredCurrentStatus"]]

    def needs_attempts(ad):
        was_waiting = ad["JobStatus"] == 3 and ad["LastJobStatus"] in (1, 5)
        return ad["NumJobStarts"] > (0 if was_waiting else 1)

    divided = [ad for ad in later if ad.get("JobStartDate", edge) < edge or needs_attempts(ad)]
    assert sorted(job["GlobalJobId"] for job in fetched) == sorted(ad["GlobalJobId"] for ad in divided) != []
    assert len(divided) < len(later) / 2


def test_the_worst_wasters_come_first_and_the_rest_are_summed(months, varied):
    expected = accounts.expected_usage(varied[1], ["user"])
    waste = "wasted_memory_gib_hours"
    answer = ask(months, "user", sort=waste, limit=3)
    assert list(column(answer, "jobs")) == sorted(expected, key=lambda key: -expected[key][waste])[:3]
    assert answer["other_rows"] == len(expected) - 3
    assert answer["others"]["jobs"] + sum(column(answer, "jobs").values()) == answer["total"]["jobs"] == 1200
    efficiencies = list(column(ask(months, "user", sort="GPU-efficiency"), "gpu_efficiency").values())
    known = [each for each in efficiencies if each is not None]
    assert efficiencies == sorted(known) + [None] * (len(efficiencies) - len(known))
    assert len(known) > 1


def test_a_list_is_one_key_so_that_rows_add_up(months, varied):
    sites = [",".join(sorted(ad["DESIRED_Sites"].split(","))) for ad in varied[1] if "DESIRED_Sites" in ad]
    jobs = column(ask(months, "desired_sites"), "jobs")
    assert jobs == {(each,): sites.count(each) for each in sites} | {(None,): 1200 - len(sites)}


def test_too_many_rows_are_refused(months, monkeypatch):
    monkeypatch.setattr(adder, "MAX_ROWS", 50)
    with pytest.raises(UsageError, match="more than 50 rows"):
        ask(months, "GlobalJobId")


def ran(number, start, end, *lines, site="Good", **attributes):
    """A one-core job whose last run was from `start` to `end`, fully busy."""
    usual = {
        "JobStartDate": start,
        "JobCurrentStartDate": start,
        "NumShadowStarts": 1,
        "RequestCpus": 1,
        "MachineAttrGLIDEIN_Site0": f'"{site}"',
        **dict.fromkeys(["RemoteWallClockTime", "LastRemoteWallClockTime", "CommittedTime"], end - start),
        **dict.fromkeys(["RemoteUserCpu", "CumulativeRemoteUserCpu"], end - start),
    }
    return record(number, *lines, **({"submitted": OCTOBER, "end": end} | usual | attributes))


def evicted(number, start, end, site, attempt=1):
    epoch = {"JobStatus": 2, "ExitCode": None, "CompletionDate": None, "EpochWriteDate": end, "RemoteUserCpu": 0}
    return ran(number, start, end, site=site, NumShadowStarts=attempt, **epoch).replace("Offset = 0", "EPOCH")


def test_each_attempt_is_charged_to_its_own_site_and_time(each_archive):
    lost = {"JobStartDate": NOVEMBER - 4 * HOUR, "NumShadowStarts": 2, "RemoteWallClockTime": 11 * HOUR}
    jobs = "".join(ran(number, DECEMBER, DECEMBER + HOUR, **lost) for number in range(60))
    each_archive.run("backfill", "-", stdin=jobs)
    assumed = ask(each_archive, "site")
    assert (column(assumed, "core_hours"), assumed["assumed_jobs"]) == ({("Good",): 660}, 60)
    assert "assumed to have been at the last site" in str(assumed["warnings"])

    attempts = "".join(evicted(number, NOVEMBER - 4 * HOUR, NOVEMBER + 6 * HOUR, "Bad") for number in range(61))
    each_archive.run("backfill", "-", stdin=attempts)  # job 60 is still queued
    answer = ask(each_archive, "month", "site")
    hours = {("2025-10", "Bad"): 240, ("2025-11", "Bad"): 360, ("2025-12", "Good"): 60}
    assert (column(answer, "core_hours"), answer["assumed_jobs"]) == (hours, 0)
    for name in ("good_share", "cpu_efficiency"):
        assert list(column(answer, name).values()) == [0, 0, 1]
    assert column(ask(each_archive, "user", since=NOVEMBER, until=DECEMBER), "core_hours") == {("alice",): 360}
    assert ask(each_archive, site="Bad")["total"]["wasted_core_hours"] == 600


def test_documents_that_the_server_cannot_sum_are_counted_too(each_archive):
    archive, start, end = each_archive, NOVEMBER - HOUR, NOVEMBER + 3 * HOUR
    own = {"ProjectName": '"p"', "Grant": '"g1"'}
    crowded = [f"Filler{number} = 1" for number in range(700)]  # so that its attributes get no fields
    history = ran(1, start, end, **own) + ran(2, start, end, *crowded, **own) + ran(3, start, end, **own)
    history += ran(4, start, end, JobStartDate=None, JobCurrentStartDate=None, ProjectName='"p"', Grant=7)
    history += ran(5, start, end, JobUniverse=7, **own) + ran(6, start, end, ProjectName='"other"')
    with FaultProxy(archive.url) as proxy:
        archive.url = proxy.url
        proxy.fail_items(
            400,
            "mapper_parsing_exception",
            where=lambda i: i.id == job_id(3, submitted=OCTOBER) and "raw" not in i.source,
        )
        archive.run("backfill", "-", stdin=history)
    archive.url = archive.server.url
    assert [each.get("flags") for each in archive.documents().values()].count(["minimal"]) == 1
    for period, hours in (({"since": NOVEMBER}, 3), ({"until": NOVEMBER}, 1)):
        answer = ask(archive, "grant", project="p", **period)
        assert column(answer, "core_hours") == {("g1",): 3 * hours, (7,): hours}
    assert [(each.usage_class, each.jobs) for each in ask(archive)["left_out"]] == [("no_slot", 1)]


def test_the_answer_says_what_it_lacks(archive, tmp_path):
    undated = record(9, QDate=None, CompletionDate=None, EnteredCurrentStatus=None, GlobalJobId='"ap1#9.0"')
    history = ran(1, NOVEMBER + 9 * 86400, NOVEMBER + 10 * 86400) + ran(2, DECEMBER - HOUR, DECEMBER + HOUR) + undated
    archive.run("backfill", "-", stdin=history)
    assert column(ask(archive, "month"), "jobs") == {("2025-11",): 1, ("2025-12",): 1, (None,): 1}
    State(archive.state_dir).gaps.record("schedd:ap9", "rotated", NOVEMBER + HOUR, NOVEMBER + 2 * HOUR)
    archive.server.request("POST", f"/{archive.prefix}-jobs-2025.12/_close")
    text = archive.run("usage", "--month", "2025-11", expect=3).stdout
    expected = ["schedd:ap9 (2025-11-01T01:00:00Z to 2025-11-01T02", "jobs-2025.12", "1 job without a date"]
    assert [words for words in [*expected, "still running", "before 2025-11-11"] if words not in text] == []
    assert ask(archive, since=DECEMBER)["gaps"] == ask(archive, schedd="ap1")["gaps"] == []

    archive.run("run", "--once", "--pool", f"127.0.0.1:{free_port()}", expect=1)  # it writes the health rows
    archive.server.request("POST", f"/{archive.prefix}-health-*/_refresh")
    archive.state_dir = tmp_path / "a reader has no state"
    assert [gap["source"] for gap in ask(archive, since=NOVEMBER, until=DECEMBER)["gaps"]] == ["schedd:ap9"]
    assert not archive.state_dir.exists()


def test_the_answer_says_that_the_archive_ends_early_and_not_that_lost_transfers_are_jobs(archive):
    archive.run("backfill", "-", stdin=ran(1, NOVEMBER, NOVEMBER + HOUR) + ran(2, NOVEMBER, NOVEMBER + 10 * 86400))
    for source in ("transfers:ap1", "epochs:ap1"):
        State(archive.state_dir).gaps.record(source, "rotated", NOVEMBER, DECEMBER)

    def warnings(**options):
        return " ".join(ask(archive, "user", since=NOVEMBER, **options)["warnings"])

    assert "no job that ended after 2025-11-11T00:00:00Z" in warnings(until=DECEMBER)
    assert warnings(until=NOVEMBER + 11 * 86400).startswith("Jobs that are still running")
    assert "The period is not over" in warnings(until=int(time.time()) + HOUR)
    assert "Names must be exact" in warnings(user="Alice")


def test_a_project_that_is_named_after_a_hidden_person_has_that_persons_jobs_too(archive):
    hiding = {"CONDOR_ARCHIVER_PRIVACY_PSEUDONYMISE": "@people", "CONDOR_ARCHIVER_PRIVACY_KEY": "k" * 32}
    lab = {"ProjectName": '"Smith_Lab"', "AcctGroup": '"smith"'}
    history = ran(1, NOVEMBER, NOVEMBER + 2 * HOUR, Owner='"smith"', **lab) + ran(2, NOVEMBER, NOVEMBER + HOUR, **lab)
    archive.run("backfill", "-", stdin=history, env=hiding)
    answer = archive.run("usage", "--project", "Smith_Lab", "--group", "smith", "--json", env=hiding).json()
    assert (answer["total"]["jobs"], answer["total"]["core_hours"]) == (2, 3)


HOSTILE = "=1+<script>alert(1)</script>é"


def test_csv_html_and_mail_keep_a_name_as_text(archive):
    history = ran(1, NOVEMBER, NOVEMBER + 2 * HOUR, ProjectName=f'"{HOSTILE}"') + ran(2, NOVEMBER, NOVEMBER + HOUR)
    archive.run("backfill", "-", stdin=history)
    command = ["usage", "--month", "2025-11", "--by", "project,user"]
    as_csv = archive.run(*command, "--format", "csv")
    rows = [(row["project"], row["user"], row["core_hours"]) for row in csv.DictReader(io.StringIO(as_csv.stdout))]
    assert (rows, "still running" in as_csv.stderr) == ([(f"'{HOSTILE}", "alice", "2.0"), ("", "alice", "1.0")], True)
    page = archive.run(*command, "--format", "html").stdout
    assert ("&lt;script&gt;" in page, "<script" in page, "<style" in page) == (True, False, False)
    found = archive.run(*command, "--json").json()
    assert (found["since"], found["until"]) == ("2025-11-01T00:00:00Z", "2025-12-01T00:00:00Z")
    assert (found["total"]["jobs"], found["total"]["core_hours"], found["rows"][0]["project"]) == (2, 3, HOSTILE)

    class Mailbox(list):
        async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
            self.append(envelope)
            return "250 OK"

    mailbox, port = Mailbox(), free_port()
    settings = {"CONDOR_ARCHIVER_MAIL_TO": "a@example.org, b@example.org", "CONDOR_ARCHIVER_MAIL_HOST": "127.0.0.1"}
    settings |= {"CONDOR_ARCHIVER_MAIL_PORT": port}
    assert "cannot send mail" in archive.run(*command, "--mail", env=settings, expect=1).stderr
    (server := Controller(mailbox, "127.0.0.1", port)).start()
    try:
        archive.run(*command, "--mail", env=settings)
    finally:
        server.stop()
    message = message_from_bytes(mailbox[0].content, policy=policy.default)
    assert mailbox[0].rcpt_tos == ["a@example.org", "b@example.org"]
    assert message["Subject"] == "HTCondor usage in 2025-11 (UTC)"
    assert message.get_body(["html"]).get_content().splitlines() == page.splitlines()
    assert next(message.iter_attachments()).get_content().splitlines() == f"\ufeff{as_csv.stdout}".splitlines()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--by", "projct"], "Did you mean project?"),
        (["--sort", "corehours"], "Did you mean core_hours?"),
        (["--month", "2025-13"], "such as 2026-11"),
        (["--month", "last", "--since", "2d"], "one or the other"),
        (["--mail"], "mail.to"),
    ],
)
def test_a_wrong_option_names_its_remedy(archive, arguments, words):
    archive.server.request("PUT", f"/{archive.prefix}-jobs-undated")
    assert words in archive.run("usage", *arguments, expect=2).stderr


def test_a_period_without_jobs_has_a_total_of_nothing(each_archive):
    each_archive.run("backfill", "-", stdin=ran(1, NOVEMBER, NOVEMBER + HOUR))
    answer = ask(each_archive, "day", "site", since=DECEMBER)
    assert (answer["rows"], answer["total"]["jobs"], answer["total"]["cpu_efficiency"]) == ([], 0, None)
