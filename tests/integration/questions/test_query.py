"""The formats of `query`, and moving an archive with it."""

import csv
import json
import os
import pty
import subprocess
import sys
from datetime import UTC, datetime

import pyarrow.parquet
import pytest

from archiver.records.fields import SCHEMA_VERSION
from tests.ads import END, ad, job_id, record
from tests.constraints import awkward_history
from tests.integration.archive import Archive
from tests.lab import FaultProxy
from tests.lab.command import clean_environment
from tests.lab.release import run_release

KINDS = ("jobs", "attempts", "transfers")
FORMULA = '=HYPERLINK("http://example.org")'
FEW = ("--constraint", "ClusterId >= 900 && ClusterId < 903")
COLUMNS = "ClusterId,user,CoreHr,CompletionDate,ExitBySignal,Note,Events,Share,Tags,Mixed,ToE.how"


@pytest.fixture(scope="module")
def source(server, make_prefix, tmp_path_factory):
    """Jobs of both schemas and in minimal form, an undated one, an attempt and a transfer."""
    directory = tmp_path_factory.mktemp("source")
    archive = Archive(server, make_prefix(), directory / "state")
    assert run_release("backfill", "-", *archive.flags, stdin=record(800, Events=1)).status == 0
    hours = {"RemoteWallClockTime": 3600, "JobCurrentStartDate": END - 3600}
    note = json.dumps(FORMULA)
    (directory / "history").write_text(
        awkward_history(300, seed=3)
        + record(900, end=END + 2, Note=note, Events=7, Share=1, Tags='{ "a","b" }', Mixed=5, RequestCpus=2, **hours)
        + record(901, end=END + 1, Note='"a,\x1b[2J é"', Share=0.5, Mixed='"x"', ToE='[ How = "itself" ]', **hours)
        + record(902, ExitBySignal="true", Owner='"erin"')
        + record(903, GlobalJobId='"ap1#903.0"', QDate=None, end=None)
        + record(
            904,
            "A0 = TARGET.Memory",
            *(f'A{n + 1} = strcat(A{n}, A{n}, "x")' for n in range(60)),
            'B0 = "x"',
            *(f"B{n + 1} = strcat(B{n}, B{n})" for n in range(60)),
        )
    )
    files = '{ [ TransferUrl = "http://cache.example.org/a"; TransferSuccess = true; TransferFileBytes = 10 ] }'
    banner = f'ClusterId=900 ProcId=0 RunInstanceId=0 Owner="alice" CurrentTime={END}\n'
    (directory / "epochs").write_text(
        f"ClusterId = 900\nProcId = 0\nNumShadowStarts = 1\nEpochWriteDate = {END}\n"
        f"InputPluginResultList = {files}\n*** INPUT {banner}"
        f"{ad(900, JobStatus=2, NumShadowStarts=1, EpochWriteDate=END)}*** EPOCH {banner}"
    )
    with FaultProxy(server.url) as proxy:
        proxy.fail_items(
            400, "mapper_exception", where=lambda item: item.id == job_id(902) and "raw" not in item.source
        )
        Archive(server, archive.prefix, archive.state_dir, proxy.url).run(
            "backfill", directory / "history", directory / "epochs"
        )
    return archive


@pytest.fixture(scope="module")
def exported(source):
    return {kind: source.run("query", "--kind", kind, "--format", "jsonl").stdout for kind in KINDS}


def stored(archive):
    """Each record's document with its index, less the prefix, its id and its version."""
    archive.server.refresh(f"{archive.prefix}-*")
    body = {"size": 1000, "version": True}
    hits = archive.server.request("POST", f"/{archive.prefix}-*,-*-erasures,-*-usage-*/_search", body)["hits"]["hits"]
    return {(hit["_index"].removeprefix(archive.prefix), hit["_id"]): (hit["_version"], hit["_source"]) for hit in hits}


def test_parquet_has_true_types(source, tmp_path):
    source.run("query", *FEW, "--fields", COLUMNS, "-o", tmp_path / "jobs.parquet")
    table = pyarrow.parquet.read_table(tmp_path / "jobs.parquet")
    assert [str(field.type) for field in table.schema] == [
        *("int64", "string", "double", "timestamp[ms, tz=UTC]", "bool", "string", "int64", "double"),
        *("list<element: string>", "string", "string"),
    ]
    times = [datetime.fromtimestamp(END + seconds, UTC) for seconds in (2, 1, 0)]
    assert [list(row.values()) for row in table.to_pylist()] == [
        [900, "alice", 2.0, times[0], None, FORMULA, 7, 1.0, ["a", "b"], "5", None],
        [901, "alice", 1.0, times[1], None, "a,\x1b[2J é", None, 0.5, None, "x", "itself"],
        [902, "erin", None, times[2], True, None, None, None, None, None, None],
    ]


def test_text_formats_keep_a_users_text_harmless(source):
    def output(form):
        return source.run("query", *FEW, "--fields", "ClusterId,Note,Tags", "--format", form).stdout

    assert list(csv.reader(output("csv").splitlines())) == [
        ["ClusterId", "Note", "Tags"],
        ["900", f"'{FORMULA}", '["a","b"]'],
        ["901", "a,\\x1b[2J é", ""],
        ["902", "", ""],
    ]
    assert json.loads(output("jsonl").splitlines()[1]) == {"ClusterId": 901, "Note": "a,\x1b[2J é", "Tags": None}
    assert output("table").splitlines()[2].split() == ["901", "a,\\x1b[2J", "é", "-"]
    assert output("long").endswith('"a,\x1b[2J é"\n\nClusterId = 902\n\n')


def test_whole_ads_come_back_as_a_history_file(source):
    lines = source.run(
        "query", "--constraint", "Events == 7", "--user", "alice", "--format", "long"
    ).stdout.splitlines()
    assert {"ClusterId = 900", "events = 7", 'tags = { "a","b" }'} < set(lines)
    assert [line.startswith("*** Offset = 0 ClusterId = 900") for line in lines if "***" in line] == [True]


def test_groups_sum_hours_by_default(source):
    rows = source.run("query", *FEW, "--constraint", "CoreHr > 0", "--group-by", "month,user", "--format", "jsonl")
    sums = {"WallClockHr": 2, "CoreHr": 3, "CumulativeCpuTimeHr": None, "GpuHr": 0}
    assert rows.json_lines() == [{"month": "2023-11", "user": "alice", "count": 2, **sums}]


def test_transfers_are_selected_and_summed(source):
    constraint = 'Protocol == "HTTP" && TransferError =!= "x" && regexp("/a$", TransferUrl)'
    for options in ([], ["--constraint", constraint]):
        rows = source.run(
            "query", "--kind", "transfers", *options, "--group-by", "Endpoint", "--fields", "Bytes", "--format", "csv"
        )
        assert rows.stdout == "Endpoint,count,Bytes\ncache.example.org,1,10\n"


def test_mistakes_are_explained_on_standard_error(source):
    assert "Did you mean CoreHr?" in source.run("query", "--fields", "Owner,CorHr", expect=2).stderr
    assert "Owner is not numeric" in source.run("query", "--group-by", "Site", "--fields", "Owner", expect=2).stderr
    result = source.run("query", "--constraint", 'Evnts > 1 || regex("a", Owner) || size(B60) > 0', "--format", "jsonl")
    assert result.stdout == ""
    for words in ("Did you mean events?", "Did you mean regexp?", "In 1 record,", "1 document of an older schema"):
        assert words in result.stderr


def test_repeated_options_add_up(source):
    options = ("--group-by", "user", "--group-by", "ProcId", "--fields", "Events", "--fields", "Share")
    rows = source.run("query", *FEW, *options, "--format", "CSV").stdout.splitlines()
    assert rows == ["user,ProcId,count,Events,Share", "alice,0,2,7,1.5", "erin,0,1,,"]


def test_a_suffix_that_names_no_format_is_refused(source, tmp_path):
    assert "Give --format" in source.run("query", *FEW, "-o", tmp_path / "jobs.jsonl.gz", expect=2).stderr
    assert list(tmp_path.iterdir()) == []


def test_an_empty_answer_says_what_may_have_caused_it(source, archive):
    hiding = {"CONDOR_ARCHIVER_PRIVACY_PSEUDONYMISE": "@people", "CONDOR_ARCHIVER_PRIVACY_KEY": "k" * 32}
    notes = source.run("query", "--project", "absent", "--constraint", 'owner == "alice"', env=hiding).stderr
    for words in ("owner is pseudonymised", "1 document of an older schema"):
        assert words in notes
    assert "holds no record" not in notes
    archive.run("backfill", "-", stdin=record(1))
    assert f"{archive.prefix}-transfers-* holds no record" in archive.run("query", "--kind", "transfers").stderr


def test_an_attribute_is_found_before_and_after_its_promotion(archive, tmp_path):
    (config := tmp_path / "config.toml").write_text('[records.promote]\nEvents = "long"\n')
    archive.run("backfill", "-", stdin=record(1, Events=5) + record(2, Events=1))
    archive.run("backfill", "-", "--config", config, stdin=record(3, Events=7))
    result = archive.run("query", "--constraint", "events > 2", "--fields", "EVENTS", "--format", "csv")
    assert sorted(result.stdout.split()) == ["5", "7", "EVENTS"]


def test_a_failed_run_leaves_the_file_as_it_was(source, proxy, tmp_path):
    (target := tmp_path / "jobs.jsonl").write_text("before")
    proxy.answer(500, match="POST /_search/scroll")
    (link := tmp_path / "latest.jsonl").symlink_to(target.name)
    for named in (target, link):
        Archive(source.server, source.prefix, source.state_dir, proxy.url).run("query", "-o", named, expect=1)
        assert [path.read_text() for path in tmp_path.iterdir()] == ["before", "before"]


def test_a_terminal_shows_progress_and_a_closed_pipe_ends_the_search(source, proxy):
    terminal, stderr = pty.openpty()
    command = [sys.executable, "-m", "archiver", "query", "--format", "jsonl", *source.flags[2:], "--url", proxy.url]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=stderr, env=clean_environment({"TERM": "xterm"})
    ) as program:
        assert json.loads(program.stdout.readline())["ClusterId"] == 900
        program.stdout.close()
        assert program.wait(60) == 0
    shown = os.read(terminal, 2**16).decode()
    os.close(terminal)
    os.close(stderr)
    assert "Reading" in shown
    assert "Error" not in shown
    assert [request.method for request in proxy.requests if request.path.startswith("/_search/scroll")] == ["DELETE"]


def test_an_archive_moves_to_opensearch_and_back_unchanged(source, exported, opensearch, make_prefix, tmp_path):
    moved, back = (Archive(server, make_prefix(), tmp_path / server.kind) for server in (opensearch, source.server))
    original = stored(source)
    assert moved.counts("backfill", "-", stdin="".join(exported.values())) == (len(original), len(original), 0, 0)
    # The one document of an earlier release is migrated on the way in.
    older, arrived = ("-jobs-2023.11", job_id(800)), stored(moved)
    assert (original[older][1]["schema_version"], arrived[older][1]["schema_version"]) == (1, SCHEMA_VERSION)
    original[older] = arrived[older]
    assert arrived == original
    for kind in KINDS:
        moved.run("query", "--kind", kind, "-o", tmp_path / f"{kind}.jsonl")
    back.run("backfill", *tmp_path.glob("*.jsonl"))
    assert stored(back) == original
    assert {index.split("-")[1] for index, _ in original} == set(KINDS)
    assert ("-jobs-undated", "ap1#903.0") in original


def test_erasures_and_retention_apply_to_documents(archive, exported):
    archive.run("erase", "--user", "erin", "--yes", expect=3)  # there is no archive yet
    lines = "".join(
        line for line in exported["jobs"].splitlines(keepends=True) if "#90" in line[:70] and "#90." not in line[:70]
    )
    expired = archive.run("backfill", "-", "--json", stdin=lines, env={"CONDOR_ARCHIVER_RETENTION_JOBS": "90d"})
    assert expired.json()["filtered_by_reason"] == {"expired": 3, "erased": 1}
    assert archive.ids() == ["ap1#903.0"]
