"""Keeps the list of erased people on the server, where it outlives any archiver's state directory."""

from collections.abc import Sequence
from typing import Any

from archiver.errors import StoreError
from archiver.records.erasures import Erasure
from archiver.store.client import Client
from archiver.store.shared_document import change_document
from archiver.store.transport import RetryableError

_ID = "erasures"


def erasures_index(prefix: str) -> str:
    return f"{prefix}-erasures"


def read_erasures(client: Client, *, has_copy: bool = True) -> list[list[Any]]:
    """Return the list, which is empty if there is none. If its index cannot be read, the caller must have a copy."""
    index = erasures_index(client.prefix)

    def read() -> Any:
        status, answer = client.get_document(index, _ID)
        if status == 403:  # as for a user who may only write
            status, answer = client.get_by_update(index, _ID)
        if status != 200 and not has_copy:
            _raise_if_unreadable(index, answer)
        return answer.get("get", answer)["_source"]["entries"] if status == 200 else ()

    return [[salt, digest, int(until)] for salt, digest, until in client.with_retries(read)]


def _raise_if_unreadable(index: str, answer: Any) -> None:
    text = str(answer)
    problem = f"cannot read the list of erased people in {index}, and the state directory has no copy"
    consequence = "Archiving without it would bring their jobs back."
    if "no_shard_available" in text:
        raise RetryableError(f"{problem}: no shard is available", f"{consequence} Restore that index.")
    if "index_closed_exception" in text or ("cluster_block_exception" in text and index in text):
        raise StoreError(f"{problem}: it is closed or blocked", f"{consequence} Open that index, and lift any block.")


def add_erasures(client: Client, erasures: Sequence[Erasure]) -> None:
    # All is text, so that the list can be stored even where no template applies.
    def add(body: dict[str, Any]) -> dict[str, Any]:
        return {
            "entries": [*body.get("entries", ()), *([salt, digest, str(until)] for salt, digest, until in erasures)]
        }

    change_document(client, erasures_index(client.prefix), _ID, add)
