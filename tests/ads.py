"""Small ads for tests, and the documents that they become."""

import io
from functools import cache

from archiver.classad.formats.framing import read_raw_ads
from archiver.classad.model import AdKind
from archiver.config import Config
from archiver.ingest.conversion import Converter

QDATE = 1_700_000_000
END = QDATE + 7200


def job_id(number=1, schedd="ap1@localhost", submitted=QDATE):
    return f"{schedd}#{number}.0#{submitted}"


def ad(number=1, *lines, schedd="ap1@localhost", submitted=QDATE, end=END, **attributes):
    """A completed job in the long form. An attribute's value is ClassAd text, and None leaves it out."""
    usual = {
        "GlobalJobId": f'"{job_id(number, schedd, submitted)}"',
        "ClusterId": number,
        "ProcId": 0,
        "Owner": '"alice"',
        "QDate": submitted,
        "JobStatus": 4,
        "ExitCode": 0,
        "CompletionDate": end,
        "EnteredCurrentStatus": end,
    }
    named = [f"{name} = {value}" for name, value in (usual | attributes).items() if value is not None]
    return "".join(f"{line}\n" for line in [*named, *lines])


def record(number=1, *lines, **options):
    """The same, as a history file has it."""
    return ad(number, *lines, **options) + f'*** Offset = 0 ClusterId = {number} ProcId = 0 Owner = "alice"\n'


@cache
def _default_converter(archiving):
    return Converter(Config(), archiving=archiving)


def convert(data, role=AdKind.UNKNOWN, archiving=False, encoding=None, **settings):
    stream = io.BytesIO(data.encode() if isinstance(data, str) else data)
    converter = (
        Converter(Config.model_validate(settings), archiving=archiving) if settings else _default_converter(archiving)
    )
    return converter.convert(read_raw_ads(stream, "sample", role, encoding), "test")


def bodies(data, **options):
    converted = convert(data, **options)
    assert not converted.refused
    return [document.body for document in converted.documents]


def body(*lines, **attributes):
    (only,) = bodies(record(1, *lines, **attributes))
    return only


def without_note(documents):
    """Stored documents by id, less the note of when and whence they were archived."""
    return {
        key: {name: value for name, value in found.items() if name != "archived"} for key, found in documents.items()
    }
