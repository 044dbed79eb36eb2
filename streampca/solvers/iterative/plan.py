"""How to iterate: on which side of the data, in which precision, and with how wide a block.

A narrow block needs the least arithmetic, and a wide one the fewest passes. So data that stays in
memory gets a narrow one, and data that is dear to read again a wide one. The choice follows from
the input and the memory limit alone, so results do not depend on the number of workers.
"""

from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import numpy as np

from streampca.core.kernels.accumulator import scatter_bytes
from streampca.core.linalg.lanczos import basis_capacity, watched
from streampca.core.products.dense import CELLS_WORTH_COMPILING, SlabSums, tile_length
from streampca.core.products.panels import packed_bytes_per_entry
from streampca.core.products.sums import ProductSums
from streampca.core.tiles import LINE_BYTES
from streampca.data.derived.slabs import readings_of_slabs, whole_slabs
from streampca.data.source import Source
from streampca.engine.plan import FLOP_RATE, Step, block_room, unbound
from streampca.solvers import costs
from streampca.solvers.protocol import Problem

# With a fraction of the variance, the count starts here. If it heads far above the second
# figure, that shows within a few passes, and another solver takes over.
FIRST_COUNT, _USUAL_COUNT_FOR_FRACTION = 16, 48
# Sparse blocks are multiples of one vector of float32. BLAS can use half of that, which is also
# the least for Hutchinson's estimate.
_VECTOR_COLUMNS = LINE_BYTES // 4
# Passes with a block of one vector for one component. Dense spectra usually fall like a power law,
# and sparse ones are flatter. The figures below were fitted to the benchmarks' matrices.
_DENSE_PASSES, _SPARSE_PASSES = 4.5, 12.0
# Those passes fall with this power of the block, and each component takes this many columns more.
_BLOCK_EXPONENT, _COLUMNS_PER_COMPONENT = -0.2, 3.5

# In float64 operations: fetching a dense cell of float64, and multiplying it by one column twice.
_CELL_COST, _COLUMN_COST = 40, 4
# The share of that time that the compiled loop takes.
_COMPILED_SHARE = 0.65
# Adding a tile's product to the sums, for each of its numbers.
_SUMMING_COST = 60
# Multiplying a sparse entry by one vector twice, and packing it.
_VECTOR_COST, _PACKING_COST = 70, 100
# Between two passes, for each number in the block: once, and for each vector of the basis.
_BLOCK_COST, _BASIS_COST = 600, 6
# Gaps, far means or a flat spectrum slow the iteration and not the covariance, which also leaves
# moments to go on from. So it must promise to be this much faster.
_TALL_MARGIN = 1.4
# The work between passes counts double, because it leaves the other cores idle.
_SERIAL_WEIGHT = 2
_SCHEDULING_SECONDS = 1e-3
# About this share of the memory limit is free to keep blocks in.
_KEEPING_SHARE = 0.75
# For a fraction the basis may grow, so blocks are kept only if all fit in this share.
_KEEPING_SHARE_FOR_FRACTION = 0.3
# Beside the basis: the start, the next block, its image, their remainder, and temporary copies.
_WORKING_BLOCKS = 7
# Columns' statistics and the vectors of the centring, in float64 numbers for each feature.
_VECTORS_PER_FEATURE = 16

# The rows are iterated on if the features are this many times more, and the rows this many times
# more than the components. There must be several slabs, to share among the cores.
_WIDER, _ROWS_PER_COMPONENT, _LEAST_SLABS = 2, 8, 4


@dataclass(frozen=True, kw_only=True)
class IterationPlan:
    """The choices for one problem, and what they cost."""

    problem: Problem
    on_rows: bool  # whether the vectors have a number for each row, and not for each feature
    memory: int  # the limit that the choices are made for

    @classmethod
    def of(cls, problem: Problem, memory: int) -> "IterationPlan":
        """Return the plan, which iterates on the shorter side where slabs are cheap to read."""
        source, count = problem.source, problem.options.count
        rows, width = source.rows or 0, source.schema.width
        on_rows = (
            problem.every_row_counts
            and source.density is None
            and source.narrowed is not None
            and not source.graph
            and count is not None
            and _ROWS_PER_COMPONENT * max(count, _VECTOR_COLUMNS) <= rows <= width // _WIDER
            and source.chunk_width * _LEAST_SLABS <= width
            and readings_of_slabs(source, rows, tile_length(rows), block_room(memory)) == 1
        )
        return cls(problem=problem, on_rows=on_rows, memory=memory)

    @property
    def size(self) -> int:
        """The length of the vectors."""
        return self.problem.likely_rows if self.on_rows else self._source.schema.width

    @property
    def first_count(self) -> int:
        """The number of components to aim for before anything is known."""
        if self._count_may_grow:
            return FIRST_COUNT
        return self.problem.options.count or min(self.problem.likely_rows, self.size)

    @property
    def search_dtype(self) -> type:
        """The precision of the search. Its answer is always checked in float64."""
        is_narrow = np.can_cast(self._source.dtype, np.float32) or self._source.density is not None
        return np.float32 if is_narrow and self.problem.options.n_components else np.float64

    def block_for(self, count: int) -> int:
        """Return the number of columns with which `count` components are found soonest."""
        if self.problem.options.n_components is None:
            return watched(count, self.size)
        unit = _VECTOR_COLUMNS // 2 if self._source.density is None else _VECTOR_COLUMNS
        widths = range(unit, 2 * count + 5 * _VECTOR_COLUMNS, unit)
        return min(min(widths, key=partial(self._seconds_with_block, count)), self.size)

    def passes(self) -> int:
        """Return the usual number of passes."""
        count = self._usual_count
        searching = self._search_passes(count, self.block_for(count))
        return 1 + round(searching) + (self.search_dtype is np.float32 or self.on_rows)

    def seconds(self) -> float:
        """Return the usual time of the whole fit."""
        source, count = self._source, self._usual_count
        statistics = self.problem.likely_rows * self.problem.statistics.step.flops_per_row
        seconds = costs.reading_seconds(self.problem) + statistics / FLOP_RATE
        seconds += self._packing_seconds
        if not source.capabilities.in_memory:
            seconds += self._kept_share * self.kept_bytes * costs.KEEPING_SECONDS
        seconds += self.search_seconds(count)
        if self.search_dtype is np.float32 or self.on_rows:
            seconds += self.pass_seconds(count, watched(count, self.size), np.float64)
        is_tall = self.problem.likely_rows >= source.schema.width
        return seconds * _TALL_MARGIN if is_tall else seconds

    def search_seconds(self, count: int) -> float:
        """Return the usual time of the search for this many components."""
        return self._seconds_with_block(count, self.block_for(count))

    def pass_seconds(self, count: int, columns: int, dtype: type) -> float:
        """Return the time of one pass, with the work that follows it."""
        reading = costs.rereading_seconds(self.problem) + self._packing_seconds
        multiplying = self.problem.stored_values * self._cell_cost(columns, dtype) / FLOP_RATE
        basis = 0.6 * basis_capacity(count, columns, self.size)
        basis_cost = _BASIS_COST * basis * np.dtype(dtype).itemsize / 8
        between = self.size * columns * (_BLOCK_COST + basis_cost) / FLOP_RATE
        between += basis**3 * costs.ALL_PAIRS_SECONDS + _SCHEDULING_SECONDS
        return (1 - self._kept_share) * reading + multiplying + _SERIAL_WEIGHT * between

    def solving_bytes(self, count: int) -> int:
        """Return the memory that the client holds during and between the passes."""
        width, answer = self._source.schema.width, watched(count, self.size)
        block = max(self.block_for(count), answer)
        capacity = basis_capacity(count, block, self.size)
        # A restart copies half of the basis, and LAPACK needs several squares of its size.
        vectors = 1.5 * capacity + _WORKING_BLOCKS * block
        solving = 8 * self.size * vectors + costs.eigen_bytes(capacity, None)
        loadings = 8 * width * 4 * answer if self.on_rows else 0
        return int(solving + loadings + 8 * width * _VECTORS_PER_FEATURE)

    @property
    def keeps_copies(self) -> bool:
        """Whether blocks are kept. Dense rows that are in memory anyway are not."""
        return self._source.density is not None or not self._source.capabilities.in_memory

    @property
    def reserved_bytes(self) -> int:
        """The memory that kept blocks must leave free, beside that of the first step."""
        return self.problem.memory if self._count_may_grow and not self._kept_share else 0

    def step(self, count: int) -> Step[Any]:
        """Return the largest pass for this count, still without its fold."""
        source, width, rows = self._source, self._source.schema.width, self.problem.likely_rows
        block = self.block_for(count)
        columns = max(block, watched(count, self.size))
        block_bytes = 8 * self.size * ceil(columns / 8) * 8
        length = tile_length(self.size)
        tile_cells = self.size * min(length, width if self.on_rows else source.rows or length)
        work_bytes = 3 * block_bytes + (2 * 8 * tile_cells if source.density is None else 0)
        # The operand, its copy on the way to a task, and the vectors of the centring.
        shared_bytes = 2 * block_bytes + 8 * width * _VECTORS_PER_FEATURE
        if self.on_rows:  # the statistics and the loadings of all the slabs, and merged copies
            shared_bytes += 2 * scatter_bytes(width, "error", diagonal=True) + 16 * width * columns
        elif source.density is None:
            work_bytes = max(work_bytes, self.problem.statistics.step.work_bytes)
        if self.problem.local:
            shared_bytes += self.solving_bytes(count)
        if count > self.first_count and self.keeps_copies:
            # The blocks were given their room before the count grew.
            shared_bytes += int(self._kept_share * self.kept_bytes)
        return Step(
            label="iteration",
            fold=unbound,
            summary=SlabSums if self.on_rows else ProductSums,
            summary_bytes=block_bytes,
            work_bytes=work_bytes,
            flops_per_row=self.problem.stored_values
            / rows
            * self._cell_cost(block, self.search_dtype),
            block_rows=rows if self.on_rows else length,
            shared_bytes=shared_bytes,
            cut=partial(whole_slabs, source, rows, length) if self.on_rows else None,
        )

    @property
    def _source(self) -> Source:
        return self.problem.source

    @property
    def _count_may_grow(self) -> bool:
        return isinstance(self.problem.options.n_components, float)

    @property
    def _usual_count(self) -> int:
        if self._count_may_grow:
            return min(_USUAL_COUNT_FOR_FRACTION, self.size)
        return self.first_count

    @property
    def kept_bytes(self) -> float:
        """The size of all the blocks in the form in which they are kept."""
        dtype = np.dtype(np.float64) if self.problem.preprocessed else self._source.dtype
        each = dtype.itemsize if self._source.density is None else packed_bytes_per_entry(dtype)
        return max(self.problem.stored_values * each, 1.0)

    @property
    def _kept_share(self) -> float:
        """The share of the blocks that stay in memory between passes."""
        if not self.keeps_copies:
            return float(not self.problem.preprocessed)
        if self._count_may_grow:
            return float(self.kept_bytes <= _KEEPING_SHARE_FOR_FRACTION * self.memory)
        return min(_KEEPING_SHARE * self.memory / self.kept_bytes, 1.0)

    @property
    def _packing_seconds(self) -> float:
        is_sparse = self._source.density is not None
        return self.problem.stored_values * _PACKING_COST / FLOP_RATE if is_sparse else 0.0

    def _cell_cost(self, columns: int, dtype: type) -> float:
        """Return the operations for each stored value in a pass."""
        itemsize = np.dtype(dtype).itemsize
        if self._source.density is not None:
            return _VECTOR_COST * ceil(columns * itemsize / LINE_BYTES)
        summing = _SUMMING_COST * columns / tile_length(self.size)
        multiplying = (_CELL_COST + _COLUMN_COST * columns) * itemsize / 8
        if self.problem.stored_values >= CELLS_WORTH_COMPILING:
            multiplying *= _COMPILED_SHARE
        return multiplying + summing

    def _search_passes(self, count: int, block: int) -> float:
        least = _DENSE_PASSES if self._source.density is None else _SPARSE_PASSES
        passes = least * (block / _VECTOR_COLUMNS) ** _BLOCK_EXPONENT
        passes += _COLUMNS_PER_COMPONENT * count / block
        return float(min(passes, ceil(self.size / block)))

    def _seconds_with_block(self, count: int, block: int) -> float:
        each = self.pass_seconds(count, block, self.search_dtype)
        return self._search_passes(count, block) * each
