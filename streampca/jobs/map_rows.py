"""A function of each row, over a source: in memory for data in memory, and lazily otherwise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from streampca.core.cells import BadCell
from streampca.core.linalg.blas import one_blas_thread
from streampca.core.model.fields import Field
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Mergeable, Summary
from streampca.core.tiles import Array, cached_rows
from streampca.data.bad_cells import named, placed
from streampca.data.schema import Schema
from streampca.data.source import WHOLE, Block, Part, Place, Source, rows_of
from streampca.engine.lazy import lazy_rows
from streampca.engine.plan import Plan, Step, Task
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.engine.stretches import run_fold
from streampca.solvers.steps import accumulate, accumulator_for_tasks, blocks

# Yields the results and the kept columns of some parts, in pieces of at most RESULT_BYTES.
Results = Callable[[Sequence[Part]], Iterator[tuple[Array, Any]]]

RESULT_BYTES = 2 << 20  # small enough to be still in cache when it is copied or written
UNBOUNDED = 1 << 40  # stands for a number of rows or bytes that nothing limits
LAZY_CHUNK_BYTES = 32 << 20  # of a lazy result; well inside what Dask advises for a chunk
_MOST_PART_BYTES = 256 << 20  # so that a narrow result still leaves parts for every worker
_SMALL_WORK = 1 << 22  # multiplications that take less time than planning them would
_MOST_SMALL_ROWS = 1 << 14  # keeps the temporary copies of small work small, however narrow it is
_SERIAL_WORK = 1 << 18  # multiplications for which BLAS starts no threads, and need not be told
# A file of unknown length may be compressed, so a chunk takes only this share of its usual bytes.
_UNKNOWN_LENGTH_SHARE = 1 / 8


@dataclass(frozen=True, kw_only=True)
class RowMap:
    """A source, and a function that gives some named numbers for each of its rows."""

    label: str  # for the progress bar
    source: Source
    function: Callable[..., Array]  # from a block's values to a column for each field
    takes_out: bool = False  # whether `function` can write its results into an array `out`
    fields: Sequence[Field]
    statistic_count: int = 0  # how many of the fields, at the end, follow the scores
    dtype: np.dtype
    matrix_cells: int  # of the matrices that `function` multiplies by
    # What `results` does last to each block, which then has `dtype`.
    rounding: Callable[[Array, Place], Array] | None = None

    @cached_property
    def names(self) -> list[str]:
        """The names of the fields."""
        return [field.name for field in self.fields]

    @property
    def row_bytes(self) -> int:
        """The size of one row's results."""
        return len(self.fields) * self.dtype.itemsize

    def results(self) -> Results:
        """Return a picklable function that reads some parts and yields their results."""
        return self.mapper().pieces

    def mapper(self) -> "_Mapper":
        """Return all that a task needs, which leaves out the source."""
        return _Mapper(
            function=self.function,
            takes_out=self.takes_out,
            rounding=self.rounding,
            schema=self.source.schema,
            width=len(self.fields),
            dtype=self.dtype,
        )

    def step(
        self, fold: Callable[[Sequence[Part]], Summary], summary: type[Summary], part_bytes: int
    ) -> Step[Summary]:
        """Describe a pass that folds the results. `part_bytes` bounds those of one part."""
        source, width = self.source, self.source.schema.width
        # Where the rows are not known yet, take a value to be stored in four bytes.
        stored_row_bytes = (source.nbytes or 0) / source.rows if source.rows else 4 * width
        rows = source.rows or UNBOUNDED
        # A piece of results with two copies, and four float64 copies of a tile.
        result_bytes = 3 * min(RESULT_BYTES, rows * self.row_bytes)
        tile_bytes = 4 * 8 * min(cached_rows(width), rows) * width
        product_flops = 2 * self.matrix_cells * (source.density or 1.0)
        # Handing on a byte of results takes about as long as 20 operations.
        handling_flops = 20 * self.row_bytes
        return Step(
            label=self.label,
            fold=fold,
            summary=summary,
            summary_bytes=0,
            work_bytes=result_bytes + tile_bytes,
            flops_per_row=product_flops + handling_flops,
            block_rows=cached_rows(width),
            shared_bytes=2 * 8 * self.matrix_cells,  # the matrices, and a copy in another dtype
            most_part_bytes=min(
                int(part_bytes * stored_row_bytes / self.row_bytes), _MOST_PART_BYTES
            ),
        )

    def start(self, resources: Resources) -> Run:
        """Begin a run whose results are not written, so that a checkpoint could not resume it."""
        return Run(self.source, replace(resources, checkpoint=None))


def apply_if_small(
    function: Callable[[Array], Array], values: Array, matrix_cells: int
) -> Array | None:
    """Return the results of a few rows at once, or None if they must go through `apply`."""
    work = len(values) * matrix_cells
    if work >= _SMALL_WORK or len(values) > _MOST_SMALL_ROWS:
        return None
    try:
        if work <= _SERIAL_WORK:
            return function(values)
        with one_blas_thread():
            return function(values)
    except BadCell:  # `apply` will meet it again, and knows the names with which to report it
        return None


def apply(row_map: RowMap, resources: Resources) -> Any:
    """Return the results without labels: a NumPy array, or a Dask array for stored data."""
    source, mapper = row_map.source, row_map.mapper()
    if source.capabilities.in_memory and (source.rows or 0) * row_map.matrix_cells < _SMALL_WORK:
        return run_fold(mapper.joined, tuple(source.parts(WHOLE)))
    step = row_map.step(mapper.collected, _Pieces, LAZY_CHUNK_BYTES)
    if source.capabilities.in_memory:
        return _apply_in_memory(row_map, step, resources)
    if not source.capabilities.rereadable:
        with row_map.start(resources) as run:
            return run.reduce(step).joined(mapper.width, mapper.dtype)
    tasks = lazy_tasks(Plan.of(source, step, resources.memory))
    return lazy_rows(source, tasks, mapper.joined, mapper.width, mapper.dtype)


def summarise(row_map: RowMap, resources: Resources) -> Scatter:
    """Return the moments of the results, leaving out the rows that cannot be scored."""
    new_accumulator = accumulator_for_tasks(len(row_map.fields), missing="drop")
    step = row_map.step(partial(accumulate, new_accumulator, row_map.function), Scatter, UNBOUNDED)
    with row_map.start(resources) as run, named(row_map.source.schema):
        return run.reduce(step)


@dataclass(frozen=True, kw_only=True)
class _Pieces(Mergeable):
    """Results in the order of their rows, not yet copied into one array."""

    pieces: tuple[Array, ...] = ()

    def __add__(self, other: "_Pieces") -> "_Pieces":
        return _Pieces(pieces=self.pieces + other.pieces)

    def joined(self, width: int, dtype: np.dtype) -> Array:
        """Return the pieces as one array."""
        if not self.pieces:
            return np.empty((0, width), dtype)
        return self.pieces[0] if len(self.pieces) == 1 else np.concatenate(self.pieces)


@dataclass(frozen=True, kw_only=True)
class _Mapper:
    """Reads parts and applies a RowMap's function to their rows. It can be sent to a worker."""

    function: Callable[..., Array]
    takes_out: bool
    rounding: Callable[[Array, Place], Array] | None
    schema: Schema
    width: int  # of the results
    dtype: np.dtype

    def pieces(self, parts: Sequence[Part]) -> Iterator[tuple[Array, Any]]:
        """Yield the results and the kept columns, in pieces of at most RESULT_BYTES."""
        for block in self._blocks(parts):
            with named(self.schema), placed(block):
                values = self.function(block.values)
            yield self.rounding(values, block.place) if self.rounding else values, block.keep

    def collected(self, parts: Sequence[Part]) -> _Pieces:
        """Return all the pieces of the results."""
        return _Pieces(pieces=tuple(values for values, _ in self.pieces(parts)))

    def joined(self, parts: Sequence[Part], out: Array | None = None) -> Array:
        """Return the results as one array, which is the start of `out` if that is given."""
        if out is None:
            rows = rows_of(parts) or 0
            if rows <= self._piece_rows:
                return self.collected(parts).joined(self.width, self.dtype)
            out = np.empty((rows, self.width), self.dtype)
        stop = 0
        for block in self._blocks(parts):
            start, stop = stop, stop + block.values.shape[0]
            with named(self.schema), placed(block):
                if self.takes_out:
                    self.function(block.values, out=out[start:stop])
                else:
                    out[start:stop] = self.function(block.values)
        return out[:stop]

    @property
    def _piece_rows(self) -> int:
        return max(RESULT_BYTES // (self.width * self.dtype.itemsize), 1)

    def _blocks(self, parts: Sequence[Part]) -> Iterator[Block]:
        for whole in blocks(parts):
            yield from whole.split(self._piece_rows)


def lazy_tasks(plan: Plan[Any]) -> list[Task]:
    """Return the parts of each chunk. Small files share a chunk, and are then fetched together."""
    if plan.source.graph:  # the result keeps the chunks of the input
        return [(part,) for part in plan.parts()]
    most_bytes: float = plan.step.most_part_bytes
    if plan.source.rows is None:
        most_bytes *= _UNKNOWN_LENGTH_SHARE
    return list(replace(plan, task_bytes=max(min(plan.task_bytes, most_bytes), 1)).tasks())


def _apply_in_memory(row_map: RowMap, step: Step[_Pieces], resources: Resources) -> Array:
    """Let threads write straight into the result, which is then never held twice."""
    with row_map.start(resources) as run:
        starts = np.cumsum([0, *(part.rows or 0 for part in run.plan(step).parts())])
        out = np.empty((starts[-1], len(row_map.fields)), row_map.dtype)
        mapper = row_map.mapper()

        def fill(parts: Sequence[Part]) -> _Pieces:
            if parts:
                mapper.joined(parts, out[starts[parts[0].number] :])
            return _Pieces()

        run.reduce(replace(step, fold=fill))
    return out
