"""Compares imported documents with the documents of the same ads, read directly."""

import pytest

from archiver.config import Config
from archiver.ingest.conversion import Converted, Converter
from archiver.ingest.sources.files import FileReader
from archiver.records.jobs.attributes import JobAttributes


def convert_file(path):
    """Return the documents by id, and the counts of what was skipped."""
    converter, result = Converter(Config()), Converted()
    ads = [ad for batch in FileReader([str(path)], None).batches() for ad in batch.ads]
    documents = {document.key.id: document.body for document in converter.stream(ads, "", result)}
    assert result.refused == []
    return documents, dict(+result.filtered)


def derived(body):
    """Return the derived fields, with what is flagged."""
    left_out = {*JobAttributes.model_fields, "custom", "expressions", "archived", "flags"}
    fields = {name: value for name, value in body.items() if name not in left_out}
    return fields | {"flags": [flag for flag in body.get("flags", ()) if flag != "adstash"]}


def assert_same_figures(imported, direct):
    assert imported.keys() == direct.keys()
    for job_id, body in direct.items():
        expected = {
            name: pytest.approx(value) if type(value) is float else value for name, value in derived(body).items()
        }
        assert (job_id, derived(imported[job_id])) == (job_id, expected)
        assert "adstash" in imported[job_id]["flags"]
