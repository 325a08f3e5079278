"""Makes a document for each file in a record of transfers, from what curl_plugin, Pelican or another plugin reports."""

import re
from collections.abc import Iterator
from typing import Any

from archiver.classad.model import Ad
from archiver.classad.secrets import without_url_secrets
from archiver.classad.transfer_records import FileResults
from archiver.core.times import iso_time
from archiver.records.document import Document, DocumentKey, job_id_of, schedd_of
from archiver.records.erasures import Erasures, people_in
from archiver.records.fields import KEYWORD_CHARACTERS, SCHEMA_VERSION, Values
from archiver.records.jobs.normalise import Normaliser
from archiver.records.precedence import transfer_rank
from archiver.records.transfers.model import FREE_TEXT, TRANSFERS, FileAttributes, Transfer, TransferJobFields
from archiver.records.transfers.results import result_fields
from archiver.records.users import domain_in, split_id
from archiver.records.validation import FieldValidator, annotations_of

OWNER_UNKNOWN = "owner_unknown"
_SPELLING = {name.lower(): name for name in FileAttributes.model_fields}
_PEOPLE = ("owner", "user", "crab_userhn", "acctgroupuser")
# A plugin may be the user's own, so its results cannot set these attributes.
_OF_THE_JOB = frozenset(("clusterid", "procid", "numshadowstarts", "epochwritedate", "globaljobid", *_PEOPLE))
# Schema 2 cut the middle out of a long record, and stored its last files under the ids of others. So the files of
# such a record outrank any document that lacks `FilesInRecord`, even a linked one.
_LONG_RECORD_FILES, _LONG_RECORD_RANK = 200, 600


class TransferNormaliser:
    """Makes the documents of transfers, under the same settings as jobs."""

    def __init__(self, normaliser: Normaliser) -> None:
        self._normaliser, self._privacy = normaliser, normaliser.privacy
        self._validator = FieldValidator(annotations_of(FileAttributes), str.lower)

    def documents(self, ad: Ad, results: FileResults, record_id: str, origin: str) -> Iterator[Document]:
        """Yield the document of each file. `ad` is the record without its list of files."""
        job, people = ad.values, people_in(ad.values)
        job_id = job.get("globaljobid")
        schedd = schedd_of(job_id) if type(job_id) is str else job.get("scheddname")
        fields = self._job_fields(ad, schedd) | {"Direction": results.direction}
        if results.part.files_in_record > _LONG_RECORD_FILES:
            fields["FilesInRecord"] = results.part.files_in_record
        may_name_someone = type(job.get("owner")) is not str and self._privacy.pseudonymises
        for number, result in enumerate(results.files, results.part.files_before + 1):
            document = self._document(job, result, fields | {"TransferId": f"{record_id}#{number}"}, origin)
            yield (without_free_text(document) if may_name_someone else document)._replace(people=people)

    def _job_fields(self, job: Ad, schedd: str | None) -> dict[str, Any]:
        """Return what the job's attributes in a record say of its user, task and site."""
        ad = Ad(dict(job.values))
        known = self._normaliser.attributes(ad).job
        fields = self._normaliser.identify(known, ad.values, schedd or "")
        # A host's domain stands for the site only if the job names none, which a part of its ad cannot show.
        fields["Site"] = self._normaliser.named_site(ad.values)
        return {name: fields[name] for name in TransferJobFields.model_fields if fields.get(name)}

    def _document(self, job: Values, result: Values, fields: Values, origin: str) -> Document:
        values = {name: value for name, value in result.items() if name in _SPELLING and name not in _OF_THE_JOB}
        if type(errors := values.get("transfererrordata")) is list:
            values["transfererrordata"] = {"errors": errors}
        ad = Ad({name: value for name, value in job.items() if name in _OF_THE_JOB or name not in _SPELLING} | values)
        if type(job.get("globaljobid")) is str:
            ad.values["globaljobid"] = job_id_of(job)
        self._privacy.apply(ad)
        if "transfersuccess" in values:  # as essential as a job's exit code
            ad.values["transfersuccess"] = values["transfersuccess"]
        attributes, invalid = self._validate(ad.values)
        derived = {name: value for name, value in result_fields(attributes).items() if value is not None}
        derived |= fields
        self._privacy.apply_to_derived(derived)
        body = {"schema_version": SCHEMA_VERSION, **derived, **attributes}
        body |= {"invalid": invalid, "flags": ["invalid"]} if invalid else {}
        body |= {"TransferId": fields["TransferId"], "@timestamp": iso_time(job["epochwritedate"])}
        return transfer_document(body | {"archived": {"withheld": len(ad.withheld - {"transfersuccess"})}}, origin)

    def derive_again(self, body: Values) -> Document:
        """Apply today's rules to a stored transfer. What was taken from its job is kept."""
        values = {name.lower(): value for name, value in body.get("invalid", {}).items()}
        values |= {name.lower(): body[name] for name in _SPELLING.values() if name in body}
        job = {name: value for name, value in values.items() if name in _OF_THE_JOB}
        if OWNER_UNKNOWN in body.get("flags", ()):  # the paths that its fields were derived from are gone
            made_again = ("archived", "schema_version", *_SPELLING.values())
            kept = {name: value for name, value in body.items() if name not in made_again}
        else:
            names = ("TransferId", "FilesInRecord", "Direction", *TransferJobFields.model_fields)
            kept = {name: body[name] for name in names if name in body}
        user = self._user_again(kept, job)
        people = [job[name] for name in _PEOPLE if type(job.get(name)) is str]
        for name in TransferJobFields.model_fields.keys() & kept.keys() - {"LinkedTo", "ScheddName"}:
            for person in people:
                kept[name] = self._privacy.hide_user_in(kept[name], person)
        if "Group" in kept:
            kept["Group"] = kept["Group"].lower()
        return self._document(job, without_url_secrets(values, values.get("transferurl")), kept | user, "")

    def _user_again(self, fields: dict[str, Any], job: Values) -> dict[str, Any]:
        """Take `UserName` and `UserId` out of the stored fields, and return both under today's rules."""
        domain = domain_in(fields) or split_id(str(job.get("user", "")))[1]
        name, _ = fields.pop("UserName", None), fields.pop("UserId", None)
        return self._privacy.user_fields(name, domain) if name else {}

    def _validate(self, values: Values) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the valid and the invalid attributes. A plugin writes 0 for a time that it never took."""
        given = {name: value for name, value in values.items() if not (name.endswith("time") and value == 0)}
        if type(error := given.get("transfererror")) is str:
            given["transfererror"] = error[:KEYWORD_CHARACTERS]
        valid, invalid, _ = self._validator.validate(given)
        return valid, {_SPELLING[name]: given[name] for name in invalid}


def may_name_erased_person(document: Document, erasures: Erasures) -> bool:
    """Return whether the document is a new transfer without a known job, whose paths may name an erased person."""
    body, key = document.body, document.key
    if key.kind != TRANSFERS or document.replaces or "LinkedTo" in body or not erasures.any_since(key.time):
        return False
    if not (document.people or people_in(body)):
        return True
    # A banner names the account, while a path may name a person who shares the account, as CRAB's users do.
    paths = " ".join(str(body[name]) for name in FREE_TEXT & body.keys())
    return "GlobalJobId" not in body and erasures.names_any(WORD.findall(paths))


def without_free_text(document: Document) -> Document:
    """Leave out what may name the owner, for a transfer whose owner is not known and may be a hidden person."""
    body = {name: value for name, value in document.body.items() if name not in FREE_TEXT}
    return transfer_document(body | {"flags": [OWNER_UNKNOWN]}, document.origin)._replace(people=document.people)


def transfer_document(body: dict[str, Any], origin: str = "") -> Document:
    """Give a transfer's body its key and rank, which follow from the body alone."""
    key = DocumentKey(TRANSFERS, body.get("TransferId", ""), body.get("EpochWriteDate", 0))
    known = len(body.keys() & Transfer.model_fields.keys() - {"archived", "flags"})
    is_long = "FilesInRecord" in body
    return Document(key, body, transfer_rank(body.get("LinkedTo"), known) + is_long * _LONG_RECORD_RANK, origin)


WORD = re.compile(r"[\w.-]+")
