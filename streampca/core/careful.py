"""The kernel for tiles that hold gaps, or values whose squares leave float64's range."""

from dataclasses import replace

import numpy as np

from streampca.core.cells import refuse
from streampca.core.kernel import ShiftedSums
from streampca.core.scatter import ROUNDING, Scatter, unit_for
from streampca.core.tiles import Array, Buffer, Shift
from streampca.errors import InputError


class CarefulKernel:
    def __init__(self, width: int, missing: str, diagonal: bool, may_be_empty: bool) -> None:
        self._width, self._missing, self._diagonal = width, missing, diagonal
        self._may_be_empty = may_be_empty
        self._buffer = Buffer()

    def scatter(self, values: Array, weights: Array | None, positions: Array) -> Scatter:
        """`positions` are the rows' places in their block, for errors."""
        highest, lowest = np.fmax.reduce(values).astype(float), np.fmin.reduce(values).astype(float)
        largest, empty, gaps = np.maximum(highest, -lowest), np.isnan(highest), np.isnan(values)
        if np.isinf(largest).any():
            refuse(np.abs(values) > np.finfo(np.float64).max, positions, infinite=True)
        if self._missing != "mean":
            broken = gaps & ~empty
            if self._missing == "error":
                refuse(broken if self._may_be_empty else gaps, positions)
            if not (whole := np.asarray(~broken.any(axis=1))).all():
                part = Scatter.nothing(self._width, self._diagonal)
                if whole.any():
                    kept = None if weights is None else weights[whole]
                    part = self.scatter(values[whole], kept, positions[whole])
                return replace(part, empty=empty, dropped=len(values) - part.rows)
        unit = unit_for(np.nan_to_num(largest))
        scaled = values / unit if (unit != 1).any() else values
        part = self._filled_with_means(scaled, gaps, weights, np.nan_to_num(highest) / unit)
        return replace(
            part, mean=part.mean * unit, mean_rest=part.mean_rest * unit, unit=unit, empty=empty
        )

    def _filled_with_means(
        self, values: Array, gaps: Array, weights: Array | None, mean: Array
    ) -> Scatter:
        """`mean` starts as one of each column's values, which is exact for a constant column."""
        each = np.ones(len(values)) if weights is None else weights
        cells = gaps.sum(axis=0, dtype=np.int32).astype(np.int64)
        if weights is None:
            absent, seen = cells.astype(np.float64), len(values) - cells
        else:
            absent, seen = (np.einsum("i,ij->j", weights, marks) for marks in (gaps, ~gaps))
        rest = np.zeros(self._width)
        for _ in range(2):
            mean = mean + rest
            centred = Shift(mean).subtract(values, self._buffer)
            np.copyto(centred, 0.0, where=gaps)
            rest = np.dot(each, centred) / np.where(seen > 0, seen, 1.0)
        np.copyto(centred, rest, where=gaps)

        more = {}
        if self._missing == "mean" and cells.any():
            more = {"gap_cells": cells, "gap_weight": absent}
            if not self._diagonal:
                more |= _gap_sums(centred, rest, gaps, weights, cells, absent)
        if weights is not None:
            centred *= np.sqrt(weights)[:, None]
        sums = ShiftedSums(self._width, self._diagonal)
        with np.errstate(all="ignore"):
            sums.total = (
                np.einsum("ij,ij->j", centred, centred)
                if self._diagonal
                else np.dot(centred.T, centred)
            )
        if not np.isfinite(sums.squares).all():
            raise InputError("The weighted squares do not fit in float64. Rescale the weights.")
        sums.count(len(values), float(each.sum()), mean, rest * each.sum())
        return replace(sums.centre(ROUNDING), **more)  # type: ignore[arg-type]


def _gap_sums(
    shifted: Array, rest: Array, gaps: Array, weights: Array | None, cells: Array, absent: Array
) -> dict[str, Array]:
    gappy = np.flatnonzero(cells)
    marks = gaps if len(gappy) == len(cells) else gaps[:, gappy]
    if weights is None:
        counted = marks.astype(np.float32)  # exact for counts, and twice as fast
        weighted, pairs = marks.astype(np.float64), np.dot(counted.T, counted).astype(np.float64)
    else:
        weighted = marks * weights[:, None]
        pairs = np.dot(marks.T.astype(np.float64), weighted)
    cross = np.dot(shifted.T, weighted) - np.multiply.outer(rest, absent[gappy])
    return {"gap_cross": cross, "gap_pairs": pairs}
