"""Moves a job's contradicted dates and false id to `invalid`, and flags a document that is in doubt."""

from typing import Any

from archiver.classad.limits import ESSENTIAL_ATTRIBUTES
from archiver.classad.model import Ad
from archiver.records.dates import EndTime, as_date
from archiver.records.document import Document, end_of, job_id_of
from archiver.records.kinds import JOB_KINDS
from archiver.records.precedence import DOUBTFUL_RANK, MAYBE_TORN

DISTRUSTED_DATE = "distrusted_date"
DISTRUSTED_ID = "distrusted_id"
# Only dates that no privacy rule hides, since the rules do not look in `invalid`.
_SPELLING = {
    name.lower(): name
    for kind in JOB_KINDS.values()
    for name in kind.dates.attributes
    if name.lower() in ESSENTIAL_ATTRIBUTES
}


def take_distrusted_dates(ad: Ad, end: EndTime) -> dict[str, Any]:
    """Remove the contradicted dates from the ad, so that nothing is derived from them, and return them."""
    return {_SPELLING[name]: ad.values.pop(name) for name in end.distrusted if name in _SPELLING}


def flag_distrusted(document: Document, ad: Ad, dates: dict[str, Any]) -> None:
    """Note in the document the `dates` that were taken from its ad, and an id that is another job's."""
    body, invalid, flags = document.body, dict(dates), []
    if not ad.expressions.keys().isdisjoint(_SPELLING):  # these have values only now
        invalid |= take_distrusted_dates(ad, end_of(document.key.kind, ad.values))
    if invalid:
        flags.append(DISTRUSTED_DATE)
        for name in invalid:
            body.pop(name, None)
    if document.key.id and (job_id := job_id_of(ad.values)) != ad.values["globaljobid"]:
        flags.append(DISTRUSTED_ID)
        invalid["GlobalJobId"], body["GlobalJobId"] = ad.values["globaljobid"], job_id
    if flags:
        body["invalid"] = body.get("invalid", {}) | invalid
        body["flags"] = list(dict.fromkeys([*body.get("flags", ()), "invalid", *flags]))


def as_maybe_torn(document: Document) -> Document:
    """Flag a document that may hold another job's attributes, and let the job's record from a file replace it."""
    document.body["flags"] = [*document.body.get("flags", ()), MAYBE_TORN]
    return document._replace(rank=DOUBTFUL_RANK)


def distrusted_times(document: Document) -> set[int]:
    """The false dates under which an earlier release may have stored this record."""
    if DISTRUSTED_DATE not in document.body.get("flags", ()):
        return set()
    invalid = document.body.get("invalid", {})
    return {as_date(invalid.get(name)) for name in _SPELLING.values()} - {0, document.key.time}
