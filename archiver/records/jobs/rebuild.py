"""Rebuilds the ad of a stored job or attempt, so that its document can be derived again."""

import contextlib
from collections.abc import Mapping
from typing import Any

from archiver.classad.expressions import Expression, evaluate
from archiver.classad.model import Ad
from archiver.classad.secrets import remove_secrets
from archiver.classad.values import UnparsableError, parse_old
from archiver.core.redaction.values import redact_value
from archiver.records.custom import all_custom
from archiver.records.fields import SCHEMA_VERSION, field_types
from archiver.records.jobs.attributes import JobAttributes
from archiver.records.jobs.model import ADDED_FIELDS, Attempt
from archiver.records.precedence import MAYBE_TORN
from archiver.records.privacy import PrivacyRules, is_pseudonym
from archiver.records.users import HIDDEN_DOMAIN, domain_in

Body = Mapping[str, Any]

_NOT_ATTRIBUTES = field_types(Attempt).keys() - JobAttributes.model_fields.keys()
_KNOWN = frozenset(name.lower() for name in JobAttributes.model_fields)


def promoted_in(body: Body) -> set[str]:
    """Return the derived fields' names under which this document has a site's promoted attribute.

    Such a name is noted in the document, or belongs to a field that is newer than the document.
    """
    noted, schema = body.get("archived", {}).get("promoted", ()), body.get("schema_version", SCHEMA_VERSION)
    return {name for name, since in ADDED_FIELDS.items() if name in noted or (since > schema and name in body)}


def attributes_of(body: Body) -> dict[str, Any]:
    """Return the values of the ad's own attributes, including set-aside values and excluding hooks' fields."""
    archived = body.get("archived", {})
    derived = _NOT_ATTRIBUTES - promoted if (promoted := promoted_in(body)) else _NOT_ATTRIBUTES
    # A hook sets only custom and promoted fields, and only a hook gives a custom field the name of a known attribute.
    from_hooks = set(archived.get("hook_fields", ())) - _KNOWN
    custom = {name: value for name, value in all_custom(body).items() if name not in _KNOWN and name not in from_hooks}
    known = {name: value for name, value in body.items() if name not in derived and name.lower() not in from_hooks}
    if type(sites := known.get("DESIRED_Sites")) is list:
        known["DESIRED_Sites"] = ",".join(sites)
    set_aside = {**archived.get("hook_replaced", {}), **archived.get("as_written", {}), **body.get("invalid", {})}
    return {**custom, **known, **set_aside}


def rebuild_ad(body: Body, privacy: PrivacyRules) -> Ad:
    """Return the ad under today's rules on secrets and privacy, with its expressions evaluated.

    An expression keeps its stored value unless those rules change what it reads. Evaluating it again could give
    another value, because secrets are never stored.
    """
    values = {name.lower(): value for name, value in attributes_of(body).items()}
    expressions = {name.lower(): _expression(text) for name, text in body.get("expressions", {}).items()}
    results = {name: redact_value(values.pop(name)) for name in expressions if name in values}
    unparsed = [(0, line) for line in body.get("unparsed", ())]
    ad = Ad(dict(values), dict(expressions), unparsed, list(body.get("trimmed", ())), evaluated=True)
    ad.maybe_torn = MAYBE_TORN in body.get("flags", ())
    ad.counts_run = body.get("CountsRun")
    remove_secrets(ad)
    if hidden_domain := _hidden_domain(body, privacy.users.name_in(values | results)):
        ad.values[HIDDEN_DOMAIN] = hidden_domain
    privacy.apply(ad)
    changed = {name for name, value in values.items() if ad.values.get(name) != value}
    changed |= {name for name, expression in expressions.items() if ad.expressions.get(name) is not expression}
    if stale := _dependents(expressions, changed):
        evaluate(ad)
        ad.trimmed = list(dict.fromkeys(ad.trimmed))
    for name in expressions.keys() - stale:
        ad.values.pop(name, None)
    ad.values |= {name: value for name, value in results.items() if name not in stale}
    return ad


def _hidden_domain(body: Body, name: str | None) -> str | None:
    """Return the pseudonym of this user's id, if the document has that in place of a domain."""
    if not is_pseudonym(user := str(body.get("User"))):
        return None
    if name == body.get("UserName") and "UserId" in body:
        return domain_in(body)
    return user if name == body.get("Owner") else None


def _expression(text: str) -> Expression:
    with contextlib.suppress(UnparsableError):
        if isinstance(parsed := parse_old(text), Expression) and parsed.text == text:
            return parsed
    return Expression(text)


def _dependents(expressions: Mapping[str, Expression], names: set[str]) -> set[str]:
    """Return the expressions that are among these names, or read one of them at any depth."""
    stale = set(names)
    while more := {name for name in expressions.keys() - stale if not stale.isdisjoint(expressions[name].references)}:
        stale |= more
    return stale & expressions.keys()
