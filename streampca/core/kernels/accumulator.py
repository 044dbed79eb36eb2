"""Blocks in, one Scatter out. Rows that the fast kernels decline go to the careful one."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.kernels.careful import CarefulKernel
from streampca.core.kernels.dense import DenseKernel, FastProducts
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import (
    Array,
    cached_rows,
    densify,
    is_sparse,
    product_rows,
)

if TYPE_CHECKING:
    from streampca.core.kernels.sparse import SparseKernel

# What a pair of sparse entries, and an entry, cost in dense operations.
PAIR_COST, ENTRY_COST = 25, 500


def working_bytes(width: int, rows: int | None, missing: str, diagonal: bool = False) -> int:
    """Peak memory of one accumulator, its result included."""
    tile_rows = cached_rows(width) if diagonal else product_rows(width)
    tiles = 8 * width * min(tile_rows, rows or tile_rows) * (3 if missing == "error" else 5)
    return int(tiles + 3 * scatter_bytes(width, missing, diagonal))


def scatter_bytes(width: int, missing: str, diagonal: bool = False) -> int:
    if diagonal:
        return 80 * width
    return 8 * width * width * (3 if missing == "mean" else 1)


class Accumulator:
    def __init__(
        self,
        width: int,
        missing: str = "error",
        diagonal: bool = False,
        leading: FastProducts | None = None,
        may_be_empty: bool = True,
    ) -> None:
        self._width, self._missing, self._diagonal = width, missing, diagonal
        self._leading = leading
        self._careful = CarefulKernel(width, missing, diagonal, may_be_empty)
        self._done: Scatter | None = None
        self._dense: dict[tuple[np.dtype, bool], DenseKernel] = {}
        self._sparse: SparseKernel | None = None

    def add(
        self, values: Any, weights: Array | None = None, place: Callable[[int], str] = str
    ) -> None:
        """Add a dense or CSR block. `place` words a row's position, for errors found later."""
        positions = None
        if weights is not None and not weights.all():
            positions = np.flatnonzero(weights)
            values, weights = values[positions], weights[positions]
        length = values.shape[0]
        if not length or (is_sparse(values) and self._add_sparse(values, weights)):
            return
        kernel = self._dense_kernel(values.dtype, weights is not None)
        start = 0
        while start < length:
            # A short last tile would cost as much to add up as a full one.
            left = length - start
            step = kernel.rows_at_once(values)
            rows = slice(start, start + (left if left < 1.5 * step and not kernel.exact else step))
            if not kernel.add(densify(values[rows]), _pick(weights, rows)):
                step = self._careful.rows_at_once(values, start, kernel.tile_rows)
                rows = slice(start, start + step)
                at = np.arange(start, min(rows.stop, length))
                at = at if positions is None else positions[at]
                part = self._careful.scatter(densify(values[rows]), _pick(weights, rows), at)
                undecided = self._missing == "error" and part.empty.any()
                self._fold(part, place(int(at[0])) if undecided else "")
            elif kernel.full:
                self._fold(kernel.drain())
            start = rows.stop

    def result(self) -> Scatter:
        while self._dense:
            self._fold(self._dense.pop(next(iter(self._dense))).drain())
        if self._sparse:
            self._fold(self._sparse.drain())
        if self._done is None:
            return replace(Scatter.nothing(self._width, self._diagonal), missing=self._missing)
        return self._done

    def _fold(self, part: Scatter | None, first_row: str = "") -> None:
        if part is not None:
            part = replace(part, missing=self._missing, first_row=first_row)
            self._done = part if self._done is None else self._done + part

    def _dense_kernel(self, dtype: np.dtype, weighted: bool) -> DenseKernel:
        if (dtype, weighted) not in self._dense:
            kernel = DenseKernel(self._width, dtype, weighted, self._diagonal, self._leading)
            self._dense[dtype, weighted] = kernel
        return self._dense[dtype, weighted]

    def _add_sparse(self, block: Any, weights: Array | None) -> bool:
        if not self._diagonal:
            entries = np.diff(block.indptr).astype(np.float64)
            cost = PAIR_COST * (entries @ entries) / 2 + ENTRY_COST * entries.sum()
            if cost > len(entries) * self._width * (self._width + 50):
                return False
        from streampca.core.kernels.sparse import (
            SparseKernel,  # Numba takes half a second to import
        )

        self._sparse = self._sparse or SparseKernel(self._width, self._diagonal)
        if self._sparse.full:
            self._fold(self._sparse.drain())
        return self._sparse.add(block, weights)


def _pick(weights: Array | None, rows: slice | Array) -> Array | None:
    return None if weights is None else weights[rows]
