"""Reads another program's indices, such as those of `condor_adstash`, whole or not at all."""

from archiver.core.errors import UsageError
from archiver.store.client import Client, Scroll
from archiver.store.coverage import closed_error, unreachable_error


def scroll_foreign_index(client: Client, pattern: str) -> Scroll:
    """Start to read every document of the indices that match."""
    if not (indices := client.list_indices(pattern)):
        raise UsageError(
            f"the index {pattern} does not exist, or this user may not see it",
            "Give the index that condor_adstash writes to, and let the user read it.",
        )
    if closed := [index for index, is_closed in indices.items() if is_closed]:
        raise closed_error(closed, "Or name only the open indices.")
    if lost := client.with_retries(lambda: client.unreachable(list(indices))):
        raise unreachable_error(lost)
    return client.with_retries(lambda: client.open_scroll(pattern, {}, 1000))
