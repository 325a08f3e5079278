"""Every kind of index, with the model of its documents."""

from archiver.records.fields import Record
from archiver.records.job import Attempt, Job

KINDS: dict[str, type[Record]] = {"jobs": Job, "attempts": Attempt}
