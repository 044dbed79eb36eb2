"""The sparse kernel. Blocks are canonical CSR, and are centred after the product, not before.

That would cancel in a column that is nearly full and has a large mean, so such columns are
shifted first, which at most doubles their entries.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from streampca.core.kernels import sparse_loops as loops
from streampca.core.stats.scatter import ROUNDING, Scatter
from streampca.core.stats.sums import ShiftedSums
from streampca.core.tiles import Array, Buffer, near_mean

Entries = tuple[Array, Array, Array]


class SparseKernel:
    def __init__(self, width: int, diagonal: bool) -> None:
        self._width, self._diagonal = width, diagonal
        self._sums: ShiftedSums | None = None
        self._longest_sum = np.zeros(width)
        self._no_shift = np.zeros(width)

    @property
    def full(self) -> bool:
        return self._sums is not None and self._sums.full

    def add(self, block: Any, weights: Array | None) -> bool:
        """False, with nothing added, where the values need the care of the dense kernel."""
        if not _ordinary(block):
            return False
        each = np.ones(block.shape[0]) if weights is None else np.array(weights, np.float64)
        entries, shift = _entries(block), self._no_shift
        counts, present, sums, squares = loops.column_sums(*entries, each, self._width).T
        if len(full := np.flatnonzero(present > each.sum() / 2)):
            shift = np.zeros(self._width)
            shift[full] = near_mean(block[:, full].toarray(), weights, Buffer())
            entries = _entries(_shifted(block, shift, full))
            counts, _, sums, squares = loops.column_sums(*entries, each, self._width).T
        if not (squares.max() < 1e220 and np.min(squares, initial=1, where=sums != 0) > 1e-220):
            return False
        self._sums = self._sums or ShiftedSums(self._width, self._diagonal)
        if self._diagonal:
            self._sums.total += squares
        else:
            starts, columns, values = entries
            if weights is not None:
                values = values * np.repeat(np.sqrt(weights), np.diff(starts))
            loops.add_row_pairs(starts, columns, values, self._sums.total)
        self._sums.count(len(each), float(each.sum()), shift, sums)
        self._longest_sum = np.maximum(self._longest_sum, counts)
        return True

    def drain(self) -> Scatter | None:
        sums, self._sums = self._sums, None
        if sums is None:
            return None
        if not self._diagonal:
            loops.mirror(sums.total)
        # These sums run on without BLAS's blocking, and equal terms all round the same way.
        return sums.centre(ROUNDING * np.maximum(self._longest_sum / 256, 1.0))


class Centred:
    """A sparse block less its mean, as an operator."""

    def __init__(self, block: Any, mean: Array, mean_rest: Array, far: Array) -> None:
        full = np.flatnonzero(far)
        shift = np.zeros(len(mean))
        shift[full] = mean[full]
        self._entries = _entries(_shifted(block, shift, full) if len(full) else block)
        self._rest = (mean - shift) + mean_rest

    @classmethod
    def of(cls, block: Any, mean: Array, mean_rest: Array, far: Array) -> "Centred | None":
        return cls(block, mean, mean_rest, far) if _ordinary(block) else None

    def times(self, matrix: Array) -> Array:
        product = loops.multiply(*self._entries, np.ascontiguousarray(matrix))
        product -= self._rest @ matrix
        return np.asarray(product)

    def add_transposed_times(self, rows: Array, out: Array) -> None:
        loops.add_transposed(*self._entries, rows, out)
        out -= np.multiply.outer(self._rest, rows.sum(axis=0))


def _ordinary(block: Any) -> bool:
    """No NaN or inf, and nothing that float64 would round or whose square would vanish."""
    values = block.data
    if not len(values):
        return True
    largest = max(abs(float(values.max())), abs(float(values.min())))
    if values.dtype.kind != "f":
        return largest < 2.0**53
    return values.itemsize <= 8 and (largest == 0 or 1e-100 < largest < 1e100)


def _entries(block: Any) -> Entries:
    """One set of types, so that each loop is compiled once."""
    columns = np.require(block.indices, np.int32, ("C", "W")).view(np.uint32)
    return block.indptr.astype(np.int64), columns, np.require(block.data, np.float64, ("C", "W"))


def _shifted(block: Any, shift: Array, full: Array) -> Any:
    rows = block.shape[0]
    pattern = (np.tile(shift[full], rows), np.tile(full, rows), np.arange(rows + 1) * len(full))
    return block.astype(np.float64) - csr_array(pattern, shape=block.shape)
