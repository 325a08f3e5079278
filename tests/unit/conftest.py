import pytest
import structlog
from hypothesis import settings

from archiver.core import logs

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def logged():
    logs._occurrences.clear()
    structlog.reset_defaults()
    with structlog.testing.capture_logs() as entries:
        yield entries
