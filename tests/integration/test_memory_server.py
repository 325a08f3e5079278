"""The server in memory, which unit tests use, gives the same answers as Elasticsearch."""

import json
from itertools import islice

import pytest

from archiver.core.times import DAY
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.demo.jobs import sample_ads
from archiver.questions.grouping import group_by
from archiver.store.archive import Archive
from archiver.store.query import EVERYTHING, order
from tests.ads import END, record
from tests.dashboards import known_pool as known
from tests.lab.memory import InProcessArchive, archive_in_memory
from tests.runs import at, dagman, evicted, mirror, ran

WEEK = ["--since", known.START - 8 * DAY, "--until", known.START + 900]
PASSES = ["--since", known.START, "--until", known.START + 900]
RANGE = f"since={known.START}&until={known.START + 900}"
CONSTRAINTS = [
    'Telescope == "KECK" || Seeing > 0.75',
    "!(Seeing < 1) && Guided",
    f'Owner != "ann" && CompletionDate <= {known.START} && RequestMemory >= 2000.5',
    "Telescope is undefined && ClusterId % 7 == 0",
]
GROUPS = ["Site,Outcome", "month,Telescope", "day,UsageClass", "Seeing,Guided", "RequestCpus,QDate"]
QUESTIONS = [
    *(["report", dashboard.name, *WEEK] for dashboard in DASHBOARDS),
    ["report", "site", *PASSES, "--site", known.B],
    *(["usage", "--by", keys] for keys in ("user", "day,site", "month,host", "Telescope", "DESIRED_Sites")),
    ["usage", "--by", "task", "--since", known.START - 3 * DAY, "--until", known.START - DAY],
    ["job", *WEEK],
    ["job", "9001.0"],
    ["job", "--task", "run.dag"],
    ["advise", "--user", "user1", "--user", "cmsprod", "--min-jobs", 2],
    ["why", "--user", "ann", "--at", known.START + 900],
]
PAGES = [f"/?{RANGE}", f"/jobs?{RANGE}", f"/why?{RANGE}", "/usage?by=user", "/job/2?", "/job/3?", "/suggest?q=RE"]


def odd_jobs():
    """Attributes of every type, missing or too long to be searched, and jobs that cross the end of a month."""
    start = at("2026-02-28T20:00")
    telescopes, seeing = ["Keck", "keck", "Ünï*", "x" * 3000, ["Keck", "VLT"], None], [0.5, 2, "poor", None, -1]
    for number in range(30):
        custom = {"Telescope": telescopes[number % 6], "Seeing": seeing[number % 5], "Guided": number % 4 > 0}
        yield ran(9100 + number, start + number, 1 + number % 7, 1 + number % 3, user=f"user{number % 13}", **custom)
    yield evicted(9001, start - DAY, 3, host="first")
    yield ran(9001, start + 40, 5, JobStartDate=start - DAY, NumShadowStarts=2, RemoteWallClockTime=8 * 3600)
    yield from (mirror(9002, start + 50, 2), dagman(9003, start + 60, 9))
    yield record(9004, QDate=None, CompletionDate=None, EnteredCurrentStatus=None, GlobalJobId='"ap#9004.0"')


def writes(archive):
    """Yield the counts of each batch."""
    sample = islice(sample_ads(known.START), 0, None, 23)
    yield archive.store(*odd_jobs(), ads=[*known.ads(), *sample], documents=known.documents())
    for end in (END + 60, END, END + 60, END + 40 * DAY, END + 120):
        yield archive.store(record(9200, end=end), record(9201, Owner='"bob"'), record(9202, GlobalJobId=None))
    for user in ("bob", "user7"):
        archive.run("erase", "--user", user, "--yes")
    yield archive.store(*odd_jobs(), record(9201, Owner='"bob"'))
    index = f"{archive.config.index_prefix}-jobs-2023.12"
    archive.client.put_index_settings(index, {"index.blocks.write": True})
    yield archive.store(record(9200, end=END + 40 * DAY), record(9203, end=END + 40 * DAY))


def small_pages(archive):
    """Read a scroll and some groups in several pages, which no command does for so few records."""
    scroll = archive.client.open_scroll(f"{archive.config.index_prefix}-jobs-*", {"sort": [order("GlobalJobId")]}, 50)
    groups = group_by(Archive.open(archive.config), "jobs", EVERYTHING, ["Cause", "RequestCpus"], page_size=3)
    return [[hit["_id"] for hit in page] for page in scroll.pages()], [(group.key, group.count) for group in groups]


def answers(archive):
    """Yield each question with its answer."""
    yield "counts", [counts.summary() for counts in writes(archive)]
    for kind in ("jobs", "attempts", "transfers", "queue"):
        yield kind, [(hit["_index"], hit["_id"], hit["_version"]) for hit in archive.hits(kind)]
    yield "small pages", small_pages(archive)
    for words in QUESTIONS:
        yield words, archive.json(*words, statuses=(0, 3))  # the known pool's attempts look as if of an older schema
    for constraint in CONSTRAINTS:
        rows = archive.rows("--constraint", constraint, "--fields", "GlobalJobId,Telescope,Seeing,CoreHr")
        assert rows
        yield constraint, sorted(rows, key=str)
    for keys in GROUPS:
        yield keys, archive.rows("--group-by", keys)
    for address in PAGES:
        for user in ("olga", "ann"):
            status, text = archive.visit(f"{address}&format=json", user)
            yield (address, user), [status, json.loads(text)]


def leaves(value, path=""):
    """Yield each number, text and empty part of an answer with its path."""
    if value and isinstance(value, dict | list | tuple):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, f"{path}/{name}")
    else:
        yield path, value


def nearly(value):
    """Allow for another order of adding up, which can also change the last of six rounded digits."""
    return pytest.approx(value, rel=1e-11, abs=2e-6) if isinstance(value, float) else value


def test_the_same_questions_about_the_same_records_get_the_same_answers(server, prefix, tmp_path):
    real = InProcessArchive(server, tmp_path / "real", prefix)
    with archive_in_memory(tmp_path / "memory", prefix=prefix) as memory:
        for (question, expected), (_, answer) in zip(answers(real), answers(memory), strict=True):
            assert dict(leaves(answer)) == {path: nearly(value) for path, value in leaves(expected)}, question
