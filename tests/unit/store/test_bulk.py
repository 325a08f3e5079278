"""The outcome that each of the server's answers gives a document. The integration tests provoke the real ones."""

import json

import pytest

from archiver.config import Config
from archiver.core.errors import StoreError
from archiver.records.document import Document, DocumentKey
from archiver.store.client import Client
from archiver.store.transport import Response
from archiver.store.write import bulk
from archiver.store.write.bulk import BulkWriter

NOVEMBER = 1_700_000_000


class Scripted(Client):
    """Answers each bulk item with what `verdict` gives for its id and body: a status, or a status and an error."""

    def __init__(self, verdict):
        super().__init__(Config(), retry_timeout=0)
        self.verdict, self.sent, self.held = verdict, [], {}

    def list_indices(self, _pattern):
        return {}

    def mappings(self, _index, *_parts):
        return Response(404, {})

    def versions(self, _index, _ids, _fields):
        return [{"_id": key, "_version": version} for key, version in self.held.items()]

    def bulk(self, body, *_, **__):
        lines, items = [json.loads(line) for line in body.splitlines()], []
        for action, source in zip(lines[::2], lines[1::2], strict=True):
            self.sent.append(source)
            status, *error = self.verdict(action["index"]["_id"], source)
            if status == 409:
                self.held[action["index"]["_id"]] = action["index"]["version"]
            items.append({"index": {"status": status, "error": dict(zip(("type", "reason"), error, strict=False))}})
        return Response(200, {"items": items})


def write(client, ids="ab", writer=None):
    documents = [Document(DocumentKey("jobs", key, NOVEMBER), {"custom": {"num": {"size": 1}}}) for key in ids]
    outcomes = (writer or BulkWriter(client)).write(documents)
    keys = {
        "stored": outcomes.stored,
        "already_there": outcomes.already_there,
        "refused": [document.key for document, _ in outcomes.refused],
        "blocked": [each.document.key for each in outcomes.blocked],
    }
    return {outcome: "".join(key.id for key in found) for outcome, found in keys.items() if found}


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ((409, "version_conflict_engine_exception"), "already_there"),
        ((400, "document_parsing_exception"), "refused"),
        ((400, "illegal_argument_exception", "immense term"), "refused"),
        ((400, "illegal_argument_exception", "has [9]/[9] maximum normal shards open"), "blocked"),
        ((400, "illegal_argument_exception", "has [9]/[9] maximum shards open"), "blocked"),
        ((400, "validation_exception", "maximum LOCAL_ONLY shards open"), "blocked"),
        ((400, "index_closed_exception"), "blocked"),
        ((403, "cluster_block_exception"), "blocked"),
        ((429, "cluster_block_exception", "flood-stage watermark"), "blocked"),
        ((403, "security_exception"), "blocked"),
        ((404, "index_not_found_exception"), "blocked"),
        ((503, "unavailable_shards_exception"), "blocked"),
    ],
)
def test_each_document_gets_one_outcome(answer, outcome):
    assert write(Scripted(lambda key, _: answer if key == "a" else (201,))) == {outcome: "a", "stored": "b"}


def test_a_busy_server_is_waited_for():
    with pytest.raises(StoreError, match="too busy"):
        write(Scripted(lambda *_: (429, "es_rejected_execution_exception")))


@pytest.mark.parametrize(("ids", "outcome"), [("abc", "refused"), ("abcdefghij", "blocked")])
def test_many_documents_that_are_all_refused_alike_are_not_at_fault(ids, outcome):
    assert write(Scripted(lambda *_: (400, "document_parsing_exception")), ids) == {outcome: ids}


def test_a_refused_document_is_sent_in_smaller_and_smaller_forms():
    def verdict(_key, source):
        if "num" in source.get("custom", {}):
            return 400, "illegal_argument_exception", "Limit of total fields [9] has been exceeded"
        return (201,) if "raw" in source else (400, "document_parsing_exception")

    assert write(client := Scripted(verdict), "a") == {"stored": "a"}
    assert client.sent[1:] == [
        {"custom": {"unmapped": {"size": 1}, "pairs": ["size=1"]}},
        {"flags": ["minimal"], "raw": '{"custom":{"num":{"size":1}}}'},
    ]


def test_nothing_more_is_sent_to_an_index_that_was_just_found_blocked():
    client = Scripted(lambda *_: (400, "index_closed_exception"))
    write(client, writer=(writer := BulkWriter(client)))
    client.sent.clear()
    assert (write(client, "cd", writer), client.sent) == ({"blocked": "cd"}, [])


def test_the_request_size_recovers(monkeypatch):
    monkeypatch.setattr(bulk.time, "monotonic", lambda: now)
    now, limits = 0, []
    size = bulk.RequestSize()
    size.lower(1000)
    for minutes in (4, 5, 15, 10**6):
        now = 60 * minutes
        limits.append(size.limit)
    assert limits == [1000, 2000, 8000, 8 * 2**20]
