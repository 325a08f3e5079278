"""Every kind of index, with the model of its documents."""

from archiver.records.fields import Record
from archiver.records.job import Attempt, Job
from archiver.records.transfer import Transfer
from archiver.snapshots.events import Event
from archiver.snapshots.model import Snapshot
from archiver.snapshots.registry import GAUGE_KINDS
from archiver.snapshots.trends import TRENDS, Trend

# The kinds whose rows are written in passes. Each hour of the trends is one.
KINDS_IN_PASSES: dict[str, type[Snapshot]] = {**GAUGE_KINDS, TRENDS: Trend}
INDEX_KINDS: dict[str, type[Record]] = {
    "jobs": Job,
    "attempts": Attempt,
    "transfers": Transfer,
    **GAUGE_KINDS,
    "events": Event,
    TRENDS: Trend,
}
