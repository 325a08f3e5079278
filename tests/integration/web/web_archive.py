"""The archive behind the tests of the web site: the known pool, and more jobs than fit on a page."""

import json

from archiver.classad.model import AdKind, RawAd
from archiver.config import Config
from archiver.ingest.conversion import Converter
from archiver.store.client import Client
from archiver.store.templates import install_templates
from archiver.store.write.bulk import BulkWriter
from tests.ads import ad
from tests.dashboards import known_pool as known

START, END = known.START, known.START + 900
RANGE = f"since={START}&until={END}"
MANY = 60
LONG_TASK = "/pdmvserv_task_HIG-Run3Summer24DRPremix-00101__v1_T_260227_120000_1001/../step?a=1#x"


def ads():
    """Bea's job N is in a task of its own, and ran for N minutes. Ann has a job 1.0 too, on a schedd of its own."""
    for number in range(1, MANY + 1):
        times = {"submitted": START - 7200, "end": START + number, "RemoteWallClockTime": 60 * number}
        task = LONG_TASK if number == MANY else f"=fit{number:02}"
        names = {"Owner": '"bea"', "JobBatchName": json.dumps(task), "Telescope": '"hidden"'}
        yield ad(100 + number, schedd=known.CAMPUS, ExitCode=127 * (number % 2), RequestCpus=1, **times, **names)
    yield ad(1, schedd="home.example.org", submitted=START - 60, end=START, Owner='"ann"')


def load(server, prefix):
    config = Config.model_validate({"url": server.url, "index_prefix": prefix})
    client = Client(config)
    install_templates(client, config)
    own = [RawAd(text, "test", role=AdKind.HISTORY) for text in ads()]
    converted = Converter(config).convert([*known.ads(), *own], "test")
    assert not converted.refused
    assert not BulkWriter(client).write([*converted.documents, *known.documents()]).refused
    server.refresh(f"{prefix}-*")
    return ["--url", server.url, "--index-prefix", prefix]
