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
from streampca.data.buffers import borrowed
from streampca.formats.arrays.boxes import (
    Box,
    Index,
    chunks_in,
    grid_of,
    masked_at,
    overlap,
    shape_of,
)
from streampca.formats.arrays.readers.codecs import Decoder
from streampca.formats.arrays.readers.places import Places
from streampca.formats.arrays.readers.reader import Reader
from streampca.formats.arrays.readers.small_files import BATCH_BYTES, SMALL_FILE_BYTES, try_to_fill
from streampca.formats.arrays.readers.stacks import ChunkLayout, StackFiller, reads_for
from streampca.fs.failures import explain_read_errors
from streampca.fs.fetch.wanted import Wanted

# Decodes some chunks into the rows of a stack, and returns those that are absent.
Fill = Callable[[Array, Sequence[Index]], list[Index]]

# Chunks that lie side by side are decoded as a stack and arranged by one copy, up to this size.
# A larger box is put together chunk by chunk, so that it is not held twice.
_SMALL_STACK_BYTES = 8 << 20
# Chunks narrower than this are copied much faster into columns than into rows.
_NARROW_CHUNK = 8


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
        reads = reads_for(self._steps(boxes), self.places, self._joined_bytes)
        return [read.wanted for read in reads if read.wanted]

    def memory(self, box: Box) -> int:
        chunk_bytes = self.layout.chunk_bytes
        box_bytes = prod(shape_of(box)) * self.layout.dtype.itemsize
        stored_bytes = chunk_bytes if self.codecs else 0
        if chunk_bytes <= SMALL_FILE_BYTES:  # they are read in batches, and joined
            stored_bytes += 2 * min(box_bytes, BATCH_BYTES)
        if not self._is_stacked(box):
            return box_bytes + chunk_bytes + stored_bytes
        stack_bytes = self.layout.stack_bytes(box)
        return stack_bytes * (1 if self.layout.is_pile(box) else 2) + stored_bytes

    def shared(self, band: Box, parts: int) -> Reader:
        from streampca.formats.arrays.readers.shared import SharedBand

        return SharedBand.of(self.within(band), band, parts)

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        with self.filler(self._steps(boxes)) as fill, borrowed() as held, borrowed() as joined:
            stack = np.empty((0, 0), np.uint8)
            cover: list[Index] = []
            absent: list[Index] = []
            for box in boxes:
                if not self._is_stacked(box):
                    cover = []
                    yield self._chunk_by_chunk(box, fill, held, joined)
                    continue
                last_stack, last_cover, cover = stack, cover, chunks_in(box, self.layout.chunks)
                stack = held.take((len(cover), self.layout.chunk_bytes), np.uint8)
                kept = _kept(last_cover, cover)
                if kept:
                    stack[0] = last_stack[-1]
                absent = [index for index in absent[-1:] if index in cover[:kept]]
                absent += fill(stack[kept:], cover[kept:])
                yield self.values_of(box, stack, box, absent, joined)

    def values_of(
        self, box: Box, stack: Array, covered: Box, absent: Sequence[Index], buffer: Buffer
    ) -> Array:
        """Return a box out of the stack of chunks that `covered` touches, masked where absent."""
        values = self.layout.arrange(stack, covered, box, buffer)
        return masked_at([overlap(box, index, self.layout.chunks)[1] for index in absent], values)

    @contextmanager
    def filler(self, steps: Sequence[Sequence[Index]]) -> Iterator[Fill]:
        """Start fetching, and give what decodes the chunks of these steps, in their order."""
        if self.layout.chunk_bytes <= SMALL_FILE_BYTES and self.places.are_files_on_disk:
            with explain_read_errors(self.name):
                decoder = Decoder(self.codecs)
            yield partial(self._fill_from_small_files, decoder)
        else:
            with self._fetching(steps) as fill:
                yield fill

    def _fill_from_small_files(
        self, decoder: Decoder, stack: Array, indexes: Sequence[Index]
    ) -> list[Index]:
        if try_to_fill(stack, self.places.paths(indexes), decoder):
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

    def _is_stacked(self, box: Box) -> bool:
        """Tell whether all the chunks of a box are decoded before it is taken out of them."""
        stack_bytes = self.layout.stack_bytes(box)
        box_bytes = prod(shape_of(box)) * self.layout.dtype.itemsize
        if self.layout.is_pile(box):
            return stack_bytes <= box_bytes + 2 * self.layout.chunk_bytes
        return stack_bytes <= min(_SMALL_STACK_BYTES, 2 * box_bytes)

    def _steps(self, boxes: Sequence[Box]) -> list[list[Index]]:
        """Return the chunks that `read` decodes, in a list for each call of the filler."""
        steps: list[list[Index]] = []
        last_cover: list[Index] = []
        for box in boxes:
            cover = chunks_in(box, self.layout.chunks)
            if self._is_stacked(box):
                steps.append(cover[_kept(last_cover, cover) :])
                last_cover = cover
            else:
                steps += [[index] for index in cover]
                last_cover = []
        return steps

    def _chunk_by_chunk(self, box: Box, fill: Fill, held: Buffer, joined: Buffer) -> Array:
        layout, shape = self.layout, shape_of(box)
        values = joined.take(shape, layout.dtype, layout.chunks[-1] < min(_NARROW_CHUNK, shape[-1]))
        stack = held.take((1, layout.chunk_bytes), np.uint8)
        chunk, absent = layout.as_chunk(stack[0]), []
        for index in chunks_in(box, layout.chunks):
            in_chunk, in_box = overlap(box, index, layout.chunks)
            if fill(stack, [index]):
                absent.append(in_box)
            values[in_box] = chunk[in_chunk]
        return masked_at(absent, values)


def _kept(last_cover: Sequence[Index], cover: Sequence[Index]) -> int:
    """Return 1 if a box begins in the chunk in which the one before it ended, and else 0."""
    return int(bool(cover) and last_cover[-1:] == cover[:1])
