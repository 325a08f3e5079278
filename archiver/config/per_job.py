"""The settings of `[per_job]`."""

from typing import Literal, Self

from pydantic import model_validator

from archiver.config.values import AbsolutePath, Section


class PerJob(Section):
    """Per-job history directories."""

    after: Literal["delete", "move", "leave"] = "delete"
    """What happens to a file once it is archived: `delete`, `move` or `leave`."""
    move_to: AbsolutePath | None = None
    """Where `move` puts it."""

    @model_validator(mode="after")
    def _check_destination(self) -> Self:
        if (self.after == "move") != (self.move_to is not None):
            raise ValueError('after = "move" and move_to go together')
        return self
