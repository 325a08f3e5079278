"""The document of one file's transfer."""

from typing import Annotated, Any

from archiver.records.fields import (
    Count,
    Date,
    Fields,
    Flag,
    Keyword,
    Keywords,
    Measure,
    Opaque,
    Quantity,
    Record,
    added,
    described,
)
from archiver.records.jobs.model import ARCHIVED

TRANSFERS = "transfers"
# The fields that may hold a path, and so a person's name.
FREE_TEXT = {"TransferUrl", "TransferFileName", "TransferError", "DeveloperData", "TransferErrorData", "invalid"}


class FileAttributes(Fields):
    """The record's attributes, under HTCondor's names. The privacy rules apply to these fields."""

    ClusterId: Count = described("The job's cluster.")
    ProcId: Count = described("The job's number in its cluster. For common files, the job that prompted the transfer.")
    NumShadowStarts: Count = described("Which run made the transfer, from 1. Common files may have the run before.")
    EpochWriteDate: Date = described("When the shadow wrote the record. It is `@timestamp`.")
    GlobalJobId: Keyword = described("The job's id, once the job is known.")
    Owner: Keyword = described("The job's owner.")
    User: Keyword = described("As on the job.")
    CRAB_UserHN: Keyword = described("As on the job.")
    AcctGroupUser: Keyword = described("As on the job.")
    TransferUrl: Keyword = described("The URL, without credentials, query string and fragment.")
    TransferFileName: Keyword = described("The file's name on the execute machine.")
    TransferProtocol: Keyword = described("The protocol, as the plugin names it.")
    TransferType: Keyword = described("`download` or `upload`.")
    TransferSuccess: Flag = described("Whether the file arrived.")
    TransferError: Keyword = described("The plugin's error message.")
    TransferFileBytes: Count = described("The bytes of the file that were moved.")
    TransferTotalBytes: Count = described("The bytes that were moved, with headers and retries.")
    TransferStartTime: Date = described("The start, by the execute machine's clock.")
    TransferEndTime: Date = described("The end, by that clock.")
    ConnectionTimeSeconds: Quantity = described("How long the connection was open.")
    DeveloperData: Opaque = described("The plugin's own details, such as each try of Pelican.")
    TransferErrorData: Opaque = described("The plugin's description of each error, as a list under `errors`.")


class TransferJobFields(Fields):
    """Whose transfer it is and where it ran, as on the job."""

    ScheddName: Keyword = described("The job's schedd.")
    UserName: Keyword = described("As on the job.")
    UserId: Keyword = described("As on the job.")
    Task: Keyword = described("As on the job.")
    Workflow: Keyword = described("As on the job.")
    WorkflowRun: Keyword = described("As on the job.")
    Project: Keyword = described("As on the job.")
    Group: Keyword = described("As on the job.")
    Site: Keyword = described("Where this attempt ran.")
    Host: Keyword = described("The machine that this attempt ran on.")
    LinkedTo: Keyword = described(
        "`attempt` once the archive has told where this attempt ran; `job` while it has told only whose job it is."
    )


class TransferResult(Fields):
    """Derived from the plugin's result."""

    Attempt: Count = described("`NumShadowStarts`, as on attempts.")
    Direction: Keyword = described("`input`, `output`, `checkpoint`, or `common` for input that jobs share.")
    Protocol: Keyword = described("`TransferProtocol` in lower case, else the URL's scheme.")
    Endpoint: Keyword = described(
        "The cache or server of the last try, else the URL's host. `file://` has none, "
        "and nor has a transfer that failed before Pelican had a server to try."
    )
    FailedEndpoints: Keywords = described(
        "The endpoints of all tries that failed, even if a later one succeeded, "
        "unless the director or the origin was at fault."
    )
    CacheHit: Flag = described("Whether the cache of the last try had the file, where Pelican or an HTTP cache says.")
    Tries: Count = described("How often the plugin tried.")
    HttpStatus: Count = described("The status of the last HTTP answer.")
    Bytes: Count = described("`TransferFileBytes`, else `TransferTotalBytes`.")
    Seconds: Measure = described("The time of the last try, else of the connection, else from start to end.")
    RateBytes: Count = described("`Bytes`, for a success that took a measurable time.")
    RateSeconds: Measure = described("`Seconds` of those. The rate of many files is the ratio of the two sums.")
    BytesPerSecond: Measure = described("`RateBytes` / `RateSeconds`.")
    TransferFailed: Count = described("0 for a success, 1 for a failure.")
    ErrorClass: Keyword = described(
        "Why the last try failed: `not_found`, `authorization`, `resolution`, `contact`, `tls`, `timeout`, `too_slow`, "
        "`checksum`, `no_space`, `server`, `parameter` or `other`; "
        "or `director` or `origin`, if that part of a Pelican federation failed and no cache is at fault."
    )


class TransferNotes(Fields):
    """On reading the record."""

    TransferId: Keyword = described("The document's id. It ends in the file's position in its record.")
    FilesInRecord: Count = added(3, "How many files were read from its record, if more than 200.")
    invalid: Opaque = described("Attributes whose value has the wrong type or cannot be true.")
    flags: Keywords = described(
        "`invalid`; and `owner_unknown` if paths and messages were left out because they may name a hidden person."
    )
    archived: Annotated[dict[str, Any] | None, ARCHIVED] = described("As on a job.")


class Transfer(TransferNotes, FileAttributes, TransferJobFields, TransferResult, Record):
    """One file that a plugin moved, or failed to move, in one attempt of a job."""
