"""Turns a stream of bytes into text, whatever its compression and encoding."""

import codecs
import gzip
import io
import json
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from statistics import mode
from typing import IO, Any

from xopen import xopen

from archiver.core.errors import InputError

BLOCK_BYTES = 2**19
# History compresses 10 to 50 times; a run of one byte, 1,000 times and more.
MAX_EXPANSION = 500
EXPANSION_ALLOWANCE = 64 * 2**20


def bomb_error(origin: str, sign: str) -> InputError:
    return InputError(
        f"{origin} looks like a decompression bomb: {sign}", "If you trust it, decompress it yourself and pipe it in."
    )


class _CountingStream(io.RawIOBase):
    """Counts the bytes that are read. It has no file name, so `xopen` goes by the content."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.stream.read(len(buffer))
        buffer[: len(data)] = data
        self.bytes_read += len(data)
        return len(data)


def read_text(stream: IO[bytes], origin: str, encoding: str | None) -> tuple[Iterator[str], bool]:
    """Return the stream's text in blocks, and whether it was compressed. With no `encoding`, it is UTF-8, 16 or 32."""
    counted = _CountingStream(stream)
    buffered = io.BufferedReader(counted)
    # xopen's gzip reader, and its buffer around zstd's, drop the data that they hold when they meet damage.
    file = gzip.open(buffered) if buffered.peek().startswith(b"\x1f\x8b") else xopen(buffered, "rb", threads=0)  # noqa: SIM115
    if file is buffered:
        return _decode(iter(partial(file.read, BLOCK_BYTES), b""), origin, encoding), False
    unbuffered = file.detach() if isinstance(file, io.BufferedReader) else file
    return _decode(_decompressed_blocks(unbuffered, counted, origin), origin, encoding), True


def _decode(blocks: Iterator[bytes], origin: str, encoding: str | None) -> Iterator[str]:
    head = next(blocks, b"")
    # Many samples vote, so that a few bad bytes cannot decide. A crash can leave zeros.
    samples = islice(filter(any, (head[at : at + 4] for at in range(0, len(head), 4))), 64)
    encoding = encoding or mode([*map(json.detect_encoding, samples), "utf-8"])
    try:
        yield from codecs.iterdecode(chain([head], blocks), encoding, "replace")
    except UnicodeError as error:
        raise InputError(
            f"{origin} cannot be read as {encoding} ({error})",
            "Leave --encoding out, or name the byte order too, as in utf-16-le.",
        ) from None


def _decompressed_blocks(file: Any, counted: _CountingStream, origin: str) -> Iterator[bytes]:
    """Yield the decompressed bytes in blocks. On damage, yield what was read, then raise `InputError`."""
    block, size = bytearray(), 0
    try:
        # A read that fails loses its data, so reads are small.
        while piece := file.read1(min(4096, BLOCK_BYTES - len(block))):
            size += len(piece)
            if size > EXPANSION_ALLOWANCE + MAX_EXPANSION * counted.bytes_read:
                raise bomb_error(origin, f"it expands more than {MAX_EXPANSION} times")
            block += piece
            if len(block) == BLOCK_BYTES:
                yield bytes(block)
                block.clear()
    except InputError:
        raise
    except Exception as error:  # noqa: BLE001 - each format's library has errors of its own
        if block:
            yield bytes(block)
        raise InputError(
            f"{origin} is damaged or cut off ({error})", "The ads before that point were read; copy the file again."
        ) from None
    yield bytes(block)
