"""Asking a daemon for its history, through the bindings or through `condor_history`."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

from archiver import workers
from archiver.ads.framing import NoAdsError, read_raw_ads
from archiver.ads.long_form import parse_long
from archiver.ads.model import Ad, RawAd, Role
from archiver.ads.other_forms import quote
from archiver.ads.reading import parse
from archiver.errors import SourceError
from archiver.logs import log
from archiver.records.document import LOCATING_ATTRIBUTES, locate
from archiver.sources.history.cursor import Entry
from archiver.sources.pool import Daemon, bindings, failure_of, remote_setting, to_ad, to_raw_ad

# The bindings return one whole list, at 55 KB an ad, and each query scans from the newest record again.
PAGE = 2500
CONSTRAINT_CHARACTERS = 90_000  # the daemon refuses 100,000
_NO_LIMIT = "2000000000"
_DEFAULT_SCAN_LIMITS = (10_000, 50_000)
_JOB_ID = re.compile(r'GlobalJobId = "([^"\\\n]{1,100})"(?:\n|$)')


def source_name(daemon: Daemon, kind: str) -> str:
    return f"{'epochs' if (daemon.kind, kind) == ('schedd', 'attempts') else daemon.kind}:{daemon.name}"


class HistoryReader:
    """`kind` is `jobs`, or `attempts` for a schedd's epochs and a startd's history."""

    def __init__(self, daemon: Daemon, kind: str, *, use_tool: bool) -> None:
        self.daemon, self.kind = daemon, kind
        self.name = source_name(daemon, kind)
        self.started = daemon.started
        self._role = Role.HISTORY if kind == "jobs" else Role.ATTEMPT
        # The tool often fails to find a startd by name. Given an address, it does not pass on its options.
        self._tool = shutil.which("condor_history") if use_tool and daemon.kind == "schedd" else None
        self._plain = _is_plain(LOCATING_ATTRIBUTES[kind])
        self._since: str | None = None
        self.odd = 0

    @property
    def streams(self) -> bool:
        """Whether `fetch` can take any number of records at once."""
        return self._tool is not None

    def listing(self, stop_at: str | None = None, most: int | None = None) -> list[Entry]:
        """The records after the newest one of the job `stop_at`, oldest first; or only the `most` newest.

        Odd records are left out, and counted in `odd`. With `stop_at` and `most`, one ends the listing instead.
        """
        plain, attributes = self._plain, LOCATING_ATTRIBUTES[self.kind]
        self.odd, self._since = 0, f"{plain} && GlobalJobId =?= {quote(stop_at)}" if stop_at else None
        if stop_at and most:
            return list(map(self._entry, self._project(None, attributes, most, f"!{plain} || {self._since}")))[::-1]
        entries = list(map(self._entry, self._project(plain, attributes, most, self._since)))[::-1]
        self.odd = sum(1 for _ in self._project(f"!{plain}", ["ClusterId"], most, self._since))
        return entries

    def newest(self, most: int) -> list[Entry]:
        """The end of a listing, from a scan that goes no further. It is shorter if it meets an odd record."""
        self.odd = 0
        found = self._project(None, LOCATING_ATTRIBUTES[self.kind], most, f"!{self._plain}")
        return list(map(self._entry, found))[::-1]

    def stream_all(self) -> Iterator[RawAd] | None:
        """The whole history in one scan, newest first. None without a tool that works."""
        return self._try_tool([])

    def _try_tool(self, options: list[str]) -> Iterator[RawAd] | None:
        if not self._tool:
            return None
        ads = self._stream(options)
        try:
            return chain(list(islice(ads, 1)), ads)
        except SourceError as error:
            log.warning("condor_history failed, so the bindings are used", cause=error.problem)
            self._tool = None
            return None

    def time_of(self, raw: RawAd) -> int:
        return self._entry(parse(raw)).time

    def _project(
        self, constraint: str | None, attributes: list[str], most: int | None, since: str | None
    ) -> Iterator[Ad]:
        """Newest first."""
        options = ["-constraint", constraint or "true", "-attributes", ",".join(attributes)]
        if most is None and (ads := self._try_tool([*options, *(["-since", since] if since else [])])):
            return (parse_long(raw.text) for raw in ads)
        return map(to_ad, reversed(list(self._query(constraint, attributes, most or -1, since))))

    def fetch_odd(self) -> Iterator[RawAd]:
        """The odd records that the last listing left out."""
        if self._tool:
            return self._stream(["-constraint", f"!{self._plain}", *(["-since", self._since] if self._since else [])])
        return (to_raw_ad(ad, self.name, self._role) for ad in self._query(f"!{self._plain}", [], -1, self._since))

    def fetch(self, expected: Counter[str], clusters: Sequence[int | None], *, stop_early: bool) -> Iterator[RawAd]:
        """The records of these jobs, each counted off `expected`, which ends up holding those that did not come."""
        constraint = _constraint(list(expected), clusters, self._plain) if len(expected) <= PAGE else ""
        left = expected.total()
        if self._tool:
            fits = 0 < len(constraint) < CONSTRAINT_CHARACTERS
            ads = self._stream(["-constraint", constraint] if fits else [])
        else:
            classads = self._query(constraint, [], left if stop_early else -1, None)
            ads = (to_raw_ad(classad, self.name, self._role) for classad in classads)
        with contextlib.closing(ads):  # type: ignore[type-var]
            for raw in ads:
                if (job_id := self._job_id(raw)) in expected:
                    left -= expected[job_id] > 0
                    expected[job_id] -= 1
                    yield raw
                    if stop_early and not left:
                        return

    def is_cut(self, count: int) -> bool:
        """Whether a whole listing of that length ended at the scan limit, which the daemon does not say."""
        return count > 0 and count + self.odd in self._scan_limits

    @cached_property
    def _scan_limits(self) -> tuple[int, ...]:
        setting = remote_setting(self.daemon, "HISTORY_HELPER_MAX_HISTORY") or ""
        return (int(setting),) if setting.isdecimal() else _DEFAULT_SCAN_LIMITS

    def _entry(self, ad: Ad) -> Entry:
        place, cluster = locate(self.kind, ad.values), ad.values.get("clusterid")
        if place is None:
            return Entry("", 0, "", None)
        return Entry(place.id, place.time, ad.values["globaljobid"], cluster if type(cluster) is int else None)

    def _job_id(self, raw: RawAd) -> str:
        start = raw.text.find("\nGlobalJobId = ") + 1
        found = _JOB_ID.match(raw.text, start)
        return found[1] if found and found[1].strip() else self._entry(parse(raw)).job_id

    def _query(self, constraint: str | None, attributes: list[str], most: int, since: str | None) -> Iterator[Any]:
        """Oldest first. Each ad is freed once it has been taken."""
        import classad2

        htcondor = bindings()
        workers.beat()
        try:
            if self.daemon.kind == "startd":
                ask = htcondor.Startd(self.daemon.ad()).history
            elif self.kind == "attempts":
                ask = partial(htcondor.Schedd(self.daemon.ad()).jobEpochHistory, ad_type="EPOCH")
            else:
                ask = htcondor.Schedd(self.daemon.ad()).history
            classads = ask(constraint, attributes, most, classad2.ExprTree(since) if since else None)
        except (htcondor.HTCondorException, OSError, RuntimeError) as error:
            raise self._failed(failure_of(error)) from None
        workers.beat()
        while classads:
            yield classads.pop()

    def _stream(self, options: list[str]) -> Iterator[RawAd]:
        """Newest first."""
        source = ["-epochs"] if self.kind == "attempts" else []
        command = [str(self._tool), "-pool", self.daemon.pool, "-name", self.daemon.name, *source]
        command += ["-scanlimit", _NO_LIMIT, "-stream-results", "-long", *options]
        workers.beat()
        with tempfile.TemporaryFile() as complaints:
            try:
                process = subprocess.Popen(
                    command,
                    # The tool refuses -epochs unless this machine names such a file too, which it then never reads.
                    env={"_condor_JOB_EPOCH_HISTORY": os.devnull, **os.environ},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=complaints,
                    preexec_fn=partial(workers.die_with, os.getpid()),
                )
            except OSError as error:
                raise self._failed(f"cannot run {self._tool}: {error.strerror}") from None
            with process, contextlib.ExitStack() as cleanup:
                cleanup.callback(process.kill)
                assert process.stdout is not None
                last: list[RawAd] = []  # held back, since a tool that fails may have printed half of it
                for raw in self._ads_in(process.stdout):
                    yield from last
                    last = [raw]
                if process.wait():
                    complaints.seek(0)
                    raise self._failed(" ".join(complaints.read(300).decode(errors="replace").split()))
                yield from last

    def _ads_in(self, stream: Any) -> Iterator[RawAd]:
        with contextlib.suppress(NoAdsError):
            for number, raw in enumerate(read_raw_ads(stream, self.name, self._role)):
                if number % 500 == 0:
                    workers.beat()
                yield raw._replace(line=0)

    def _failed(self, cause: str) -> SourceError:
        return SourceError(
            f"cannot read the history of {self.name}: {cause or 'condor_history failed'}",
            "Check that the daemon runs, keeps this history and grants us READ; `condor-archiver doctor` tests that.",
        )


def _is_plain(attributes: list[str]) -> str:
    """A constraint that holds when a record's id is a string, and its other listed attributes numbers or absent.

    Any other record is odd, and is only ever asked for whole. A daemon follows the references of a projected
    expression, so a user could make a listing take for ever. `unparse` reads one without following any.
    """
    texts = ', ",", '.join(f"unparse({name})" for name in attributes)
    text, quote_mark = "[ !#-~]*", "[^ !#-~]"  # spelled so that neither ClassAd syntax needs an escape
    return f'regexp("^({quote_mark}{text}{quote_mark})?(,(-?[0-9.]+|undefined)?)*$", strcat({texts}))'


def _constraint(job_ids: list[str], clusters: Sequence[int | None], plain: str) -> str:
    named = f"member(GlobalJobId, {{{','.join(quote(job_id) for job_id in job_ids if job_id)}}})"
    if "" in job_ids:
        return f'{plain} && (!isString(GlobalJobId) || size(GlobalJobId) > 400 || GlobalJobId == "" || {named})'
    numbers = [cluster for cluster in clusters if cluster is not None]
    # Two comparisons spare the daemon the long list for most of the records that it scans.
    within = f"ClusterId >= {min(numbers)} && ClusterId <= {max(numbers)} && " if len(numbers) == len(clusters) else ""
    return f"{within}{plain} && {named}"
