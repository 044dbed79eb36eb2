"""Rows summed into a scatter, with the features that it describes and how they were read."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.model.spectrum import TIGHT
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array
from streampca.data.align import align
from streampca.data.bad_cells import named
from streampca.data.options import ReadOptions
from streampca.data.schema import Schema
from streampca.errors import ConvergenceError, InputError
from streampca.fs.digests import content_digest

# Weights that come from latitudes differ this much between files that hold them as float32 and 64.
_WEIGHT_TOLERANCE = 1e-6


@dataclass(frozen=True, kw_only=True, eq=False)
class Accumulated:
    """What users hold as `Moments`, and what a moments file stores."""

    scatter: Scatter
    schema: Schema
    reading: ReadOptions
    # Digests of what was read, by which the same data is recognised in two files.
    origins: frozenset[str] = frozenset()

    @property
    def count(self) -> float:
        """The number of rows, or the total of their weights."""
        return whole_if_possible(self.scatter.weight)

    def __add__(self, other: Accumulated) -> Accumulated:
        other.check_same_gaps(self, "the second Moments", "the first")
        theirs = other.scatter_aligned_with(self, "the second Moments", "the first")
        with named(self.schema):
            scatter = self.scatter + theirs
        return replace(self, scatter=scatter, origins=self.origins | other.origins)

    def take(self, positions: Array) -> Accumulated:
        """Return the sums of some of the features."""
        reading = self.reading
        if reading.preprocess not in (None, "log1p"):
            raise InputError(
                f"These rows were prepared as a whole ({reading.preprocess_name}), which a "
                "model of fewer columns could not repeat. Choose the columns in streampca.open."
            )
        schema = self.schema.take(positions)
        if schema.subset:  # new data will have all the stored columns again
            reading = replace(reading, columns=schema.subset.positions.tolist(), exclude=None)
        return replace(self, scatter=self.scatter.select(positions), schema=schema, reading=reading)

    def scatter_aligned_with(self, first: Accumulated, name: str, first_name: str) -> Scatter:
        """Return the scatter in the order of `first`'s features, if the two may be added."""
        positions = align(self.schema, first.schema, name, first_name, to_add=True)
        weights = self.schema.weights
        if weights is not None and positions is not None:
            weights = weights[positions]
        same_weights = _same_weights(weights, first.schema.weights)
        if not (self.reading.prepares_like(first.reading) and same_weights):
            raise InputError(
                f"{name} and {first_name} were made with different preprocess or "
                "feature_weights, so they cannot be merged. Accumulate both in the same way."
            )
        return self.scatter if positions is None else self.scatter.select(positions)

    def check_same_gaps(self, first: Accumulated, name: str, first_name: str) -> None:
        """Refuse to add moments if the two took different values for gaps."""
        if _markers(self.reading) != _markers(first.reading):
            raise InputError(
                f"{name} and {first_name} were made with different na_values (--na-values), so "
                "one may hold as numbers what the other took for gaps. Accumulate both with the "
                "same."
            )

    def check_products(self) -> None:
        """Refuse to give out the sums of products if heavy gaps have spoiled them."""
        scatter = self.scatter
        if scatter.has_heavy_gaps and (scatter.noise > TIGHT * scatter.squares).any():
            raise spoiled_by_heavy_gaps("the covariance")

    def content(self) -> str:
        """Return a digest that a copy of the data shares, or "" where that would prove nothing."""
        scatter = self.scatter
        if scatter.rows < 2 or not scatter.squares.any():
            return ""
        weight = np.array([scatter.weight], np.float64)
        return content_digest(weight, scatter.mean, scatter.unit, scatter.products)

    def summary(self) -> dict[str, Any]:
        """Return what the commands print about these rows."""
        names = self.schema.names
        return {
            "n_samples": self.count,
            "n_features": self.schema.width,
            "feature_names": list(names) if names else None,
            "sample_dims": list(self.schema.row_dims) or None,
            "rows_dropped": self.scatter.dropped,
            "cells_filled": self.scatter.filled,
            "empty_features": int(self.scatter.empty.sum()),
        }


def spoiled_by_heavy_gaps(what: str) -> ConvergenceError:
    """Return the error for a result that one pass cannot give as accurately as promised."""
    return ConvergenceError(
        f"Several columns have gaps in rows that far outweigh their values, so one pass with "
        f'missing="mean" cannot give {what} accurately. Call fit on data that can be read again, '
        "such as an array or a file, or fill those gaps first."
    )


def _markers(reading: ReadOptions) -> frozenset[object] | None:
    """Return the values that were said to mark a gap, whatever their order."""
    return None if reading.na_values is None else frozenset(reading.na_values)


def _same_weights(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return first is second
    return np.allclose(first, second, rtol=_WEIGHT_TOLERANCE)


def whole_if_possible(count: float) -> float:
    """Return a count as an int, unless fractional weights went into it."""
    return int(count) if float(count).is_integer() else count
