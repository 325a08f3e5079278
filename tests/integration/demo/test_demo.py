"""The demo, as a newcomer meets it, and whether its figures agree with each other."""

import html
import shlex
import subprocess
from bisect import bisect
from collections import Counter
from datetime import datetime
from functools import cache
from types import SimpleNamespace

import pytest

from archiver.config import Config
from archiver.demo import pool
from archiver.store.archive import Archive
from archiver.store.query import all_of, term
from archiver.store.searches import documents
from tests.lab import run_cli
from tests.lab.crawl import crawl
from tests.lab.site import Site


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    result = run_cli("demo", "--keep", cwd=directory, timeout=280)
    assert result.status == 0, result.stderr
    lines = result.stdout.splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("  condor-archiver ")]
    url = commands[0][-1]
    archive = Archive.open(Config(url=url))

    @cache
    def rows(kind, level=None):
        return list(documents(archive, kind, term("Level", level) if level else all_of(), 5000))

    try:
        yield SimpleNamespace(lines=lines, commands=commands, directory=directory, url=url, rows=rows)
    finally:
        subprocess.run(["sh", "-ec", lines[-1]], check=True)
    assert "cannot reach" in run_cli(*commands[0], "--give-up-after", "0.01").stderr


def sums(rows, field, *keys):
    found = Counter()
    for row in rows:
        found[tuple(row.get(key) for key in keys)] += row.get(field, 0)
    return +found


def seconds(row):
    return datetime.fromisoformat(row["@timestamp"]).timestamp()


def test_the_demo_shows_a_sample_and_each_command_that_it_prints_works(demo):
    assert "generated sample" in demo.lines[0]
    assert demo.lines[1].endswith("already there 0, refused 0")
    assert "T2_CH_CERN" in "".join(demo.lines)
    assert "T2_CH_CERN" in (demo.directory / "condor-report.html").read_text()
    assert [command[0] for command in demo.commands] == ["report", "problems", "job", "advise", "why"]
    for command in demo.commands:
        answer = run_cli(*command)
        assert (answer.status, len(answer.stdout.splitlines()) > 3) == (3 * (command[0] == "problems"), True), answer
    listed = run_cli(*demo.commands[1], "--json").json()["problems"]
    assert {problem["subject"] for problem in listed} == {pool.BLACK_HOLE, pool.HELD_SITE, pool.LIMITED_SCHEDD}
    assert all(
        html.escape(problem["message"]) in (demo.directory / "condor-report.html").read_text() for problem in listed
    )


def test_busy_cores_and_gpus_add_up_to_the_jobs_hours(demo):
    """They are not equal, since snapshots are up to an hour apart, and jobs that still run have no hours yet."""
    slots, jobs = demo.rows("slots", "site"), [job for job in demo.rows("jobs") if job["JobUniverse"] == 5]
    assert max(map(seconds, slots)) - min(map(seconds, slots)) >= 7 * 86400
    for gauge, hours in (("ClaimedCoresSeconds", "CoreHr"), ("ClaimedGpusSeconds", "GpuHr")):
        sampled = {site: total / 3600 for site, total in sums(slots, gauge, "Site").items()}
        assert sampled == pytest.approx(dict(sums(demo.rows("attempts"), hours, "Site")), rel=0.05)
        assert sum(sampled.values()) == pytest.approx(sums(jobs, hours).total(), rel=0.05)
    by_project = sums(demo.rows("queue", "group"), "RunningCoresSeconds", "Project")
    assert len(by_project) == 4
    # The error depends on where in the hour the demo starts. At worst it is 9.0% for the smallest project, else 3.4%.
    assert {key: total / 3600 for key, total in by_project.items()} == {
        key: pytest.approx(hours, rel=0.1 if key == ("genomes",) else 0.05)
        for key, hours in sums(jobs, "CoreHr", "Project").items()
    }


def test_each_pass_has_one_count_of_pilots_and_one_of_busy_cores(demo):
    slots, keys = demo.rows("slots", "site"), ("@timestamp", "Site")
    assert sums(slots, "Pilots", *keys) == sums(demo.rows("factories", "entry"), "RunningPilots", *keys)
    partial = {row["@timestamp"] for row in demo.rows("queue", "pass") if row["SourcesMissing"]}
    claimed = sums((row for row in slots if row["@timestamp"] not in partial), "ClaimedCores", *keys)
    running = (row for row in demo.rows("queue", "group") if row["@timestamp"] not in partial)
    assert claimed == sums(running, "RunningCores", *keys)


def test_jobs_run_only_where_there_are_pilots_and_transfers_belong_to_their_runs(demo):
    pilots = {(seconds(row), row["Site"]): row["Pilots"] for row in demo.rows("slots", "site")}
    passes, attempts = sorted({at for at, _ in pilots}), demo.rows("attempts")
    assert pilots[passes[-1], pool.HELD_SITE] == 0
    assert all(pilots[passes[max(bisect(passes, seconds(run)) - 1, 0)], run["Site"]] for run in attempts)
    runs = {(run["GlobalJobId"], run["Attempt"], run["Site"]) for run in attempts}
    assert set() < {(each["GlobalJobId"], each["Attempt"], each["Site"]) for each in demo.rows("transfers")} < runs


def test_the_sample_has_something_to_find(demo):
    def ask(*words):
        return run_cli(*words, "--url", demo.url, "--json").json()

    suspects = ask("job", "--since", "2d", "--failed")["summary"]["suspects"]
    assert [suspect["host"] for suspect in suspects] == [pool.BLACK_HOLE]
    reasons = {each["reason"] for each in ask("why", "--user", pool.WAITING_USER)["reasons"]}
    assert reasons >= {"no_pilots", "factory_held"}


def test_a_crawl_of_the_site_finds_no_dead_link_and_nothing_meant_for_the_administrator(demo):
    with Site("--url", demo.url) as site:
        faults, opened = crawl(lambda address: site.get(address)[:2], per_kind=1, depth=2)
    assert faults == {}
    pages = {address.partition("?")[0].split("/")[1] for address in opened}
    assert pages >= {"job", "jobs", "user", "task", "site", "schedd", "host", "project", "usage", "why", "problems"}
