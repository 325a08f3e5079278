"""Imports the indices of `condor_adstash` or the CMS spider, from the archive's cluster or from another."""

import contextlib
from collections.abc import Generator, Iterator
from functools import partial
from itertools import chain

from archiver.core.errors import ArchiverError, UsageError
from archiver.core.logs import Progress, log
from archiver.ingest.pipeline import Counts, Pipeline
from archiver.ingest.sources.adstash import adstash_batches
from archiver.ingest.sources.batch import Batch
from archiver.state.keys import request_digest
from archiver.state.source_id import SourceId, SourceKind
from archiver.store.client import Client, IndexGoneError
from archiver.store.coverage import closed_error, unreachable_error
from archiver.store.transport import OLD_CLUSTER, old_cluster

_PAGE_SIZE = 1000
_MAX_INDICES = 10_000  # the most buckets that Elasticsearch 7 allows by default


class IndexImport:
    """Imports one index after another. After an interruption, a finished index is skipped unless it has grown."""

    def __init__(self, pipeline: Pipeline, pattern: str) -> None:
        config = pipeline.config
        self._pipeline, self._pattern = pipeline, pattern
        try:
            self._client = Client(config, cluster=old_cluster(config)) if config.old_cluster.url else pipeline.client
        except UsageError as error:
            raise UsageError(f"old_cluster: {error.problem}", error.remedy) from None
        since, until = pipeline.converter.times
        request = [config.archive_id, since or 0, until, self._client.transport.url, pattern]
        self._key = f"backfill:{request_digest(request)}"

    def run(self, progress: Progress) -> Counts:
        pipeline, state = self._pipeline, self._pipeline.state
        with self._naming_the_cluster():
            listed = self._readable_indices()
            sizes = self._documents_by_index()
        finished = state.backfill_progress(self._key)
        left = {index: size for index, size in sizes.items() if finished.get(index) != str(size)}
        if len(left) < len(sizes):
            log.info("resumed an interrupted import", indices_done_before=len(sizes) - len(left))
        total = Counts()
        source = str(SourceId(SourceKind.ADSTASH, self._pattern))
        with contextlib.closing(self._batches(left, listed)) as batches:
            for counts in pipeline.in_parallel(source, batches, pipeline.config.workers):
                total.add(counts)
                progress(total.read, sum(left.values()))
        state.forget_backfill(self._key)
        return total

    def _batches(self, sizes: dict[str, int], listed: set[str]) -> Generator[Batch]:
        client, state, promote = self._client, self._pipeline.state, self._pipeline.config.records.promote
        with self._naming_the_cluster():
            for index, size in sorted(sizes.items()):
                # An alias may filter its indices, and may be all that this user may read.
                target, body = index if index in listed else self._pattern, {"query": {"term": {"_index": index}}}
                scroll = client.with_retries(partial(client.open_scroll, target, body, _PAGE_SIZE))
                with contextlib.closing(scroll):
                    yield from adstash_batches(chain.from_iterable(scroll.pages()), promote)
                yield Batch(acknowledge=partial(state.save_backfill_progress, self._key, {index: str(size)}))

    def _readable_indices(self) -> set[str]:
        """Return the matching indices and aliases that this user may list. Raise unless they can be read whole."""
        client = self._client
        if (indices := client.list_indices(self._pattern)) is None:
            log.warning("cannot list the indices, so a closed one would be passed over", server=client.transport.url)
            return set()
        if closed := [index for index, is_closed in indices.items() if is_closed]:
            raise closed_error(closed, "Or name only the open indices.")
        if lost := client.with_retries(lambda: client.unreachable(list(indices))):
            raise unreachable_error(lost)
        return set(indices)

    def _documents_by_index(self) -> dict[str, int]:
        body = {"size": 0, "aggs": {"indices": {"terms": {"field": "_index", "size": _MAX_INDICES}}}}
        try:
            answer = self._client.with_retries(partial(self._client.search, self._pattern, body))
        except IndexGoneError:
            answer = {}
        indices = answer.get("aggregations", {}).get("indices", {})
        if not indices.get("buckets"):
            raise UsageError(
                f"the index {self._pattern} is empty or does not exist, or this user may not see it",
                "Give the index that condor_adstash or the spider writes to, and let the user read it.",
            )
        if indices["sum_other_doc_count"]:
            raise UsageError(f"{self._pattern} matches more than {_MAX_INDICES:,} indices", "Import a year at a time.")
        return {bucket["key"]: bucket["doc_count"] for bucket in indices["buckets"]}

    @contextlib.contextmanager
    def _naming_the_cluster(self) -> Iterator[None]:
        """Name the old cluster in each error, so that nobody looks for the fault on the archive's cluster."""
        try:
            yield
        except ArchiverError as error:
            if self._client is self._pipeline.client or OLD_CLUSTER in error.problem:
                raise
            url = self._client.transport.url
            place = OLD_CLUSTER if url in error.problem else f"{OLD_CLUSTER} at {url}"
            raise type(error)(f"on {place}: {error.problem}", error.remedy) from None
