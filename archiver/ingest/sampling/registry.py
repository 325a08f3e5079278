"""Lists the kinds of snapshot that are sampled from the pools."""

from typing import Any

from archiver.ingest.sampling import demand, factories, negotiators, queue, schedds, slots
from archiver.ingest.sampling.kind import Reader, SnapshotKind

POOL_KINDS: list[SnapshotKind[Any]] = [
    queue.QUEUE,
    demand.DEMAND,
    schedds.SCHEDDS,
    slots.SLOTS,
    negotiators.NEGOTIATORS,
    factories.FACTORIES,
]


def readers() -> dict[str, Reader[Any]]:
    return {kind.reader.name: kind.reader for kind in POOL_KINDS}
