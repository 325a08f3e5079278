"""Compares schedds and files with the archive, by id."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from archiver.classad.model import RawAd
from archiver.condor.collector import Daemon
from archiver.config import Config
from archiver.core.errors import StateError
from archiver.core.logs import log
from archiver.core.times import TimeRange
from archiver.core.workers import map_in_order
from archiver.daemon.loop import Summary
from archiver.daemon.scheduler import TaskResult
from archiver.daemon.source_tasks import compare_with_archive, history_sync
from archiver.ingest.pipeline import Counts, Pipeline, Tally, open_pipeline, report_refusals, with_usable_state
from archiver.ingest.sources.batch import Batch
from archiver.ingest.sources.files import FileBatch, FileReader, FirstAndLastAds
from archiver.ingest.sources.history.tears import SavedOutput
from archiver.records.document import DocumentKey
from archiver.records.kinds import JOB_KINDS
from archiver.records.precedence import is_doubtful, is_intact
from archiver.store.lookup import Differences, stored_versions
from archiver.store.templates import install_templates
from archiver.upkeep.backfill import FILES, close_gaps, finish, for_each_history
from archiver.upkeep.site_settings import check_before_archiving


@dataclass
class Comparison(Tally):
    """What `verify` found for one source."""

    checked: int = 0
    missing: list[DocumentKey] = field(default_factory=list)
    doubled: set[str] = field(default_factory=set)  # ids
    unreadable: int = 0  # records of an index that is closed, or cannot be read otherwise
    unidentified: int = 0  # records that name no job, such as torn records
    repaired: int = 0
    doubles_repaired: set[str] = field(default_factory=set)
    cut_short: bool = False  # the scan limit hid older records
    maybe_torn: bool = False  # the source has an open gap for torn records

    @property
    def is_repairable(self) -> bool:
        return len(self.missing) > self.repaired or bool(self.doubled - self.doubles_repaired)

    @property
    def is_settled(self) -> bool:
        return not (self.is_repairable or self.unreadable or self.unidentified or self.maybe_torn)


def verify(config: Config, paths: Sequence[str], times: TimeRange, *, repair: bool, force: bool = False) -> Summary:
    """Compare files, or else the chosen schedds. The summary's results are the comparisons."""
    with with_usable_state(config) if repair else contextlib.nullcontext(config) as usable:
        pipeline = open_pipeline(usable, times=times)
        reader = FileReader(paths, config.encoding, promote=config.records.promote) if paths else None
        pipeline.admission.reload()
        if repair:
            install_templates(pipeline.client, pipeline.config)
            check_before_archiving(pipeline, force=force)
        if reader:
            summary = Summary(results_by_source={FILES: _verify_files(pipeline, reader, repair=repair)})
            reader.raise_if_empty()
            summary.files_failed = len(reader.failures)
        else:
            summary = for_each_history(pipeline, partial(_verify_history, repair=repair))
        if repair:
            finish(pipeline, summary)
    summary.needs_attention = not all(comparison.is_settled for comparison in summary.results_by_source.values())
    return summary


def _comparison(checked: int, differences: Differences, unidentified: int) -> Comparison:
    doubled = {key.id for key in differences.doubled}
    missing = list(dict.fromkeys(differences.missing))
    return Comparison(checked, missing, doubled, len(differences.unreadable), unidentified)


def _count_repairs(pipeline: Pipeline, result: Comparison, differences: Differences) -> None:
    left = compare_with_archive(pipeline, [*result.missing, *differences.doubled])
    result.repaired = len(set(result.missing) - {*left.missing, *left.unreadable})
    result.doubles_repaired = result.doubled - {key.id for key in left.doubled}


def _verify_files(pipeline: Pipeline, reader: FileReader, *, repair: bool) -> Comparison:
    def compare(ads: list[RawAd]) -> Comparison:
        converted = pipeline.convert(ads, FILES)
        report_refusals(converted.refused, "cannot compare an ad")
        held = [document for document, _ in converted.held]
        differences = compare_with_archive(pipeline, [document.key for document in (*converted.documents, *held)])
        result = _comparison(len(converted.documents) + len(held), differences, len(converted.refused))
        to_write = {*differences.missing, *differences.doubled, *differences.unreadable}
        if repair:
            to_write.update(_stored_as_maybe_torn(pipeline, [document.key for document in converted.documents]))
        # The archive may have a record that follows a torn record, but mixed with the torn part.
        documents = [
            document for document in converted.documents if document.key in to_write or is_intact(document.rank)
        ]
        held = [document for document in held if document.key in to_write]
        if repair and (documents or converted.refused or held):
            pipeline.archive(FILES, Batch(documents=documents, refused=converted.refused, before_hooks=held))
            _count_repairs(pipeline, result, differences)
        return result

    def ads_of(batch: FileBatch) -> list[RawAd]:
        finished.extend(batch.finished)
        return saved_output.mark(batch.ads) if repair else batch.ads

    saved_output = SavedOutput(pipeline.state)
    finished: list[FirstAndLastAds] = []
    total = Comparison.of(map_in_order(compare, map(ads_of, reader.batches()), workers=pipeline.config.workers))
    if repair:
        close_gaps(pipeline, finished)
    total.maybe_torn = bool(saved_output.gaps_found)
    return total


def _stored_as_maybe_torn(pipeline: Pipeline, keys: Sequence[DocumentKey]) -> list[DocumentKey]:
    records = [key for key in keys if key.kind in JOB_KINDS]
    versions = zip(records, stored_versions(pipeline.client, records), strict=True)
    return [key for key, version in versions if is_doubtful(version)]


def _verify_history(pipeline: Pipeline, daemon: Daemon, kind: str, *, repair: bool) -> TaskResult:
    sync, converter = history_sync(pipeline, daemon, kind), pipeline.converter
    listing = sync.reader.listing()
    entries = [*listing, *sync.unlistable_entries(listing)]
    chosen = sync.keys(entry for entry in entries if converter.times.includes(entry.time))
    differences = compare_with_archive(pipeline, chosen)
    different = {*differences.missing, *differences.doubled, *differences.unreadable}
    positions = [position for position, entry in enumerate(listing) if sync.has_any(entry, different)]
    if positions and (converter.hooks or pipeline.admission.erasures.entries):  # a job left out is not missing
        kept = _kept(pipeline, sync.fetch_batches(listing, positions))
        differences.missing = [key for key in differences.missing if key.id in kept]
    result = _comparison(len(chosen), differences, sum(not entry.id for entry in entries))
    if sync.reader.hit_scan_limit(listing.scanned):
        result.cut_short = True
        remedy = "Put condor_history on the path, or verify the history files."
        log.warning("the scan limit hides older records, which were not compared", remedy=remedy)
    counts = Counts()
    if repair:
        counts = pipeline.archive_all(sync.name, sync.fetch_batches(listing, positions))
        _count_repairs(pipeline, result, differences)
        if converter.times.is_unbounded:
            sync.close_gaps(listing)
    with contextlib.suppress(StateError):  # `verify` needs no state
        sync.look_after_crashes(listing)
        result.maybe_torn = pipeline.state.gaps.has_tears(sync.name)
    return TaskResult(counts, value=result)


def _kept(pipeline: Pipeline, batches: Iterable[Batch]) -> set[str]:
    results = (pipeline.convert(batch.ads, "") for batch in batches)
    return {
        document.key.id for result in results for document in (*result.documents, *(held for held, _ in result.held))
    }
