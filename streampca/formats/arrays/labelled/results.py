"""Laying the columns of a result out as xarray variables, with their coordinates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import xarray

from streampca.data.schema import Schema, Variables
from streampca.formats.arrays.groups.row_dims import COMPONENT
from streampca.formats.arrays.labelled.attributes import is_grid_mapping
from streampca.formats.arrays.labelled.frames import Frame, is_same


@dataclass(frozen=True, kw_only=True, eq=False)
class ResultVariable:
    """Some neighbouring columns of a result, and the dimensions that they unfold to."""

    name: str | None
    columns: slice
    sizes: Mapping[str, int] = field(default_factory=dict)
    coords: Mapping[str, Any] = field(default_factory=dict)  # xarray Variables
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def coords_on(self, rows: Frame) -> dict[Any, Any]:
        """Return all its coordinates. Those of the rows come first, since they are of this data."""
        coords = dict(rows.coords)
        for name, coordinate in self.coords.items():
            if coordinate.dims or name not in coords:
                coords[name] = coordinate
        return coords

    def attrs_on(self, rows: Frame) -> dict[str, Any]:
        """Return its attributes, with the name of any grid mapping."""
        mappings = [name for name, each in self.coords_on(rows).items() if is_grid_mapping(each)]
        return {**self.attrs, "grid_mapping": mappings[-1]} if mappings else dict(self.attrs)

    def renamed(self, names: Mapping[str, str]) -> ResultVariable:
        """Return it with other names for some dimensions and coordinates."""
        coords = {
            names.get(name, name): xarray.Variable(
                [names.get(dim, dim) for dim in each.dims], each.values, each.attrs
            )
            for name, each in self.coords.items()
        }
        sizes = {names.get(dim, dim): size for dim, size in self.sizes.items()}
        return replace(self, sizes=sizes, coords=coords)


def score_variable(names: Sequence[str]) -> ResultVariable:
    """Return the variable of the scores that have these names."""
    return ResultVariable(
        name=None,
        columns=slice(0, len(names)),
        sizes={COMPONENT: len(names)},
        coords={COMPONENT: xarray.Variable(COMPONENT, list(names))},
    )


def feature_variables(schema: Schema, rows: Frame) -> list[ResultVariable]:
    """Return the variables that features belong to, under names that can share one dataset."""
    variables = [_feature_variable(schema)]
    if isinstance(schema.layout, Variables):
        columns = schema.layout.columns
        variables = [
            replace(_feature_variable(member), name=name, columns=columns[name])
            for name, member in schema.layout.members.items()
        ]
    apart: list[ResultVariable] = []
    for variable in variables:
        taken = {name for earlier in apart for name in _clashes(variable, earlier)}
        taken |= variable.sizes.keys() & {*rows.sizes, *rows.coords}
        # A coordinate is another once its dimension is.
        taken |= {name for name, each in variable.coords.items() if taken.intersection(each.dims)}
        suffix = (variable.name or "feature").rpartition("/")[2]
        apart.append(variable.renamed({name: f"{name}_{suffix}" for name in taken}))
    return apart


def laid_out(values: Any, rows: Frame, variables: Sequence[ResultVariable]) -> Any:
    """Return a NumPy or Dask matrix as a DataArray, or as a Dataset of several variables."""
    values = rows.spread(values)
    arrays = {}
    for variable in variables:
        # Even a slice of everything would cost a lazy result its way to compute in place.
        some = values if len(variables) == 1 else values[:, variable.columns]
        array = xarray.DataArray(
            some.reshape((*rows.shape, *variable.sizes.values())),
            variable.coords_on(rows),
            (*rows.sizes, *variable.sizes),
            attrs=variable.attrs_on(rows),
        )
        array.name = variable.name  # None as an argument would give it Dask's
        arrays[variable.name] = array
    return xarray.Dataset(arrays) if len(arrays) > 1 else array


def _feature_variable(schema: Schema) -> ResultVariable:
    """Return the variable of features that lie on one grid, or on none."""
    grid, columns = schema.grid, slice(0, schema.width)
    if grid is None:
        names = {"feature": xarray.Variable("feature", list(schema.names))} if schema.names else {}
        return ResultVariable(
            name=schema.quantity.name,
            columns=columns,
            sizes={"feature": schema.width},
            coords=names,
        )
    coords = {
        # The copies keep a model's own coordinates out of the caller's hands.
        name: xarray.Variable(each.dims, each.values, _with_units(each.attrs, each.units)).copy()
        for name, each in {**grid.coords, **grid.scalars}.items()
    }
    if schema.names and not any(each.dtype.kind == "U" and each.dims for each in coords.values()):
        # Such as the descriptions of a raster's bands, whose coordinate is their numbers.
        coords.setdefault("feature", xarray.Variable(list(grid.dims), list(schema.names)))
    return ResultVariable(
        name=grid.name or schema.quantity.name,
        columns=columns,
        sizes=grid.dims,
        coords=coords,
        attrs=_with_units(grid.attrs, schema.quantity.units),
    )


def _with_units(attrs: Mapping[str, Any], units: str | None) -> Mapping[str, Any]:
    """Return the attributes, or the units alone, which are all that older models have of them."""
    return attrs or ({"units": units} if units else {})


def _clashes(variable: ResultVariable, other: ResultVariable) -> set[str]:
    """Return the names of dimensions and coordinates that mean something else in another."""
    sizes = {dim for dim, size in variable.sizes.items() if other.sizes.get(dim, size) != size}
    return sizes | {
        name
        for name, coordinate in variable.coords.items()
        if name in other.coords and not is_same(coordinate, other.coords[name])
    }
