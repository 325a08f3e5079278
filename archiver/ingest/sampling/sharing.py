"""Makes one series of passes from the samples of all archivers that write to one index prefix.

The archivers share one document, which holds each archiver's latest sample and describes the current pass. An archiver
adds its sample to that document, and then writes the whole pass from all the samples. Each change has a higher
revision, which goes into the rows' versions, so the server keeps the latest rows in any order of arrival.

An archiver that is still alone at its second pass leaves only the names of its sources in the document, which is enough
for a newcomer to notice it. Nobody can then write that pass again, and the samples are shared from the next pass on.
"""

import base64
import json
import socket
import time
import zlib
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from archiver.config.settings import Config
from archiver.core.logs import log, warn_throttled
from archiver.core.text import without_login
from archiver.core.times import DAY, HOUR
from archiver.ingest.pipeline import Pipeline
from archiver.ingest.sampling.sample import Sample, pass_documents, readers
from archiver.records.document import Document, DocumentKey, snapshot_document
from archiver.records.snapshots.model import CLOCK_TOLERANCE, SUPERSEDED, Health, Snapshot
from archiver.records.snapshots.rows import digest
from archiver.state import keys
from archiver.store.shared_documents import Body, change_document

SHARED_SAMPLES = DocumentKey("health", "shared-samples", 0)
_VALID_PERIODS = 2.5  # how long a sample stands in for its archiver's next sample
_MAX_PERIOD = HOUR
_STOPPED = "the archiver that sampled it has stopped"
_NOT_SHARED = "the archiver that samples it has not shared a sample yet"


def sampler_id(config: Config) -> str:
    """Identify an archiver by what it samples, so that a spare with the same settings stands in for it."""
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
    contributed: dict[str, int] = field(default_factory=dict)  # the time of each archiver's sample for this pass
    # The kind and id of every row of any revision. None if the pass was made of a sample that was not shared.
    row_ids: list[tuple[str, str]] | None = field(default_factory=list)

    def add(self, sampler: str, sample: Sample, now: float, replaces: str | None = None) -> list[Document]:
        """Add a sample, and return the documents to write, with the `pass` rows last."""
        is_newcomer, previous = sampler not in self.samples, self.samples.get(sampler, sample)
        if previous.at != sample.at or is_newcomer:
            self.periods[sampler] = max(sample.interval, min(sample.at - previous.at, _MAX_PERIOD))
        others = {name: other for name, other in self.samples.items() if name not in (sampler, replaces)}
        self.samples = {sampler: sample} | {name: other for name, other in others.items() if now - other.at < DAY}
        self.periods = {name: self.periods[name] for name in self.samples}
        interval = sample.covers or sample.interval
        for name, other in self.samples.items():
            if name == sampler or abs(now - other.at) <= _VALID_PERIODS * self.periods[name]:
                interval = min(interval, other.covers or other.interval)
            else:
                self.samples[name] = _as_missing(other, _STOPPED)
        if self._needs_new_pass(sampler, sample, interval, now):
            self.at, self.revision, self.contributed, self.row_ids = sample.at, 0, {}, []
        self.interval = interval
        self.revision += 1
        self.contributed[sampler] = sample.at
        if self.row_ids is None:
            if is_newcomer:
                log.info("another archiver has made this pass alone, so the totals include both from its next pass")
            return []
        newest_first = sorted(self.samples.values(), key=lambda sample: -sample.at)
        rows = list(pass_documents(newest_first, self.at, self.interval))
        if len(self.samples) == self.revision == 1 and not is_newcomer:
            self.samples[sampler], self.row_ids = _as_missing(sample, _NOT_SHARED), None
            return rows
        current = {(row.key.kind, row.key.id) for row in rows}
        # Old rows are emptied and not deleted: that needs no privilege, and a slower archiver cannot undo it.
        empty = Snapshot.model_validate({"Level": SUPERSEDED})
        gone = [snapshot_document(*row, self.at, empty) for row in self.row_ids if row not in current]
        self.row_ids = sorted(current.union(self.row_ids))
        return [document._replace(rank=self.revision) for document in gone + rows]

    def _needs_new_pass(self, sampler: str, sample: Sample, interval: float, now: float) -> bool:
        if sample.at <= self.at:
            return self.at > now + CLOCK_TOLERANCE  # a wrong clock started the pass
        if sampler in self.contributed:
            return sample.at != self.contributed[sampler]
        return sample.at - self.at >= interval

    def encode(self) -> str:
        plain = json.dumps(self, default=vars)  # unlike orjson, this writes named tuples and infinity
        return base64.b64encode(zlib.compress(plain.encode(), 1)).decode()

    @classmethod
    def decode(cls, text: str | None) -> "SharedPass":
        """Read what `encode` wrote. Start afresh if the text is absent or cannot be read."""
        if text is None:
            return cls()
        try:
            shared = TypeAdapter(cls).validate_python(json.loads(zlib.decompress(base64.b64decode(text))))
            for sample in shared.samples.values():
                for name in sample.answers.keys() & readers().keys():
                    validate = TypeAdapter(readers()[name].answer_type).validate_python
                    sample.answers[name] = {source: validate(plain) for source, plain in sample.answers[name].items()}
        except (ValueError, TypeError, zlib.error) as error:
            remedy = "Run the same release on all archivers that share an index prefix."
            warn_throttled("cannot read the other archivers' samples", cause=str(error)[:200], remedy=remedy)
            return cls()
        return shared


def share_sample(pipeline: Pipeline, sample: Sample, *, once: bool) -> list[Document]:
    """Add the sample to the other archivers' samples, and return the documents of the resulting pass."""
    config, key = pipeline.config, keys.last_sampler(archive=pipeline.config.archive_id)
    # A daemon's sample replaces its sample under older settings. Jobs from cron may share a state directory.
    sampler, replaces = sampler_id(config), None if once else pipeline.state.get(key)
    rows: list[Document] = []
    sent = None

    def add_sample(body: Body) -> Body:
        nonlocal rows, sent
        stored = body.get("SharedSamples", {}).get("data")
        if sent and stored == sent:  # the change was stored, and only the server's answer was lost
            return body
        shared = SharedPass.decode(stored)
        rows, sent = shared.add(sampler, sample, time.time(), replaces), shared.encode()
        fields = {"Level": "shared", "Archiver": socket.gethostname(), "Shard": config.shard}
        record = Health.model_validate(fields | {"SharedSamples": {"data": sent}})
        return snapshot_document(SHARED_SAMPLES.kind, SHARED_SAMPLES.id, sample.at, record).body

    change_document(pipeline.client, SHARED_SAMPLES.index_name(config.index_prefix), SHARED_SAMPLES.id, add_sample)
    if not once and sampler != replaces:
        pipeline.state.save(key, sampler)
    return rows


def _as_missing(sample: Sample, cause: str) -> Sample:
    missing = {
        reader: dict.fromkeys([*sample.answers.get(reader, ()), *sample.missing.get(reader, ())], cause)
        for reader in {*sample.answers, *sample.missing}
    }
    return replace(sample, answers={}, missing=missing, silent_schedds=[])
