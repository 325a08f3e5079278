"""Corrects what 0.1.0 misread in a job or an attempt, before the document is derived again."""

from collections.abc import Mapping
from typing import Any

from archiver.classad.expressions import Expression
from archiver.classad.model import Ad, AdKind, RawAd
from archiver.classad.reading import role_of
from archiver.records.jobs.normalise import restore_types
from archiver.records.jobs.rebuild import attributes_of


def upgrade(kind: str, body: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """Return a stored document's kind as it is judged today, and a body from which `rebuild_ad` gets the right ad."""
    if body.get("schema_version") != 1:
        return kind, body
    archived, invalid = body.get("archived", {}), body.get("invalid", {})
    stored = {name.lower(): value for name, value in attributes_of(body).items()}

    # Schema 1 set aside the numbers that a JSON file had as text, and its dates in milliseconds.
    values = dict(stored)
    if not invalid.keys().isdisjoint(("ClusterId", "JobStatus", "EnteredCurrentStatus")):
        restore_types(values)
        restored = {name: value for name, value in values.items() if value is not stored[name]}
        body = {**body, "invalid": invalid | restored}

    # Schema 1 took some attempts in files for jobs.
    expressions = {name.lower(): Expression(text) for name, text in body.get("expressions", {}).items()}
    is_from_file = not archived.get("source", "").startswith("schedd:")
    is_attempt = is_from_file and role_of(RawAd("", ""), Ad(values, expressions)) is AdKind.ATTEMPT
    return "attempts" if is_attempt else kind, body
