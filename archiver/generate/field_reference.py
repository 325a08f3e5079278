"""The tables of docs/fields.md, made from the models."""

import inspect
from collections import defaultdict

from archiver.records.fields import Fields, Record, field_types
from archiver.records.jobs.attributes import JobAttributes
from archiver.records.jobs.model import AttemptFields, CmsFields, GenericFields, Remainder, WorkflowFields
from archiver.records.kinds import HISTORY_KINDS, JOB_KINDS, KINDS

_JOB_GROUPS: dict[str, type[Fields]] = {
    "Derived for every job": GenericFields,
    "Derived for CMS jobs": CmsFields,
    "Derived for workflows": WorkflowFields,
    "Attempts": AttemptFields,
    "The rest of the ad": Remainder,
}


def _table(model: type[Fields], without: type[Fields] = Fields) -> list[str]:
    types = field_types(model)
    fields = {
        field.alias or name: field for name, field in model.model_fields.items() if name not in without.model_fields
    }
    rows = (f"| `{name}` | {types[name].kind} | {field.description or ''} |" for name, field in fields.items())
    return ["| Field | Type | Meaning |", "|---|---|---|", *rows, ""]


def _attribute_group(model: type[Fields]) -> list[str]:
    by_type = defaultdict(list)
    for name, mapped in field_types(model).items():
        by_type[mapped.kind].append(f"`{name}`")
    rows = (f"| {kind} | {', '.join(names)} |" for kind, names in by_type.items())
    return [model.__doc__ or "", "", "| Type | Attributes |", "|---|---|", *rows, ""]


def field_reference() -> str:
    lines = ["", "## Every document", "", *_table(Record)]
    for title, model in _JOB_GROUPS.items():
        lines += [f"## {title}", "", *_table(model)]
    lines += ["## Job attributes", "", "HTCondor's manual says what these mean.", ""]
    for group in JobAttributes.__bases__:
        lines += _attribute_group(group)
    for kind in KINDS:
        record = KINDS[kind].model
        if kind not in JOB_KINDS:
            period = "YYYY.MM" if kind in HISTORY_KINDS else "YYYY.MM.DD"
            lines += [f"## `PREFIX-{kind}-{period}`", "", inspect.getdoc(record) or "", "", *_table(record, Record)]
    return "\n".join(lines)
