"""Defines the batch, which every source yields, and cuts a stream into batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from archiver.classad.model import RawAd
from archiver.records.document import Document

Item = TypeVar("Item")

BATCH_ADS = 500
# A larger batch costs the server fewer mapping updates, and its worker about 36 kB for each ad.
BACKFILL_BATCH_ADS = 1500
_CHARACTERS_PER_AD = 8400  # a batch has fewer ads if they are longer than this


@dataclass
class Batch:
    """Records that are converted, stored and acknowledged together."""

    ads: Sequence[RawAd] = ()
    documents: Sequence[Document] = ()  # such as snapshots, which need no converting
    refused: Sequence[tuple[Document, str]] = ()  # records that the source could not read, each with the reason
    acknowledge: Callable[[], None] | None = None  # moves the cursor, once each record is stored or a dead letter
    before_hooks: Sequence[Document] = ()  # jobs that are converted, and have yet to pass the hooks


def in_batches(ads: Iterable[RawAd]) -> Iterator[Batch]:
    batch: list[RawAd] = []
    characters = 0
    for raw in ads:
        batch.append(raw)
        characters += len(raw.text)
        if is_full(batch, characters):
            yield Batch(batch)
            batch, characters = [], 0
    if batch:
        yield Batch(batch)


def in_chunks(items: Iterable[Item], size: int = BATCH_ADS) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


def is_full(ads: Sequence[RawAd], characters: int, max_ads: int = BATCH_ADS) -> bool:
    return len(ads) >= max_ads or characters >= max_ads * _CHARACTERS_PER_AD
