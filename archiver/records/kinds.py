"""Every kind of index, with the model of its documents."""

from archiver.records.fields import Record
from archiver.records.jobs.model import Attempt, Job
from archiver.records.snapshots.events import Event
from archiver.records.snapshots.model import Snapshot
from archiver.records.snapshots.registry import GAUGE_KINDS
from archiver.records.snapshots.trends import TRENDS, Trend
from archiver.records.transfers.model import Transfer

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
