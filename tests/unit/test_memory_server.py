"""The server in memory raises where it could answer wrongly. `tests/integration/test_memory_server.py` has the rest."""

import contextlib

import pytest

from tests.ads import record
from tests.lab.memory import UnsupportedError, archive_in_memory


@pytest.mark.parametrize(
    ("search", "error"),
    [
        ({"query": {"match": {"Owner": "alice"}}}, UnsupportedError),
        ({"query": {"range": {"QDate": {"gte": "now-1d"}}}}, UnsupportedError),
        ({"aggs": {"hours": {"stats": {"field": "Owner"}}}}, UnsupportedError),
        ({"aggs": {"hours": {"stats": {"field": "CoreHr", "missing": 0}}}}, TypeError),
        ({"collapse": {"field": "Owner"}, "size": 0}, UnsupportedError),
    ],
    ids=str,
)
def test_an_unknown_search_fails_the_test_even_if_the_product_catches_the_error(tmp_path, search, error):
    def search_and_catch():
        with archive_in_memory(tmp_path) as archive:
            archive.store(record(1))
            with contextlib.suppress(error):
                archive.client.search("condor-jobs-*", search)

    with pytest.raises(error):
        search_and_catch()
