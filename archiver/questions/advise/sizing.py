"""The first-allocation method of Tovar et al. (IEEE TPDS 29(2), 2018), on histograms. docs/sizing.md explains it."""

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

STOPPED_JOB_FACTOR = 2  # a job that was stopped above every measured peak is assumed to need this many times its limit


class Goal(StrEnum):
    WASTE = "waste"
    THROUGHPUT = "throughput"


@dataclass
class _Bucket:
    jobs: float = 0
    seconds: float = 0


class FirstAllocation(NamedTuple):
    """The outcome of giving each job `first`, and running a job again with more if `first` is too little."""

    first: float
    retried: float  # share of the jobs
    cost: float  # mean of allocation times seconds
    throughput: float  # jobs a second, in the space of one retry


class Peaks:
    """The peaks of one resource, rounded up to multiples of `step`. Memory does not grow with the jobs."""

    def __init__(self, step: float) -> None:
        self.step = step
        self.measured = self.bounded = 0
        self.largest = self.largest_bound = 0.0
        self._measured: defaultdict[int, _Bucket] = defaultdict(_Bucket)
        self._bounded: defaultdict[int, _Bucket] = defaultdict(_Bucket)

    def add(self, peak: float, seconds: float) -> None:
        self.measured += 1
        self.largest = max(self.largest, peak)
        _count(self._measured[max(math.ceil(peak / self.step), 1)], 1, seconds)

    def add_stopped(self, limit: float, seconds: float) -> None:
        """Count a job that needed more than `limit`, by an unknown amount."""
        self.bounded += 1
        self.largest_bound = max(self.largest_bound, limit)
        _count(self._bounded[math.floor(limit / self.step)], 1, seconds)

    def round_up(self, amount: float) -> float:
        return max(math.ceil(amount / self.step), 1) * self.step

    def ceiling(self, headroom: float) -> float:
        """Return enough for every job seen, with room for a larger job."""
        beyond = STOPPED_JOB_FACTOR * self.largest_bound if self.largest_bound >= self.largest else 0
        return self.round_up(max(headroom * self.largest, beyond))

    def quantile(self, share: float) -> float:
        rank, seen = share * (self.measured + self.bounded), 0.0
        for amount, bucket in self._distribution():
            seen += bucket.jobs
            if seen >= rank - 1e-9:
                return amount
        raise ValueError("no peaks")

    def allocations(self, retry: float) -> list[FirstAllocation]:
        """Return an allocation for each peak that occurred, smallest first. `retry` is what a second try gets."""
        distribution = self._distribution()
        jobs = self.measured + self.bounded
        jobs_above, seconds_above = float(jobs), sum(bucket.seconds for _, bucket in distribution)
        mean_seconds, allocations = seconds_above / jobs, []
        for amount, bucket in distribution:
            first = min(amount, retry)
            jobs_above, seconds_above = max(jobs_above - bucket.jobs, 0), max(seconds_above - bucket.seconds, 0)
            retried, lost = jobs_above / jobs, seconds_above / jobs
            throughput = (retry / first * (1 - retried) + retried) / (mean_seconds + lost)
            allocations.append(FirstAllocation(first, retried, first * mean_seconds + retry * lost, throughput))
        return allocations

    def first_allocation(self, retry: float, goal: Goal = Goal.WASTE) -> FirstAllocation:
        """Return the allocation that best meets the goal. Ties go to the smaller allocation."""
        return min(
            self.allocations(retry), key=lambda option: option.cost if goal == Goal.WASTE else -option.throughput
        )

    def _distribution(self) -> list[tuple[float, _Bucket]]:
        """Return the histogram. As in Kaplan and Meier's estimate, a stopped job is shared among the higher peaks."""
        buckets = defaultdict(
            _Bucket, {index: _Bucket(peak.jobs, peak.seconds) for index, peak in self._measured.items()}
        )
        if self.bounded and self.largest_bound >= self.largest:
            unknown = round(self.round_up(STOPPED_JOB_FACTOR * self.largest_bound) / self.step)
        else:
            unknown = max(buckets, default=1)
        for bound, stopped in sorted(self._bounded.items(), reverse=True):
            above = [bucket for index, bucket in buckets.items() if index > bound]
            total = sum(bucket.jobs for bucket in above)
            shares = [(bucket, bucket.jobs / total) for bucket in above] or [(buckets[unknown], 1.0)]
            for bucket, share in shares:
                _count(bucket, share * stopped.jobs, share * stopped.seconds)
        return [(index * self.step, bucket) for index, bucket in sorted(buckets.items())]


def _count(bucket: _Bucket, jobs: float, seconds: float) -> None:
    bucket.jobs += jobs
    bucket.seconds += seconds
