"""Makes one series of passes from the samples of all archivers that write to one index prefix.

The archivers share one document, which holds each one's latest sample and describes the current pass. An archiver adds
its sample to that document, and then writes the whole pass from all the samples. Each change has a higher revision,
which goes into the rows' versions, so the server keeps the latest rows in whatever order they arrive.
"""

import base64
import json
import zlib
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from archiver.config.settings import Config
from archiver.core.logs import warn_throttled
from archiver.core.text import without_login
from archiver.core.times import DAY, HOUR
from archiver.ingest.sampling.registry import readers
from archiver.ingest.sampling.sample import Sample, pass_documents
from archiver.records.document import Document, Place, snapshot_document
from archiver.records.snapshots.model import SUPERSEDED, Snapshot
from archiver.records.snapshots.rows import digest

_VALID_PERIODS = 2.5  # how long a sample stands in for its archiver's next one
_MAX_PERIOD = HOUR
_CLOCK_TOLERANCE = 60
_STOPPED = "the archiver that sampled it has stopped"


def sampler_id(config: Config) -> str:
    """Identify an archiver by what it samples, so that a spare with the same settings takes its place."""
    urls = [without_login(url.get_secret_value()) for url in config.snapshots.factory_urls]
    return digest(*map(sorted, (config.pool, config.schedd, config.snapshots.factory_pools, urls)))


@dataclass
class SharedPass:
    """The current pass, and each archiver's latest sample."""

    at: int = 0
    interval: float = 0
    revision: int = 0
    samples: dict[str, Sample] = field(default_factory=dict)  # by sampler id, as are the next two
    periods: dict[str, float] = field(default_factory=dict)  # seconds between samples, which cron may stretch
    contributed: dict[str, int] = field(default_factory=dict)  # the time of the sample that it took for this pass
    row_ids: list[tuple[str, str]] = field(default_factory=list)  # the kind and id of every row of any revision

    def add(self, sampler: str, sample: Sample, now: float, replaces: str | None = None) -> list[Document]:
        """Add a sample, and return the documents to write, with the `pass` rows last."""
        previous = self.samples.get(sampler, sample)
        if previous.at != sample.at or sampler not in self.periods:
            self.periods[sampler] = max(sample.interval, min(sample.at - previous.at, _MAX_PERIOD))
        others = {name: other for name, other in self.samples.items() if name not in (sampler, replaces)}
        self.samples = {sampler: sample} | {name: other for name, other in others.items() if now - other.at < DAY}
        self.periods = {name: self.periods[name] for name in self.samples}
        interval = sample.covers or sample.interval
        for name, other in self.samples.items():
            if name == sampler or abs(now - other.at) <= _VALID_PERIODS * self.periods[name]:
                interval = min(interval, other.covers or other.interval)
            else:
                self.samples[name] = _as_missing(other)
        if self._needs_new_pass(sampler, sample, interval, now):
            self.at, self.revision, self.contributed, self.row_ids = sample.at, 0, {}, []
        self.interval = interval
        self.revision += 1
        self.contributed[sampler] = sample.at
        return self._documents()

    def _needs_new_pass(self, sampler: str, sample: Sample, interval: float, now: float) -> bool:
        if sample.at <= self.at:
            return self.at > now + _CLOCK_TOLERANCE  # a wrong clock started it
        if sampler in self.contributed:
            return sample.at != self.contributed[sampler]
        return sample.at - self.at >= interval

    def _documents(self) -> list[Document]:
        newest_first = sorted(self.samples.values(), key=lambda sample: -sample.at)
        rows = list(pass_documents(newest_first, self.at, self.interval))
        current = {(row.place.kind, row.place.id) for row in rows}
        # These are emptied and not deleted: that needs no privilege, and a slower archiver cannot bring them back.
        empty = Snapshot.model_validate({"Level": SUPERSEDED})
        gone = [snapshot_document(*row, self.at, empty) for row in self.row_ids if row not in current]
        self.row_ids = sorted(current.union(self.row_ids))
        return [document._replace(rank=self.revision) for document in gone + rows]

    def encode(self) -> str:
        plain = json.dumps(self, default=vars)  # unlike orjson, this writes named tuples and infinity
        return base64.b64encode(zlib.compress(plain.encode(), 1)).decode()

    @classmethod
    def decode(cls, text: str | None) -> "SharedPass":
        """Read what `encode` wrote. Start afresh if there is nothing, or it cannot be read."""
        if text is None:
            return cls()
        try:
            shared = TypeAdapter(cls).validate_python(json.loads(zlib.decompress(base64.b64decode(text))))
            for sample in shared.samples.values():
                for name, reader in readers().items():
                    validate = TypeAdapter(reader.answer_type).validate_python
                    sample.answers[name] = {key: validate(each) for key, each in sample.answers.get(name, {}).items()}
        except (ValueError, TypeError, zlib.error) as error:
            remedy = "Run the same release on all archivers that share an index prefix."
            warn_throttled("cannot read the other archivers' samples", cause=str(error)[:200], remedy=remedy)
            return cls()
        return shared


def _as_missing(sample: Sample) -> Sample:
    missing = {
        reader: dict.fromkeys([*sample.answers.get(reader, ()), *sample.missing.get(reader, ())], _STOPPED)
        for reader in {*sample.answers, *sample.missing}
    }
    return replace(sample, answers={}, missing=missing)


SHARED_SAMPLES = Place("health", "shared-samples", 0)
