"""Iterables of batches, which can be read once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from streampca.core.tiles import is_sparse
from streampca.errors import InputError
from streampca.io.features import Features
from streampca.io.source import Block, Grain, Part, Source, Storage

_JOINED_ROWS = 2048
WHOLE = Grain(1 << 62, 1 << 40, 1 << 62)


def open_batches(batches: Iterable[Any], open_batch: Callable[[Any, str], Source]) -> Source:
    """`open_batch` gives every batch the features of the first."""
    sources = (open_batch(batch, f"batch {number:,}") for number, batch in enumerate(batches))
    first = next(sources, None)
    if first is None:
        raise InputError("The iterable gave no batches. If it is a generator, is it used up?")
    unread = [chain([first], sources)]

    def parts(grain: Grain) -> Iterator[Part]:
        if not unread:
            raise InputError("The iterable of batches has been read already.")
        gathered = Gathered()
        for source in unread.pop():
            if source.storage is Storage.DASK:
                raise InputError(
                    f"{source.name} is a Dask collection. Concatenate the batches with Dask, "
                    "or give them to partial_fit one by one."
                )
            for part in source.parts(grain):
                for block in part.read():
                    gathered.add(block)
                    if gathered.nbytes >= grain.part_bytes:
                        yield gathered.take()
        if gathered.nbytes:
            yield gathered.take()

    return Source(
        "the batches", first.features, first.dtype, None, None, Storage.STREAM, parts,
        density=first.density, notes=first.notes, keep=first.keep,
    )  # fmt: skip


class Gathered:
    """Copies of small blocks, to be handled together. Producers may reuse their memory."""

    def __init__(self) -> None:
        self._blocks: list[Block] = []
        self.nbytes = 0

    def add(self, block: Block) -> None:
        values = block.values.copy()
        weights = None if block.weights is None else block.weights.copy()
        self._blocks.append(Block(values, block.place, weights, block.keep))
        self.nbytes += _size(block)

    def take(self) -> Part:
        part = _part(self._blocks)
        self._blocks, self.nbytes = [], 0
        return part

    def source(self, features: Features) -> Source:
        def parts(grain: Grain) -> Iterator[Part]:
            # Two halves, so that two tasks can share the work and the tiles stay long.
            half = (len(self._blocks) + 1) // 2
            return (_part(run) for run in (self._blocks[:half], self._blocks[half:]) if run)

        rows = sum(block.values.shape[0] for block in self._blocks)
        dtype = self._blocks[0].values.dtype
        return Source("the batches", features, dtype, rows, self.nbytes, Storage.MEMORY, parts)


def _size(block: Block) -> int:
    """A block's own bookkeeping outweighs a short row."""
    values = block.values
    return 512 + int(values.data.nbytes * 2 if is_sparse(values) else values.nbytes)


def _part(blocks: Sequence[Block]) -> Part:
    nbytes, rows = sum(map(_size, blocks)), sum(block.values.shape[0] for block in blocks)
    return Part(partial(_joined, blocks), nbytes, 2 * nbytes, rows)


def _joined(blocks: Sequence[Block]) -> Iterator[Block]:
    run: list[Block] = []
    rows = 0
    for block in blocks:
        if run and (rows >= _JOINED_ROWS or not _joinable(run[0], block)):
            yield _join(run)
            run, rows = [], 0
        run.append(block)
        rows += block.values.shape[0]
    if run:
        yield _join(run)


def _joinable(a: Block, b: Block) -> bool:
    return (
        not (is_sparse(a.values) or is_sparse(b.values))
        and a.values.dtype == b.values.dtype
        and (a.weights is None) == (b.weights is None)
        and a.keep is None
    )


def _join(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    starts = np.cumsum([0] + [len(block.values) for block in blocks])

    def place(row: int) -> str:
        index = int(np.searchsorted(starts, row, side="right")) - 1
        return blocks[index].place(row - int(starts[index]))

    weights = [block.weights for block in blocks if block.weights is not None]
    joined = Block(np.concatenate([block.values for block in blocks]), place)
    return replace(joined, weights=np.concatenate(weights)) if weights else joined
