"""The running sums of a kernel, and turning them into a centred scatter."""

import numpy as np

from streampca.core.stats.scatter import ROUNDING, Scatter
from streampca.core.tiles import Array, bands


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
        return len(self._shifts) >= (4 if self.total.ndim == 1 else 64)

    @property
    def squares(self) -> Array:
        return self.total if self.total.ndim == 1 else self.total.diagonal()

    def count(self, rows: int, weight: float, shift: Array, sums: Array) -> None:
        """Record the rows whose products were just added to `total`."""
        self.rows, self.weight = self.rows + rows, self.weight + weight
        if self._shifts and self._shifts[-1] is shift:
            self._sums[-1] += sums
            self._weights[-1] += weight
        else:
            self._shifts.append(shift)
            self._sums.append(sums.astype(np.float64))
            self._weights.append(weight)

    def move_to_nearest_integers(self) -> None:
        """Whole numbers can be shifted next to their mean afterwards, with no rounding."""
        (sums,), (weight,) = self._sums, self._weights
        step = np.round(sums / weight)
        rest = sums - weight * step
        if self.total.ndim == 1:
            self.total -= step * (sums + rest)
        else:
            self.total -= np.array([step, rest]).T @ np.array([sums, step])
        self._shifts, self._sums = [self._shifts[0] + step], [rest]

    def centre(self, rounding: float | Array) -> Scatter:
        """Consumes the sums. `rounding` is the relative error of the products."""
        weights, total = np.array(self._weights), self.total
        shifts, rests = np.array(self._shifts, np.float64), np.array(self._sums) / weights[:, None]
        base = shifts[np.argmax(weights)]
        means = (shifts - base) + rests
        mean = weights @ means / weights.sum()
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
        return Scatter.of_complete(float(weights.sum()), self.rows, (base, mean), total, noise)


def squares_of(tile: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", tile, tile, dtype=np.float64))
