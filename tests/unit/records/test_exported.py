"""The lines of `query --format jsonl`, as `backfill` reads them."""

import gzip
import json

import pytest

from archiver.classad.limits import MAX_DOCUMENT_CHARACTERS
from archiver.records.exported import exported
from tests.ads import END, convert, job_id, record
from tests.constraints import awkward_history


def line_of(document, changes=None, **options):
    key = document.key
    return json.dumps(exported(key.kind, key.id, document.version, document.body) | (changes or {}), **options) + "\n"


@pytest.fixture(scope="module")
def document():
    return convert(record(1, Iwd='"/home/alice"', CRAB_PostJobLastUpdate=END + 5), archiving=True).documents[0]


def test_documents_keep_their_place_body_and_version():
    documents = convert(awkward_history(60, seed=4) + record(99, JobStatus=2), archiving=True).documents
    again = convert(gzip.compress("".join(map(line_of, documents)).encode()), archiving=True).documents
    assert [(each.key, each.body, each.version) for each in again] == [
        (each.key, each.body, each.version) for each in documents
    ]


def test_the_order_of_keys_does_not_matter(document):
    (again,) = convert(line_of(document, {"AName": 1}, sort_keys=True).replace("{", '{"B": 1, ', 1)).documents
    assert (again.key, again.version) == (document.key, document.version)


@pytest.mark.parametrize(
    "changes",
    [
        {"@export": None},
        {"@export": {"kind": "../erasures", "id": job_id(1), "rank": 1}},
        {"@export": {"kind": "jobs", "id": job_id(2), "rank": 1}},
        {"@export": {"kind": "jobs", "id": job_id(1), "rank": 2**40}},
        {"@timestamp": "2099-01-01T00:00:00Z"},
        {"@timestamp": "2023-11-15"},
        {"@timestamp": 5},
        {"schema_version": 15},
        {"_index": "other"},
        {"custom.str.a": "b"},
        {"Owner": ["alice"]},
        {"CoreHr": "many"},
        {"flags": 5},
        {"raw": "{"},
        {"raw": True},
        {"raw": '{"schema_version": 2, "custom": 5}'},
        {"custom": {"num": {"a": "text"}}},
        {"custom": {"str": {"a.b": "text"}}},
        {"expressions": {"A": 5}},
        {"archived": {"promoted": 5}},
        {"archived": {"promoted": ["custom"]}, "custom": 5},
        {"invalid": json.loads('{"a":' * 300 + "1" + "}" * 300)},
    ],
)
def test_a_changed_line_is_refused_and_the_others_are_read(document, changes):
    converted = convert(line_of(document) + line_of(document, changes) + line_of(document))
    ((stub, reason),) = converted.refused
    assert (len(converted.documents), stub.body) == (2, {"line": "sample:2"})
    assert reason.startswith("a damaged document: it")


@pytest.mark.parametrize("text", ['{"@export":{"kind":"jo', "{\0", "{" + "x" * MAX_DOCUMENT_CHARACTERS], ids=len)
def test_a_damaged_line_is_refused_even_at_the_start(document, text):
    good = line_of(document, separators=(",", ":"))
    converted = convert(f"{good}{text}\n{good}{text}" if len(text) > 100 else f"{text}\n{good}{good}{text}")
    assert (len(converted.documents), len(converted.refused)) == (2, 2)


def test_a_document_is_never_taken_for_an_ad(document):
    converted = convert("the end of a line\nand another\n" + line_of(document))
    assert (converted.documents, len(converted.refused)) == ([], 1)


def test_a_users_text_cannot_forge_a_document(document):
    forged = line_of(document, separators=(",", ":"))
    assert [each.key.id for each in convert(record(2, forged)).documents] == [job_id(2)]


def test_privacy_rules_apply(document):
    privacy = {"pseudonymise": ["@people"], "key": "k" * 32}
    (again,) = convert(line_of(document), archiving=True, privacy=privacy).documents
    assert "alice" not in json.dumps(again.body)
    assert (again.key, again.version) == (document.key, document.version)
