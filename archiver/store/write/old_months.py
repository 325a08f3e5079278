"""Bounds the indices that jobs with forged dates can create."""

import time
from functools import cached_property

from archiver.core.times import DAY
from archiver.records.document import DocumentKey, period_end
from archiver.records.kinds import HISTORY_KINDS
from archiver.store.client import Client
from archiver.store.indices import open_indices

_OLD_YEARS, _MAX_OLD_INDICES = 4, 24
REFUSAL = (
    f"it ended over {_OLD_YEARS} years ago, and there are {_MAX_OLD_INDICES} indices for such months already: "
    "if its dates are true, store it with `condor-archiver dead-letters retry`"
)


class OldMonths:
    """Limits how many indices are created for months long past, since users can forge a job's dates."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._before = time.time() - _OLD_YEARS * 366 * DAY

    @cached_property
    def _indices(self) -> set[str]:
        indices = (index for kind in HISTORY_KINDS for index in open_indices(self.client, kind))
        return {index for index in indices if 0 < (period_end(index.rpartition("-")[2]) or 0) < self._before + 31 * DAY}

    def allows(self, key: DocumentKey) -> bool:
        """Return whether the record's month is recent or has an index, or may still get one."""
        if not 0 < key.time < self._before:
            return True
        index = key.index_name(self.client.prefix)
        if len(self._indices) < _MAX_OLD_INDICES:
            self._indices.add(index)
        return index in self._indices
