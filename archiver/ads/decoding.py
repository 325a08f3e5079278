"""Bytes to text, whatever the compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import zstandard

from archiver.errors import InputError

BLOCK_BYTES = 2**19
# History compresses 10 to 50 times; a run of one byte, 1,000 times and more.
MAX_EXPANSION = 500
EXPANSION_ALLOWANCE = 64 * 2**20
_CR_OUTSIDE_STRINGS = re.compile(r'(?:[^"\r]++|"(?:\\"|[^"])*+")*+\r')


def _as_latin1(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error("as_latin1", _as_latin1)


def decode_bytes(data: bytes) -> str:
    """UTF-8, with each byte that is not UTF-8 read as Latin-1."""
    return data.decode("utf-8", "as_latin1")


class _Rewound(io.RawIOBase):
    """A stream with its first bytes put back, which counts what is taken from it."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self.head, self.rest, self.taken = head, rest, 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        size = BLOCK_BYTES if size < 0 else size
        data, self.head = self.head[:size], self.head[size:]
        data = data or self.rest.read(size)
        self.taken += len(data)
        return data


def _read_zstd(stream: Any) -> Iterator[bytes]:
    # The library's file reader takes a cut-off file for a whole one. Small inputs bound each output.
    frame, inside = zstandard.ZstdDecompressor().decompressobj(), False
    while data := stream.read(512):
        while data:
            yield frame.decompress(data)
            data, inside = b"", not frame.eof
            if frame.eof:
                data, frame = frame.unused_data, zstandard.ZstdDecompressor().decompressobj()
    if inside:
        raise EOFError("the file ends inside a frame")


def _reader(open_file: Callable[[Any], Any]) -> Callable[[Any], Iterator[bytes]]:
    def read(stream: Any) -> Iterator[bytes]:
        file = open_file(stream)
        return iter(lambda: file.read1(BLOCK_BYTES), b"")

    return read


_DECOMPRESSORS = {
    b"\x1f\x8b": _reader(gzip.open),
    b"BZh": _reader(bz2.open),
    b"\xfd7zXZ\0": _reader(lzma.open),
    b"\x28\xb5\x2f\xfd": _read_zstd,
}


def _decompressor(head: bytes) -> Callable[[Any], Iterator[bytes]] | None:
    return next((opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), None)


def bomb_error(origin: str, sign: str) -> InputError:
    return InputError(
        f"{origin} looks like a decompression bomb: {sign}", "If you trust it, decompress it yourself and pipe it in."
    )


def _blocks(head: bytes, stream: IO[bytes], origin: str) -> Iterator[bytes]:
    decompress = _decompressor(head)
    if decompress is None:
        yield head
        yield from iter(lambda: stream.read(BLOCK_BYTES), b"")
        return
    compressed, produced, pending = _Rewound(head, stream), 0, bytearray()
    try:
        for piece in decompress(compressed):
            produced += len(piece)
            if produced > EXPANSION_ALLOWANCE + MAX_EXPANSION * compressed.taken:
                raise bomb_error(origin, f"it expands more than {MAX_EXPANSION} times")
            pending += piece
            while len(pending) >= BLOCK_BYTES:
                yield bytes(pending[:BLOCK_BYTES])
                del pending[:BLOCK_BYTES]
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
        if pending:
            yield bytes(pending)
        raise InputError(
            f"{origin} is damaged or cut off ({error})", "The ads before that point were read; copy the file again."
        ) from None
    yield bytes(pending)


def _decoder(head: bytes) -> codecs.IncrementalDecoder:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return codecs.getincrementaldecoder("utf-32")("replace")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return codecs.getincrementaldecoder("utf-16")("replace")
    even, odd = head[:200:2].count(0), head[1:200:2].count(0)
    if abs(even - odd) > len(head[:200]) // 4:
        return codecs.getincrementaldecoder("utf-16-be" if even > odd else "utf-16-le")("replace")
    return codecs.getincrementaldecoder("utf-8-sig")("as_latin1")


def read_text(stream: IO[bytes], origin: str) -> tuple[Iterator[str], bool]:
    """The stream's text in blocks, with each line ended by one line feed; and whether it was compressed."""
    head = stream.read(BLOCK_BYTES)
    return _decode(_blocks(head, stream, origin)), _decompressor(head) is not None


def _decode(blocks: Iterator[bytes]) -> Iterator[str]:
    decoder, line_end, held = None, None, ""
    for block in blocks:
        decoder = decoder or _decoder(block)
        text, held = held + decoder.decode(block), ""
        # The file's start decides, so that carriage returns in a user's long string cannot forge lines.
        line_end = line_end or ("\r" if "\n" not in text and _CR_OUTSIDE_STRINGS.match(text) else "\r\n")
        if "\r" in text:
            if text.endswith("\r"):
                text, held = text[:-1], "\r"
            text = text.replace(line_end, "\n")
        yield text
    if decoder:
        yield decoder.decode(b"", final=True) + held.replace("\r", "\n")
