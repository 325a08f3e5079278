"""The dashboard about file transfers."""

from archiver.dashboards.catalogue import vocabulary as v
from archiver.dashboards.catalogue.vocabulary import dashboard, half_table, lines, listing, stack, table, tile
from archiver.questions.measures import Aggregate, Is, Metric, Unit, count, measure, total
from archiver.questions.report.panel import Column, Panel, PanelSource
from archiver.records.transfers.results import DIRECTOR, ORIGIN

_ALL = PanelSource("transfers", "Fed by the schedds' JOB_EPOCH_HISTORY, or by a backfill of epoch files.")
_FAILED = _ALL.in_trouble(Is("TransferFailed", (1,)))
_NOT_OF_A_CACHE = (DIRECTOR, ORIGIN)
_AT_ENDPOINTS = _ALL.only(Is("Endpoint"), Is("ErrorClass", _NOT_OF_A_CACHE, negated=True))
_PROTOCOL, _ENDPOINT = Column("Protocol", "Protocol"), Column("Endpoint", "Endpoint")
_DIRECTION, _ERROR_CLASS = Column("Direction", "Direction"), Column("ErrorClass", "Class of error")

_FILES, _FAILURES = count("Files"), total("Failed files", "TransferFailed")
_FAILURE_RATE = measure("Files failed (%)", "avg", "TransferFailed", 100)
_VOLUME = total("GB moved", "Bytes", factor=1e-9, unit=Unit.GB)
_RATE = Metric(
    "MB/s", Aggregate("sum", "RateBytes"), Aggregate("sum", "RateSeconds"), 1e-6, given_unit=Unit.MB_PER_SECOND
)
_HOURS = total("Hours spent", "Seconds", factor=1 / 3600, unit=Unit.HOURS)
_RATE_HELP = "MB/s is the bytes of the successful transfers over their seconds."
_ENDPOINTS_HELP = "A file counts where its last try went, unless Pelican's director or origin failed it."


def _comparison(title: str, key: Column, rows: PanelSource = _ALL, note: str = "") -> Panel:
    values = _FILES, _FAILURES, _FAILURE_RATE, _VOLUME, _HOURS, _RATE
    return table(title, rows, [key], *values, rank=_FAILURES, help=f"{_RATE_HELP} {note}".strip())


TRANSFERS = dashboard(
    "transfers",
    "Transfers",
    "Which protocol, endpoint or site is slow or failing?",
    tile("Failed files", _ALL, _FAILURES, of=_FILES, width=v.THIRD),
    tile("Volume (GB)", _ALL, _VOLUME, width=v.THIRD),
    tile("Rate (MB/s)", _ALL, _RATE, help=_RATE_HELP, width=v.THIRD),
    _comparison("Endpoints", _ENDPOINT, _AT_ENDPOINTS, _ENDPOINTS_HELP),
    stack("Failed files by class", _FAILED, _FILES, by=_ERROR_CLASS),
    lines("Rate by endpoint", _ALL.only(Is("Endpoint"), Is("RateBytes")), _RATE, by=_ENDPOINT, help=_RATE_HELP),
    _comparison("Sites", v.SITE, note="A transfer gets its site when its attempt or job is archived."),
    _comparison("Protocols", _PROTOCOL),
    half_table(
        "Failed tries by endpoint",
        _ALL.in_trouble(Is("FailedEndpoints")),
        [Column("FailedEndpoints", "Endpoint")],
        _FILES,
        help="With the files that another cache then delivered. A file counts at each endpoint that failed it.",
        width=v.THIRD,
    ),
    half_table(
        "Failures of the director and origins",
        _ALL.in_trouble(Is("ErrorClass", _NOT_OF_A_CACHE)),
        [_ERROR_CLASS, v.SITE],
        _FILES,
        help="No cache is at fault. If one site has them all, look at that site's network.",
        width=v.THIRD,
    ),
    half_table(
        "Hits by cache",
        _AT_ENDPOINTS.only(Is("CacheHit")),
        [_ENDPOINT],
        _FILES,
        count("Hits", Is("CacheHit", (True,))),
        help="Only the files for which the cache said whether it had them.",
        width=v.THIRD,
    ),
    listing(
        "Latest failures",
        _FAILED,
        v.USER,
        _DIRECTION,
        _ENDPOINT,
        Column("TransferUrl", "URL"),
        Column("TransferError", "Error"),
    ),
    span=v.WEEK,
)
