"""The running sums that the compiled loops add to, and turning them into a scatter."""

from dataclasses import replace
from functools import partial

import numpy as np

from streampca.core.compiled.machine import address_of
from streampca.core.compiled.reading import read_and_add
from streampca.core.compiled.strips import loops_for
from streampca.core.compiled.workspace import (
    DONE,
    FAR_FROM_SHIFT,
    NO_LONGER_EMPTY,
    STRIP_ROWS,
    Variant,
    Workspace,
)
from streampca.core.cores import across_cores, task_cores
from streampca.core.stats.floats import FLOAT32_ROUNDING, ROUNDING
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.sums import ShiftedSums
from streampca.core.tiles import Array, Buffer, RowsInFile, middle_values

# Rounding grows along a running float64 sum, so these are its lengths in strips: of the total of
# the workspace's products, and of the sums over gaps, which have no second level.
_STRIPS_IN_TOTAL, _STRIPS_WITH_GAPS = 16_384, 1024
# The error of a strip's float32 products, relative to its squares. Equal terms are the worst case:
# their error has a standard deviation of 2e-7, and reaches 6e-7. The errors of different strips
# are independent, and add as squares.
_STRIP_ERROR = 8e-7
# One move takes the shift to a strip's mean. A second makes it exact for a constant column.
_MOVES_FOR_A_STRIP = 2
# A thread's share of a strip's products is at least this many, to outweigh handing it over.
_LEAST_SHARE = 500_000


class StripSums:
    """The sums of the columns that are not `empty`, in one precision."""

    def __init__(self, variant: Variant, empty: Array) -> None:
        self._variant, self._loops = variant, loops_for(variant)
        self._work = Workspace(variant, empty)
        self._work["move_products"][0] = address_of(self._loops.move_products)
        self._why_stopped, self._stopped = self._work["stopped"].data, DONE
        self._running: ShiftedSums | None = None
        self._multiply = address_of(self._loops.multiply)
        self._has_shift = variant.exact
        if variant.exact and variant.stored.kind != "i":
            self._work["shift"][:] = 128  # so that every value is a signed byte
        self._most_strips = _STRIPS_WITH_GAPS if variant.fills_gaps else _STRIPS_IN_TOTAL
        self._strips = self._rows_of_shift = 0
        self.rows = 0

    @property
    def has_found_values(self) -> bool:
        """Whether it has stopped at a value in a column that it takes to be empty."""
        return self._stopped == NO_LONGER_EMPTY

    @property
    def full(self) -> bool:
        """Whether it must be drained before it can go on."""
        if not self.rows:
            return False
        if self._variant.fills_gaps:  # the sums over gaps must all be about one shift
            ended = self._stopped == FAR_FROM_SHIFT
        else:
            ended = bool(self._running and self._running.full)
        return ended or self._strips >= self._most_strips or self.has_found_values

    def add(self, values: Array, weights: Array | None) -> int:
        """Add some of the first rows, and return how many. `weights` are contiguous float64."""
        self._running_sums()  # the loops add to their total
        if not self._has_shift:
            self._work["shift"][:] = middle_values(values)[self._work["columns"]]
        values = values[: self._rows_left]
        for moves in range(_MOVES_FOR_A_STRIP + 1):
            taken = self._add_rows(values, weights, may_be_far=moves == _MOVES_FOR_A_STRIP)
            if taken or self._stopped != FAR_FROM_SHIFT or self.full:
                break
            self._move_shift()
        self._has_shift = self._has_shift or taken > 0
        self._count(taken)
        return taken

    def add_from_file(self, rows: RowsInFile, buffer: Buffer) -> int:
        """Go on as `add` would for as long as the loops need no help, and return the rows."""
        # Python chooses the first shift, and shares a strip among threads.
        if not self.rows or self._shares > 1:
            return 0
        taken = read_and_add(
            rows.from_row(0, most=self._rows_left),
            buffer,
            add_rows=address_of(self._loops.add_rows),
            workspace=self._work.address,
            multiply=self._multiply,
        )
        self._stopped = self._why_stopped[0]
        self._count(taken)
        return taken

    def products(self) -> Array:
        """Return the products of the shifted rows so far."""
        total = self._running_sums().total
        if self._work["strips_in_products"][0]:
            self._loops.move_products(self._work.address)
        return total

    def drain(self) -> Scatter:
        """Return the scatter of the rows so far, of which there must be some, and start afresh."""
        work, variant, running = self._work, self._variant, self._running_sums()
        self.products()
        squares, seen = work.take("squares"), work["seen"][work.slot_of]
        measured_error = running.squares - squares
        self._end_shift()
        if variant.exact:
            running.move_to_nearest_integers()
        rounding = FLOAT32_ROUNDING if variant.dithered else ROUNDING
        if variant.fills_gaps and work["gap_cells"].any():
            cells, cross, pairs = map(work.take, ("gap_cells", "gap_cross", "gap_pairs"))
            scatter = running.centre_with_gaps(
                rounding, seen=seen, cells=cells, cross=cross.T, pairs=pairs
            )
        else:
            scatter = running.centre(rounding)
        self._running, self.rows, self._strips = None, 0, 0
        if self._stopped == FAR_FROM_SHIFT:
            self._move_shift()
        if not variant.dithered:
            return scatter
        noise = scatter.noise + _STRIP_ERROR * np.sqrt(work.take("squared_squares"))
        return replace(scatter, noise=noise, measured_error=measured_error, in_float32=True)

    @property
    def _rows_left(self) -> int:
        return STRIP_ROWS * (self._most_strips - self._strips)

    @property
    def _shares(self) -> int:
        """The threads among which the products of a strip are shared."""
        return min(task_cores(), self._work.slots**2 // _LEAST_SHARE)

    def _count(self, taken: int) -> None:
        self._strips += -(-taken // STRIP_ROWS)
        self._rows_of_shift += taken
        self.rows += taken

    def _add_rows(self, values: Array, weights: Array | None, *, may_be_far: bool) -> int:
        """Run the loops. Spare cores share the products of each strip, which changes no bit."""
        shares = self._shares
        if shares < 2:
            return self._call(values, weights, may_be_far=may_be_far, multiply=self._multiply)
        for start in range(0, len(values), STRIP_ROWS):
            rest = None if weights is None else weights[start:]
            strip = values[start : start + STRIP_ROWS]
            if not self._call(strip, rest, may_be_far=may_be_far and not start, multiply=0):
                return start
            multiply = partial(self._loops.multiply, self._work.address, len(strip), shares)
            across_cores(multiply, range(shares))
        return len(values)

    def _call(
        self, values: Array, weights: Array | None, *, may_be_far: bool, multiply: int
    ) -> int:
        block = (values.ctypes.data, len(values), *values.strides)
        weights_at = 0 if weights is None else weights.ctypes.data
        taken = self._loops.add_rows(self._work.address, *block, weights_at, may_be_far, multiply)
        self._stopped = self._why_stopped[0]
        return taken

    def _running_sums(self) -> ShiftedSums:
        if self._running is None:
            self._running = ShiftedSums(len(self._work.live), diagonal=False)
            self._work["total"][0] = self._running.total.ctypes.data
        return self._running

    def _end_shift(self) -> None:
        """Record the rows that were added about the present shift."""
        work = self._work
        if self._rows_of_shift:
            self._running_sums().count(
                rows=self._rows_of_shift,
                weight=float(work["weight"][0]),
                shift=work["shift"][work.slot_of],
                sums=work.take("sums"),
            )
        work["weight"][:] = work["seen"][:] = self._rows_of_shift = 0

    def _move_shift(self) -> None:
        """Move the shift to the mean of the strip that was too far from it."""
        self._end_shift()
        seen = self._work["strip_seen"]
        self._work["shift"][:] += self._work["strip_sums"] / np.where(seen > 0, seen, 1.0)
