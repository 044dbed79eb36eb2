"""The labels of an array with named dimensions: its features' grid, and its rows' coordinates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray

from streampca.core.tiles import Array
from streampca.data.schema import Coordinate, Grid, Quantity, Schema
from streampca.data.source import Source
from streampca.formats.arrays.axes import note_on_rows
from streampca.formats.arrays.groups.cf import Attributes, grid_mappings, real_name
from streampca.formats.arrays.groups.row_dims import COMPONENT, Arrangement
from streampca.formats.arrays.labelled.attributes import (
    horizontal_dims,
    is_grid_mapping,
    plain_attributes,
    variable_attributes,
)
from streampca.formats.arrays.labelled.frames import Frame
from streampca.formats.arrays.labelled.results import feature_variables, laid_out
from streampca.formats.arrays.labelled.rows import RowCoordinates


def with_labels(
    source: Source,
    arranged: Arrangement,
    *,
    quantity: Quantity,
    name: object,
    attrs: Attributes,
) -> Source:
    """Return the source with its grid, its row labels, and a note on which is which.

    `name` and `attrs` are those of the variable.
    """
    axes, dims, coords = arranged.axes, arranged.dims, arranged.coords
    row_sizes = {dims[axis]: axes.shape[axis] for axis in axes.row_axes}
    feature_sizes = {dims[axis]: axes.shape[axis] for axis in axes.feature_axes}
    feature_sizes.pop(None, None)  # the axis that makes a lone feature a column
    scalars = {
        key: each for key, each in coords.items() if not (each.dims or is_grid_mapping(each))
    }
    of_rows = _along(coords, row_sizes) | scalars
    of_features = {key: each for key, each in scalars.items() if _holds_for_a_model(each)}
    if mapping := _grid_mapping(coords, attrs):
        horizontal = horizontal_dims(dims, coords) or set(dims[-2:])
        for sizes, found in ((row_sizes, of_rows), (feature_sizes, of_features)):
            found.update(mapping if horizontal & sizes.keys() else {})
    grid = Grid(
        dims={str(dim): size for dim, size in feature_sizes.items()},
        coords={str(key): _coordinate(each) for key, each in _along(coords, feature_sizes).items()},
        row_dims=tuple(map(str, row_sizes)),
        name=real_name(name),
        attrs=variable_attributes(attrs),
        scalars={str(key): _coordinate(each) for key, each in of_features.items()},
    )
    return replace(
        source,
        schema=Schema(width=axes.width, names=_feature_names(grid), layout=grid, quantity=quantity),
        labels=RowCoordinates(Frame(sizes=row_sizes, coords=of_rows)),
        notes=(*source.notes, note_on_rows(grid.row_dims, f"along {' × '.join(grid.dims)}")),
    )


def as_maps(values: Array, schema: Schema, names: Sequence[str]) -> Any:
    """Lay out one row of `values` for each name on the features' grid.

    That gives a DataArray, or a Dataset for several variables. Cells that are no features are NaN.
    Of a variable's attributes, only its units hold for such values.
    """
    rows = Frame(
        sizes={COMPONENT: len(names)}, coords={COMPONENT: xarray.Variable(COMPONENT, list(names))}
    )
    variables = [
        replace(
            variable,
            attrs={"units": variable.attrs["units"]} if "units" in variable.attrs else {},
            name=variable.name if schema.stored.variables else None,
        )
        for variable in feature_variables(schema.stored if schema.is_gridded else schema, rows)
    ]
    return laid_out(schema.on_stored_grid(np.array(values)), rows, variables)


def _along(coords: Mapping[Any, Any], dims: Mapping[Any, int]) -> dict[Any, Any]:
    """Return the coordinates that vary along these dimensions and no others."""
    return {key: each for key, each in coords.items() if each.dims and set(each.dims) <= set(dims)}


def _grid_mapping(coords: Mapping[Any, Any], attrs: Attributes) -> dict[Any, Any]:
    """Return the variable's grid mapping by its name, if it has one. Only its attributes count."""
    mappings = [key for key, each in coords.items() if is_grid_mapping(each)]
    declared = [key for key in grid_mappings(attrs) if key in mappings]
    return {key: xarray.Variable((), 0, coords[key].attrs) for key in (declared or mappings)[:1]}


def _holds_for_a_model(scalar: Any) -> bool:
    """Tell a level or a name from the date of these rows, which other rows will not share."""
    is_date = " since " in str(scalar.attrs.get("units"))
    is_number = scalar.dtype.kind in "biuf" and np.isfinite(scalar.values)
    return not is_date and bool(is_number or isinstance(scalar.values.item(), str))


def _coordinate(variable: Any) -> Coordinate:
    values, units = variable.values, variable.attrs.get("units")
    if units is None and str(variable.attrs.get("standard_name")) == "latitude":
        units = "degrees_north"
    return Coordinate(
        dims=tuple(map(str, variable.dims)),
        values=values.astype(str) if values.dtype.kind in "OT" else values,
        units=None if units is None else str(units),
        attrs=plain_attributes(variable.attrs),
    )


def _feature_names(grid: Grid) -> tuple[str, ...] | None:
    """Return the labels of a single dimension of features, if they are text."""
    if len(grid.dims) != 1:
        return None
    (dim,) = grid.dims
    if dim not in grid.coords or grid.coords[dim].values.dtype.kind != "U":
        return None
    return tuple(grid.coords[dim].values.tolist())
