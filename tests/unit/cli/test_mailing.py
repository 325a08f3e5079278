"""Mailing each project and user their own report, against a real SMTP server on loopback."""

import csv
import io
import re
import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from archiver.core.errors import ArchiverError
from tests.lab.support import CHECKOUT
from tests.receivers import Mailbox
from tests.runs import at, ran

START = at("2025-11-02")
HOSTILE = "<b>é =?utf-8?q?x=0D=0ABcc:_e@x.org?="
PROJECTS = f"""project,department,email,allocation_core_hours
Stars,Physics,Zoë <zoe@x.org>; pat@x.org,1000
Genes,Biology,"li@x.org, n/a",777
Rocks,Earth,,
Idle,Earth,idle@x.org,
{HOSTILE},Arts,art@x.org,
"""


@pytest.fixture
def archive(make_archive):
    archive = make_archive()
    wasteful = {"cores": 8, "busy": 1 / 8, "JobBatchName": "fit", "ProjectName": "Stars"}
    archive.store(
        *(ran(number, START, 1, user="ann", **wasteful) for number in range(100, 120)),
        ran(1, START, 3, user="bob", ProjectName="Stars"),
        ran(2, START, 5, user="bob", ProjectName="Genes"),
        ran(3, START, 7, user="cyril", ProjectName="Genes", AcctGroupUser="bob"),
        ran(4, START, 11, user="dora", ProjectName="Rocks"),
        ran(5, START, 13, user="dora", ProjectName="Unlisted"),
        ran(6, START, 17, user="dora", ProjectName=HOSTILE),
    )
    archive.update_ledger()
    return archive


@pytest.fixture
def mailbox():
    with Mailbox() as mailbox:
        yield mailbox


@pytest.fixture
def usage(archive, mailbox, tmp_path):
    (tmp_path / "projects.csv").write_text(PROJECTS)
    (tmp_path / "users.csv").write_text("user,email\nbob,bob@x.org\n")
    settings = {"USAGE_TABLES": f"{tmp_path}/projects.csv:{tmp_path}/users.csv", "MAIL_TO": "dean@x.org"}
    settings |= {"MAIL_HOST": "127.0.0.1", "MAIL_PORT": str(mailbox.port), "MAIL_SENDER": "pool@x.org"}

    def run(*words, status=0, month="2025-11", **more):
        env = {f"CONDOR_ARCHIVER_{name}": value for name, value in (settings | more).items()}
        return re.sub(
            "(?: +-)? +", " ", archive.run("usage", "--month", month, *words, statuses=[status], env=env).output
        )

    return run


def all_text(message):
    return "\n".join([message["Subject"], *(part.get_content() for part in message.walk() if not part.is_multipart())])


def hours_in(message, key):
    rows = csv.DictReader(io.StringIO(next(message.iter_attachments()).get_content().removeprefix("\ufeff")))
    return {row[key]: float(row["core_hours"]) for row in rows}


def test_each_gets_only_their_own_figures_and_advice(usage, mailbox):
    usage("--mail-each", "project", "--mail-each", "user", status=3)
    mails = mailbox.take()
    assert mails.keys() == {"zoe@x.org", "pat@x.org", "li@x.org", "art@x.org", "bob@x.org"}
    stars, genes, bob, art = (mails[f"{name}@x.org"] for name in ("zoe", "li", "bob", "art"))
    assert stars["Subject"] == "HTCondor usage in 2025-11 (UTC) for project Stars"
    assert (hours_in(stars, "user"), hours_in(genes, "user")) == ({"ann": 160, "bob": 3}, {"bob": 5, "cyril": 7})
    assert hours_in(bob, "project") == {"Genes": 5, "Stars": 3}
    for form in ("plain", "html"):
        assert re.search("(?s)140 core hours.*fit.*fewer cores.*request_cpus = 1", stars.get_body([form]).get_content())
    assert "777" in all_text(genes)
    assert not re.findall("Genes|cyril|dora|Rocks|Unlisted|777", all_text(stars))
    assert not re.findall(r"\bann\b|cyril|dora|Rocks|Unlisted|777|1,000|request_cpus", all_text(bob))
    assert (art["Bcc"], art["Subject"].endswith(HOSTILE.replace("=?", "= ?"))) == (None, True)
    assert "<b>" not in art.get_body(["html"]).get_content()


def test_the_whole_reports_layout_does_not_cut_an_own_report(usage, mailbox):
    usage(
        "--by", "department,project", "--sort", "project", "--limit", 1, "--project", "Stars", "--mail-each", "project"
    )
    assert hours_in(mailbox.take()["zoe@x.org"], "user") == {"ann": 160, "bob": 3}


def test_a_dry_run_says_who_gets_what_and_sends_and_records_nothing(usage, mailbox, archive):
    output = usage("--mail", "--mail-each", "project", "--dry-run", status=3)
    for line in (
        "all usage dean@x.org 216 would be mailed 4 rows",
        "project Stars pat@x.org 163 would be mailed 2 rows",
        "project Genes n/a gets nothing: not an address",
        "project Rocks 11 gets nothing: no address",
        "project Unlisted 13 gets nothing: no row in the tables",
        "project Idle idle@x.org gets nothing: no usage",
    ):
        assert line in output
    assert "request_cpus = 1" in usage("--mail-each", "project", "--where", "department=Physics", "--dry-run")
    assert (mailbox.take(), (archive.config.state_dir / "mail.db").exists()) == ({}, False)


def test_a_rerun_mails_only_those_who_are_left(usage, mailbox, archive):
    command = ["--mail", "--mail-each", "project"]
    mailbox.refused, mailbox.hangs_up_on = {"pat@x.org"}, "art@x.org"
    with pytest.raises(ArchiverError, match="Connection unexpectedly closed"):
        usage(*command)
    assert mailbox.take().keys() == {"dean@x.org", "zoe@x.org", "art@x.org"}
    mailbox.hangs_up_on = None
    assert "550 no such user" in usage(*command, status=1)
    assert mailbox.take().keys() == {"li@x.org"}
    mailbox.refused = set()
    archive.store(ran(7, START, 1, user="late", ProjectName="Stars"))
    assert "art@x.org may have it" in usage(*command, status=3)
    assert mailbox.take().keys() == {"pat@x.org"}
    usage("--mail-each", "project", "--project", "Stars", "--by", "site")
    assert mailbox.take() == {}
    usage("--mail-each", "project", "--project", "Stars", "--again")
    assert mailbox.take().keys() == {"zoe@x.org", "pat@x.org"}
    usage("--mail", "--by", "site")
    assert mailbox.take().keys() == {"dean@x.org"}


def test_a_narrowed_report_says_so_and_the_outcome_names_the_period(usage, mailbox):
    said = usage("--mail", "--where", "department=Biology")
    assert ("usage in 2025-11" in said, "department Biology dean@x.org" in said) == (True, True)
    assert mailbox.take()["dean@x.org"]["Subject"] == "HTCondor usage in 2025-11 (UTC) for department Biology"


def test_another_spelling_of_the_same_question_mails_nobody_again(usage, mailbox):
    usage("--mail", "--mail-each", "project", "--project", "Stars")
    sent = len(mailbox.messages)
    usage("--mail", "--mail-each", "project", "--where", "project=Stars")
    usage("--mail-each", "project", "--where", "Project=Stars")
    assert len(mailbox.messages) == sent > 1


def test_without_a_record_only_the_whole_report_is_sent(usage, mailbox, archive):
    (archive.config.state_dir / "mail.db").write_text("not a database" * 10)
    assert "a rerun would send it again" in usage("--mail")
    with pytest.raises(ArchiverError, match=r"mail\.db is damaged"):
        usage("--mail-each", "project")
    assert mailbox.take().keys() == {"dean@x.org"}


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Asia/Kolkata", "Pacific/Pago_Pago"])
def test_the_timer_mails_the_month_that_has_ended_once_on_the_morning_of_the_first(usage, mailbox, monkeypatch, zone):
    timer, service = ((CHECKOUT / f"systemd/condor-archiver-usage.{end}").read_text() for end in ("timer", "service"))
    assert re.findall("OnCalendar=(.*)", timer) == ["*-*~01 16..23:00 UTC", "*-*-01 *:00 UTC"]
    assert re.search("(?s)--month last .*--mail .*=CONDOR_ARCHIVER_MAIL_WHEN_DUE=true.*StateDirectory=", service)
    sent = []
    for now in range(at("2025-11-30T16:00"), at("2025-12-02"), 3600):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        usage("--mail", month="last", MAIL_WHEN_DUE="true", TIME_ZONE=zone)
        local = datetime.fromtimestamp(now, ZoneInfo(zone))
        sent += [(local.day, local.hour, message["Subject"]) for message in mailbox.take().values()]
        if sent and local.hour > 6:
            break
    assert sent == [(1, 6, f"HTCondor usage in 2025-11 ({zone})")]


def test_under_pseudonyms_namesakes_get_their_own_figures(make_archive, mailbox, tmp_path):
    (table := tmp_path / "users.csv").write_text("user,email\nann@a.org,a@x.org\nann,either@x.org\nbob,b@x.org\n")
    archive = make_archive(privacy={"pseudonymise": ["@people"], "key": "k" * 32})
    people = enumerate(["ann@a.org", "ann@b.org", "bob@a.org"], 1)
    archive.store(*(ran(n, START, n, user=name[:3], User=name, ProjectName="P") for n, name in people))
    settings = {"USAGE_TABLES": table, "PRIVACY_KEY": "k" * 32, "PRIVACY_PSEUDONYMISE": "@people"}
    settings |= {"MAIL_HOST": "127.0.0.1", "MAIL_PORT": mailbox.port}
    env = {f"CONDOR_ARCHIVER_{name}": str(value) for name, value in settings.items()}
    archive.run("usage", "--mail-each", "user", env=env)
    hours = {address: hours_in(message, "project") for address, message in mailbox.take().items()}
    assert hours == {"a@x.org": {"P": 1}, "b@x.org": {"P": 3}}


def test_a_narrowed_own_report_says_so_in_its_subject(usage, mailbox):
    said = usage("--mail-each", "project", "--user", "ann")
    assert mailbox.take()["zoe@x.org"]["Subject"] == "HTCondor usage in 2025-11 (UTC) for project Stars; user ann"
    assert "no usage" not in said


@pytest.mark.parametrize(
    ("condition", "has_advice"),
    [
        ("department=Physics", True),
        ("department=Biology", False),
        ("project=Genes", False),
        ("Cores=1", False),
        ("project=(none)", False),
    ],
)
def test_advice_is_only_about_the_jobs_that_a_report_counts(usage, mailbox, archive, condition, has_advice):
    wasteful = {"cores": 8, "busy": 1 / 8, "JobBatchName": "sort", "ProjectName": "Stars"}
    archive.store(
        *(ran(number, START, 1, user="bob", **wasteful) for number in range(200, 220)), ran(9, START, 1, user="bob")
    )
    usage("--mail-each", "user", "--where", condition)
    assert ("request_cpus = 1" in all_text(mailbox.take()["bob@x.org"])) == has_advice


def test_a_report_from_the_ledger_does_not_miss_the_deleted_jobs(usage, mailbox, archive):
    archive.store(ran(8, at("2025-10-02"), 1), ran(9, at("2025-12-02"), 1))
    archive.update_ledger()
    archive.client.delete_index("condor-jobs-2025.11")
    usage("--mail-each", "project", "--project", "Stars")
    mail = mailbox.take()["zoe@x.org"]
    assert (hours_in(mail, "user"), "missing" in all_text(mail)) == ({"ann": 160, "bob": 3}, False)
