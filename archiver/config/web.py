"""Moved to `settings`."""

from archiver.config.settings import WebSettings

__all__ = ["WebSettings"]
