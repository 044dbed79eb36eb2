"""Stacks: decoded chunks one after another, as rows of bytes, in the order of their indexes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array, Buffer
from streampca.formats.arrays.boxes import Box, Index, grid_of, shape_of
from streampca.formats.arrays.readers.codecs import SLACK_BYTES, Decoder, check_length
from streampca.formats.arrays.readers.places import Places
from streampca.fs.failures import explain_read_errors
from streampca.fs.fetch.ahead import fetch_each
from streampca.fs.fetch.fetched import Fetched
from streampca.fs.fetch.wanted import Wanted


@dataclass(frozen=True, kw_only=True)
class Cover:
    """The chunks that a box touches."""

    grid: Box
    nbytes: int  # of their stack
    is_pile: bool  # whether that stack is itself an array that holds the box, with no copy
    shape: tuple[int, ...] | None  # of the box, if the stack begins with its values in C order


@dataclass(frozen=True, kw_only=True)
class ChunkLayout:
    """How values lie in a decoded chunk."""

    chunks: tuple[int, ...]
    dtype: np.dtype
    stored_axes: tuple[int, ...]  # the order of the axes within a chunk

    @cached_property
    def chunk_bytes(self) -> int:
        """The size of a decoded chunk."""
        return prod(self.chunks) * self.dtype.itemsize

    def cover(self, box: Box) -> Cover:
        """Return the chunks that a box touches."""
        grid = grid_of(box, self.chunks)
        counts = shape_of(grid)
        total = prod(counts)
        is_pile = total <= 1 or (total == counts[0] and self.stored_axes[0] == 0)
        shape = shape_of(box)
        is_in_order = is_pile and self._is_in_c_order and shape[1:] == self.chunks[1:]
        begins_alike = total > 0 and bool(box) and box[0].start % self.chunks[0] == 0
        return Cover(
            grid=grid,
            nbytes=total * self.chunk_bytes,
            is_pile=is_pile,
            shape=shape if is_in_order and begins_alike else None,
        )

    def as_chunk(self, row: Array) -> Array:
        """Return a view of one row of a stack as a chunk."""
        return row.view(self.dtype).reshape(self._stored_shape).transpose(self._positions)

    def arrange(self, stack: Array, cover: Cover, box: Box, buffer: Buffer) -> Array:
        """Return a box's values out of the stack of a cover."""
        if cover.shape:
            return np.ndarray(cover.shape, self.dtype, stack)
        if not len(stack):
            return np.empty(shape_of(box), self.dtype)
        sides = zip(box, cover.grid, self.chunks, strict=True)
        inside = [
            slice(side.start - first.start * size, side.stop - first.start * size)
            for side, first, size in sides
        ]
        if cover.is_pile:
            pile = stack.view(self.dtype).reshape(-1, *self._stored_shape[1:])
            return pile.transpose(self._positions)[tuple(inside)]
        # Each axis becomes two: which chunk, and where in it. An axis of one chunk is cut at once.
        counts = shape_of(cover.grid)
        order, cut, rest = [], [], []
        for axis, (count, side) in enumerate(zip(counts, inside, strict=True)):
            order += [axis, len(counts) + self._positions[axis]]
            cut += [slice(None), side if count == 1 else slice(None)]
            rest.append(slice(None) if count == 1 else side)
        chunks = stack.view(self.dtype).reshape(*counts, *self._stored_shape)
        chunks = chunks.transpose(order)[tuple(cut)]
        values = buffer.take(chunks.shape, self.dtype)
        np.copyto(*_as_runs(values, chunks))
        return values.reshape(np.multiply(counts, values.shape[1::2]))[tuple(rest)]

    @cached_property
    def _is_in_c_order(self) -> bool:
        return self.stored_axes == tuple(range(len(self.chunks)))

    @cached_property
    def _stored_shape(self) -> tuple[int, ...]:
        return tuple(self.chunks[axis] for axis in self.stored_axes)

    @cached_property
    def _positions(self) -> tuple[int, ...]:
        """Where each of the array's axes comes in a chunk."""
        return tuple(map(self.stored_axes.index, range(len(self.chunks))))


def _as_runs(target: Array, source: Array) -> tuple[Array, Array]:
    """Take the last axis for one item, since NumPy is slow to start a loop over a short one."""
    if source.strides[-1] != source.itemsize:
        return target, source
    run = np.dtype((np.void, source.shape[-1] * source.itemsize))
    return target.view(run), source.view(run)


@dataclass(slots=True)
class Read:
    """The bytes of a chunk, or of several uncompressed ones that follow each other in a file."""

    wanted: Wanted | None  # None if it is known to be absent
    count: int = 1


def reads_for(
    steps: Sequence[Sequence[Index]], places: Places, joined_bytes: int | None
) -> list[Read]:
    """Return the reads for the chunks of each step. Neighbours of `joined_bytes` are joined."""
    reads: list[Read] = []
    for indexes in steps:
        last = None
        for wanted in places.wanted(indexes):
            if not (wanted and wanted.ranges and wanted.nbytes == joined_bytes):
                last = None
                reads.append(Read(wanted))
            elif last and (joined := _joined(last.wanted, wanted)):
                last.wanted, last.count = joined, last.count + 1
            else:
                last = Read(wanted)
                reads.append(last)
    return reads


def _joined(first: Any, second: Any) -> Wanted | None:
    """Return two ranges as one, if the second begins where the first ends."""
    ((start, middle),), ((next_start, stop),) = first.ranges, second.ranges
    if middle != next_start or first.location.path != second.location.path:
        return None
    return Wanted(location=first.location, ranges=((start, stop),), nbytes=stop - start)


class StackFiller:
    """Goes through a list of reads, and decodes them into the stacks that it is given."""

    def __init__(
        self,
        reads: Sequence[Read],
        *,
        name: str,
        places: Places,
        codecs: Sequence[Mapping[str, Any]],
        fill: Array,
        buffer: Buffer,
    ) -> None:
        self._reads = iter(reads)
        self._files: Any = fetch_each(
            [read.wanted for read in reads if read.wanted], absent_ok=True
        )
        self._name, self._places, self._fill, self._buffer = name, places, fill, buffer
        with explain_read_errors(name):
            self._decoder = Decoder(codecs) if codecs else None
        self._array_was_seen = False

    def fill(self, stack: Array, indexes: Sequence[Index]) -> list[Index]:
        """Decode the next chunks, one into each row, and return those that are absent."""
        absent: list[Index] = []
        done = 0
        try:
            while done < len(indexes):
                read = next(self._reads)
                rows = stack[done : done + read.count].reshape(-1)
                fetched = next(self._files) if read.wanted else None
                if read.wanted and fetched is not None:
                    self._decode(read.wanted, fetched, rows)
                else:
                    self._fill_absent(rows)
                    absent += indexes[done : done + read.count]
                done += read.count
        except Exception:
            with explain_read_errors(f"{self._name}, {self._places.describe(indexes[done])}"):
                raise
        return absent

    def close(self) -> None:
        """Close the open file, or give up what was fetched ahead."""
        self._files.close()

    def _decode(self, wanted: Wanted, fetched: Fetched, out: Array) -> None:
        start, stop = wanted.ranges[0] if wanted.ranges else (0, fetched.size)
        if self._decoder is None:
            check_length(stop - start, len(out))
            fetched.read_into(start, out)
            return
        raw: Any = fetched.held(start, stop)
        if raw is None:
            # Sizes vary from chunk to chunk; the largest is asked for at once.
            raw = self._buffer.take((max(stop - start, len(out) + SLACK_BYTES),), np.uint8)
            raw = raw[: stop - start]
            fetched.read_into(start, raw)
        self._decoder.decode_into(raw, out)

    def _fill_absent(self, out: Array) -> None:
        if not self._array_was_seen:
            self._places.check_still_there()
            self._array_was_seen = True
        out.view(self._fill.dtype)[:] = self._fill
