"""Limits on one ad, far above what real ads need. docs/guarantees.md states them."""

import re

from archiver.classad.model import Ad

MAX_AD_CHARACTERS = 2 * 2**20
MAX_SHRINKS_IF_COMPRESSED = 8  # allows about 16 million characters in one ad of a compressed file
MAX_DOCUMENT_CHARACTERS = 16 * 2**20  # of a line that `query --format jsonl` wrote
MAX_LIST_CHARACTERS = 500_000_000  # of the files in a record of transfers, which MAX_AD_CHARACTERS does not count
MIN_RESULT_CHARACTERS = 500  # a file counts as at least this long, so a record gives at most a million
MAX_ATTRIBUTES = 10_000
MAX_VALUE_CHARACTERS = 2**16
MAX_NAME_CHARACTERS = 256
MAX_NESTING = 32  # lists and ads inside one another
MAX_EXPRESSION_DEPTH = 100  # brackets inside one another
MAX_EXPRESSION_TOKENS = 5_000
MAX_REFERENCE_DEPTH = 64
MAX_EVALUATION_WORK = 2_000_000  # characters read, for all of an ad's expressions
MAX_UNPARSED_LINES = 100
MAX_CACHED_CHARACTERS = 4096  # characters of a value whose parsing or result is kept for the next ad

# These attributes identify a job and say how it ended, so neither trimming nor a privacy rule removes them.
ESSENTIAL_ATTRIBUTES = frozenset(
    name.lower()
    for name in (
        "GlobalJobId",
        "ClusterId",
        "ProcId",
        "MyType",
        "JobStatus",
        "QDate",
        "CompletionDate",
        "EnteredCurrentStatus",
        "JobFinishedHookDone",
        "EpochWriteDate",
        "NumShadowStarts",
        "ExitCode",
        "ExitBySignal",
        "ExitSignal",
    )
)
_USAGE_PREFIXES = (
    "owner",
    "user",
    "request",
    "remote",
    "lastremote",
    "committed",
    "jobcurrent",
    "jobstart",
    "resident",
    "match_",
)
_LINE_NAME = re.compile(r'\s*(?:"|<a n=")?(\w+)')


def shrink(text: str) -> str:
    """Cut an oversized ad down to half the limit, line by line. The last line may be incomplete, and stays last."""
    *lines, last = re.sub(r"\n{3,}", "\n\n", text).split("\n")
    kept: list[str] = []
    budget, essential_budget = MAX_AD_CHARACTERS // 4, MAX_AD_CHARACTERS // 8
    for line in lines:
        if len(line) > MAX_VALUE_CHARACTERS:
            line = line[: MAX_VALUE_CHARACTERS - 1].rstrip("\\") + '"'
        elif len(kept) >= MAX_ATTRIBUTES and len(line) < 8:  # too short to be essential
            continue
        match = _LINE_NAME.match(line, 0, MAX_NAME_CHARACTERS)
        name = match[1].lower() if match else ""
        if len(line) < budget and len(kept) < MAX_ATTRIBUTES:
            budget -= len(line) + 1
        elif (
            len(line) < 1024
            and essential_budget > 0
            and (name in ESSENTIAL_ATTRIBUTES or (name.startswith(_USAGE_PREFIXES) and essential_budget > 2**16))
        ):
            essential_budget -= len(line) + 1
        else:
            continue
        kept.append(line)
    if len(last) > MAX_VALUE_CHARACTERS + 16:
        last = last[:MAX_VALUE_CHARACTERS] + last[-16:]  # the end of the line may close a string
    return "\n".join([*kept, last])


def trim(ad: Ad) -> None:
    """Bring a large ad within the limits, and note each loss in `ad.trimmed`."""
    names = [*ad.values, *ad.expressions]
    left_out = [name for name in names if len(name) > MAX_NAME_CHARACTERS]
    if len(names) > MAX_ATTRIBUTES:
        ranked = sorted(
            names, key=lambda name: (name not in ESSENTIAL_ATTRIBUTES, not name.startswith(_USAGE_PREFIXES), name)
        )
        left_out += ranked[MAX_ATTRIBUTES:]
    for name in left_out:
        ad.put(name, None)
    if left_out:
        ad.trimmed.append(f"{len(left_out)} attributes left out: too many, or too long a name")
    for name, value in ad.values.items():
        if type(value) is str and len(value) > MAX_VALUE_CHARACTERS:
            ad.values[name] = value[:MAX_VALUE_CHARACTERS]
            ad.trimmed.append(f"{name} cut from {len(value)} characters")
    if len(ad.unparsed) > MAX_UNPARSED_LINES:
        ad.trimmed.append(f"{len(ad.unparsed) - MAX_UNPARSED_LINES} more unparsed lines left out")
        del ad.unparsed[MAX_UNPARSED_LINES:]
    ad.unparsed[:] = [(number, line[:MAX_VALUE_CHARACTERS]) for number, line in ad.unparsed]
