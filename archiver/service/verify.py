"""Comparing schedds and files with the archive, by id."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from archiver.ads.model import RawAd
from archiver.logs import log
from archiver.pipeline import Pipeline, Tally, report_refusals
from archiver.records.document import MONTHLY_KINDS, Place
from archiver.service.backfill import FILES
from archiver.service.source_tasks import history_pass, missing_from_archive
from archiver.service.tasks import Report
from archiver.sources.batch import Batch
from archiver.sources.files import FileReader
from archiver.sources.pool import Daemon
from archiver.workers import map_in_order


@dataclass
class Comparison:
    checked: int = 0
    missing: list[Place] = field(default_factory=list)
    unidentified: int = 0  # records that could not be compared, for want of a plain id and dates
    repaired: int = 0
    cut_short: bool = False  # the scan limit hid older records


def _lacking(pipeline: Pipeline, places: Sequence[Place]) -> list[Place]:
    by_kind = ([place for place in places if place.kind == kind] for kind in MONTHLY_KINDS)
    return [place for same_kind in by_kind for place in missing_from_archive(pipeline, same_kind)]


def verify_files(pipeline: Pipeline, reader: FileReader, *, repair: bool) -> Comparison:
    def compare(ads: list[RawAd]) -> Comparison:
        converted = pipeline.converter.convert(ads, FILES)
        report_refusals(converted.refused, "cannot compare an ad")
        missing = _lacking(pipeline, [document.place for document in converted.documents])
        result = Comparison(len(converted.documents), missing, len(converted.refused))
        if repair and (absent := set(missing)):
            documents = [document for document in converted.documents if document.place in absent]
            result.repaired = len(documents) - pipeline.archive(FILES, Batch(documents=documents)).refused
        return result

    total = Comparison()
    for part in map_in_order(compare, (batch.ads for batch in reader.batches()), workers=pipeline.config.workers):
        total.checked += part.checked
        total.missing += part.missing
        total.unidentified += part.unidentified
        total.repaired += part.repaired
    return total


def verify_history(pipeline: Pipeline, daemon: Daemon, kind: str, *, repair: bool) -> Report:
    one_pass, converter = history_pass(pipeline, daemon, kind), pipeline.converter
    listing = one_pass.reader.listing()
    chosen = [one_pass.place(entry) for entry in listing if entry.id and converter.is_in_range(entry.time)]
    missing = list(dict.fromkeys(missing_from_archive(pipeline, chosen)))
    absent = set(missing)
    wanted = [position for position, entry in enumerate(listing) if one_pass.place(entry) in absent]
    if converter.hooks:  # what a hook drops is not missing
        kept = _kept(pipeline, one_pass.deliver(listing, wanted))
        missing = [place for place in missing if place.id in kept]
    result = Comparison(len(chosen), missing, sum(not entry.id for entry in listing) + one_pass.reader.odd)
    if one_pass.reader.is_cut(len(listing)):
        result.cut_short = True
        remedy = "Put condor_history on the path, or verify the history files."
        log.warning("the scan limit hides older records, which were not compared", remedy=remedy)
    tally = Tally()
    if repair:
        tally = pipeline.drain(one_pass.name, one_pass.deliver(listing, wanted))
        result.repaired = len(missing) - len(missing_from_archive(pipeline, missing))
        if not converter.since and converter.until is None:
            one_pass.close_gaps(listing)
    return Report(tally, value=result)


def _kept(pipeline: Pipeline, batches: Iterable[Batch]) -> set[str]:
    return {document.place.id for batch in batches for document in pipeline.converter.convert(batch.ads, "").documents}
