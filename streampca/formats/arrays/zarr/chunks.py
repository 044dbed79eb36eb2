"""Zarr chunks decoded straight into reused buffers.

zarr's own pipeline allocates and copies each chunk several times, which costs as much as
decompressing it. Layouts that are not handled here are left to it.
"""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array, Buffer
from streampca.data.buffers import borrowed
from streampca.formats.arrays.boxes import Box, chunks_in, masked_at, overlap, shape_of
from streampca.formats.arrays.zarr.layout import fill_of, is_regular
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location

_BYTE_CODECS = ("zstd", "blosc", "gzip", "crc32c")
_DECODE_IN_PLACE = ("zstd", "blosc")
# Put at the end of a buffer, and still there after decoding a chunk that is too short.
_END_MARK = np.frombuffer(b"\x9e\x37\x79\xb9\x7f\x4a\x7c\x15", np.uint8)
_BLOSC_HEADER_BYTES = 16
# What compression can add to a chunk that does not compress.
_SLACK_BYTES = 4096
# Chunks narrower than this are copied much faster into columns than into rows.
_NARROW_CHUNK = 8
# Remote chunks are asked for together, up to this many bytes and requests.
PREFETCH_BYTES = 16 << 20
_MOST_REQUESTS = 64


@dataclass(frozen=True, kw_only=True)
class ChunkReader:
    """Reads an array that has one file for each chunk."""

    folder: Location
    metadata_file: str
    chunks: tuple[int, ...]
    dtype: np.dtype
    fill: Any
    key_format: str  # gives a chunk's file from its index
    stored_axes: tuple[int, ...]  # the order of the axes within a chunk
    codecs: tuple[Mapping[str, Any], ...]  # numcodecs configurations, in decoding order

    @classmethod
    def of(cls, array: Any, folder: Location) -> ChunkReader | None:
        """Return a reader, or None for shards and for codecs that only zarr knows."""
        metadata, axes = array.metadata.to_dict(), tuple(range(array.ndim))
        if not is_regular(array) or metadata.get("storage_transformers"):
            return None
        dtype, key_parts = np.dtype(array.dtype), ["{}"] * array.ndim
        if metadata["zarr_format"] == 2:
            metadata_file, separator = ".zarray", metadata.get("dimension_separator", ".")
            axes = axes[::-1] if metadata["order"] == "F" else axes
            codecs = [codec.get_config() for codec in (*array.filters, *array.compressors)]
        else:
            encoding = metadata["chunk_key_encoding"]
            metadata_file, separator = "zarr.json", encoding["configuration"]["separator"]
            if encoding["name"] == "default":
                key_parts.insert(0, "c")
            codecs = []
            for codec in metadata["codecs"]:
                settings = codec.get("configuration", {})
                if codec["name"] == "transpose":
                    axes = tuple(axes[axis] for axis in settings["order"])
                elif codec["name"] == "bytes":
                    dtype = dtype.newbyteorder(">" if settings.get("endian") == "big" else "<")
                elif codec["name"] in _BYTE_CODECS:
                    codecs.append({"id": codec["name"]})
                else:
                    return None
        return cls(
            folder=folder,
            metadata_file=metadata_file,
            chunks=array.chunks,
            dtype=dtype,
            fill=fill_of(array),
            key_format=separator.join(key_parts),
            stored_axes=axes,
            codecs=tuple(reversed(codecs)),
        )

    @property
    def chunk_bytes(self) -> int:
        """The size of a decoded chunk."""
        return prod(self.chunks) * self.dtype.itemsize

    def fetch(self, boxes: Sequence[Box]) -> Iterator[Array]:
        """Yield the values of each box."""
        covers = [chunks_in(box, self.chunks) for box in boxes]
        keys = [self.key_format.format(*index) for cover in covers for index in cover]
        with borrowed() as stored, borrowed() as decoded, borrowed() as joined:
            files = self._read(keys, stored) if self.folder.local else self._download(keys)
            chunks = self._decoded(keys, files, decoded)
            for box, cover in zip(boxes, covers, strict=True):
                yield self._assemble(box, cover, chunks, joined)

    def _assemble(
        self, box: Box, cover: list[tuple[int, ...]], chunks: Iterator[Array | None], buffer: Buffer
    ) -> Array:
        """Put a box together from the next chunks. One that lies within a chunk is not copied."""
        shape, values, absent = shape_of(box), None, []
        for index in cover:
            chunk = next(chunks)
            in_chunk, in_box = overlap(box, index, self.chunks)
            if chunk is not None and len(cover) == 1:
                return chunk[in_chunk]
            if values is None:
                by_column = self.chunks[-1] < min(_NARROW_CHUNK, shape[-1])
                values = buffer.take(shape, self.dtype, by_column)
            if chunk is None:
                absent.append(in_box)
            values[in_box] = self.fill if chunk is None else chunk[in_chunk]
        return np.empty(shape, self.dtype) if values is None else masked_at(absent, values)

    def _read(self, keys: list[str], buffer: Buffer) -> Iterator[Any]:
        """Yield the bytes of each local chunk, or None if it is absent."""
        for key in keys:
            try:
                with open(f"{self.folder.path}/{key}", "rb") as file:
                    size = file.seek(0, 2)
                    # Sizes vary from chunk to chunk; the largest is asked for at once.
                    raw = buffer.take((max(size, self.chunk_bytes + _SLACK_BYTES),), np.uint8)
                    file.seek(0)
                    raw = raw[: file.readinto(raw[:size].data)]
            except FileNotFoundError:
                yield None
            else:
                yield raw

    def _download(self, keys: list[str]) -> Iterator[Any]:
        """Yield the bytes of each remote chunk, or None if it is absent."""
        together = min(max(PREFETCH_BYTES // self.chunk_bytes, 2), _MOST_REQUESTS)
        for start in range(0, len(keys), together):
            paths = [f"{self.folder.path}/{key}" for key in keys[start : start + together]]
            whole = [None] * len(paths)
            for raw in self.folder.fs.cat_ranges(paths, whole, whole):
                if isinstance(raw, BaseException) and not isinstance(raw, FileNotFoundError):
                    raise raw
                yield None if isinstance(raw, FileNotFoundError) else raw

    def _decoded(
        self, keys: list[str], files: Iterator[Any], buffer: Buffer
    ) -> Iterator[Array | None]:
        """Yield the values of each chunk, or None if it is absent."""
        from numcodecs import get_codec

        codecs = [get_codec(dict(config)) for config in self.codecs]
        shape = tuple(self.chunks[axis] for axis in self.stored_axes)
        axes = tuple(np.argsort(self.stored_axes))
        array_was_seen = False
        for key in keys:
            with explain_read_errors(f"{self.folder}, chunk {key}"):
                raw, chunk = next(files), None
                if raw is not None:
                    chunk = self._decode(raw, codecs, buffer).reshape(shape).transpose(axes)
                elif not array_was_seen:  # an array that is gone must not read as fill values
                    if not (self.folder / self.metadata_file).exists():
                        raise FileNotFoundError("the array is no longer there")
                    array_was_seen = True
            yield chunk

    def _decode(self, raw: Any, codecs: list[Any], buffer: Buffer) -> Array:
        for codec in codecs:
            if codec.codec_id == "blosc":
                _check_blosc_length(raw)
            if codec is codecs[-1] and codec.codec_id in _DECODE_IN_PLACE:
                raw = _decode_into(codec, raw, buffer.take((self.chunk_bytes,), np.uint8))
            elif codec.codec_id == "gzip":
                raw = _gunzip(raw, self.chunk_bytes)
            else:
                raw = codec.decode(raw)
        values = np.frombuffer(raw, np.uint8)
        if len(values) != self.chunk_bytes:
            raise EOFError(f"it holds {len(values):,} bytes, not {self.chunk_bytes:,}")
        return values.view(self.dtype)


def _check_blosc_length(raw: Any) -> None:
    """Refuse a truncated chunk, since Blosc trusts its header and would read past the end."""
    declared = int.from_bytes(bytes(raw[_BLOSC_HEADER_BYTES - 4 : _BLOSC_HEADER_BYTES]), "little")
    if len(raw) < max(declared, _BLOSC_HEADER_BYTES):
        raise EOFError("it is truncated")


def _decode_into(codec: Any, raw: Any, out: Array) -> Any:
    """Decode into `out`. If that may not have filled it, decode afresh, which gives the length."""
    end, mark = out[-len(_END_MARK) :], _END_MARK[: len(out)]
    end[:] = mark
    codec.decode(raw, out)
    return codec.decode(raw) if end.tobytes() == mark.tobytes() else out


def _gunzip(raw: Any, expected_bytes: int) -> bytes:
    """Decompress in one allocation, or else member by member, as parallel compressors write."""
    first_member = zlib.decompress(raw, wbits=31, bufsize=expected_bytes)
    return first_member if len(first_member) == expected_bytes else gzip.decompress(bytes(raw))
