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
# Rows of a tile that are compared for repeats. Their errors even out over the tiles.
_SAMPLED_ROWS = 32
# BLAS's sums of a few hundred equal terms are off by up to about this much.
_SYSTEMATIC_ERROR = 4e-6
# A tile is a burst in a column if its squares pass its fair share by this factor.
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
        fair_share = squares * (self._peak_weight / weight)
        burst = np.maximum(self._peak_squares - _BURST_FACTOR * fair_share, 0.0)
        return np.asarray(_SYSTEMATIC_ERROR * np.maximum(self._repeated_squares, burst))


def _accurate_squares(tile: Array) -> Array:
    """Return each column's squares from short float32 sums, at a quarter of the cost of a cast."""
    sums_per_column = len(tile) // _SHORT_SUM
    stop = sums_per_column * _SHORT_SUM
    layers = tile[:stop].reshape(_SHORT_SUM, sums_per_column, tile.shape[1])
    squares = np.einsum("aij,aij->ij", layers, layers).sum(axis=0, dtype=np.float64)
    return np.asarray(squares if stop == len(tile) else squares + squares_of(tile[stop:]))


def _share_of_repeats(tile: Array) -> Array:
    """Estimate the share of each column's squares that comes from values that repeat."""
    sample = np.square(tile[_random_rows(len(tile))])
    repeated = np.einsum("ij,ij->j", sample[1:], (sample[1:] == sample[:-1]).astype(np.float32))
    return np.asarray(repeated / np.maximum(sample.sum(axis=0), np.finfo(np.float32).tiny))


@lru_cache(16)
def _random_rows(length: int) -> Array:
    """Return distinct rows in an order that no period in the data can match."""
    return np.random.default_rng(0).permutation(length)[:_SAMPLED_ROWS].copy()
