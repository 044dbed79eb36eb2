"""A band of tall chunks that is much of its array, decoded once by all the threads that read it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, prod

import numpy as np

from streampca.core.tiles import Array
from streampca.data.memory.buffers import borrowed
from streampca.data.memory.shared import Shared
from streampca.formats.arrays.boxes import Box, Index, chunks_in, indexes_in, shape_of
from streampca.formats.arrays.readers.chunks import ChunkReader
from streampca.formats.arrays.readers.reader import Reader

# A thread takes chunks in shares: small enough to end together, or to keep a link busy.
_LOCAL_SHARE_BYTES, _REMOTE_SHARE_BYTES = 4 << 20, 32 << 20


@dataclass(frozen=True, kw_only=True)
class SharedBand(Reader):
    """Reads boxes that touch all the chunks of one band. See Reader for its methods.

    It names no bytes ahead, since another part may be the one that fetches them.
    """

    reader: ChunkReader
    band: Box
    share_chunks: int
    stack: Shared

    @classmethod
    def of(cls, reader: ChunkReader, band: Box, parts: int) -> SharedBand:
        """Return a reader for all the parts of a band to carry."""
        indexes, chunk_bytes = chunks_in(band, reader.layout.chunks), reader.layout.chunk_bytes
        (first,) = reader.places.wanted(indexes[:1])
        share_bytes = _LOCAL_SHARE_BYTES if first and first.location.local else _REMOTE_SHARE_BYTES
        share_chunks = max(share_bytes // chunk_bytes, 1)
        stack = Shared(
            shape=(len(indexes), chunk_bytes),
            dtype=np.dtype(np.uint8),
            shares=ceil(len(indexes) / share_chunks),
            parts=parts,
        )
        return cls(reader=reader, band=band, share_chunks=share_chunks, stack=stack)

    def memory(self, box: Box) -> int:
        layout = self.reader.layout
        box_bytes = prod(shape_of(box)) * layout.dtype.itemsize
        return prod(self.stack.shape) + layout.chunk_bytes + 2 * box_bytes

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        cover = self.reader.layout.cover(self.band)
        decode = partial(self._decode_share, indexes_in(cover.grid))
        with self.stack.filled(decode) as (stack, absent_by_share), borrowed() as buffer:
            absent = [index for share in absent_by_share for index in share]
            for box in boxes:
                yield self.reader.values_of(box, stack, cover, absent, buffer)

    def _decode_share(self, indexes: list[Index], stack: Array, number: int) -> list[Index]:
        share = slice(number * self.share_chunks, (number + 1) * self.share_chunks)
        with self.reader.filler([indexes[share]]) as fill:
            return fill(stack[share], indexes[share])
