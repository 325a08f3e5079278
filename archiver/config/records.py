"""Moved to `settings`."""

from archiver.config.settings import Charge, RecordSettings

__all__ = ["Charge", "RecordSettings"]
