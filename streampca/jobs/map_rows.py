"""A function of each row, over a source: in memory for data in memory, and lazily otherwise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.core.kernels.accumulator import Accumulator
from streampca.core.model.fields import Field
from streampca.core.stats.scatter import Scatter
from streampca.core.stats.tree import Mergeable, Summary
from streampca.core.tiles import Array, cached_rows
from streampca.data.bad_cells import named, placed
from streampca.data.source import (
    WHOLE,
    Part,
    Source,
    rows_of,
)
from streampca.engine.graph import run_fold
from streampca.engine.lazy import lazy_rows
from streampca.engine.plan import Plan, Step, Task
from streampca.engine.resources import Resources
from streampca.engine.run import Run
from streampca.solvers.steps import accumulate, blocks

Results = Callable[[Sequence[Part]], Iterator[tuple[Array, Any]]]
RESULT_BYTES = 2 << 20
_SMALL_WORK = 1 << 22


@dataclass(frozen=True)
class RowMap:
    label: str
    source: Source
    function: Callable[[Any], Array]
    names: Sequence[str]
    dtype: np.dtype
    matrix_cells: int  # of the matrices that `function` multiplies by

    flags: frozenset[str] = frozenset()

    @property
    def fields(self) -> list[Field]:
        return [Field(name=name, is_flag=name in self.flags) for name in self.names]

    @property
    def row_bytes(self) -> int:
        return len(self.names) * self.dtype.itemsize

    def results(self) -> Results:
        """Picklable: yields the values and the kept columns of some parts, in bounded pieces."""
        rows = max(RESULT_BYTES // self.row_bytes, 1)
        return partial(_results, self.function, self.source.schema, rows)

    def step(
        self, fold: Callable[[Sequence[Part]], Summary], summary: type[Summary], part_bytes: int
    ) -> Step[Summary]:
        """`part_bytes` bounds what one part gives."""
        source, width = self.source, self.source.schema.width
        read_bytes = (source.nbytes or 0) / source.rows if source.rows else 4 * width
        rows = source.rows or 1 << 40
        tile_cells = min(cached_rows(width), rows) * width
        return Step(
            self.label,
            fold,
            summary,
            summary_bytes=0,
            work_bytes=3 * min(RESULT_BYTES, rows * self.row_bytes) + 32 * tile_cells,
            flops_per_row=2 * self.matrix_cells * (source.density or 1.0) + 20 * self.row_bytes,
            block_rows=cached_rows(width),
            shared_bytes=16 * self.matrix_cells,
            most_part_bytes=min(int(part_bytes * read_bytes / self.row_bytes), 256 << 20),
        )


def _results(
    function: Callable[[Any], Array], schema: Any, rows: int, parts: Sequence[Part]
) -> Iterator[tuple[Array, Any]]:
    for whole in blocks(parts):
        for block in whole.split(rows):
            with named(schema), placed(block):
                values = function(block.values)
            yield values, block.keep


@dataclass(frozen=True)
class _Pieces(Mergeable):
    pieces: tuple[Array, ...]

    def __add__(self, other: "_Pieces") -> "_Pieces":
        return _Pieces(self.pieces + other.pieces)

    def joined(self, width: int, dtype: np.dtype) -> Array:
        pieces = self.pieces or (np.empty((0, width), dtype),)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _collect(results: Results, parts: Sequence[Part]) -> _Pieces:
    return _Pieces(tuple(values for values, _ in results(parts)))


def _fill(out: Array, results: Results, parts: Sequence[Part]) -> Array:
    """Each piece is copied to its place while it is still in cache."""
    start = 0
    for values, _ in results(parts):
        out[start : (start := start + len(values))] = values
    return out


def _joined(results: Results, width: int, dtype: np.dtype, parts: Sequence[Part]) -> Array:
    if (rows := rows_of(parts) or 0) * width * dtype.itemsize > RESULT_BYTES:
        return _fill(np.empty((rows, width), dtype), results, parts)
    return _collect(results, parts).joined(width, dtype)


def apply(row_map: RowMap, resources: Resources) -> Any:
    """A NumPy array or a Dask array, without labels."""
    source, width, dtype = row_map.source, len(row_map.names), row_map.dtype
    joined = partial(_joined, row_map.results(), width, dtype)
    if source.capabilities.in_memory and (source.rows or 0) * row_map.matrix_cells < _SMALL_WORK:
        return run_fold(joined, tuple(source.parts(WHOLE)))  # planning would take longer
    step = row_map.step(partial(_collect, row_map.results()), _Pieces, 32 << 20)
    if source.capabilities.in_memory:
        return _in_memory(row_map, step, resources)
    if not source.capabilities.rereadable:
        with Run(source, replace(resources, checkpoint=None)) as run:
            return run.reduce(step).joined(width, dtype)
    plan = Plan.of(source, step, resources.memory)
    if source.graph or source.rows is None:  # their parts are large already
        tasks: list[Task] = [(part,) for part in plan.parts()]
    else:
        tasks = list(replace(plan, task_bytes=min(plan.task_bytes, step.most_part_bytes)).tasks())
    return lazy_rows(source, tasks, joined, width, dtype)


def _in_memory(row_map: RowMap, step: Step[_Pieces], resources: Resources) -> Array:
    """Threads write straight into the result, which is then never held twice."""
    with Run(row_map.source, replace(resources, checkpoint=None)) as run:
        starts = np.cumsum([0, *(part.rows or 0 for part in run.plan(step).parts())])
        out, results = np.empty((starts[-1], len(row_map.names)), row_map.dtype), row_map.results()

        def fill(parts: Sequence[Part]) -> _Pieces:
            _fill(out[starts[parts[0].number] if parts else 0 :], results, parts)
            return _Pieces(())

        run.reduce(replace(step, fold=fill))
    return out


def summarise(row_map: RowMap, resources: Resources) -> Scatter:
    """The moments of the results, leaving out the rows that cannot be scored."""
    start = partial(Accumulator, len(row_map.names), "drop")
    step = row_map.step(partial(accumulate, start, row_map.function), Scatter, 1 << 40)
    source = row_map.source
    with Run(source, replace(resources, checkpoint=None)) as run, named(source.schema):
        return run.reduce(step)
