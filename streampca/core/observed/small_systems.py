"""Many small positive definite systems at once, one for each row or for each feature.

The systems lie along the last axis, so that every NumPy call works on all of them. A symmetric
matrix is packed: its lower triangle, row after row.
"""

from functools import cache

import numpy as np

from streampca.core.tiles import Array

# Each diagonal entry grows by this share, which keeps a singular system clear of its rounding.
_JITTER = 1e-13
# A pivot below this share of its entry keeps only about three digits beside that growth.
_WEAK_PIVOT = 1e-10
# The matrices of one batch have at most this many entries together, so that they stay in cache.
_BATCH_CELLS = 1 << 18


def packed_length(size: int) -> int:
    """Return the number of entries of a packed matrix."""
    return size * (size + 1) // 2


@cache
def packed_pairs(size: int) -> tuple[Array, Array]:
    """Return the row and the column of each entry of a packed matrix."""
    rows, columns = np.tril_indices(size)
    return rows, columns


def batch_length(size: int) -> int:
    """Return how many systems of this size to solve at once."""
    return max(_BATCH_CELLS // size**2, 1)


class SmallSystems:
    """Packed matrices plus a diagonal, held as the inverses of their Cholesky factors."""

    def __init__(self, packed: Array, diagonal: Array) -> None:
        """`diagonal` is positive, with a row for each unknown."""
        size = len(diagonal)
        self._inverse = inverse = np.zeros((size, size, packed.shape[1]))
        # For each system that is nearly singular, a diagonal with which it would not be.
        self.safe_diagonal = np.zeros(packed.shape[1])
        for row in range(size):
            entries, so_far = (
                packed[packed_length(row) : packed_length(row + 1)],
                inverse[:row, :row],
            )
            factor = np.einsum("ijn,jn->in", so_far, entries[:row])
            pivot = entries[row] - np.einsum("in,in->n", factor, factor)
            pivot = np.maximum(pivot, 0.0) + _JITTER * entries[row] + diagonal[row]
            least = _WEAK_PIVOT * entries[row]
            np.maximum(self.safe_diagonal, least, out=self.safe_diagonal, where=pivot < least)
            inverse[row, row] = 1 / np.sqrt(pivot)
            inverse[row, :row] = np.einsum("in,ijn->jn", factor, so_far) * -inverse[row, row]

    def solve(self, right_sides: Array) -> Array:
        """Return the solution of each system, as a column."""
        halfway = np.einsum("ijn,jn->in", self._inverse, right_sides)
        return np.asarray(np.einsum("ijn,in->jn", self._inverse, halfway))

    def inverses(self) -> Array:
        """Return the inverse of each matrix, packed."""
        inverse = self._inverse
        rows = [
            np.einsum("ijn,in->jn", inverse[row:, : row + 1], inverse[row:, row])
            for row in range(len(inverse))
        ]
        return np.concatenate(rows)

    def inverse_traces(self) -> Array:
        """Return the trace of the inverse of each matrix."""
        return np.asarray(np.einsum("ijn,ijn->n", self._inverse, self._inverse))

    def log_determinants(self) -> Array:
        """Return the logarithm of the determinant of each matrix."""
        return np.asarray(-2 * np.log(np.einsum("iin->in", self._inverse)).sum(axis=0))
