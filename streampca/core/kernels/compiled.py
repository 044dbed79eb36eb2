"""The compiled kernel, for large jobs: one call without the GIL adds a whole block of dense rows.

The loops are in core/compiled, and are imported where they are used.
"""

from __future__ import annotations

from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from streampca.core.compiled.workspace import STRIP_ROWS, Variant, workspace_bytes
from streampca.core.kernels.dense import DenseKernel
from streampca.core.kernels.general import GeneralKernel
from streampca.core.kernels.precision import EXACT, FLOAT32, PrecisionChoice
from streampca.core.kernels.protocol import RowKind, Rows, SumsWanted
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array, Buffer, RowsInFile, is_sparse

if TYPE_CHECKING:
    from streampca.core.compiled.sums import StripSums

# Narrower rows fill too little of a vector. For wider ones, a second matrix is too much memory.
_LEAST_WIDTH, _MOST_WIDTH = 8, 4096
# Loading the loops takes about 0.05 s, and compiling them once as long again. That is repaid by a
# job of this many operations, if each cell counts for so many beside its products.
_WORTH_COMPILING, _CELL_OPERATIONS = 1e10, 150
# A stream of batches is likely to go on: its rows so far count this many times.
_STREAM_GROWTH = 6
# Its share of the dense kernel's time.
_RELATIVE_COST = 0.6
# A block of this size outweighs the Python around it, and stays in the last-level cache.
_BLOCK_BYTES = 4 << 20
# A column counts as empty if it has no value in this many rows, until it turns out to have one.
_ROWS_FOR_EMPTY = 1024
# The rows that show whether float32 will do, for each component that is wanted, and at least.
_TRIAL_ROWS_PER_COMPONENT, _LEAST_TRIAL_ROWS = 16, 2048


def repays_compiling(*, width: int, cells: int, earlier_rows: int = 0) -> bool:
    """Say whether dense input of this shape, after any earlier batches, is for this kernel."""
    cells += _STREAM_GROWTH * earlier_rows * width
    operations = cells * (_CELL_OPERATIONS + width)
    return _LEAST_WIDTH <= width <= _MOST_WIDTH and operations >= _WORTH_COMPILING


def block_rows(wanted: SumsWanted, dtype: np.dtype) -> int:
    """Return the rows in a block that suits the kernels."""
    if not wanted.compiled:
        return wanted.tile_rows
    strips = _BLOCK_BYTES // (wanted.width * dtype.itemsize * STRIP_ROWS)
    return max(strips * STRIP_ROWS, wanted.tile_rows)


class CompiledKernel:
    """Adds up dense rows, and fills or drops gaps. It declines bad cells and extreme values."""

    def __init__(self, wanted: SumsWanted, *, dtype: np.dtype, weighted: bool) -> None:
        from streampca.core.compiled.machine import vector_bytes

        self._wanted, self._dtype, self._vector_bytes = wanted, dtype, vector_bytes()
        self._precision = PrecisionChoice(
            dtype, weighted=weighted, diagonal=False, fast=wanted.fast
        )
        self._trial_rows = 0  # until the first rows have shown whether float32 will do
        if wanted.fast and self._precision.current is FLOAT32:
            self._trial_rows = max(_TRIAL_ROWS_PER_COMPONENT * wanted.fast.count, _LEAST_TRIAL_ROWS)
        # The columns that have had no value so far. They are left out of the products.
        may_be_empty = dtype.kind == "f" and (wanted.may_be_empty or wanted.missing != "error")
        self._empty = np.full(wanted.width, may_be_empty)
        self._sums: StripSums | None = None
        self._first_row, self._dropped = "", 0

    @staticmethod
    def cost(wanted: SumsWanted, kind: RowKind) -> float:
        """Return the cost of a dense row in a large job, if float64 holds its values."""
        dtype = kind.dtype
        held = dtype.isnative and dtype.itemsize <= (8 if dtype.kind == "f" else 4)
        if not (wanted.compiled and held and kind.entries is None):
            return inf
        return _RELATIVE_COST * DenseKernel.cost(wanted, kind)

    @staticmethod
    def memory(wanted: SumsWanted, rows: int | None) -> int:
        """Return the size of its workspace, which stays while other kernels do what it declines."""
        if not wanted.compiled:
            return 0
        own = workspace_bytes(wanted.width, fills_gaps=wanted.missing == "mean")
        return own + GeneralKernel.memory(wanted, rows)

    @property
    def full(self) -> bool:
        """Whether the sums must be ended before more rows are added."""
        return self._sums is not None and self._sums.full

    def add(self, rows: Rows, start: int) -> int:
        """Add as many rows as it can, and return how many."""
        if not self._vector_bytes or is_sparse(rows.values):
            return 0
        values = rows.values[start:]
        weights = None if rows.weights is None else np.require(rows.weights[start:], float, "C")
        if self._sums is None or (self._sums.has_found_values and not self._sums.rows):
            self._renew_sums(values)
        if self._sums is None:
            return 0
        # Only where it may be needed: to name a line, a text file is read again from its top.
        if not self._sums.rows and self._wanted.missing == "error" and self._empty.any():
            position = start if rows.positions is None else int(rows.positions[start])
            self._first_row = rows.place(position)
        taken = self._add_whole_rows(values, weights)
        if taken or self._wanted.missing != "drop" or self.full:
            return taken
        return self._add_dropping(values, weights)

    def add_from_file(self, rows: RowsInFile, buffer: Buffer) -> int:
        """Read and add rows after those that `add` has begun with, and return how many."""
        return self._sums.add_from_file(rows, buffer) if self._sums else 0

    def drain(self) -> Scatter | None:
        """Return the scatter of the rows added since the last call."""
        if self._sums is None or not self._sums.rows:
            return None
        scatter = replace(self._sums.drain(), missing=self._wanted.missing, dropped=self._dropped)
        self._dropped = 0
        if not self._empty.any():
            return scatter
        scatter = scatter.with_empty_columns(self._empty)
        # If those columns have values in other rows, a merge will name this one.
        return replace(scatter, first_row=self._first_row)

    def _renew_sums(self, values: Array) -> None:
        """Start sums for the columns that have shown values, if there are any."""
        from streampca.core.compiled.machine import multiplies_bytes
        from streampca.core.compiled.sums import StripSums

        self._sums = None  # its memory goes first
        self._empty = self._empty & np.isnan(values[0])
        if self._empty.any():
            self._empty &= np.isnan(values[:_ROWS_FOR_EMPTY]).all(axis=0)
        if self._empty.all():
            return
        in_integers = self._precision.current is EXACT and multiplies_bytes()
        variant = Variant(
            stored=self._dtype,
            multiplied=np.dtype(np.int32) if in_integers else self._precision.current.dtype,
            fills_gaps=self._wanted.missing == "mean" and self._dtype.kind == "f",
            vector_bytes=self._vector_bytes,
        )
        self._sums = StripSums(variant, self._empty)

    def _add_whole_rows(self, values: Array, weights: Array | None) -> int:
        """Add some rows. If they are the first, and speak against float32, do so in float64."""
        if self._sums and self._trial_rows:
            taken = self._sums.add(values[: self._trial_rows], weights)
            if not taken and not np.isfinite(values[:STRIP_ROWS, ~self._empty]).all():
                return 0  # no precision would help
            self._trial_rows = 0
            if not self._precision.gives_up_float32(self._sums.products(), usable=taken > 0):
                return taken
            self._renew_sums(values)
        return self._sums.add(values, weights) if self._sums else 0

    def _add_dropping(self, values: Array, weights: Array | None) -> int:
        """Add those rows of one tile that have no gap, and return how many rows that deals with."""
        values = values[: self._wanted.tile_rows]
        as_expected = np.isfinite(values) != self._empty
        whole = as_expected.all(axis=1)
        others, kept = values[~whole], np.flatnonzero(whole)
        if not len(kept) or np.isinf(others).any() or not np.isnan(others[:, self._empty]).all():
            return 0
        taken = self._add_whole_rows(values[kept], None if weights is None else weights[kept])
        if not taken:
            return 0
        passed = len(values) if taken == len(kept) else int(kept[taken])
        self._dropped += passed - taken
        return passed
