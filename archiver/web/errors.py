"""Errors that become a page, each with its status."""

import re
from http import HTTPStatus

from archiver.core.errors import ArchiverError, IncompleteError, SourceError, UsageError
from archiver.core.logs import log, warn_throttled
from archiver.questions.report.rows import MAX_ROWS
from archiver.store.archive import DeadlineError


class PageError(ArchiverError):
    """An error whose message is safe to show to any visitor."""

    def __init__(self, http_status: HTTPStatus, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.http_status = http_status

    @classmethod
    def of(cls, error: ArchiverError) -> "PageError":
        """What to tell a visitor. The servers' addresses and error messages go to the log instead."""
        if isinstance(error, PageError):
            return error
        if isinstance(error, UsageError):
            return cls(HTTPStatus.BAD_REQUEST, without_dashes(error.problem), without_dashes(error.remedy))
        if isinstance(error, IncompleteError):
            warn_throttled("cannot answer a visitor", fault="incomplete", cause=str(error))
        if isinstance(error, IncompleteError | DeadlineError):
            return cls(HTTPStatus.SERVICE_UNAVAILABLE, error.problem, error.remedy)
        who = "a schedd or collector" if isinstance(error, SourceError) else "the search server"
        warn_throttled("cannot answer a visitor", fault=who, cause=str(error))
        remedy = "Try again in a minute. If it lasts, tell the site's operators; its log has the cause."
        return cls(HTTPStatus.SERVICE_UNAVAILABLE, f"{who} is not answering", remedy)

    @property
    def headline(self) -> str:
        return self.problem[:1].upper() + self.problem[1:]


def told_of(error: Exception, path: str) -> PageError:
    """What to tell a visitor of any failure. Call it while handling that, so that a fault of ours is logged."""
    if isinstance(error, ArchiverError):
        return PageError.of(error)
    log.exception("unexpected failure in a page", path=path)
    remedy = "Please tell the site's operators; its log has the cause."
    return PageError(HTTPStatus.INTERNAL_SERVER_ERROR, "this page failed", remedy)


def without_dashes(text: str) -> str:
    """Turn a command's options into the parameters of the same names."""
    return re.sub(r"(?<!\S)--([a-z]+)", r"“\1”", text)


def busy() -> PageError:
    return PageError(HTTPStatus.SERVICE_UNAVAILABLE, "the site is busy", "Try again in a few seconds.")


def too_many_rows() -> UsageError:
    return UsageError(
        f"the table has more than the {MAX_ROWS:,} rows that a download may have",
        "Choose a shorter time range or a narrower filter, or use `condor-archiver query`.",
    )
