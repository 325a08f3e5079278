"""Changes a document that several archivers share, without losing a change that another makes at the same time."""

from collections.abc import Callable
from typing import Any

from archiver.errors import StoreError
from archiver.store.connection import Connection, Response, reason_of

Body = dict[str, Any]

_MAX_CONFLICTS = 50
_ACCEPTED = (400, 403, 404, 409, 413)  # waiting would not help


class RefusedError(StoreError):
    """The server does not let this user read or write the document."""


def change_document(connection: Connection, index: str, document_id: str, change: Callable[[Body], Body]) -> None:
    """Replace the document by `change` of it, which is given {} if there is none, and is called again on a conflict."""
    exists = False
    for _ in range(_MAX_CONFLICTS):
        # An empty update returns the current document, and needs only the `index` privilege that every archiver has.
        found = connection.request(
            "POST", f"/{index}/_update/{document_id}?_source=true", {"doc": {}}, accept=_ACCEPTED
        )
        if found.status == 200:
            body = found.body["get"]["_source"]
            condition = f"if_seq_no={found.body['_seq_no']}&if_primary_term={found.body['_primary_term']}"
        elif found.status in (404, 409) or not exists:  # Elasticsearch answers 403 while there is no index
            body, condition = {}, "op_type=create"
        else:
            raise _refused(index, found)
        stored = connection.request("PUT", f"/{index}/_doc/{document_id}?{condition}", change(body), accept=_ACCEPTED)
        if stored.status in (200, 201):
            return
        if stored.status != 409:
            raise _refused(index, stored)
        exists = True
    raise RefusedError(f"other archivers keep changing {index}", "Raise snapshots.interval.")


def _refused(index: str, answer: Response) -> RefusedError:
    reason = reason_of(answer.body.get("error") if isinstance(answer.body, dict) else answer.body)
    return RefusedError(f"{index} answered {answer.status}: {reason}", "Check that the index takes writes.")
