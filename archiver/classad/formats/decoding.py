"""Turns a stream of bytes into text, and decompresses the stream if need be."""

import codecs
import gzip
import io
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import webencodings  # type: ignore[import-untyped]
from xopen import xopen

from archiver.core.errors import InputError

BLOCK_BYTES = 2**19
# History compresses 10 to 50 times; a run of one byte, 1,000 times and more.
MAX_EXPANSION = 500
EXPANSION_ALLOWANCE = 64 * 2**20


def bomb_error(origin: str, evidence: str) -> InputError:
    return InputError(
        f"{origin} looks like a decompression bomb: {evidence}",
        "If you trust it, decompress it yourself and pipe it in.",
    )


class _CountingStream(io.RawIOBase):
    """Counts the bytes read. The stream has no file name, so `xopen` tells the compression from the content."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self.stream.readinto(buffer)  # type: ignore[attr-defined]
        self.bytes_read += size
        return size


def read_text(stream: IO[bytes], origin: str, encoding: str | None) -> tuple[Iterator[str], bool]:
    """Return the stream's text in blocks, and whether the stream was compressed.

    A byte-order mark of UTF-8 or UTF-16 overrides `encoding`, whose default is UTF-8.
    """
    encoding = encoding or "utf-8"
    counted = _CountingStream(stream)
    buffered = io.BufferedReader(counted)
    # xopen's gzip reader, and its buffer around zstd's, drop the data that they hold when they meet damage.
    file = gzip.open(buffered) if buffered.peek().startswith(b"\x1f\x8b") else xopen(buffered, "rb", threads=0)  # noqa: SIM115
    if file is buffered:
        return _decode(iter(partial(file.read, BLOCK_BYTES), b""), origin, encoding), False
    unbuffered = file.detach() if isinstance(file, io.BufferedReader) else file
    return _decode(_decompressed_blocks(unbuffered, counted, origin), origin, encoding), True


def _decode(blocks: Iterator[bytes], origin: str, encoding: str) -> Iterator[str]:
    # The library's own names follow the web, where `latin-1` is unknown and `ascii` means Windows-1252.
    default = webencodings.Encoding(encoding, codecs.lookup(encoding))
    try:
        yield from webencodings.iter_decode(blocks, default, errors="replace")[0]
    except UnicodeError as error:
        raise InputError(
            f"{origin} cannot be read as {encoding} ({error})",
            "Name the byte order too, as in --encoding utf-16-le.",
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
