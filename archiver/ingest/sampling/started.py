"""Notes the queued jobs that have run, and makes the document of such a job as if the job had just been removed.

A sample keeps only the jobs' text, so that only the few jobs whose run has changed are normalised.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from operator import itemgetter

from archiver.classad.model import Ad, RawAd
from archiver.classad.reading import parse
from archiver.condor.codes import IN_A_SLOT, WAITING, JobStatus, Universe
from archiver.config import Config
from archiver.config.recorded import settings_to_record
from archiver.core.logs import warn_throttled
from archiver.ingest.sampling.jobs import HOST_ATTRIBUTES, RUN_ATTRIBUTES, JobGroup
from archiver.records.dates import as_date
from archiver.records.document import Document, snapshot_document
from archiver.records.erasures import people_in
from archiver.records.fields import EARLIEST_DATE, Keyword
from archiver.records.jobs.normalise import Normaliser
from archiver.records.jobs.usage import amount
from archiver.records.snapshots.rows import digest
from archiver.records.unfinished import (
    AFTER_RUNS,
    BETWEEN_RUNS,
    IN_A_RUN,
    JOB_FIELDS,
    QUEUE_READ,
    UNFINISHED,
    Unfinished,
)
from archiver.records.validation import fits

_PER_JOB = (*RUN_ATTRIBUTES, *HOST_ATTRIBUTES)
_texts_of = itemgetter(*_PER_JOB)


@dataclass
class StartedJobs:
    """The jobs of one queue that have started at least once."""

    schedd: str
    read_at: float  # by this machine's clock
    clock: int = 0  # the schedd's time at that moment
    # By the ad that some jobs share: their group, and a line for each job with the texts of its other attributes.
    alike: dict[RawAd, tuple[JobGroup, list[str]]] = field(default_factory=dict)

    def note(self, group: JobGroup, job_texts: Mapping[str, str], shared: RawAd) -> None:
        if shared not in self.alike:
            self.alike[shared] = group, []
        self.alike[shared][1].append("\n".join(_texts_of(job_texts)))

    def by_digest(self, config: Config) -> Iterator[tuple[str, tuple[RawAd, str]]]:
        """Yield each job with its `Digest`. The digest covers no name that the privacy rules may hide."""
        settings = digest(settings_to_record(config))
        for shared, (group, lines) in self.alike.items():
            facts = digest(settings, group.state, group.work, group.site, group.cores, group.gpus)
            for line in lines:
                run = line.rsplit("\n", len(HOST_ATTRIBUTES))[0]
                yield blake2b((facts + run).encode(), digest_size=12).hexdigest(), (shared, line)

    def documents(self, config: Config, normaliser: Normaliser, unchanged: Collection[str] = ()) -> Iterator[Document]:
        """Yield the documents of the jobs whose digest is not among the `unchanged`."""
        for job_digest, (shared, line) in self.by_digest(config):
            if job_digest not in unchanged:
                try:
                    yield from self._document(normaliser, _whole_ad(shared, line), job_digest)
                except Exception as error:  # noqa: BLE001 - one ad that trips a bug must not hold up the others
                    event = "the hours of a queued job count only once it ends: please report this"
                    warn_throttled(event, job=line.partition("\n")[0][:200], cause=type(error).__name__)

    def reading(self) -> Document:
        """Return the queue's own document, which says up to when its jobs' documents hold."""
        queue = Unfinished.model_validate({"Level": QUEUE_READ, "Queue": self.schedd, "RecordTime": self.clock})
        return snapshot_document(UNFINISHED, digest(self.schedd), int(self.read_at), queue)

    def _document(self, normaliser: Normaliser, ad: Ad, job_digest: str) -> Iterator[Document]:
        if ad.values.get("jobuniverse") == Universe.PARALLEL and ad.values.get("procid"):
            return  # the first job of the cluster is charged for all nodes, and alone gets a record
        people, level = people_in(ad.values), _end_job(ad, self.clock)
        [record] = normaliser.documents([(ad, "jobs", self.schedd)])
        if not (record.key.id and record.key.time):
            return
        fields = {"Level": level, "Queue": self.schedd, "RecordTime": record.key.time, "Digest": job_digest}
        for name in JOB_FIELDS.keys() & record.body.keys():  # `records.promote` may have given a field another type
            value = str(record.body[name]) if JOB_FIELDS[name] is Keyword else record.body[name]
            if fits(JOB_FIELDS[name], value):
                fields[name] = value
        job = Unfinished.model_validate(fields | {"GlobalJobId": record.key.id})
        yield snapshot_document(UNFINISHED, record.key.id, int(self.read_at), job)._replace(people=people)


def _whole_ad(shared: RawAd, line: str) -> Ad:
    ad = parse(shared)
    if "globaljobid" not in ad.values:  # a job that is like no other has its own ad
        texts = (f"{name} = {text}" for name, text in zip(_PER_JOB, line.split("\n"), strict=False) if text)
        own_ad = parse(RawAd("\n".join(texts), shared.origin))
        for name, value in (own_ad.values | own_ad.expressions).items():
            ad.put(name, value)
    return ad


def _end_job(ad: Ad, clock: int) -> str:
    """Change a queued job's ad as the schedd would if the job were removed at `clock`. Return the job's `Level`."""
    values, status = ad.values, ad.values.get("jobstatus")
    is_running, is_waiting = status in IN_A_SLOT, status in WAITING
    end = clock if is_running or is_waiting else as_date(values.get("enteredcurrentstatus")) or clock
    start = as_date(values.get("jobcurrentstartdate")) or as_date(values.get("shadowbday"))
    # The schedd adds a run to the counters when its shadow exits, which can be long after a hold or a removal.
    if start and (is_running or {"remotehost", "shadowbday"} <= values.keys()):
        start = max(start, as_date(values.get("qdate")))
        stop = max(end if is_running else as_date(values.get("enteredcurrentstatus")), start + 1)
        earlier = amount(values.get("remotewallclocktime"), EARLIEST_DATE) or 0
        if first_start := as_date(values.get("jobstartdate")):  # after a reconnect, the counter has part of this run
            earlier = min(earlier, max(start - first_start, 0))
        ad.put("jobcurrentstartdate", start)
        ad.put("jobstartdate", first_start or max(int(start - earlier), EARLIEST_DATE))
        ad.put("remotewallclocktime", earlier + stop - start)
        ad.put("lastremotewallclocktime", stop - start)
        end = max(end, stop)
    if "remotehost" in values:
        ad.put("lastremotehost", values.pop("remotehost"))
        ad.put("shadowbday", None)
    if is_running or is_waiting:
        ad.put("jobstatus", JobStatus.REMOVED.value)
        ad.put("lastjobstatus", status)
    ad.put("enteredcurrentstatus", end)
    return IN_A_RUN if is_running else BETWEEN_RUNS if is_waiting else AFTER_RUNS
