"""Stored variables with named dimensions. The format reads the values, and xarray the labels."""

import warnings
from collections.abc import Mapping
from math import prod
from typing import Any

import xarray

from streampca.data.limits import MOST_COLUMNS
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.data.source import Source
from streampca.formats.arrays.axes import Axes
from streampca.formats.arrays.grids import with_labels
from streampca.formats.arrays.groups.cf import quantity_of
from streampca.formats.arrays.groups.group import Group
from streampca.formats.arrays.groups.row_dims import choose_rows


def open_variable(
    group: Group, array: Any, name: str, reading: ReadOptions, expected: Schema | None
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
    coords = _read_coordinates(group, coordinates)
    if "time" in coords and not _lies_on(group, coordinates["time"], sizes):
        coords["time"] = coords["time"].squeeze()  # the one time of the whole file
    rows = choose_rows(dims, coords, reading, expected)
    if rows.new_dim:
        stored, dims = stored.with_leading_axis(), [rows.new_dim, *dims]
        if rows.new_dim in coords:
            coords[rows.new_dim] = coords[rows.new_dim].set_dims(rows.new_dim)
    axes = Axes.of(stored.shape, rows.reading, name, dims)
    source = stored.source(axes, reading, provenance=provenance, coding=group.coding(array, name))
    is_found_by_name = reading.key is None and group.parent(array) is not None
    quantity = quantity_of(group.variable_name(array) if is_found_by_name else None, array.attrs)
    return with_labels(
        source,
        axes,
        dims=dims,
        coords=coords,
        quantity=quantity,
        name=group.variable_name(array),
        attrs=group.label_attributes(array),
    )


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


def _read_coordinates(group: Group, coordinates: Mapping[str, Any]) -> dict[str, Any]:
    """Return the coordinates as decoded xarray Variables."""
    decoded = {}
    for key, coordinate in coordinates.items():
        raw = xarray.Variable(
            group.dimensions(coordinate) or (),
            group.label_values(coordinate),
            group.label_attributes(coordinate),
        )
        decoded[key] = _decoded(raw)
    return decoded


def _decoded(raw: Any) -> Any:
    dataset = xarray.Dataset({"labels": raw})
    options = {"decode_timedelta": False, "decode_coords": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return xarray.decode_cf(dataset, **options)["labels"].variable.load()
        except (ValueError, OverflowError, ImportError):  # times are only labels here
            return xarray.decode_cf(dataset, decode_times=False, **options)[
                "labels"
            ].variable.load()
