"""Converts ads to documents, and decides whether each ad is kept, filtered or refused."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from archiver.classad.expressions import Expression
from archiver.classad.formats.torn import may_be_torn, split_torn
from archiver.classad.limits import ESSENTIAL_ATTRIBUTES
from archiver.classad.model import EXPORT_KEY, Ad, AdKind, Format, RawAd
from archiver.classad.reading import holds_several_jobs, parse, role_of, separate
from archiver.classad.transfer_records import (
    LIST_TOO_LONG,
    NO_FILES,
    FileResults,
    add_job_attributes,
    in_parts,
    record_id,
    take_results,
    with_transfer_role,
)
from archiver.condor.bindings import load_tool_functions
from archiver.condor.codes import IN_QUEUE
from archiver.config import Config
from archiver.core.logs import warn_throttled
from archiver.core.times import ALL_TIME, TimeRange
from archiver.ingest.hooks import HookError, HookRunner
from archiver.ingest.sources.batch import in_chunks
from archiver.records import schema1
from archiver.records.custom import unsearchable_names
from archiver.records.dates import as_date
from archiver.records.document import Document, DocumentKey, StoredVersion, full_body, stub
from archiver.records.erasures import ERASED, people_in
from archiver.records.exported import DamagedDocumentError, read_exported
from archiver.records.fields import SCHEMA_VERSION, field_types
from archiver.records.jobs.attributes import JobAttributes
from archiver.records.jobs.normalise import Normaliser, restore_types
from archiver.records.jobs.rebuild import rebuild_ad
from archiver.records.kinds import JOB_KINDS, KIND_OF_ROLE
from archiver.records.precedence import DOUBTFUL_RANK, IMPORTED, rank_as_read
from archiver.records.stored_secrets import without_secrets
from archiver.records.transfers.documents import TransferNormaliser
from archiver.records.transfers.model import TRANSFERS

_GROUP_SIZE = 8
_JOB_ID = re.compile(r"(?<![\w@.-])[\w@.-]{1,255}#\d+\.\d+#\d+")
_UNQUOTED_JOB_ID = re.compile(r"(?i)globaljobid\s*=\s*[\w@.-]+#")
_NO_IDENTITY = (
    "no job identity: a record of file transfers lacks ClusterId, ProcId or EpochWriteDate. "
    "Keep the first two in TRANSFER_JOB_ATTRS, and backfill the epoch file, whose banners have them"
)
_NOT_WHOLE = (
    "a record of file transfers is damaged, or its list is past the size limit: "
    "the files that could be read were archived, and the others are only in the epoch file"
)
_NOT_SENT = "a record of file transfers is too long for HTCondor to send: backfill the schedd's epoch file"
_TORN = (
    "a torn record: a crash or a full disk cut it short. The job after it was read. If `condor-archiver job` does not "
    "find this one, backfill its per-job file, or copy its lines from the history file and backfill those"
)
SKIP_REASONS = {
    "unfinished": "still in the queue: condor_q output is not history",
    "cut_off": "incomplete, as the last ad of a file that is still being written is",
    "not_an_attempt": "epoch records other than attempts and transfers",
    "not_importable": "another archiver's documents of transfers and job starts: backfill the epoch files instead",
    "no_files": "records of transfers that list no file",
    "repeated_transfer": "downloads that a record of output lists again",
    "outside_range": "outside --since and --until",
    "expired": "older than the retention",
    ERASED: "of a user who was erased",
    "hook": "dropped by a site hook",
}


@dataclass
class Converted:
    documents: list[Document] = field(default_factory=list)
    refused: list[tuple[Document, str]] = field(default_factory=list)
    held: list[tuple[Document, str]] = field(default_factory=list)  # jobs on which a hook failed, with the cause
    filtered: Counter[str] = field(default_factory=Counter)  # by key of SKIP_REASONS
    dropped: list[str] = field(default_factory=list)  # the ids of the jobs that a hook dropped


class _Record(NamedTuple):
    raw: RawAd
    ad: Ad
    files: FileResults  # the list of a record of transfers, which is not in `ad`

    @property
    def kind(self) -> str:
        return KIND_OF_ROLE.get(self.raw.role, "jobs")


class _Jobs:
    """Makes the documents of jobs and attempts. The field `archived` has the notes from reading the ad."""

    def __init__(self, normaliser: Normaliser) -> None:
        self._normaliser = normaliser

    def documents(self, records: list[_Record], left_out: Converted) -> Iterator[tuple[RawAd, Document]]:
        _load_functions_for(expression for record in records for expression in record.ad.expressions.values())
        people = [people_in(record.ad.values) for record in records]  # before the privacy rules change the names
        documents = self._normaliser.documents([(record.ad, record.kind, _origin(record.raw)) for record in records])
        for (raw, ad, _), document, names in zip(records, documents, people, strict=True):
            key, body, rank, origin, *_ = document
            document = Document(key, body, rank_as_read(rank, raw), origin, people=names)
            if ad.unparsed or ad.trimmed:
                _warn_of_damage(raw, ad)
            if reason := _reason_to_refuse(raw, ad, document):
                left_out.refused.append((document._replace(key=DocumentKey("jobs", "", 0)), reason))
            else:
                yield raw, self._with_notes(document, ad, imported=raw.imported)

    def derive_again(self, kind: str, body: Mapping[str, Any], origin: str) -> Document:
        _load_functions_for(map(Expression, body.get("expressions", {}).values()))
        kind, body = schema1.upgrade(kind, body)
        ad = rebuild_ad(body, self._normaliser.privacy)
        (document,) = self._normaliser.documents([(ad, kind, origin)])
        return self._with_notes(document, ad, imported=IMPORTED in body.get("flags", ()))

    @staticmethod
    def _with_notes(document: Document, ad: Ad, *, imported: bool) -> Document:
        unsearchable = unsearchable_names(document.body)
        unsearchable.update([name for name in ad.expressions if name not in ad.values], map(str.lower, ad.as_written))
        notes: dict[str, Any] = {"withheld": len(ad.withheld)}
        if ad.as_written:
            notes["as_written"] = ad.as_written
        if unsearchable:
            notes["unsearchable"] = sorted(unsearchable)
        document.body["archived"] = notes
        if not imported:
            return document
        document.body["flags"] = [*document.body.get("flags", ()), IMPORTED]
        return document._replace(rank=DOUBTFUL_RANK)


class _Transfers:
    """Makes a document for each file in a record of transfers."""

    def __init__(self, normaliser: Normaliser) -> None:
        self._normaliser = TransferNormaliser(normaliser)

    def documents(self, records: list[_Record], left_out: Converted) -> Iterator[tuple[RawAd, Document]]:
        for raw, ad, results in records:
            ad.put("scheddname", None)  # only the reader may say
            add_job_attributes(ad, raw)
            left_out.filtered["repeated_transfer"] += results.repeated
            record = record_id(ad, results) if as_date(ad.values.get("epochwritedate")) else ""
            if raw.starts_record and (reason := _fault_of_record(ad, results, record)):
                numbers = {name: ad.values.get(name.lower()) for name in ("ClusterId", "ProcId", "EpochWriteDate")}
                body = {name: number for name, number in numbers.items() if type(number) is int}
                lost = (results.part.lost or 0) + (0 if record else results.part.files_in_record)
                body |= {"files_left_out": lost} if lost else {}
                refused = stub(TRANSFERS, body | {"Direction": results.direction}, _origin(raw))
                left_out.refused.append((refused, reason))
            elif not (results.files or results.repeated):
                left_out.filtered["no_files"] += 1
            if record:
                yield from ((raw, file) for file in self._normaliser.documents(ad, results, record, _origin(raw)))

    def derive_again(self, _kind: str, body: Mapping[str, Any], _origin: str) -> Document:
        return self._normaliser.derive_again(body)


class Converter:
    """Makes documents of records of any kind. With `archiving` off, as for `convert`, unfinished jobs are kept too."""

    def __init__(self, config: Config, *, archiving: bool = True, times: TimeRange = ALL_TIME) -> None:
        self.config = config
        self.archiving = archiving
        self.times = times
        self.normaliser = Normaliser(config)
        self.hooks = HookRunner(config.hooks, config.records) if config.hooks.functions else None
        self._makers: dict[str, _Jobs | _Transfers] = {
            **dict.fromkeys(JOB_KINDS, _Jobs(self.normaliser)),
            TRANSFERS: _Transfers(self.normaliser),
        }
        self._spelling = {name.lower(): name for name in field_types(JobAttributes)}
        self._known_names = frozenset(self._spelling)

    def convert(self, ads: Iterable[RawAd], source: str) -> Converted:
        result = Converted()
        result.documents = list(self.through_hooks(self.stream(ads, source, result), result))
        return result

    def stream(self, ads: Iterable[RawAd], source: str, result: Converted) -> Iterator[Document]:
        """Yield the documents for the hooks, a few at a time to save memory. The rest goes to `result`."""
        archived = self._archived_field(source)
        remaining = map(with_transfer_role, in_parts(ads))
        for records in in_chunks(remaining, _GROUP_SIZE):
            yield from filter(None, (self._take_back(raw, result) for raw in records if raw.form is Format.DOCUMENT))
            for raw, document in self._read([raw for raw in records if raw.form is not Format.DOCUMENT], result):
                notes = document.body.pop("archived")
                if reason := self._reason_to_filter(raw, document):
                    result.filtered[reason] += 1
                    continue
                if self.archiving:
                    document.body["archived"] = archived | notes
                yield document

    def through_hooks(self, documents: Iterable[Document], result: Converted) -> Iterator[Document]:
        """Yield the documents that the hooks keep, with the hooks' fields."""
        for document in documents:
            try:
                kept = self.hooks.apply(document) if self.hooks else document
            except HookError as error:
                result.held.append((document, error.problem))
                continue
            if kept:
                yield kept
            else:
                result.filtered["hook"] += 1
                result.dropped.append(document.key.id)

    def convert_again(self, kind: str, body: Mapping[str, Any], stored: StoredVersion) -> Document:
        """Derive a stored document again, for the hooks."""
        document, before = self._makers[kind].derive_again(kind, body, stored.id), body.get("archived", {})
        archived = self._archived_field(before.get("source", "")) | document.body["archived"]
        archived["at"] = before.get("at", archived["at"])
        archived["withheld"] += before.get("withheld", 0)
        document.body["archived"] = archived
        return document._replace(replaces=stored, people=people_in(body))

    def _take_back(self, raw: RawAd, result: Converted) -> Document | None:
        """Return an exported document as it was stored, unless its schema, privacy rules or hooks need it derived."""
        try:
            document = read_exported(raw, _origin(raw))
            if reason := self._reason_to_filter(raw, document):
                result.filtered[reason] += 1
                return None
            if document.body["schema_version"] == SCHEMA_VERSION and not (self.normaliser.privacy.active or self.hooks):
                return document._replace(body=without_secrets(document.body))
            stored = StoredVersion("", document.key.id, 0)
            again = self.convert_again(document.key.kind, full_body(document.body), stored)
        except Exception as error:  # noqa: BLE001 - one line that trips a bug must not hold up the others
            cause = error if isinstance(error, DamagedDocumentError) else f"reading it gave {type(error).__name__}"
            # Nothing of the line is kept, since it has not passed the rules on secrets and privacy.
            line = stub("jobs", {"line": _origin(raw)}, _origin(raw))
            result.refused.append((line, f"a damaged document: {cause}. Export it again, and backfill that"))
            return None
        return again._replace(rank=document.rank, origin=document.origin, replaces=None)

    def _archived_field(self, source: str) -> dict[str, Any]:
        archived = {"at": int(time.time()), "source": source, "schema_version": SCHEMA_VERSION}
        promoted = sorted(self.normaliser.replaced_by_promotion)  # `reprocess` must not take them for derived fields
        return archived | {"promoted": promoted} if promoted else archived

    def _read(self, group: list[RawAd], result: Converted) -> list[tuple[RawAd, Document]]:
        left_out = Converted()
        try:
            records = [record for raw in group for record in self._records_in(raw, left_out)]
            converted: list[tuple[RawAd, Document]] = []
            for kind, alike in groupby(records, attrgetter("kind")):
                converted += self._makers[kind].documents(list(alike), left_out)
        except Exception as error:  # noqa: BLE001 - one ad that trips a bug must not hold up the others
            if len(group) > 1:
                return [pair for raw in group for pair in self._read([raw], result)]
            result.refused.append(_failed_conversion(group[0], error))
            return []
        result.refused += left_out.refused
        result.filtered += left_out.filtered
        return converted

    def _records_in(self, raw: RawAd, left_out: Converted) -> list[_Record]:
        """Parse the records in the text. A text has one record, unless records ran together."""
        if raw.role is AdKind.CUT_OFF:
            warn_throttled("skipped an ad that is cut off", at=_origin(raw))
            left_out.filtered["cut_off"] += 1
            return []
        raw, files = take_results(raw) if raw.role is AdKind.TRANSFER else (raw, NO_FILES)
        ad = parse(raw)
        if raw.role is not AdKind.TRANSFER and holds_several_jobs(raw, ad) and len(parts := separate(raw)) > 1:
            return [record for part in parts for record in self._records_in(part, left_out)]
        if may_be_torn(raw, ad) and (torn := split_torn(raw, self._known_names)):
            if torn.torn_part is not None:
                left_out.refused.append((self._torn_document(torn.torn_part, raw), _TORN))
            raw, ad = torn.intact, parse(torn.intact)
        if raw.form is Format.JSON:
            restore_types(ad.values)
        if (role := role_of(raw, ad)) is AdKind.OTHER:
            left_out.filtered["not_importable" if raw.imported else "not_an_attempt"] += 1
            return []
        return [_Record(raw if role is raw.role else raw._replace(role=role), ad, files)]

    def _torn_document(self, torn_part: str, raw: RawAd) -> Document:
        """Describe a torn part by its ids and dates alone. Without `Owner`, the privacy rules cannot find the user."""
        values = parse(RawAd(torn_part, raw.origin)).values
        body = {self._spelling.get(name, name): values[name] for name in ESSENTIAL_ATTRIBUTES & values.keys()}
        # The next job's id tells torn parts apart, and stays the same when the file is rotated.
        next_ids = _JOB_ID.findall(raw.text)
        body["torn"] = {"lines": len(torn_part.splitlines()), "before": next_ids[-1] if next_ids else ""}
        return stub("jobs", body, _origin(raw))

    def _reason_to_filter(self, raw: RawAd, document: Document) -> str | None:
        may_be_queued = raw.role is AdKind.UNKNOWN and raw.form is not Format.DOCUMENT
        if self.archiving and may_be_queued and document.body.get("JobStatus") in IN_QUEUE:
            return "unfinished"
        return None if self.times.includes(document.key.time) else "outside_range"


def _fault_of_record(ad: Ad, results: FileResults, record: str) -> str | None:
    """Return why a record of transfers needs a dead letter. `record` is the record's id, or ""."""
    if LIST_TOO_LONG in ad.values:
        return _NOT_SENT
    if results.part.lost is not None or ad.unparsed:
        return _NOT_WHOLE if record else _NO_IDENTITY
    return _NO_IDENTITY if results.part.files_in_record and not record else None


def _load_functions_for(expressions: Iterable[Expression]) -> None:
    if any(expression.calls_tool_function for expression in expressions):
        load_tool_functions()


def _failed_conversion(raw: RawAd, error: Exception) -> tuple[Document, str]:
    """Describe an ad that tripped a bug by its id alone. Nothing else has passed the rules on secrets and privacy."""
    named, origin = _JOB_ID.search(raw.text), _origin(raw)
    document = stub("jobs", {"GlobalJobId": named[0] if named else origin}, origin)
    return document, f"conversion failed with {type(error).__name__}: please report this"


def _origin(raw: RawAd) -> str:
    return f"{raw.origin}:{raw.line}" if raw.line else raw.origin


def _warn_of_damage(raw: RawAd, ad: Ad) -> None:
    for number, line in ad.unparsed:
        where = f"{raw.origin}:{number}" if raw.line else raw.origin
        warn_throttled("cannot parse a line; it is kept in the field `unparsed`", at=where, line=line[:120])
    if ad.trimmed:
        warn_throttled("an ad is past the limits, and was trimmed", at=_origin(raw), how=ad.trimmed[0][:200])


def _reason_to_refuse(raw: RawAd, ad: Ad, document: Document) -> str | None:
    ad_type = ad.values.get("mytype")
    # A slot's ad has the GlobalJobId of the job that it runs.
    if raw.role is AdKind.UNKNOWN and type(ad_type) is str and ad_type.lower() not in ("job", ""):
        remedy = "give condor_history output, not condor_status output"
        return f"a daemon's ad of type {ad_type[:40]}, not a job's: {remedy}"
    if raw.form is Format.JSON and EXPORT_KEY in ad.values:
        return "an exported document among other text: backfill a file that has only the lines of `query`"
    if not document.key.id:
        if _UNQUOTED_JOB_ID.search(raw.text):
            return "text without quotes, as -af prints it: save the jobs again with `condor_history -long`"
        return "no job identity: the ad lacks a usable GlobalJobId; save whole ads, or add that to -attributes"
    if holds_several_jobs(raw, ad):
        return "several jobs run together: put a blank line between ads, or give the files one by one"
    return None
