"""Dask arrays. Their chunks enter our graph as dependencies, so shared work is done once."""

from collections.abc import Iterator
from functools import partial
from math import isnan, prod
from typing import Any

import dask
import numpy as np

from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.source import (
    COMPUTED_BY_DASK,
    Block,
    Part,
    PartSizing,
    Source,
    row_place,
)
from streampca.data.values import as_numbers, check_real
from streampca.errors import InputError
from streampca.formats.arrays.stored import Axes
from streampca.fs.locations import Location
from streampca.upstream import objects_in_graph

_NAME = "the Dask array"
# Chunks of unknown length are planned as if they were this large.
UNKNOWN_BYTES = 16 << 20
_BAND_BYTES = 128 << 20
_ASSUMED_DENSITY = 0.05


def open_dask_array(array: Any, reading: ReadOptions, axes: Axes | None = None) -> Source:
    check_real(array.dtype, _NAME)
    axes = axes or Axes.of(array.shape, reading, _NAME)
    if isnan(axes.width) or (isnan(axes.rows) and len(axes.row_axes) > 1):
        raise InputError(f"{_NAME} has an unknown width. Call compute_chunk_sizes() on it first.")
    sparse = hasattr(dask.array.utils.meta_from_array(array), "tocsr")
    cell_bytes = _ASSUMED_DENSITY * 12 if sparse else array.dtype.itemsize
    original = array
    (array,) = dask.optimize(array if sparse else _as_rows(array, axes))
    graph = dict(array.dask)

    def narrowed(sizing: PartSizing, columns: slice) -> Iterator[Part]:
        (some,) = dask.optimize(_columns(original, axes, columns))
        graph.update(some.dask)
        return _parts(some, cell_bytes, sizing)

    return Source(
        name=_NAME,
        schema=axes.describe(),
        dtype=array.dtype,
        rows=None if isnan(axes.rows) else axes.rows,
        nbytes=sum(_sizes(array, cell_bytes)),
        capabilities=COMPUTED_BY_DASK,
        parts=partial(_parts, array, cell_bytes),
        narrowed=narrowed,
        chunk_width=original.chunksize[axes.feature_axes[0]]
        * axes.width
        // axes.shape[axes.feature_axes[0]],
        density=_ASSUMED_DENSITY if sparse else None,
        graph=graph,
        provenance=Provenance(complete=False, unwatched=_locations(dict(original.dask))),
    )


def _locations(graph: dict[Any, Any]) -> tuple[Location, ...]:
    """The files behind from_zarr and from_array, so that an output cannot replace them."""
    places = []
    for stored in objects_in_graph(graph):
        if isinstance(stored, np.memmap) and stored.filename:
            places.append(Location.of(stored.filename))
        elif type(stored).__module__.startswith("zarr.") and hasattr(stored, "store"):
            from streampca.formats.arrays.zarr.group import folder_of

            places += filter(None, [folder_of(stored)])
    return tuple(places)


def _sizes(array: Any, cell_bytes: float) -> list[int]:
    row_bytes = array.shape[1] * cell_bytes
    return [UNKNOWN_BYTES if isnan(rows) else int(rows * row_bytes) for rows in array.chunks[0]]


def _parts(array: Any, cell_bytes: float, sizing: PartSizing) -> Iterator[Part]:
    start: int | None = 0
    bands = zip(array.__dask_keys__(), array.chunks[0], _sizes(array, cell_bytes), strict=True)
    for index, (keys, length, size) in enumerate(bands):
        rows = None if isnan(length) else int(length)
        origin = (f"{_NAME}, chunk {index}", 0) if start is None else (_NAME, start)
        read = partial(_join, *origin, array.shape[1], rows)
        yield Part(
            read=read,
            nbytes=size,
            memory=size * (2 if len(keys) > 1 else 1),
            rows=rows,
            needs=tuple(keys),
        )
        start = None if start is None or rows is None else start + rows


def _as_rows(array: Any, axes: Axes) -> Any:
    if axes.row_axes == (0,) and array.ndim == 2:
        return array.rechunk(_rows_for(array, axes)) if array.numblocks[1] > 1 else array
    array = array.transpose(axes.row_axes + axes.feature_axes)
    array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1) | _rows_for(array, axes))
    return _flat(array, axes) if isnan(axes.rows) else array.reshape(axes.rows, axes.width)


def _columns(array: Any, axes: Axes, columns: slice) -> Any:
    """Cut before flattening, so that only the chunks that hold these features are computed."""
    axis = axes.feature_axes[0]
    each = axes.width // axes.shape[axis]
    first, last = columns.start // each, -(-columns.stop // each)
    some = array[(slice(None),) * axis + (slice(first, last),)]
    rows = _as_rows(some, Axes(some.shape, axes.row_axes))
    return rows[:, columns.start - first * each : columns.stop - first * each]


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

        from streampca.data.sparse_values import canonical

        values = canonical(sparse.hstack(chunks) if len(chunks) > 1 else chunks[0], origin)
    else:
        arrays = [as_numbers(chunk, origin) for chunk in chunks]
        values = np.hstack(arrays) if len(arrays) > 1 else arrays[0]
    if values.shape[1:] != (width,) or rows not in (None, values.shape[0]):
        raise InputError(
            f"{origin}: a chunk has the shape {values.shape}, but the array declares "
            f"{(rows, width)}. Pass the right chunks= where the array is made."
        )
    yield Block(values=values, place=row_place(origin, start))
