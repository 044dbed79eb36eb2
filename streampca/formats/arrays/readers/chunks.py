"""Chunks of Zarr and HDF5, decoded straight into reused buffers.

zarr's own pipeline allocates and copies each chunk several times, which costs as much as
decompressing it. h5py reads and decompresses under one lock.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array, Buffer
from streampca.data.memory.buffers import borrowed
from streampca.formats.arrays.boxes import (
    Box,
    Index,
    grid_of,
    indexes_in,
    masked_at,
    overlap,
    shape_of,
)
from streampca.formats.arrays.readers.codecs import Decoder
from streampca.formats.arrays.readers.places import Places
from streampca.formats.arrays.readers.reader import Reader
from streampca.formats.arrays.readers.small_files import BATCH_BYTES, SMALL_FILE_BYTES, try_to_fill
from streampca.formats.arrays.readers.stacks import ChunkLayout, Cover, StackFiller, reads_for
from streampca.fs.failures import explain_read_errors
from streampca.fs.fetch.wanted import Wanted

# Decodes some chunks into the rows of a stack, and returns those that are absent.
Fill = Callable[[Array, Sequence[Index]], list[Index]]

# Chunks that lie side by side are decoded as a stack and arranged by one copy, up to this size.
# A larger box is put together chunk by chunk, so that it is not held twice.
_SMALL_STACK_BYTES = 8 << 20
# Chunks narrower than this are copied much faster into columns than into rows.
_NARROW_CHUNK = 8


@dataclass(kw_only=True, slots=True)
class _Step:
    """How one box is read."""

    box: Box
    cover: Cover
    indexes: list[Index]
    is_stacked: bool  # whether all its chunks are decoded before it is taken out of them
    kept: int  # 1 if it begins in the chunk in which the box before it ended, and else 0


@dataclass(frozen=True, kw_only=True)
class ChunkReader(Reader):
    """Reads an array of chunks of one shape. See Reader for its methods."""

    name: str
    layout: ChunkLayout
    places: Places
    fill: Any
    codecs: tuple[Mapping[str, Any], ...]  # numcodecs configurations, in decoding order

    def within(self, box: Box) -> ChunkReader:
        return replace(self, places=self.places.within(grid_of(box, self.layout.chunks)))

    def wanted(self, boxes: Sequence[Box]) -> list[Wanted]:
        reads = reads_for(_calls(self._plan(boxes)), self.places, self._joined_bytes)
        return [read.wanted for read in reads if read.wanted]

    def memory(self, box: Box) -> int:
        chunk_bytes = self.layout.chunk_bytes
        box_bytes = prod(shape_of(box)) * self.layout.dtype.itemsize
        stored_bytes = chunk_bytes if self.codecs else 0
        if chunk_bytes <= SMALL_FILE_BYTES:  # they are read in batches, and joined
            stored_bytes += 2 * min(box_bytes, BATCH_BYTES)
        cover = self.layout.cover(box)
        if not self._is_stacked(box, cover):
            return box_bytes + chunk_bytes + stored_bytes
        return cover.nbytes * (1 if cover.is_pile else 2) + stored_bytes

    def shared(self, band: Box, parts: int) -> Reader:
        from streampca.formats.arrays.readers.shared import SharedBand

        return SharedBand.of(self.within(band), band, parts)

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        steps = self._plan(boxes)
        with self.filler(_calls(steps)) as fill, borrowed() as held, borrowed() as joined:
            stack = np.empty((0, 0), np.uint8)
            absent: list[Index] = []
            for step in steps:
                if not step.is_stacked:
                    yield self._chunk_by_chunk(step, fill, held, joined)
                    continue
                indexes, kept, last_stack = step.indexes, step.kept, stack
                stack = held.take((len(indexes), self.layout.chunk_bytes), np.uint8)
                if kept:
                    stack[0] = last_stack[-1]
                absent = [index for index in absent[-1:] if index in indexes[:kept]]
                absent += fill(stack[kept:], indexes[kept:])
                yield self.values_of(step.box, stack, step.cover, absent, joined)

    def values_of(
        self, box: Box, stack: Array, cover: Cover, absent: Sequence[Index], buffer: Buffer
    ) -> Array:
        """Return a box out of the stack of a cover, masked where chunks are absent."""
        values = self.layout.arrange(stack, cover, box, buffer)
        return masked_at([overlap(box, index, self.layout.chunks)[1] for index in absent], values)

    @contextmanager
    def filler(self, steps: Sequence[Sequence[Index]]) -> Iterator[Fill]:
        """Start fetching, and give what decodes the chunks of these steps, in their order."""
        if self.layout.chunk_bytes <= SMALL_FILE_BYTES and (path_of := self.places.path_on_disk):
            with explain_read_errors(self.name):
                decoder = Decoder(self.codecs)
            yield partial(self._fill_from_small_files, decoder, path_of)
        else:
            with self._fetching(steps) as fill:
                yield fill

    def _fill_from_small_files(
        self,
        decoder: Decoder,
        path_of: Callable[[Index], str],
        stack: Array,
        indexes: Sequence[Index],
    ) -> list[Index]:
        if try_to_fill(stack, list(map(path_of, indexes)), decoder):
            return []
        with self._fetching([indexes]) as fill:
            return fill(stack, indexes)

    @contextmanager
    def _fetching(self, steps: Sequence[Sequence[Index]]) -> Iterator[Fill]:
        with borrowed() as buffer:
            filler = StackFiller(
                reads_for(steps, self.places, self._joined_bytes),
                name=self.name,
                places=self.places,
                codecs=self.codecs,
                fill=np.array(self.fill, self.layout.dtype),
                buffer=buffer,
            )
            with closing(filler):
                yield filler.fill

    @property
    def _joined_bytes(self) -> int | None:
        """The stored size of a chunk, if neighbours in a file can be read by one call."""
        return None if self.codecs else self.layout.chunk_bytes

    def _is_stacked(self, box: Box, cover: Cover) -> bool:
        box_bytes = prod(shape_of(box)) * self.layout.dtype.itemsize
        if cover.is_pile:
            return cover.nbytes <= box_bytes + 2 * self.layout.chunk_bytes
        return cover.nbytes <= min(_SMALL_STACK_BYTES, 2 * box_bytes)

    def _plan(self, boxes: Sequence[Box]) -> list[_Step]:
        steps: list[_Step] = []
        for box in boxes:
            cover = self.layout.cover(box)
            indexes, is_stacked = indexes_in(cover.grid), self._is_stacked(box, cover)
            goes_on = is_stacked and indexes and steps and steps[-1].is_stacked
            kept = 1 if goes_on and steps[-1].indexes[-1:] == indexes[:1] else 0
            steps.append(
                _Step(box=box, cover=cover, indexes=indexes, is_stacked=is_stacked, kept=kept)
            )
        return steps

    def _chunk_by_chunk(self, step: _Step, fill: Fill, held: Buffer, joined: Buffer) -> Array:
        layout, box, shape = self.layout, step.box, shape_of(step.box)
        values = joined.take(shape, layout.dtype, layout.chunks[-1] < min(_NARROW_CHUNK, shape[-1]))
        stack = held.take((1, layout.chunk_bytes), np.uint8)
        chunk, absent = layout.as_chunk(stack[0]), []
        for index in step.indexes:
            in_chunk, in_box = overlap(box, index, layout.chunks)
            if fill(stack, [index]):
                absent.append(in_box)
            values[in_box] = chunk[in_chunk]
        return masked_at(absent, values)


def _calls(steps: Sequence[_Step]) -> list[list[Index]]:
    """Return the chunks that are decoded, in a list for each call of the filler."""
    calls = []
    for step in steps:
        fresh = step.indexes[step.kept :]
        calls += [fresh] if step.is_stacked else [[index] for index in fresh]
    return calls
