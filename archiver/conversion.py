"""Ads to documents, deciding for each whether it is kept, filtered or refused."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from archiver.ads.model import Ad, RawAd, Role
from archiver.ads.reading import holds_several_jobs, parse, separate
from archiver.config import Config
from archiver.hooks.runner import HookRunner
from archiver.logs import warn_sparingly
from archiver.records.derived import UNFINISHED
from archiver.records.document import Document, Place, is_expired, period
from archiver.records.normalise import Normaliser

_GROUP = 8
_JOB_ID = re.compile(r"(?<![\w@.-])[\w@.-]{1,255}#\d+\.\d+#\d+")
FILTERS = {
    "unfinished": "still in the queue: condor_q output is not history",
    "cut_off": "incomplete, as the last ad of a file that is still being written is",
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
        """The documents, a few at a time so that they need not all be held. The rest goes to `result`."""
        note = {"at": int(time.time()), "source": source}
        wanted = (raw for raw in ads if self._is_whole_record(raw, result))
        while group := list(islice(wanted, _GROUP)):
            documents = []
            for raw, ad, document in self._read(group, result):
                if holds_several_jobs(raw, ad) and len(parts := separate(raw)) > 1:
                    yield from self.stream(parts, source, result)
                elif self._admits(raw, ad, document, result):
                    documents.append(_annotated(raw, ad, document, note) if self.archiving else document)
            kept = self.hooks.apply(documents) if self.hooks else documents
            if len(kept) < len(documents):
                result.filtered["hook"] += len(documents) - len(kept)
            yield from kept

    def is_in_range(self, end: int) -> bool:
        return self.since <= end and (self.until is None or end < self.until)

    def is_expired(self, place: Place) -> bool:
        keep = self.config.retention.of(place.kind)
        return bool(keep) and is_expired(period(place.kind, place.time), keep, time.time())

    @staticmethod
    def _is_whole_record(raw: RawAd, result: Converted) -> bool:
        if raw.role is Role.CUT_OFF:
            warn_sparingly("skipped an ad that is cut off", at=_origin(raw))
            result.filtered["cut_off"] += 1
        elif raw.role is Role.OTHER:
            result.filtered["not_an_attempt"] += 1
        return raw.role not in (Role.CUT_OFF, Role.OTHER)

    def _read(self, group: list[RawAd], result: Converted) -> list[tuple[RawAd, Ad, Document]]:
        try:
            ads = [(parse(raw), "attempts" if raw.role is Role.ATTEMPT else "jobs", _origin(raw)) for raw in group]
            return list(zip(group, (ad for ad, _, _ in ads), self.normaliser.documents(ads), strict=True))
        except Exception as error:  # noqa: BLE001 - one ad that trips a bug must not hold up the others
            if len(group) > 1:
                return [each for raw in group for each in self._read([raw], result)]
            # Only the id is kept, since nothing else has passed the rules on secrets and privacy.
            named, origin = _JOB_ID.search(group[0].text), _origin(group[0])
            stub = Document(Place("jobs", "", 0), {"GlobalJobId": named[0] if named else origin}, 0, origin)
            result.refused.append((stub, f"conversion failed with {type(error).__name__}: please report this"))
            return []

    def _admits(self, raw: RawAd, ad: Ad, document: Document, result: Converted) -> bool:
        if ad.unparsed or ad.trimmed:
            _report(raw, ad)
        if fault := _fault(raw, ad, document):
            result.refused.append((document._replace(place=Place("jobs", "", 0)), fault))
            return False
        if reason := self._filter(raw, document):
            result.filtered[reason] += 1
        return not reason

    def _filter(self, raw: RawAd, document: Document) -> str | None:
        place = document.place
        if self.archiving and raw.role is Role.UNKNOWN and document.body.get("JobStatus") in UNFINISHED:
            return "unfinished"
        if not self.is_in_range(place.time):
            return "outside_range"
        return "expired" if self.archiving and self.is_expired(place) else None


def _annotated(raw: RawAd, ad: Ad, document: Document, note: dict[str, object]) -> Document:
    document.body["archived"] = {**note, "withheld": len(ad.withheld)}
    if not raw.imported:
        return document
    # The lowest rank, so that it never replaces what was read from HTCondor itself.
    document.body["flags"] = [*document.body.get("flags", ()), "adstash"]
    return document._replace(rank=1)


def _origin(raw: RawAd) -> str:
    return f"{raw.origin}:{raw.line}" if raw.line else raw.origin


def _report(raw: RawAd, ad: Ad) -> None:
    for number, line in ad.unparsed:
        where = f"{raw.origin}:{number}" if raw.line else raw.origin
        warn_sparingly("cannot parse a line; it is kept in the field `unparsed`", at=where, line=line[:120])
    if ad.trimmed:
        warn_sparingly("an ad is past the limits, and was trimmed", at=_origin(raw), how=ad.trimmed[0][:200])


def _fault(raw: RawAd, ad: Ad, document: Document) -> str | None:
    ad_type = ad.values.get("mytype")
    # A slot's ad has the GlobalJobId of the job that it runs.
    if raw.role is Role.UNKNOWN and type(ad_type) is str and ad_type.lower() not in ("job", ""):
        return (
            f"a daemon's ad of type {ad_type[:40]}, not a job's: give condor_history output, not condor_status output"
        )
    if not document.place.id:
        return "no job identity: the ad lacks a usable GlobalJobId; save whole ads, or add that to -attributes"
    if holds_several_jobs(raw, ad):
        return "several jobs run together: put a blank line between ads, or give the files one by one"
    return None
