"""`reprocess`: derives all stored jobs, attempts and transfers again, and can resume."""

import time

from archiver.config.recorded import settings_to_record
from archiver.core.logs import Progress, log
from archiver.core.times import NO_TIME, TimeRange, start_of_month
from archiver.ingest.pipeline import Pipeline
from archiver.records.document import UNDATED, period_end
from archiver.records.fields import SCHEMA_VERSION
from archiver.records.kinds import JOB_KINDS, KINDS
from archiver.records.transfers.owning_job import CLOCK_SLACK
from archiver.state import keys
from archiver.store.indices import check_read_access, force_refresh, refresh
from archiver.store.query import Json, all_of, between
from archiver.store.recorded_settings import change_recorded, read_recorded
from archiver.store.searches import count
from archiver.store.templates import install_templates
from archiver.upkeep.deriving import KINDS_IN_ORDER, Deriver, Reprocessed
from archiver.upkeep.site_settings import derives_otherwise, note_settings, require_site_settings


class Reprocessing:
    """Derives every stored job again. It resumes an interrupted run with the same range and settings.

    With hooks it starts afresh, since nothing shows whether their code, or any data that they read, has changed.
    """

    def __init__(
        self, pipeline: Pipeline, times: TimeRange, *, dry_run: bool = False, deletes: bool = False, force: bool = False
    ) -> None:
        self.pipeline, self.client, self.times = pipeline, pipeline.client, times
        self.archive = pipeline.open_archive(skips_closed=True)
        self.dry_run, self.force = dry_run, force
        config = pipeline.config
        request = keys.request_digest((config.archive_id, times, SCHEMA_VERSION, settings_to_record(config)))
        self._key = keys.reprocess_progress(request=request)
        self._resumes = not (dry_run or config.hooks.functions)
        # By index, the time up to which it is done, or None when all of it is.
        self._done: dict[str, int | None] = (self._resumes and pipeline.state.get(self._key)) or {}
        so_far = times.intersection(TimeRange(None, int(time.time()) + 1))
        self._deriver = Deriver(pipeline, self.archive, dry_run, deletes, force, mixes=so_far)
        self.total = self._deriver.total

    def run(self, progress: Progress) -> Reprocessed:
        client, archive, config = self.client, self.archive, self.pipeline.config
        check_read_access(client)
        archive.require(KINDS, self.times)
        if archive.indices("transfers", self.times):  # a transfer's job may have ended in any later month
            archive.require(JOB_KINDS, TimeRange(self.times.since and self.times.since - CLOCK_SLACK))
        recorded = require_site_settings(client, config, force=self.force, dry_run=self.dry_run)
        if not self.dry_run:
            install_templates(client, config)
            note_settings(client, config, recorded, derives=True)
        if self._done:
            log.info("resuming an interrupted run")
        indices = [(kind, index) for kind in KINDS_IN_ORDER for index in archive.indices(kind, self.times)]
        indices = [(kind, index) for kind, index in indices if self._done.get(index, 0) is not None]
        force_refresh(client, [index for _, index in indices])
        sizes = {index: count(archive, kind, self._query(index), index) for kind, index in indices}
        for kind, index in indices:
            if sizes[index]:
                if kind == "transfers":
                    force_refresh(client, [each for each in sizes if each != index])
                for reached in self._deriver.derive_index(kind, index, self._query(index), config.workers):
                    progress(self.total.read, sum(sizes.values()))
                    self._save(index, reached)
        self._deriver.clean_rows_and_waiting_records(self.times)
        self.total.problems += [f"{index} is closed. Open it." for index in sorted(archive.omissions.closed)]
        if not self.dry_run:
            self.pipeline.state.save(self._key, None)
            refresh(client)
            self._note_finished()
        return self.total

    def _note_finished(self) -> None:
        """Tell readers which times no longer mix two settings."""
        recorded = read_recorded(self.client)
        if not derives_otherwise(recorded, self.pipeline.config):
            months = list(map(_month_of, self._deriver.unfinished | self.archive.omissions.closed))
            change_recorded(self.client, recorded, lambda now: now.without_mixed(self.times, but=months))

    def _query(self, index: str) -> Json:
        resume_at = None if index.endswith(UNDATED) else self._done.get(index)
        return all_of(between(*self.times), between(resume_at, None))

    def _save(self, index: str, done_until: int | None) -> None:
        self._done[index] = done_until
        if self._resumes and not self.total.failed:  # a resumed run must meet the failures again
            self.pipeline.state.save(self._key, self._done)


def _month_of(index: str) -> TimeRange:
    """Return the month of an index of jobs, attempts or transfers. Any other index has none."""
    suffix = index.rpartition("-")[2]
    end = period_end(suffix) if len(suffix) == len("YYYY.MM") else None
    return TimeRange(start_of_month(end, -1), end) if end else NO_TIME
