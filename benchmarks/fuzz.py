"""Fuzz the readers: `python -m benchmarks.fuzz CORPUS_DIR -max_total_time=180`, with atheris installed.

The directory is seeded when it is empty. Other arguments are libFuzzer's; a file instead of the directory is replayed.
"""

import importlib
import inspect
import io
import logging
import sys
from pathlib import Path
from typing import Any

import classad2
import orjson
import structlog

from archiver.classad.formats import long_format
from archiver.classad.formats.framing import read_raw_ads
from archiver.classad.model import Ad
from archiver.config import Config
from archiver.core.errors import InputError
from archiver.ingest.conversion import Converter
from archiver.records.jobs.model import Attempt, Job

ATTRIBUTES = {
    "GlobalJobId": '"ap1#1.0#1700000000"',
    "Owner": '"alice"',
    "JobStatus": "4",
    "ExitCode": "0",
    "ExitBySignal": "false",
    "CompletionDate": "1700007200",
    "RemoteWallClockTime": "7200.0",
    "RemoteUserCpu": "10.5",
    "RequestCpus": "2",
    "CRAB_Workflow": '"231114_221320:alice_crab_x"',
    "Args": '"say \\"hi\\" C:\\temp"',
    "RequestMemory": 'ifThenElse(regexp("^a",Owner),RequestCpus * 1024,size(split(Args)))',
    "ToE": '[ Who = "itself"; When = 1700007200 ]',
    "Files": '{ "a",[ b = -1.5e3 ] }',
}
_XML = (
    '<?xml version="1.0"?>\n<classads>\n<c>\n  <a n="GlobalJobId"><s>ap1#1.0#1700000000</s></a>\n'
    '  <a n="L"><l><i>1</i><r>2.5</r><b v="t"/><un/><c><a n="x"><e>1 + y</e></a></c></l></a>\n</c>\n</classads>\n'
)


def long_text(attributes: dict[str, str]) -> str:
    return "\n".join(f"{name} = {value}" for name, value in attributes.items())


def seeds() -> list[str]:
    text = long_text(ATTRIBUTES)
    classad = classad2.parseOne(text, classad2.Parser.Old)
    endings = ["", "\n*** Offset = 0\n", "\n*** EPOCH ClusterId=1\n", f"\n\n{text}\n"]
    return [*(text + ending for ending in endings), str(classad), repr(classad), f"[\n{classad.printJson()}\n]", _XML]


def _content(ad: Ad) -> Any:
    """`repr` tells 1 from 1.0 and from true."""
    texts = {name: expression.text for name, expression in ad.expressions.items()}
    return {name: repr(value) for name, value in ad.values.items()}, texts, ad.unparsed, ad.irregular


def check_readers_agree(text: str) -> None:
    assert _content(long_format.parse_long(text)) == _content(long_format.parse_line_by_line(text.split("\n")))


def check_documents(converter: Converter, data: bytes) -> None:
    try:
        converted = converter.convert(read_raw_ads(io.BytesIO(data), "fuzz"), "fuzz")
    except InputError:
        return
    for document, reason in converted.refused:
        assert "conversion failed" not in reason, reason
        orjson.dumps(document.body)
    for document in converted.documents:
        assert orjson.loads(orjson.dumps(document.body)) == document.body
        (Attempt if document.key.kind == "attempts" else Job).model_validate(document.body, strict=True)


def main() -> None:
    atheris = importlib.import_module("atheris")
    corpus = Path(sys.argv[1])
    if not corpus.is_file() and not any(corpus.glob("*")):
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (corpus / f"seed{number}").write_text(seed)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    converter = Converter(Config())
    for name, module in list(sys.modules.items()):
        if name.startswith(("archiver.classad.", "archiver.records.", "archiver.ingest.conversion")):
            for function in _functions_of(module):
                atheris.instrument_func(function)

    def check(data: bytes) -> None:
        check_documents(converter, data)
        check_readers_agree(data.decode(errors="replace"))

    atheris.Setup(sys.argv, check)
    atheris.Fuzz()


def _functions_of(module: Any) -> set[Any]:
    own = [item for item in vars(module).values() if getattr(item, "__module__", None) == module.__name__]
    members = [member for item in own if isinstance(item, type) for member in vars(item).values()]
    unwrapped = (getattr(item, "__wrapped__", item) for item in [*own, *members])
    return {item for item in unwrapped if inspect.isfunction(item) and item.__code__.co_filename == module.__file__}


if __name__ == "__main__":
    main()
