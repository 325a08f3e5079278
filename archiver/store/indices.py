"""Lists and refreshes the archive's indices, reads their mappings, and moves the aliases of the latest pass."""

import contextlib
from collections import deque
from collections.abc import Iterable
from typing import Any

from archiver.core.errors import StoreError
from archiver.core.logs import warn_throttled
from archiver.core.times import DAY, iso_time, start_of_month
from archiver.records.custom import TYPED_BUCKETS
from archiver.records.document import UNDATED, DocumentKey, period, period_end
from archiver.records.kinds import GAUGE_KINDS, HISTORY_KINDS, KINDS
from archiver.store.client import Client
from archiver.store.query import TIME, Json, term

MANAGED_BY = "condor-archiver"
LISTING_REMEDY = "Give the user a role from docs/security.md that reads, and let any proxy pass /_resolve/index."
ALIASED_KINDS = [kind for kind in GAUGE_KINDS if KINDS[kind].has_now_alias]


def index_pattern(prefix: str, kind: str) -> str:
    return f"{prefix}-{kind}-*"


def open_indices(client: Client, kind: str) -> list[str]:
    """List the open indices of a kind, oldest first, for writing. A user who may only write sees none.

    Unlike a question, writing goes on where the indices may not be listed. The indices that answer a search count then.
    """
    pattern = index_pattern(client.prefix, kind)
    names = _open_names(client, pattern)
    if names is None and (names := client.searchable_indices(pattern)):
        warn_throttled("there is no retention and no answer, since the indices cannot be listed", remedy=LISTING_REMEDY)
    return with_our_names(names or (), client.prefix, kind)


def _open_names(client: Client, pattern: str) -> list[str] | None:
    listed = client.list_indices(pattern)
    return None if listed is None else [index for index, is_closed in listed.items() if not is_closed]


def refresh(client: Client) -> None:
    """Make what was just stored searchable at once, if this user may."""
    pattern = f"{client.prefix}-*"
    with contextlib.suppress(StoreError):
        client.refresh(",-".join([pattern, *client.unreachable(_open_names(client, pattern) or ())]))


def force_refresh(client: Client, indices: Iterable[str]) -> None:
    """Make all that was stored searchable. Unlike `refresh`, this needs only the `read` privilege."""
    for index in indices:
        client.refresh_by_reading(index)


def with_our_names(names: Iterable[str], prefix: str, kind: str) -> list[str]:
    """Keep the names that the archiver gives to indices of a kind, oldest first."""
    stem, length = f"{prefix}-{kind}-", len("YYYY.MM" if kind in HISTORY_KINDS else "YYYY.MM.DD")
    suffixes = [name.removeprefix(stem) for name in names if name.startswith(stem)]
    periods = [suffix for suffix in suffixes if suffix == UNDATED or (len(suffix) == length and period_end(suffix))]
    return [stem + suffix for suffix in sorted(periods, key=lambda suffix: period_end(suffix) or 0)]


def most_indices(kind: str, keep_seconds: float, now: float, present: Iterable[str] = ()) -> int:
    """Return the most dated indices that a kind will have at once in the next ten years, `present` included."""
    ends = deque(sorted(end for index in present if (end := period_end(index.rpartition("-")[2]))))
    most = 0
    for midnight in range(int(now) // DAY * DAY, start_of_month(int(now), 10 * 12) + 1, DAY):
        if (end := period_end(period(kind, midnight))) and end not in ends:
            ends.append(end)
        most = max(most, len(ends))  # the new index comes before retention deletes the oldest
        while keep_seconds and ends and ends[0] <= midnight - keep_seconds:
            ends.popleft()
    return most


def check_read_access(client: Client) -> None:
    """Raise if this user may not see the indices' mappings, which the commands that change the archive need."""
    if client.mappings(f"{client.prefix}-jobs-{UNDATED}").status == 403:
        raise StoreError("this user may not see our indices", "Use the archiving role of docs/security.md.")


def mappings_of(client: Client, index: str, *parts: str) -> dict[str, Any] | None:
    """Return an index's mappings or some parts of them, or None if the index is gone or this user may not see them."""
    status, mappings = client.mappings(index, *parts)
    return mappings if status == 200 else None


def custom_fields_of(client: Client, index: str) -> set[str]:
    """Return the names, such as `str.project`, of an index's custom fields, as far as this user may see them."""
    return _custom_fields_in(mappings_of(client, index, "properties.custom") or {})


def _custom_fields_in(mappings: dict[str, Any]) -> set[str]:
    buckets = mappings.get("properties", {}).get("custom", {}).get("properties", {})
    return {f"{bucket}.{name}" for bucket in TYPED_BUCKETS for name in buckets.get(bucket, {}).get("properties", ())}


def add_custom_fields(client: Client, index: str, names: set[str]) -> bool:
    """Map custom fields in one update, as the index's dynamic templates would. Return whether the index was found.

    A refusal does no harm: the server then maps each field when it first meets it.
    """
    if (mappings := mappings_of(client, index, "dynamic_templates", "properties.custom")) is None:
        return False
    rules = [rule for template in mappings.get("dynamic_templates", ()) for rule in template.values()]
    by_path = {rule["path_match"]: rule["mapping"] for rule in rules if rule.keys() == {"path_match", "mapping"}}
    buckets: dict[str, Any] = {}
    for field in names - _custom_fields_in(mappings):
        bucket, _, name = field.partition(".")
        if mapping := by_path.get(f"custom.{bucket}.*"):
            buckets.setdefault(bucket, {"properties": {}})["properties"][name] = mapping
    # If the site has added dynamic templates, one of them might match first, so the server must map the fields.
    if buckets and len(rules) == len(TYPED_BUCKETS):
        client.put_mappings(index, {"properties": {"custom": {"properties": buckets}}})
    return True


def is_managed(described: dict[str, Any]) -> bool:
    """Return whether a template, or an index's mappings, carry the archiver's mark."""
    return bool(described.get("_meta", {}).get("managed_by") == MANAGED_BY)


def is_managed_index(client: Client, index: str) -> bool | None:
    mappings = mappings_of(client, index, "_meta")
    return None if mappings is None else is_managed(mappings)


def now_alias(prefix: str, kind: str) -> str:
    return f"{prefix}-now-{kind}"


def managed_names(prefix: str) -> list[str]:
    """Return the names on which moving the aliases needs the `manage` privilege."""
    return [now_alias(prefix, "*"), *(index_pattern(prefix, kind) for kind in ALIASED_KINDS)]


def move_now_aliases(client: Client, at: int, kinds: Iterable[str] = ALIASED_KINDS) -> str | None:
    """Point the kinds' aliases at the stored pass of that time, in one step. Return a warning if that is refused."""
    prefix = client.prefix
    indices = {now_alias(prefix, kind): DocumentKey(kind, "", at).index_name(prefix) for kind in kinds}
    actions: list[Json] = [
        {"remove": {"index": index, "alias": alias}}
        for index, held in client.aliases(now_alias(prefix, "*")).items()
        for alias in held
        if indices.get(alias, index) != index and not index.endswith(UNDATED)  # the empty index keeps the fields known
    ]
    only_this_pass = term(TIME, iso_time(at))
    actions += [{"add": {"index": index, "alias": alias, "filter": only_this_pass}} for alias, index in indices.items()]
    # The refresh comes first, so that the aliases never show a pass of which only a part can be searched.
    response = client.with_retries(lambda: client.refresh(",".join(indices.values())))
    if response.status == 200 and (response := client.update_aliases(actions)).status == 200:
        return None
    cause = response.reason
    if response.status == 403 and "cluster_block_exception" not in cause:
        cause = f"grant this user `manage` on {', '.join(managed_names(prefix))}, as in docs/security.md"
    return f"the snapshot is stored, but Kibana's panels of the present state will not show it: {cause}"


def create_empty_indices(client: Client) -> None:
    """Give every kind and alias an index. Kibana learns the fields from an index, and fails without one."""
    for kind in KINDS:
        index = f"{client.prefix}-{kind}-{UNDATED}"
        client.create_index(index)
        if kind in ALIASED_KINDS:
            client.put_alias(index, now_alias(client.prefix, kind))
