"""Keeps the list of erased people on the server, where it outlives any archiver's state directory."""

from collections.abc import Sequence
from typing import Any

from archiver.errors import StoreError
from archiver.records.erasures import Erasure
from archiver.store.connection import Connection, RetryableError
from archiver.store.shared_document import change_document

_ID = "erasures"


def erasures_index(prefix: str) -> str:
    return f"{prefix}-erasures"


def read_erasures(connection: Connection, *, has_copy: bool = True) -> list[list[Any]]:
    """Return the list, which is empty if there is none. If its index cannot be read, the caller must have a copy."""
    index = erasures_index(connection.prefix)

    def read() -> Any:
        status, answer = connection.send("GET", f"/{index}/_doc/{_ID}", accept=(400, 403, 404, 503))
        if status == 503 and "no_shard_available" not in str(answer):
            raise RetryableError(
                f"{connection.config.display_url} answered 503", "Check the server's health and its log."
            )
        if status == 403:  # an empty update returns the document to a user who may only write
            path = f"/{index}/_update/{_ID}?_source=true"
            status, answer = connection.send("POST", path, {"doc": {}}, accept=(400, 403, 404))
        if status != 200 and not has_copy:
            _raise_if_unreadable(index, answer)
        return answer.get("get", answer)["_source"]["entries"] if status == 200 else ()

    return [[salt, digest, int(until)] for salt, digest, until in connection.with_retries(read)]


def _raise_if_unreadable(index: str, answer: Any) -> None:
    text = str(answer)
    problem = f"cannot read the list of erased people in {index}, and the state directory has no copy"
    consequence = "Archiving without it would bring their jobs back."
    if "no_shard_available" in text:
        raise RetryableError(f"{problem}: no shard is available", f"{consequence} Restore that index.")
    if "index_closed_exception" in text or ("cluster_block_exception" in text and index in text):
        raise StoreError(f"{problem}: it is closed or blocked", f"{consequence} Open that index, and lift any block.")


def add_erasures(connection: Connection, erasures: Sequence[Erasure]) -> None:
    # All is text, so that the list can be stored even where no template applies.
    def add(body: dict[str, Any]) -> dict[str, Any]:
        return {
            "entries": [*body.get("entries", ()), *([salt, digest, str(until)] for salt, digest, until in erasures)]
        }

    change_document(connection, erasures_index(connection.prefix), _ID, add)
