"""What the columns of an input are: their number, names or coordinates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.errors import InputError


@dataclass(frozen=True, eq=False)
class Features:
    width: int
    names: tuple[str, ...] | None = None
    # In a grid, a feature with no values is land. In a table it is a gap like any other.
    table: bool = False
    # Of a grid, the dimensions that were flattened, in order, and their coordinates.
    dims: Mapping[str, int] = field(default_factory=dict)
    coords: Mapping[str, tuple[tuple[str, ...], Array]] = field(default_factory=dict)
    in_radians: frozenset[str] = frozenset()  # those of them whose units say so
    # Where unnamed features were chosen: the columns that were there, and the positions taken.
    stored: Features | None = None
    chosen: Array | None = None
    # Under a preprocess function: what it is given, and a number that tells it from another.
    raw: Features | None = None
    signature: float | None = None
    weights: Array | None = None
    # A table's other columns, unless the features were named. A numeric column that turns up
    # later, and is neither, would otherwise be left out unasked.
    others: tuple[str, ...] | None = None
    # Of a stored grid that nobody named, the one variable that was found there.
    variable: str | None = None

    def describe(self, column: int) -> str:
        if self.names:
            return f'"{self.names[column]}"'
        return f"{column} ({self._place(column)})" if self.dims else str(column)

    def label(self, column: int) -> str:
        if self.names:
            return self.names[column]
        return self._place(column) if self.coords else f"x{column}"

    def _place(self, column: int) -> str:
        indices = np.unravel_index(column, tuple(self.dims.values()))
        return ", ".join(
            f"{dim}={self.coords[dim][1][at] if dim in self.coords else at}"
            for dim, at in zip(self.dims, indices, strict=True)
        )

    def take(self, positions: Array) -> Features:
        weights = None if self.weights is None else self.weights[positions]
        if self.names:
            names = tuple(self.names[at] for at in positions)
            return Features(
                len(positions), names, self.table, weights=weights, variable=self.variable
            )
        chosen = positions if self.chosen is None else self.chosen[positions]
        stored = self.stored or replace(self, weights=None)
        return Features(
            len(positions), None, self.table, stored=stored, chosen=chosen, weights=weights,
            variable=self.variable,
        )  # fmt: skip

    def check_same_variable(self, first: Features, here: str, there: str) -> None:
        if self.variable and first.variable and self.variable != first.variable:
            raise InputError(
                f'{here}: holds the variable "{self.variable}", but {there} holds '
                f'"{first.variable}". Choose the files of one variable. If these are one quantity, '
                "open each with xarray and pass the DataArrays."
            )

    def check_made_alike(self, first: Features, here: str, there: str) -> None:
        """Rows can be added up only if the same columns were prepared in the same way."""
        mine, theirs = self.raw or self, first.raw or first
        mine.check_same_variable(theirs, here, there)
        same_stored = mine.stored and theirs.stored and mine.stored.width == theirs.stored.width
        if same_stored and not np.array_equal(np.asarray(mine.chosen), np.asarray(theirs.chosen)):
            raise InputError(f"{here} and {there} hold different columns. Choose the same in both.")
        self.check_prepared_alike(first, here, there, 1e-5)

    def check_prepared_alike(self, first: Features, here: str, there: str, rtol: float) -> None:
        if None not in (self.signature, first.signature) and not np.isclose(
            self.signature or 0, first.signature or 0, rtol=rtol, atol=0
        ):
            raise InputError(
                f"The preprocess functions of {here} and {there} give different results. "
                "Prepare all rows in the same way."
            )

    def positions_of(self, wanted: Features, here: str, there: str) -> Array | None:
        """Where each wanted feature is among these; None if they already line up."""
        if self.names and wanted.names:
            return None if self.names == wanted.names else _by_name(self, wanted.names, here, there)
        if self.dims and wanted.dims and (self.coords or wanted.coords or len(self.dims) > 1):
            return _by_coordinates(self, wanted, here, there)
        if self.width != wanted.width:
            raise InputError(
                f"{here} has {self.width:,} features, but {there} has {wanted.width:,}. "
                "Both need the same columns."
            )
        return None

    def to_archive(self, prefix: str = "") -> tuple[dict[str, Any], dict[str, Array]]:
        header: dict[str, Any] = {name: getattr(self, name) for name in _IN_HEADER}
        header["dims"] = list(self.dims.items())
        header["coords"] = [(name, dims) for name, (dims, _) in self.coords.items()]
        own = {f"coord_{at}": values for at, (_, values) in enumerate(self.coords.values())}
        own |= {"feature_weights": self.weights, "chosen": self.chosen}  # type: ignore[dict-item]
        arrays = {prefix + name: values for name, values in own.items() if values is not None}
        for name in ("stored", "raw"):
            if inner := getattr(self, name):
                header[name], more = inner.to_archive(f"{prefix}{name}_")
                arrays |= more
        return header, arrays

    @classmethod
    def from_archive(
        cls, header: Mapping[str, Any], arrays: Mapping[str, Array], prefix: str = ""
    ) -> Features:
        fields = {name: header[name] for name in _IN_HEADER if name in header}
        fields = {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
        for name in {"stored", "raw"} & header.keys():
            fields[name] = cls.from_archive(header[name], arrays, f"{prefix}{name}_")
        coords = {
            name: (tuple(dims), arrays[f"{prefix}coord_{at}"])
            for at, (name, dims) in enumerate(header["coords"])
        }
        weights, chosen = (arrays.get(prefix + name) for name in ("feature_weights", "chosen"))
        return cls(
            dims=dict(header["dims"]), coords=coords, weights=weights, chosen=chosen, **fields
        )


_IN_HEADER = ("width", "names", "table", "others", "signature", "variable")


def listed(names: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _by_name(found: Features, names: tuple[str, ...], here: str, there: str) -> Array:
    own = found.names or ()
    position = {name: at for at, name in enumerate(own)}
    if lacking := [f'"{name}"' for name in names if name not in position]:
        raise InputError(f"{here}: lacks {listed(lacking)}, which {there} has as features.")
    asked = set(names)
    if repeated := [name for at, name in enumerate(own) if position[name] != at and name in asked]:
        raise InputError(
            f'{here}: has more than one feature named "{repeated[0]}", so it cannot be matched '
            f"to {there}. Make the names unique."
        )
    return np.array([position[name] for name in names])


def _by_coordinates(found: Features, wanted: Features, here: str, there: str) -> Array | None:
    if not (found.coords and wanted.coords) and set(found.dims) != set(wanted.dims):
        found = replace(found, dims=dict(zip(wanted.dims, found.dims.values(), strict=False)))
    if dict(found.dims) != dict(wanted.dims) or found.width != wanted.width:
        raise InputError(
            f"{here} has the grid {dict(found.dims)}, but {there} has {dict(wanted.dims)}. "
            "Put the data on the same grid."
        )
    order = np.arange(found.width).reshape(tuple(found.dims.values()))
    order = order.transpose([list(found.dims).index(dim) for dim in wanted.dims])
    for axis, dim in enumerate(wanted.dims):
        if dim in found.coords and dim in wanted.coords:
            mine, theirs = found.coords[dim][1], wanted.coords[dim][1]
            if not np.array_equal(mine, theirs):
                ranks = np.argsort(np.argsort(theirs, kind="stable"))
                order = order.take(np.argsort(mine, kind="stable")[ranks], axis)
    order = order.ravel()
    if found.coords and wanted.coords:
        shared = found.coords.keys() & wanted.coords.keys()
        compared = {dim for name in shared for dim in wanted.coords[name][0]}
        labelled = [
            {d for dims, _ in side.coords.values() for d in dims} for side in (found, wanted)
        ]
        if unchecked := sorted(labelled[0] & labelled[1] - compared):
            raise InputError(
                f'{here}: its coordinates along "{unchecked[0]}" have other names than those of '
                f"{there}. Rename them, so that they can be shown to be the same grid."
            )
    for name in found.coords.keys() & wanted.coords.keys():
        mine, theirs = spread(found, name)[order], spread(wanted, name)
        if not _same_coordinates(mine, theirs):
            raise InputError(
                f'{here}: its "{name}" coordinates differ from those of {there}. '
                "Put the data on the same grid."
            )
    return None if np.array_equal(order, np.arange(len(order))) else order


def _same_coordinates(mine: Array, theirs: Array) -> bool:
    if mine.dtype.kind not in "fiu" or theirs.dtype.kind not in "fiu":
        return np.array_equal(mine, theirs)
    # One file may hold in float32 what another holds in float64.
    rounded = min(mine.itemsize, theirs.itemsize) < 8
    return np.allclose(mine, theirs, rtol=2e-7 if rounded else 1e-12, atol=1e-12, equal_nan=True)


def spread(features: Features, coordinate: str) -> Array:
    """A coordinate's value at each feature."""
    dims, values = features.coords[coordinate]
    values = values.transpose([dims.index(dim) for dim in features.dims if dim in dims])
    shape = [size if dim in dims else 1 for dim, size in features.dims.items()]
    return np.broadcast_to(values.reshape(shape), tuple(features.dims.values())).ravel()
