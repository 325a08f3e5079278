"""Follows a schedd's shadow log through its rotations, and finds each error's job and site in the pool.

The cursor says how far each file has been read. A file is known by its inode and its first bytes, not by its name, so
any number of renames lose nothing, and neither does a shadow that still writes to a file that was just renamed.
"""

import contextlib
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import classad2

from archiver.classad.model import Ad, RawAd
from archiver.classad.reading import parse
from archiver.classad.values import quote
from archiver.condor import guard
from archiver.condor.bindings import querying, to_raw_ad
from archiver.condor.collector import NOT_DYNAMIC, Daemon, evaluated_values, find_daemons, query_collector
from archiver.condor.job_queue import JobId, job_id
from archiver.condor.ping import ping_collector, ping_daemon
from archiver.config.settings import Config
from archiver.core import workers
from archiver.core.errors import ArchiverError, SourceError
from archiver.core.logs import log
from archiver.core.times import HOUR
from archiver.core.workers import T
from archiver.ingest.sampling.jobs import event_document, job_fields
from archiver.ingest.sampling.shadow_lines import ShadowLogEntry, ShadowReader, last_message_start
from archiver.ingest.sampling.slots import site_of_slot, slot_site_attributes
from archiver.ingest.sources.batch import Batch, in_chunks
from archiver.records.document import Document
from archiver.records.jobs.normalise import Normaliser
from archiver.records.jobs.usage import amount_from_text
from archiver.records.site_and_account import host_of
from archiver.records.snapshots.rows import digest, tier_and_country
from archiver.state import State, keys
from archiver.state.backoff import DaemonRequest, Querier
from archiver.state.keys import LogPosition

_HISTORY_SLACK = HOUR  # history is only roughly in order of time
_HOST = re.compile(r"[\w.-]{1,255}", re.ASCII)
CHUNK_BYTES = 4 * 2**20
_HEAD_BYTES = 512
_ROTATED = re.compile(r"\.(?:old|\d{8}T\d{6}|\d{1,4})")


class JobLookup(NamedTuple):
    """What the pool knows of the jobs and hosts in some errors."""

    pool: str | None
    jobs: dict[JobId, RawAd]
    sites: dict[str, str | None]  # by host


NOTHING_FOUND = JobLookup(None, {}, {})


def look_up(config: Config, daemon: Daemon, errors: Sequence[ShadowLogEntry]) -> JobLookup:
    """Find the errors' jobs in the queue or history, and their hosts' sites. Only a worker may call this."""
    job_ids = {error.job for error in errors if error.job}
    jobs: dict[JobId, RawAd] = {}
    for in_history in (False, True):
        if not (rest := job_ids - jobs.keys()):
            break
        # There is at most a batch of jobs, and a schedd follows no references to send whole ads.
        with querying(f"cannot query {daemon.name}", "Check that the schedd runs."):
            if in_history:
                oldest = min(error.at for error in errors) - _HISTORY_SLACK
                # Bindings before 25.0.8, and 25.1 to 25.6, reject a string here.
                since = classad2.ExprTree(f"({guard.number('EnteredCurrentStatus')} < {oldest}) =?= true")
                ads = daemon.ask("history", _any_of(rest), [], match=len(rest), since=since)
            else:
                ads = daemon.ask("query", _any_of(rest), [])
        for classad in ads:
            jobs.setdefault(job_id(classad), to_raw_ad(classad, daemon.name))
    hosts = {host_of(error.slot) for error in errors if error.slot}
    return JobLookup(daemon.pool, jobs, _sites(config, daemon.pool, hosts))


def _any_of(jobs: Collection[JobId]) -> str:
    ids = " ".join(f"{cluster}.{proc}" for cluster, proc in jobs)
    clusters = [cluster for cluster, _ in jobs]
    in_range = f"{guard.number('ClusterId')} >= {min(clusters)} && {guard.number('ClusterId')} <= {max(clusters)}"
    return f'{in_range} && stringListMember(strcat(unparse(ClusterId), ".", unparse(ProcId)), "{ids}")'


def _sites(config: Config, pool: str, hosts: Collection[str]) -> dict[str, str | None]:
    if not (names := " ".join(filter(_HOST.fullmatch, hosts))):
        return {}
    attributes = slot_site_attributes(config.records.site_attributes)
    constraint = f"{NOT_DYNAMIC} && stringListIMember({guard.string('Machine')}, {quote(names)})"
    slots = evaluated_values(query_collector(pool, "Startd", ["Name", "Machine", *attributes], constraint))
    return {str(values.get("machine")).lower(): site_of_slot(values, attributes) for values in slots}


def error_document(
    config: Config, normaliser: Normaliser, schedd: str, error: ShadowLogEntry, lookup: JobLookup
) -> Document:
    raw = lookup.jobs.get(error.job) if error.job else None
    ad = parse(raw) if raw else Ad()
    if (amount_from_text(ad.values.get("qdate"), 1e10) or 0) > error.at + 1:  # a later job with the same number
        raw, ad = None, Ad()
    # The ad tells where the job ran last, which may be after this error.
    same_run = 0 < (amount_from_text(ad.values.get("jobcurrentstartdate"), 1e10) or 0) <= error.at + 1
    slot = ad.values.get("remotehost") or ad.values.get("lastremotehost")
    same_run = same_run and (not error.slot or host_of(str(slot)) == host_of(error.slot))
    if not same_run:
        for name in (*config.records.site_attributes, "RemoteHost", "LastRemoteHost"):
            ad.put(name.lower(), None)
        ad.put("lastremotehost", error.slot)
    # As a hold reason, the message comes under the same privacy rules as the job's own.
    ad.put("holdreason", error.message)
    if error.job:
        ad.values |= {"clusterid": error.job[0], "procid": error.job[1]}
    job = normaliser.attributes(ad).job
    fields = job_fields(normaliser, job, ad, schedd)
    if not same_run and fields["Host"] and (site := lookup.sites.get(fields["Host"])):
        fields |= {"Site": site, **tier_and_country(site)}
        normaliser.privacy.apply_to_derived(fields)
    if raw is None:
        fields["Type"] = None
    # Without the ad, nothing says which words of the message are names to hide.
    message = None if raw is None and config.privacy.pseudonymise else job.get("HoldReason")
    return event_document(
        (schedd, error.identity),
        error.at,
        message,
        EventSource="shadow_log",
        ReasonClass=error.error_class,
        ReasonCode=error.code,
        ReasonSubCode=error.subcode,
        Pool=lookup.pool,
        **fields,
    )


class ShadowLog:
    """Reads what is new in one shadow log."""

    def __init__(self, config: Config, normaliser: Normaliser, state: State, schedd: str, path: Path) -> None:
        self.config, self.normaliser, self.state, self.schedd, self.path = config, normaliser, state, schedd, path
        self.problems: list[str] = []
        self._key = keys.shadow_log(archive=config.archive_id, schedd=schedd, path=path)
        self._reader = ShadowReader(normaliser.errors)
        self._pools = list(config.pool)
        self._querier = Querier(state, f"shadow-log {schedd}", config.snapshots.interval, config.snapshots.timeout, 1)

    def batches(self) -> Iterator[Batch]:
        saved = self.state.get(self._key)
        before = saved or {}
        with contextlib.ExitStack() as stack:
            try:
                files = self._open_files(stack)
                cursor = {inode: _resume(file, before.get(inode), live) for inode, (file, live) in files.items()}
                self._note_loss(before, cursor)
                if saved is None and not files:
                    log.warning("there is no shadow log yet; check the path if jobs have run", path=str(self.path))
                for inode, (file, live) in files.items():
                    for errors, offset in self._read(file, cursor[inode].offset, live=live):
                        yield from self._error_batches(errors)
                        cursor = cursor | {inode: _position(file, offset, live)}
                        yield Batch(acknowledge=partial(self.state.save, self._key, cursor))
                        saved = cursor
            except OSError as error:
                remedy = "Check snapshots.shadow_logs, and that the archiver may read the log and its directory."
                raise SourceError(f"cannot read {error.filename or self.path}: {error.strerror}", remedy) from None
        if cursor != saved:
            yield Batch(acknowledge=partial(self.state.save, self._key, cursor))

    def _open_files(self, stack: contextlib.ExitStack) -> dict[str, tuple[BinaryIO, bool]]:
        """Open the log and its rotated files. Return the files by inode, oldest first, with whether each is live."""
        files: dict[str, tuple[BinaryIO, bool]] = {}

        def add(path: Path) -> None:
            with contextlib.suppress(FileNotFoundError):
                file = stack.enter_context(path.open("rb"))
                files.setdefault(str(os.fstat(file.fileno()).st_ino), (file, path == self.path))

        # The live file comes first, so that a rename meanwhile cannot hide it. The file may not exist yet.
        add(self.path)
        for path in self.path.parent.iterdir():
            if path.name.startswith(self.path.name) and _ROTATED.fullmatch(path.name, len(self.path.name)):
                add(path)
        return dict(sorted(files.items(), key=lambda item: (item[1][1], os.fstat(item[1][0].fileno()).st_mtime_ns)))

    def _note_loss(self, before: dict[str, LogPosition], now: dict[str, LogPosition]) -> None:
        for inode, position in before.items():
            if position.live and (inode not in now or now[inode].offset != position.offset):
                self.problems.append(
                    f"{self.path} was deleted or emptied before it was read to its end, so errors may be missing. "
                    "Raise MAX_SHADOW_LOG or MAX_NUM_SHADOW_LOG."
                )

    def _read(self, file: BinaryIO, offset: int, *, live: bool) -> Iterator[tuple[list[ShadowLogEntry], int]]:
        """Yield the errors of each chunk, with the offset after it."""
        status = os.fstat(file.fileno())
        while text := os.pread(file.fileno(), min(CHUNK_BYTES, max(status.st_size - offset, 0)), offset):
            workers.heartbeat()
            if offset + len(text) < status.st_size:
                text = text[: last_message_start(text) or text.rfind(b"\n") + 1 or None]
            elif live and not text.endswith(b"\n") and not (text := text[: last_message_start(text)]):
                return  # the last message is still being written
            yield list(self._reader.errors(text, offset, int(status.st_mtime))), offset + len(text)
            offset += len(text)

    def _error_batches(self, errors: Sequence[ShadowLogEntry]) -> Iterator[Batch]:
        for chunk in in_chunks(errors):
            lookup = self._look_up(chunk)
            documents = [error_document(self.config, self.normaliser, self.schedd, error, lookup) for error in chunk]
            yield Batch(documents=documents)

    def _look_up(self, errors: Sequence[ShadowLogEntry]) -> JobLookup:
        """Ask the first pool that lists the schedd. A pool that fails is not asked again in this turn."""
        while self._pools:
            pool = self._pools[0]
            try:
                find = partial(find_daemons, pool, name=self.schedd)
                for schedd in self._ask("collector", pool, find, partial(ping_collector, pool)):
                    query = partial(look_up, self.config, schedd, errors)
                    return self._ask("jobs", "", query, partial(ping_daemon, schedd), schedd.started)
            except ArchiverError as error:
                self.problems.append(f"errors of {self.schedd} may lack their user, task and site: {error}")
            del self._pools[0]
        return NOTHING_FOUND

    def _ask(self, subject: str, source: str, query: Callable[[], T], probe: Callable[[], None], started: int = 0) -> T:
        [(_, result)] = self._querier.run([DaemonRequest(subject, source, query, started, probe)])
        return result.unwrap()  # type: ignore[no-any-return]


def _position(file: BinaryIO, offset: int, live: bool) -> LogPosition:
    return LogPosition(offset, digest(os.pread(file.fileno(), min(offset, _HEAD_BYTES), 0)), live)


def _resume(file: BinaryIO, saved: LogPosition | None, live: bool) -> LogPosition:
    """Return where to go on reading: at the start if the file was emptied, or is a new file that reuses an inode."""
    position = _position(file, saved.offset if saved else 0, live)
    is_same_file = saved and saved.head == position.head and saved.offset <= os.fstat(file.fileno()).st_size
    return position if is_same_file else _position(file, 0, live)
