"""Every kind of index, with the model of its documents."""

from archiver.records.fields import Record
from archiver.records.job import Attempt, Job
from archiver.records.snapshots import GAUGE_KINDS, Event

KINDS: dict[str, type[Record]] = {"jobs": Job, "attempts": Attempt, **GAUGE_KINDS, "events": Event}
