"""Asking every daemon of the pools, each in a worker of its own, so that one that hangs costs only its own rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from archiver import workers
from archiver.config.settings import Config
from archiver.records.document import Document
from archiver.records.normalise import Normaliser
from archiver.sources.batch import Batch
from archiver.sources.pool import Daemon
from archiver.sources.snapshots.daemons import read_negotiators, read_schedds
from archiver.sources.snapshots.factories import read_factory_ads, read_factory_files
from archiver.sources.snapshots.jobs import projection
from archiver.sources.snapshots.queue import QueueSample, queued_jobs, sample_queue
from archiver.sources.snapshots.slots import read_pilots, slot_site_attributes
from archiver.sources.snapshots.totals import POOL_KINDS, Pass
from archiver.state import State
from archiver.text import without_login

_BATCH_ROWS = 2000
_REMEMBER = 86400  # for how long a schedd that has left its collector shows as missing, and a site as empty


class Question(NamedTuple):
    kind: str
    name: str  # of the schedd, pool or factory
    ask: Callable[[], Any]


class Sampler:
    """One pass. `download` gives the file at a URL."""

    def __init__(
        self, config: Config, normaliser: Normaliser, state: State, at: int, download: Callable[[str], bytes]
    ) -> None:
        self.config, self.normaliser, self.state, self.download = config, normaliser, state, download
        self.problems: list[str] = []
        self._cursor_name = f"{config.archive_id} snapshots seen"
        seen = state.cursor(self._cursor_name) or {"schedds": {}, "sites": {}}
        self._sites = {site: last for site, last in seen["sites"].items() if at - last < _REMEMBER}
        self._pass = Pass(at, config.snapshots.interval, self._sites)
        # For each schedd: its `pool`, when it was last `listed` there, and its `clock` at the last sample.
        self._known: dict[str, dict[str, Any]] = {
            name: known
            for name, known in seen["schedds"].items()
            if known["pool"] in config.pool and config.wants_schedd(name) and at - known["listed"] < _REMEMBER
        }
        self._schedds: dict[str, tuple[Daemon, dict[str, Any]]] = {}
        self._collectors: dict[str, str] = {}  # the one to ask, for each pool that has one that answers

    def batches(self) -> Iterator[Batch]:
        self._find_schedds()
        yield from _in_batches(self._rows())
        seen = {"schedds": self._known, "sites": self._sites | dict.fromkeys(self._pass.sites, self._pass.at)}
        save = partial(self.state.save_cursor, self._cursor_name, seen)
        yield Batch(documents=list(self._pass.closing()), acknowledge=save)

    def _ask(self, questions: Iterable[Question]) -> Iterator[tuple[Question, workers.Finished]]:
        limits = {"deadline": self.config.snapshots.timeout, "workers": self.config.workers}
        return workers.map_isolated(lambda question: question.ask(), questions, **limits)  # type: ignore[arg-type]

    def _find_schedds(self) -> None:
        pools = dict.fromkeys([*self.config.pool, *self.config.snapshots.factory_pools])
        addresses = dict.fromkeys(address for pool in pools for address in pool.split(","))
        questions = (Question("schedds", address, partial(read_schedds, address)) for address in addresses)
        answers = {question.name: finished for question, finished in self._ask(questions)}
        for pool in pools:
            working = [address for address in pool.split(",") if not answers[address].error]
            if not working:
                self.problems.append(f"collector {pool}: {answers[pool.split(',')[0]].error}")
                self._pass.add_missing(pool, POOL_KINDS if pool in self.config.pool else ["factories"])
                continue
            # One that has just started may know only part of its pool.
            self._collectors[pool] = max(working, key=lambda address: len(answers[address].value))
            for daemon, statistics in answers[self._collectors[pool]].value if pool in self.config.pool else ():
                if self.config.wants_schedd(daemon.name) and daemon.name not in self._schedds:
                    self._schedds[daemon.name] = daemon._replace(pool=pool), statistics
                    self._known.setdefault(daemon.name, {"clock": 0}).update(pool=pool, listed=self._pass.at)

    def _questions(self) -> Iterator[Question]:
        at, site_attributes = self._pass.at, self.config.records.site_attributes
        entry_attributes = slot_site_attributes(site_attributes)
        for name, (daemon, _) in self._schedds.items():
            yield Question("queue", name, partial(self._sample, daemon))
        for pool, collector in self._collectors.items():
            if pool in self.config.pool:
                yield Question("slots", pool, partial(read_pilots, collector, site_attributes, at))
                yield Question(
                    "negotiators", pool, partial(read_negotiators, collector, pool, self.normaliser.privacy, at)
                )
            yield Question("factories", pool, partial(read_factory_ads, collector, entry_attributes))
        for secret in self.config.snapshots.factory_urls:
            url = secret.get_secret_value()
            host, download = urlsplit(url).hostname or "", partial(self._download, url)
            yield Question(
                "factories", without_login(url), partial(read_factory_files, download, host, entry_attributes, at)
            )

    def _sample(self, daemon: Daemon) -> QueueSample:
        ads = queued_jobs(daemon, projection(self.config))
        return sample_queue(self.normaliser, ads, daemon.name, daemon.pool, self._known[daemon.name]["clock"])

    def _download(self, directory: str, name: str) -> bytes:
        return self.download(f"{directory}/{name}")

    def _rows(self) -> Iterator[Document]:
        for name in sorted(self._known.keys() - self._schedds.keys()):
            pool = self._known[name]["pool"]
            cause = "its collector does not list it" if pool in self._collectors else "its collector did not answer"
            yield from self._pass.add_missing_schedd(name, pool, cause)
        questions, answers = list(self._questions()), {}
        for question, finished in self._ask(questions):
            if finished.error:
                self.problems.append(f"{question.kind} of {question.name}: {finished.error}")
            if question.kind == "queue":
                yield from self._schedd_rows(question.name, finished)
            elif finished.error:
                self._pass.add_missing(question.name, [question.kind])
            else:
                answers[question] = finished.value
        # In the order of the configuration, since the first to tell of a thing counts.
        for question in filter(answers.__contains__, questions):
            if question.kind == "slots":
                self._pass.add_pilots(question.name, answers[question])
            elif question.kind == "negotiators":
                self._pass.add_negotiators(answers[question])
            else:
                self._pass.add_entries(answers[question])
        yield from self._pass.totals()

    def _schedd_rows(self, name: str, finished: workers.Finished) -> Iterator[Document]:
        daemon, statistics = self._schedds[name]
        if finished.error:
            return self._pass.add_missing_schedd(name, daemon.pool, finished.error.problem)
        self._known[name]["clock"] = finished.value.clock or self._known[name]["clock"]
        return self._pass.add_schedd(name, daemon.pool, statistics, finished.value)


def _in_batches(documents: Iterator[Document]) -> Iterator[Batch]:
    while batch := list(islice(documents, _BATCH_ROWS)):
        yield Batch(documents=batch)
