"""Errors that become a page, each with its status."""

import re
from collections.abc import Mapping
from http import HTTPStatus

from archiver.core.errors import ArchiverError, IncompleteError, SourceError, UsageError
from archiver.core.logs import log, warn_throttled
from archiver.questions.report.rows import MAX_ROWS
from archiver.questions.usage.table_file import TableError
from archiver.store.archive import DeadlineError

_OPTION = re.compile(r"(?<!\S)--([a-z-]+)")  # a command's option is a page's parameter of the same name
_TELL_OPERATORS = "Please tell the site's operators; its log has the cause."


class PageError(ArchiverError):
    """An error whose message is safe to show to any visitor."""

    def __init__(
        self, http_status: HTTPStatus, problem: str, remedy: str, links: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(problem, remedy)
        self.http_status, self.links = http_status, links or {}  # the links are by their labels

    @property
    def headline(self) -> str:
        return self.problem[:1].upper() + self.problem[1:]


def to_page_error(error: Exception, path: str = "") -> PageError:
    """Return what a visitor may know of an error. Servers' addresses, their messages and tracebacks go to the log.

    Call this while handling the error, so that the traceback is at hand.
    """
    if isinstance(error, PageError):
        return error
    if isinstance(error, TableError):
        warn_throttled("cannot answer a visitor", fault="table", cause=str(error))
        return PageError(
            HTTPStatus.SERVICE_UNAVAILABLE, "a file of the setting usage.tables cannot be read", _TELL_OPERATORS
        )
    if isinstance(error, UsageError):
        problem, remedy = (_OPTION.sub(r"“\1”", text) for text in (error.problem, error.remedy))
        return PageError(HTTPStatus.BAD_REQUEST, problem, remedy)
    if isinstance(error, IncompleteError):
        warn_throttled("cannot answer a visitor", fault="incomplete", cause=str(error))
        return PageError(
            HTTPStatus.SERVICE_UNAVAILABLE, error.problem, f"Another time range may work. {_TELL_OPERATORS}"
        )
    if isinstance(error, DeadlineError):
        return PageError(HTTPStatus.SERVICE_UNAVAILABLE, error.problem, error.remedy)
    if isinstance(error, ArchiverError):
        who = "a schedd or collector" if isinstance(error, SourceError) else "the search server"
        warn_throttled("cannot answer a visitor", fault=who, cause=str(error))
        remedy = "Try again in a minute. If it lasts, tell the site's operators; its log has the cause."
        return PageError(HTTPStatus.SERVICE_UNAVAILABLE, f"{who} is not answering", remedy)
    log.exception("unexpected failure in a page", path=path)
    return PageError(HTTPStatus.INTERNAL_SERVER_ERROR, "this page failed", _TELL_OPERATORS)


def busy() -> PageError:
    return PageError(HTTPStatus.SERVICE_UNAVAILABLE, "the site is busy", "Try again in a few seconds.")


def too_many_rows() -> UsageError:
    return UsageError(
        f"the table has more than the {MAX_ROWS:,} rows that a download may have",
        "Choose a shorter time range or a narrower filter.",
    )
