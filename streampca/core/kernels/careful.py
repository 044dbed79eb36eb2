"""The kernel for tiles that hold gaps, or values whose squares leave float64's range."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.cells import refuse
from streampca.core.kernels.dense import in_range
from streampca.core.kernels.gaps import FewGaps, Gaps, are_few
from streampca.core.stats.scatter import ROUNDING, Scatter, unit_for
from streampca.core.stats.sums import ShiftedSums, squares_of
from streampca.core.tiles import Array, Buffer, Shift, is_sparse
from streampca.errors import InputError


class CarefulKernel:
    def __init__(self, width: int, missing: str, diagonal: bool, may_be_empty: bool) -> None:
        self._width, self._missing, self._diagonal = width, missing, diagonal
        self._may_be_empty = may_be_empty
        self._buffer = Buffer()

    def rows_at_once(self, values: Any, start: int, usual: int) -> int:
        """Merging the sums over the gaps costs as much as a narrow tile. Few gaps leave room
        for a longer one."""
        longer = self._missing == "mean" and self._width <= 256 and not is_sparse(values)
        return usual * (2 if longer and are_few(np.isnan(values[start : start + 2 * usual])) else 1)

    def scatter(self, values: Array, weights: Array | None, positions: Array) -> Scatter:
        """`positions` are the rows' places in their block, for errors."""
        wide = values.itemsize > 8
        too_large = np.abs(values) > np.finfo(np.float64).max if wide else np.isinf(values)
        refuse(too_large, positions, infinite=True)
        gaps = np.isnan(values)
        empty = np.asarray(gaps.all(axis=0))
        if self._missing != "mean":
            broken = gaps & ~empty
            if self._missing == "error":
                refuse(broken if self._may_be_empty else gaps, positions)
            elif not (whole := np.asarray(~broken.any(axis=1))).all():
                part = Scatter.nothing(self._width, self._diagonal)
                if whole.any():
                    kept = None if weights is None else weights[whole]
                    part = self.scatter(values[whole], kept, positions[whole])
                return replace(part, empty=empty, dropped=len(values) - part.rows)
        if not empty.any() or empty.all():
            return replace(self._in_any_unit(values, gaps, weights), empty=empty)
        values = values.compress(~empty, axis=1)
        part = self._in_any_unit(values, np.isnan(values), weights)
        return replace(part, missing=self._missing).with_empty_columns(empty)

    def _in_any_unit(self, values: Array, gaps: Array, weights: Array | None) -> Scatter:
        with np.errstate(all="ignore"):
            if part := self._filled_with_means(values, gaps, weights, in_doubt=True):
                return part
            unit = unit_for(np.nan_to_num(np.fmax.reduce(np.abs(values)).astype(float)))
            part = self._filled_with_means(values / unit, gaps, weights, in_doubt=False)
        if part is None:
            raise InputError("The weighted squares do not fit in float64. Rescale the weights.")
        return replace(part, mean=part.mean * unit, mean_rest=part.mean_rest * unit, unit=unit)

    def _filled_with_means(
        self, values: Array, gaps: Array, weights: Array | None, in_doubt: bool
    ) -> Scatter | None:
        """None if the squares are out of range, or merely near it while the unit is `in_doubt`."""
        width, each = values.shape[1], np.ones(len(values)) if weights is None else weights
        marked = FewGaps(gaps) if are_few(gaps) else Gaps(gaps)
        cells, absent = marked.counts(weights)
        seen = len(values) - cells if weights is None else np.einsum("i,ij->j", weights, ~gaps)
        # It starts as one of each column's values, which is exact for a constant column.
        mean, late = values[0].astype(np.float64), np.flatnonzero(gaps[0])
        mean[late] = np.nan_to_num(values[gaps[:, late].argmin(axis=0), late])
        rest = zeros = np.zeros(width)
        for _ in range(2):
            mean = mean + rest
            centred = Shift(mean).subtract(values, self._buffer)
            marked.fill(centred, zeros)
            rest = np.dot(each, centred) / np.where(seen > 0, seen, 1.0)
        marked.fill(centred, rest)

        more: dict[str, Any] = {}
        if self._missing == "mean" and cells.any():
            more = {"gap_cells": cells, "gap_weight": absent}
            if not self._diagonal:
                cross, more["gap_pairs"] = marked.products(centred, cells > 0, weights)
                more["gap_cross"] = cross - np.multiply.outer(rest, absent[cells > 0])
        if weights is not None:
            centred *= np.sqrt(weights)[:, None]
        sums = ShiftedSums(width, self._diagonal)
        if self._diagonal:
            sums.total = squares_of(centred)
        else:
            sums.total = np.dot(centred.T, centred)
        if not (in_range(sums.squares, centred) if in_doubt else np.isfinite(sums.squares).all()):
            return None
        sums.count(len(values), float(each.sum()), mean, rest * each.sum())
        return replace(sums.centre(ROUNDING), **more)
