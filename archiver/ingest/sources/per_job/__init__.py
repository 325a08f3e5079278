"""Reads a `PER_JOB_HISTORY_DIR`. Its owner and mode are never changed: a schedd that cannot write there crashes."""

from archiver.ingest.sources.per_job.directory import PerJobDirectory
from archiver.ingest.sources.per_job.file import FILE_NAME, read_per_job_ads, warn_of_bad_bytes
from archiver.ingest.sources.per_job.watch import Watch

__all__ = ["FILE_NAME", "PerJobDirectory", "Watch", "read_per_job_ads", "warn_of_bad_bytes"]
