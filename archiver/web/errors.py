"""Errors that become a page, each with its status."""

import re
from http import HTTPStatus

from archiver.core.errors import ArchiverError, IncompleteError, SourceError, UsageError
from archiver.core.logs import log, warn_throttled
from archiver.questions.names import UnknownNameError
from archiver.questions.report.rows import MAX_ROWS
from archiver.questions.usage.table_file import TableError
from archiver.store.archive import DeadlineError

_OPTION = re.compile(r"(?<!\S)--([a-z-]+)")  # a command's option is a page's parameter of the same name


class PageError(ArchiverError):
    """An error whose message is safe to show to any visitor."""

    def __init__(self, http_status: HTTPStatus, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.http_status = http_status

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
        remedy = "Please tell the site's operators; its log has the cause."
        return PageError(HTTPStatus.SERVICE_UNAVAILABLE, "a file of the setting usage.tables cannot be read", remedy)
    if isinstance(error, UnknownNameError):
        return PageError(HTTPStatus.NOT_FOUND, error.problem, error.remedy)
    if isinstance(error, UsageError):
        problem, remedy = (_OPTION.sub(r"“\1”", text) for text in (error.problem, error.remedy))
        return PageError(HTTPStatus.BAD_REQUEST, problem, remedy)
    if isinstance(error, IncompleteError):
        warn_throttled("cannot answer a visitor", fault="incomplete", cause=str(error))
    if isinstance(error, IncompleteError | DeadlineError):
        return PageError(HTTPStatus.SERVICE_UNAVAILABLE, error.problem, error.remedy)
    if isinstance(error, ArchiverError):
        who = "a schedd or collector" if isinstance(error, SourceError) else "the search server"
        warn_throttled("cannot answer a visitor", fault=who, cause=str(error))
        remedy = "Try again in a minute. If it lasts, tell the site's operators; its log has the cause."
        return PageError(HTTPStatus.SERVICE_UNAVAILABLE, f"{who} is not answering", remedy)
    log.exception("unexpected failure in a page", path=path)
    remedy = "Please tell the site's operators; its log has the cause."
    return PageError(HTTPStatus.INTERNAL_SERVER_ERROR, "this page failed", remedy)


def busy() -> PageError:
    return PageError(HTTPStatus.SERVICE_UNAVAILABLE, "the site is busy", "Try again in a few seconds.")


def too_many_rows() -> UsageError:
    return UsageError(
        f"the table has more than the {MAX_ROWS:,} rows that a download may have",
        "Choose a shorter time range or a narrower filter, or use `condor-archiver query`.",
    )
