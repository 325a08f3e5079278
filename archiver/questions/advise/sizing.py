"""The rule of `advise` for one resource: the largest peak plus a margin, unless the present request is fine."""

import math
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

_STOPPED_FACTOR = 2  # a job that was stopped above every peak is taken to need this many times its limit
_LEAST_SAVED_SHARE = 0.25


class Rule(NamedTuple):
    """How one resource is sized, in the resource's unit."""

    margin: float  # the factor on the largest peak
    multiple: int  # a new request is rounded up to a multiple of this
    least_saving: int  # a request is not lowered by less
    spare: float = 0  # a peak may exceed a multiple by this much


MEMORY = Rule(margin=1.25, multiple=100, least_saving=250)
DISK = Rule(margin=1.5, multiple=100, least_saving=1000)
TIME = Rule(margin=1.5, multiple=300, least_saving=3600)
PROCESSORS = Rule(margin=1, multiple=1, least_saving=1, spare=0.1)


class Verdict(StrEnum):
    KEEP = "keep"
    LOWER = "lower"
    RAISE = "raise"
    SET = "set"  # most jobs made no request
    VARIES = "varies"  # each job's own request sufficed, and the usual request would not fit all jobs


@dataclass
class Recommendation:
    request: int
    verdict: Verdict
    usually_requested: float | None
    saving: float | None
    largest_seen: float
    measured_jobs: int
    stopped_at_limit: int


class ResourceDemand:
    """What one step's jobs requested and used of one resource, and the limits at which jobs were stopped."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self.measured_jobs = 0
        self.limits_by_job: dict[str, float] = {}
        self._largest_peak = self._largest_need = self._largest_overrun = 0.0
        self._requests: Counter[int] = Counter()  # 0 stands for no request
        self._requested_by_seconds = self._seconds = 0.0

    @property
    def largest_limit(self) -> float:
        return max(self.limits_by_job.values(), default=0)

    def add_peak(self, peak: float, request: float | None, tolerance: float) -> None:
        """Note a run's peak. The run's request sufficed if the peak was no more than `tolerance` above the request."""
        self._largest_peak = max(self._largest_peak, peak)
        if request and peak > request + tolerance:
            self._largest_overrun = max(self._largest_overrun, peak)
        elif request:
            peak = min(peak, request)
        self._largest_need = max(self._largest_need, peak)

    def add_request(self, request: float | None, seconds: float) -> None:
        self._requests[math.ceil(request or 0)] += 1
        if request:
            self._requested_by_seconds += request * seconds
            self._seconds += seconds

    def add_limit(self, job_id: str, limit: float) -> None:
        """Note that a run of the job was stopped at `limit`, and so needed more by an unknown amount."""
        self.limits_by_job[job_id] = max(self.limits_by_job.get(job_id, 0), limit)

    def recommend(self, *, may_lower: bool = True) -> Recommendation:
        # A job that was retried with more counts under both requests, and its submit file has the one that failed.
        limit = math.ceil(self.largest_limit)
        ranked = ((jobs, 0 < request <= limit, request) for request, jobs in self._requests.items())
        *_, usual = max(ranked, default=(0,))
        verdict, request = self._judge(usual, limit, may_lower)
        saving = 1 - request * self._seconds / self._requested_by_seconds if self._seconds else None
        return Recommendation(
            request, verdict, usual or None, saving, self._largest_peak, self.measured_jobs, len(self.limits_by_job)
        )

    def _judge(self, usual: int, limit: int, may_lower: bool) -> tuple[Verdict, int]:
        rule, need = self._rule, self._largest_need
        with_margin = max(rule.margin * need - rule.spare, _STOPPED_FACTOR * limit if limit >= need else 0)
        ample = max(math.ceil(round(with_margin / rule.multiple, 6)), 1) * rule.multiple
        if not usual:
            return Verdict.SET, ample
        if usual <= limit or usual < self._largest_overrun:
            proven = (request for request in self._requests if request >= need and request > limit)
            return Verdict.RAISE, min([ample, *proven])
        if usual < need:
            return Verdict.VARIES, ample
        if may_lower and usual - ample >= max(rule.least_saving, _LEAST_SAVED_SHARE * usual):
            return Verdict.LOWER, ample
        return Verdict.KEEP, usual
