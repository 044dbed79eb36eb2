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
_PAIR_COST, _ENTRY_COST = 25, 500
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
        if start or not _is_ordinary(block):
            return 0
        weights = np.ones(len(rows)) if rows.weights is None else np.array(rows.weights, np.float64)
        entries, shift = _entries(block), self._no_shift
        counts, present, sums, squares = sparse_loops.column_sums(*entries, weights, self._width).T
        nearly_full = np.flatnonzero(present > weights.sum() / 2)
        if len(nearly_full):
            shift = np.zeros(self._width)
            shift[nearly_full] = near_mean(block[:, nearly_full].toarray(), rows.weights, Buffer())
            entries = _entries(_shifted(block, shift, nearly_full))
            counts, _, sums, squares = sparse_loops.column_sums(*entries, weights, self._width).T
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


def _is_ordinary(block: Any) -> bool:
    """Say whether it has no NaN or inf, and nothing that float64 would round or lose."""
    values = block.data
    if not len(values):
        return True
    largest = max(abs(float(values.max())), abs(float(values.min())))
    if values.dtype.kind != "f":
        return largest < 2.0**53
    return values.itemsize <= 8 and (largest == 0 or _LEAST_VALUE < largest < _GREATEST_VALUE)


def _entries(block: Any) -> Entries:
    """Return the block's arrays in one set of types, so that each loop is compiled once."""
    columns = np.require(block.indices, np.int32, ("C", "W")).view(np.uint32)
    return block.indptr.astype(np.int64), columns, np.require(block.data, np.float64, ("C", "W"))


def _shifted(block: Any, shift: Array, columns: Array) -> Any:
    """Return the block with `shift` taken from every row of these columns."""
    from scipy.sparse import csr_array

    rows = block.shape[0]
    starts = np.arange(rows + 1) * len(columns)
    shifts = csr_array((np.tile(shift[columns], rows), np.tile(columns, rows), starts), block.shape)
    return block.astype(np.float64) - shifts
