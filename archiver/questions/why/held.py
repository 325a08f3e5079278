"""The reasons of held jobs: one for each cause, with its jobs and its fix."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from archiver.questions.formatting import counted, joined
from archiver.questions.holds import Hold, fix_for
from archiver.questions.meanings import reason_meaning
from archiver.questions.why.reasons import HeldJob, HeldJobs, Reason
from archiver.records.snapshots.holds import LIMIT_CLASSES
from archiver.records.snapshots.model import OTHER, Queue

_MAX_CAUSES = 10
_MAX_LISTED = 10  # jobs of one cause
_MAX_FIXES = 3  # sets of commands for one cause
_MAX_IDS = 100  # in one command


def held_reasons(rows: Iterable[Queue]) -> Iterator[Reason]:
    """Yield a reason for each cause, from rows of the level `hold`. The smallest causes are added up."""
    causes = _grouped(rows, lambda row: (row.HoldReasonCode, row.HoldReasonSubCode, row.ReasonClass, row.HoldCause))
    shown = len(causes) if len(causes) <= _MAX_CAUSES else _MAX_CAUSES - 1
    yield from map(_reason, causes[:shown])
    if rest := [row for cause in causes[shown:] for row in cause]:
        text = f"{_who(rest)} held for {len(causes) - shown:,} rarer causes. Ask about one task to see their fixes."
        figures = dict.fromkeys(("code", "class", "meaning", "example")) | {"dagmans": _dagmans(rest)}
        yield Reason("held", _count(rest), text, figures, held=HeldJobs(_listed(rest), None, [], 0))


def _grouped(rows: Iterable[Queue], key: Callable[[Queue], Hashable]) -> list[list[Queue]]:
    """Return the rows by key, with the most jobs first."""
    groups: defaultdict[Hashable, list[Queue]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (-_count([row]), row.HoldReason or "")):
        groups[key(row)].append(row)
    return sorted(groups.values(), key=lambda group: -_count(group))


def _dagmans(rows: list[Queue]) -> int:
    return sum(row.DagmansHeld or 0 for row in rows)


def _count(rows: list[Queue]) -> int:
    return sum(row.Held or 0 for row in rows) + _dagmans(rows)


def _who(rows: list[Queue]) -> str:
    counts = {"job": _count(rows) - _dagmans(rows), "DAGMan job": _dagmans(rows)}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)


def _reason(rows: list[Queue]) -> Reason:
    code, kind, example = rows[0].HoldReasonCode, rows[0].ReasonClass, rows[0].HoldReason
    meaning, listed = reason_meaning(code, rows[0].HoldReasonSubCode), _listed(rows)
    because = meaning and f"{', each' if _count(rows) > 1 else ''} because {meaning}"
    text = joined([f"{_who(rows)} held", because, code and f" (hold code {code})", "."], "")
    if example and not listed:
        text += f' For example: "{example.rstrip(".")}".'
    holds = [_hold(same) for same in _grouped(rows, _edited_together)]
    named = [hold for hold in holds if hold.ids][:_MAX_FIXES]
    advice = fix_for(holds[0] if len(holds) == 1 else holds[0]._replace(limit=None)).text
    commands = [line.text for hold in named for line in fix_for(hold).commands]
    held = HeldJobs(listed, advice, commands, sum(len(hold.ids) for hold in named) if commands else 0)
    figures = {"code": code, "class": kind, "meaning": meaning, "example": example, "dagmans": _dagmans(rows)}
    return Reason("held", _count(rows), text, figures, held=held)


def _edited_together(row: Queue) -> Hashable:
    """Return a key for the jobs of one command. Users may edit only their own, and tasks need requests of their own."""
    return row.ScheddName, row.UserId, (row.Task, row.SubTask) if row.ReasonClass in LIMIT_CLASSES else None


def _hold(rows: list[Queue]) -> Hold:
    ids = [*(job for row in rows for job in row.JobIds or ()), *(job for row in rows for job in row.MoreJobIds or ())]
    first, limit = rows[0], max(row.HoldLimit or 0 for row in rows)
    return Hold(first.HoldReasonCode, first.ReasonClass, first.ScheddName, sorted(ids, key=_order)[:_MAX_IDS], limit)


def _listed(rows: list[Queue]) -> list[HeldJob]:
    jobs = sorted(((job, row) for row in rows for job in row.JobIds or ()), key=lambda pair: _order(pair[0]))
    return [
        HeldJob(f"{row.ScheddName}#{job}", None if row.Task == OTHER else row.Task, row.HoldReason)
        for job, row in jobs[:_MAX_LISTED]
    ]


def _order(job_id: str) -> list[str]:
    return [number.zfill(10) for number in job_id.split(".")]
