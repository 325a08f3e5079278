"""Files as people really have them give the same documents as clean ones."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
from pathlib import Path

import classad2
import pytest

from archiver.classad.formats import decoding
from archiver.classad.formats.framing import NoAdsError, read_raw_ads
from archiver.core.errors import InputError
from tests.ads import ad, bodies, convert, job_id, record
from tests.lab.small_inputs import zstd

EXTRAS = (
    'Cmd = "/home/zoë/run & <go>.sh"',
    'Args = "say \\"hi\\" C:\\temp\\new"',
    "MemoryUsage = ((ResidentSetSize + 1023) / 1024)",
    "ResidentSetSize = 250000",
    'Requirements = (TARGET.Arch =?= "X86_64") && (TARGET.Disk >= 5)',
    'ToE = [ Who = "itself"; When = 5; Inner = [ Deep = true ] ]',
    'Files = { "a","b" }',
    "Empty = {  }",
    "Ratio = 0.25",
    "Nothing = undefined",
    "Wanted = true",
)
ADS = [ad(number, *EXTRAS) for number in (1, 2, 3)]
HISTORY = "".join(record(number, *EXTRAS) for number in (1, 2, 3))
LONG = "\n".join(ADS) + "\n"
CLASSADS = [classad2.parseOne(text, classad2.Parser.Old) for text in ADS]
JSON = "[\n" + "\n,\n".join(classad.printJson() for classad in CLASSADS) + "\n]\n"
NEW = "\n".join(map(str, CLASSADS))
FORMS = {
    "history": HISTORY,
    "long": LONG,
    "json": JSON,
    "json on one line": re.sub(r"\n\s*", "", JSON),
    "json lines": "\n".join(re.sub(r"\n\s*", "", classad.printJson()) for classad in CLASSADS),
    "new": NEW,
    "new on one line": "\n".join(map(repr, CLASSADS)),
    "new in a list": "{\n" + ",\n".join(map(repr, CLASSADS)) + "\n}\n",
}
SAVINGS = {
    "as it is": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "heading": lambda text: f"\n-- Schedd: ap1 : <192.0.2.1:9618?x=y>\nWarning: limit = 5 reached\n{text}".encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
    "blank lines around": lambda text: f"\n\n \n{text}\n\t\n\n".encode(),
    "double spaced": lambda text: text.replace("\n", "\n\n").encode(),
    "trailing blanks": lambda text: text.replace("\n", "  \n").encode(),
    "gzip": lambda text: gzip.compress(text[:100].encode()) + gzip.compress(text[100:].encode()),
    "bz2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zstd": lambda text: zstd.compress(text[:100].encode()) + zstd.compress(text[100:].encode()),
}


def test_the_clean_file_gives_the_right_values():
    first = bodies(HISTORY)[0]
    assert first["Cmd"] == "/home/zoë/run & <go>.sh"
    assert first["Args"] == 'say "hi" C:\\temp\\new'
    assert first["MemoryUsage"] == 245
    assert first["ToE"] == {"Who": "itself", "When": 5, "Inner": {"Deep": True}}
    assert first["expressions"]["Requirements"] == '(TARGET.Arch =?= "X86_64") && (TARGET.Disk >= 5)'
    assert first["custom"] == {
        "str": {"files": ["a", "b"]},
        "num": {"ratio": 0.25},
        "bool": {"wanted": True},
        "unmapped": {"empty": []},
    }


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_and_way_of_saving_gives_the_same_documents(form, saving):
    assert bodies(SAVINGS[saving](FORMS[form])) == bodies(HISTORY)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", [*FORMS.values(), '<c><a n="ClusterId"><i>1</i></a></c>'], ids=[*FORMS, "xml"])
def test_utf16_without_a_mark_and_utf32_are_refused_with_the_remedy(text, encoding):
    with pytest.raises(InputError, match=r"UTF-16 without a byte-order mark, or UTF-32.*--encoding utf-16-le.*iconv"):
        bodies(text.encode(encoding))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("block", [701, 1000, 1499])
def test_it_does_not_matter_where_the_blocks_are_cut(form, block, monkeypatch):
    expected = bodies(HISTORY)
    monkeypatch.setattr(decoding, "BLOCK_BYTES", block)
    assert bodies(SAVINGS["crlf"](FORMS[form] * 1 + "\n" + FORMS[form])) == expected * 2


@pytest.mark.parametrize("change", [str.upper, str.lower])
def test_names_and_keywords_may_have_any_case(change):
    text = re.sub(r"(?m)^\w+|(?<== )(true|undefined)$", lambda found: change(found[0]), HISTORY)
    assert bodies(text) == bodies(HISTORY)


@pytest.mark.parametrize("text", [HISTORY, LONG])
def test_a_blank_line_inside_an_ad_does_not_split_it(text):
    assert bodies(text.replace("Ratio", "\nRatio")) == bodies(HISTORY)


def test_of_two_equal_names_the_last_wins():
    assert bodies(record(1, "exitcode = 3", "X = 1 + 1", "x = 5"))[0]["ExitCode"] == 3
    assert "expressions" not in bodies(record(1, "X = 1 + 1", "x = 5"))[0]


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [
        (HISTORY, "Ratio = 0.25", 'Ratio = "open (('),
        (LONG, "Ratio = 0.25", "not an attribute"),
        (JSON, '"Ratio": 0.25', '"Ratio": {[0.2.5'),
        (NEW, "Ratio = 2.500000000000000E-01", "Ratio = [ (2 +"),
    ],
)
def test_a_bad_line_costs_that_line_and_is_reported_with_its_number(text, good, bad, logged):
    number = text[: text.index(good)].count("\n") + 1
    first, *others = bodies(text.replace(good, bad, 1))
    expected = bodies(HISTORY)
    del expected[0]["custom"]["num"]
    assert [line.rstrip(",;") for line in first.pop("unparsed")] == [bad]
    assert first.pop("flags") == ["unparsed"]
    assert [first, *others] == expected
    assert [entry["at"] for entry in logged] == [f"sample:{number}"]


def test_a_bad_line_of_xml_costs_that_line():
    lines = [f'<a n="GlobalJobId"><s>{job_id()}</s></a>', '<a n="Bad"><i>1</a>', '<a n="ExitCode"><i>3</i></a>']
    (found,) = bodies("<classads>\n<c>\n    " + "\n    ".join(lines) + "\n</c>\n</classads>")
    assert (found["ExitCode"], found["unparsed"]) == (3, ['<a n="Bad"><i>1</a>'])


@pytest.mark.parametrize("text", [HISTORY, JSON, NEW])
def test_an_ad_that_the_end_of_the_file_cuts_off_is_counted_and_not_archived(text):
    converted = convert(text[:-150])
    assert [document.key.id for document in converted.documents] == [job_id(1), job_id(2)]
    assert converted.filtered == {"cut_off": 1}


def test_long_output_followed_by_a_history_file_is_read_whole():
    assert bodies(LONG + HISTORY) == bodies(HISTORY) * 2


def test_ads_that_run_together_are_refused_and_not_merged():
    converted = convert("".join(ADS))
    assert not converted.documents
    assert "run together" in converted.refused[0][1]


@pytest.mark.parametrize("compress", ["gzip", "bz2", "xz", "zstd"])
def test_a_cut_off_archive_is_an_error(compress):
    with pytest.raises(InputError, match="damaged or cut off"):
        convert(SAVINGS[compress](HISTORY)[:-20])


@pytest.mark.parametrize("data", [b"", b"\n\n", b"name,size\na,1\n", b"\x89PNG\r\n\x1a\n\0\0", b"[]", b"<html></html>"])
def test_a_file_with_no_ads_says_so(data):
    with pytest.raises(NoAdsError, match="holds no ads"):
        convert(data)


def test_daemon_ads_and_ads_with_no_identity_are_refused_by_name():
    converted = convert(ad(1, MyType='"Machine"') + "\n" + ad(2, GlobalJobId=None))
    assert [reason.split(",")[0].split(":")[0] for _, reason in converted.refused] == [
        "a daemon's ad of type Machine",
        "no job identity",
    ]


def test_unfinished_jobs_are_skipped_unless_a_schedd_wrote_them_to_its_history():
    assert convert(ad(JobStatus=2), archiving=True).filtered == {"unfinished": 1}
    assert len(convert(ad(JobStatus=2)).documents) == 1
    assert len(convert(record(JobStatus=2, MyType='"Machine"'), archiving=True).documents) == 1


REAL_FILES = {
    "cms-crab3-history-8.3.long": 5,
    "cms-crab3-single-job-8.3.ad": 1,
    "chtc-history-banners-24.9.hist": 5,
    "chtc-epoch-history-24.9.hist": 5,
    "adstash-sample-history.hist": 2,
    "ce-spooled-job-7.9.ad": 1,
    "chtc-dag-nodes-8.5.0.newads": 50,
    "chtc-octal-escapes-8.5.5.newads": 25,
    "chtc-single-job-8.5.3.newads": 1,
    "two-attribute-ad.newads": 1,
    "condor-q-9.7.json": 20,
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_real_ads_are_read_without_a_flaw(name, shared_ads):
    found = bodies(Path(shared_ads, "jobs", name).read_bytes())
    assert len({each["GlobalJobId"] for each in found}) == REAL_FILES[name]
    assert [each for each in found if "flags" in each] == []


def test_octal_escapes_are_utf8():
    (found,) = bodies(f'[ Args = "\\342\\200\\234a\\342\\200\\235 \\351"; GlobalJobId = "{job_id()}" ]')
    assert found["Args"] == "“a” \ufffd"


@pytest.mark.parametrize("form", ["json lines", "new on one line"])
@pytest.mark.parametrize("damage", ["{[", '"'])
def test_an_unmatched_bracket_or_quote_in_an_ad_of_one_line_costs_no_other_ad(form, damage):
    converted = convert(FORMS[form].replace("true", damage, 1))
    assert len(converted.documents) + len(converted.refused) == 3
    assert [document.body for document in converted.documents[-2:]] == bodies(HISTORY)[1:]


@pytest.mark.parametrize("form", ["json", "json lines", "new", "new on one line"])
def test_an_ad_that_is_cut_off_is_not_merged_with_the_next(form):
    converted = convert(FORMS[form][:150] + "\n" + FORMS[form])
    assert [document.body for document in converted.documents] == bodies(HISTORY)
    assert converted.filtered == {"cut_off": 1}


@pytest.mark.parametrize("form", FORMS)
def test_the_ads_before_the_damage_in_an_archive_are_read(form):
    read = []
    with pytest.raises(InputError, match="damaged"):
        read.extend(read_raw_ads(io.BytesIO(gzip.compress(FORMS[form].encode() + b"\n")[:-4]), "sample"))
    assert len(read) == 3


def test_headings_between_ads_are_passed_over():
    heading = "\n\n-- Schedd: ap2 : <192.0.2.1:9618?addrs=192.0.2.1-9618&sock=schedd> @ 03/01/26\n"
    assert bodies(heading.join(ADS) + "\n3 jobs; 3 completed, 0 removed\n") == bodies(HISTORY)


def test_a_string_may_span_lines(logged):
    (found,) = bodies(record(1, 'Args = "one\nB=2\nthree"', "broken ("))
    assert (found["Args"], found["unparsed"], found.get("custom")) == ("one\nB=2\nthree", ["broken ("], None)
    assert [entry["at"] for entry in logged] == ["sample:13"]


@pytest.mark.parametrize("text", [JSON, NEW])
def test_a_file_that_starts_inside_an_ad_loses_that_one_visibly(text):
    converted = convert(text[text.index("\n", text.index("Owner")) :])
    assert [document.body for document in converted.documents][-2:] == bodies(HISTORY)[1:]
    assert converted.filtered or converted.refused


def test_the_rest_of_an_ad_before_the_first_whole_one_is_counted():
    converted = convert('  "JobStatus": 4\n}\n,\n' + JSON[2:])
    assert (len(converted.documents), converted.filtered) == (3, {"cut_off": 1})


@pytest.mark.parametrize("compress", ["gzip", "bz2", "xz", "zstd"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-2], lambda data: data + b"junk", lambda data: data + bytes(512)]
)
def test_damage_after_the_data_costs_no_job(compress, damage):
    text, read = HISTORY * 200, []
    whole = SAVINGS[compress](text)
    # A zstd frame with no checksum ends with its data, so there it is a second frame that is damaged.
    data = damage(whole + SAVINGS[compress]("\n") if compress == "zstd" else whole)
    with contextlib.suppress(InputError):
        read.extend(read_raw_ads(io.BytesIO(data), "sample"))
    assert len(read) == 600
