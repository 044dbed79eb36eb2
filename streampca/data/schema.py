"""What the features of an input are: how many, their names, and the table or grid they lie in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from streampca.core.tiles import Array


@dataclass(frozen=True)
class Plain:
    """The layout of a bare matrix. A feature with no value in any row is left out."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """The layout of a table's columns. A feature with no value is a gap like any other."""

    # The columns that were seen and are no features, unless the user named the features. A numeric
    # column that turns up later, and is neither, would otherwise be left out unasked.
    other_columns: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Coordinate:
    """Labels along some of a grid's dimensions, such as latitudes."""

    dims: tuple[str, ...]
    values: Array
    units: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)  # JSON values


@dataclass(frozen=True, kw_only=True, eq=False)
class Grid:
    """The layout of dimensions that were flattened. A cell with no value in any row is land."""

    dims: Mapping[str, int]  # in the order of flattening, with their lengths
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    row_dims: tuple[str, ...] = ()  # the dimensions that were taken as rows, if they have names
    # These three describe results on the grid. New data is never matched by them.
    name: str | None = None  # of the variable
    attrs: Mapping[str, Any] = field(default_factory=dict)  # of the variable, as JSON values
    # Coordinates with one value, such as a pressure level or the grid mapping.
    scalars: Mapping[str, Coordinate] = field(default_factory=dict)

    def at_each_cell(self, name: str) -> Array:
        """Return a coordinate's value at each feature."""
        coordinate = self.coords[name]
        order = [coordinate.dims.index(dim) for dim in self.dims if dim in coordinate.dims]
        shape = [size if dim in coordinate.dims else 1 for dim, size in self.dims.items()]
        values = coordinate.values.transpose(order).reshape(shape)
        return np.broadcast_to(values, tuple(self.dims.values())).ravel()

    def place(self, feature: int) -> str:
        """Say where a feature lies, such as "lat=10, lon=20"."""
        indices = np.unravel_index(feature, tuple(self.dims.values()))
        return ", ".join(
            f"{dim}={self.coords[dim].values[index] if dim in self.coords else index}"
            for dim, index in zip(self.dims, indices, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Variables:
    """The layout of several variables side by side, each on a grid of its own."""

    members: Mapping[str, Schema]

    @property
    def columns(self) -> dict[str, slice]:
        """The features that each variable takes up."""
        edges = accumulate((member.width for member in self.members.values()), initial=0)
        return {
            name: slice(*span) for name, span in zip(self.members, pairwise(edges), strict=True)
        }

    def place(self, feature: int) -> str:
        """Say where a feature lies, such as "sst, lat=10, lon=20"."""
        name, columns = next(item for item in self.columns.items() if feature < item[1].stop)
        member = self.members[name]
        return name if member.width == 1 else f"{name}, {member.label(feature - columns.start)}"


@dataclass(frozen=True, kw_only=True)
class Quantity:
    """What the values measure, as far as the input says. Rows of different ones are not mixed."""

    name: str | None = None  # None also where the user chose the variable by `key`
    units: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Subset:
    """Which unnamed features were chosen, and from what. Named ones are found by their names."""

    stored: Schema
    positions: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Preprocessed:
    """What a preprocess function is given, and a number that tells that function from another."""

    raw: Schema
    signature: float | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Schema:
    """The features of a source, a summary or a model."""

    width: int
    names: tuple[str, ...] | None = None
    layout: Plain | Table | Grid | Variables = Plain()
    quantity: Quantity = Quantity()
    weights: Array | None = None  # a multiplier for each feature
    subset: Subset | None = None
    preprocessed: Preprocessed | None = None
    # How many columns the row totals of "lognorm" ran over. None without "lognorm", and in what
    # format version 1 stored, where they ran over the features.
    totals_width: int | None = None

    @property
    def is_table(self) -> bool:
        """Whether the features are columns of a table."""
        return isinstance(self.layout, Table)

    @property
    def grid(self) -> Grid | None:
        """The grid that the features lie on, if they do."""
        return self.layout if isinstance(self.layout, Grid) else None

    @property
    def variables(self) -> Mapping[str, Schema] | None:
        """The variables that lie side by side, if the features are those of several."""
        return self.layout.members if isinstance(self.layout, Variables) else None

    @property
    def is_gridded(self) -> bool:
        """Whether the features are all or some of the cells of a grid, or of several."""
        return isinstance(self.stored.layout, Grid | Variables)

    @property
    def row_dims(self) -> tuple[str, ...]:
        """The dimensions that were taken as rows, if they have names."""
        schema = self.raw.stored
        if schema.variables:
            return next(iter(schema.variables.values())).row_dims
        return schema.grid.row_dims if schema.grid else ()

    @property
    def raw(self) -> Schema:
        """The features as they were before any preprocess function."""
        return self.preprocessed.raw if self.preprocessed else self

    @property
    def stored(self) -> Schema:
        """The features as they were before a subset of unnamed ones was chosen."""
        return self.subset.stored if self.subset else self

    def describe(self, feature: int) -> str:
        """Name a feature for a message."""
        if self.names:
            return f'"{self.names[feature]}"'
        if isinstance(self.layout, Grid | Variables):
            return f"{feature} ({self.layout.place(feature)})"
        return str(feature)

    def label(self, feature: int) -> str:
        """Name a feature for a table or a picture. One with no name goes by its stored place."""
        if self.names:
            return self.names[feature]
        if self.subset:
            return self.stored.label(int(self.subset.positions[feature]))
        if isinstance(self.layout, Variables):
            return self.layout.place(feature)
        return self.grid.place(feature) if self.grid and self.grid.coords else f"x{feature}"

    def on_stored_grid(self, values: Array) -> Array:
        """Return rows with a column for each cell of the grid, NaN in those that are not chosen."""
        if not (self.subset and self.is_gridded):
            return values
        whole = np.full((len(values), self.stored.width), np.nan, values.dtype)
        whole[:, self.subset.positions] = values
        return whole

    def without_units(self) -> Schema:
        """Return the schema of other numbers in the features' places, which no attribute fits."""
        layout = self.layout
        if isinstance(layout, Variables):
            layout = Variables(
                {name: each.without_units() for name, each in layout.members.items()}
            )
        elif isinstance(layout, Grid):
            layout = replace(layout, attrs={})
        subset = self.subset and replace(self.subset, stored=self.stored.without_units())
        quantity = replace(self.quantity, units=None)
        return replace(self, layout=layout, quantity=quantity, subset=subset)

    def shared_with(self, others: Sequence[Schema]) -> Schema:
        """Return the schema without the scalar coordinates that differ in other rows of it."""
        if self.variables:
            members = {
                name: member.shared_with(
                    [(each.variables or {}).get(name, each) for each in others]
                )
                for name, member in self.variables.items()
            }
            return replace(self, layout=Variables(members))
        if not (self.grid and self.grid.scalars):
            return self
        theirs = [each.grid.scalars for each in others if each.grid]
        shared = {
            name: scalar
            for name, scalar in self.grid.scalars.items()
            if all(np.array_equal(each.get(name, scalar).values, scalar.values) for each in theirs)
        }
        return replace(self, layout=replace(self.grid, scalars=shared))

    def take(self, positions: Array) -> Schema:
        """Return the schema of some of the features, in the order given."""
        taken = Schema(
            width=len(positions),
            layout=Table() if self.is_table else Plain(),
            quantity=self.quantity,
            weights=None if self.weights is None else self.weights[positions],
            totals_width=self.totals_width,
        )
        if self.names:
            return replace(taken, names=tuple(self.names[position] for position in positions))
        if self.subset:
            subset = replace(self.subset, positions=self.subset.positions[positions])
        else:
            stored = replace(self, weights=None, totals_width=None)
            subset = Subset(stored=stored, positions=positions)
        return replace(taken, subset=subset)
