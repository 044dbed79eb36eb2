"""Stored variables with named dimensions. The format reads the values, and xarray the labels."""

import warnings
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray
from xarray.core import indexing

from streampca.core.tiles import Array
from streampca.data.limits import MOST_COLUMNS
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.formats.arrays.grids import with_labels
from streampca.formats.arrays.groups.cf import quantity_of
from streampca.formats.arrays.groups.group import Group
from streampca.formats.arrays.groups.row_dims import arrange
from streampca.formats.arrays.labelled.frames import CELLS_AT_ONCE
from streampca.formats.arrays.stored import StoredArray
from streampca.fs.failures import explain_read_errors


def open_variable(
    group: Group,
    array: Any,
    name: str,
    reading: ReadOptions,
    expected: Schema | None,
    *,
    is_one_of_several: bool,
) -> Source:
    """Open a variable with its coordinates."""
    stored, dims = group.stored(array, name), list(group.dimensions(array) or ())
    sizes = dict(zip(dims, stored.shape, strict=True))
    coordinates = {
        key: coordinate
        for key, coordinate in group.coordinates(array).items()
        if _lies_on(group, coordinate, sizes) or _is_time_of_file(group, key, coordinate, sizes)
        if prod(coordinate.shape) <= MOST_COLUMNS  # a longer one would not fit in memory
    }
    provenance = group.provenance(array, *coordinates.values())
    coords = {key: _read_coordinate(group, key, each) for key, each in coordinates.items()}
    if "time" in coords and not _lies_on(group, coordinates["time"], sizes):
        coords["time"] = coords["time"].squeeze()  # the one time of the whole file
    coords = group.declared_coordinates(array) | coords
    arranged = arrange(
        sizes,
        coords,
        reading=reading,
        expected=expected,
        subject=name,
        is_one_of_several=is_one_of_several,
    )
    if len(arranged.dims) > len(dims):
        stored = stored.with_leading_axis()
    coding = group.coding(array, name)
    source = stored.source(arranged.axes, reading, provenance=provenance, coding=coding)
    own_name = group.variable_name(array)
    is_found_by_name = reading.key is None and group.parent(array) is not None
    quantity = quantity_of(own_name if is_found_by_name else None, array.attrs)
    attrs = group.label_attributes(array)
    return with_labels(source, arranged, quantity=quantity, name=own_name, attrs=attrs)


def _lies_on(group: Group, coordinate: Any, sizes: Mapping[str, int]) -> bool:
    """Tell whether a coordinate has the variable's dimensions, at the variable's lengths."""
    dims, shape = group.dimensions(coordinate) or (), coordinate.shape
    if len(dims) != len(shape):
        return False
    lengths = dict(zip(dims, shape, strict=True))
    if dims and coordinate.dtype == "S1" and dims[-1] not in sizes:  # the letters of a label
        del lengths[dims[-1]]
    return lengths.items() <= sizes.items()


def _is_time_of_file(group: Group, key: str, coordinate: Any, sizes: Mapping[str, int]) -> bool:
    """Tell whether it is a single time, on a dimension that the variable leaves out."""
    dims = group.dimensions(coordinate)
    return key == "time" and coordinate.shape == (1,) and dims is not None and dims[0] not in sizes


def _read_coordinate(group: Group, name: str, coordinate: Any) -> Any:
    """Return a coordinate as a decoded xarray Variable. A long one is left in its file."""
    dims = group.dimensions(coordinate) or ()
    is_long = prod(coordinate.shape) > CELLS_AT_ONCE and list(dims) != [name]
    if is_long and np.dtype(coordinate.dtype).kind in "iuf":
        stored = group.stored(coordinate, f"{group.name}, {name}")
        values = indexing.LazilyIndexedArray(_OnDemand(stored))
        return _decoded(xarray.Variable(dims, values, group.label_attributes(coordinate)))
    raw = xarray.Variable(dims, group.label_values(coordinate), group.label_attributes(coordinate))
    return _decoded(raw).load()


def _decoded(raw: Any) -> Any:
    dataset = xarray.Dataset({"labels": raw})
    options: dict[str, Any] = {"decode_timedelta": False, "decode_coords": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            decoded = xarray.decode_cf(dataset, **options)["labels"].variable
            return decoded if decoded.size > CELLS_AT_ONCE else decoded.load()
        except (ValueError, OverflowError, ImportError):  # times are only labels here
            return xarray.decode_cf(dataset, decode_times=False, **options)["labels"].variable


class _OnDemand(BackendArray):
    """A stored array as xarray's guide to backends wants it, so that only what is used is read."""

    def __init__(self, stored: StoredArray) -> None:
        self.shape, self.dtype = stored.shape, stored.dtype.newbyteorder("=")
        self._name, self._reader = stored.name, stored.reader

    def __getitem__(self, key: Any) -> Any:
        basic = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, basic, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        """Read the box around some integers and rising slices, and take them from it."""
        spans = [range(length)[side] for side, length in zip(key, self.shape, strict=True)]
        box = tuple(
            slice(span.start, span.stop) if isinstance(span, range) else slice(span, span + 1)
            for span in spans
        )
        inside = tuple(
            slice(None, None, each.step) if isinstance(each, range) else 0 for each in spans
        )
        if any(side.stop <= side.start for side in box):
            return np.empty([len(span) for span in spans if isinstance(span, range)], self.dtype)
        with explain_read_errors(self._name):
            return np.asarray(self._reader.read_one(box), self.dtype)[inside]
