"""How a Zarr array is cut into chunks and shards, and which of them are there."""

import json
from collections import defaultdict
from math import prod
from typing import Any

import numpy as np

from streampca.data.source import Band
from streampca.errors import InputError
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import chunk_counts
from streampca.formats.arrays.zarr.files import ArrayFiles, Members, chunk_files
from streampca.formats.arrays.zarr.shards import Shards
from streampca.fs.digests import digest
from streampca.fs.locations import Location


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


def has_absent_chunks(
    array: Any, name: str, folder: Location | None, members: Members | None
) -> bool:
    """Tell whether any chunk is absent, by the array's listing and the index of each shard."""
    if folder is None or not is_regular(array):
        return bool(array.nchunks_initialized < array.nchunks)
    counts = chunk_counts(array.shape, array.shards or array.chunks)
    present = sum(1 for _ in chunk_files(folder, members, counts))
    if present < prod(counts):
        # A server may list nothing at all, and nothing is then known.
        return bool(present or members) or folder.local or any(folder.walk())
    shards = array.shards and Shards.of(array, name, ArrayFiles.of(array, folder), members)
    return bool(shards and shards.lacks_any())


def bands_of(array: Any, folder: Location, members: Members | None, axes: Axes) -> list[Band]:
    """Cut the rows into bands: a row of chunks, or as many as outweigh the band's own summary."""
    axis, chunks = axes.row_axes[0], array.shards or array.chunks
    together = -(-axes.width // (chunks[axis] * max(axes.layer_rows, 1)))
    stamps = defaultdict(list)
    for index, path, stamp in chunk_files(folder, members, chunk_counts(array.shape, chunks)):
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
