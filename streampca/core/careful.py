"""The kernel for tiles that hold gaps, or values whose squares leave float64's range."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.core.cells import refuse
from streampca.core.kernel import in_range
from streampca.core.scatter import ROUNDING, Scatter, unit_for
from streampca.core.sums import ShiftedSums, squares_of
from streampca.core.tiles import Array, Buffer, Shift
from streampca.errors import InputError

Places = tuple[Array, Array]  # rows, rising, and columns
# Below this share of the cells, gaps are multiplied as a sparse matrix, unless the tile is so
# small that SciPy's import would be all of the work.
_FEW_GAPS, _LARGE_TILE = 0.05, 1 << 17


class CarefulKernel:
    def __init__(self, width: int, missing: str, diagonal: bool, may_be_empty: bool) -> None:
        self._width, self._missing, self._diagonal = width, missing, diagonal
        self._may_be_empty = may_be_empty
        self._buffer = Buffer()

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
        rows, columns = places = np.divmod(np.flatnonzero(gaps), width)
        cells, absent = (np.bincount(columns, w, width) for w in (None, each[rows]))
        seen = len(values) - cells if weights is None else np.einsum("i,ij->j", weights, ~gaps)
        # It starts as one of each column's values, which is exact for a constant column.
        mean, late = values[0].astype(np.float64), np.flatnonzero(gaps[0])
        mean[late] = np.nan_to_num(values[gaps[:, late].argmin(axis=0), late])
        rest = np.zeros(width)
        for _ in range(2):
            mean = mean + rest
            centred = Shift(mean).subtract(values, self._buffer)
            centred[places] = 0.0
            rest = np.dot(each, centred) / np.where(seen > 0, seen, 1.0)
        centred[places] = rest[columns]

        more: dict[str, Any] = {}
        if self._missing == "mean" and len(rows):
            more = {"gap_cells": cells, "gap_weight": absent}
            if not self._diagonal:
                cross, more["gap_pairs"] = _gap_sums(centred, places, cells > 0, weights)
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


def _gap_sums(
    centred: Array, places: Places, gappy: Array, weights: Array | None
) -> tuple[Array, Array]:
    """ZᵀWU and UᵀWU, where U marks the gaps of the `gappy` columns."""
    rows, slots = places[0], (np.cumsum(gappy) - 1)[places[1]]
    shape = (len(centred), int(gappy.sum()))
    if len(rows) < _FEW_GAPS * shape[0] * shape[1] and centred.size >= _LARGE_TILE:
        from scipy.sparse import csr_array

        pattern = (slots, np.searchsorted(rows, np.arange(len(centred) + 1)))
        marks = csr_array((np.ones(len(rows)), *pattern), shape)
        turned = (marks if weights is None else csr_array((weights[rows], *pattern), shape)).T
        return (turned @ centred).T, (turned @ marks).toarray()
    # float32 is exact for counts, and twice as fast.
    marks = np.zeros(shape, np.float32 if weights is None else np.float64)
    marks[rows, slots] = 1.0
    weighted = marks if weights is None else marks * weights[:, None]
    return np.dot(centred.T, weighted), np.dot(marks.T, weighted).astype(np.float64)
