"""The search box, which leads to a job or a name, or adds a name to a page's filter."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from itertools import groupby
from urllib.parse import quote

from archiver.core.errors import UsageError
from archiver.questions.blocks import Block, Heading, Table, name_column
from archiver.questions.names import NAME_FIELDS, Name, is_known, names_like, names_near
from archiver.questions.ownership import are_impersonal
from archiver.store.query import FILTER_FIELDS
from archiver.web.address import Address
from archiver.web.errors import PageError
from archiver.web.job import job_page
from archiver.web.sections import WebPage, section_from_blocks
from archiver.web.visit import Visit

_JOB_ID = re.compile(r"(?:[^#]+#)?[0-9]+(?:\.[0-9]+)?(?:#[0-9]+)?")
_SUGGESTIONS, _RESULTS = 10, 50  # for each key
_MAX_CHARACTERS = 200
_OF_A_SEARCH = ("q", "key", "tz", "format", "table", "order", "page")


class _Narrowing(Address):
    """An address whose names lead back to it, each as a filter."""

    def link(self, kind: str, name: str, row: Mapping[str, str] | None = None) -> str | None:
        if kind == "cause" and self.path != "/jobs":  # only a list of jobs takes one
            return super().link(kind, name, row)
        return replace(self, path=self.form_action, subject=None).changed(q=None, **{kind: name})


def _typed(visit: Visit) -> str:
    return (visit.address.one("q") or "").strip()[:_MAX_CHARACTERS]


def _found(visit: Visit, question: Callable[..., list[Name]], keys: Sequence[str], *args: object) -> list[Name]:
    """Ask for the names of places among everyone's documents, and for other names among those the visitor may see."""
    names = []
    for owner, is_open in ((None, True), (visit.owner, False)):
        if some := [key for key in keys if are_impersonal([key]) == is_open]:
            names += visit.ask(owner, question, some, _typed(visit), *args, visit.now)
    return names


def _keys(visit: Visit) -> list[str]:
    if (key := visit.address.one("key")) is not None and key not in FILTER_FIELDS:
        raise UsageError(f"--key cannot be {key[:100]!r}", f"Give one of: {', '.join(FILTER_FIELDS)}.")
    return [key] if key else list(NAME_FIELDS)


def suggestions(visit: Visit) -> list[Name]:
    return _found(visit, names_like, _keys(visit), _SUGGESTIONS)


def narrowing_page(visit: Visit) -> WebPage | str:
    """Add the name that was typed to the filter of the page that the visitor is on."""
    visit.address = _Narrowing(**vars(visit.address))
    return _choice(visit, list(NAME_FIELDS), _matches(visit, list(NAME_FIELDS)))


def search_page(visit: Visit) -> WebPage | str:
    # A filter that came along could hide what is searched for.
    visit.address, text = visit.address.only(_OF_A_SEARCH), _typed(visit)
    if not text:
        raise UsageError("there is nothing to search for", "Type a job's id, or any part of a name.")
    matches = _matches(visit, _keys(visit))
    # A number may also be an exit code, or a part of a task's name.
    if _JOB_ID.fullmatch(text) and not matches:
        return visit.address.to(f"/job/{quote(text, safe='')}", format=visit.address.one("format"))
    if _JOB_ID.fullmatch(text) and visit.address.is_page and _may_be_a_job(visit, text):
        matches = [Name("job", text), *matches]
    return _choice(visit, _keys(visit), matches)


def _may_be_a_job(visit: Visit, job_id: str) -> bool:
    try:
        job_page(visit, job_id)
    except PageError as error:
        return error.http_status == HTTPStatus.SERVICE_UNAVAILABLE
    return True


def _matches(visit: Visit, keys: Sequence[str]) -> list[Name]:
    text = _typed(visit)
    # A name may be stored in another form, such as a pseudonym.
    return _found(visit, names_like, keys, _RESULTS) or [
        Name(key, text) for key in ("user", "task") if visit.ask(visit.owner, is_known, key, text)
    ]


def _choice(visit: Visit, keys: Sequence[str], matches: list[Name]) -> WebPage | str:
    """Return the page of the matches, or the address to go on to if only one matches."""
    address, text = visit.address, _typed(visit)
    if not matches:
        near = {
            f"{key.title()} {name}": address.link(key, name) or "/" for key, name in _found(visit, names_near, keys)
        }
        remedy = "Did you mean one of these?" if near else "Type a job's id such as 1234.5, or any part of a name."
        raise PageError(HTTPStatus.NOT_FOUND, f"nothing is named like {text!r}", remedy, near)
    exact = [
        match for match in matches if match.name.lower() == text.lower() and (match.key != "job" or not text.isdigit())
    ]
    if address.is_page and len(only := exact or matches) == 1:
        return address.link(*only[0]) or "/"
    blocks: list[Block] = []
    for key, names in groupby(matches, lambda match: match.key):
        blocks += [Heading(f"{key.title()}s"), Table(f"{key}s", [name_column(key)], [[match.name] for match in names])]
    section = partial(section_from_blocks, visit, "", blocks)
    return WebPage(f"Names like “{text}”", "", [section], partial(names_json, matches), has_range=False)


def names_json(names: list[Name]) -> dict[str, object]:
    return {"names": [name._asdict() for name in names]}
