"""From an ad to its document."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from archiver.ads.expressions import evaluate
from archiver.ads.limits import SHAPES_REMEMBERED
from archiver.ads.model import Ad
from archiver.config.settings import Config
from archiver.errors import UsageError
from archiver.records import cms, derived
from archiver.records import fields as types
from archiver.records.attributes import JobAttributes
from archiver.records.custom import file_by_type
from archiver.records.document import Document, Place, locate, schedd_of
from archiver.records.error_classes import ErrorClassifier
from archiver.records.fields import Mapped, attribute_validator, field_types
from archiver.records.job import Attempt
from archiver.records.privacy import PrivacyRules
from archiver.records.workflows import add_workflow_fields
from archiver.text import iso_time

_PROMOTED_TYPES: dict[str, Any] = {
    "keyword": types.Label,
    "long": types.Integer,
    "double": types.Real,
    "boolean": types.Flag,
    "date": types.Date,
}
_QUERY_STAMPS = ("servertime", "currenttime")  # when the ad was asked for, which is no fact of the job
_ABSENT = object()


def promoted_types(promote: Mapping[str, str]) -> dict[str, Mapped]:
    taken = {name.lower() for name in field_types(Attempt)}
    for name in promote:
        if name.lower() in taken or not re.fullmatch(r"[A-Za-z]\w{0,127}", name, re.ASCII):
            raise UsageError(
                f"records.promote cannot give {name!r} a field: it has one, or is no attribute name",
                "Remove it from the setting; docs/fields.md lists the fields.",
            )
        taken.add(name.lower())
    return {name: _PROMOTED_TYPES[kind].__metadata__[0] for name, kind in promote.items()}


class Normaliser:
    def __init__(self, config: Config) -> None:
        promote = config.records.promote
        mapped = field_types(JobAttributes) | promoted_types(promote)
        annotations = {name: field.annotation for name, field in JobAttributes.model_fields.items()}
        annotations |= {name: _PROMOTED_TYPES[kind] for name, kind in promote.items()}
        self._validator = attribute_validator(annotations)
        # One that knows only a layout's attributes need not look for the hundreds of others.
        self._validator_for = lru_cache(maxsize=SHAPES_REMEMBERED)(
            lambda layout: attribute_validator(
                {k: kind for k, kind in annotations.items() if k.lower() in layout.names}
            )
        )
        self._spelling = {name.lower(): name for name in mapped}
        self._known = frozenset(self._spelling)
        self._types = {name.lower(): kind for name, kind in mapped.items()}
        self._site_attributes = [name.lower() for name in config.records.site_attributes]
        self.errors = ErrorClassifier(config.records.error_patterns)
        self.privacy = PrivacyRules(config.privacy)

    def documents(self, ads: Sequence[tuple[Ad, str, str]]) -> list[Document]:
        """For each ad, with its kind and origin. A place has an empty id when the ad has no job identity.

        Taking a few ads through one step before the next keeps that step in the processor's cache, and saves a fifth.
        """
        checked = [self.attributes(ad) for ad, _, _ in ads]
        places = [locate(kind, ad.values) or Place(kind, "", 0) for ad, kind, _ in ads]
        bodies = [
            self._fields(job, ad.values, place)
            for (job, _), (ad, _, _), place in zip(checked, ads, places, strict=True)
        ]
        return [
            Document(place, self._with_remainder(body, ad, invalid), 2 + len(ad.values), origin)
            for body, (_, invalid), (ad, _, origin), place in zip(bodies, checked, ads, places, strict=True)
        ]

    def _fields(self, job: dict[str, Any], values: Mapping[str, Any], place: Place) -> dict[str, Any]:
        fields = self.identify(job, values, schedd_of(place.id))
        self._add_results(job, fields, place)
        self.privacy.apply_to_derived(fields)
        stamp = {"@timestamp": iso_time(place.time)} if place.time else {}
        return {**stamp, "schema_version": types.SCHEMA_VERSION, **fields, **job}

    def _with_remainder(self, body: dict[str, Any], ad: Ad, invalid: dict[str, Any]) -> dict[str, Any]:
        if custom := file_by_type(ad.values, self._known, None if self.privacy.active else ad.layout):
            body["custom"] = custom
        if ad.expressions:
            spelling = self._spelling.get
            body["expressions"] = {spelling(name, name): found.text for name, found in ad.expressions.items()}
        if invalid or ad.unparsed or ad.trimmed:
            notes = {"invalid": invalid, "unparsed": [line for _, line in ad.unparsed], "trimmed": ad.trimmed}
            body |= {name: note for name, note in notes.items() if note}
            body["flags"] = [name for name, note in notes.items() if note]
        return body

    def attributes(self, ad: Ad) -> tuple[dict[str, Any], dict[str, Any]]:
        """Apply the privacy rules and evaluate the ad. Return its known attributes: the valid, and the invalid."""
        self.privacy.apply(ad)
        values = ad.values
        for name in _QUERY_STAMPS:
            values.pop(name, None)
            ad.expressions.pop(name, None)
        if ad.expressions:
            evaluate(ad)
        if type(sites := values.get("desired_sites")) is str:
            values["desired_sites"] = derived.split_names(sites)
        try:
            return (self._validator_for(ad.layout) if ad.layout else self._validator).validate_python(values), {}
        except ValidationError as error:
            return self._repair(values, error)

    def identify(self, job: Mapping[str, Any], values: Mapping[str, Any], schedd: str) -> dict[str, Any]:
        """Whose job this is and where it ran: the fields that jobs and snapshots are both filtered by."""
        is_cms = cms.is_cms(job)
        fields = {"ScheddName": schedd, "Type": cms.type_of(job) if is_cms else "other"}
        if user := job.get("CRAB_UserHN") or job.get("Owner"):
            fields["UserName"] = user
        if site := derived.site_of(values, self._site_attributes, is_cms=is_cms):
            fields["Site"] = site
            cms.add_tier(fields)
        if slot := job.get("RemoteHost") or job.get("LastRemoteHost"):
            fields["Host"] = derived.host_of(slot)
        if status := derived.STATUS_NAMES.get(job.get("JobStatus", 0)):
            fields["Status"] = status
        add_workflow_fields(job, values, fields)
        return fields

    def _add_results(self, job: Mapping[str, Any], fields: dict[str, Any], place: Place) -> None:
        is_attempt, is_cms = place.kind == "attempts", cms.is_cms(job)
        if place.time:
            fields["RecordTime"] = place.time
        if is_attempt:
            job = derived.as_single_run(job, place.time)
            if "NumShadowStarts" in job:
                fields["Attempt"] = job["NumShadowStarts"]
        derived.add_usage(job, fields, place.time)
        if is_cms:
            cms.add_cms_fields(job, fields)
        derived.add_outcome(job, fields, self.errors, is_attempt=is_attempt)
        if is_cms:
            cms.add_error_class(fields)

    def _repair(self, values: dict[str, Any], error: ValidationError) -> tuple[dict[str, Any], dict[str, Any]]:
        """Take what is only spelled differently, and set aside what is wrong."""
        faulty = {str(detail["loc"][0]) for detail in error.errors(include_url=False, include_context=False)}
        mended, invalid = dict(values), {}
        for name in sorted(faulty):
            value = _respell(self._types[name], mended.pop(name))
            if value is _ABSENT:
                continue
            if value is not values[name] and self._accepts(name, value):
                mended[name] = value
            else:
                invalid[self._spelling[name]] = values[name]
        return self._validator.validate_python(mended), invalid

    def _accepts(self, name: str, value: Any) -> bool:
        try:
            self._validator.validate_python({name: value})
        except ValidationError:
            return False
        return True


def _respell(mapped: Mapped, value: Any) -> Any:
    kind = type(value)
    if mapped is types.DATE and kind in (int, float) and value in (0, -1):
        return _ABSENT  # HTCondor's way of saying that it has not happened
    if mapped in (types.DATE, types.LONG) and kind is float and value.is_integer():
        return int(value)
    if mapped is types.BOOLEAN and kind is int and value in (0, 1):
        return bool(value)
    if mapped is types.LABEL and kind in (int, float):
        return str(value)
    return value
