"""xarray's DataArrays and Datasets: in memory, still on disk, or computed by Dask."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import IN_THIS_PROCESS, Source
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import Box
from streampca.formats.arrays.grids import with_labels
from streampca.formats.arrays.groups import cf
from streampca.formats.arrays.groups.group import BOUNDS, choose_key
from streampca.formats.arrays.groups.row_dims import choose_rows
from streampca.formats.arrays.lazy.behind import lazily_indexed, provenance_behind
from streampca.formats.arrays.numpy import open_array
from streampca.formats.arrays.stored import StoredArray
from streampca.fs.locations import Location

_NAME = "the DataArray"
# xarray holds a box as it is read, masked, unpacked and indexed, and each call is slow.
_COPIES = 4
_LEAST_BOX_BYTES = 4 << 20
# Enough cells to tell whether most values lie in a range.
_SAMPLE_CELLS = 4096


def open_xarray(data: Any, reading: ReadOptions, expected: Schema | None) -> Source:
    """Open a DataArray, or the variable of a Dataset that is meant."""
    data, name = _choose_variable(data, reading)
    # A stacked dimension's levels label it well enough, and can be stored.
    stacked = [dim for dim in data.dims if getattr(data.indexes.get(dim), "nlevels", 1) > 1]
    data = data.reset_index(stacked)
    coding = _remaining_coding(data)
    dims, shape, coords = data.dims, data.shape, dict(data.coords.variables)
    rows = choose_rows(dims, coords, reading, expected)
    if rows.new_dim:
        dims, shape = (rows.new_dim, *dims), (1, *shape)
        if rows.new_dim in coords:
            coords[rows.new_dim] = coords[rows.new_dim].set_dims(rows.new_dim)
    axes = Axes.of(shape, rows.reading, _NAME, dims)
    source = _open_values(data, axes, replace(reading, sample_dims=axes.row_axes), coding)
    path = data.encoding.get("source")
    if isinstance(path, str) and os.path.exists(path):
        unwatched = (*source.provenance.unwatched, Location.of(path))
        source = replace(source, provenance=replace(source.provenance, unwatched=unwatched))
    quantity = cf.quantity_of(name, data.attrs)
    return with_labels(source, axes, dims=dims, coords=coords, quantity=quantity)


def _choose_variable(data: Any, reading: ReadOptions) -> tuple[Any, object]:
    """Return the DataArray that is meant, and its name unless the user chose it by name."""
    if isinstance(data, xarray.Variable):
        data = xarray.DataArray(data)
    if isinstance(data, xarray.DataArray):
        reading.refuse(_NAME, "a single array", "key")
        return data, data.name
    bounds = {(each.attrs | each.encoding).get("bounds") for each in data.variables.values()}
    candidates = [
        key
        for key, variable in data.data_vars.items()
        if variable.ndim >= 2 and variable.dtype.kind in "biuf"
        if key not in bounds and not BOUNDS.search(str(key))
    ]
    if reading.key in data.data_vars:
        return data[reading.key], None
    key = choose_key(candidates, "the Dataset", reading)
    return data[key], key


def _open_values(data: Any, axes: Axes, reading: ReadOptions, coding: Coding) -> Source:
    """Open the bare values. `axes` has one more axis than they if they are one row."""
    is_one_row = len(axes.shape) > data.ndim
    if data.chunks:
        from streampca.formats.arrays.lazy.dask import open_computed

        return open_computed(data.data[None] if is_one_row else data.data, axes, reading, coding)
    if not data.encoding.keys() & {"source", "preferred_chunks"}:
        return open_array(data.values[None] if is_one_row else data.values, reading, _NAME, coding)
    provenance = provenance_behind([lazily_indexed(data.variable)], reading, _NAME)
    preferred = data.encoding.get("preferred_chunks", {})
    sizes = [preferred.get(dim, 1) for dim in data.dims]
    stored = StoredArray(
        name=_NAME,
        shape=data.shape,
        dtype=data.dtype,
        fetch=partial(_slices, data.variable),
        capabilities=IN_THIS_PROCESS,
        chunks=tuple(int(np.max(size)) for size in sizes) if preferred else None,
        copies=_COPIES,
        least_bytes=_LEAST_BOX_BYTES,
    )
    if is_one_row:
        stored = stored.with_leading_axis()
    return stored.source(axes, replace(reading, absent=None), provenance=provenance, coding=coding)


def _slices(variable: Any, boxes: Sequence[Box]) -> Iterator[Array]:
    return (np.asarray(variable[box]) for box in boxes)


def _remaining_coding(data: Any) -> Coding:
    """Return what is left to decode: all of it, or what xarray ignores when it opens a file.

    That is the valid range, `nodata`, and fill values that only the format declares.
    """
    coding = cf.coding_of(data.attrs, data.dtype, _NAME)
    if "dtype" not in data.encoding:  # made in memory, or computed from what a file held
        is_stale = not coding.packed and not _mostly_in_range(data, coding)
        return replace(coding, valid_min=None, valid_max=None) if is_stale else coding
    encoding, stored = data.encoding, np.dtype(data.encoding["dtype"])
    if stored.kind not in "iuf":
        return coding
    fills: tuple[Any, ...] = ()
    if encoding.get("fill_value"):  # Zarr's
        fills = (encoding["fill_value"],)
    elif "source" in encoding and "compressors" not in encoding:
        fills = cf.netcdf_fill({**encoding, **data.attrs}, stored)
    in_file = cf.coding_of({**encoding, **data.attrs}, stored, _NAME, fills)
    if coding.packed or not in_file.packed:
        declared = cf.coding_of(data.attrs, stored, _NAME, fills)
        return replace(declared, integer_kind=coding.integer_kind)
    return _after_unpacking(in_file, stored, data.dtype)


def _after_unpacking(in_file: Coding, stored: np.dtype, unpacked: np.dtype) -> Coding:
    """Return the markers and the valid range of packed values, in the units that xarray gives."""
    scale, offset = in_file.scale or 1.0, in_file.offset or 0.0
    unpacking = Coding(scale=in_file.scale, offset=in_file.offset, unpacked_dtype=unpacked.name)
    markers = unpacking.decode(np.array(in_file.markers, np.float64))
    # Half a step of slack keeps a value at a bound inside it, however it was rounded.
    slack = 0.5 if stored.kind in "iu" else 0.0
    low = None if in_file.valid_min is None else (in_file.valid_min - slack) * scale + offset
    high = None if in_file.valid_max is None else (in_file.valid_max + slack) * scale + offset
    if scale < 0:
        low, high = high, low
    return Coding(markers=tuple(markers.tolist()), valid_min=low, valid_max=high)


def _mostly_in_range(data: Any, coding: Coding) -> bool:
    """Tell whether a valid range still describes the values.

    Arithmetic keeps attributes, so anomalies carry the range of the field that they came from.
    """
    if coding.valid_min is None and coding.valid_max is None:
        return True
    if data.chunks or not data.size:
        return False
    sample = data.values.flat[:: max(data.size // _SAMPLE_CELLS, 1)]
    present = ~np.isnan(replace(coding, valid_min=None, valid_max=None).decode(sample))
    return bool(2 * np.count_nonzero(~np.isnan(coding.decode(sample))) > present.sum())
