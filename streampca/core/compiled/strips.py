"""The loop over a block's strips: cast, shift, check, sum and multiply, all without Python."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from streampca.core.compiled.code import Code, Memory, Value, Variable
from streampca.core.compiled.products import Arrays, Multiply, add_gap_products, move_products
from streampca.core.compiled.workspace import (
    DONE,
    FAR_FROM_SHIFT,
    LANE_ROWS,
    NO_LONGER_EMPTY,
    SHORT_SUM,
    STRIP_ROWS,
    STRIPS_IN_PRODUCTS,
    UNUSABLE,
    WORD_ROWS,
    Variant,
    fields,
)
from streampca.core.stats.sums import SAFE_SQUARES

# The shift is too far from the rows when its distance makes up this share of all the squares.
_FAR_SHARE = 0.25
# The fractions of its multiples are evenly spread, and never repeat.
_GOLDEN_RATIO = 0.6180339887498949

compiling = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Loops:
    """The compiled functions. Arrays are given by their addresses, and strides in bytes."""

    # (workspace, values, rows, row stride, column stride, weights or 0, rows that may be far from
    # the shift, `multiply` or 0 to leave that to the caller). Returns the rows that it added, and
    # leaves the reason in `stopped`.
    add_rows: Callable[..., int]
    multiply: Callable[..., int]  # (workspace, rows in the strip, shares, share)
    move_products: Callable[..., int]  # (workspace)


def loops_for(variant: Variant) -> Loops:
    """Return the loops, which are compiled once in a process."""
    with compiling:
        return _compile(variant)


@cache
def _compile(variant: Variant) -> Loops:
    moving = Code(1)
    work = _arrays(moving, variant, moving.arguments[0])
    move_products(moving, work, moving.memory(work["total"][0], np.float64))
    moving.finish(0)
    multiplying = Code(4)
    table, rows, shares, share = multiplying.arguments
    multiply = Multiply(multiplying, variant, _arrays(multiplying, variant, table))
    multiply.write(rows=rows, share=share, shares=shares)
    multiplying.finish(0)
    return Loops(
        add_rows=_AddRows(variant).write().compile(),
        multiply=multiplying.compile(),
        move_products=moving.compile(),
    )


def _arrays(code: Code, variant: Variant, table: Value) -> Arrays:
    """Return the arrays of the workspace whose table of addresses is given."""
    addresses, layout = code.memory(table, np.int64), fields(variant, slots=0, empty=0)
    return {
        name: code.memory(addresses[number], layout[name][0]) for number, name in enumerate(layout)
    }


class _AddRows:
    """Writes Loops.add_rows. A strip is added whole, or else the loop stops before it."""

    def __init__(self, variant: Variant) -> None:
        self._variant, self._lanes = variant, variant.lanes
        self._code = code = Code(8)
        self._table, values, self._rows, self._row_stride, self._column_stride = code.arguments[:5]
        self._weights, self._may_be_far, self._multiply = code.arguments[5:]
        self._work = _arrays(code, variant, self._table)
        self._values = code.memory(values, np.uint8)
        self._slots = self._work["sizes"][0]
        self._zero = code.constant(0, np.float64, self._lanes)

    def write(self) -> Code:
        code, work, variant = self._code, self._work, self._variant
        with code.loop(0, self._rows, STRIP_ROWS) as start:
            with code.when(~(work["strips_in_products"][0] < STRIPS_IN_PRODUCTS)):
                code.call(work["move_products"][0], self._table)
            rows = code.math("smin", self._rows - start, STRIP_ROWS)
            strip = self._values + start * self._row_stride
            scale = self._next_scale()
            factor = work["factor"][0] = code.constant(1) / (scale * scale)
            weight = self._weigh(start, rows, scale)
            self._check_empty_columns(strip, start, rows)
            with code.loop(0, self._slots, self._lanes) as first:
                self._pack_panel(strip, first, start=start, rows=rows, weight=weight, factor=factor)
            if not variant.exact:
                self._check_shift(start)
            self._count(weight)
            with code.when(~self._multiply.equals(0)):
                code.call(self._multiply, self._table, rows, 1, 0)
            if variant.fills_gaps:
                add_gap_products(code, variant, work, factor=factor)
        self._stop(DONE, self._rows)
        return code

    def _stop(self, reason: int, rows: Value) -> None:
        self._work["stopped"][0] = self._code.index(reason)
        self._code.finish(rows)

    def _next_scale(self) -> Value:
        """Return a number from 1 to 2 by which the strip is multiplied before it is rounded.

        Values that repeat would round the same way in every strip, and their errors would add up.
        Scaled apart, the strips of any data have errors that are independent.
        """
        if not self._variant.dithered:
            return self._code.constant(1)
        turns = (self._work["strips"][0] + 1) * _GOLDEN_RATIO
        return turns - self._code.math("floor", turns) + 1

    def _weigh(self, start: Value, rows: Value, scale: Value) -> Value:
        """Set the strip's `weights` and their scaled `roots`, and return their sum."""
        code, work, lanes = self._code, self._work, self._lanes
        total = Variable(rows.astype(np.float64))
        with code.loop(0, STRIP_ROWS, lanes) as row:
            work["weights"][row, lanes] = self._zero.like(1)
            work["roots"][row, lanes] = self._zero.like(scale)
        with code.when(~self._weights.equals(0)):
            given = code.memory(self._weights, np.float64) + start
            total.value = code.constant(0)
            with code.loop(0, rows) as row:
                weight = work["weights"][row] = given[row]
                work["roots"][row] = code.math("sqrt", weight) * scale
                total.value += weight
        return total.value

    def _check_empty_columns(self, strip: Memory, start: Value, rows: Value) -> None:
        """Stop if a column that is left out for having no values has one."""
        code, work, stored = self._code, self._work, self._variant.stored
        count = work["sizes"][2]
        with code.when(count > 0), code.loop(0, rows) as row, code.loop(0, count) as number:
            offset = row * self._row_stride + work["empty_columns"][number] * self._column_stride
            value = (strip + offset).view(stored)[0]
            with code.when(value.equals(value)):
                self._stop(NO_LONGER_EMPTY, start)

    def _pack_panel(
        self,
        strip: Memory,
        first: Value,
        *,
        start: Value,
        rows: Value,
        weight: Value,
        factor: Value,
    ) -> None:
        """Pack one panel and find its sums. Stop if it has values that cannot be multiplied."""
        code, work, lanes, stored = self._code, self._work, self._lanes, self._variant.stored
        panel = _Panel(code, self._variant, work, first)
        offsets = [work["columns"][first + lane] * self._column_stride for lane in range(lanes)]
        adjacent = self._column_stride.equals(stored.itemsize)
        adjacent &= work["adjacent"][first // lanes] > 0

        def load_together(row: Memory) -> Value:
            (row + offsets[0] + self._row_stride * STRIP_ROWS).prefetch()
            return (row + offsets[0]).view(stored)[0, lanes]

        def load_each(row: Memory) -> Value:
            return code.vector([(row + offset).view(stored)[0] for offset in offsets])

        with code.when(adjacent):
            panel.pack(lambda row: load_together(strip + row * self._row_stride), rows)
        with code.when(~adjacent):
            panel.pack(lambda row: load_each(strip + row * self._row_stride), rows)
        panel.pad(rows)

        squares = panel.squares.value * factor
        least, greatest = SAFE_SQUARES[self._variant.multiplied.itemsize]
        # NaN and inf show in the squares, so looking for them costs nothing.
        usable = (squares < greatest) & ((squares > least) | (panel.bits.value << 1).equals(0))
        with code.when((~usable).any()):
            self._stop(UNUSABLE, start)
        work["strip_squares"][first, lanes] = squares
        work["strip_sums"][first, lanes] = panel.sums.value * factor
        seen = panel.seen.value if self._variant.fills_gaps else self._zero.like(weight)
        work["strip_seen"][first, lanes] = seen

    def _check_shift(self, start: Value) -> None:
        """Stop if, with this strip, centring would cancel much of the squares."""
        code, work = self._code, self._work
        with (
            code.when(~(start < self._may_be_far)),
            code.loop(0, self._slots, self._lanes) as first,
        ):
            panel = first, self._lanes
            sums = work["sums"][panel] + work["strip_sums"][panel]
            seen = work["seen"][panel] + work["strip_seen"][panel]
            squares = work["all_squares"][panel] + work["strip_squares"][panel]
            with code.when((sums * (sums / seen) > squares * _FAR_SHARE).any()):
                self._stop(FAR_FROM_SHIFT, start)

    def _count(self, weight: Value) -> None:
        """Add the strip's sums to the running ones."""
        work = self._work
        work["weight"][0] += weight
        work["strips"][0] += 1
        work["strips_in_products"][0] += 1
        with self._code.loop(0, self._slots, self._lanes) as first:
            panel = first, self._lanes
            squares = work["strip_squares"][panel]
            work["sums"][panel] += work["strip_sums"][panel]
            work["seen"][panel] += work["strip_seen"][panel]
            work["squares"][panel] += squares
            work["all_squares"][panel] += squares
            if self._variant.dithered:
                work["squared_squares"][panel] += squares * squares


class _Panel:
    """Writes the packing of one panel. All is done in float64, and rounded once at the end."""

    def __init__(self, code: Code, variant: Variant, work: Arrays, first: Value) -> None:
        self._code, self._variant, self._work, self._first = code, variant, work, first
        self._packed = work["packed"] + first * STRIP_ROWS
        self._shift = work["shift"][first, variant.lanes]
        zero = code.constant(0, np.float64, variant.lanes)
        self.sums, self.squares, self.seen = Variable(zero), Variable(zero), Variable(zero)
        # Any bit but the sign shows a value whose square may have underflowed.
        self.bits = Variable(zero.view(np.int64))
        self._bytes = Variable(code.constant(0, np.int32, variant.lanes))

    def pack(self, load: Callable[[Value], Value], rows: Value) -> None:
        """Pack the rows that `load` returns, with 0 in each gap if gaps are filled."""
        code, work, lanes = self._code, self._work, self._variant.lanes
        if not self._variant.fills_gaps:
            with code.loop(0, rows) as row:
                self._store(load(row).astype(np.float64) - self._shift, row)
            return
        with code.loop(0, STRIP_ROWS, WORD_ROWS) as top:
            words = Variable(code.constant(0, np.int64, lanes))
            with code.loop(top, code.math("smin", top + WORD_ROWS, rows)) as row:
                values = load(row).astype(np.float64)
                present, seen = values.equals(values), self.seen.value
                words.value = present.choose(words.value, words.value | code.index(1) << row - top)
                self.seen.value = present.choose(seen + work["weights"][row], seen)
                self._store(present.choose(values - self._shift, 0), row)
            place = top // WORD_ROWS * work["sizes"][0] + self._first
            work["gap_words"][place, lanes] = words.value

    def pad(self, rows: Value) -> None:
        """Fill the last short sum with rows of zeros."""
        code, lanes = self._code, self._variant.lanes
        with code.loop(rows, (rows + SHORT_SUM - 1) // SHORT_SUM * SHORT_SUM) as row:
            self._put(code.constant(0, self._packed.dtype, lanes), row)

    def _store(self, shifted: Value, row: Value) -> None:
        code, root = self._code, self._work["roots"][row]
        scaled = shifted * root
        self.bits.value |= shifted.view(np.int64)
        self.sums.value = code.math("fma", scaled, root, self.sums.value)
        self.squares.value = code.math("fma", scaled, scaled, self.squares.value)
        self._put(scaled.astype(self._packed.dtype), row)

    def _put(self, values: Value, row: Value) -> None:
        if self._variant.in_integers:  # each row pushes its byte into a lane, until that is full
            values = self._bytes.value = self._bytes.value >> 8 | values << 24
            row //= LANE_ROWS
        self._packed[row * values.lanes, values.lanes] = values
