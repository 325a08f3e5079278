"""Reads and changes a document that several archivers share, without losing a change that another makes meanwhile."""

from collections.abc import Callable
from enum import Enum
from typing import Any

from archiver.core.errors import StoreError
from archiver.store.client import Client
from archiver.store.transport import Response

Body = dict[str, Any]

_MAX_CONFLICTS = 50


class RefusedError(StoreError):
    """The server does not let this user read or write the document."""


class IndexFault(Enum):
    NO_SHARD = "no shard is available"
    CLOSED = "it is closed or blocked"


def read_document(client: Client, index: str, document_id: str) -> tuple[Body, IndexFault | None]:
    """Return the document, or {} if there is none, and any fault that keeps its index from being read. Not retried."""
    status, answer = client.get_document(index, document_id)
    if status == 403:  # as for a user who may only write
        status, answer = client.get_by_update(index, document_id)
    if status == 200:
        return answer.get("get", answer)["_source"], None
    text = str(answer)
    if "no_shard_available" in text:
        return {}, IndexFault.NO_SHARD
    is_closed = "index_closed_exception" in text or ("cluster_block_exception" in text and index in text)
    return {}, IndexFault.CLOSED if is_closed else None


def change_document(client: Client, index: str, document_id: str, change: Callable[[Body], Body]) -> None:
    """Replace the document by `change` of it, which is given {} if there is none, and is called again on a conflict."""
    exists = False
    for _ in range(_MAX_CONFLICTS):
        found = client.get_by_update(index, document_id)
        if found.status == 200:
            stored = client.put_document(index, document_id, change(found.body["get"]["_source"]), found.body)
        elif found.status in (404, 409) or not exists:  # Elasticsearch answers 403 while there is no index
            stored = client.put_document(index, document_id, change({}), None)
        else:
            raise _refused(index, found)
        if stored.status in (200, 201):
            return
        if stored.status != 409:
            raise _refused(index, stored)
        exists = True
    raise RefusedError(f"other archivers keep changing {index}", "Raise snapshots.interval.")


def _refused(index: str, answer: Response) -> RefusedError:
    return RefusedError(f"{index} answered {answer.status}: {answer.reason}", "Check that the index takes writes.")
