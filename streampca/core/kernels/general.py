"""The kernel that takes any rows: with gaps, or with values whose squares leave float64's range."""

from dataclasses import replace

import numpy as np

from streampca.core.cells import refuse
from streampca.core.kernels.dense import DenseKernel
from streampca.core.kernels.gaps import FewGaps, Gaps, are_few
from streampca.core.kernels.protocol import RowKind, Rows, SumsWanted
from streampca.core.stats.floats import ROUNDING, unit_for
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.sums import ShiftedSums, in_range, squares_of
from streampca.core.tiles import Array, Buffer, Shift, is_sparse
from streampca.errors import InputError

# Roughly how much slower it is than the dense kernel: it centres twice and merges every tile.
_SLOWDOWN = 3
# Up to this width, merging the sums over the gaps costs as much as multiplying the tile.
_NARROW_WIDTH = 256


class GeneralKernel:
    """Turns each tile into a scatter of its own, or raises BadCell."""

    def __init__(self, wanted: SumsWanted, *, dtype: np.dtype, weighted: bool) -> None:
        self._wanted = wanted
        self._buffer = Buffer()
        self._finished: Scatter | None = None

    @staticmethod
    def cost(wanted: SumsWanted, kind: RowKind) -> float:
        """Return the cost of a row, which is always above the dense kernel's."""
        return _SLOWDOWN * DenseKernel.cost(wanted, kind)

    @staticmethod
    def memory(wanted: SumsWanted, rows: int | None) -> int:
        """Return the size of the tile's copies and masks, with the dense kernel's buffer."""
        return wanted.tile_bytes(rows) * (3 if wanted.missing == "error" else 5)

    @property
    def full(self) -> bool:
        """Whether a tile's scatter is waiting."""
        return self._finished is not None

    def add(self, rows: Rows, start: int) -> int:
        """Add one tile and return its length."""
        values, weights = rows.tile(start, self._next_length(rows, start))
        positions = np.arange(start, start + len(values))
        if rows.positions is not None:
            positions = rows.positions[positions]
        scatter = self._scatter(values, weights, positions)
        if self._wanted.missing == "error" and scatter.empty.any():
            # If those columns have values in other rows, a merge will name this one.
            scatter = replace(scatter, first_row=rows.place(int(positions[0])))
        self._finished = scatter
        return len(values)

    def drain(self) -> Scatter | None:
        """Return the scatter of the last tile."""
        finished, self._finished = self._finished, None
        return finished

    def _next_length(self, rows: Rows, start: int) -> int:
        """Return the usual length, or twice that where few gaps leave room and merges are dear."""
        wanted, usual = self._wanted, self._wanted.tile_rows
        if wanted.missing != "mean" or wanted.width > _NARROW_WIDTH or is_sparse(rows.values):
            return usual
        return 2 * usual if are_few(np.isnan(rows.values[start : start + 2 * usual])) else usual

    def _scatter(self, values: Array, weights: Array | None, positions: Array) -> Scatter:
        """Apply the policy for gaps. `positions` are the rows' places in their block."""
        missing = self._wanted.missing
        if values.itemsize > 8:
            refuse(np.abs(values) > np.finfo(np.float64).max, positions, infinite=True)
        else:
            refuse(np.isinf(values), positions, infinite=True)
        gaps = np.isnan(values)
        empty = np.asarray(gaps.all(axis=0))
        if missing == "error":
            refuse(gaps & ~empty if self._wanted.may_be_empty else gaps, positions)
        elif missing == "drop":
            whole = np.asarray(~(gaps & ~empty).any(axis=1))
            if not whole.all():
                part = Scatter.nothing(self._wanted.width, self._wanted.diagonal)
                if whole.any():
                    kept_weights = None if weights is None else weights[whole]
                    part = self._scatter(values[whole], kept_weights, positions[whole])
                return replace(part, empty=empty, dropped=len(values) - part.rows)
        if not empty.any() or empty.all():
            return replace(self._in_any_unit(values, gaps, weights), empty=empty)
        values = values.compress(~empty, axis=1)
        part = self._in_any_unit(values, np.isnan(values), weights)
        return replace(part, missing=missing).with_empty_columns(empty)

    def _in_any_unit(self, values: Array, gaps: Array, weights: Array | None) -> Scatter:
        """Sum the values as they are, or else each column in units of a power of two."""
        with np.errstate(all="ignore"):
            if part := self._filled_with_means(values, gaps, weights, rescaled=False):
                return part
            unit = unit_for(np.nan_to_num(np.fmax.reduce(np.abs(values)).astype(float)))
            part = self._filled_with_means(values / unit, gaps, weights, rescaled=True)
        if part is None:
            raise InputError("The weighted squares do not fit in float64. Rescale the weights.")
        return replace(part, mean=part.mean * unit, mean_rest=part.mean_rest * unit, unit=unit)

    def _filled_with_means(
        self, values: Array, gaps: Array, weights: Array | None, *, rescaled: bool
    ) -> Scatter | None:
        """Return the scatter with each gap at its column's mean, or None if out of range.

        Until the values are `rescaled`, merely coming near the end of the range is a reason.
        """
        width, diagonal = values.shape[1], self._wanted.diagonal
        row_weights = np.ones(len(values)) if weights is None else weights
        marked = FewGaps(gaps) if are_few(gaps) else Gaps(gaps)
        gap_cells, gap_weight = marked.counts(weights)
        seen = len(values) - gap_cells if weights is None else np.einsum("i,ij->j", weights, ~gaps)

        # The mean starts as one of each column's values, which is exact for a constant column.
        mean = values[0].astype(np.float64)
        late = np.flatnonzero(gaps[0])
        mean[late] = np.nan_to_num(values[gaps[:, late].argmin(axis=0), late])
        rest = zeros = np.zeros(width)
        for _ in range(2):
            mean = mean + rest
            centred = Shift(mean).subtract(values, self._buffer)
            marked.fill(centred, zeros)
            rest = np.dot(row_weights, centred) / np.where(seen > 0, seen, 1.0)
        marked.fill(centred, rest)

        filled = self._wanted.missing == "mean" and gap_cells.any()
        cross = pairs = None
        if filled and not diagonal:
            cross, pairs = marked.products(centred, gap_cells > 0, weights)
            cross = cross - np.multiply.outer(rest, gap_weight[gap_cells > 0])

        if weights is not None:
            centred *= np.sqrt(weights)[:, None]
        sums = ShiftedSums(width, diagonal)
        sums.total = squares_of(centred) if diagonal else np.dot(centred.T, centred)
        usable = np.isfinite(sums.squares).all() if rescaled else in_range(sums.squares, centred)
        if not usable:
            return None
        weight = float(row_weights.sum())
        sums.count(rows=len(values), weight=weight, shift=mean, sums=rest * weight)
        scatter = sums.centre(ROUNDING)
        if not filled:
            return scatter
        return replace(
            scatter,
            gap_cells=gap_cells,
            gap_weight=gap_weight,
            seen_weight=np.where(gap_cells > 0, seen, weight),
            gap_cross=cross,
            gap_pairs=pairs,
        )
