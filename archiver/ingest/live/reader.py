"""The process of a look-up, which reads a `Question` from standard input and writes back what was `Found`.

Each query runs in a worker, and returns its ads as text.
"""

import os
import pickle
import re
import stat
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any, NamedTuple

from archiver.classad.expressions import OPEN_STRING
from archiver.classad.model import Ad, RawAd
from archiver.classad.reading import parse
from archiver.condor import guard
from archiver.condor.bindings import bindings, querying, to_ad, to_raw_ad
from archiver.condor.codes import JobStatus
from archiver.condor.collector import NOT_DYNAMIC, Daemon, query_collector, remote_setting
from archiver.condor.job_queue import IS_LATE_CLUSTER
from archiver.condor.just_ended import just_ended
from archiver.condor.ping import ping_daemon
from archiver.core.errors import ArchiverError, StateError
from archiver.core.redaction.values import redact_expression
from archiver.core.workers import WorkerResult, call_isolated
from archiver.ingest.conversion import Converter
from archiver.ingest.live import matching
from archiver.ingest.pools import best_collectors, chosen_schedds, list_schedds
from archiver.ingest.sampling.materialization import SCHEDD_LIMITS, procs_to_come
from archiver.ingest.sampling.queue import sample_queue
from archiver.records.live import MAX_COMPARED, MAX_JOBS, Found, Match, Question, QueuedJob, QueueId
from archiver.state import State
from archiver.state.backoff import BackingOffError, DaemonRequest, Querier

MAX_SLOTS = 2000
MAX_SLOT_ATTRIBUTES = 200
_PROBE_SHARE = 0.05
_REJECTION = ("LastRejMatchReason", "LastRejMatchTime")
_STATUSES = ("Running", "Idle", "Held", "Suspended", "Completed", "Removed")
_SUBMITTER = ("User", "AccountingGroup")
_NAME = re.compile(rf"{OPEN_STRING}|\d[\w.]*|([A-Za-z_]\w*+)(?!\s*\()|\w+", re.ASCII)
_NO_ATTRIBUTES = frozenset({"true", "false", "undefined", "error", "is", "isnt", "my", "target"})
TIMEOUT_SECONDS = 10
_FIRST_WAIT = 60
_MAX_SCHEDDS = 50
_WORKERS = 4


class JobText(NamedTuple):
    raw: RawAd
    exact: str  # the ad in the new syntax, to compare with slots. No rule on secrets or privacy has been applied.
    cluster: Mapping[str, int] = {}  # the cluster's jobs by status, if not all were fetched
    schedd_limits: Mapping[str, str | None] | None = None  # set for a job that is not made yet
    has_left: bool = False  # the ad is from the history


class SlotAds(NamedTuple):
    ads: list[str]
    is_sample: bool


def read_jobs(schedd: Daemon, ids: Sequence[QueueId]) -> list[JobText]:
    """Fetch some jobs, or one cluster. The ads come whole, so the schedd follows no reference."""
    constraint = " || ".join(map(_constraint, ids))  # one query, since the schedd reads its whole queue for each
    ads = _query(schedd, constraint, [], limit=MAX_JOBS if ids[0].proc is None else len(ids))
    totals: dict[str, int] = {}
    if len(ads) == MAX_JOBS:
        [summary] = _query(schedd, constraint, ["ProcId"], opts=bindings().QueryOpt.SummaryOnly)
        counts = {status: summary.get(status, 0) + summary.get(f"Scheduler{status}", 0) for status in _STATUSES}
        totals = {status: count for status, count in counts.items() if count}
        if "Idle" in totals and len(totals) > 1:  # the few running or held jobs explain the most
            others = _query(schedd, f"{constraint} && {guard.number('JobStatus')} != {JobStatus.IDLE:d}", [], MAX_JOBS)
            ads = [*others, *(ad for ad in ads if to_ad(ad).values.get("jobstatus") == JobStatus.IDLE)][:MAX_JOBS]
    if len(ids) == len(ads) == 1:
        _add_latest_rejection(schedd, ads[0])
    jobs = [JobText(to_raw_ad(ad, schedd.name), repr(ad), totals) for ad in ads]
    # A job has the attributes of its cluster.
    if len(ids) == 1 and (not ads or (ids[0].proc is None and "JobMaterializeDigestFile" in ads[0])):
        jobs += _job_to_come(schedd, ids[0])
    return jobs


def read_ended(schedd: Daemon, job: QueueId) -> list[JobText]:
    """Fetch a job, or a cluster's jobs, from the newest part of the history."""
    return [JobText(to_raw_ad(ad, schedd.name), "", has_left=True) for ad in just_ended(schedd, job.includes, MAX_JOBS)]


def _job_to_come(schedd: Daemon, job: QueueId) -> Iterator[JobText]:
    """Yield the cluster's ad under the id of the job, or of the cluster's next job, if that job is not made yet."""
    constraint = f"{_constraint(job._replace(proc=None))} && {IS_LATE_CLUSTER}"
    for ad in _query(schedd, constraint, [], opts=bindings().QueryOpt.IncludeClusterAd):
        values = to_ad(ad).values
        if to_come := procs_to_come(values):
            next_proc, total = to_come
            proc = next_proc if job.proc is None else job.proc
            if proc >= next_proc and (total is None or proc < total):
                ad.update({"ProcId": proc, "GlobalJobId": f"{schedd.name}#{job.cluster}.{proc}#{values.get('qdate')}"})
                limits = {name.value: remote_setting(schedd, name) for name in SCHEDD_LIMITS}
                yield JobText(to_raw_ad(ad, schedd.name), "", schedd_limits=limits)


def _constraint(job: QueueId) -> str:
    cluster = f"{guard.number('ClusterId')} == {job.cluster}"
    return cluster if job.proc is None else f"{cluster} && {guard.number('ProcId')} == {job.proc}"


def _add_latest_rejection(schedd: Daemon, job: Any) -> None:
    """Copy the latest rejection in the job's autocluster. A schedd notes that on only one of a submitter's jobs."""
    job_values = to_ad(job).values
    if job_values.get("jobstatus") != JobStatus.IDLE or type(autocluster := job_values.get("autoclusterid")) is not int:
        return
    attributes = [*_REJECTION, *_SUBMITTER]
    constraint = (
        f"{guard.number('AutoClusterId')} == {autocluster} && {guard.number('JobStatus')} == {JobStatus.IDLE:d} && "
        f"{guard.number('LastRejMatchTime')} > 0 && {guard.safe_to_project(attributes)}"
    )
    rejections = [
        (values["lastrejmatchtime"], values["lastrejmatchreason"])
        for values in (to_ad(ad).values for ad in _query(schedd, constraint, attributes, MAX_JOBS))
        if all(values.get(name.lower()) == job_values.get(name.lower()) for name in _SUBMITTER)
        and (type(values.get("lastrejmatchtime")), type(values.get("lastrejmatchreason"))) == (int, str)
    ]
    if rejections:
        job["LastRejMatchTime"], job["LastRejMatchReason"] = max(rejections)


def _query(schedd: Daemon, constraint: str, attributes: list[str], limit: int = -1, **options: Any) -> list[Any]:
    with querying("cannot read the queue", "Check that the schedd runs, and that this machine has READ access."):
        return schedd.ask("query", constraint, attributes, limit=limit, **options)


def _names_used(job: Ad) -> set[str]:
    """Return the attributes that the job's expressions may read from a slot. HTCondor's own search is unbounded."""
    texts = (expression.text for expression in job.expressions.values())
    return {name.lower() for text in texts for name in _NAME.findall(text) if name} - _NO_ATTRIBUTES


def read_slots(pool: str, names: set[str]) -> SlotAds:
    """Fetch these attributes of the pool's slots, or of a random sample of about `MAX_SLOTS` slots."""
    constraint = NOT_DYNAMIC
    if "availablegpus" in names:  # only its dynamic slot describes a GPU that is in use
        constraint = f"({NOT_DYNAMIC} || {guard.number('GPUs')} > 0)"
    estimate = (
        len(query_collector(pool, "Startd", ["Name"], f"random() < {_PROBE_SHARE} && {constraint}")) / _PROBE_SHARE
    )
    if is_sample := estimate > MAX_SLOTS:
        constraint = f"random() < {MAX_SLOTS / estimate:f} && {constraint}"
    totals = (f"totalslot{name.removeprefix('request')}" for name in names if name.startswith("request"))
    attributes = sorted(names.union(map(str.lower, matching.SLOT_ATTRIBUTES), totals))
    return SlotAds([repr(ad) for ad in query_collector(pool, "Startd", attributes, constraint)], is_sample)


class _LookUp:
    def __init__(self, question: Question, state: State) -> None:
        self.question, self.config = question, question.config
        self.querier = Querier(state, "live", _FIRST_WAIT / 2, TIMEOUT_SECONDS, _WORKERS, for_snapshot=False)
        self.outcome = Found(is_asked=True)
        self.converter = Converter(self.config, archiving=False)
        self.collectors_of: dict[str, list[str]] = {}  # by schedd, the best collector of each of its pools

    def read(self) -> Found:
        schedds, requests = self._find_schedds(), []
        for name, schedd in schedds.items():
            if ids := [job for job in self.question.ids if job.schedd in (None, name)]:
                read, probe = partial(read_jobs, schedd, ids), partial(ping_daemon, schedd)
                requests.append(DaemonRequest("jobs", name, read, schedd.started, probe))
        if len(requests) > _MAX_SCHEDDS:
            problem = f"The queues were not searched, as there are over {_MAX_SCHEDDS} schedds. Name the job's schedd."
            return replace(self.outcome, problems=[problem])
        answers = self._answers("Schedd", ((request.source, result) for request, result in self.querier.run(requests)))
        self.outcome.lacking = [name for name, texts in answers.items() if not texts]
        texts = list(chain.from_iterable(answers.values()))
        # A schedd writes a job's record before the job leaves the queue.
        if (archived_on := self.question.archived_on) is not None and not texts:
            texts = self._just_ended([schedds[name] for name in answers if name not in archived_on])
        jobs = [(job, text) for text in texts for job in self._convert(text, schedds[text.raw.origin])]
        self.outcome.jobs = [job for job, _ in jobs]
        # A list of a cluster's jobs shows no comparison.
        sizes = Counter((text.raw.origin, job.document.get("ClusterId")) for job, text in jobs)
        is_list = any(job.proc is None for job in self.question.ids)
        single = [
            (job, text)
            for job, text in jobs
            if job.request and not (is_list and sizes[text.raw.origin, job.document.get("ClusterId")] > 1)
        ]
        self._compare(single[:MAX_COMPARED])
        return self.outcome

    def _just_ended(self, schedds: list[Daemon]) -> list[JobText]:
        """Ask the schedds' histories. A failure is no problem to report, since a schedd need not keep a history."""
        [job] = self.question.ids
        requests = (
            DaemonRequest("ended", schedd.name, partial(read_ended, schedd, job), schedd.started) for schedd in schedds
        )
        return [text for _, (texts, error) in self.querier.run(requests) if not error for text in texts]

    def _answers(self, daemon_kind: str, results: Iterable[tuple[str, WorkerResult]]) -> dict[str, Any]:
        """Return the answers by daemon, and note a problem for each daemon that gave none."""
        answers = {}
        for name, (answer, error) in results:
            if error:
                self.outcome.problems.append(_no_answer(f"{daemon_kind} {name}", error))
            else:
                answers[name] = answer
        return answers

    def _find_schedds(self) -> dict[str, Daemon]:
        collectors, errors = best_collectors(self.config.pool, partial(self.querier.ask_each, "schedds", list_schedds))
        for pool, error in errors.items():
            problem = _no_answer(f"Collector {pool.split(',')[0]}", error)
            if isinstance(error, BackingOffError):
                self.outcome.problems.append(problem)
            else:
                self.outcome.silent_collectors[pool] = problem
        for pool, collector in collectors.items():
            self.outcome.listed[pool] = [schedd.name for schedd in collector.schedds]
        schedds = {}
        for schedd, pools in chosen_schedds(self.config, collectors):
            if not self.question.schedds or schedd.name in self.question.schedds:
                schedds[schedd.name] = schedd
                self.collectors_of[schedd.name] = [collectors[pool].address for pool in pools]
        return schedds

    def _convert(self, text: JobText, schedd: Daemon) -> Iterator[QueuedJob]:
        """Yield the job as the archive would hold it, unless a hook drops it or its user was erased."""
        converted = self.converter.convert([text.raw], schedd.name)
        if converted.held:  # the hook might have dropped the job
            self.outcome.problems.append("A queued job is not shown, because a site hook failed on it.")
        for document in filterfalse(self.question.erasures.covers, converted.documents):
            jobs, clusters = ([text.raw], []) if text.schedd_limits is None else ([], [text.raw])
            setting = (text.schedd_limits or {}).get
            sample = sample_queue(self.converter.normaliser, jobs, schedd.name, schedd.pool, 0, clusters, setting)
            rows = {row.level: row.fields() for row in sample.queue}
            yield QueuedJob(
                document.body,
                rows.get("request"),
                cluster=dict(text.cluster),
                unmaterialized=rows.get("unmaterialized"),
                has_left=text.has_left,
            )

    def _compare(self, jobs: list[tuple[QueuedJob, JobText]]) -> None:
        names = [_names_used(parse(text.raw)) for _, text in jobs]
        attributes = set[str]().union(*(used for used in names if len(used) <= MAX_SLOT_ATTRIBUTES))
        pools_of = [self.collectors_of[text.raw.origin] for _, text in jobs]
        results = self.querier.ask_each("slots", partial(read_slots, names=attributes), set(chain(*pools_of)))
        slots = self._answers("Collector", results)
        for (job, text), used, pools in zip(jobs, names, pools_of, strict=True):
            if slots.keys() >= set(pools):
                compared = _compare_within_limits(text, [slots[pool] for pool in pools]) if used <= attributes else None
                if compared:
                    job.match = self._fit_to_show(*compared, job)
                job.is_too_costly = not compared

    def _fit_to_show(self, match: Match, position: int | None, job: QueuedJob) -> Match:
        """Take each clause's text from the job's document, which has passed the privacy rules and the hooks."""
        stored = job.document.get("expressions", {}).get("Requirements")
        texts = matching.clauses_of(stored) if stored else []
        for number, clause in enumerate(match.clauses):
            if clause.text not in ("true", "false", "undefined"):  # a document holds no expression for a constant
                clause.text = texts[number] if len(texts) == len(match.clauses) else None
        if position is None and match.obstacle and (start := match.obstacle.text):
            # START may name any user, and the rules know only the names in this job.
            is_private = self.converter.normaliser.privacy.active
            match.obstacle.text = matching.STRING.sub('"..."', start) if is_private else redact_expression(start)
        return match


def _no_answer(daemon: str, error: ArchiverError) -> str:
    outcome = "was not asked" if isinstance(error, BackingOffError) else "did not answer"
    return f"{daemon} {outcome}: {error.problem.rstrip('.')}."


def _compare_within_limits(job: JobText, pools: list[SlotAds]) -> tuple[Match, int | None] | None:
    def work() -> tuple[Match, int | None]:
        matching.limit_work()
        ads = [ad for slots in pools for ad in slots.ads]
        return matching.compare(job.exact, ads, is_sample=any(slots.is_sample for slots in pools))

    try:
        return call_isolated(work, 2 * TIMEOUT_SECONDS)
    except ArchiverError:
        return None


def _waits_directory() -> Path:
    """Return the directory for this account's back-off. Users cannot write to the daemon's state directory."""
    directory = Path(tempfile.gettempdir()) / f"condor-archiver-waits-{os.geteuid()}"
    directory.mkdir(0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
        raise StateError(f"{directory} is another user's", "Have it removed, or set TMPDIR.")
    return directory


def main() -> None:
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # whatever a hook or a library prints must not mix with the answer
        try:
            outcome = _LookUp(pickle.load(sys.stdin.buffer), State(_waits_directory(), owns=True)).read()
        except ArchiverError as error:
            outcome = Found(problems=[f"The pool was not asked: {error}"])
        pickle.dump(outcome, output)


if __name__ == "__main__":
    main()
