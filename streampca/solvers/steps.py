"""The accumulating pass, which every job shares."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from streampca.core.cells import BadCell
from streampca.core.kernels.accumulator import Accumulator, row_cost, scatter_bytes, working_bytes
from streampca.core.kernels.compiled import block_rows, repays_compiling
from streampca.core.kernels.precision import FastProducts
from streampca.core.kernels.protocol import RowKind, SumsWanted
from streampca.core.kernels.registry import registered_kernels
from streampca.core.model.options import Options
from streampca.core.model.scaling import Scaling
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array
from streampca.data.bad_cells import placed
from streampca.data.memory.buffers import borrowed
from streampca.data.memory.gathered import SMALL_BLOCK_BYTES, gathering
from streampca.data.source import Block, Part, Source
from streampca.data.unread_blocks import SkippableReader, UnreadBlocks
from streampca.engine.plan import Step
from streampca.engine.run import Run

# Rows are changed this many at a time: a full tile, without a copy of a whole block.
_CHANGED_ROWS = 4096
# An interrupt has to wait while a kernel reads this much.
_AT_ONE_CALL_BYTES = 128 << 20


@dataclass(frozen=True, kw_only=True)
class Stacked:
    """A summary that keeps every task's rows, in order."""

    rows: Array

    def __add__(self, other: "Stacked") -> "Stacked":
        return Stacked(rows=np.concatenate([self.rows, other.rows]))


class ColumnStatistics:
    """Each column's mean and scale. The pass is made once, however many solvers ask."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source, self._options = source, options
        self._scaling: Scaling | None = None

    @cached_property
    def step(self) -> Step[Scatter]:
        """The pass that finds them."""
        return accumulating(self._source, self._options.missing, diagonal=True)

    def are_at_hand(self, run: Run) -> bool:
        """Say whether they were found already, or begun by an interrupted run."""
        return self._scaling is not None or run.has_begun(self.step)

    def scaling(self, run: Run, restore: Callable[[Block], Block] | None = None) -> Scaling:
        """Return them, after a pass if this is the first call.

        `restore` undoes the compact form in which the run keeps its blocks, if it has one.
        """
        if self._scaling is None:
            step = self.step
            if restore:
                step = replace(step, fold=partial(_fold_restored, step.fold, restore))
            scatter = run.reduce(step)
            self._scaling = Scaling.of(scatter, self._options, run.source.schema.weights)
        return self._scaling


def _fold_restored(
    fold: Callable[[Sequence[Part]], Scatter],
    restore: Callable[[Block], Block],
    parts: Sequence[Part],
) -> Scatter:
    return fold([replace(part, read=partial(map, restore, part.read())) for part in parts])


def accumulating(
    source: Source,
    missing: str,
    *,
    fast: FastProducts | None = None,
    diagonal: bool = False,
    earlier_rows: int = 0,
) -> Step[Scatter]:
    """Return the pass that sums a source's rows to a Scatter, after any batches of earlier rows."""
    width = source.schema.width
    cells = (source.nbytes or 0) // source.dtype.itemsize
    dense_products = source.density is None and not diagonal
    compiled = dense_products and repays_compiling(
        width=width, cells=cells, earlier_rows=earlier_rows
    )
    wanted = SumsWanted(
        width=width, missing=missing, diagonal=diagonal, fast=fast, compiled=compiled
    )
    kind = RowKind(dtype=source.dtype)
    if source.density is not None:
        entries = source.density * width
        kind = RowKind(dtype=source.dtype, entries=entries, squared_entries=entries**2)
    start = accumulator_for_tasks(
        width,
        missing=missing,
        diagonal=diagonal,
        fast=fast,
        may_be_empty=not source.schema.is_table,
        compiled=compiled,
    )
    return Step(
        label="column statistics" if diagonal else "covariance",
        fold=partial(accumulate, start, None),
        summary=Scatter,
        summary_bytes=scatter_bytes(width, missing, diagonal),
        work_bytes=working_bytes(wanted, source.rows),
        flops_per_row=row_cost(wanted, kind),
        block_rows=block_rows(wanted, source.dtype),
        streams_parts=dense_products and not source.schema.is_table,
        identity={"pass": "scatter", **vars(wanted), "fast": fast and vars(fast)},
    )


def accumulator_for_tasks(width: int, **settings: Any) -> Callable[[], Accumulator]:
    """Return a picklable maker of accumulators, which takes this process's kernels along."""
    return partial(Accumulator, width, kernels=registered_kernels(), **settings)


def accumulate(
    start: Callable[[], Accumulator], change: Callable[[Any], Array] | None, parts: Sequence[Part]
) -> Scatter:
    """Sum the rows of one task in a new accumulator, after `change` if there is one."""
    accumulator = start()
    may_leave = accumulator.reads_files and change is None
    stream = _blocks_or_unread(parts) if may_leave else blocks(parts)
    for whole in gathering(stream) if len(parts) > 1 else stream:
        if isinstance(whole, UnreadBlocks):
            _add_unread(accumulator, whole)
            continue
        for block in whole.split(_CHANGED_ROWS) if change else [whole]:
            _add(accumulator, block, change)
    return accumulator.result()


def _add(accumulator: Accumulator, block: Block, change: Callable[[Any], Array] | None) -> None:
    try:
        values = change(block.values) if change else block.values
        accumulator.add(values, block.weights, block.place)
    except BadCell:
        with placed(block):
            raise


def _blocks_or_unread(parts: Sequence[Part]) -> Iterator[Block | UnreadBlocks]:
    """Read the parts. Small blocks are not left unread, since they are joined to others."""
    for part in parts:
        if isinstance(part.read, SkippableReader):
            yield from part.read.blocks_or_unread(SMALL_BLOCK_BYTES)
        else:
            yield from part.read()


def _add_unread(accumulator: Accumulator, unread: UnreadBlocks) -> None:
    """Let the kernel read the rows. Where it stops, the rest of that block is read for it."""
    done, block_rows = 0, unread.block_rows
    with unread.opened() as rows:
        at_one_call = block_rows * max(_AT_ONE_CALL_BYTES // (block_rows * rows.row_bytes), 1)
        while done < rows.count:
            some = rows.from_row(done, most=at_one_call)
            with borrowed() as buffer:
                taken = accumulator.add_from_file(some, block_rows, buffer)
            done += taken
            if taken < some.count:
                for block in unread.rest_of_block(done):
                    _add(accumulator, block, None)
                    done += len(block.values)


def slab_statistics(accumulator: Accumulator, slab: Iterable[Block], columns: slice) -> Scatter:
    """Return the diagonal scatter of one slab, from an accumulator that is still empty."""
    for block in slab:
        with placed(block, columns.start):
            accumulator.add(block.values, place=block.place)
    with placed(block, columns.start):
        return accumulator.result()


def blocks(parts: Sequence[Part]) -> Iterator[Block]:
    """Read the parts one after another."""
    return (block for part in parts for block in part.read())
