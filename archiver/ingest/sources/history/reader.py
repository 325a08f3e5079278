"""Lists and fetches the records of a daemon's history, through `condor_history` where it works, or the bindings."""

import contextlib
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice

from archiver.classad.expressions import evaluate
from archiver.classad.formats.long_format import parse_long
from archiver.classad.model import Ad, RawAd
from archiver.classad.reading import parse
from archiver.condor import low_data
from archiver.condor.bindings import to_ad, to_raw_ad
from archiver.condor.collector import Daemon, remote_setting
from archiver.config.settings import HistorySettings
from archiver.core import workers
from archiver.ingest.sources.history import constraints, pages
from archiver.ingest.sources.history.pacing import Pace
from archiver.ingest.sources.history.pages import Request
from archiver.ingest.sources.history.query import BrokenToolError, History, HistoryQuery, query_bindings, query_tool
from archiver.records.dates import as_date
from archiver.records.document import DocumentKey, EpochKey, locate
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS
from archiver.state.history_cursor import JobKey, ListedRecord, Listing, stable_key

_DEFAULT_SCAN_LIMITS = (10_000, 50_000)
FEW_RECORDS = 200  # starting `condor_history` costs more than fetching these, and it would save little memory
_JOB_ID = re.compile(r'GlobalJobId = "([!#-\[\]-~]{1,100})"(?:\n|$)')
_CLUSTER = re.compile(r"ClusterId = ([0-9]{1,10})(?:\n|$)")
_ATTEMPT = re.compile(r"NumShadowStarts = ([0-9]{1,10})(?:\n|$)")


class HistoryReader:
    """Reads one history whose records are whole job ads. `kind` is a name in `JOB_KINDS`."""

    def __init__(self, daemon: Daemon, kind: str, settings: HistorySettings) -> None:
        self.daemon, self.kind, self._memory_mb = daemon, kind, settings.catch_up_mb
        self.written: dict[ListedRecord, int] = {}  # each listed record's own time of writing
        self._newest: set[ListedRecord] = set()  # which the bindings have listed, and so can reach
        self.started = daemon.started
        self._history = History(daemon, kind)
        self.name = str(self._history.source)
        # The tool often fails to find a startd by name. Given an address, the tool does not pass on its options.
        wants_tool = settings.use_tool and daemon.kind == "schedd"
        self._tool = shutil.which("condor_history") if wants_tool else None
        self.lacks_tool = wants_tool and not self._tool

    @property
    def streams(self) -> bool:
        """Whether `fetch` can take any number of records at once."""
        return self._tool is not None

    @cached_property
    def page_size(self) -> int:
        """How many whole ads may be asked for at once through the bindings."""
        return pages.page_size(list(self._from_bindings(HistoryQuery(), pages.SAMPLE)), self._memory_mb)

    def room_for(self, characters: int) -> int:
        """Return how long a list of ids may be in a constraint. The daemon is asked only if the list is long."""
        is_limited = characters > low_data.SHORT_CHARACTERS and self._has_low_data_mode
        return low_data.SHORT_CHARACTERS if is_limited else constraints.MAX_CONSTRAINT_CHARACTERS

    @cached_property
    def _has_low_data_mode(self) -> bool:
        return low_data.is_on(self.daemon.location)

    def keys(self, entry: ListedRecord) -> list[DocumentKey]:
        """Return the keys of a record's documents."""
        key_type = EpochKey if self.kind == "attempts" and as_date(self.written.get(entry)) else DocumentKey
        return [key_type(self.kind, entry.id, entry.time)] if entry.id else []

    def listing(self, stop_at: str | None = None) -> Listing:
        """List the records that follow the anchor `stop_at`, or else all records."""
        since = constraints.is_anchor(self.kind, stop_at) if stop_at else None
        query = HistoryQuery(constraints.listable(self.kind), JOB_KINDS[self.kind].locating, since)
        if (ads := self._try_tool(query)) is not None:
            entries = [self._entry(parse_long(raw.text)) for raw in ads][::-1]
        else:
            entries = [self._entry(to_ad(classad)) for classad in query_bindings(self._history, query)]
        return Listing(entries, sum(1 for _ in self.fetch_unlistable(stop_at)), stop_at)

    def newest(self, limit: int, stop_at: str | None = None, known: Sequence[ListedRecord] = ()) -> Listing:
        """List at most `limit` records, in one short scan. The anchor or an unlistable record ends the scan.

        `known` has the records that should follow the anchor, for a reader that can spare itself work with them.
        """
        since = constraints.unlistable(self.kind)
        if stop_at:
            since += f" || {constraints.is_anchor(self.kind, stop_at)}"
        classads = query_bindings(self._history, HistoryQuery(None, JOB_KINDS[self.kind].locating, since), limit)
        listing = Listing(self._entry(to_ad(classad)) for classad in classads)
        self._newest = set(listing)
        return listing

    def stream_all(self) -> Iterator[RawAd] | None:
        """Fetch the history in one scan, newest first. Return None unless the reader `streams`."""
        ads = self._try_tool(HistoryQuery())
        return ads and self._completed(ads)

    def fetch_halves(self) -> Iterator[Iterator[RawAd]]:
        """Fetch the newest page of each of two halves of the records, newest first."""
        queries = [HistoryQuery(constraint) for constraint in constraints.HALVES]
        halves = [self._from_bindings(query, self.page_size, newest_first=True) for query in queries]
        return map(self._completed, workers.read_ahead(halves))

    def fetch_unlistable(self, stop_at: str | None) -> Iterator[RawAd]:
        """Fetch the whole records that `listing(stop_at)` leaves out."""
        since = constraints.is_anchor(self.kind, stop_at) if stop_at else None
        query = HistoryQuery(constraints.unlistable(self.kind), since=since)
        return self._try_tool(query) or self._whole_ads(query)

    def fetch(self, requests: Sequence[Request]) -> Iterator[Iterator[RawAd]]:
        """Fetch the records of each request. The bindings send the next while the caller archives, or after a rest."""
        answers, pace = [self._ask_for(request) for request in requests], Pace([each.listed for each in requests])
        fetched = map(
            self._requested, requests, answers if self._tool else workers.read_ahead(answers, pace.rest_after)
        )
        return map(self._completed, fetched)

    def _completed(self, ads: Iterator[RawAd]) -> Iterator[RawAd]:
        """Add what the fetched records lack. A job's ad lacks nothing."""
        return ads

    def _ask_for(self, request: Request) -> Iterator[RawAd]:
        expected, listed, span, stop_early = request
        if span:
            query = HistoryQuery(constraints.written_between(self.kind, span.first, span.last))
            return self._whole_ads(query, len(span.records))
        constraint = self._constraint_for(expected) if len(expected) <= pages.MAX_IDS else None
        if self._tool and constraint and len(constraint) > self.room_for(len(constraint)):
            constraint = None
        elif stop_early and len(listed) <= FEW_RECORDS and self._newest.issuperset(listed):
            return self._from_bindings(HistoryQuery(constraint), expected.total())
        return self._whole_ads(HistoryQuery(constraint), expected.total() if stop_early else None)

    def _requested(self, request: Request, ads: Iterator[RawAd]) -> Iterator[RawAd]:
        expected, left = request.expected, request.expected.total()
        is_numbered = HISTORY_KINDS[self.kind].numbered_by
        attempts = {stable_key(entry, self.kind) for entry in request.listed} if is_numbered else None
        with contextlib.closing(ads):  # type: ignore[type-var]
            for raw in ads:
                if (job := self.job_of(raw)) in expected and not _is_other_attempt(raw, job, attempts):
                    if expected[job] > 0:
                        left -= 1
                    expected[job] -= 1
                    yield raw
                    if request.stop_early and not left:
                        return

    def entry_of(self, raw: RawAd) -> ListedRecord:
        """Return the entry of a whole record, after evaluating its expressions locally."""
        ad = parse(raw)
        evaluate(ad)
        return self._entry(ad)

    def hit_scan_limit(self, scanned: int) -> bool:
        """Return whether a whole scan of this length ended at the scan limit. The daemon does not report that."""
        return scanned > 0 and scanned in self._scan_limits

    @cached_property
    def _scan_limits(self) -> tuple[int, ...]:
        setting = remote_setting(self.daemon, "HISTORY_HELPER_MAX_HISTORY") or ""
        return (int(setting),) if setting.isdecimal() else _DEFAULT_SCAN_LIMITS

    def _constraint_for(self, jobs: Counter[JobKey]) -> str:
        return constraints.is_any_job(self.kind, jobs)

    def _whole_ads(self, query: HistoryQuery, limit: int | None = None) -> Iterator[RawAd]:
        """Fetch whole ads. `limit` is only for the bindings: the tool is ended when the caller stops reading."""
        if self._tool:
            return query_tool(self._tool, self._history, query)
        return self._from_bindings(query, limit)

    def _from_bindings(self, query: HistoryQuery, limit: int | None, *, newest_first: bool = False) -> Iterator[RawAd]:
        classads = query_bindings(self._history, query, limit, newest_first=newest_first)
        return (to_raw_ad(classad, self.name, HISTORY_KINDS[self.kind].role) for classad in classads)

    def _try_tool(self, query: HistoryQuery) -> Iterator[RawAd] | None:
        if not self._tool:
            return None
        ads = query_tool(self._tool, self._history, query)
        try:
            return chain(list(islice(ads, 1)), ads)  # read the first ad now, so that a broken tool fails here
        except BrokenToolError as error:
            error.log_fallback()
            self._tool = None
            return None

    def _entry(self, ad: Ad) -> ListedRecord:
        key, cluster = locate(self.kind, ad.values), ad.values.get("clusterid")
        if key is None:
            return ListedRecord("", 0, "", None)
        entry = ListedRecord(key.id, key.time, ad.values["globaljobid"], cluster if type(cluster) is int else None)
        if type(written := ad.values.get(HISTORY_KINDS[self.kind].written.lower())) is int:
            self.written[entry] = written
        return entry

    def job_of(self, raw: RawAd) -> JobKey:
        """Return the record's job id and cluster, without parsing the ad where possible."""
        job_id = _JOB_ID.match(raw.text, raw.text.find("\nGlobalJobId = ") + 1)
        cluster = _CLUSTER.match(raw.text, raw.text.find("\nClusterId = ") + 1)
        return JobKey(job_id[1], int(cluster[1])) if job_id and cluster else self._entry(parse(raw)).job


def _is_other_attempt(raw: RawAd, job: JobKey, attempts: set[tuple[JobKey, str]] | None) -> bool:
    """Return whether the attempt ended after the listing, and so must not count as a listed attempt."""
    if attempts is None or not job.job_id:
        return False
    number = _ATTEMPT.match(raw.text, raw.text.find("\nNumShadowStarts = ") + 1)
    return number is not None and (job, number[1]) not in attempts
