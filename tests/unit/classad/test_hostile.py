"""No ad may stall a pass or harm another job's document."""

import gzip
import io
import itertools
import tracemalloc

import orjson
import pytest

from archiver.classad import limits, secrets, values
from archiver.classad.formats import decoding
from archiver.classad.formats.framing import read_raw_ads
from archiver.core.errors import InputError
from archiver.records.jobs.model import Job
from tests.ads import END, ad, bodies, body, convert, job_id, record
from tests.hostile import TRICKS
from tests.lab.small_inputs import zstd


@pytest.mark.parametrize("trick", TRICKS)
def test_a_hostile_ad_is_archived_and_its_neighbours_are_unharmed(trick):
    converted = convert(record(1) + record(2, *TRICKS[trick]) + record(3))
    before, hostile, after = converted.documents
    assert [before.body, after.body] == bodies(record(1) + record(3))
    assert hostile.key == ("jobs", job_id(2), END)
    assert hostile.body["Outcome"] == "Success"
    assert orjson.loads(orjson.dumps(hostile.body)) == hostile.body
    Job.model_validate(hostile.body, strict=True)
    assert len(orjson.dumps(hostile.body)) < 3 * limits.MAX_AD_CHARACTERS


def test_a_jobs_own_attributes_do_not_replace_derived_fields():
    found = body(*TRICKS["our own names"], RemoteWallClockTime=100, RemoteUserCpu=50)
    assert (found["CpuEff"], found.get("Site")) == (50, None)
    assert (found["custom"]["num"]["cpueff"], found["custom"]["str"]["site"]) == (999, "Forged")


def test_an_ad_with_thousands_of_names_takes_no_fields_and_stays_findable():
    custom = body(*TRICKS["thousands of names"])["custom"]
    assert custom.keys() == {"unmapped", "pairs"}
    assert custom["unmapped"]["invented4999"] == 4999
    assert "invented4999=4999" in custom["pairs"]


def test_a_name_with_dots_takes_no_field():
    custom = body("a = 1", "a.b = 2")["custom"]
    assert custom == {"num": {"a": 1}, "unmapped": {"a.b": 2}, "pairs": ["a.b=2"]}


@pytest.mark.parametrize(
    "trick", ["past the attribute limit", "a huge string", "many large strings", "doubling strings"]
)
def test_trimming_is_visible(trick, logged):
    found = bodies(record(1, *TRICKS[trick]).replace("ExitCode = 0\n", "").replace("\n***", "\nExitCode = 7\n***"))[0]
    assert "trimmed" in found["flags"]
    assert found["ExitCode"] == 7
    assert any("trimmed" in entry["event"] for entry in logged)


def test_each_attribute_is_evaluated_once():
    assert body(*TRICKS["doubling numbers"][:51])["custom"]["num"]["e50"] == 2**50


def test_a_cycle_gives_no_value():
    found = body(*TRICKS["a cycle"])
    assert not {"RequestMemory", "custom"} & found.keys()
    assert found["expressions"]["RequestMemory"] == "A"


def test_a_simple_regular_expression_is_evaluated():
    assert body(X='regexp("^T[12]_.*", Place)', Place='"T2_US"')["custom"]["bool"] == {"x": True}


@pytest.mark.slow
@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
@pytest.mark.parametrize("filler", [b"x", b"\n", b"A = 1\n"])
def test_a_decompression_bomb_is_refused_in_bounded_memory(compress, filler):
    bomb = compress(record().encode() + b"B = ") + compress(filler * (2**24 // len(filler))) * 600
    if filler == b"x":  # tracing each of millions of short lines would take minutes
        tracemalloc.start()
    try:
        with pytest.raises(InputError, match="decompression bomb"):
            sum(1 for _ in read_raw_ads(io.BytesIO(bomb), "bomb"))
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_ten_thousand_ads_with_one_fault_make_a_few_log_lines(logged):
    assert len(bodies("".join(record(number, "broken (") for number in range(10_000)))) == 10_000
    assert len(logged) == 7
    assert logged[-1]["occurrences"] == 10_000


@pytest.mark.parametrize("first", [True, False])
def test_carriage_returns_in_a_long_string_forge_no_ad(first):
    line = 'A = "' + "x\rExitCode = 9\r*** \r" * 60_000 + '"\n'
    text = line + record(1) if first else record(1).replace("***", line + "***")
    assert [found["ExitCode"] for found in bodies(text)] == [0]


@pytest.mark.parametrize("past_a_block", [-60, -1, 0, 1, 100_000])
def test_an_oversized_ad_in_long_output_costs_its_neighbours_nothing(past_a_block):
    lines = "".join(f'Blob{number} = "{"y" * 100}"\n' for number in range(22_000))
    start = ad(1) + "\n" + lines + ad(2)
    padding = 5 * decoding.BLOCK_BYTES + past_a_block - len(start) - len('Pad = ""\n')
    before, large, after = bodies(f'{start}Pad = "{"z" * padding}"\n\n{ad(3)}')
    assert [before, after] == bodies(record(1) + record(3))
    assert (large["GlobalJobId"], large["flags"]) == (job_id(2), ["trimmed"])


def test_the_limit_on_a_name_holds_in_a_small_ad():
    found = body("n" * 300 + " = 1")
    assert (found["flags"], found.get("custom")) == (["trimmed"], None)


def test_a_list_past_the_nesting_limit_is_only_text():
    found = body(L="{" * 40 + "1" + "}" * 40)
    assert (list(found["expressions"]), found.get("custom")) == (["l"], None)


def test_large_names_and_expressions_are_not_remembered_without_bound():
    bodies(record(1, "n" * 30_000 + ' = "text"'))
    assert max(map(len, secrets._plain_names)) <= limits.MAX_NAME_CHARACTERS
    values._parse_old_cached.cache_clear()
    for number in range(600):
        values.parse_old(f'f({number}, "{"x" * 4000}")')
    assert values._parse_old_cached.cache_info().currsize < 300


@pytest.mark.parametrize(
    "text",
    [
        record(1, 'Environment = "A=1\nPLAIN=hunter22\nB=hunter22 x"'),
        record(1, 'Note = "-----BEGIN PRIVATE KEY-----\nhunter22\n-----END PRIVATE KEY-----"'),
        record(1, 'Environment = "' + "A=hunter22 " * 300_000 + '"'),
        record(1, 'X = [ Env = { "A=hunter22" }; Tokens = [ a = "hunter22" ] ]'),
        record(1, "X = [ 'Env' = strcat(\"A=hunter22\") ]"),
        record(1, 'X = [ Env = "A=hunter22"; (('),
        record(1, 'MY.Env = "A=hunter22"'),
        record(1, 'Arguments = strcat("--password=hunter22 ", Owner)'),
        record(1, 'RemoveReason = "no https://me:hunter22@example.org/x"'),
        f'{{"GlobalJobId": "{job_id()}", "Bad": 1.2.3, "Environment": "A=hunter22"}}',
        f'[ GlobalJobId = "{job_id()}"; Bad = (1; Environment = "A=hunter22" ]',
        f'[ GlobalJobId = "{job_id()}"; X = [ Env = strcat("\\351 hunter22") ] ]',
    ],
    ids=itertools.count(),
)
def test_a_secret_survives_in_no_corner(text, logged):
    assert "hunter22" not in str([bodies(text), logged])
