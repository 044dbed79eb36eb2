"""A function of each row, over a source: in memory for data in memory, and lazily otherwise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from streampca.core.model.fields import Field
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Mergeable, Summary
from streampca.core.tiles import Array, cached_rows
from streampca.data.bad_cells import named, placed
from streampca.data.schema import Schema
from streampca.data.source import WHOLE, Part, Source, rows_of
from streampca.engine.graph import run_fold
from streampca.engine.lazy import lazy_rows
from streampca.engine.plan import Plan, Step, Task
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.solvers.steps import accumulate, accumulator_for_tasks, blocks

# Yields the results and the kept columns of some parts, in pieces of at most RESULT_BYTES.
Results = Callable[[Sequence[Part]], Iterator[tuple[Array, Any]]]

RESULT_BYTES = 2 << 20  # small enough to be still in cache when it is copied or written
UNBOUNDED = 1 << 40  # stands for a number of rows or bytes that nothing limits
_LAZY_CHUNK_BYTES = 32 << 20  # of a lazy result; well inside what Dask advises for a chunk
_MOST_PART_BYTES = 256 << 20  # so that a narrow result still leaves parts for every worker
_SMALL_WORK = 1 << 22  # multiplications that take less time than planning them would


@dataclass(frozen=True, kw_only=True)
class RowMap:
    """A source, and a function that gives some named numbers for each of its rows."""

    label: str  # for the progress bar
    source: Source
    function: Callable[[Any], Array]  # from a block's values to a column for each field
    fields: Sequence[Field]
    dtype: np.dtype
    matrix_cells: int  # of the matrices that `function` multiplies by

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
        rows = max(RESULT_BYTES // self.row_bytes, 1)
        return partial(_results, self.function, self.source.schema, rows)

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


def apply(row_map: RowMap, resources: Resources) -> Any:
    """Return the results without labels: a NumPy array, or a Dask array for stored data."""
    source, width, dtype = row_map.source, len(row_map.fields), row_map.dtype
    joined = partial(_joined, row_map.results(), width, dtype)
    if source.capabilities.in_memory and (source.rows or 0) * row_map.matrix_cells < _SMALL_WORK:
        return run_fold(joined, tuple(source.parts(WHOLE)))
    step = row_map.step(partial(_collect, row_map.results()), _Pieces, _LAZY_CHUNK_BYTES)
    if source.capabilities.in_memory:
        return _apply_in_memory(row_map, step, resources)
    if not source.capabilities.rereadable:
        with row_map.start(resources) as run:
            return run.reduce(step).joined(width, dtype)
    plan = Plan.of(source, step, resources.memory)
    if source.graph or source.rows is None:  # their parts are large already
        tasks: list[Task] = [(part,) for part in plan.parts()]
    else:
        tasks = list(replace(plan, task_bytes=min(plan.task_bytes, step.most_part_bytes)).tasks())
    return lazy_rows(source, tasks, joined, width, dtype)


def summarise(row_map: RowMap, resources: Resources) -> Scatter:
    """Return the moments of the results, leaving out the rows that cannot be scored."""
    new_accumulator = accumulator_for_tasks(len(row_map.fields), missing="drop")
    step = row_map.step(partial(accumulate, new_accumulator, row_map.function), Scatter, UNBOUNDED)
    with row_map.start(resources) as run, named(row_map.source.schema):
        return run.reduce(step)


def _results(
    function: Callable[[Any], Array], schema: Schema, most_rows: int, parts: Sequence[Part]
) -> Iterator[tuple[Array, Any]]:
    for whole in blocks(parts):
        for block in whole.split(most_rows):
            with named(schema), placed(block):
                values = function(block.values)
            yield values, block.keep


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


def _collect(results: Results, parts: Sequence[Part]) -> _Pieces:
    return _Pieces(pieces=tuple(values for values, _ in results(parts)))


def _fill(out: Array, results: Results, parts: Sequence[Part]) -> Array:
    """Copy each piece of the results to its place in `out`, while it is still in cache."""
    start = 0
    for values, _ in results(parts):
        out[start : start + len(values)] = values
        start += len(values)
    return out


def _joined(results: Results, width: int, dtype: np.dtype, parts: Sequence[Part]) -> Array:
    """Return the results of some parts as one array."""
    rows = rows_of(parts) or 0
    if rows * width * dtype.itemsize > RESULT_BYTES:
        return _fill(np.empty((rows, width), dtype), results, parts)
    return _collect(results, parts).joined(width, dtype)


def _apply_in_memory(row_map: RowMap, step: Step[_Pieces], resources: Resources) -> Array:
    """Let threads write straight into the result, which is then never held twice."""
    with row_map.start(resources) as run:
        starts = np.cumsum([0, *(part.rows or 0 for part in run.plan(step).parts())])
        out = np.empty((starts[-1], len(row_map.fields)), row_map.dtype)
        results = row_map.results()

        def fill(parts: Sequence[Part]) -> _Pieces:
            if parts:
                _fill(out[starts[parts[0].number] :], results, parts)
            return _Pieces()

        run.reduce(replace(step, fold=fill))
    return out
