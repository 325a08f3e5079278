"""The file transfers of one job."""

from dataclasses import dataclass

from archiver.records.transfers.owning_job import may_be_of
from archiver.store.archive import Archive
from archiver.store.query import TIME, Json, all_of, term
from archiver.store.searches import documents


@dataclass
class FileTransfer:
    time: str | None
    attempt: int | None
    direction: str | None
    protocol: str | None
    url: str | None
    endpoint: str | None
    site: str | None
    bytes: int | None
    seconds: float | None
    bytes_per_second: float | None
    tries: int | None
    success: bool | None
    error_class: str | None
    error: str | None


_FIELDS = (
    *(TIME, "Attempt", "Direction", "Protocol", "TransferUrl", "Endpoint", "Site", "Bytes", "Seconds"),
    *("BytesPerSecond", "Tries", "TransferSuccess", "ErrorClass", "TransferError"),
)


def transfers_of(archive: Archive, job: Json) -> list[FileTransfer]:
    """List them in the order of their records. One that is not linked to a job yet counts if it fits this one."""
    if "ClusterId" not in job or "ProcId" not in job:
        return []
    numbers = all_of(term("ClusterId", job["ClusterId"]), term("ProcId", job["ProcId"]))
    found = [each for each in documents(archive, "transfers", numbers) if may_be_of(each, job)]
    return [FileTransfer(*map(each.get, _FIELDS)) for each in sorted(found, key=_order)]


def _order(transfer: Json) -> tuple[int, bool, str, int]:
    record, _, position = transfer["TransferId"].rpartition("#")
    return transfer["EpochWriteDate"], transfer.get("Direction") == "output", record, int(position)
