"""What every source yields."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from archiver.ads.model import RawAd
from archiver.records.document import Document

BATCH_ADS = 500
BATCH_CHARACTERS = 4 * 2**20


@dataclass
class Batch:
    """Records that are converted, stored and acknowledged together."""

    ads: Sequence[RawAd] = ()
    documents: Sequence[Document] = ()  # such as snapshots, which need no converting
    refused: Sequence[tuple[Document, str]] = ()  # records that the source could not read, each with the reason
    acknowledge: Callable[[], None] | None = None  # moves the cursor, once each record is stored or a dead letter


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


def is_full(ads: Sequence[RawAd], characters: int, scale: int = 1) -> bool:
    return len(ads) >= scale * BATCH_ADS or characters >= scale * BATCH_CHARACTERS
