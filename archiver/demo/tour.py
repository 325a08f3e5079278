"""The demo: a private server with an archive, a summary of the archive, and commands to try."""

import contextlib
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from heapq import nlargest
from itertools import groupby
from pathlib import Path

from archiver.config import Config
from archiver.core.logs import Progress
from archiver.core.times import DAY, HOUR, TimeRange
from archiver.dashboards.catalogue import DASHBOARDS
from archiver.demo.downloads import fetch_opensearch
from archiver.demo.jobs import sample_ads
from archiver.demo.pool import HELD_TASK
from archiver.demo.problems import past_problems
from archiver.demo.server import LocalServer
from archiver.demo.snapshots import week_of_snapshots
from archiver.ingest.pipeline import Counts, open_pipeline
from archiver.ingest.sources.batch import Batch, in_batches
from archiver.output.html.page import write_report
from archiver.questions.blocks import Block, Break, Sentence, Table, TableColumn
from archiver.questions.filters import Filter
from archiver.questions.grouping import group_by
from archiver.questions.measures import CORE_HOURS, FAILURE_RATE, IS_RUN
from archiver.questions.people import people_of
from archiver.questions.report.question import ReportAnswer, answer_dashboards, with_problems
from archiver.questions.totals import counted_in, left_out_of
from archiver.questions.usage.sums import add_up
from archiver.questions.wording import left_out_notes, omission_warnings
from archiver.records.document import DocumentKey
from archiver.store.archive import Archive
from archiver.store.indices import refresh
from archiver.store.query import all_of, term
from archiver.store.search import RUNS, Search
from archiver.store.searches import first_and_last_time
from archiver.store.templates import install_templates
from archiver.upkeep.backfill import FileBackfill
from archiver.upkeep.ledger import update_ledger
from archiver.upkeep.roll_up import roll_up
from archiver.upkeep.transfer_links import link_transfers

SAMPLE_NOTE = "This is a generated sample, not a real pool."


class Tour:
    """Starts the server, and adds its removal to `cleanup`. Without `paths`, the tour shows a sample."""

    def __init__(self, cleanup: contextlib.ExitStack, paths: list[str] | None, encoding: str | None = None) -> None:
        self._cleanup, self._paths = cleanup, paths
        self.counts, self.files_failed = Counts(), 0
        self._now = int(time.time())
        # The sample's snapshots are made while the server starts.
        with ThreadPoolExecutor(1) as maker:
            self._snapshots = maker.submit(lambda: [] if paths else list(week_of_snapshots(self._now)))
            self._server = cleanup.enter_context(LocalServer(fetch_opensearch()))
        self._state_dir = tempfile.mkdtemp(prefix="condor-archiver-demo-")
        cleanup.callback(shutil.rmtree, self._state_dir, ignore_errors=True)
        # The machine's own configuration is not read: it would point at a real archive.
        settings = {"url": self._server.url, "state_dir": self._state_dir, "encoding": encoding}
        self.config = Config.model_validate(settings)
        self._pipeline = open_pipeline(self.config)
        install_templates(self._pipeline.client, self.config)
        # The files may hold no job that can be stored, and an archive without any index cannot be read.
        self._pipeline.client.create_index(DocumentKey("jobs", "", 0).index_name(self.config.index_prefix))

    def archive(self, progress_bar: Callable[[], contextlib.AbstractContextManager[Progress]]) -> None:
        if self._paths:
            with progress_bar() as progress:
                summary = FileBackfill(self._pipeline, self._paths).run(progress)
            self.counts, self.files_failed = summary.counts, summary.files_failed
        else:
            self._pipeline.archive("sample", Batch(documents=self._snapshots.result()))
            self.counts = self._pipeline.archive_all("sample", in_batches(sample_ads(self._now)))
            refresh(self._pipeline.client)
            roll_up(self._pipeline)
        link_transfers(self._pipeline, refresh_first=True)
        refresh(self._pipeline.client)
        update_ledger(self._pipeline)
        if not self._paths:
            hours = range(self._now - DAY, self._now + 1, HOUR)
            self._pipeline.archive("sample", Batch(documents=list(past_problems(self._pipeline.open_archive(), hours))))
            refresh(self._pipeline.client)

    @cached_property
    def _archive(self) -> Archive:
        return self._pipeline.open_archive()

    def breakdowns(self) -> Iterator[Block]:
        counted = counted_in(self._archive, all_of())
        for field, label in {"Outcome": "Outcome", "Site": "Site", people_of(self._archive).field: "User"}.items():
            sums = add_up(self._archive, Filter(zone=self.config.time_zone), [field], finished_only=field == "Outcome")
            runs = group_by(self._archive, RUNS, all_of(counted, IS_RUN.query), [field], [FAILURE_RATE])
            rates = {group.key: group.value(FAILURE_RATE) for group in runs}
            named = [(key, amounts) for key, amounts in sums.rows.items() if key[0]]
            rows = []
            for key, amounts in nlargest(5, named, lambda row: row[1]["Jobs"]):
                failed = rates.get(key)
                rows.append((key[0], amounts["Jobs"], amounts.value(CORE_HOURS), failed and 100 * failed))
            if rows:
                yield from (
                    Break(),
                    Table(label, [TableColumn(name, name) for name in (label, "Jobs", "Core hours", "Failed %")], rows),
                )
        if left_out := left_out_of(self._archive, all_of()):
            yield Break()
            yield from left_out_notes(left_out)

    def write_page(self, path: Path) -> None:
        now = int(time.time())
        times = TimeRange(now - DAY, now)
        if self._paths:
            first, last = first_and_last_time(self._archive, "jobs", all_of()) or (now, now)
            times = TimeRange(first - 60, last + 60)
        # The ledger's charts go by days, so in the sample those dashboards keep the time range that they open with.
        whole_days = times if self._paths else TimeRange(until=now)
        report = ReportAnswer({}, [])
        for reads_ledger, dashboards in groupby(DASHBOARDS, lambda dashboard: dashboard.reads_ledger):
            job_filter = Filter(times=whole_days if reads_ledger else times)
            answers = answer_dashboards(self._archive, list(dashboards), job_filter, sparklines=True)
            report.dashboards += answers.dashboards
        warnings = omission_warnings(self._archive.omissions) if self._paths else [Sentence(SAMPLE_NOTE, "warning")]
        write_report(with_problems(self._archive, report, Filter(times=whole_days)), path, warnings)

    def keep(self) -> None:
        """Leave the server running, with its data."""
        self._server.detach()
        self._cleanup.pop_all()

    def next_steps(self) -> list[Sentence]:
        """Return commands to try on a server that is kept, and the command that stops the server."""
        url, directories = self._server.url, shlex.join([str(self._server.directory), self._state_dir])
        lines = [
            f"The server keeps running at {url}. Try:",
            *(f"  condor-archiver {command} --url {url}" for command in self._commands_to_try()),
            "To stop it and delete its data:",
            f"  kill -9 {self._server.pid}; rm -r {directories}",
        ]
        return list(map(Sentence, lines))

    def _commands_to_try(self) -> Iterator[str]:
        since = " --since 1990-01-01" if self._paths else ""
        yield f"report jobs{since}" if self._paths else "report"  # files bring no snapshots
        yield from () if self._paths else ["problems"]
        among = all_of() if self._paths else term("Task", HELD_TASK)  # the task's user has jobs in the queue too
        worst = {"size": 1, "_source": ["UserName", "UserId"], "sort": [{"JobFailed": "desc"}]}
        for hit in self._archive.search(Search("jobs", among, options=worst))["hits"]["hits"]:
            yield f"job {shlex.quote(hit['_id'])}"
            if user := people_of(self._archive).name_in(hit.get("_source", {})):
                yield f"advise --user {shlex.quote(user)}{since}"
                if not self._paths:
                    yield f"why --user {shlex.quote(user)}"
        if self.counts.refused:
            yield f"dead-letters list --state-dir {shlex.quote(self._state_dir)}"
