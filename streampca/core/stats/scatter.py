"""Weight, mean and centred scatter, with an estimate of their error and an associative merge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.cells import BadCell
from streampca.core.stats.floats import two_sum
from streampca.core.stats.merge import merge
from streampca.core.tiles import Array
from streampca.errors import InputError

# The measured error is one sample of the true one, so the estimate takes a multiple of it.
_MEASURED_MARGIN = 2
# A column's own measurement can be small by luck. So it counts as at least the bias that all the
# columns share, together with this many times their spread about it.
_LUCK_MARGIN = 1.5
# Gaps that outweigh a column's values by less than this cost no digit that is promised.
_HEAVY_GAPS = 1e3


@dataclass(frozen=True, eq=False, kw_only=True)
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
    # ... plus what float32 products added, measured on the diagonal of every tile.
    measured_error: Array
    # Columns with no value in any row. Only the last merge can tell that this is final.
    empty: Array
    gap_cells: Array
    gap_weight: Array
    # Of each column's values. As weight - gap_weight it would cancel where the gaps are heavy.
    seen_weight: Array
    missing: str = "error"
    dropped: int = 0
    first_row: str = ""  # its place, for the error if an empty column turns out to have values
    # Whether some rows went through fast products, which serve only the strong components.
    in_float32: bool = False
    unshifted: bool = False
    # Over the columns with gaps, U marking them and Z the centred values: ZᵀWU and UᵀWU.
    # They let a merge change the value that was filled in.
    gap_cross: Array | None = None
    gap_pairs: Array | None = None

    @classmethod
    def of_complete(
        cls, weight: float, rows: int, mean: tuple[Array, Array], products: Array, noise: Array
    ) -> Scatter:
        """Return the scatter of rows without gaps. The two parts of `mean` add up to it."""
        width = len(products)
        zeros = np.zeros(width)
        rounded_mean, mean_rest = two_sum(*mean)
        return cls(
            weight=weight,
            rows=rows,
            mean=rounded_mean,
            mean_rest=mean_rest,
            products=products,
            unit=np.ones(width),
            noise=noise,
            measured_error=zeros,
            empty=np.full(width, rows == 0),
            gap_cells=np.zeros(width, np.int64),
            gap_weight=zeros,
            seen_weight=np.full(width, float(weight)),
        )

    @classmethod
    def nothing(cls, width: int, diagonal: bool = False) -> Scatter:
        """Return the scatter of no rows, which is the identity of the merge."""
        zeros = np.zeros(width)
        products = zeros if diagonal else np.broadcast_to(0.0, (width, width))
        return cls.of_complete(
            weight=0.0, rows=0, mean=(zeros, zeros), products=products, noise=zeros
        )

    @classmethod
    def side_by_side(cls, parts: Sequence[Scatter]) -> Scatter:
        """Join diagonal scatters of different columns of the same rows."""
        names = ("products", *_PER_COLUMN)
        joined: Any = {n: np.concatenate([getattr(part, n) for part in parts]) for n in names}
        return replace(parts[0], **joined)

    @property
    def squares(self) -> Array:
        """Each column's centred sum of squares."""
        return self.products if self.products.ndim == 1 else self.products.diagonal()

    @property
    def filled(self) -> int:
        """The number of gaps that were filled in."""
        return int(self.gap_cells[~self.empty].sum())

    @property
    def complete(self) -> bool:
        """Whether no value was missing, so that the policy made no difference."""
        return not (self.dropped or self.gap_cells.any() or (self.rows and self.empty.any()))

    @property
    def from_fast_products(self) -> bool:
        """Whether it is less accurate than plain float64 products would have made it."""
        return self.in_float32 or self.unshifted

    @property
    def has_heavy_gaps(self) -> bool:
        """Whether the weight of the rows that two columns share may have lost digits.

        It is a difference of the weights of their gaps. Counts are exact, and so is one column.
        """
        is_heavy = (self.gap_weight > _HEAVY_GAPS * self.seen_weight) & ~self.empty
        return bool(np.count_nonzero(is_heavy & (self.gap_weight != self.gap_cells)) > 1)

    def error_scale(self) -> Array:
        """Return, for each column, a cautious estimate of all the error in `products`."""
        if not self.measured_error.any():
            return self.noise
        varying = self.squares > 0
        relative = self.measured_error[varying] / self.squares[varying]
        typical = np.hypot(relative.mean(), _LUCK_MARGIN * relative.std())
        measured = np.maximum(np.abs(self.measured_error), typical * self.squares)
        return np.asarray(self.noise + _MEASURED_MARGIN * measured)

    def __sizeof__(self) -> int:
        """Return the bytes of its arrays, by which Dask decides what to move between workers."""
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    def select(self, columns: Array) -> Scatter:
        """Return the scatter of these columns, in this order."""
        cross = pairs = None
        if self.gap_cross is not None and self.gap_pairs is not None:
            gappy = self.gap_cells > 0
            kept = (np.cumsum(gappy) - 1)[columns[gappy[columns]]]
            cross = self.gap_cross[np.ix_(columns, kept)]
            pairs = self.gap_pairs[np.ix_(kept, kept)]
        vectors = {name: getattr(self, name)[columns] for name in _PER_COLUMN}
        products = self.products[self._entries_of(columns)]
        return replace(self, products=products, gap_cross=cross, gap_pairs=pairs, **vectors)

    def with_empty_columns(self, empty: Array) -> Scatter:
        """Return the same rows, with columns that have no values put in where `empty` says."""
        there, blank = np.flatnonzero(~empty), Scatter.nothing(len(empty))
        grown: dict[str, Any] = {name: getattr(blank, name).copy() for name in _PER_COLUMN}
        for name, vector in grown.items():
            vector[there] = getattr(self, name)
        grown["products"] = np.zeros((len(empty),) * self.products.ndim)
        grown["products"][self._entries_of(there)] = self.products
        if self.missing == "mean":  # later rows may have values there, and these are then gaps
            grown["gap_cells"][empty], grown["gap_weight"][empty] = self.rows, self.weight
        if self.missing == "mean" and self.products.ndim == 2:
            gappy = grown["gap_cells"] > 0
            absent, earlier = grown["gap_weight"][gappy], np.flatnonzero(~empty[gappy])
            grown["gap_cross"] = np.zeros((len(empty), len(absent)))
            grown["gap_pairs"] = np.minimum.outer(absent, absent)
            if len(earlier):
                grown["gap_cross"][np.ix_(there, earlier)] = self.gap_cross
                grown["gap_pairs"][np.ix_(earlier, earlier)] = self.gap_pairs
        return replace(self, **grown)

    def __add__(self, other: Scatter) -> Scatter:
        """Return the scatter of the rows of both, or raise BadCell for a gap that now shows."""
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
            merged = merge(*sides)
        else:
            merged = sides[0] if sides else Scatter.nothing(len(empty), self.products.ndim == 1)
        return replace(merged, empty=empty, dropped=dropped, missing=missing)

    def _entries_of(self, columns: Array) -> Any:
        """Return the index of these columns' entries in `products`."""
        return columns if self.products.ndim == 1 else np.ix_(columns, columns)


_PER_COLUMN = (
    "mean",
    "mean_rest",
    "unit",
    "noise",
    "measured_error",
    "empty",
    "gap_cells",
    "gap_weight",
    "seen_weight",
)


def _common_policy(a: Scatter, b: Scatter) -> str:
    """Return the policy for gaps that describes both. One without gaps suits any."""
    if a.missing == b.missing or b.complete:
        return a.missing
    if a.complete:
        return b.missing
    raise InputError(
        f'Moments made with missing="{a.missing}" and missing="{b.missing}" cannot be merged. '
        "Accumulate both in the same way."
    )
