"""Changes a document that several archivers share, without losing a change that another makes at the same time."""

from collections.abc import Callable
from typing import Any

from archiver.errors import StoreError
from archiver.store.client import Client
from archiver.store.transport import Response

Body = dict[str, Any]

_MAX_CONFLICTS = 50


class RefusedError(StoreError):
    """The server does not let this user read or write the document."""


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
