"""The sparse kernel. Blocks are canonical CSR, and are centred after the product, not before.

That would cancel in a column that is nearly full and has a large mean, so such columns are
shifted first, which at most doubles their entries.

The compiled loops are imported where they are used, because Numba takes half a second.
"""

from math import inf
from typing import Any

import numpy as np

from streampca.core.kernels.protocol import CELL_COST, RowKind, Rows, SumsWanted
from streampca.core.stats.floats import ROUNDING
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.sums import SAFE_SQUARES, ShiftedSums
from streampca.core.tiles import Array, Buffer, near_mean

# Where each row starts, and each entry's column and value.
Entries = tuple[Array, Array, Array]

# What multiplying a pair of entries, and handling one entry, cost in dense operations.
_PAIR_COST, _ENTRY_COST = 45, 250
# ROUNDING allows for sums of this many terms, which is about where BLAS starts a new one.
_BLAS_SUM_LENGTH = 256
# The squares of values within these sizes can be summed in float64.
_LEAST_VALUE, _GREATEST_VALUE = 1e-100, 1e100


class SparseKernel:
    """Adds up whole sparse blocks, and declines one that has gaps or extreme values."""

    def __init__(self, wanted: SumsWanted, *, dtype: np.dtype, weighted: bool) -> None:
        self._width, self._diagonal = wanted.width, wanted.diagonal
        self._running: ShiftedSums | None = None
        self._longest_sum = np.zeros(self._width)
        self._no_shift = np.zeros(self._width)

    @staticmethod
    def cost(wanted: SumsWanted, kind: RowKind) -> float:
        """Return the cost of a sparse row: its entries, and every pair of them."""
        if kind.entries is None:
            return inf
        if wanted.diagonal:  # without pairs, making the row dense never pays
            return min(_ENTRY_COST * kind.entries, CELL_COST * wanted.width)
        return _ENTRY_COST * kind.entries + _PAIR_COST * kind.squared_entries / 2

    @staticmethod
    def memory(wanted: SumsWanted, rows: int | None) -> int:
        """Return the size of its vectors. Copies of a block count in the memory of its part."""
        return 8 * wanted.width * 8

    @property
    def full(self) -> bool:
        """Whether the running sums have too many shifts."""
        return self._running is not None and self._running.full

    def add(self, rows: Rows, start: int) -> int:
        """Add the whole block and return its length, or 0 if it needs a dense kernel."""
        from streampca.core.kernels import sparse_loops

        block = rows.values
        if start or not is_ordinary(block):
            return 0
        weights = np.ones(len(rows)) if rows.weights is None else np.array(rows.weights, np.float64)
        entries, shift = entries_of(block), self._no_shift
        counts, present, sums, squares = sparse_loops.column_sums(*entries, weights, self._width).T
        nearly_full = np.flatnonzero(present > weights.sum() / 2)
        if len(nearly_full):
            shift = np.zeros(self._width)
            dense = dense_columns(entries, nearly_full, self._width).astype(np.float64, copy=False)
            shift[nearly_full] = near_mean(dense, rows.weights, Buffer())
            dense -= shift[nearly_full]
            counts[nearly_full] = len(rows)
            sums[nearly_full], squares[nearly_full] = weights @ dense, weights @ dense**2
            if not self._diagonal:
                entries = sparse_loops.with_columns(*entries, nearly_full, dense)
        least, greatest = SAFE_SQUARES[8]
        if not (squares.max() < greatest and np.min(squares, initial=1, where=sums != 0) > least):
            return 0

        if self._running is None:
            self._running = ShiftedSums(self._width, self._diagonal)
        if self._diagonal:
            self._running.total += squares
        else:
            starts, columns, values = entries
            if rows.weights is not None:
                values = values * np.repeat(np.sqrt(rows.weights), np.diff(starts))
            sparse_loops.add_row_pairs(starts, columns, values, self._running.total)
        self._running.count(rows=len(rows), weight=float(weights.sum()), shift=shift, sums=sums)
        self._longest_sum = np.maximum(self._longest_sum, counts)
        return len(rows)

    def drain(self) -> Scatter | None:
        """Return the scatter of the rows added since the last call."""
        from streampca.core.kernels import sparse_loops

        running, self._running = self._running, None
        if running is None:
            return None
        if not self._diagonal:
            sparse_loops.mirror(running.total)
        # These sums run on without BLAS's blocking, and equal terms all round the same way.
        return running.centre(ROUNDING * np.maximum(self._longest_sum / _BLAS_SUM_LENGTH, 1.0))


def is_ordinary(block: Any) -> bool:
    """Say whether it has no NaN or inf, and nothing that float64 would round or lose."""
    values = block.data
    if not len(values):
        return True
    largest = max(abs(float(values.max())), abs(float(values.min())))
    if values.dtype.kind != "f":
        return largest < 2.0**53
    return values.itemsize <= 8 and (largest == 0 or _LEAST_VALUE < largest < _GREATEST_VALUE)


def entries_of(block: Any) -> Entries:
    """Return the block's arrays in few types, so that each loop is compiled at most twice."""
    columns = np.require(block.indices, np.int32, ("C", "W")).view(np.uint32)
    values = np.require(block.data, entry_dtype(block.dtype), ("C", "W"))
    return block.indptr.astype(np.int64), columns, values


def entry_dtype(stored: np.dtype) -> np.dtype:
    """Return the type in which the loops take values: float32 where that is exact."""
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


def dense_columns(entries: Entries, chosen: Array, width: int) -> Array:
    """Return some of the columns as a dense array."""
    from streampca.core.kernels import sparse_loops

    slots = np.full(width, -1, np.int32)
    slots[chosen] = np.arange(len(chosen))
    dense = np.zeros((len(entries[0]) - 1, len(chosen)), entries[2].dtype)
    sparse_loops.fill_dense(*entries, slots, dense)
    return dense
