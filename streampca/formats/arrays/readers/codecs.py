"""Decoding one chunk into memory that is already there."""

import gzip
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streampca.core.tiles import Array

# What compression can add to a chunk that does not compress.
SLACK_BYTES = 4096
_DECODE_IN_PLACE = ("zstd", "blosc")
# Put at the end of a buffer, and still there after decoding a chunk that is too short.
_END_MARK = b"\x9e\x37\x79\xb9\x7f\x4a\x7c\x15"
_BLOSC_HEADER_BYTES = 16
# The most that a checksum adds to a chunk before it is compressed.
_CHECKSUM_BYTES = 8


class Decoder:
    """Undoes a chain of numcodecs codecs, which are given in decoding order."""

    def __init__(self, configurations: Sequence[Mapping[str, Any]]) -> None:
        from numcodecs import get_codec

        self._codecs = [get_codec(dict(configuration)) for configuration in configurations]

    def decode_into(self, raw: Any, out: Array) -> None:
        """Fill an array of bytes with a chunk, or refuse a chunk of another length."""
        for codec in self._codecs:
            name, is_last = codec.codec_id, codec is self._codecs[-1]
            if name == "blosc":
                _check_blosc_length(raw)
            if name in _DECODE_IN_PLACE and is_last:
                raw = _decode_in_place(codec, raw, out)
            elif name == "shuffle":
                raw = _unshuffle(raw, codec.elementsize, out if is_last else None)
            elif name == "gzip":
                raw = _gunzip(raw, len(out))
            elif name == "zlib":
                raw = zlib.decompress(raw, bufsize=len(out) + _CHECKSUM_BYTES)
            else:
                raw = codec.decode(raw)
        if raw is not out:
            out[:] = _as_bytes(raw, len(out))

    def decode_each_into(self, chunks: Sequence[bytes], stack: Array) -> None:
        """Decode a chunk into each row. Frames of zstd can be joined and decoded by one call."""
        if [codec.codec_id for codec in self._codecs] == ["zstd"]:
            self.decode_into(b"".join(chunks), stack.reshape(-1))
            return
        for raw, row in zip(chunks, stack, strict=True):
            self.decode_into(raw, row)


def check_length(length: int, expected: int) -> None:
    """Refuse a decoded chunk of the wrong length."""
    if length != expected:
        raise EOFError(f"it holds {length:,} bytes, not {expected:,}")


def _as_bytes(raw: Any, expected: int) -> Array:
    values = np.frombuffer(raw, np.uint8)
    check_length(len(values), expected)
    return values


def _check_blosc_length(raw: Any) -> None:
    """Refuse a truncated chunk, since Blosc trusts its header and would read past the end."""
    declared = int.from_bytes(bytes(raw[_BLOSC_HEADER_BYTES - 4 : _BLOSC_HEADER_BYTES]), "little")
    if len(raw) < max(declared, _BLOSC_HEADER_BYTES):
        raise EOFError("it is truncated")


def _decode_in_place(codec: Any, raw: Any, out: Array) -> Any:
    """Decode into `out`. If that may not have filled it, decode afresh, which gives the length."""
    end, mark = out.data[-len(_END_MARK) :], _END_MARK[: len(out)]
    end[:] = mark
    codec.decode(raw, out)
    return codec.decode(raw) if end == mark else out


def _unshuffle(raw: Any, item_bytes: int, out: Array | None) -> Array:
    """Put the bytes of each item together again. numcodecs would hold the GIL meanwhile."""
    shuffled, item_bytes = np.frombuffer(raw, np.uint8), max(item_bytes, 1)
    if out is None or len(out) != len(shuffled):
        out = np.empty_like(shuffled)
    whole_items = len(shuffled) - len(shuffled) % item_bytes  # HDF5 leaves the rest as it is
    for number, plane in enumerate(shuffled[:whole_items].reshape(item_bytes, -1)):
        out[number:whole_items:item_bytes] = plane
    out[whole_items:] = shuffled[whole_items:]
    return out


def _gunzip(raw: Any, expected_bytes: int) -> bytes:
    """Decompress in one allocation, or else member by member, as parallel compressors write."""
    first_member = zlib.decompress(raw, wbits=31, bufsize=expected_bytes)
    return first_member if len(first_member) == expected_bytes else gzip.decompress(bytes(raw))
