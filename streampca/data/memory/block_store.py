"""Blocks that were read once and are needed again: in memory while there is room, then on disk."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.core.tiles import Buffer
from streampca.data.memory.downloads import Downloads
from streampca.data.memory.scratch import Scratch
from streampca.data.source import Block

_ALIGNMENT = 64  # of each array that is read back, as BLAS likes it


class BlockStore:
    """Keeps the blocks of parts, each part whole or not at all. Threads can share it."""

    def __init__(self, memory_bytes: int, use_scratch: bool) -> None:
        self._memory_bytes, self._use_scratch = memory_bytes, use_scratch
        self._parts: dict[Hashable, list[Block | _OnScratch]] = {}
        self._scratch = Scratch()
        # Not a method: in a cycle, a worker's store would outlive its job until a full collection.
        self._reserve = _Room(memory_bytes).reserve
        self.downloads = Downloads(self._reserve, self._scratch)  # they share the room

    @property
    def scratch_error(self) -> OSError | None:
        """Why the disk took no more."""
        return self._scratch.error

    def __reduce__(self) -> tuple[Any, ...]:
        """Send an empty store. Reading a part again costs less than moving all of them."""
        return BlockStore, (self._memory_bytes, self._use_scratch)

    def __sizeof__(self) -> int:
        """Claim enough that Dask brings tasks to the store, but too little for it to be spilled."""
        return min(max(self._memory_bytes, 32 << 20), 256 << 20)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._parts

    def replay(self, key: Hashable) -> Iterator[Block]:
        """Yield the blocks of a part that is kept. They must not be written to."""
        buffer = Buffer()
        for kept in self._parts[key]:
            yield kept if isinstance(kept, Block) else self._read_back(kept, buffer)

    def record(self, key: Hashable, blocks: Iterable[Block], *, copy: bool) -> Iterator[Block]:
        """Yield the blocks of a part, and keep them if all of them find room.

        Without `copy`, the blocks own their memory.
        """
        kept: list[Block | _OnScratch] = []
        complete = True
        for block in blocks:
            stored = self._store(block, copy) if complete else None
            if stored is None:
                complete = False
                self._reserve(-sum(_nbytes(each) for each in kept if isinstance(each, Block)))
                kept.clear()
            else:
                kept.append(stored)
            yield stored if isinstance(stored, Block) else block
        if complete:
            self._parts[key] = kept

    def close(self) -> None:
        """Give back the memory and the disk. A task that is still running finds no more room."""
        self._reserve = _Room(0).reserve
        self._parts.clear()
        self.downloads.stop()
        self._scratch.close()

    def _store(self, block: Block, copy: bool) -> Block | _OnScratch | None:
        if self._reserve(_nbytes(block)):
            return _copied(block) if copy else block
        return self._write(block) if self._use_scratch else None

    def _write(self, block: Block) -> _OnScratch | None:
        # Only the arrays' bare bytes go to the file. What they mean stays in memory.
        arrays: list[pickle.PickleBuffer] = []
        values = _contiguous(block.values)
        outline = pickle.dumps((values, block.weights), 5, buffer_callback=arrays.append)
        start = self._scratch.append([array.raw() for array in arrays])
        if start is None:
            return None
        return _OnScratch(
            block=replace(block, values=None, weights=None),
            outline=outline,
            start=start,
            lengths=[array.raw().nbytes for array in arrays],
        )

    def _read_back(self, kept: _OnScratch, buffer: Buffer) -> Block:
        starts = np.cumsum([0, *(length + -length % _ALIGNMENT for length in kept.lengths)])
        memory = buffer.take((starts[-1],), np.uint8)
        arrays = [memory[start:][:size] for start, size in zip(starts, kept.lengths, strict=False)]
        self._scratch.read_into(kept.start, arrays)
        values, weights = pickle.loads(kept.outline, buffers=arrays)
        return replace(kept.block, values=values, weights=weights)


class _Room:
    """Counts the bytes that are left of some memory."""

    def __init__(self, nbytes: int) -> None:
        self._left = nbytes
        self._lock = threading.Lock()

    def reserve(self, nbytes: int) -> bool:
        """Take so many bytes, if they are left. A negative number gives some back."""
        with self._lock:
            fits = nbytes <= self._left
            if fits:
                self._left -= nbytes
            return fits


@dataclass(frozen=True, kw_only=True)
class _OnScratch:
    block: Block  # without its values and weights
    outline: bytes  # their types and shapes
    start: int
    lengths: list[int]


def _nbytes(block: Block) -> int:
    values = block.values
    arrays = [values.data, values.indices, values.indptr] if hasattr(values, "tocsr") else [values]
    if block.weights is not None:
        arrays.append(block.weights)
    return sum(array.nbytes for array in arrays)


def _copied(block: Block) -> Block:
    values = block.values
    return replace(
        block,
        values=values.copy(order="K") if isinstance(values, np.ndarray) else values.copy(),
        weights=None if block.weights is None else block.weights.copy(),
    )


def _contiguous(values: Any) -> Any:
    if isinstance(values, np.ndarray) and not values.flags.forc:
        return values.copy(order="K")
    return values
