"""How a Zarr array is cut into chunks and shards, and which of them are there."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from streampca.data.source import Band
from streampca.errors import InputError
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import chunk_counts
from streampca.formats.arrays.zarr.stores import folder_of
from streampca.fs.digests import digest
from streampca.fs.locations import Location

_CHUNK_FILE = re.compile(r"(c[/.])?\d+([/.]\d+)*")
# A shard's index has an offset and a length for each chunk. These are all ones if it is absent.
_INDEX_ENTRY_BYTES = 16
_CHECKSUM_BYTES = 4


def is_regular(array: Any) -> bool:
    """Tell whether all chunks have one shape."""
    grid = array.metadata.to_dict().get("chunk_grid", {"name": "regular"})
    return bool(grid["name"] == "regular")


def chunk_shape(array: Any) -> tuple[int, ...]:
    """Return the shape of what is decoded as a whole: the largest, if chunks differ."""
    if is_regular(array):
        return tuple(array.chunks)
    return tuple(max(sizes, default=1) for sizes in array.read_chunk_sizes)


def fill_of(array: Any) -> Any:
    """Return what an absent chunk reads as. Zarr 2 may declare none, and then gives zeros."""
    return np.dtype(array.dtype).type(array.fill_value or 0)


def check_no_pickle(array: Any, name: str) -> None:
    """Refuse an array whose decoding could run code."""
    metadata = array.metadata.to_dict()
    codecs = repr([metadata.get(key) for key in ("codecs", "filters", "compressor")])
    if "pickle" in codecs.lower():
        raise InputError(f"{name}: is encoded with pickle, which can run code. Store it without.")


def has_absent_chunks(array: Any) -> bool:
    """Tell whether any chunk is absent. This lists the array, and reads the index of each shard."""
    folder = folder_of(array)
    if folder is None or not is_regular(array):
        return bool(array.nchunks_initialized < array.nchunks)
    files = dict(_chunk_files(folder, array))
    if len(files) < prod(chunk_counts(array.shape, array.shards or array.chunks)):
        # A server may list nothing at all, and nothing is then known.
        return bool(files) or folder.local or any(folder.walk())
    return bool(array.shards) and any(
        _lacks_inner_chunk(array, folder / path, index, size)
        for index, (path, size, _) in files.items()
    )


def bands_of(array: Any, folder: Location, axes: Axes) -> list[Band]:
    """Cut the rows into bands: a row of chunks, or as many as outweigh the band's own summary."""
    axis, chunks = axes.row_axes[0], array.shards or array.chunks
    together = -(-axes.width // (chunks[axis] * max(axes.layer_rows, 1)))
    stamps = defaultdict(list)
    for index, (path, _, stamp) in _chunk_files(folder, array):
        stamps[index[axis] // together].append((path, stamp))
    # Appending rows changes the shape. What attributes say is stamped where it is decoded.
    metadata = array.metadata.to_dict()
    encoding = {key: metadata[key] for key in metadata.keys() - {"shape", "attributes"}}
    layout = digest(
        json.dumps(encoding, sort_keys=True, default=str), axes.row_axes, axes.layer_rows
    )
    length, step = axes.shape[axis], together * chunks[axis]
    bands = []
    for number, start in enumerate(range(0, length, step)):
        span = range(start, min(start + step, length))
        stamp = digest(layout, span, sorted(stamps[number]))
        bands.append(Band(span=span, rows=len(span) * axes.layer_rows, stamp=stamp))
    return bands


def _chunk_files(
    folder: Location, array: Any
) -> Iterator[tuple[tuple[int, ...], tuple[str, int, str]]]:
    """Yield the index of each chunk or shard within the shape, with its path, size and stamp."""
    counts = chunk_counts(array.shape, array.shards or array.chunks)
    for path, size, stamp in folder.walk():
        index = tuple(map(int, re.findall(r"\d+", path))) if _CHUNK_FILE.fullmatch(path) else ()
        if len(index) == len(counts) and all(map(int.__lt__, index, counts)):
            yield index, (path, size, stamp)


def _lacks_inner_chunk(array: Any, shard: Location, index: tuple[int, ...], size: int) -> bool:
    settings = array.metadata.to_dict()["codecs"][0]["configuration"]
    per_shard = chunk_counts(array.shards, array.chunks)
    entries_bytes = _INDEX_ENTRY_BYTES * prod(per_shard)
    checksums = sum(codec["name"] == "crc32c" for codec in settings["index_codecs"])
    index_bytes = entries_bytes + checksums * _CHECKSUM_BYTES
    if size < index_bytes:
        return True
    start = 0 if settings.get("index_location") == "start" else size - index_bytes
    entries = np.frombuffer(shard.read([(start, start + entries_bytes)]), np.int64)
    # The last shards reach past the array, and the chunks there are never written.
    counts = zip(chunk_counts(array.shape, array.chunks), index, per_shard, strict=True)
    within = tuple(slice(0, total - number * each) for total, number, each in counts)
    return bool((entries.reshape(*per_shard, 2)[within] == -1).any())
