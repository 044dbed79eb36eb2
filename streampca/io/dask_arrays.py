"""Dask arrays. Their chunks enter our graph as dependencies, so shared work is done once."""

from collections.abc import Iterator
from functools import partial
from math import isnan, prod
from typing import Any

import dask
import numpy as np

from streampca.errors import InputError
from streampca.io.arrays import Axes
from streampca.io.in_memory import as_numbers
from streampca.io.reading import Reading
from streampca.io.source import Block, Grain, Part, Source, Storage, check_real, row_place

_NAME = "the Dask array"
# Chunks of unknown length are planned as if they were this large.
UNKNOWN_BYTES = 16 << 20
_BAND_BYTES = 128 << 20
_ASSUMED_DENSITY = 0.05


def open_dask_array(array: Any, how: Reading, axes: Axes | None = None) -> Source:
    check_real(array.dtype, _NAME)
    axes = axes or Axes.of(array.shape, how, _NAME)
    if isnan(axes.width) or (isnan(axes.rows) and len(axes.samples) > 1):
        raise InputError(f"{_NAME} has an unknown width. Call compute_chunk_sizes() on it first.")
    sparse = hasattr(dask.array.utils.meta_from_array(array), "tocsr")
    cell_bytes = _ASSUMED_DENSITY * 12 if sparse else array.dtype.itemsize
    if axes.samples != (0,) or array.ndim > 2:
        array = array.transpose(axes.samples + axes.features)
        array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1) | _rows_for(array, axes))
        array = array.reshape(axes.rows, axes.width) if not isnan(axes.rows) else _flat(array, axes)
    elif array.numblocks[1] > 1 and not sparse:
        array = array.rechunk(_rows_for(array, axes))
    (array,) = dask.optimize(array)
    lengths = [None if isnan(length) else int(length) for length in array.chunks[0]]
    sizes = [UNKNOWN_BYTES if n is None else int(n * axes.width * cell_bytes) for n in lengths]

    def parts(grain: Grain) -> Iterator[Part]:
        start: int | None = 0
        for index, keys in enumerate(array.__dask_keys__()):
            rows, size = lengths[index], sizes[index]
            origin = (f"{_NAME}, chunk {index}", 0) if start is None else (_NAME, start)
            read = partial(_join, *origin, axes.width, rows)
            yield Part(read, size, size * (2 if len(keys) > 1 else 1), rows, tuple(keys))
            start = None if start is None or rows is None else start + rows

    return Source(
        _NAME, axes.describe(), array.dtype, None if isnan(axes.rows) else axes.rows, sum(sizes),
        Storage.DASK, parts, density=_ASSUMED_DENSITY if sparse else None, graph=array.dask,
    )  # fmt: skip


def _rows_for(array: Any, axes: Axes) -> dict[int, int]:
    """Chunks that are split by columns can be too long to put side by side."""
    layer = prod(array.shape[1:]) * array.dtype.itemsize
    if isnan(axes.rows) or max(array.chunks[0]) * layer <= _BAND_BYTES:
        return {}
    return {0: max(_BAND_BYTES // 8 // layer, 1)}


def _flat(array: Any, axes: Axes) -> Any:
    chunks = (array.chunks[0], (axes.width,))
    return array.map_blocks(
        np.reshape,
        (-1, axes.width),
        chunks=chunks,
        drop_axis=range(2, array.ndim),
        dtype=array.dtype,
    )


def _join(origin: str, start: int, width: int, rows: int | None, *chunks: Any) -> Iterator[Block]:
    if hasattr(chunks[0], "tocsr"):
        from scipy import sparse

        from streampca.io.sparse_arrays import canonical

        values = canonical(sparse.hstack(chunks) if len(chunks) > 1 else chunks[0], origin)
    else:
        arrays = [as_numbers(chunk, origin) for chunk in chunks]
        values = np.hstack(arrays) if len(arrays) > 1 else arrays[0]
    if values.shape[1:] != (width,) or rows not in (None, values.shape[0]):
        raise InputError(
            f"{origin}: a chunk has the shape {values.shape}, but the array declares "
            f"{(rows, width)}. Pass the right chunks= where the array is made."
        )
    yield Block(values, row_place(origin, start))
