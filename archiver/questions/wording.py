"""What the wording and the JSON of every answer have in common."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

from archiver.core.text import first_few
from archiver.questions.blocks import Sentence
from archiver.questions.filters import FilterValues
from archiver.questions.formatting import Phrase, command, core_hours, counted, for_admin, joined
from archiver.questions.totals import LeftOut
from archiver.store.coverage import MAX_NAMES, Omissions, closed_in_words

STATUS, _REPROCESS = Phrase(command("condor-archiver status")), Phrase(command("condor-archiver reprocess"))
_WHY_LEFT_OUT = {
    "no_slot": "DAGMan and other jobs that the schedd runs itself hold no slot.",
    "mirror": "Routed and Condor-C jobs mirror the usage of others"
    + for_admin("; the setting records.count_mirrors counts them")
    + ".",
}

HOW_TO_GET_ATTEMPTS = for_admin(
    command("condor-archiver doctor"), " says whether each schedd keeps attempts, and how to turn them on."
)


def omission_warnings(omissions: Omissions) -> Iterator[Sentence]:
    """Warn of what the answer leaves out, with the remedy."""
    if omissions.closed:
        indices, remedy = closed_in_words(omissions.closed)
        yield Sentence(f"This answer leaves out {indices}. " + for_admin(remedy), "warning")
    if missing := sorted(omissions.missing):
        months = omissions.missing_months
        what = f"month {months[0]} is" if len(months) == 1 else f"months {first_few(months, MAX_NAMES)} are"
        yield Sentence(
            f"The {what} missing from this answer: the archive has earlier and later months, but no index "
            f"{missing[0]}{f' and {len(missing) - 1:,} more' if missing[1:] else ''}. "
            + for_admin(
                "Restore or backfill what was deleted, and check that this user may see all the indices. "
                f"If a month had no such records, create its index empty, as with PUT /{missing[0]}."
            ),
            "warning",
        )
    if omissions.older_documents:
        yield Sentence(
            f"The archive has {counted(omissions.older_documents, 'document')} of an older schema. "
            "The daemon is migrating them; until it has finished, figures may be wrong or lack jobs. "
            + for_admin("If that number does not fall, have the archive's administrator run ", _REPROCESS, "."),
            "warning",
        )
    if omissions.mixes_settings:
        yield Sentence(
            "This answer may mix jobs that were derived under two different settings, because not all have been "
            "derived again since the settings changed. "
            + for_admin("Have the archive's administrator run ", _REPROCESS, "."),
            "warning",
        )
    if omissions.unknown_settings:
        yield Sentence(
            "This answer may not follow the site's settings"
            + for_admin(": ", omissions.unknown_settings.rstrip("."))
            + ".",
            "warning",
        )


def with_omissions(data: Mapping[str, Any], omissions: Omissions) -> dict[str, object]:
    """Return an answer's JSON with the indices and documents that the answer leaves out."""
    warnings = [*(warning.text for warning in omission_warnings(omissions)), *data.get("warnings", ())]
    lacking = {"closed_indices": sorted(omissions.closed), "missing_indices": sorted(omissions.missing)}
    return {**data, **lacking, "older_documents": omissions.older_documents, "warnings": warnings}


def left_out_notes(left_out: Iterable[LeftOut], noun: str = "job") -> Iterator[Sentence]:
    for group in left_out:
        failed = group.failed and f"of which {group.failed:,} failed"
        figures = joined([f"{counted(group.jobs, noun)} with {core_hours(group.core_hours)}", failed])
        yield Sentence(f"Left out of the totals: {figures}. " + _WHY_LEFT_OUT[group.usage_class], "note")


def answer_json(answer: Any) -> dict[str, object]:
    """Turn an answer's dataclass into JSON. A field such as `class_` loses its underscore."""
    return asdict(answer, dict_factory=lambda fields: {name.removesuffix("_"): value for name, value in fields})


def no_match(prefix: str, what: str) -> Sentence:
    hint = for_admin(" Names must be exact, and only finished jobs are there.")
    return Sentence(f"No {what} " + for_admin(f"in {prefix}-jobs-* ") + "matches." + hint)


def filters_in_words(filters: FilterValues) -> str:
    parts = [f"{name} {' or '.join(values)}" for name, values in filters.items()]
    return f"Only {'; '.join(parts)}." if parts else ""
