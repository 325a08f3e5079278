"""Records of transfers that list thousands of files."""

import io
import tracemalloc
from pathlib import Path

import classad2
import pytest

from archiver.classad import limits
from archiver.classad.formats import decoding, framing
from archiver.classad.formats.framing import read_raw_ads
from archiver.classad.model import AdKind, RawAd
from archiver.classad.transfer_records import in_parts
from archiver.config import Config
from archiver.ingest.conversion import Converter
from tests.ads import bodies, convert, record
from tests.transfers import many_files, result, transfers

CASES = Path(__file__).parents[2] / "cases"
FILES = 1500
LONG = transfers(1, *many_files(FILES))
SHORT = transfers(2, result(size=7))


@pytest.fixture(autouse=True)
def small_buffer(monkeypatch, request):
    """Make `LONG` too large for the reader's buffer, as 12,000 files are without this."""
    if "twelve_thousand" not in request.node.name:
        monkeypatch.setattr(framing, "MAX_AD_CHARACTERS", 300_000)
        monkeypatch.setattr(decoding, "BLOCK_BYTES", 50_000)


def sizes_by_position(documents):
    return [(int(body["TransferId"].rpartition("#")[2]), body["Bytes"]) for body in documents]


def numbered(count):
    return [(size, size) for size in range(1, count + 1)]


@pytest.mark.slow
def test_twelve_thousand_files_are_twelve_thousand_documents():
    *files, following = bodies((CASES / "twelve-thousand-files-in-one-record.hist.gz").read_bytes())
    assert [body["TransferFileName"] for body in files] == [f"f{number}.dat" for number in range(12_000)]
    assert len({body["TransferId"] for body in files}) == 12_000
    assert (following["ClusterId"], following["Bytes"]) == (401, 7)


def saved(form, *records):
    classads = [classad2.parseOne(text.partition("***")[0], classad2.ParserType.Old) for text in records]
    prints = {"long": classad2.ClassAd.printOld, "new": str, "json": classad2.ClassAd.printJson, "one line": repr}
    return "\n".join(map(prints[form], classads)) + "\n"


@pytest.fixture(scope="module")
def from_bindings():
    raw = RawAd(LONG.partition("\n***")[0], "schedd", 0, role=AdKind.TRANSFER)
    return [document.body for document in Converter(Config()).convert([raw], "test").documents]


@pytest.mark.parametrize("form", ["long", "new", "json", "one line"])
def test_every_form_gives_every_file_under_one_id(form, from_bindings):
    *files, following = bodies(saved(form, LONG, SHORT))
    assert sizes_by_position(files) == numbered(FILES)
    assert [body["TransferId"] for body in files] == [body["TransferId"] for body in from_bindings]
    assert (following["Bytes"], "hunter2" in str(files)) == (7, False)


def test_two_long_records_without_banners_keep_their_own_files():
    second = transfers(3, *(result(size=0) for _ in range(2000)), owner=None)
    documents = bodies(transfers(1, *many_files(FILES), owner=None) + second)
    assert [(body["ClusterId"], body["Bytes"] > 0) for body in documents] == [(1, True)] * FILES + [(3, False)] * 2000


def test_repeated_and_unreadable_results_take_no_position():
    uploads = (file | {"TransferType": "upload"} for file in many_files(900))
    converted = convert(transfers(1, *many_files(900), result(Bad=1), *uploads, kind="Output").replace("Bad =", "= ="))
    assert sizes_by_position(document.body for document in converted.documents) == numbered(900)
    assert converted.filtered == {"repeated_transfer": 900}
    assert [letter.body["files_left_out"] for letter, _ in converted.refused] == [1]


def test_the_files_past_the_limit_are_counted_in_a_dead_letter(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LIST_CHARACTERS", 1000 * limits.MIN_RESULT_CHARACTERS)
    converted = convert(LONG + SHORT)
    *files, following = (document.body for document in converted.documents)
    [(letter, reason)] = converted.refused
    assert (sizes_by_position(files), following["Bytes"]) == (numbered(FILES - letter.body["files_left_out"]), 7)
    assert 0 < len(files) <= 1000
    assert "size limit" in reason


def test_the_files_of_a_torn_record_do_not_become_the_next_records():
    converted = convert(LONG[: LONG.rindex("TransferType")] + SHORT + record(3))
    assert [document.body.get("Bytes") for document in converted.documents] == [7, None]
    assert len(converted.refused) == 1
    assert "hunter2" not in str(converted)


def test_reading_holds_far_less_than_the_record():
    text = transfers(1, *[result(TransferError="x" * 5000)] * 2000).encode()
    stream = io.BytesIO(text)
    tracemalloc.start()
    largest = max(len(part.text) for part in in_parts(read_raw_ads(stream, "sample")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert largest < 300_000
    assert peak < len(text) / 3
