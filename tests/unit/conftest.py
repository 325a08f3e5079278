import contextlib
from pathlib import Path

import pytest
import structlog
from hypothesis import settings

from archiver.core import logs
from tests.lab.memory import archive_in_memory
from tests.lab.servers import directory_in_memory

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def logged():
    logs._occurrences.clear()
    structlog.reset_defaults()
    with structlog.testing.capture_logs() as entries:
        yield entries


@contextlib.contextmanager
def archives_in_memory():
    def make(**settings):
        state_dir = Path(stack.enter_context(directory_in_memory()))
        return stack.enter_context(archive_in_memory(state_dir, **settings))

    with contextlib.ExitStack() as stack:
        yield make


@pytest.fixture
def make_archive():
    """Makes empty archives in memory that last until the end of the test. Takes tables of settings."""
    with archives_in_memory() as make:
        yield make


@pytest.fixture(scope="module")
def make_module_archive():
    """Makes empty archives in memory that last until the end of the module."""
    with archives_in_memory() as make:
        yield make
