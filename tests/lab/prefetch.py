"""Fetches what later tests need, while the first tests fetch Elasticsearch: `python -m tests.lab.prefetch`."""

import contextlib

from archiver.core.errors import ArchiverError
from archiver.demo.downloads import fetch_opensearch
from tests.lab.condor import find_condor
from tests.lab.peer import fetch_old_adstash
from tests.lab.secure_opensearch import fetch_with_plugin
from tests.lab.support import LabError

if __name__ == "__main__":
    for fetch in (find_condor, fetch_opensearch, fetch_old_adstash, fetch_with_plugin):
        with contextlib.suppress(ArchiverError, LabError):  # the test that needs it tries again, and reports the cause
            fetch()
