"""Compares a job with slots, clause by clause, as `condor_q -better-analyze` does.

HTCondor's own evaluator has no bound on its work, so only a worker that has called `limit_work` may compare.
"""

import re
import resource
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import classad2

from archiver.classad.values import BRACKET_DEPTH
from archiver.condor.bindings import bindings
from archiver.records.live import Clause, Match

_RESOURCES = ("Cpus", "Memory", "Disk", "GPUs")
SLOT_ATTRIBUTES = (
    *("Start", "State", "PartitionableSlot", "Offline"),
    *(f"{whole}{name}" for name in _RESOURCES for whole in ("", "TotalSlot")),
)
CPU_SECONDS = 3
_MEMORY_BYTES = 512 * 2**20
_MAX_CLAUSES = 50
_MAX_DEPTH = 8  # of the brackets and names that are opened to find clauses
_IS_FREE = 'MY.State == "Unclaimed" && MY.Offline =!= true && MY.Cpus > 0 && MY.Start'
STRING = re.compile(r'"(?>[^"\\]++|\\.)*+"?', re.DOTALL)
_TOKEN = re.compile(rf"{STRING.pattern}|'(?>[^'\\]|\\.)*+'?|=\?=|&&|\|\||[?()\[\]{{}}]", re.DOTALL)
_OPERATORS = {" is ": " =?= ", " isnt ": " =!= "}
_parse = lru_cache(maxsize=1000)(classad2.ExprTree)


def limit_work() -> None:
    """Have the kernel end this process if it takes much time or memory from now on."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = {resource.RLIMIT_CPU: CPU_SECONDS, resource.RLIMIT_AS: in_use + _MEMORY_BYTES, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, limit))


def clauses_of(text: str, depth: int = 0) -> list[str]:
    """Split an expression into the parts that must all be true."""
    text, level, cuts, first_close = text.strip(), 0, [], None
    for token in _TOKEN.finditer(text):
        level += BRACKET_DEPTH.get(token[0], 0)
        if level == 0 and token[0] in ("||", "?"):  # these bind less tightly than &&
            return [text]
        if level == 0 and token[0] == "&&":
            cuts.append(token.span())
        if level == 0 and token[0] == ")":
            first_close = first_close or token.end()
    if cuts:
        starts, ends = [0, *(end for _, end in cuts)], [*(start for start, _ in cuts), len(text)]
        parts = [text[start:end] for start, end in zip(starts, ends, strict=True)]
    elif text.startswith("(") and first_close == len(text):
        parts = [text[1:-1]]
    else:
        return [text]
    clauses = [clause for part in parts for clause in clauses_of(part, depth + 1)] if depth < _MAX_DEPTH else [text]
    return clauses if len(clauses) <= _MAX_CLAUSES else [text]


def compare(job_text: str, slot_texts: Sequence[str], *, is_sample: bool) -> tuple[Match, int | None]:
    """Return the comparison, and the obstacle's position if it is among the clauses of `Requirements`."""
    bindings()  # after this import, a name that the job lacks is looked up in the slot, as the daemons do
    job = classad2.ClassAd(job_text)
    texts = clauses_of(_text_of(job, "Requirements"))
    slots = [(_emptied(text), text) for text in slot_texts]
    clauses: list[Clause] = []
    left, position = set(range(len(slots))), None
    for text in texts:
        meeting = {number for number, (slot, _) in enumerate(slots) if _holds(text, job, slot)}
        if left and not left & meeting:
            position = len(clauses)
        left &= meeting
        clauses.append(Clause(text, len(meeting)))
    position = next((number for number, clause in enumerate(clauses) if not clause.slots), position)
    suitable = [slots[number] for number in sorted(left)]
    willing = [text for slot, text in suitable if _holds("MY.Start", slot, job)]
    obstacle = None if position is None else clauses[position]
    if suitable and not willing:
        refusals = Counter(text for slot, _ in suitable for text in _start_clauses(slot) if not _holds(text, slot, job))
        obstacle = next((Clause(text, len(suitable) - count) for text, count in refusals.most_common(1)), None)
    free = [slot for slot in map(classad2.ClassAd, willing) if _holds(_IS_FREE, slot, job)]
    have_room = sum(_holds("MY.Requirements", job, slot) for slot in free)
    match = Match(len(slots), is_sample, len(suitable), len(willing), have_room, clauses, obstacle)
    if not have_room:
        failed = Counter(number for slot in free for number, text in enumerate(texts) if not _holds(text, job, slot))
        match.lacking = next((clauses[number] for number, _ in failed.most_common(1)), None)
    return match, position


def _text_of(ad: Any, name: str) -> str:
    """Return the attribute's expression, with the operators spelt as in a submit file."""
    text = repr(ad.lookup(name)) if name in ad else "undefined"
    return re.sub(rf"{STRING.pattern}| is(nt)? ", lambda token: _OPERATORS.get(token[0], token[0]), text)


def _holds(text: str, my_ad: Any, target: Any) -> bool:
    return _parse(f"({text}) ? true : false").eval(my_ad, target) is True


def _emptied(text: str) -> Any:
    """Return the slot as it would be without its dynamic slots."""
    slot = classad2.ClassAd(text)
    if slot.get("PartitionableSlot") is True:
        for total in [name for name in slot if name.lower().startswith("totalslot")]:  # a site's own resources too
            if (name := total[len("totalslot") :]) in slot:
                slot[name] = slot.lookup(total)
    return slot


def _start_clauses(slot: Any, name: str = "Start", depth: int = 0) -> Iterator[str]:
    """Yield the clauses of `START`. A clause that only names another expression of the slot is expanded."""
    for text in clauses_of(_text_of(slot, name)):
        if depth < _MAX_DEPTH and text in slot and isinstance(slot.get(text), classad2.ExprTree):
            yield from _start_clauses(slot, text, depth + 1)
        else:
            yield text
