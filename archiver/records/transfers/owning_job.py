"""Finds a transfer's job among the jobs with its numbers. Schedds number alike, and may start again from 1."""

import re
from collections.abc import Sequence
from typing import Any

from archiver.classad.secrets import map_text
from archiver.records.fields import Values
from archiver.records.privacy import PrivacyRules, is_pseudonym
from archiver.records.transfers.documents import WORD
from archiver.records.transfers.model import FREE_TEXT

CLOCK_SLACK = 600  # a shadow may write a record some time after its job was removed
_PEOPLE = ("UserName", "Owner", "User", "CRAB_UserHN", "AcctGroupUser")
_OF_THE_JOB = ("GlobalJobId", "ScheddName", "UserId", *_PEOPLE, "Task", "Workflow", "WorkflowRun", "Project", "Group")
_OF_THE_RUN = ("Site", "Host")
_TO_MATCH = ("ClusterId", "ProcId", "NumShadowStarts", "Attempt", "QDate", "JobCurrentStartDate", "RecordTime")
JOB_FIELDS = [*_OF_THE_JOB, *_OF_THE_RUN, *_TO_MATCH]


def with_job(transfer: dict[str, Any], records: Sequence[Values], privacy: PrivacyRules) -> dict[str, Any]:
    """Return the transfer with its job's fields, or unchanged unless exactly one job in `records` fits."""
    possible = [record for record in records if may_be_of(transfer, record)]
    same_run = [record for record in possible if _is_same_run(transfer, record)]
    best = same_run or possible
    if len({record.get("GlobalJobId") for record in best}) != 1:
        return transfer
    record = max(best, key=lambda candidate: ("Attempt" in candidate, candidate.get("RecordTime", 0)))
    names = (*_OF_THE_JOB, *_OF_THE_RUN) if same_run else _OF_THE_JOB
    linked = {name: value for name, value in transfer.items() if name not in names}
    linked |= {name: record[name] for name in names if name in record}
    linked["LinkedTo"] = "attempt" if same_run else transfer.get("LinkedTo", "job")
    # A record names at most the owner, so a path may still hold the job's other names.
    hidden = {name for field in _PEOPLE if is_pseudonym(name := record.get(field, ""))}
    if hidden and privacy.pseudonymises:

        def hide(word: re.Match[str]) -> str:
            return pseudonym if (pseudonym := privacy.pseudonym(word[0])) in hidden else word[0]

        linked |= {name: map_text(linked[name], lambda text: WORD.sub(hide, text)) for name in FREE_TEXT & {*linked}}
    return linked


def _precedes_its_run(transfer: Values) -> bool:
    """Return whether the files may have had a shadow of their own, which has the number of the job's previous run."""
    return transfer.get("Direction") == "common" and "Host" in transfer


def _is_same_run(transfer: Values, record: Values) -> bool:
    if _precedes_its_run(transfer):
        return bool(record.get("Host") == transfer["Host"])
    return "NumShadowStarts" in transfer and record.get("NumShadowStarts") == transfer["NumShadowStarts"]


def may_be_of(transfer: Values, record: Values) -> bool:
    """Return whether a transfer fits a job or an attempt that has its numbers."""
    if "GlobalJobId" in transfer:
        return bool(record.get("GlobalJobId") == transfer["GlobalJobId"])
    names = ("ScheddName", "Owner", "User")
    if any(transfer.get(name, value) != value for name in names if (value := record.get(name))):
        return False
    is_of_a_run = not _precedes_its_run(transfer)
    if is_of_a_run and record.get("NumShadowStarts", 0) < transfer.get("NumShadowStarts", 0):
        return False
    start = record.get("JobCurrentStartDate" if is_of_a_run and _is_same_run(transfer, record) else "QDate", 0)
    return bool(start - CLOCK_SLACK <= transfer["EpochWriteDate"] <= record.get("RecordTime", 0) + CLOCK_SLACK)
