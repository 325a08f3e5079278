"""Learns how large a bulk request the server takes."""

import time
from multiprocessing import RawValue

MAX_BYTES = 8 * 2**20
_DOUBLING_SECONDS = 300


class RequestSize:
    """The limit drops when a request is too large or too slow, and then doubles every five minutes.

    It is kept in shared memory, so that a forked worker knows what an earlier one found out.
    """

    def __init__(self) -> None:
        self._bytes, self._since = RawValue("d", MAX_BYTES), RawValue("d", time.monotonic())

    @property
    def limit(self) -> float:
        doublings = min((time.monotonic() - self._since.value) // _DOUBLING_SECONDS, 30)
        return float(min(self._bytes.value * 2**doublings, MAX_BYTES))

    def lower(self, size: float) -> None:
        self._bytes.value, self._since.value = min(size, self.limit), time.monotonic()
