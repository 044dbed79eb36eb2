"""The accumulating pass, which every job shares."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streampca.core.kernels.accumulator import (
    ENTRY_COST,
    PAIR_COST,
    Accumulator,
    scatter_bytes,
    working_bytes,
)
from streampca.core.kernels.dense import FastProducts
from streampca.core.stats.scatter import Scatter
from streampca.core.tiles import Array, cached_rows, product_rows
from streampca.data.bad_cells import placed
from streampca.data.gathered import gathering
from streampca.data.source import Block, Part, Source
from streampca.engine.plan import Step

_CHANGED_ROWS = 4096


@dataclass(frozen=True)
class Stacked:
    """A summary that keeps every task's rows, in order."""

    rows: Array

    def __add__(self, other: "Stacked") -> "Stacked":
        return Stacked(np.concatenate([self.rows, other.rows]))


def blocks(parts: Sequence[Part]) -> Iterator[Block]:
    return (block for part in parts for block in part.read())


def accumulating(
    source: Source, missing: str, leading: FastProducts | None = None, diagonal: bool = False
) -> Step[Scatter]:
    width = source.schema.width
    flops: float = width * (50 if diagonal else 50 + width)
    if source.density is not None:
        entries = source.density * width
        flops = min(flops, entries * (ENTRY_COST + (0 if diagonal else PAIR_COST * entries / 2)))
    start = partial(Accumulator, width, missing, diagonal, leading, not source.schema.is_table)
    return Step(
        label="column statistics" if diagonal else "covariance",
        fold=partial(accumulate, start, None),
        summary=Scatter,
        summary_bytes=scatter_bytes(width, missing, diagonal),
        work_bytes=working_bytes(width, source.rows, missing, diagonal),
        flops_per_row=flops,
        block_rows=cached_rows(width) if diagonal else product_rows(width),
        identity=repr((missing, leading)),
    )


def accumulate(
    start: Callable[[], Accumulator], change: Callable[[Any], Array] | None, parts: Sequence[Part]
) -> Scatter:
    accumulator = start()
    for whole in gathering(blocks(parts)) if len(parts) > 1 else blocks(parts):
        for block in whole.split(_CHANGED_ROWS) if change else [whole]:
            with placed(block):
                values = change(block.values) if change else block.values
                accumulator.add(values, block.weights, block.place)
    return accumulator.result()
