"""What the features of an input are: how many, their names, and the table or grid they lie in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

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


@dataclass(frozen=True, kw_only=True, eq=False)
class Grid:
    """The layout of dimensions that were flattened. A cell with no value in any row is land."""

    dims: Mapping[str, int]  # in the order of flattening, with their lengths
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    row_dims: tuple[str, ...] = ()  # the dimensions that were taken as rows, if they have names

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
    layout: Plain | Table | Grid = Plain()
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
        return f"{feature} ({self.grid.place(feature)})" if self.grid else str(feature)

    def label(self, feature: int) -> str:
        """Name a feature for a table or a picture."""
        if self.names:
            return self.names[feature]
        return self.grid.place(feature) if self.grid and self.grid.coords else f"x{feature}"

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
