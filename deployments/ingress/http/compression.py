"""Expands a request's compressed body, and never to more than a limit."""

import sys
import zlib
from collections.abc import Callable
from typing import Protocol

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# A decompressor copies the input that follows its frame, so it is given only this much at a time.
_PIECE_BYTES = 64 * 1024
# A body may be several frames, which gzip calls members. An empty one costs time and no space.
_MOST_FRAMES = 4096


class CorruptBodyError(Exception):
    """The body is not what its Content-Encoding says."""


class _Decompressor(Protocol):
    """What zlib's and zstd's decompressors share. Each reads one frame."""

    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...

    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


def _gzip(start: bytes) -> _Decompressor:
    return zlib.decompressobj(16 + zlib.MAX_WBITS)


def _deflate(start: bytes) -> _Decompressor:
    """HTTP's deflate has zlib's header, but some clients leave that out."""
    has_header = start[0] & 0x0F == zlib.DEFLATED and int.from_bytes(start[:2]) % 31 == 0
    return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)


def _zstd(start: bytes) -> _Decompressor:
    return zstd.ZstdDecompressor()


ENCODINGS: dict[str, Callable[[bytes], _Decompressor]] = {
    "gzip": _gzip,
    "deflate": _deflate,
    "zstd": _zstd,
}
"""For each encoding, makes the decompressor of a frame that starts with the given bytes."""


def expand(body: bytes, encoding: str, most_bytes: int) -> bytes:
    """Returns what the body expands to, cut off after `most_bytes`. Other threads run meanwhile."""
    expanded = bytearray()
    position = 0
    for _ in range(_MOST_FRAMES):
        decompressor = ENCODINGS[encoding](body[position : position + 2])
        while not decompressor.eof:
            piece = body[position : position + _PIECE_BYTES]
            if not piece:
                raise CorruptBodyError("it is cut short")
            try:
                expanded += decompressor.decompress(piece, most_bytes - len(expanded))
            except (zlib.error, zstd.ZstdError) as error:
                raise CorruptBodyError(str(error).rpartition(": ")[2]) from None
            if len(expanded) == most_bytes:
                return bytes(expanded)
            position += len(piece)
        position -= len(decompressor.unused_data)
        if position == len(body):
            return bytes(expanded)
    raise CorruptBodyError(f"it has more than {_MOST_FRAMES} frames")
