"""Sparse rows laid out for the cache, and their products with a few columns.

Centring would fill in the zeros, so the mean is taken from the product instead. That would cancel
in a column whose mean is far from zero. Such a column is nearly full, and is centred first.

The compiled loops are imported where they are used, because Numba takes half a second.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from streampca.core.cells import BadCell
from streampca.core.kernels.sparse import (
    Entries,
    dense_columns,
    entries_of,
    entry_dtype,
    is_ordinary,
)
from streampca.core.model.centring import Centring
from streampca.core.products.sums import ProductSums
from streampca.core.tiles import LINE_BYTES, Array, Buffer, is_sparse

# A vector for each of this many features takes 128 kB, which any second-level cache holds.
_PANEL_WIDTH = 2048
# Each segment ends in a mispredicted branch, which costs about as much as ten entries.
_LEAST_SEGMENT = 48
# A float32 sum is moved to float64 once it has about this many terms.
_FLOAT32_TERMS = 512


@dataclass(frozen=True, kw_only=True, eq=False)
class Panels:
    """Sparse rows in the layout of `panel_loops`, all finite."""

    shape: tuple[int, int]
    panel_width: int
    arrays: tuple[Array, Array, Array]  # where segments end, columns within panels, and values
    dropped: Array  # the rows that were emptied, for a gap or for having no weight

    @classmethod
    def as_stored(cls, block: Any) -> "Panels | None":
        """Return a block with its values unchanged, or None if they cannot be used as they are."""
        if not (is_sparse(block) and is_ordinary(block)):
            return None
        return _packed(entries_of(block), block.shape[1], np.zeros(0, np.intp))

    def to_csr(self) -> Any:
        """Return the same rows as CSR."""
        from scipy.sparse import csr_array

        from streampca.core.products import panel_loops

        starts, columns = np.empty(self.shape[0] + 1, np.int64), np.empty(self.entries, np.int32)
        values = np.empty_like(self.arrays[2])
        panel_loops.unpack(self.arrays, self.panel_width, (starts, columns, values))
        if self.entries < 1 << 31:  # or SciPy would widen the columns to match
            starts = starts.astype(np.int32)
        return csr_array((values, columns, starts), self.shape)

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return sum(array.nbytes for array in self.arrays) + self.dropped.nbytes

    @property
    def entries(self) -> int:
        """The number of stored values."""
        return len(self.arrays[2])


@dataclass(frozen=True, eq=False)
class SparseCentring:
    """Centres sparse rows: the columns beyond `near_zero` deviations first, and the rest later."""

    centring: Centring
    near_zero: float

    @cached_property
    def far(self) -> Array:
        """The columns that are centred first."""
        return np.flatnonzero((self.centring.offsets > self.near_zero) & ~self.centring.empty)

    @cached_property
    def rest(self) -> Array:
        """What is still to be taken from each row of the Panels."""
        rest = np.where(self.centring.empty, 0.0, self.centring.mean + self.centring.mean_rest)
        rest[self.far] = 0.0
        return rest

    def pack(self, block: Any, weights: Array | None = None) -> Panels:
        """Return a block, dense or canonical CSR, as Panels in memory of their own."""
        if not is_sparse(block):
            from scipy.sparse import csr_array

            block = csr_array(block.astype(np.promote_types(block.dtype, np.float32)))
        dropped = np.zeros(block.shape[0], bool) if weights is None else weights == 0
        with np.errstate(all="ignore"):
            is_finite = block.dtype.kind != "f" or np.isfinite(np.dot(block.data, block.data))
        if dropped.any() or not is_finite or self.centring.empty.any():
            block, dropped = self._mended(block, dropped)
        entries = entries_of(block)
        if len(self.far):
            from streampca.core.kernels.sparse_loops import with_columns

            if block.dtype.itemsize >= 8 and block.dtype != np.float64:  # the entries are rounded
                dense = block[:, self.far].toarray()
            else:
                dense = dense_columns(entries, self.far, block.shape[1])
            centred = self.centring.of_columns(self.far).centre(dense, 0, Buffer())
            entries = with_columns(*entries, self.far, np.ascontiguousarray(centred))
        return _packed(entries, block.shape[1], np.flatnonzero(dropped))

    def _mended(self, block: Any, dropped: Array) -> tuple[Any, Array]:
        """Return the block with its gaps filled or their rows emptied, and the emptied rows."""
        centring, columns = self.centring, block.indices
        rows = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
        values = np.where(dropped[rows] | centring.empty[columns], 0, block.data)
        gaps = np.isnan(values)
        for bad, infinite in ((np.isinf(values), True), (gaps, False)):
            if bad.any() and (infinite or centring.missing == "error"):
                first = np.argmax(bad)
                raise BadCell(int(rows[first]), int(columns[first]), infinite)
        if centring.missing == "mean" and gaps.any():
            values = np.where(gaps, centring.column_mean[columns], values)
        elif gaps.any():
            dropped = dropped.copy()
            dropped[rows[gaps]] = True
            values[dropped[rows]] = 0
        return type(block)((values, columns, block.indptr), block.shape), dropped


class SparseOperand:
    """A matrix in the layout that the loops want, to multiply centred sparse rows by."""

    def __init__(self, matrix: Array, centring: SparseCentring, dtype: DTypeLike) -> None:
        self._width, self._rest = matrix.shape[1], centring.rest
        self._groups = _grouped(matrix, dtype)
        self._offset = -(self._rest @ self._groups).astype(dtype)

    def scores(self, rows: Panels) -> Array:
        """Return (X - mean) @ matrix. The scores of a dropped row are NaN."""
        from streampca.core.products import panel_loops

        groups, lanes = self._offset.shape
        scores = np.empty((groups, rows.shape[0], lanes), self._groups.dtype)
        scores[:] = self._offset[:, None]
        panel_loops.multiply(rows.arrays, rows.panel_width, self._groups, scores)
        scores[:, rows.dropped] = np.nan
        return _ungrouped(scores, self._width)

    def sums(self, blocks: Iterable[tuple[Panels, Array | None]]) -> ProductSums:
        """Return the share that these rows, with their weights, have in the product below."""
        from streampca.core.products import panel_loops

        running = _aligned_zeros(self._groups.shape, self._groups.dtype)
        operand, result = (self._groups, self._offset), (running, np.zeros_like(self._offset))
        entries, earlier = 0, None
        for rows, weights in blocks:
            if running.dtype == np.float32 and entries > _FLOAT32_TERMS * rows.shape[1]:
                earlier = running.astype(np.float64) if earlier is None else earlier + running
                running[:], entries = 0.0, 0
            factors = np.ones(rows.shape[0]) if weights is None else weights.astype(np.float64)
            factors[rows.dropped] = 0.0
            panel_loops.multiply_twice(rows.arrays, rows.panel_width, factors, operand, result)
            entries += rows.entries
        if earlier is not None:
            running += earlier
        return ProductSums(products=running, scores=result[1])

    def product(self, sums: ProductSums) -> Array:
        """Return (X - mean)ᵀ W (X - mean) @ matrix, given the sums over all the rows."""
        score_sums = sums.scores.ravel()[: self._width]
        products = _ungrouped(sums.products, self._width)
        return np.asarray(products - np.multiply.outer(self._rest, score_sums))


def packed_bytes_per_entry(dtype: np.dtype) -> int:
    """Return what Panels usually take for each entry."""
    return 2 + entry_dtype(dtype).itemsize


def _panel_width(width: int, row_entries: float) -> int:
    """Return the width of equal panels that fit the cache, unless segments would be too short."""
    panels = max(min(ceil(width / _PANEL_WIDTH), int(row_entries / _LEAST_SEGMENT)), 1)
    return ceil(width / panels)


def _packed(rows: Entries, width: int, dropped: Array) -> Panels:
    """Return a copy of the entries in panels."""
    from streampca.core.products import panel_loops

    starts, _, values = rows
    length, entries = len(starts) - 1, int(starts[-1])
    panel_width = _panel_width(width, row_entries=max(entries, 1) / max(length, 1))
    panels = ceil(width / panel_width)
    arrays = (
        np.empty(length * panels + 1, np.uint32 if entries < 1 << 32 else np.uint64),
        np.empty(entries, np.uint16 if panel_width <= 1 << 16 else np.uint32),
        np.empty(entries, values.dtype),
    )
    panel_loops.pack(rows, panel_width, arrays)
    return Panels(shape=(length, width), panel_width=panel_width, arrays=arrays, dropped=dropped)


def _grouped(matrix: Array, dtype: DTypeLike) -> Array:
    """Return the matrix as (groups, rows, lanes), padded with columns of zeros."""
    lanes = LINE_BYTES // np.dtype(dtype).itemsize
    groups = _aligned_zeros((-(-matrix.shape[1] // lanes), len(matrix), lanes), dtype)
    for number, group in enumerate(groups):
        columns = matrix[:, number * lanes : (number + 1) * lanes]
        group[:, : columns.shape[1]] = columns
    return groups


def _ungrouped(groups: Array, width: int) -> Array:
    count, rows, lanes = groups.shape
    return groups.transpose(1, 0, 2).reshape(rows, count * lanes)[:, :width]


def _aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that begin on a cache line, so that no vector lies across two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)
