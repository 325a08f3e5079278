"""Answers from the archive, as plain data: a job's story, failures, waiting, traces and sizing."""
