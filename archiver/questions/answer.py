"""What every answer has."""

from dataclasses import dataclass

Cell = str | float | None  # of a table; None is unknown


@dataclass(kw_only=True)
class Answer:
    """Base class of every answer."""

    older_documents: int = 0  # the jobs and attempts behind it that need `reprocess`
