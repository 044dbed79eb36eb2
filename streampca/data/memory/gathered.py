"""Copies of small blocks, joined so that they are multiplied together."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array, Buffer, is_sparse
from streampca.data.provenance import Provenance
from streampca.data.schema import Schema
from streampca.data.source import IN_MEMORY, WHOLE, Block, Part, PartSizing, Source
from streampca.data.unread_blocks import UnreadBlocks

# A smaller block costs more in calls than in copying. Joined, they make about one tile.
SMALL_BLOCK_BYTES = 1 << 18
_JOINED_BYTES = 6 * SMALL_BLOCK_BYTES
_ALIGNMENT = 16  # enough for any dtype
_BOOKKEEPING_BYTES = 256  # for each block; it outweighs a short row


def gathering(blocks: Iterable[Block | UnreadBlocks]) -> Iterator[Block | UnreadBlocks]:
    """Yield the same rows with small dense blocks joined, and without their kept columns."""
    gathered = Gathered(_JOINED_BYTES + 2 * SMALL_BLOCK_BYTES)
    for block in blocks:
        if isinstance(block, Block) and _is_small(block.values):
            gathered.add(Block(values=block.values, place=block.place, weights=block.weights))
            if gathered.nbytes > _JOINED_BYTES:
                yield from gathered.blocks()
                gathered.clear()
            continue
        if gathered.nbytes:
            yield from gathered.blocks()
            gathered.clear()
        yield block
    yield from gathered.blocks()


class Gathered:
    """Copies of small blocks, side by side in one buffer. Producers may reuse their memory."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._buffer = capacity, Buffer()
        self.clear()

    def clear(self) -> None:
        """Forget the blocks. The buffer is kept, so nothing that was taken may still be in use."""
        self._runs: list[_Run | Block] = []
        self._used = self.nbytes = 0

    def add(self, block: Block) -> None:
        """Copy a block: into the buffer if it is dense and fits, and otherwise on its own."""
        values = block.values
        weights = None if block.weights is None else block.weights.copy()
        size = _size(values)
        self.nbytes += size + _BOOKKEEPING_BYTES
        fits = self._used + size + _ALIGNMENT <= self._capacity
        if is_sparse(values) or block.keep is not None or not fits:
            self._runs.append(
                Block(values=values.copy(), place=block.place, weights=weights, keep=block.keep)
            )
            return
        memory = self._buffer.take((self._capacity,), np.uint8)
        run = self._runs[-1] if self._runs else None
        if not (isinstance(run, _Run) and run.takes(block)):
            self._used += -self._used % _ALIGNMENT
            run = _Run(memory[self._used :], values.dtype, values.shape[1])
            self._runs.append(run)
        run.add(values, block.place, weights)
        self._used += size

    def blocks(self) -> list[Block]:
        """Return the rows in order, in as few blocks as their kinds allow."""
        return [run.block() if isinstance(run, _Run) else run for run in self._runs]

    def parts(self, sizing: PartSizing) -> Iterator[Part]:
        """Cut the rows into parts."""
        for whole in self.blocks():
            rows, size = whole.values.shape[0], max(_size(whole.values), 1)
            step = max(rows * sizing.part_bytes // size, sizing.block_rows)
            for block in whole.split(step):
                nbytes = _size(block.values)
                yield Part(
                    read=partial(iter, [block]),
                    nbytes=nbytes,
                    memory=nbytes,
                    rows=block.values.shape[0],
                )

    def source(self, schema: Schema) -> Source:
        """Return the rows as a source, which is valid until `clear`."""
        parts = list(self.parts(WHOLE))
        rows, nbytes = sum(part.rows or 0 for part in parts), sum(part.nbytes for part in parts)
        dtype = np.dtype(np.float64)
        return Source(
            name="the batches",
            schema=schema,
            dtype=dtype,
            rows=rows,
            nbytes=nbytes,
            capabilities=IN_MEMORY,
            parts=self.parts,
            provenance=Provenance.unknown(),
        )


class _Run:
    """Blocks of one dtype that follow each other in the buffer."""

    def __init__(self, memory: Array, dtype: np.dtype, width: int) -> None:
        rows = len(memory) // (dtype.itemsize * width)
        self._rows: Array = np.ndarray((rows, width), dtype, memory.data)
        self._ends = [0]
        self._places: list[Callable[[int], str]] = []
        self._weights: list[Array] = []

    def takes(self, block: Block) -> bool:
        """Say whether the block is of the same kind as those before it."""
        weighted = block.weights is not None
        return bool(block.values.dtype == self._rows.dtype and weighted == bool(self._weights))

    def add(self, values: Array, place: Callable[[int], str], weights: Array | None) -> None:
        self._ends.append(self._ends[-1] + len(values))
        self._rows[self._ends[-2] : self._ends[-1]] = values
        self._places.append(place)
        if weights is not None:
            self._weights.append(weights)

    def block(self) -> Block:
        weights = np.concatenate(self._weights) if self._weights else None
        return Block(values=self._rows[: self._ends[-1]], place=self._place, weights=weights)

    def _place(self, row: int) -> str:
        index = bisect_right(self._ends, row) - 1
        return self._places[index](row - self._ends[index])


def _is_small(values: Any) -> bool:
    return not is_sparse(values) and values.nbytes < SMALL_BLOCK_BYTES


def _size(values: Any) -> int:
    """Return a block's bytes. Sparse indices take about as many as the values."""
    return int(2 * values.data.nbytes if is_sparse(values) else values.nbytes)
