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
from streampca.data.source import IN_FILES, IN_THIS_PROCESS, Source
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.boxes import Box, shape_of
from streampca.formats.arrays.grids import with_labels
from streampca.formats.arrays.groups import cf
from streampca.formats.arrays.groups.group import BOUNDS, SCORES, choose_key, is_ours
from streampca.formats.arrays.groups.row_dims import arrange
from streampca.formats.arrays.labelled.several import names_in, open_several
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


def open_xarray(
    data: Any, reading: ReadOptions, expected: Schema | None, file: str | None = None
) -> Source:
    """Open a DataArray, or the variables of a Dataset that are meant.

    `file` names the file that streampca itself opened it from, perhaps as one of many.
    """
    if isinstance(data, xarray.Variable):
        data = xarray.DataArray(data)
    opener = _Opener(reading=reading, subject=file or NAME, travels=file is not None)
    if isinstance(data, xarray.DataArray):
        reading.refuse(NAME, "a single array", "key")
        return opener.open(data, expected, found_as=data.name)
    dataset, subject = _with_coordinates_set(data), file or "the Dataset"
    keys = names_in(reading.key, dataset.data_vars.__contains__)
    if len(keys) == 1:
        key = _choose_variable(dataset, reading, subject)
        return opener.open(dataset[key], expected, found_as=None if key == reading.key else key)
    if file:
        keys = [key for key in keys if key in dataset.data_vars] or keys

    def open_one(key: str, fitted: Schema | None) -> Source:
        variable = dataset[_choose_variable(dataset, replace(reading, key=key), subject)]
        return replace(opener, is_one_of_several=True).open(variable, fitted, found_as=None)

    return open_several(keys, open_one, expected, subject)


def _with_coordinates_set(dataset: Any) -> Any:
    """Return a Dataset in which the grid mappings, and a lone time, are coordinates."""
    variables = dataset.data_vars.values()
    mappings = {name for each in variables for name in cf.grid_mappings(each.attrs)}
    dataset = dataset.set_coords(sorted(mappings & dataset.data_vars.keys()))
    if "time" in dataset.variables and dataset["time"].size == 1:  # the one time of the whole file
        dataset = dataset.set_coords("time")
        dims = dataset["time"].dims
        if not any(set(dims) <= set(each.dims) for each in dataset.data_vars.values()):
            dataset = dataset.squeeze(dims)
    return dataset


def _choose_variable(dataset: Any, reading: ReadOptions, subject: str) -> Any:
    """Return the name of the variable that is meant."""
    if reading.key in dataset.data_vars:
        return reading.key
    if not reading.key and is_ours(dataset.attrs) and SCORES in dataset.data_vars:
        return SCORES
    bounds = {(each.attrs | each.encoding).get("bounds") for each in dataset.variables.values()}
    candidates = [
        key
        for key, variable in dataset.data_vars.items()
        if variable.ndim >= 2 and variable.dtype.kind in "biuf"
        if key not in bounds and not BOUNDS.search(str(key))
    ]
    return choose_key(candidates, subject, reading)


@dataclass(frozen=True, kw_only=True)
class _Opener:
    """Opens DataArrays."""

    reading: ReadOptions
    subject: str
    travels: bool  # whether what xarray reads lazily can be read in another process
    is_one_of_several: bool = False

    def open(self, data: Any, expected: Schema | None, *, found_as: object) -> Source:
        """Open the values with their labels. `found_as` is its name, unless the user chose it."""
        # A stacked dimension's levels label it well enough, and can be stored.
        stacked = [dim for dim in data.dims if getattr(data.indexes.get(dim), "nlevels", 1) > 1]
        data, reading = data.reset_index(stacked), self.reading
        arranged = arrange(
            data.sizes,
            dict(data.coords.variables),
            reading=reading,
            expected=expected,
            subject=self.subject,
            is_one_of_several=self.is_one_of_several,
        )
        axes, markers = arranged.axes, markers_seen(data, reading)
        of_values = replace(reading, sample_dims=axes.row_axes, na_values=markers)
        source = self._open_values(data, axes, of_values, remaining_coding(data, reading))
        path = data.encoding.get("source")
        if isinstance(path, str) and os.path.exists(path):
            unwatched = (*source.provenance.unwatched, Location.of(path))
            source = replace(source, provenance=replace(source.provenance, unwatched=unwatched))
        quantity = cf.quantity_of(found_as, data.attrs)
        attrs = {"grid_mapping": data.encoding.get("grid_mapping") or "", **data.attrs}
        return with_labels(source, arranged, quantity=quantity, name=data.name, attrs=attrs)

    def _open_values(self, data: Any, axes: Axes, reading: ReadOptions, coding: Coding) -> Source:
        """Open the bare values. `axes` may have one more axis than they, before the others."""
        has_new_axis, name = len(axes.shape) > data.ndim, self.subject
        if data.chunks:
            from streampca.formats.arrays.lazy.dask import open_computed

            return open_computed(
                data.data[None] if has_new_axis else data.data, axes, reading, coding
            )
        if not (self.travels or data.encoding.keys() & {"source", "preferred_chunks"}):
            return open_array(
                data.values[None] if has_new_axis else data.values, reading, name, coding
            )
        provenance = provenance_behind([lazily_indexed(data.variable)], reading, name, coding)
        preferred = data.encoding.get("preferred_chunks", {})
        sizes = [preferred.get(dim, 1) for dim in data.dims]
        stored = StoredArray(
            name=name,
            shape=data.shape,
            dtype=data.dtype,
            reader=_Slices(data.variable, name),
            capabilities=IN_FILES if self.travels else IN_THIS_PROCESS,
            chunks=tuple(int(np.max(size)) for size in sizes) if preferred else None,
        )
        if has_new_axis:
            stored = stored.with_leading_axis()
        return stored.source(
            axes, replace(reading, absent=None), provenance=provenance, coding=coding
        )


@dataclass(frozen=True)
class _Slices(Reader):
    """Has xarray read the boxes of a lazy variable. See Reader for its methods."""

    variable: Any
    name: str

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        for box in boxes:
            with explain_read_errors(self.name):
                values = self.variable[box].values
            yield values

    def memory(self, box: Box) -> int:
        return int(_COPIES * prod(shape_of(box)) * self.variable.dtype.itemsize)

    def least_bytes(self, row_axis: int) -> int:
        return _LEAST_BOX_BYTES
