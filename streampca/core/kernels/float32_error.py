"""The error of float32 products, followed through every tile.

Rounding is not random in data with few distinct values, so no formula would do, and no tile can
stand for another. The error of each column's squares is therefore measured on every tile. That
of the products between columns is taken to be alike.

Where a few columns round the same way row after row, their squares can be right by luck while
their products are wrong. So values that repeat, and bursts that are too short to show their
repeats, are also charged the error that such data can have.
"""

from functools import lru_cache

import numpy as np

from streampca.core.stats.sums import squares_of
from streampca.core.tiles import Array

# A float32 sum of this many squares is some twenty times as accurate as BLAS's sums of hundreds.
_SHORT_SUM = 16
# Two rows in each stretch of this many are compared for repeats, so that a burst which is long
# enough to matter is met several times. Very long tiles have longer stretches.
_LEAST_STRETCH, _MOST_PAIRS = 16, 256
# BLAS's sums of a few hundred equal terms are off by up to about this much.
_SYSTEMATIC_ERROR = 4e-6
# A tile is a burst in a column if its squares pass those of the other tiles by this factor.
_BURST_FACTOR = 2


class Float32Error:
    """Each column's error in the products of some float32 tiles."""

    def __init__(self, width: int) -> None:
        self.measured = np.zeros(width)  # signed, so that random errors cancel as they really do
        self._repeated_squares = np.zeros(width)
        self._peak_squares = np.zeros(width)
        self._peak_weight = 0.0

    def add(self, shifted: Array, *, squares: Array, weight: float) -> None:
        """Account for one tile, given the `squares` that BLAS found for it."""
        squares = squares.astype(np.float64)
        error = squares - _accurate_squares(shifted)
        self.measured += error
        squares[error == 0] = 0.0  # small whole numbers repeat, but do not round
        self._repeated_squares += squares * _share_of_repeats(shifted)
        np.maximum(self._peak_squares, squares, out=self._peak_squares)
        self._peak_weight = max(self._peak_weight, weight)

    def suspected(self, *, squares: Array, weight: float) -> Array:
        """Return what the measurement may have missed, given the totals of all the tiles."""
        # Among few tiles, a burst would hide itself if it counted in their average.
        others = max(weight / self._peak_weight - 1, 0.0)
        usual = (squares - self._peak_squares) / others if others >= 1 / 2 else squares
        burst = np.maximum(self._peak_squares - _BURST_FACTOR * usual, 0.0)
        return np.asarray(_SYSTEMATIC_ERROR * np.maximum(self._repeated_squares, burst))


def _accurate_squares(tile: Array) -> Array:
    """Return each column's squares from short float32 sums, at a quarter of the cost of a cast."""
    sums_per_column = len(tile) // _SHORT_SUM
    stop = sums_per_column * _SHORT_SUM
    layers = tile[:stop].reshape(_SHORT_SUM, sums_per_column, tile.shape[1])
    squares = np.einsum("aij,aij->ij", layers, layers).sum(axis=0, dtype=np.float64)
    return np.asarray(squares if stop == len(tile) else squares + squares_of(tile[stop:]))


def _share_of_repeats(tile: Array) -> Array:
    """Estimate the share of each column's squares that comes from values that repeat nearby."""
    sample, neighbours = (np.square(tile[rows]) for rows in _pairs_of_rows(len(tile)))
    repeated = np.einsum("ij,ij->j", sample, (sample == neighbours).astype(np.float32))
    return np.asarray(repeated / np.maximum(sample.sum(axis=0), np.finfo(np.float32).tiny))


@lru_cache(16)
def _pairs_of_rows(length: int) -> tuple[Array, Array]:
    """Return two rows from every short stretch, at places that no period in the data can match."""
    stretch = min(max(_LEAST_STRETCH, length // _MOST_PAIRS), length)
    starts, rng = np.arange(0, length - stretch + 1, stretch), np.random.default_rng(0)
    first = rng.integers(stretch, size=len(starts))
    second = (first + rng.integers(1, max(stretch, 2), size=len(starts))) % stretch
    return starts + first, starts + second
