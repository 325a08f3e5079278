"""Chooses the held jobs whose ids and reasons a snapshot keeps."""

from collections import defaultdict
from dataclasses import dataclass, field

from archiver.classad.model import RawAd
from archiver.classad.reading import parse
from archiver.ingest.sampling.jobs import JobGroup
from archiver.records.jobs.normalise import Normaliser
from archiver.records.snapshots.holds import LIMIT_CLASSES, limit_reached
from archiver.records.snapshots.rows import GroupKey, key_of

MAX_CAUSES = 20  # of one task
MAX_REASONS = 10  # of one task and cause; each costs a row
MAX_IDS = 100  # likewise
_OTHER_REASONS: GroupKey = (("MoreJobIds", ()),)  # marks the group of a cause's jobs whose reasons are not kept


@dataclass
class _Cause:
    reasons: list[str | None] = field(default_factory=list)
    ids: int = 0


class HeldJobs:
    """Counts the jobs beyond the limits together, so that reasons which all differ make only a few groups."""

    def __init__(self, normaliser: Normaliser) -> None:
        self._normaliser = normaliser
        self._causes: defaultdict[GroupKey, dict[GroupKey, _Cause]] = defaultdict(dict)  # by task, then by hold
        self._ids: defaultdict[JobGroup, list[str]] = defaultdict(list)
        self._limits: dict[JobGroup, float] = {}

    def note(self, job: JobGroup, job_id: str, raw: RawAd) -> JobGroup:
        """Return the group to count a held job in."""
        causes = self._causes[job.work]
        if job.hold not in causes and len(causes) >= MAX_CAUSES:
            job = job._replace(hold=tuple(item for item in job.hold if item[0] in ("HoldReasonCode", "ReasonClass")))
        cause = causes.setdefault(job.hold, _Cause())
        if job.hold_reason not in cause.reasons:
            if len(cause.reasons) < MAX_REASONS and cause.ids < MAX_IDS:
                cause.reasons.append(job.hold_reason)
            else:
                job = job._replace(hold=job.hold + _OTHER_REASONS, hold_reason=cause.reasons[0])
        if job_id and cause.ids < MAX_IDS:
            cause.ids += 1
            self._ids[job].append(job_id)
            if (kind := str(dict(job.hold)["ReasonClass"])) in LIMIT_CLASSES:
                limit = limit_reached(self._normaliser.attributes(parse(raw)).job, kind)
                self._limits[job] = max(self._limits.get(job, 0), limit or 0)
        return job

    def with_ids(self, job: JobGroup) -> JobGroup:
        """Add a group's ids to its key, so that no other reason is added to its row."""
        hold = job.hold[:-1] if job.hold[-1:] == _OTHER_REASONS else job.hold
        ids = {"JobIds" if hold == job.hold else "MoreJobIds": tuple(self._ids.get(job, ())) or None}
        return job._replace(hold=hold + key_of(**ids, HoldLimit=self._limits.get(job) or None))
