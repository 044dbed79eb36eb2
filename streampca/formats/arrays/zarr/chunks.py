"""Zarr chunks decoded straight into reused buffers.

zarr's own pipeline allocates and copies each chunk several times, which costs as much as
decompressing it. Layouts that are not handled here are left to it.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array, Buffer
from streampca.data.buffers import borrowed
from streampca.formats.arrays.stored import Box
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location

_BYTE_CODECS = ("zstd", "blosc", "gzip", "crc32c")
_DECODE_IN_PLACE = ("zstd", "blosc")
_END_MARK = np.frombuffer(b"\x9e\x37\x79\xb9\x7f\x4a\x7c\x15", np.uint8)
PREFETCH_BYTES = 16 << 20
_MOST_REQUESTS = 64


@dataclass(frozen=True)
class ChunkReader:
    folder: Location
    metadata_file: str
    chunks: tuple[int, ...]
    dtype: np.dtype
    fill: Any
    key_format: str
    stored_axes: tuple[int, ...]
    codecs: tuple[Mapping[str, Any], ...]  # numcodecs configurations, in decoding order

    @classmethod
    def of(cls, array: Any, folder: Location) -> ChunkReader | None:
        """None for shards and for codecs that only zarr knows."""
        metadata, axes = array.metadata.to_dict(), tuple(range(array.ndim))
        dtype = np.dtype(array.dtype)
        if metadata["zarr_format"] == 2:
            file, key = ".zarray", metadata.get("dimension_separator", ".").join(["{}"] * len(axes))
            axes = axes[::-1] if metadata["order"] == "F" else axes
            codecs = [codec.get_config() for codec in (*array.filters, *array.compressors)]
        else:
            encoding = metadata["chunk_key_encoding"]
            if metadata["chunk_grid"]["name"] != "regular" or metadata.get("storage_transformers"):
                return None
            prefix = ["c"] if encoding["name"] == "default" else []
            file = "zarr.json"
            key = encoding["configuration"]["separator"].join(prefix + ["{}"] * len(axes))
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
        fill = array.fill_value or 0
        return cls(folder, file, array.chunks, dtype, fill, key, axes, tuple(codecs[::-1]))

    @property
    def chunk_bytes(self) -> int:
        return prod(self.chunks) * self.dtype.itemsize

    def __call__(self, boxes: Sequence[Box]) -> Iterator[Array]:
        covers = [self._cover(box) for box in boxes]
        keys = [self.key_format.format(*index) for cover in covers for index in cover]
        with borrowed() as stored, borrowed() as decoded, borrowed() as joined:
            chunks = self._decoded(keys, stored, decoded)
            for box, cover in zip(boxes, covers, strict=True):
                if len(cover) == 1:
                    yield next(chunks)[self._overlap(box, cover[0])[0]]
                    continue
                shape = tuple(side.stop - side.start for side in box)
                # Narrow chunks are copied much faster into columns than into rows.
                band = joined.take(shape, self.dtype, self.chunks[-1] < min(8, shape[-1]))
                for index in cover:
                    inside, outside = self._overlap(box, index)
                    band[outside] = next(chunks)[inside]
                yield band

    def _cover(self, box: Box) -> list[tuple[int, ...]]:
        sides = zip(box, self.chunks, strict=True)
        return list(product(*(range(s.start // size, -(-s.stop // size)) for s, size in sides)))

    def _overlap(self, box: Box, index: tuple[int, ...]) -> tuple[Box, Box]:
        """What a chunk and a box share, as seen from each."""
        inside, outside = [], []
        for side, at, size in zip(box, index, self.chunks, strict=True):
            start, stop = max(side.start, at * size), min(side.stop, (at + 1) * size)
            inside.append(slice(start - at * size, stop - at * size))
            outside.append(slice(start - side.start, stop - side.start))
        return tuple(inside), tuple(outside)

    def _decoded(self, keys: list[str], stored: Buffer, decoded: Buffer) -> Iterator[Array]:
        from numcodecs import get_codec

        codecs = [get_codec(dict(config)) for config in self.codecs]
        shape = tuple(self.chunks[axis] for axis in self.stored_axes)
        axes = tuple(np.argsort(self.stored_axes))
        raws = self._read(keys, stored) if self.folder.local else self._download(keys)
        reachable = False
        for key in keys:
            with explain_read_errors(f"{self.folder}, chunk {key}"):
                raw = next(raws)
                if raw is not None:
                    chunk = self._decode(raw, codecs, decoded).reshape(shape).transpose(axes)
                elif reachable := reachable or (self.folder / self.metadata_file).exists():
                    chunk = np.broadcast_to(np.array(self.fill, self.dtype), self.chunks)
                else:  # an array that is gone must not read as fill values
                    raise FileNotFoundError("the array is no longer there")
            yield chunk

    def _read(self, keys: list[str], buffer: Buffer) -> Iterator[Any]:
        for key in keys:
            try:
                with open(f"{self.folder.path}/{key}", "rb") as file:
                    size = file.seek(0, 2)
                    # Sizes vary from chunk to chunk; the largest is asked for at once.
                    raw = buffer.take((max(size, self.chunk_bytes + 4096),), np.uint8)[:size]
                    file.seek(0)
                    raw = raw[: file.readinto(raw.data)]
            except FileNotFoundError:
                yield None
            else:
                yield raw

    def _download(self, keys: list[str]) -> Iterator[Any]:
        together = min(max(PREFETCH_BYTES // self.chunk_bytes, 2), _MOST_REQUESTS)
        for start in range(0, len(keys), together):
            paths = [f"{self.folder.path}/{key}" for key in keys[start : start + together]]
            whole = [None] * len(paths)
            for raw in self.folder.fs.cat_ranges(paths, whole, whole):
                if isinstance(raw, BaseException) and not isinstance(raw, FileNotFoundError):
                    raise raw
                yield None if isinstance(raw, FileNotFoundError) else raw

    def _decode(self, raw: Any, codecs: list[Any], buffer: Buffer) -> Array:
        for codec in codecs:
            # Blosc trusts the length in its header, and would read past the end.
            blosc = codec.codec_id == "blosc"
            if blosc and len(raw) < max(int.from_bytes(bytes(raw[12:16]), "little"), 16):
                raise EOFError("it is truncated")
            if codec is codecs[-1] and codec.codec_id in _DECODE_IN_PLACE:
                out = buffer.take((self.chunk_bytes,), np.uint8)
                end, mark = out[-8:], _END_MARK[: len(out)]
                end[:] = mark
                codec.decode(raw, out)
                # The mark survives a chunk that is too short; decoding afresh gives its length.
                raw = codec.decode(raw) if end.tobytes() == mark.tobytes() else out
            elif codec.codec_id == "gzip":
                raw = zlib.decompress(raw, wbits=31, bufsize=self.chunk_bytes)
            else:
                raw = codec.decode(raw)
        values = np.frombuffer(raw, np.uint8)
        if len(values) != self.chunk_bytes:
            raise EOFError(f"it holds {len(values):,} bytes, not {self.chunk_bytes:,}")
        return values.view(self.dtype)
