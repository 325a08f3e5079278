"""`query --constraint` selects what the real `condor_history -constraint` does."""

import os
import random
import subprocess
import sys
from collections import Counter, defaultdict
from functools import cache
from types import SimpleNamespace

import pytest

from archiver.config import Config
from archiver.questions.filters import Filter
from archiver.questions.query.constraint import Constraint
from archiver.questions.query.groups import GroupColumn, group_rows
from archiver.questions.query.selection import Selection
from archiver.questions.query.statistics import Statistic
from archiver.records.custom import MAX_MAPPED_PER_AD
from archiver.store.archive import Archive as StoredArchive
from tests.ads import QDATE, job_id, record
from tests.constraints import awkward_history, expression
from tests.integration.archive import Archive
from tests.lab import FaultProxy, UnavailableError
from tests.lab.condor import find_condor
from tests.lab.release import run_release
from tests.lab.support import CHECKOUT

GENERATED = int(os.environ.get("TEST_CONSTRAINTS", "80"))
# For a chain of 400 operands, the tool of 25 selects nothing. So the tool is given an equal constraint.
SHALLOW = {
    " || ".join(f"ClusterId == {number}" for number in range(0, 2400, 2)): "ClusterId < 2400 && ClusterId % 2 == 0",
    "Level > 1 && !(" + " && ".join(f"ClusterId != {number}" for number in range(0, 1200, 3)) + ")": (
        "Level > 1 && ClusterId < 1200 && ClusterId % 3 == 0"
    ),
}
WRITTEN = [
    "ExitCode != 0 && RequestMemory > 4000",
    "CompletionDate == 0",
    'Owner == "ANN" && Owner =!= "ann"',
    'Flavour != "ann"',
    'JobBatchName != "ann"',
    r'Flavour == "a\b" || Flavour == "say \"hi\" " || Flavour == "a*"',
    "Level == 0 || Level > 9007199254740992",
    "!(Level < 0.0)",
    "RequestMemory =?= 4000",
    "Requirements",
    'unparse(RequestMemory) == "Level * 1000"',
    'MY["Level"] == 5',
    "Site == 5",  # the ad's own, and not the field
    "Loop || ClusterId == 1",
    "ClusterId == 902 || isError(Loop)",
    f"QDate > {QDATE - 0.5} && QDate < 1e15 && QDate != 5",
    " || ".join(f"ClusterId == {number}" for number in range(0, 400, 2)),
    *SHALLOW,
    " && ".join(f"Name{number} =!= 1 && Level != {number}" for number in range(16)),
    "!(Wanted && " * 30 + "Level > 1" + ")" * 30,
]


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    directory = tmp_path_factory.mktemp("histories")
    varied = subprocess.check_output([sys.executable, CHECKOUT / "benchmarks/make-varied-history", "60"], text=True)
    special = record(901, Site=5) + record(902, Loop="Pool", Pool="Loop")
    crowded = awkward_history(20, 2, 230, [f"Extra{number} = 1" for number in range(MAX_MAPPED_PER_AD)])
    # Schema 1 kept no note of the values that it converted.
    older = "".join(
        record(number, Level=number % 7, Anything=value, RequestMemory="Level * 1000", ExitCode=code)
        for number, (value, code) in enumerate(
            [("{ 1,5 }", 1), ("Missing ?: 5", '"5"'), ("time() > 0", 0), (5, 5)], 1000
        )
    )
    texts = {"today": awkward_history(230, seed=1) + crowded + special + varied, "older": older}
    for name, text in (texts | {"all": "".join(texts.values())}).items():
        (directory / name).write_text(text)
    return directory


@pytest.fixture(scope="module")
def condor_history(histories):
    try:
        tool = find_condor().client_command("condor_history")
    except UnavailableError as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))

    @cache
    def select(constraint, *attributes):
        command = [*tool, "-file", histories / "all", "-constraint", SHALLOW.get(constraint, constraint)]
        output = subprocess.check_output(
            [*command, "-af:t", "GlobalJobId", *attributes], env={"CONDOR_CONFIG": "ONLY_ENV"}, text=True
        )
        return sorted(output.splitlines())

    return select


@pytest.fixture(scope="module")
def stored(each_server, make_prefix, histories, tmp_path_factory):
    """An archive with migrated documents, documents in minimal form, and with attributes that got no field."""
    archive = Archive(each_server, make_prefix(), tmp_path_factory.mktemp("state"))
    assert run_release("backfill", histories / "older", *archive.flags).status == 0
    archive.run("reprocess")
    with FaultProxy(each_server.url) as proxy:
        archive.url = proxy.url
        refused = {job_id(number) for number in range(8)}
        proxy.fail_items(400, "mapper_exception", where=lambda item: item.id in refused and "raw" not in item.source)
        archive.run("backfill", histories / "today")
    assert each_server.count(archive.jobs, {"term": {"flags": "minimal"}}) == 8
    assert each_server.count(archive.jobs, {"prefix": {"custom.pairs": "anything="}})
    assert each_server.count(archive.jobs, {"exists": {"field": "custom.num.level"}})
    reader = StoredArchive.open(Config.model_validate({"url": [each_server.url], "index_prefix": archive.prefix}))
    return SimpleNamespace(archive=archive, select=lambda text: Selection(reader, "jobs", Filter(), Constraint(text)))


def selected_ids(selection):
    return sorted(key for (key,) in selection.rows([selection.names.find("GlobalJobId")], lambda *_: None))


def test_constraints_select_what_condor_history_selects(stored, condor_history):
    chance = random.Random(os.environ.get("TEST_SEED", "1"))
    constraints = [*WRITTEN, *(expression(chance) for _ in range(GENERATED))]
    differences = {
        text: sorted(set(found) ^ set(condor_history(text)))[:3]
        for text in constraints
        if (found := selected_ids(stored.select(text))) != condor_history(text)
    }
    assert not differences
    assert len({len(condor_history(text)) for text in constraints}) > 30


@pytest.mark.parametrize("constraint", ["true", "Level > 1 || ExitCode != 0", "size(Owner) == 3"])
def test_groups_count_and_sum_every_selected_job(stored, condor_history, constraint):
    counts, sums = Counter(), defaultdict(float)
    for line in condor_history(constraint, "Owner", "Flavour", "Wanted", "ClusterId"):
        *key, cluster = line.split("\t")[1:]
        counts[*key] += 1
        sums[*key] += int(cluster)
    selection = stored.select(constraint)
    *keys, summed = map(selection.names.find, ["Owner", "Flavour", "Wanted", "ClusterId"])
    words = {None: "undefined", True: "true", False: "false"}
    rows = list(group_rows(selection, keys, [GroupColumn("sum", summed, Statistic("ClusterId"))], lambda *_: None))
    found = {tuple(words.get(key, key) for key in row[:3]): tuple(row[3:]) for row in rows}
    assert found == {key: (counts[key], sums[key]) for key in counts}
    assert [row[3] for row in rows] == sorted(counts.values(), reverse=True)


@pytest.mark.parametrize("constraint", ["RequestMemory > 1", "size(Owner) == 3 || !Wanted", "Level / 2 == 2"])
def test_a_large_result_has_the_same_values_as_a_small_one(stored, monkeypatch, constraint):
    def rows():
        selection = stored.select(constraint)
        names = "GlobalJobId @timestamp CompletionDate ExitCode ExitBySignal JobBatchName Flavour Wanted Cores CoreHr"
        return sorted(map(repr, selection.rows([*map(selection.names.find, names.split())], lambda *_: None)))

    from_documents = rows()
    monkeypatch.setattr("archiver.questions.query.selection.MAX_SORTED", 0)
    assert rows() == from_documents != []


def test_the_server_leaves_out_what_cannot_match(stored):
    server, jobs = stored.archive.server, stored.archive.jobs
    selection = stored.select('ClusterId < 20 && regexp("a", Owner)')
    assert server.count(jobs, selection.query) == 20
