"""The running sums of a kernel, and turning them into a centred scatter."""

from dataclasses import replace

import numpy as np

from streampca.core.stats.floats import ROUNDING
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array, bands

# By the bytes of a float: sums of squares outside these ranges may have overflowed, or lost terms
# to underflow.
SAFE_SQUARES = {4: (1e-24, 1e36), 8: (1e-220, 1e220)}
# Each shift is kept with its sums. That is little beside a matrix, but much beside a diagonal.
_MOST_SHIFTS, _MOST_DIAGONAL_SHIFTS = 64, 4


class ShiftedSums:
    """Sums of products of rows, each group of rows taken about a shift of its own."""

    def __init__(self, width: int, diagonal: bool) -> None:
        self.total = np.zeros(width if diagonal else (width, width))
        self.rows, self.weight = 0, 0.0
        self._shifts: list[Array] = []
        self._sums: list[Array] = []
        self._weights: list[float] = []

    @property
    def full(self) -> bool:
        """Whether it holds as many shifts as it should."""
        most = _MOST_DIAGONAL_SHIFTS if self.total.ndim == 1 else _MOST_SHIFTS
        return len(self._shifts) >= most

    @property
    def squares(self) -> Array:
        """The diagonal of `total`."""
        return self.total if self.total.ndim == 1 else self.total.diagonal()

    def count(self, *, rows: int, weight: float, shift: Array, sums: Array) -> None:
        """Record the rows whose products were just added to `total`."""
        self.rows += rows
        self.weight += weight
        if self._shifts and self._shifts[-1] is shift:
            self._sums[-1] += sums
            self._weights[-1] += weight
        else:
            self._shifts.append(shift)
            self._sums.append(sums.astype(np.float64))
            self._weights.append(weight)

    def move_to_nearest_integers(self) -> None:
        """Move the one shift of whole numbers next to their mean, which causes no rounding."""
        (sums,), (weight,) = self._sums, self._weights
        step = np.round(sums / weight)
        rest = sums - weight * step
        if self.total.ndim == 1:
            self.total -= step * (sums + rest)
        else:
            self.total -= np.array([step, rest]).T @ np.array([sums, step])
        self._shifts, self._sums = [self._shifts[0] + step], [rest]

    def centre(self, rounding: float | Array) -> Scatter:
        """Turn the sums, in place, into a scatter. `rounding` is the products' relative error."""
        weights, total = np.array(self._weights), self.total
        shifts = np.array(self._shifts, np.float64)
        rests = np.array(self._sums) / weights[:, None]
        base = shifts[np.argmax(weights)]
        means = (shifts - base) + rests
        mean = weights @ means / weights.sum()
        # Each group's products move from its shift to its own mean, and then to the mean of all.
        roots = np.sqrt(weights)[:, None]
        within, between = rests * roots, (means - mean) * roots
        noise = rounding * self.squares
        noise += ROUNDING * squares_of(between)
        if total.ndim == 1:
            total += squares_of(between) - squares_of(within)
        else:
            left, right = np.vstack([between, within]), np.vstack([between, -within])
            for rows in bands(len(total)):
                total[rows] += left[:, rows].T @ right
        return Scatter.of_complete(
            weight=float(weights.sum()),
            rows=self.rows,
            mean=(base, mean),
            products=total,
            noise=noise,
        )

    def centre_with_gaps(
        self, rounding: float, *, seen: Array, cells: Array, cross: Array, pairs: Array
    ) -> Scatter:
        """Do as `centre`, for rows Z that have one shift, and 0 in each gap. All is done in place.

        With U marking the gaps, `cross` is ZᵀWU and `pairs` is UᵀWU. Each column has so many
        `cells` of gaps, and its other values have the weight `seen`.
        """
        (shift,), (sums,), total = self._shifts, self._sums, self.total
        gap_weight, rest = pairs.diagonal().copy(), sums / np.where(seen > 0, seen, 1.0)
        noise = rounding * self.squares + ROUNDING * gap_weight * rest**2
        # Centring takes `rest` from the values, and leaves the gaps at 0.
        for rows in bands(len(total)):
            seen_at_gap = gap_weight - pairs[rows]
            moved = rest[rows, None] * (seen[rows, None] - seen_at_gap) * rest
            moved -= (sums[rows, None] - cross[rows]) * rest
            moved -= rest[rows, None] * (sums - cross[:, rows].T)
            total[rows] += moved
        for rows in bands(len(total)):
            cross[rows] -= rest[rows, None] * (gap_weight - pairs[rows])
        gappy = cells > 0
        if not gappy.all():
            cross, pairs = cross[:, gappy], pairs[np.ix_(gappy, gappy)]
        complete = Scatter.of_complete(
            weight=self.weight, rows=self.rows, mean=(shift, rest), products=total, noise=noise
        )
        return replace(
            complete,
            empty=cells == self.rows,
            gap_cells=cells,
            gap_weight=gap_weight,
            seen_weight=np.where(gappy, seen, self.weight),
            gap_cross=cross,
            gap_pairs=pairs,
        )


def squares_of(tile: Array) -> Array:
    """Return each column's sum of squares, in float64."""
    return np.asarray(np.einsum("ij,ij->j", tile, tile, dtype=np.float64))


def in_range(squares: Array, shifted: Array) -> bool:
    """Say whether the `squares` of a tile are safe from overflow and underflow in its dtype."""
    least, greatest = SAFE_SQUARES[shifted.itemsize]
    if not squares.max() < greatest:
        return False
    return bool(squares.min() > least or not shifted[:, squares <= least].any())
