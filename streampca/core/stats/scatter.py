"""Weight, mean and centred scatter, with an associative merge (Chan, Golub and LeVeque)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.cells import BadCell
from streampca.core.tiles import Array, bands
from streampca.errors import InputError

# Error of a float64 sum of products relative to the sum of squares, with a margin for data
# whose few distinct values round the same way every time.
ROUNDING = 32 * float(np.finfo(np.float64).eps)


def unit_for(magnitude: Array) -> Array:
    """1 where squares are safe in float64, else the nearest power of two."""
    unsafe = (magnitude > 1e80) | ((magnitude < 1e-80) & (magnitude > 0))
    if not unsafe.any():
        return np.ones(len(magnitude))
    return np.where(unsafe, np.ldexp(1.0, np.frexp(magnitude)[1] - 1), 1.0)


def two_sum(first: Array, second: Array) -> tuple[Array, Array]:
    """The rounded sum and what rounding left out (Knuth)."""
    total = first + second
    share = total - first
    return total, (first - (total - share)) + (second - share)


@dataclass(frozen=True, eq=False)
class Scatter:
    """An immutable summary of rows. Under missing="mean" it is that of the filled-in rows."""

    weight: float
    rows: int
    # The mean is carried in two parts, so that a large offset costs no accuracy.
    mean: Array
    mean_rest: Array
    # Centred sums of products of x / unit: m×m, or only the diagonal for wide data.
    products: Array
    unit: Array
    # Entry (i, j) of `products` is off by about sqrt(noise[i] * noise[j]) ...
    noise: Array
    # ... plus what float32 products added, measured on the diagonal of sampled tiles.
    measured_error: Array
    # Columns with no value in any row. Only the last merge can tell that this is final.
    empty: Array
    gap_cells: Array
    gap_weight: Array
    missing: str = "error"
    dropped: int = 0
    first_row: str = ""
    # Over the columns with gaps, U marking them and Z the centred values: ZᵀWU and UᵀWU.
    # They let a merge change the value that was filled in.
    gap_cross: Array | None = None
    gap_pairs: Array | None = None

    @classmethod
    def of_complete(
        cls, weight: float, rows: int, mean: tuple[Array, Array], products: Array, noise: Array
    ) -> Scatter:
        width = len(products)
        zeros = np.zeros(width)
        return cls(
            weight,
            rows,
            *two_sum(*mean),
            products,
            np.ones(width),
            noise,
            zeros,
            np.full(width, rows == 0),
            np.zeros(width, np.int64),
            zeros,
        )

    @classmethod
    def nothing(cls, width: int, diagonal: bool = False) -> Scatter:
        """The identity of the merge."""
        zeros = np.zeros(width)
        products = zeros if diagonal else np.broadcast_to(0.0, (width, width))
        return cls.of_complete(0.0, 0, (zeros, zeros), products, zeros)

    @classmethod
    def side_by_side(cls, parts: Sequence[Scatter]) -> Scatter:
        """Diagonal summaries of other columns of the same rows, as one."""
        names = ("products", *_PER_COLUMN)
        joined: Any = {n: np.concatenate([getattr(part, n) for part in parts]) for n in names}
        return replace(parts[0], **joined)

    @property
    def squares(self) -> Array:
        return self.products if self.products.ndim == 1 else self.products.diagonal()

    @property
    def filled(self) -> int:
        return int(self.gap_cells[~self.empty].sum())

    @property
    def complete(self) -> bool:
        """Whether no value was missing, so that the policy made no difference."""
        return not (self.dropped or self.gap_cells.any() or (self.rows and self.empty.any()))

    def error_scale(self) -> Array:
        """Per column, a cautious estimate of all the error in `products`."""
        measured = np.abs(self.measured_error)
        if not measured.any():
            return self.noise
        varying = self.squares > 0
        typical = np.sqrt(np.mean((measured[varying] / self.squares[varying]) ** 2))
        return np.asarray(self.noise + 2 * np.maximum(measured, 1.5 * typical * self.squares))

    def __sizeof__(self) -> int:
        """By this Dask decides what to move between workers."""
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    def select(self, columns: Array) -> Scatter:
        cross = pairs = None
        if self.gap_cross is not None and self.gap_pairs is not None:
            gappy = self.gap_cells > 0
            kept = (np.cumsum(gappy) - 1)[columns[gappy[columns]]]
            cross = self.gap_cross[np.ix_(columns, kept)]
            pairs = self.gap_pairs[np.ix_(kept, kept)]
        vectors = {name: getattr(self, name)[columns] for name in _PER_COLUMN}
        products = self.products[np.ix_(*[columns] * self.products.ndim)]
        return replace(self, products=products, gap_cross=cross, gap_pairs=pairs, **vectors)

    def with_empty_columns(self, empty: Array) -> Scatter:
        """The same rows, with columns that have no values put in where `empty` says."""
        there, blank = np.flatnonzero(~empty), Scatter.nothing(len(empty))
        grown: dict[str, Any] = {name: getattr(blank, name).copy() for name in _PER_COLUMN}
        for name, vector in grown.items():
            vector[there] = getattr(self, name)
        grown["products"] = np.zeros((len(empty),) * self.products.ndim)
        grown["products"][np.ix_(*[there] * self.products.ndim)] = self.products
        if self.missing == "mean":  # later rows may have values there, and these are then gaps
            grown["gap_cells"][empty], grown["gap_weight"][empty] = self.rows, self.weight
        if self.missing == "mean" and self.products.ndim == 2:
            gappy = grown["gap_cells"] > 0
            absent, own = grown["gap_weight"][gappy], np.flatnonzero(~empty[gappy])
            grown["gap_cross"] = np.zeros((len(empty), len(absent)))
            grown["gap_pairs"] = np.minimum.outer(absent, absent)
            if len(own):
                grown["gap_cross"][np.ix_(there, own)] = self.gap_cross
                grown["gap_pairs"][np.ix_(own, own)] = self.gap_pairs
        return replace(self, **grown)

    def __add__(self, other: Scatter) -> Scatter:
        missing = _common_policy(self, other)
        empty = self.empty & other.empty
        dropped = self.dropped + other.dropped
        sides = []
        for side in (self, other):
            gaps = side.empty != empty
            if side.rows and missing != "mean" and gaps.any():
                # Columns that looked empty have values elsewhere: each of these rows has a gap.
                if missing == "error":
                    raise BadCell(side.first_row, int(np.argmax(gaps)))
                dropped += side.rows
            elif side.rows:
                sides.append(side)
        if len(sides) == 2:
            merged = _merge(*sides)
        else:
            merged = sides[0] if sides else Scatter.nothing(len(empty), self.products.ndim == 1)
        return replace(merged, empty=empty, dropped=dropped, missing=missing)

    def _in_units(self, unit: Array) -> Scatter:
        if np.array_equal(unit, self.unit):
            return self
        factor = np.where(self.squares > 0, self.unit, 0.0) / unit
        down = factor if self.products.ndim == 1 else factor[:, None]
        return replace(
            self,
            unit=unit,
            products=self.products * down * factor,
            noise=self.noise * factor * factor,
            measured_error=self.measured_error * factor * factor,
            gap_cross=None if self.gap_cross is None else self.gap_cross * factor[:, None],
        )

    def _observed(self) -> Array:
        return np.where(self.empty, 0.0, self.weight - self.gap_weight)


_PER_COLUMN = (
    "mean",
    "mean_rest",
    "unit",
    "noise",
    "measured_error",
    "empty",
    "gap_cells",
    "gap_weight",
)


def _common_policy(a: Scatter, b: Scatter) -> str:
    if a.missing == b.missing or b.complete:
        return a.missing
    if a.complete:
        return b.missing
    raise InputError(
        f'Moments made with missing="{a.missing}" and missing="{b.missing}" cannot be merged. '
        "Accumulate both in the same way."
    )


def _merge(a: Scatter, b: Scatter) -> Scatter:
    seen_a, seen_b = a._observed(), b._observed()
    both = (seen_a > 0) & (seen_b > 0)
    seen = np.where(both, seen_a + seen_b, 1.0)
    with np.errstate(over="ignore"):
        apart = np.where(both, (b.mean - a.mean) + (b.mean_rest - a.mean_rest), 0.0)
    if not np.isfinite(apart).all():
        raise InputError("Values are more than 1e308 apart, which float64 cannot hold. Rescale.")
    # How far each side's mean lies from the joint one. The nearer one gives the new mean.
    off_a, off_b = -apart * (seen_b / seen), apart * (seen_a / seen)
    nearer = seen_a >= seen_b
    mean, mean_rest = two_sum(
        np.where(nearer, a.mean, b.mean), np.where(nearer, a.mean_rest - off_a, b.mean_rest - off_b)
    )

    spreads = [side.unit * np.sqrt(np.abs(side.squares) / side.weight) for side in (a, b)]
    unit = unit_for(np.maximum(np.maximum(*spreads), np.abs(apart)))
    a, b = a._in_units(unit), b._in_units(unit)
    between = apart / unit * np.sqrt(seen_a / seen * seen_b)
    gap_cells = a.gap_cells + b.gap_cells

    cross = pairs = None
    products: Array
    if a.products.ndim == 1:
        products = between**2 + a.products + b.products
    elif gap_cells.any():
        gappy = np.flatnonzero(gap_cells)
        products = a.products + b.products
        cross, pairs = np.zeros((len(unit), len(gappy))), np.zeros((len(gappy), len(gappy)))
        _refill(a, off_a / unit, gappy, products, cross, pairs)
        _refill(b, off_b / unit, gappy, products, cross, pairs)
    else:
        products = np.empty(a.products.shape)
        for rows in bands(len(products)):
            band = np.multiply.outer(between[rows], between, out=products[rows])
            band += a.products[rows]
            band += b.products[rows]
    return Scatter(
        a.weight + b.weight,
        a.rows + b.rows,
        mean,
        mean_rest,
        products,
        unit,
        a.noise + b.noise + ROUNDING * between**2,
        a.measured_error + b.measured_error,
        a.empty & b.empty,
        gap_cells,
        a.gap_weight + b.gap_weight,
        first_row=a.first_row,
        gap_cross=cross,
        gap_pairs=pairs,
    )


def _refill(
    side: Scatter, offset: Array, gappy: Array, products: Array, cross: Array, pairs: Array
) -> None:
    """Add what changes when `offset` is added to the side's observed values but not its gaps."""
    together = np.subtract.outer(side.weight - side.gap_weight, side.gap_weight)
    if side.gap_cross is not None and side.gap_pairs is not None:
        own: Any = np.flatnonzero(side.gap_cells)
        slots: Any = np.searchsorted(gappy, own)
        square, slot_square = np.ix_(own, own), np.ix_(slots, slots)
        if len(own) == len(offset):  # slices are several times faster than lists of positions
            own = slots = slice(None)
            square = slot_square = (own, own)
        together[square] += side.gap_pairs
        moved = side.gap_cross * offset[own]
        products[:, own] -= moved
        products[own] -= moved.T
        seen_at_gap = np.tile(side.gap_weight[own], (len(offset), 1))
        seen_at_gap[own] -= side.gap_pairs
        cross[:, slots] += side.gap_cross + offset[:, None] * seen_at_gap
        pairs[slot_square] += side.gap_pairs
    together *= offset
    together *= offset[:, None]
    products += together
