"""The settings, and how they are read from flags, the environment and a TOML file."""

from archiver.config.loading import load_config
from archiver.config.settings import Config

__all__ = ["Config", "load_config"]
