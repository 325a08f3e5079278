"""Faults in a real pool, from the daemon to the overview in a browser, a mail server and a webhook."""

import re
from collections import Counter

import pytest

from archiver.demo.server import free_port
from tests.integration.questions.test_broken_node import BAD, GOOD, TWO_NODES
from tests.lab import run_cli, wait_until
from tests.lab.site import Site, chromium
from tests.lab.small_inputs import small_job, write_config
from tests.receivers import Mailbox, Webhook

FIRST_SCREEN = {"width": 1280, "height": 720}


def told(texts):
    """Count how often each sentence's beginning and end was told, without its figures."""
    lines = re.findall(r"(?m)^(Critical|Warning|Info|Ended): (.*?)(?: It had.*)?\r?$", "\n".join(texts))
    return Counter((label, re.sub(r"\b[0-9]+\b", "N", sentence)) for label, sentence in lines)


def first_screen(page, url):
    page.goto(url)
    shown = page.locator(".banner, .problems h2, .problems li").all()
    assert all((box := part.bounding_box())["y"] + box["height"] <= FIRST_SCREEN["height"] for part in shown)
    return "\n".join(part.inner_text() for part in shown)


def test_each_fault_is_on_the_overview_and_is_told_once_at_its_start_and_once_at_its_end(
    make_pool, archive, start_cli, tmp_path
):
    pool = make_pool(config=TWO_NODES)
    working, stopped = pool.schedds
    script = pool.write("fit.sh", '#!/bin/sh\n[ -e "$1" ] || exit "${STATUS:-0}"\n', 0o755)

    def run_on(host, jobs):
        where = f'requirements = regexp("{host}", TARGET.Name)'
        return pool.submit(working, f"executable = {script}\narguments = {pool.work_dir}/mended\n{where}\nqueue {jobs}")

    with Mailbox() as mailbox, Webhook() as webhook, chromium() as browser:
        tables = f"""
            [snapshots]
            interval = 2
            [mail]
            port = {mailbox.port}
            [notify]
            mail = ["ops@example.org"]
            webhook = "{webhook.url}"
        """
        config = write_config(tmp_path, tables, pool=[pool.address], interval=2)

        def start():
            return start_cli("run", "--config", config, *archive.flags, env=pool.client_env)

        def wait_for_notices(expected):
            wait_until(lambda: told(mailbox.texts) >= expected <= told(webhook.texts), 120, f"the notices {expected}")
            assert told(mailbox.texts) == told(webhook.texts) == expected

        daemon, page = start(), browser.new_page(viewport=FIRST_SCREEN)
        impatient = {"CONDOR_ARCHIVER_SNAPSHOTS_TIMEOUT": "1"}  # so that data is stale after 7 s
        with Site(*archive.flags, env=impatient, cache="0") as site:

            def wait_for_screen(*texts, path="/"):
                wait_until(lambda: all(map(first_screen(page, site.url + path).__contains__, texts)), what=str(texts))

            wait_until(lambda: archive.server.count(f"{archive.prefix}-problems-*"), what="the first list")
            wait_for_screen("Nothing needs attention")

            pool.run("condor_off", "-fast", "-subsystem", stopped.local_name.upper())
            run_on(GOOD, 10), run_on(BAD, 10)
            held = pool.submit(working, "executable = /bin/true\nhold = true\nqueue 300")
            faults = {
                f"The schedd {stopped.name} does not answer.": "Critical",
                f"The machine {BAD} fails jobs: N of its last N runs failed.": "Warning",
                f"The held jobs on {working.name} have risen from N to N.": "Warning",
            }
            began = Counter((label, sentence) for sentence, label in faults.items())
            wait_for_notices(began)
            wait_for_screen("3 problems", stopped.name, BAD, "10 of its last 10 runs", "from 0 to 300")

            daemon.stop()
            wait_for_screen("4 problems", "The archiver has not reported", stopped.name, BAD, "from 0 to 300")
            wait_for_screen("The archiver has not reported", path="/usage")
            archive.run("report", "--html", tmp_path / "report.html")
            page.goto((tmp_path / "report.html").as_uri())
            assert page.locator(".problems li", has_text="from 0 to 300").first.is_visible()

            daemon = start()  # which must not repeat what it told before
            pool.run("condor_on", "-subsystem", stopped.local_name.upper())
            working.run("condor_rm", str(held))
            pool.write("mended", "")
            run_on(BAD, 6)
            endings = (
                f"The schedd {stopped.name} answers again.",
                f"The machine {BAD} no longer fails jobs.",
                f"The held jobs on {working.name} have fallen again.",
            )
            wait_for_notices(began + Counter(("Ended", sentence) for sentence in endings))
            wait_for_screen("Nothing needs attention")
    past = archive.run("problems", "--since", "1h", "--json").json()["problems"]
    assert {problem["subject"]: problem["jobs"] for problem in past if problem["until"]}.items() >= {
        (working.name, 300),
        (BAD, 10),
        (stopped.name, 0),
    }


def test_a_receiver_that_hangs_or_fails_delays_no_archiving_and_is_told_later(archive, start_cli, tmp_path):
    (jobs := tmp_path / "jobs").mkdir()
    with Mailbox() as mailbox, Webhook() as webhook:
        webhook.status = 503
        webhook.is_open.clear()
        tables = f'[snapshots]\ninterval = 1\n[mail]\nport = {mailbox.port}\n[notify]\nmail = "ops@example.org"'
        config = write_config(tmp_path, f'{tables}\nwebhook = "{webhook.url}"', per_job_dir=[jobs])
        archive.run("backfill", "-", stdin=small_job(1) + small_job(2, GlobalJobId=None), expect=3)
        daemon = start_cli("run", "--config", config, *archive.flags)
        wait_until(lambda: webhook.requests and mailbox.texts, what="the notice of the dead letter")
        (jobs / "history.3.0").write_text(small_job(3).rpartition("***")[0])
        archive.wait_for(2)
        assert webhook.texts == []
        webhook.is_open.set()
        wait_until(lambda: "the webhook answered 503" in archive.run("status").stdout, what="the failure")
        webhook.status = 200
        wait_until(lambda: webhook.texts, what="the notice")
        wait_until(lambda: daemon.stderr.count("sent a notice") == 2, what="the journal's lines")
        journal = daemon.stop().stderr
        assert ("s3cret" in journal, journal.count("a problem began")) == (False, 1)
    expected = {("Warning", "The archive lacks N record of files that could not be stored."): 1}
    assert told(mailbox.texts) == told(webhook.texts) == expected


@pytest.mark.parametrize("how", ["daemon", "cron"])
def test_a_search_server_that_is_away_from_the_start_is_told(start_cli, tmp_path, how):
    (jobs := tmp_path / "jobs").mkdir()
    with Webhook() as webhook:
        tables = f'[snapshots]\ninterval = 0.5\n[notify]\nwebhook = "{webhook.url}"'
        settings = {"url": f"http://127.0.0.1:{free_port()}", "state_dir": str(tmp_path), "give_up_after": 0.1}
        run = ["run", "--config", write_config(tmp_path, tables, per_job_dir=[jobs], **settings)]

        def is_told():
            assert how == "daemon" or run_cli(*run, "--once").status == 1
            return webhook.texts

        if how == "daemon":
            start_cli(*run)
        wait_until(is_told, what="the notice")
    sentence = "The archiver cannot check everything, because the search server does not answer its searches."
    assert told(webhook.texts) == {("Critical", sentence): 1}
