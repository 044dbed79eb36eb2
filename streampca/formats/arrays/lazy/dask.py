"""Dask arrays. Their chunks enter our graph as dependencies, so shared work is done once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import isnan, prod
from typing import Any

import dask
import numpy as np

from streampca.data.derived.gaps import AS_STORED, Coding, with_gaps
from streampca.data.limits import check_declared
from streampca.data.options import ReadOptions
from streampca.data.source import COMPUTED_BY_DASK, Block, Part, PartSizing, Source, row_place
from streampca.data.values import as_numbers, check_real
from streampca.errors import InputError, InputTypeError
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.groups.group import Group
from streampca.formats.arrays.lazy.behind import computed_with_marker, group_of, provenance_behind
from streampca.formats.arrays.lazy.graphs import held_by, masks_values, only_moves
from streampca.upstream import array_behind_dask

_NAME = "the Dask array"
# Chunks of unknown length are planned as if they were this large.
UNKNOWN_BYTES = 16 << 20
# Chunks that would be larger than this side by side are cut to an eighth of it.
_BAND_BYTES = 128 << 20
# Nothing tells how full sparse chunks are before they are computed. Counts of genes are about so.
_ASSUMED_DENSITY = 0.05
_SPARSE_ENTRY_BYTES = 12


def open_dask_array(array: Any, reading: ReadOptions) -> Source:
    """Open a Dask array of dense or SciPy sparse chunks."""
    if not hasattr(array, "chunks") or not isinstance(array.chunks, tuple):
        raise InputTypeError(
            f"Cannot read a Dask {type(array).__name__}. Make a Dask array or DataFrame of it, "
            "for instance with dask.array.from_delayed."
        )
    axes = Axes.of(array.shape, reading, _NAME)
    return _open_wrapped(array, axes, reading) or open_computed(array, axes, reading, AS_STORED)


def open_computed(array: Any, axes: Axes, reading: ReadOptions, coding: Coding) -> Source:
    """Open a Dask array whose chunks Dask computes, given its rows and its coding."""
    check_real(array.dtype, _NAME)
    check_declared(_NAME, chunks=array.npartitions)
    if isnan(axes.width) or (isnan(axes.rows) and len(axes.row_axes) > 1):
        raise InputError(f"{_NAME} has an unknown width. Call compute_chunk_sizes() on it first.")
    held, named = held_by(dict(array.dask))
    if not coding.markers:
        coding = _with_markers_behind(array, held, reading, coding)
    computes = not (only_moves(array) or masks_values(array))
    provenance = provenance_behind(held, reading, _NAME, coding, computes=computes)
    provenance = replace(provenance, unwatched=(*provenance.unwatched, *named))
    sparse = hasattr(dask.array.utils.meta_from_array(array), "tocsr")
    cell_bytes = _ASSUMED_DENSITY * _SPARSE_ENTRY_BYTES if sparse else array.dtype.itemsize
    (matrix,) = dask.optimize(array if sparse else _as_rows(array, axes))
    graph = dict(matrix.dask)

    def narrowed(sizing: PartSizing, columns: slice) -> Iterator[Part]:
        (some,) = dask.optimize(_columns(array, axes, columns))
        graph.update(some.dask)
        return _parts(some, cell_bytes, sizing)

    source = Source(
        name=_NAME,
        schema=axes.schema(),
        dtype=matrix.dtype,
        rows=None if isnan(axes.rows) else axes.rows,
        nbytes=sum(_band_bytes(matrix, cell_bytes)),
        capabilities=COMPUTED_BY_DASK,
        parts=partial(_parts, matrix, cell_bytes),
        narrowed=narrowed,
        chunk_width=array.chunksize[axes.feature_axes[0]] * axes.layer_width,
        density=_ASSUMED_DENSITY if sparse else None,
        graph=graph,
        provenance=provenance,
    )
    return with_gaps(source, reading, coding)


def _open_wrapped(array: Any, axes: Axes, reading: ReadOptions) -> Source | None:
    """Open the stored array itself if Dask only wraps it, and Dask would not show its gaps.

    Packed values stay packed, as they are in the Dask array.
    """
    stored = array_behind_dask(array)
    group = group_of(stored, reading)
    if group is None or stored.shape != array.shape or stored.dtype != array.dtype:
        return None
    coding = _gaps_of(group, stored)
    values = group.stored(stored, group.name)
    if values.shape != array.shape or (coding == AS_STORED and reading.absent != "gap"):
        return None
    return values.source(axes, reading, provenance=group.provenance(stored), coding=coding)


def _gaps_of(group: Group, stored: Any) -> Coding:
    """Return what marks gaps in a stored array, without its packing."""
    declared = group.coding(stored, group.name)
    return Coding(
        markers=declared.markers, valid_min=declared.valid_min, valid_max=declared.valid_max
    )


def _with_markers_behind(
    array: Any, held: Sequence[Any], reading: ReadOptions, coding: Coding
) -> Coding:
    """Add the markers of the stored arrays that Dask reads. Refuse those that it computes with."""
    declared = {}
    for stored in held:
        if group := group_of(stored, reading):
            declared[_gaps_of(group, stored)] = group.name
    marked = [gaps for gaps in declared if gaps != AS_STORED]
    if not marked or reading.na_values is not None or masks_values(array):
        return coding
    gaps = marked[0]
    if len(declared) == 1 and only_moves(array):
        return replace(
            coding, markers=gaps.markers, valid_min=gaps.valid_min, valid_max=gaps.valid_max
        )
    raise computed_with_marker(_NAME, declared[gaps], gaps)


def _band_bytes(matrix: Any, cell_bytes: float) -> list[int]:
    """Return the size of each row of chunks."""
    row_bytes = matrix.shape[1] * cell_bytes
    return [UNKNOWN_BYTES if isnan(rows) else int(rows * row_bytes) for rows in matrix.chunks[0]]


def _parts(matrix: Any, cell_bytes: float, sizing: PartSizing) -> Iterator[Part]:
    """Yield a part for each row of chunks, whatever the sizing."""
    start: int | None = 0
    sizes = _band_bytes(matrix, cell_bytes)
    for index, keys in enumerate(matrix.__dask_keys__()):
        length = matrix.chunks[0][index]
        rows = None if isnan(length) else int(length)
        origin = f"{_NAME}, chunk {index}" if start is None else _NAME
        read = partial(_join, origin=origin, start=start or 0, shape=(rows, matrix.shape[1]))
        memory = sizes[index] * (2 if len(keys) > 1 else 1)
        yield Part(read=read, nbytes=sizes[index], memory=memory, rows=rows, needs=tuple(keys))
        start = None if start is None or rows is None else start + rows


def _as_rows(array: Any, axes: Axes) -> Any:
    """Return the array as rows × features."""
    if axes.row_axes == (0,) and array.ndim == 2:
        return array.rechunk(_shorter_rows(array, axes)) if array.numblocks[1] > 1 else array
    array = array.transpose(axes.row_axes + axes.feature_axes)
    array = array.rechunk(dict.fromkeys(range(1, array.ndim), -1) | _shorter_rows(array, axes))
    if not isnan(axes.rows):
        return array.reshape(axes.rows, axes.width)
    return array.map_blocks(
        np.reshape,
        (-1, axes.width),
        chunks=(array.chunks[0], (axes.width,)),
        drop_axis=range(2, array.ndim),
        dtype=array.dtype,
    )


def _columns(array: Any, axes: Axes, columns: slice) -> Any:
    """Cut before flattening, so that only the chunks that hold these features are computed."""
    layers, inside = axes.layers_holding(columns)
    some = array[(slice(None),) * axes.feature_axes[0] + (layers,)]
    return _as_rows(some, replace(axes, shape=some.shape))[:, inside]


def _shorter_rows(array: Any, axes: Axes) -> dict[int, int]:
    """Return new chunks for the rows, if the present ones are too long to put side by side."""
    layer_bytes = prod(array.shape[1:]) * array.dtype.itemsize
    if isnan(axes.rows) or max(array.chunks[0]) * layer_bytes <= _BAND_BYTES:
        return {}
    return {0: max(_BAND_BYTES // 8 // layer_bytes, 1)}


def _join(*chunks: Any, origin: str, start: int, shape: tuple[int | None, int]) -> Iterator[Block]:
    """Yield a row of computed chunks as one block."""
    if hasattr(chunks[0], "tocsr"):
        from scipy import sparse

        from streampca.data.sparse_values import canonical

        values = canonical(sparse.hstack(chunks) if len(chunks) > 1 else chunks[0], origin)
    else:
        arrays = [as_numbers(chunk, origin) for chunk in chunks]
        values = np.hstack(arrays) if len(arrays) > 1 else arrays[0]
    rows, width = shape
    if values.shape[1:] != (width,) or rows not in (None, values.shape[0]):
        raise InputError(
            f"{origin}: a chunk has the shape {values.shape}, but the array declares {shape}. "
            "Pass the right chunks= where the array is made."
        )
    yield Block(values=values, place=row_place(origin, start))
