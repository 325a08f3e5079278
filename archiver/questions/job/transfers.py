"""The file transfers of one job."""

from dataclasses import dataclass

from archiver.records.transfers.model import Transfer
from archiver.records.transfers.owning_job import may_be_of
from archiver.store.archive import Archive
from archiver.store.query import Json, all_of, term
from archiver.store.searches import documents, read_as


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


def transfers_of(archive: Archive, job: Json) -> list[FileTransfer]:
    """List them in the order of their records. One that is not linked to a job yet counts if it fits this one."""
    if "ClusterId" not in job or "ProcId" not in job:
        return []
    numbers = all_of(term("ClusterId", job["ClusterId"]), term("ProcId", job["ProcId"]))
    transfers = (
        read_as(Transfer, stored) for stored in documents(archive, "transfers", numbers) if may_be_of(stored, job)
    )
    return [
        FileTransfer(
            *(file.timestamp, file.Attempt, file.Direction, file.Protocol, file.TransferUrl, file.Endpoint, file.Site),
            *(file.Bytes, file.Seconds, file.BytesPerSecond, file.Tries),
            *(file.TransferSuccess, file.ErrorClass, file.TransferError),
        )
        for file in sorted(transfers, key=_order)
    ]


def _order(transfer: Transfer) -> tuple[int, bool, str, int]:
    record, _, position = (transfer.TransferId or "").rpartition("#")
    return transfer.EpochWriteDate or 0, transfer.Direction == "output", record, int(position)
