"""Moved to `settings`."""

from archiver.config.settings import MailSettings

__all__ = ["MailSettings"]
