"""Keeps the list of erased people on the server, where it outlives any archiver's state directory."""

from collections.abc import Sequence
from typing import Any

from archiver.core.errors import StoreError
from archiver.records.erasures import Erasure
from archiver.store.client import Client
from archiver.store.shared_document import IndexFault, change_document, read_document
from archiver.store.transport import RetryableError

_ID = "erasures"


def erasures_index(prefix: str) -> str:
    """Name the index with the list of erased people, which also holds the recorded settings."""
    return f"{prefix}-erasures"


def read_erasures(client: Client, *, has_copy: bool = True) -> list[Erasure]:
    """Return the list, which is empty if there is none. If its index cannot be read, the caller must have a copy."""
    index = erasures_index(client.prefix)

    def read() -> Any:
        body, fault = read_document(client, index, _ID)
        if fault and not has_copy:
            raise (RetryableError if fault is IndexFault.NO_SHARD else StoreError)(
                f"cannot read the list of erased people in {index}, and the state directory has no copy: {fault.value}",
                "Archiving without it would bring their jobs back. Open that index, lift any block, or restore it.",
            )
        return body.get("entries", ())

    return [Erasure(salt, digest, int(until)) for salt, digest, until in client.with_retries(read)]


def add_erasures(client: Client, erasures: Sequence[Erasure]) -> None:
    # All is text, so that the list can be stored even where no template applies.
    def add(body: dict[str, Any]) -> dict[str, Any]:
        return {
            "entries": [*body.get("entries", ()), *([salt, digest, str(until)] for salt, digest, until in erasures)]
        }

    change_document(client, erasures_index(client.prefix), _ID, add)
