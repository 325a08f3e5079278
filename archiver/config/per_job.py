"""Moved to `settings`."""

from archiver.config.settings import PerJob

__all__ = ["PerJob"]
