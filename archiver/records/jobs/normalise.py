"""Turns the ad of a job or an attempt into its document."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from archiver.classad.attribute_loops import strings_and_large_numbers
from archiver.classad.expressions import evaluate
from archiver.classad.model import Ad
from archiver.config.settings import Config
from archiver.core.errors import UsageError
from archiver.core.logs import warn_throttled
from archiver.core.times import iso_time
from archiver.records import fields as types
from archiver.records import site_and_account
from archiver.records.custom import group_by_type
from archiver.records.dates import EndTime, as_date
from archiver.records.document import (
    Document,
    DocumentKey,
    end_of,
    flag_distrusted,
    locate,
    schedd_of,
    take_distrusted_dates,
)
from archiver.records.error_classes import ErrorClassifier
from archiver.records.fields import LATEST_DATE, FieldType, Values, field_types
from archiver.records.jobs import cms, counters, outcome, run_times, runs, usage
from archiver.records.jobs.attributes import JobAttributes
from archiver.records.jobs.cms import add_cmssw_fields
from archiver.records.jobs.model import ADDED_FIELDS, Attempt, DerivedFields
from archiver.records.jobs.workflows import add_workflow_fields
from archiver.records.kinds import JOB_KINDS
from archiver.records.precedence import DOUBTFUL_RANK, MAYBE_TORN, ad_rank
from archiver.records.privacy import PrivacyRules
from archiver.records.users import HIDDEN_DOMAIN
from archiver.records.validation import FieldValidator, annotations_of

_PROMOTED_TYPES: dict[str, Any] = {
    "keyword": types.Label,
    "long": types.Integer,
    "double": types.Real,
    "boolean": types.Flag,
    "date": types.Date,
}
# Nearly every ad has 0 for one of these dates. Letting a 0 through the validator saves a repair.
_OFTEN_ZERO = ("LastSuspensionTime", "CompletionDate")
_DATE_OR_ZERO = types.Date | Annotated[int, Field(ge=0, le=0)]
_LOCATING = frozenset(name.lower() for kind in JOB_KINDS.values() for name in kind.locating)
_QUERY_TIMES = ("servertime", "currenttime")  # when the ad was asked for, which is no fact of the job
_NUMBER = re.compile(r"\s*-?[0-9]{1,19}(\.[0-9]{1,20})?([eE][-+]?[0-9]{1,2})?\s*")
_NOT_TEXT = {
    name.lower(): mapped.kind
    for name, mapped in field_types(JobAttributes).items()
    if mapped.kind in ("boolean", "long", "double", "date")
}
_BOOLEANS = {"true": True, "false": False}


class _SortedAttributes(NamedTuple):
    """An ad's attributes, sorted into valid known attributes, invalid known attributes and custom attributes."""

    job: dict[str, Any]
    invalid: dict[str, Any]
    custom: dict[str, Any]


def promoted_types(promote: Mapping[str, str]) -> dict[str, FieldType]:
    """Return the type of each promoted attribute. Raise `UsageError` for a name that cannot be promoted."""
    taken = {name.lower() for name in field_types(Attempt) if name not in ADDED_FIELDS}
    for name in promote:
        if name.lower() in taken or not re.fullmatch(r"[A-Za-z]\w{0,127}", name, re.ASCII):
            raise UsageError(
                f"records.promote cannot give {name!r} a field: it has one, or is no attribute name",
                "Remove it from the setting; docs/fields.md lists the fields.",
            )
        taken.add(name.lower())
    return {name: _PROMOTED_TYPES[kind].__metadata__[0] for name, kind in promote.items()}


class Normaliser:
    """Turns parsed ads into documents, under a site's settings."""

    def __init__(self, config: Config) -> None:
        settings = config.records
        mapped = field_types(JobAttributes) | promoted_types(settings.promote)
        annotations = annotations_of(JobAttributes)
        annotations |= {name: _PROMOTED_TYPES[kind] for name, kind in settings.promote.items()}
        annotations |= dict.fromkeys(_OFTEN_ZERO, _DATE_OR_ZERO)
        self._validator = FieldValidator(annotations, str.lower)
        self._derived_validator = FieldValidator(annotations_of(DerivedFields))
        self.replaced_by_promotion = settings.promote.keys() & DerivedFields.model_fields.keys()
        self._spelling = {name.lower(): name for name in mapped}
        self._types = {name.lower(): kind for name, kind in mapped.items()}
        self.site_attributes = [name.lower() for name in settings.site_attributes]
        self._project_attributes = [name.lower() for name in settings.project_attributes]
        self._group_attributes = [name.lower() for name in settings.group_attributes]
        self.charge = settings.charge
        self.errors = ErrorClassifier(settings.error_patterns)
        self.privacy = PrivacyRules(config.privacy, settings)

    def documents(self, ads: Sequence[tuple[Ad, str, str]]) -> list[Document]:
        """Return the document of each ad, given with its kind and origin. An ad without a job identity gets no id.

        Taking a few ads through one step before the next keeps that step in the processor's cache, and saves a fifth.
        """
        ends = [end_of(kind, ad.values) for ad, kind, _ in ads]
        distrusted = [take_distrusted_dates(ad, end) for (ad, _, _), end in zip(ads, ends, strict=True)]
        checked = [self.attributes(ad) for ad, _, _ in ads]
        keys = [self._key(kind, ad, end) for (ad, kind, _), end in zip(ads, ends, strict=True)]
        bodies = [self._body(ad, known, key) for (ad, _, _), known, key in zip(ads, checked, keys, strict=True)]
        documents = []
        for body, known, (ad, _, origin), key, dates in zip(bodies, checked, ads, keys, distrusted, strict=True):
            rank = DOUBTFUL_RANK if ad.maybe_torn else ad_rank(len(ad.values) + len(dates))
            document = Document(key, self._with_remainder(body, ad, known), rank, origin)
            flag_distrusted(document, ad, dates)
            if ad.maybe_torn:  # the job's record from a file may then replace this one
                body["flags"] = [*body.get("flags", ()), MAYBE_TORN]
            documents.append(document)
        return documents

    def identify(self, job: Values, values: Values, schedd: str) -> dict[str, Any]:
        """Return the fields that jobs and snapshots are both filtered by, such as user, task and site."""
        is_cms = cms.is_cms(job)
        fields = {"ScheddName": schedd, "Type": cms.type_of(job) if is_cms else "other"}
        fields |= self.privacy.users.fields(values)
        if project := site_and_account.account_of(values, self._project_attributes):
            fields["Project"] = project
        if group := site_and_account.group_of(values, self._group_attributes):
            fields["Group"] = group
        if site := site_and_account.site_of(values, self.site_attributes, is_cms=is_cms):
            fields |= {"Site": site, **cms.tier_fields(site)}
        if slot := job.get("RemoteHost") or job.get("LastRemoteHost"):
            fields["Host"] = site_and_account.host_of(slot)
        if status := site_and_account.STATUS_NAMES.get(job.get("JobStatus", 0)):
            fields["Status"] = status
        add_workflow_fields(job, values, fields)
        return fields

    def named_site(self, values: Values) -> str | None:
        """Return the site that an attribute names, as against the domain of a host."""
        return site_and_account.site_of(values, self.site_attributes, is_cms=True)

    def _key(self, kind: str, ad: Ad, end: EndTime) -> DocumentKey:
        """Locate an evaluated ad. The earlier `end` holds unless a date has since been removed or evaluated."""
        is_same = not (end.distrusted or self.privacy.active) and _LOCATING.isdisjoint(ad.expressions)
        return locate(kind, ad.values, end.time if is_same else 0) or DocumentKey(kind, "", 0)

    def _body(self, ad: Ad, known: _SortedAttributes, key: DocumentKey) -> dict[str, Any]:
        fields = self.identify(known.job, ad.values, schedd_of(key.id))
        self._add_results(ad, known, key, fields)
        self._drop_invalid_fields(fields, key)
        for name in self.replaced_by_promotion:
            fields.pop(name, None)
        self.privacy.apply_to_derived(fields)
        body = known.job  # copying the attributes would cost more than adding the fields
        body |= fields
        body["schema_version"] = types.SCHEMA_VERSION
        if key.time:
            body["@timestamp"] = iso_time(key.time)
        return body

    def _add_results(self, ad: Ad, known: _SortedAttributes, key: DocumentKey, fields: dict[str, Any]) -> None:
        """Derive usage and outcome, and move the attributes that cannot be true to `invalid`."""
        job, values, end, is_attempt = known.job, ad.values, key.time, JOB_KINDS[key.kind].is_one_run
        if end:
            fields["RecordTime"] = end
        if is_attempt:
            ending = outcome.attempt_ending(job, values, end)
            counts_run = not runs.seems_last_run(job, ending) if ad.counts_run is None else ad.counts_run
            times = run_times.attempt_times(job, values, ending, end, is_last_run=not counts_run)
            counters.add_attempt_counters(job, fields, exited=ending is outcome.Ending.EXITED)
            if "NumShadowStarts" in job:
                fields["Attempt"] = job["NumShadowStarts"]
        else:
            ending = outcome.job_ending(job)
            counts_run = runs.ended_in_a_run(job, ending) and ad.counts_run is not False
            times = run_times.job_times(job, ending, end)
            counters.add_job_counters(job, fields)
        if ending is outcome.Ending.REMOVED and fields.get("WorkflowRole") == "worker":
            times = run_times.of_removed_worker(job, times, is_attempt=is_attempt)
        allocated = usage.allocation(ad, self.charge)
        if ending is not outcome.Ending.UNFINISHED:  # a running job's times do not yet cover its CPU
            for name in usage.impossible_attributes(job, times, allocated, is_attempt=is_attempt):
                known.invalid[name] = job.pop(name)
        usage.add_usage(usage.UsageInputs(ad, job, known.invalid, times, allocated, is_attempt), self.charge, fields)
        usage.add_wait(job, ending, times, end, fields)
        if is_cms := cms.is_cms(job):
            cms.add_cms_fields(job, fields)
            cms.add_exit_code(job, ending, outcome.success_code(values), fields)
            add_cmssw_fields(values, fields)
        outcome.add_outcome(job, values, ending, self.errors, fields)
        if ad.counts_run is not None:
            fields["CountsRun"] = ad.counts_run
        if counts_run:
            runs.add_run_outcome(job, fields)
        if is_cms:
            cms.add_error_class(fields)

    def _drop_invalid_fields(self, fields: dict[str, Any], key: DocumentKey) -> None:
        """Take out each derived field that its model does not declare or allow, and flag the document."""
        _, invalid, unknown = self._derived_validator.validate(fields)
        if invalid or unknown:
            for name in (*invalid, *unknown):
                del fields[name]
                warn_throttled("left out a derived field that is not valid", job=key.id, field=name)
            fields["flags"] = ["not_derived"]

    def _with_remainder(self, body: dict[str, Any], ad: Ad, known: _SortedAttributes) -> dict[str, Any]:
        if custom := group_by_type(known.custom):
            body["custom"] = custom
        if ad.expressions:
            spelling = self._spelling.get
            body["expressions"] = {spelling(name, name): expression.text for name, expression in ad.expressions.items()}
        if known.invalid or ad.unparsed or ad.trimmed:
            notes = {"invalid": known.invalid, "unparsed": [line for _, line in ad.unparsed], "trimmed": ad.trimmed}
            body |= {name: note for name, note in notes.items() if note}
            body["flags"] = [*body.get("flags", ()), *(name for name, note in notes.items() if note)]
        return body

    def attributes(self, ad: Ad) -> _SortedAttributes:
        """Apply the privacy rules and evaluate the ad. Return its attributes, sorted out."""
        if not ad.evaluated:
            self.privacy.apply(ad)
        values = ad.values
        for name in _QUERY_TIMES:
            values.pop(name, None)
            ad.expressions.pop(name, None)
        if ad.expressions and not ad.evaluated:
            evaluate(ad)
        if type(sites := values.get("desired_sites")) is str:
            values["desired_sites"] = site_and_account.split_names(sites)
        if type(names := values.get("desired_sites")) is list and sites != ",".join(map(str, names)):
            ad.as_written["DESIRED_Sites"] = sites
        job, not_valid, custom = self._validator.validate(values)
        custom.pop(HIDDEN_DOMAIN, None)
        known = _SortedAttributes(job, {}, custom)
        if not_valid:
            self._repair(ad, known, not_valid)
        for name in _OFTEN_ZERO:
            if known.job.get(name) == 0:
                ad.as_written[name] = known.job.pop(name)
        return known

    def _repair(self, ad: Ad, known: _SortedAttributes, not_valid: list[str]) -> None:
        """Convert each invalid value that is only written in another way, and set the other values aside."""
        spelling, job = self._spelling, known.job
        for name in sorted(not_valid):
            value = ad.values[name]
            converted = _convert(self._types[name], value)
            if converted is None:
                ad.as_written[spelling[name]] = value
            elif converted is not value and (repaired := self._validator.validate({name: converted}).valid):
                job |= repaired
                ad.as_written[spelling[name]] = value
            else:
                known.invalid[spelling[name]] = value


def _convert(mapped: FieldType, value: Any) -> Any:
    """Return the value as its field's type, if the meaning is the same. Return None for a date that says "never"."""
    kind = type(value)
    if mapped is types.DATE and kind in (int, float) and value in (0, -1):
        return None
    if mapped in (types.DATE, types.LONG) and kind is float and value.is_integer():
        return int(value)
    if mapped is types.BOOLEAN and kind is int and value in (0, 1):
        return bool(value)
    if mapped is types.LABEL and kind in (int, float):
        return str(value)
    return value


def restore_types(values: dict[str, Any]) -> None:
    """Restore the numbers, booleans and seconds in JSON that has been through a spreadsheet or another archive."""
    for name in strings_and_large_numbers(values, _NOT_TEXT, LATEST_DATE):
        value = values[name]
        if type(value) is str and _NOT_TEXT[name] == "boolean":
            value = _BOOLEANS.get(value.lower(), value)
        elif type(value) is str and (match := _NUMBER.fullmatch(value)):
            value = float(value) if match[1] or match[2] else int(value)
        if _NOT_TEXT[name] == "date" and type(value) is not str and value >= LATEST_DATE:
            value = as_date(value // 1000) or value
        values[name] = value
