"""The labels of an array with named dimensions: its features' grid, and its rows' coordinates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray

from streampca.core.tiles import Array
from streampca.data.labels import NO_LABELS, RowLabels
from streampca.data.schema import Coordinate, Grid, Quantity, Schema
from streampca.data.source import Source
from streampca.formats.arrays.axes import Axes

COMPONENT = "component"


def with_labels(
    source: Source,
    axes: Axes,
    *,
    dims: Sequence[Any],
    coords: Mapping[Any, Any],
    quantity: Quantity,
) -> Source:
    """Return the source with its grid, its row labels, and a note on which is which."""
    row_sizes = {dims[axis]: axes.shape[axis] for axis in axes.row_axes}
    feature_sizes = {dims[axis]: axes.shape[axis] for axis in axes.feature_axes}
    grid = Grid(
        dims={str(dim): size for dim, size in feature_sizes.items()},
        coords={str(key): _coordinate(each) for key, each in _along(coords, feature_sizes).items()},
        row_dims=tuple(map(str, row_sizes)),
    )
    rows = xarray.DataArray(
        np.broadcast_to(0, tuple(row_sizes.values())), _along(coords, row_sizes), tuple(row_sizes)
    )
    note = (
        f"Rows are along {' × '.join(grid.row_dims)}, and features along {' × '.join(grid.dims)}. "
        "sample_dims (--sample-dims) chooses others."
    )
    return replace(
        source,
        schema=Schema(width=axes.width, names=_feature_names(grid), layout=grid, quantity=quantity),
        labels=RowCoordinates(rows),
        notes=(*source.notes, note),
    )


def as_maps(values: Array, schema: Schema, names: Sequence[str]) -> Any:
    """Lay out one row of `values` for each name on the features' grid, as a DataArray."""
    rows = xarray.DataArray(np.zeros(len(names)), {COMPONENT: list(names)})
    return RowCoordinates(rows).attach(values, schema.names or (), schema)


@dataclass(frozen=True)
class RowCoordinates(RowLabels):
    """The coordinates along the row dimensions of a labelled array."""

    rows: Any  # a DataArray with the row dimensions and their coordinates

    def attach(self, values: Any, names: Sequence[str], schema: Schema | None) -> Any:
        """Return a DataArray of scores, of one statistic, or of features if `schema` is given."""
        sizes: Mapping[str, int] = {}
        coords: Mapping[str, Any] = {}
        if schema is not None and schema.grid:
            sizes = schema.grid.dims
            coords = {name: (each.dims, each.values) for name, each in schema.grid.coords.items()}
        elif values.ndim == 2:
            dim = COMPONENT if schema is None else "feature"
            sizes = {dim: values.shape[1]}
            coords = {dim: list(names)} if len(names) else {}
        shaped = values.reshape((*self.rows.shape, *sizes.values()))
        labelled = xarray.DataArray(
            shaped, {**self.rows.coords, **coords}, (*self.rows.dims, *sizes)
        )
        labelled.name = None if sizes else names[0]
        return labelled

    def followed_by(self, others: Sequence[RowLabels]) -> RowLabels:
        """Join the labels of several files along the first row dimension, if they fit together."""
        rows = [each.rows for each in (self, *others) if isinstance(each, RowCoordinates)]
        if len(rows) <= len(others) or len({(each.dims, each.shape[1:]) for each in rows}) > 1:
            return NO_LABELS
        try:
            joined = xarray.concat(
                rows, rows[0].dims[0], coords="different", compat="equals", join="exact"
            )
        except ValueError:
            return NO_LABELS
        return RowCoordinates(joined)


def _along(coords: Mapping[Any, Any], dims: Mapping[Any, int]) -> dict[Any, Any]:
    """Return the coordinates that vary along these dimensions and no others."""
    return {key: each for key, each in coords.items() if each.dims and set(each.dims) <= set(dims)}


def _coordinate(variable: Any) -> Coordinate:
    values, units = variable.values, variable.attrs.get("units")
    if units is None and str(variable.attrs.get("standard_name")) == "latitude":
        units = "degrees_north"
    return Coordinate(
        dims=tuple(map(str, variable.dims)),
        values=values.astype(str) if values.dtype.kind in "OT" else values,
        units=None if units is None else str(units),
    )


def _feature_names(grid: Grid) -> tuple[str, ...] | None:
    """Return the labels of a single dimension of features, if they are text."""
    dim, *others = grid.dims
    if others or dim not in grid.coords or grid.coords[dim].values.dtype.kind != "U":
        return None
    return tuple(grid.coords[dim].values.tolist())
