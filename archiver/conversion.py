"""Ads to documents, deciding for each whether it is kept, filtered or refused."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from archiver.ads.model import Ad, RawAd, Role
from archiver.ads.reading import holds_several_jobs, parse, separate
from archiver.config import Config
from archiver.hooks.runner import HookRunner
from archiver.logs import warn_sparingly
from archiver.records.derived import UNFINISHED
from archiver.records.document import Document, Place, is_expired, period
from archiver.records.normalise import Normaliser

_JOB_ID = re.compile(r"(?<![\w@.-])[\w@.-]{1,255}#\d+\.\d+#\d+")
FILTERS = {
    "unfinished": "still in the queue: condor_q output is not history",
    "cut_off": "cut off by the end of the file, which may still be being written",
    "not_an_attempt": "epoch records other than attempts",
    "outside_range": "outside --since and --until",
    "expired": "older than the retention",
    "hook": "dropped by a site hook",
}


@dataclass
class Converted:
    documents: list[Document] = field(default_factory=list)
    refused: list[tuple[Document, str]] = field(default_factory=list)
    filtered: Counter[str] = field(default_factory=Counter)  # by key of FILTERS


class Converter:
    """With `archiving` off, as for `convert`, unfinished and expired jobs are kept too."""

    def __init__(self, config: Config, *, archiving: bool = True, since: int = 0, until: int | None = None) -> None:
        self.config = config
        self.archiving = archiving
        self.since, self.until = since, until
        self.normaliser = Normaliser(config)
        self.hooks = HookRunner(config.hooks, config.records) if config.hooks.functions else None

    def convert(self, ads: Iterable[RawAd], source: str) -> Converted:
        result = Converted()
        result.documents = list(self.stream(ads, source, result))
        return result

    def stream(self, ads: Iterable[RawAd], source: str, result: Converted) -> Iterator[Document]:
        """The documents one at a time, which keeps the work in the processor's cache. The rest goes to `result`."""
        note = {"at": int(time.time()), "source": source}
        for raw in ads:
            try:
                documents = self._convert(raw, note, result)
            except Exception as error:  # noqa: BLE001 - one ad that trips a bug must not hold up the others
                # Only the id is kept, since nothing else has passed the rules on secrets and privacy.
                named = _JOB_ID.search(raw.text)
                stub = Document(
                    Place("jobs", "", 0), {"GlobalJobId": named[0] if named else _origin(raw)}, 0, _origin(raw)
                )
                result.refused.append((stub, f"conversion failed with {type(error).__name__}: please report this"))
                continue
            kept = self.hooks.apply(documents) if self.hooks else documents
            if len(kept) < len(documents):
                result.filtered["hook"] += len(documents) - len(kept)
            yield from kept

    def is_in_range(self, end: int) -> bool:
        return self.since <= end and (self.until is None or end < self.until)

    def is_expired(self, place: Place) -> bool:
        keep = self.config.retention.of(place.kind)
        return bool(keep) and is_expired(period(place.kind, place.time), keep, time.time())

    def _convert(self, raw: RawAd, note: dict[str, object], result: Converted) -> list[Document]:
        if raw.role is Role.OTHER or raw.role is Role.CUT_OFF:
            if raw.role is Role.CUT_OFF:
                warn_sparingly("skipped an ad that the file's end cuts off", at=_origin(raw))
            result.filtered["cut_off" if raw.role is Role.CUT_OFF else "not_an_attempt"] += 1
            return []
        ad = parse(raw)
        joined = holds_several_jobs(raw, ad)
        if joined and len(parts := separate(raw)) > 1:
            return [document for part in parts for document in self._convert(part, note, result)]
        document = self.normaliser.document(ad, "attempts" if raw.role is Role.ATTEMPT else "jobs", _origin(raw))
        if raw.imported:
            # The lowest rank, so that it never replaces what was read from HTCondor itself.
            document.body["flags"] = [*document.body.get("flags", ()), "adstash"]
            document = document._replace(rank=1)
        if ad.unparsed or ad.trimmed:
            _report(raw, ad)
        if fault := _fault(raw, ad, document, joined=joined):
            result.refused.append((document._replace(place=Place("jobs", "", 0)), fault))
        elif reason := self._filter(raw, document):
            result.filtered[reason] += 1
        else:
            if self.archiving:
                document.body["archived"] = {**note, "withheld": len(ad.withheld)}
            return [document]
        return []

    def _filter(self, raw: RawAd, document: Document) -> str | None:
        place = document.place
        if self.archiving and raw.role is Role.UNKNOWN and document.body.get("JobStatus") in UNFINISHED:
            return "unfinished"
        if not self.is_in_range(place.time):
            return "outside_range"
        return "expired" if self.archiving and self.is_expired(place) else None


def _origin(raw: RawAd) -> str:
    return f"{raw.origin}:{raw.line}" if raw.line else raw.origin


def _report(raw: RawAd, ad: Ad) -> None:
    for number, line in ad.unparsed:
        where = f"{raw.origin}:{number}" if raw.line else raw.origin
        warn_sparingly("cannot parse a line; it is kept in the field `unparsed`", at=where, line=line[:120])
    if ad.trimmed:
        warn_sparingly("an ad is past the limits, and was trimmed", at=_origin(raw), how=ad.trimmed[0][:200])


def _fault(raw: RawAd, ad: Ad, document: Document, *, joined: bool) -> str | None:
    ad_type = ad.values.get("mytype")
    # A slot's ad has the GlobalJobId of the job that it runs.
    if raw.role is Role.UNKNOWN and type(ad_type) is str and ad_type.lower() not in ("job", ""):
        return (
            f"a daemon's ad of type {ad_type[:40]}, not a job's: give condor_history output, not condor_status output"
        )
    if not document.place.id:
        return "no job identity: the ad lacks a usable GlobalJobId; save whole ads, or add that to -attributes"
    if joined:
        return "several jobs run together: put a blank line between ads, or give the files one by one"
    return None
