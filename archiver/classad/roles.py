"""Tells attempts from jobs in files whose banners do not say: a startd's history, and saved `-epochs -long`."""

from archiver.classad.model import Ad, AdKind, RawAd
from archiver.condor.codes import IN_QUEUE


def role_of(raw: RawAd, ad: Ad) -> AdKind:
    is_from_file = raw.line > 0
    if not is_from_file or raw.role not in (AdKind.UNKNOWN, AdKind.HISTORY):
        return raw.role
    values = ad.values
    # A user can add any attribute to a job, but no job leaves the queue without JobFinishedHookDone.
    left_queue = "jobfinishedhookdone" in values or "jobfinishedhookdone" in ad.expressions
    if "badputcausedbydraining" in values and not left_queue:  # a startd adds this attribute to every record
        return AdKind.ATTEMPT
    if raw.role is AdKind.UNKNOWN and "epochwritedate" in values:
        status = values.get("jobstatus")
        if not left_queue or (type(status) is int and status in IN_QUEUE):
            return AdKind.ATTEMPT if values.get("epochadtype", "EPOCH") == "EPOCH" else AdKind.OTHER
    return raw.role
