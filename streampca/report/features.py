"""What a reader can make of a model's features: names, places on a grid, or nothing."""

import re
from dataclasses import dataclass

import numpy as np

from streampca.core.tiles import Array
from streampca.data.schema import Coordinate, Grid, Schema

_ELEMENT = re.compile(r"\[\d+\]$")  # of a vector, such as embedding[99]
_NUMBER = re.compile(r"\d+(\.\d+)?")
_EASTING = re.compile(r"x|xc|r?lon(gitude)?|nav_lon|east(ing)?|degrees?_?e(ast)?", re.IGNORECASE)
_NORTHING = re.compile(r"y|yc|r?lat(itude)?|nav_lat|north(ing)?|degrees?_?n(orth)?", re.IGNORECASE)
# So many columns that are named by rising numbers are taken for a spectrum.
_LEAST_SPECTRUM = 12
_MOST_NAMED_BARS = 15  # as many as a picture of bars shows


@dataclass(frozen=True, kw_only=True)
class Variable:
    """Numbers for the features of one variable, in the shape of its grid."""

    name: str
    units: str | None
    grid: Grid
    values: Array

    @property
    def long_dims(self) -> list[str]:
        """The dimensions that have more than one cell."""
        return [dim for dim, size in self.grid.dims.items() if size > 1]

    def along(self, dim: str) -> Coordinate | None:
        """Return a dimension's own coordinate, if that holds numbers or times."""
        coordinate = self.grid.coords.get(dim)
        return coordinate if coordinate and coordinate.values.dtype.kind in "fiuM" else None

    def compass(self) -> tuple[str | None, str | None]:
        """Return the names of the coordinates that run east and north, of those that there are."""

        def first(pattern: re.Pattern[str]) -> str | None:
            for name, each in self.grid.coords.items():
                is_named = pattern.fullmatch(name) or pattern.fullmatch(each.units or "")
                if is_named and each.values.dtype.kind in "fiu" and each.values.size > 1:
                    return name
            return None

        return first(_EASTING), first(_NORTHING)

    @property
    def can_be_drawn(self) -> bool:
        """Whether it makes a map, of cells or of stations, or a line along a coordinate."""
        if len(self.long_dims) != 1:
            return bool(self.long_dims)
        coordinate = self.along(self.long_dims[0])
        return all(self.compass()) or not (coordinate is None or _are_positions(coordinate.values))


def is_easting(name: str) -> bool:
    """Tell whether a coordinate of this name runs across a map."""
    return bool(_EASTING.fullmatch(name))


def on_grids(schema: Schema, values: Array) -> list[Variable]:
    """Lay out a number for each feature, variable by variable. Empty if that gives no picture."""
    are_few_names = schema.names and schema.width <= _MOST_NAMED_BARS
    schema, values = schema.stored, schema.on_stored_grid(values[None])[0]
    variables, start = [], 0
    for name, each in (schema.variables or {"": schema}).items():
        grid = each.grid or _spectrum(each)
        if grid is None:
            return []
        own = values[start : start + each.width].reshape(tuple(grid.dims.values()))
        variables.append(
            Variable(name=name or grid.name or "", units=each.quantity.units, grid=grid, values=own)
        )
        start += each.width
    if are_few_names and schema.grid and not all(variables[0].compass()):
        return []  # such as a raster's bands, whose descriptions say more than their numbers
    return variables if all(each.can_be_drawn for each in variables) else []


def named_features(schema: Schema) -> Array:
    """Return the features whose names say something, which a place in a vector does not."""
    names = schema.names or ()
    if all(name == str(position) for position, name in enumerate(names)):
        names = ()  # as pandas names the columns of a bare matrix
    return np.flatnonzero([not _ELEMENT.search(name) for name in names])


def _spectrum(schema: Schema) -> Grid | None:
    """Return the axis of columns that are named by rising or falling numbers, if these are such."""
    names = schema.names or ()
    if len(names) < _LEAST_SPECTRUM or not all(map(_NUMBER.fullmatch, names)):
        return None
    values = np.array(names, np.float64)
    if len(set(np.sign(np.diff(values)))) > 1:
        return None
    coordinate = Coordinate(dims=("column",), values=values)
    return Grid(dims={"column": len(names)}, coords={"column": coordinate})


def _are_positions(values: Array) -> bool:
    return values.dtype.kind != "M" and np.array_equal(values, np.arange(len(values)))
