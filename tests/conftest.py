import contextlib
import gc

import pytest

from tests.lab import command
from tests.lab.support import CHECKOUT


def pytest_collection_finish():
    # The modules and the tests live to the end, so each search of them for garbage would be in vain.
    gc.freeze()


@pytest.fixture(scope="session")
def shared_ads():
    """Real ads that are not ours to ship, in ../shared/ads beside the checkout."""
    directory = CHECKOUT.parent / "shared/ads"
    if not directory.is_dir():
        pytest.skip("../shared/ads is not beside the checkout")
    return directory


@pytest.fixture
def start_cli():
    """Start the command in the background. Whatever is left of it is killed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(command.start_cli(*args, **options))
