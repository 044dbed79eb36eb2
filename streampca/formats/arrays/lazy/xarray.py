"""xarray's DataArrays and Datasets: in memory, still on disk, or computed by Dask."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import xarray

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import IN_THIS_PROCESS, Source
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import Box, shape_of
from streampca.formats.arrays.grids import with_labels
from streampca.formats.arrays.groups import cf
from streampca.formats.arrays.groups.group import BOUNDS, choose_key
from streampca.formats.arrays.groups.row_dims import choose_rows
from streampca.formats.arrays.lazy.behind import provenance_behind
from streampca.formats.arrays.lazy.undecoded import NAME, markers_seen, remaining_coding
from streampca.formats.arrays.numpy import open_array
from streampca.formats.arrays.readers.reader import Reader
from streampca.formats.arrays.stored import StoredArray
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.upstream import lazily_indexed

# xarray holds a box as it is read, masked, unpacked and indexed, and each call is slow.
_COPIES = 4
_LEAST_BOX_BYTES = 4 << 20


def open_xarray(data: Any, reading: ReadOptions, expected: Schema | None) -> Source:
    """Open a DataArray, or the variable of a Dataset that is meant."""
    data, name = _choose_variable(data, reading)
    # A stacked dimension's levels label it well enough, and can be stored.
    stacked = [dim for dim in data.dims if getattr(data.indexes.get(dim), "nlevels", 1) > 1]
    data = data.reset_index(stacked)
    coding = remaining_coding(data, reading)
    dims, shape, coords = data.dims, data.shape, dict(data.coords.variables)
    rows = choose_rows(dims, coords, reading, expected)
    if rows.new_dim:
        dims, shape = (rows.new_dim, *dims), (1, *shape)
        if rows.new_dim in coords:
            coords[rows.new_dim] = coords[rows.new_dim].set_dims(rows.new_dim)
    axes = Axes.of(shape, rows.reading, NAME, dims)
    of_values = replace(reading, sample_dims=axes.row_axes, na_values=markers_seen(data, reading))
    source = _open_values(data, axes, of_values, coding)
    path = data.encoding.get("source")
    if isinstance(path, str) and os.path.exists(path):
        unwatched = (*source.provenance.unwatched, Location.of(path))
        source = replace(source, provenance=replace(source.provenance, unwatched=unwatched))
    quantity = cf.quantity_of(name, data.attrs)
    attrs = data.attrs | {
        key: data.encoding[key] for key in data.encoding.keys() & {"grid_mapping"}
    }
    return with_labels(
        source, axes, dims=dims, coords=coords, quantity=quantity, name=data.name, attrs=attrs
    )


def _choose_variable(data: Any, reading: ReadOptions) -> tuple[Any, object]:
    """Return the DataArray that is meant, and its name unless the user chose it by name."""
    if isinstance(data, xarray.Variable):
        data = xarray.DataArray(data)
    if isinstance(data, xarray.DataArray):
        reading.refuse(NAME, "a single array", "key")
        return data, data.name
    if "time" in data.variables and data["time"].size == 1:  # the one time of the whole file
        data = data.set_coords("time")
        if not any(set(data["time"].dims) <= set(each.dims) for each in data.data_vars.values()):
            data = data.squeeze(data["time"].dims)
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
        return open_array(data.values[None] if is_one_row else data.values, reading, NAME, coding)
    provenance = provenance_behind([lazily_indexed(data.variable)], reading, NAME, coding)
    preferred = data.encoding.get("preferred_chunks", {})
    sizes = [preferred.get(dim, 1) for dim in data.dims]
    stored = StoredArray(
        name=NAME,
        shape=data.shape,
        dtype=data.dtype,
        reader=_Slices(data.variable),
        capabilities=IN_THIS_PROCESS,
        chunks=tuple(int(np.max(size)) for size in sizes) if preferred else None,
    )
    if is_one_row:
        stored = stored.with_leading_axis()
    return stored.source(axes, replace(reading, absent=None), provenance=provenance, coding=coding)


@dataclass(frozen=True)
class _Slices(Reader):
    """Has xarray read the boxes of a lazy variable. See Reader for its methods."""

    variable: Any

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        for box in boxes:
            with explain_read_errors(NAME):
                values = self.variable[box].values
            yield values

    def memory(self, box: Box) -> int:
        return int(_COPIES * prod(shape_of(box)) * self.variable.dtype.itemsize)

    def least_bytes(self, row_axis: int) -> int:
        return _LEAST_BOX_BYTES
