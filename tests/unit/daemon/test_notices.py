"""Notices, as a real mail server and a webhook on loopback receive them."""

import re
from dataclasses import replace

import pytest
from pydantic import ValidationError

from archiver.config import Config
from archiver.core.errors import ArchiverError
from archiver.daemon.notices import RECEIVERS
from archiver.demo.server import free_port
from archiver.doctor.notices import check_notices, send_test_notices
from archiver.questions.problems.condition import Finding
from archiver.questions.problems.conditions import CONDITIONS, ending_for
from tests.receivers import Mailbox, Webhook

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z
HOSTILE = "```\n<!channel> @all <https://evil.example|here> *b* =?utf-8?q?=0ABcc:_x?= \x1b[2J\r\nBcc: x@example.org"


def problem(name, kind="site_without_pilots"):
    condition = CONDITIONS[kind]
    return condition.problem(Finding({condition.labels[-1]: name}, f"{name} is bad.", NOW, 25, 50, NOW - 7200))


@pytest.fixture(scope="module")
def receivers():
    with Mailbox() as mailbox, Webhook() as webhook:
        yield mailbox, webhook


@pytest.fixture
def send(receivers):
    def to_both(*news, **settings):
        mailbox, webhook = receivers
        notify = {"mail": "ops@example.org", "webhook": webhook.url, **settings}
        config = Config.model_validate({"notify": notify, "mail": {"port": mailbox.port}})
        assert [deliver(config, list(news), NOW) for deliver in RECEIVERS.values()] == [[], []]
        return mailbox.messages[-1], webhook.texts[-1]

    return to_both


def test_a_notice_says_what_since_when_how_much_and_where_to_look(send):
    mail, chat = send(problem("T2 Bari"), web_url="https://pool.example.org/")
    lines = [
        "Warning: T2 Bari is bad.",
        "Since 2027-01-15T06:00:00Z (2 h); 25 jobs and 50 cores. " + CONDITIONS["site_without_pilots"].advice,
        "condor-archiver why --site='T2 Bari'",
    ]
    link = "https://pool.example.org/site?site=T2+Bari"
    assert mail["Subject"] == "[condor] 1 problem began: T2 Bari is bad."
    assert mail.get_content().splitlines() == [*lines, link]
    assert chat.splitlines() == ["[condor] 1 problem began", "```", *lines, "```", link]


def test_an_end_is_told_as_good_news_with_the_times_that_the_list_has(send):
    mail, _ = send(replace(problem("ap2", "schedd_silent"), until=NOW + 150))
    assert mail["Subject"] == "[condor] 1 problem ended: The schedd ap2 answers again."
    assert mail.get_content().splitlines() == [
        "Ended: The schedd ap2 answers again.",
        "The problem was: ap2 is bad.",
        "Seen from 2027-01-15T06:00:00Z to 2027-01-15T08:00:00Z (2 h); 25 jobs and 50 cores.",
    ]
    lapsed, _ = send(replace(problem("ap2", "schedd_silent"), until=NOW + 150, has_lapsed=True))
    assert "answers again" not in lapsed.as_string()


def test_every_kinds_end_names_its_subject():
    for condition in CONDITIONS.values():
        found = condition.problem(Finding({label: f"<{label}>" for label in condition.labels}, "", NOW))
        assert found.subject in ending_for(found)


def test_a_test_notice_reaches_each_receiver_that_works(receivers):
    mailbox, webhook = receivers
    notify = {"mail": "ops@example.org", "webhook": webhook.url + "x"}
    findings = send_test_notices(Config.model_validate({"notify": notify, "mail": {"port": mailbox.port}}))
    assert [(finding.level, "404" in finding.message) for finding in findings] == [("ok", False), ("error", True)]
    assert mailbox.messages[-1]["Subject"].startswith("[condor] This is a test")


def test_a_name_stays_text(send):
    mail, chat = send(problem(HOSTILE), web_url="https://pool.example.org")
    assert ("Bcc" in mail, "\n" in mail["Subject"], "\x1b" in mail.get_content() + chat) == (False, False, False)
    before, code, after = chat.split("```")
    assert ("<" in chat, "@all" in code, "@" in before + after) == (False, True, False)
    assert re.fullmatch(r"\nhttps://pool\.example\.org/site\?site=[\w%+.-]+", after)


def test_200_hosts_hide_no_other_problem_and_fit_one_message(send):
    hosts = [problem(f"wn{number}." + "x" * 2000, "host_fails_jobs") for number in range(200)]
    mail, chat = send(*hosts, problem("Bari"))
    assert len(chat) < 4000
    for text, named in ((chat, 3), (mail.get_content(), 10)):
        assert (text.count("Warning: wn"), "Bari is bad" in text) == (named, True)
        assert f"And {200 - named} more began: host fails jobs ({200 - named})." in text


def test_a_failure_names_its_cause_and_not_the_secret(receivers, tmp_path):
    def failure(receiver, **notify):
        config = Config.model_validate({"notify": notify, "mail": {"port": mailbox.port}})
        with pytest.raises(ArchiverError) as raised:
            RECEIVERS[receiver](config, [problem("a")], NOW)
        assert "s3cret" not in str(raised.value)
        return str(raised.value)

    mailbox, webhook = receivers
    mailbox.refused.add("gone@example.org")
    (file := tmp_path / "webhook").write_text("chat.example.org/hooks/s3cret\n")
    assert "answered 404" in failure("webhook", webhook=webhook.url + "x")
    assert "Connection refused" in failure("webhook", webhook=f"http://127.0.0.1:{free_port()}/s3cret")
    assert "should look like https://" in failure("webhook", webhook_file=file)
    assert "refused gone@example.org: 550" in failure("mail", mail="gone@example.org")
    [finding] = check_notices(Config.model_validate({"notify": {"webhook_file": file}}))
    assert (finding.level, "s3cret" in finding.message) == ("error", False)


def test_one_refused_address_does_not_make_the_others_get_it_again(receivers):
    mailbox, _ = receivers
    mailbox.refused.add("gone@example.org")
    config = Config.model_validate(
        {"notify": {"mail": "gone@example.org ops@example.org"}, "mail": {"port": mailbox.port}}
    )
    assert RECEIVERS["mail"](config, [problem("a")], NOW) == [
        "the mail server refused gone@example.org: 550 no such user"
    ]


@pytest.mark.parametrize(
    "url", ["chat.example.org/hooks/x", "ftp://chat.example.org/x", "https://chat.example.org/x?a b"]
)
def test_a_bad_webhook_is_refused(url):
    with pytest.raises(ValidationError, match="should look like"):
        Config.model_validate({"notify": {"webhook": url}})
