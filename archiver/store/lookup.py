"""Finding records by id, in whichever month they are."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import orjson

from archiver.errors import StoreError
from archiver.logs import warn_sparingly
from archiver.records.document import MONTHLY_KINDS, Place, period, period_end, submit_time, time_of_version
from archiver.store.connection import Connection, ServerTroubleError, reason_of
from archiver.store.indices import own_indices
from archiver.store.searches import whole_answer

PAGE = 2000
Copies = dict[str, dict[str, int]]  # by id and index, the version


class CannotReadError(StoreError):
    """This user may write to the archive, but not read it."""


def _get(connection: Connection, wanted: dict[str, list[str]], copies: Copies) -> None:
    """Unlike a search, this sees what was stored a moment ago."""

    def get(index: str, ids: list[str]) -> None:
        path = f"/{index}/_mget?_source=false&filter_path=docs._id,docs._version,docs.error,error"
        status, answer = connection.send("POST", path, {"ids": ids}, accept=(403,))
        for found in answer.get("docs", [{"error": answer.get("error")}]):
            error: Any = found.get("error")
            if status == 403 or "security_exception" in str(error):
                raise CannotReadError("this user may not read the archive", "Use a role from docs/security.md.")
            if error and error.get("type") != "index_not_found_exception":
                raise ServerTroubleError(f"cannot read {index}: {reason_of(error)}", "Check the index's health.")
            if "_version" in found:
                copies[found["_id"]][index] = found["_version"]

    for index, ids in wanted.items():
        connection.persist(lambda index=index, ids=ids: get(index, ids))  # type: ignore[misc]


def _search(connection: Connection, indices: list[str], ids: list[str], copies: Copies) -> None:
    query = {"bool": {"filter": [{"ids": {"values": ids}}, {"terms": {"_index": indices}}]}}
    body = {"query": query, "size": min(3 * len(ids), 10_000), "_source": False, "version": True}
    pattern = indices[0].rpartition("-")[0] + "-*"
    answer = connection.persist(lambda: whole_answer(connection.send("POST", f"/{pattern}/_search", body).body))
    for hit in answer["hits"]["hits"]:
        copies[hit["_id"]][hit["_index"]] = hit["_version"]


def _copies_elsewhere(connection: Connection, places: Sequence[Place], indices: list[str]) -> Copies:
    """Two records of one job can end in different months, though never before its submission."""
    copies: Copies = defaultdict(dict)
    kind = places[0].kind
    months: dict[tuple[str, str], list[str]] = defaultdict(list)
    for place in places:
        months[period(kind, min(submit_time(place.id), place.time)), period(kind, place.time)].append(place.id)
    for (first, own), ids in months.items():
        earliest, own_end = period_end(first) or 0, period_end(own) or 0
        ends = {index: period_end(index.rpartition("-")[2]) or 0 for index in indices if not index.endswith(own)}
        others = [index for index, end in ends.items() if end >= earliest]
        # Old history has many later months, so one search does for all but the next.
        near = [index for index in others if ends[index] <= own_end + 31 * 86400]
        _get(connection, dict.fromkeys(near, ids), copies)
        if far := [index for index in others if index not in near]:
            _search(connection, far, ids, copies)
    return copies


def missing(connection: Connection, places: Sequence[Place]) -> list[Place]:
    """Those, all of one kind, for which the archive has no record that ends as late."""
    absent = []
    for start in range(0, len(places), PAGE):
        page = places[start : start + PAGE]
        if page := _not_among(page, _own_copies(connection, page)):
            absent += _not_among(page, _copies_elsewhere(connection, page, own_indices(connection, page[0].kind)))
    return absent


def stored_versions(connection: Connection, places: Sequence[Place]) -> list[int]:
    """For each of at most a page of places, the version in its own index, or -1."""
    copies = _own_copies(connection, places)
    return [copies[place.id].get(place.index_name(connection.prefix), -1) for place in places]


def _own_copies(connection: Connection, places: Sequence[Place]) -> Copies:
    copies: Copies = defaultdict(dict)
    wanted = defaultdict(list)
    for place in places:
        wanted[place.index_name(connection.prefix)].append(place.id)
    _get(connection, wanted, copies)
    return copies


def _not_among(places: Sequence[Place], copies: Copies) -> list[Place]:
    return [place for place in places if time_of_version(max(copies[place.id].values(), default=-1)) < place.time]


def remove_doubles(connection: Connection, stored: Sequence[tuple[Place, int]]) -> set[Place]:
    """Where a record, given with its version, is also in another month, delete the earlier. Return ours that lost."""
    lost = set()
    deletions = []
    for kind in MONTHLY_KINDS:
        ours = [(place, version) for place, version in stored if place.kind == kind]
        if not ours or len(indices := own_indices(connection, kind)) < 2:
            continue
        try:
            copies = _copies_elsewhere(connection, [place for place, _ in ours], indices)
        except CannotReadError:
            continue
        for place, version in ours:
            if others := copies.get(place.id):
                own = place.index_name(connection.prefix)
                versions = {own: version, **others}
                winner = max(versions, key=versions.__getitem__)
                deletions += [(index, place.id, versions[index]) for index in versions if index != winner]
                if winner != own:
                    lost.add(place)
    if deletions:
        connection.persist(lambda: _delete(connection, deletions))
    return lost


def _delete(connection: Connection, deletions: list[tuple[str, str, int]]) -> None:
    targets = [
        {"delete": {"_index": index, "_id": key, "version": version | 0xFFFF, "version_type": "external_gte"}}
        for index, key, version in deletions
    ]
    answer = connection.send("POST", "/_bulk", b"\n".join(map(orjson.dumps, targets)) + b"\n").body
    for item in answer["items"]:
        status, error = item["delete"]["status"], item["delete"].get("error")
        if status == 429 or status >= 500:
            raise ServerTroubleError(f"cannot delete an outdated record: {reason_of(error)}", "Check the server.")
        if error and status != 409:
            warn_sparingly(
                "a job stays in two months' indices",
                job=item["delete"]["_id"],
                cause=reason_of(error),
                remedy="Give the user `delete` on the job indices, and backfill the job again.",
            )
