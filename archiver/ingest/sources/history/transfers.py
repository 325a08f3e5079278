"""Lists and fetches a schedd's records of file transfers, which its epoch history holds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from archiver.classad.model import Ad, AdKind, RawAd
from archiver.classad.reading import parse
from archiver.classad.transfer_records import (
    LIST_TOO_LONG,
    in_parts,
    record_id,
    take_results,
    use_prompting_job,
    without_results,
)
from archiver.classad.values import quote, to_old_syntax
from archiver.condor import guard
from archiver.condor.bindings import querying, to_ad
from archiver.condor.collector import Daemon
from archiver.config.settings import HistorySettings
from archiver.ingest.sources.batch import in_batches, in_chunks
from archiver.ingest.sources.history import constraints
from archiver.ingest.sources.history.long_lists import CONNECTION_DROPPED
from archiver.ingest.sources.history.pages import Request
from archiver.ingest.sources.history.query import (
    REMEDY,
    BrokenToolError,
    History,
    HistoryQuery,
    query_bindings,
    query_tool,
)
from archiver.ingest.sources.history.reader import FEW_RECORDS, HistoryReader
from archiver.records.dates import as_date
from archiver.records.document import DocumentKey
from archiver.state.history_cursor import JobKey, ListedRecord, Listing

_KEY_ATTRIBUTES = ("ClusterId", "ProcId", "EpochWriteDate")
# The schedd evaluates no attribute for this key, and none to send a whole ad.
_KEY = "strcat(" + ', "/", '.join(f"unparse({name})" for name in _KEY_ATTRIBUTES) + ")"
_ID_CHARACTERS = 20  # of a ClusterId and a ProcId in a constraint
_OWNER_ATTRIBUTES = ("ClusterId", "ProcId", "GlobalJobId", "QDate", "Owner", "User", "CRAB_UserHN", "AcctGroupUser")


class TransferReader(HistoryReader):
    """Lists records whole, since a record's id depends on its files. An entry has the id of the last file."""

    def __init__(
        self, daemon: Daemon, kind: str, settings: HistorySettings, user_attributes: Iterable[str] = ()
    ) -> None:
        super().__init__(daemon, kind, settings)
        self._attributes = list({name.lower(): name for name in (*_OWNER_ATTRIBUTES, *user_attributes)}.values())
        self._owners: defaultdict[tuple[Any, Any], list[dict[str, Any]]] = defaultdict(list)
        self.too_long: set[str] = set()  # the `job_id` of each listed record whose list the schedd cannot send
        self._epoch_scans = self._newest_epoch = 0
        self._at_hand: list[tuple[ListedRecord, RawAd]] = []  # what `newest` has listed last

    def keys(self, entry: ListedRecord) -> list[DocumentKey]:
        record, _, files = entry.id.rpartition("#")
        return [DocumentKey(self.kind, f"{record}#{number + 1}", entry.time) for number in range(int(files or 0))]

    def listing(self, stop_at: str | None = None) -> Listing:
        query = HistoryQuery(since=_is_record(stop_at))
        entries = [self.entry_of(raw) for raw in self._try_tool(query) or self._whole_ads(query)]
        return Listing(entries[::-1] if self.streams else entries, stop_at=stop_at)

    def newest(self, limit: int, stop_at: str | None = None, known: Sequence[ListedRecord] = ()) -> Listing:
        ads = self._from_bindings(HistoryQuery(since=_is_record(stop_at)), limit)
        self._at_hand, expected = [], iter(known)
        for raw in ads:  # reading the files is the dear part, and a known record is told by its numbers
            entry = next(expected, None)
            self._at_hand.append((entry if entry and entry.job == self.job_of(raw) else self.entry_of(raw), raw))
        return Listing(entry for entry, _ in self._at_hand)

    def fetch(self, requests: Sequence[Request]) -> Iterator[Iterator[RawAd]]:
        """Fetch the records of each request, unless their listing has just brought them."""
        listed = {entry for entry, _ in self._at_hand}
        if not all(listed.issuperset(request.listed) for request in requests):
            self._at_hand = []
            return super().fetch(requests)
        return (self._completed(self._take(request)) for request in requests)

    def _take(self, request: Request) -> Iterator[RawAd]:
        wanted = set(request.listed)
        for entry, raw in self._at_hand:
            if entry in wanted:
                request.expected[entry.job] -= 1
                yield raw

    def entry_of(self, raw: RawAd) -> ListedRecord:
        rest, results = take_results(next(in_parts([raw._replace(role=AdKind.TRANSFER)])))
        ad, files = parse(rest), results.part.files_in_record
        key, written = _key_of(ad), as_date(ad.values.get("epochwritedate"))
        if LIST_TOO_LONG in ad.values:
            self.too_long.add(key)
        elif not files:
            return ListedRecord(f"{key}#0", written, key, None)
        use_prompting_job(ad)
        record = files and written and record_id(ad, results)
        return ListedRecord(f"{record}#{files}" if record else "", written, key, None)

    def _whole_ads(self, query: HistoryQuery, limit: int | None = None) -> Iterator[RawAd]:
        return self._past_long_lists(super()._whole_ads(query, limit), query)

    def _try_tool(self, query: HistoryQuery) -> Iterator[RawAd] | None:
        ads = super()._try_tool(query)
        return ads and self._past_long_lists(ads, query)

    def _past_long_lists(self, ads: Iterator[RawAd], query: HistoryQuery) -> Iterator[RawAd]:
        """Yield the records. If the tool stops at a list that is too long, the bindings fetch the rest."""
        count = 0
        try:
            for raw in ads:
                count += 1
                yield raw
        except BrokenToolError as error:
            if CONNECTION_DROPPED not in error.problem:
                raise
            yield from islice(self._from_bindings(query, None, newest_first=True), count, None)

    def _constraint_for(self, records: Counter[JobKey]) -> str:
        return f"member({_KEY}, {{{','.join(quote(record.job_id) for record in records)}}})"

    def job_of(self, raw: RawAd) -> JobKey:
        return JobKey(_key_of(parse(without_results(raw))), None)

    def _completed(self, ads: Iterator[RawAd]) -> Iterator[RawAd]:
        """Add the job's owner to each record. The privacy rules and `erase` cannot wait until the job is archived."""
        for batch in in_batches(in_parts(ads)):
            records = [_job_attributes(raw) for raw in batch.ads]
            unknown = self._without_owner(records)
            for part in in_chunks(unknown, self.room_for(len(unknown) * _ID_CHARACTERS) // _ID_CHARACTERS):
                self._ask_queue(part)
            if unknown := self._without_owner(records):
                self._ask_epochs(unknown)
            for raw, record in zip(batch.ads, records, strict=True):
                job = {"scheddname": self.daemon.name, **(self._owner_of(record) or {})}
                yield raw._replace(job="\n".join(f"{name} = {to_old_syntax(value)}" for name, value in job.items()))

    def _without_owner(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        numbered = (record for record in records if type(record.get("clusterid")) is type(record.get("procid")) is int)
        return [record for record in numbered if not self._owner_of(record)]

    def _owner_of(self, record: dict[str, Any]) -> dict[str, Any] | None:
        """Return the last job with the record's numbers that was submitted before the record was written."""
        jobs = self._owners.get((str(record.get("clusterid")), str(record.get("procid"))), ())
        earlier = [job for job in jobs if as_date(job.get("qdate")) <= as_date(record.get("epochwritedate"))]
        return max(earlier, key=lambda job: as_date(job.get("qdate")), default=None)

    def _ask_queue(self, records: list[dict[str, Any]]) -> None:
        numbers = {name: {record[name.lower()] for record in records} for name in ("ClusterId", "ProcId")}
        tests = [f"member({guard.number(name)}, {{{','.join(map(str, ids))}}})" for name, ids in numbers.items()]
        constraint = " && ".join([*tests, constraints.are_plain(self._attributes)])
        with querying(f"cannot ask the queue whose transfers {self.name} holds", REMEDY):
            jobs = self.daemon.ask("query", constraint, self._attributes)
        self._note_owners(to_ad(job).values for job in jobs)

    def _ask_epochs(self, records: list[dict[str, Any]]) -> None:
        """Read the attempts since the records. A turn's second scan reads all, and later scans only new attempts."""
        oldest = min(as_date(record.get("epochwritedate")) for record in records)
        back_to = (oldest, 0, self._newest_epoch)[min(self._epoch_scans, 2)]
        self._epoch_scans += 1
        attributes = [*self._attributes, "EpochWriteDate"]
        query = HistoryQuery(constraints.are_plain(attributes), attributes, f"int(unparse(EpochWriteDate)) < {back_to}")
        epochs = History(self.daemon, "attempts")
        if not self._tool or (back_to and len(records) <= FEW_RECORDS):
            self._note_owners(to_ad(classad).values for classad in query_bindings(epochs, query))
        if self._tool and self._without_owner(records):  # only the tool gets past the scan limit
            self._note_owners(parse(raw).values for raw in query_tool(self._tool, epochs, query))

    def _note_owners(self, jobs: Iterable[dict[str, Any]]) -> None:
        for values in jobs:
            self._newest_epoch = max(self._newest_epoch, as_date(values.get("epochwritedate")))
            job = {name.lower(): values[name.lower()] for name in self._attributes[2:] if name.lower() in values}
            known = self._owners[str(values.get("clusterid")), str(values.get("procid"))]
            if job not in known:
                known.append(job)


def _key_of(ad: Ad) -> str:
    return "/".join(str(ad.values.get(name.lower(), "")) for name in _KEY_ATTRIBUTES)


def _job_attributes(raw: RawAd) -> dict[str, Any]:
    ad = parse(without_results(raw))
    use_prompting_job(ad)
    return ad.values


def _is_record(key: str | None) -> str | None:
    return f"{_KEY} =?= {quote(key)}" if key else None
