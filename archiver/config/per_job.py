"""The settings of `[per_job]`."""

from typing import Literal, Self

from pydantic import model_validator

from archiver.config.values import AbsolutePath, Section


class PerJob(Section):
    """Per-job history directories."""

    after: Literal["delete-later", "delete", "move", "leave"] = "delete-later"
    """What happens to an archived file. `delete-later` deletes it after a day, unless another program is seen to take
    files from the directory. `delete` and `move` act at once, and `leave` never removes a file."""
    move_to: AbsolutePath | None = None
    """Where `move` puts it."""

    @property
    def verb(self) -> str:
        return self.after.removesuffix("-later")

    @model_validator(mode="after")
    def _check_destination(self) -> Self:
        if (self.after == "move") != (self.move_to is not None):
            raise ValueError('after = "move" and move_to go together')
        return self
