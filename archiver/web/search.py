"""The search box, and the names that it and the filter suggest."""

import re
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from itertools import groupby
from urllib.parse import quote

from archiver.core.errors import UsageError
from archiver.questions.blocks import Block, Heading, Table, name_column
from archiver.questions.names import NAME_FIELDS, Name, is_known, names_like
from archiver.questions.ownership import are_impersonal
from archiver.store.query import FILTER_FIELDS
from archiver.web.errors import PageError
from archiver.web.sections import WebPage, section_from_blocks
from archiver.web.visit import Visit

_JOB_ID = re.compile(r"(?:[^#]+#)?[0-9]+(?:\.[0-9]+)?(?:#[0-9]+)?")
_SUGGESTIONS, _RESULTS = 10, 50  # for each key
_MAX_CHARACTERS = 200


def suggestions(visit: Visit, limit: int = _SUGGESTIONS) -> list[Name]:
    key, text = visit.address.one("key"), (visit.address.one("q") or "").strip()
    if key is not None and key not in FILTER_FIELDS:
        raise UsageError(f"--key cannot be {key[:100]!r}", f"Give one of: {', '.join(FILTER_FIELDS)}.")
    keys, names = [key] if key else list(NAME_FIELDS), []
    for owner, is_open in ((None, True), (visit.owner, False)):
        if some := [searched for searched in keys if are_impersonal([searched]) == is_open]:
            names += visit.ask(owner, names_like, some, text[:_MAX_CHARACTERS], limit, visit.now)
    return names


def search_page(visit: Visit) -> WebPage | str:
    """Return the page of matching names, or the address to redirect to if only one name matches."""
    address, text = visit.address, (visit.address.one("q") or "").strip()
    if not text:
        raise UsageError("there is nothing to search for", "Type a job's id, or any part of a name.")
    matches = suggestions(visit, _RESULTS)
    exact = [match for match in matches if match.name == text]
    if not matches:  # names that are stored in another form, such as a pseudonym
        exact = [Name(key, text) for key in ("user", "task") if visit.ask(visit.owner, is_known, key, text)]
    if _JOB_ID.fullmatch(text) and not matches and address.one("format") in ("json", "csv"):
        return f"/job/{quote(text, safe='')}?format={address.one('format')}"
    if address.one("format") in (None, "html"):
        # The link drops the filter, which could hide what was searched for.
        link = replace(address, parameters={"tz": address.parameters.get("tz", ())}).link
        if _JOB_ID.fullmatch(text) and not exact:
            return link("job", text) or "/"
        if len(only := exact or matches) == 1:
            return link(*only[0]) or "/"
    if not (matches := matches or exact):
        remedy = "Type a job's id such as 1234.5, or any part of the name of a site, user, task, schedd, host or cause."
        raise PageError(HTTPStatus.NOT_FOUND, f"nothing is named like {text[:_MAX_CHARACTERS]!r}", remedy)
    blocks: list[Block] = []
    for key, names in groupby(matches, lambda match: match.key):
        blocks += [Heading(f"{key.title()}s"), Table(f"{key}s", [name_column(key)], [[match.name] for match in names])]
    return WebPage(
        f"Names like “{text}”",
        "",
        [partial(section_from_blocks, visit, "", blocks)],
        partial(names_json, matches),
        has_range=False,
    )


def names_json(names: list[Name]) -> dict[str, object]:
    return {"names": [name._asdict() for name in names]}
