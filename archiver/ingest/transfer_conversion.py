"""Converts a record of file transfers, and decides for each file whether it is kept, filtered or refused."""

from collections import Counter
from dataclasses import dataclass, field

from archiver.classad.model import Ad, RawAd
from archiver.classad.transfer_records import FileResults, add_job_attributes, record_id
from archiver.records.dates import as_date
from archiver.records.document import Document, DocumentKey, schedd_of
from archiver.records.erasures import people_in
from archiver.records.jobs.normalise import Normaliser
from archiver.records.transfers.documents import TransferNormaliser, without_free_text

_NO_IDENTITY = (
    "no job identity: a record of file transfers lacks ClusterId, ProcId or EpochWriteDate. "
    "Keep the first two in TRANSFER_JOB_ATTRS, and backfill the epoch file, whose banners have them"
)
_NOT_WHOLE = (
    "a record of file transfers is damaged, or past the size limit of an ad: "
    "the files that could be read were archived, and the others are only in the epoch file"
)


@dataclass
class ConvertedTransfers:
    documents: list[tuple[Document, int]] = field(default_factory=list)  # each with its withheld attributes' number
    refused: list[tuple[Document, str]] = field(default_factory=list)
    filtered: Counter[str] = field(default_factory=Counter)


class TransferConverter:
    def __init__(self, normaliser: Normaliser) -> None:
        self.normaliser = TransferNormaliser(normaliser)
        self._pseudonymises = normaliser.privacy.pseudonymises

    def convert(self, raw: RawAd, ad: Ad, results: FileResults, origin: str) -> ConvertedTransfers:
        """`ad` is the record without its list of files, which `results` holds."""
        converted = ConvertedTransfers()
        ad.put("scheddname", None)  # only the reader may say
        add_job_attributes(ad, raw)
        job, written = ad.values, as_date(ad.values.get("epochwritedate"))
        converted.filtered["repeated_transfer"] = results.repeated
        record = record_id(ad, results) if written else ""
        if not results.is_whole or ad.unparsed or (results.files and not record):
            numbers = {name: job.get(name.lower()) for name in ("ClusterId", "ProcId", "EpochWriteDate")}
            body = {name: number for name, number in numbers.items() if type(number) is int}
            stub = Document(DocumentKey("transfers", "", 0), body | {"Direction": results.direction}, 0, origin)
            converted.refused.append((stub, _NOT_WHOLE if record else _NO_IDENTITY))
        elif not (results.files or results.repeated):
            converted.filtered["no_files"] = 1
        if not record:
            return converted
        job_id = job.get("globaljobid")
        schedd = schedd_of(job_id) if type(job_id) is str else job.get("scheddname")
        fields = self.normaliser.job_fields(ad, schedd) | {"Direction": results.direction}
        may_name_someone = type(job.get("owner")) is not str and self._pseudonymises
        people = people_in(job)
        for number, result in enumerate(results.files, 1):
            document, withheld = self.normaliser.document(
                job, result, fields | {"TransferId": f"{record}#{number}"}, origin
            )
            document = without_free_text(document) if may_name_someone else document
            converted.documents.append((document._replace(people=people), withheld))
        return converted
