"""Reads a schedd's queue without making the schedd follow long chains of references. Only workers use this."""

from collections.abc import Iterator, Sequence
from typing import Any

import classad2

from archiver.classad.model import RawAd
from archiver.condor import guard
from archiver.condor.bindings import bindings, querying, to_raw_ad
from archiver.condor.codes import JobStatus
from archiver.condor.collector import Daemon
from archiver.core import workers

JobId = tuple[int, int]
NO_PROC = -1  # the `ProcId` of a cluster's own ad

PAGE_JOBS = 10_000  # the bindings hold a whole answer in memory
MAX_WHOLE_ADS = 100  # for each page
_MAX_NARROWINGS = 3
_IDS = ["ClusterId", "ProcId"]
_SUMMARY_COUNTS = {
    "Idle": JobStatus.IDLE,
    "Running": JobStatus.RUNNING,
    "Held": JobStatus.HELD,
    "Suspended": JobStatus.SUSPENDED,
}
# The ad of a cluster with late materialisation. A schedd sends it only to a query with `IncludeClusterAd`.
IS_LATE_CLUSTER = '(unparse(ProcId) == "" && unparse(JobMaterializeDigestFile) != "")'
_REMEDY = "Check that the schedd runs, and that this machine or its token has READ access."


class JobQueue:
    """Iterates over a schedd's jobs. Afterwards, `unsafe` lists the jobs that were not safe to project."""

    def __init__(self, daemon: Daemon, attributes: Sequence[str]) -> None:
        self.daemon, self.attributes = daemon, list(dict.fromkeys([*_IDS, *attributes]))
        self.unsafe: list[JobId] = []
        self._late_clusters: set[JobId] = set()

    def __iter__(self) -> Iterator[RawAd]:
        pages = self._summary("true").get("Jobs", 0) // PAGE_JOBS + 1
        for number in range(pages):
            # Ids never change, so each job is on one page.
            page = f"int({guard.number('ClusterId')} + {guard.number('ProcId')}) % {pages} == {number}"
            # Listing the ids costs the schedd a fifth of checking every job a second time.
            ids = self._job_ids(page if number else f"({IS_LATE_CLUSTER} || {page})")
            self._late_clusters |= {job for job in ids if job[1] == NO_PROC}
            yield from self._fetch(page, ids - self._late_clusters, self.attributes)

    def late_clusters(self, more_attributes: Sequence[str]) -> Iterator[RawAd]:
        """Yield the ads of the clusters with late materialisation that the iteration has met. None costs no query."""
        if self._late_clusters:
            yield from self._fetch(IS_LATE_CLUSTER, set(self._late_clusters), [*self.attributes, *more_attributes])

    def _fetch(self, page: str, unfetched: set[JobId], attributes: list[str]) -> Iterator[RawAd]:
        safe = guard.safe_to_project(attributes)
        ads = self._query(f"{page} && {safe}", attributes)
        unfetched.difference_update(map(job_id, ads))
        yield from self._as_text(ads)
        if unfetched:
            clusters = ",".join(map(str, sorted({cluster for cluster, _ in unfetched})))
            unsafe = f"{page} && member({guard.number('ClusterId')}, {{{clusters}}}) && !{safe}"
            self.unsafe += self._job_ids(unsafe)
            yield from self._unsafe_jobs(unsafe, attributes)

    def _unsafe_jobs(self, constraint: str, all_attributes: list[str]) -> Iterator[RawAd]:
        """Fetch the jobs whole if they are few. Otherwise fetch the safe attributes, and set the rest to `error`."""
        attributes = all_attributes
        for _ in range(_MAX_NARROWINGS):
            examples = self._query(constraint, [], limit=MAX_WHOLE_ADS + 1)
            if len(examples) <= MAX_WHOLE_ADS:
                yield from self._as_text(examples)
                return
            if not (attributes := [name for name in attributes if _is_safe_in_all(name, examples)]):
                break
            safe = guard.safe_to_project(attributes)
            ads = self._query(f"{constraint} && {safe}", attributes)
            for ad in ads:
                ad.update({name: classad2.Value.Error for name in all_attributes if name not in attributes})
            yield from self._as_text(ads)
            constraint += f" && !{safe}"
        # The schedd can still count the rest by status.
        summary = self._summary(constraint)
        for name, status in _SUMMARY_COUNTS.items():
            for _ in range(summary.get(name, 0)):
                yield RawAd(f"JobStatus = {status:d}\nRequestCpus = error", self.daemon.name)

    def _job_ids(self, constraint: str) -> set[JobId]:
        return set(map(job_id, self._query(f"{constraint} && {guard.are_whole_numbers(*_IDS)}", _IDS)))

    def _summary(self, constraint: str) -> Any:
        [summary] = self._query(constraint, _IDS, opts=bindings().QueryOpt.SummaryOnly)
        return summary

    def _query(self, constraint: str, attributes: list[str], **options: Any) -> list[Any]:
        if IS_LATE_CLUSTER in constraint:
            options.setdefault("opts", bindings().QueryOpt.IncludeClusterAd)
        with querying("cannot read the queue", _REMEDY):
            return self.daemon.ask("query", constraint, attributes, **options)

    def _as_text(self, ads: list[Any]) -> Iterator[RawAd]:
        while ads:
            if len(ads) % 1000 == 0:
                workers.heartbeat()
            yield to_raw_ad(ads.pop(), self.daemon.name)


def job_id(classad: Any) -> JobId:
    return classad.get("ClusterId"), classad.get("ProcId", NO_PROC)


def _is_safe_in_all(attribute: str, classads: Sequence[Any]) -> bool:
    check = classad2.parseOne(f"Check = {guard.safe_to_project([attribute])}", classad2.ParserType.Old).lookup("Check")
    return all(check.eval(classad) is True for classad in classads)
