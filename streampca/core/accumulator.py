"""Blocks in, one Scatter out. Rows that the fast kernels decline take the careful way here."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.core.cells import refuse
from streampca.core.kernel import DenseKernel, Leading
from streampca.core.scatter import Scatter, unit_for
from streampca.core.tiles import (
    Array,
    Buffer,
    Shift,
    cached_rows,
    densify,
    is_sparse,
    product_rows,
)
from streampca.errors import InputError

if TYPE_CHECKING:
    from streampca.core.sparse import SparseKernel

# What a pair of sparse entries, and an entry, cost in dense operations.
PAIR_COST, ENTRY_COST = 25, 500


def working_bytes(width: int, rows: int | None, missing: str, diagonal: bool = False) -> int:
    """Peak memory of one accumulator, its result included."""
    tile_rows = cached_rows(width) if diagonal else product_rows(width)
    tiles = 8 * width * min(tile_rows, rows or tile_rows) * (2.5 if missing == "error" else 4)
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
        leading: Leading | None = None,
        may_be_empty: bool = True,
    ) -> None:
        self._width, self._missing, self._diagonal = width, missing, diagonal
        self._leading, self._may_be_empty = leading, may_be_empty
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
            last = not kernel.exact and left < 1.5 * kernel.tile_rows
            rows = slice(start, start + (left if last else kernel.tile_rows))
            if not kernel.add(densify(values[rows]), _pick(weights, rows)):
                kernel.release()
                rows = slice(start, start + kernel.tile_rows)
                at = np.arange(start, min(rows.stop, length))
                at = at if positions is None else positions[at]
                part = self._carefully(densify(values[rows]), _pick(weights, rows), at)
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
        from streampca.core.sparse import SparseKernel  # Numba takes half a second to import

        self._sparse = self._sparse or SparseKernel(self._width, self._diagonal)
        if self._sparse.full:
            self._fold(self._sparse.drain())
        return self._sparse.add(block, weights)

    def _carefully(self, values: Array, weights: Array | None, positions: Array) -> Scatter:
        refuse(np.isinf(values), positions, infinite=True)
        gaps = np.isnan(values)
        empty = np.asarray(gaps.all(axis=0))
        dropped = 0
        if self._missing != "mean":
            broken = gaps & ~empty
            if self._missing == "error":
                refuse(broken if self._may_be_empty else gaps, positions)
            whole = np.asarray(~broken.any(axis=1))
            dropped = len(values) - int(whole.sum())
            if dropped:
                values, gaps, weights = values[whole], gaps[whole], _pick(weights, whole)
        if len(values):
            part = self._filled_with_means(values, gaps, weights)
        else:
            part = Scatter.nothing(self._width, self._diagonal)
        return replace(part, empty=empty, dropped=dropped)

    def _filled_with_means(self, values: Array, gaps: Array, weights: Array | None) -> Scatter:
        each = np.ones(len(values)) if weights is None else weights
        largest = np.maximum(
            np.fmax.reduce(values).astype(float), -np.fmin.reduce(values).astype(float)
        )
        unit = unit_for(np.nan_to_num(largest))
        if (unit != 1).any():
            values = values / unit
        seen = np.einsum("i,ij->j", each, ~gaps)
        # A value that is there, then the mean about it: exact for a constant column.
        mean = np.nan_to_num(values[gaps.argmin(axis=0), np.arange(self._width)].astype(float))
        rest = np.zeros(self._width)
        buffer = Buffer()
        for _ in range(2):
            mean = mean + rest
            centred = Shift(mean).subtract(values, buffer)
            np.copyto(centred, 0.0, where=gaps)
            rest = each @ centred / np.where(seen > 0, seen, 1.0)
        centred -= rest
        np.copyto(centred, 0.0, where=gaps)

        kernel = DenseKernel(self._width, centred.dtype, weights is not None, self._diagonal, None)
        tiles = [slice(at, at + kernel.tile_rows) for at in range(0, len(values), kernel.tile_rows)]
        added = all(kernel.add(centred[rows], _pick(weights, rows)) for rows in tiles)
        part = kernel.drain()
        if not added or part is None:
            raise InputError("The weighted squares do not fit in float64. Rescale the weights.")
        part = replace(part, mean=mean * unit, mean_rest=rest * unit, unit=unit)
        if self._missing != "mean" or not gaps.any():
            return part
        cells = np.count_nonzero(gaps, axis=0)
        part = replace(part, gap_cells=cells, gap_weight=np.einsum("i,ij->j", each, gaps))
        if self._diagonal:
            return part
        marks = gaps[:, cells > 0].astype(np.float64)
        weighted = marks if weights is None else marks * weights[:, None]
        return replace(part, gap_cross=centred.T @ weighted, gap_pairs=marks.T @ weighted)


def _pick(weights: Array | None, rows: slice | Array) -> Array | None:
    return None if weights is None else weights[rows]
