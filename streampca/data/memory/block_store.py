"""Blocks that were read once and are needed again: in memory while there is room, then on disk."""

from __future__ import annotations

import errno
import pickle
import shutil
import tempfile
import threading
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from streampca.core.tiles import Buffer
from streampca.data.source import Block

# Other programs need the disk too, so it counts as full when no more than this is free.
_LEFT_FREE_BYTES = 256 << 20
_ALIGNMENT = 64  # of each array that is read back, as BLAS likes it


class BlockStore:
    """Keeps the blocks of parts, each part whole or not at all. Threads can share it.

    The scratch file has no name, so only this process can read it, and no exit leaves it behind.
    """

    def __init__(self, memory_bytes: int, use_scratch: bool) -> None:
        self._memory_bytes, self._use_scratch = memory_bytes, use_scratch
        self._parts: dict[Hashable, list[Block | _OnScratch]] = {}
        self._used_bytes = 0
        self._scratch: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.scratch_error: OSError | None = None  # why the disk took no more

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
        """Give back the memory and the disk."""
        self._parts.clear()
        if self._scratch:
            self._scratch.close()

    def _store(self, block: Block, copy: bool) -> Block | _OnScratch | None:
        if self._reserve(_nbytes(block)):
            return _copied(block) if copy else block
        if not self._use_scratch or self.scratch_error:
            return None
        try:
            return self._write(block)
        except OSError as error:
            self.scratch_error = error
            return None

    def _reserve(self, nbytes: int) -> bool:
        with self._lock:
            fits = self._used_bytes + nbytes <= self._memory_bytes
            if fits:
                self._used_bytes += nbytes
            return fits

    def _write(self, block: Block) -> _OnScratch:
        if shutil.disk_usage(tempfile.gettempdir()).free < _LEFT_FREE_BYTES + _nbytes(block):
            raise OSError(errno.ENOSPC, "The disk is nearly full")
        # Only the arrays' bare bytes go to the file. What they mean stays in memory.
        arrays: list[pickle.PickleBuffer] = []
        values = _contiguous(block.values)
        outline = pickle.dumps((values, block.weights), 5, buffer_callback=arrays.append)
        with self._lock:
            if self._scratch is None:
                # With a buffer, bytes that a full disk refused would fail every later read too.
                self._scratch = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            start = self._scratch.seek(0, 2)
            for array in arrays:
                left = array.raw()
                while left:
                    left = left[self._scratch.write(left) :]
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
        scratch: Any = self._scratch
        with self._lock:
            scratch.seek(kept.start)
            for array in arrays:
                left = array
                while len(left):
                    if not (length := scratch.readinto(left)):
                        raise EOFError("the scratch file was cut short")
                    left = left[length:]
        values, weights = pickle.loads(kept.outline, buffers=arrays)
        return replace(kept.block, values=values, weights=weights)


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
