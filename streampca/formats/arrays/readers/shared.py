"""A band of tall chunks that is much of its array, decoded once by all the threads that read it.

Every row of such a band needs every chunk. As one part it would be one core's work, and as several
each would decode it all. So its parts meet here: each decodes the chunks that are left, waits for
the others, and then takes its own rows.
"""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

import numpy as np

from streampca.core.tiles import Array
from streampca.data.buffers import borrowed
from streampca.formats.arrays.boxes import Box, Index, chunks_in, shape_of
from streampca.formats.arrays.readers.chunks import ChunkReader
from streampca.formats.arrays.readers.reader import Reader

# A thread takes chunks in shares: small enough to end together, or to keep a link busy.
_LOCAL_SHARE_BYTES, _REMOTE_SHARE_BYTES = 4 << 20, 32 << 20
# How long a band that nobody reads waits for its other parts. They may have gone to other workers.
# A band that was slow to get waits longer, so that getting it again is a small share of the time.
_IDLE_SECONDS, _IDLE_DECODINGS = 0.5, 4

_lock = threading.Lock()
_bands: dict[str, _Decoded] = {}


@dataclass(frozen=True, kw_only=True)
class SharedBand(Reader):
    """Reads boxes that touch all the chunks of one band. See Reader for its methods.

    It names no bytes ahead, since another part may be the one that fetches them.
    """

    reader: ChunkReader
    band: Box
    key: str  # the same in all the parts of the band, and in no other pass

    @classmethod
    def of(cls, reader: ChunkReader, band: Box) -> SharedBand:
        """Return a reader for all the parts of a band to carry."""
        return cls(reader=reader, band=band, key=uuid.uuid4().hex)

    def memory(self, box: Box) -> int:
        layout = self.reader.layout
        box_bytes = prod(shape_of(box)) * layout.dtype.itemsize
        return layout.stack_bytes(self.band) + layout.chunk_bytes + 2 * box_bytes

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        with self._joined() as decoded, borrowed() as buffer:
            absent = decoded.complete(self.reader)
            for box in boxes:
                yield self.reader.values_of(box, decoded.stack, self.band, absent, buffer)
            with _lock:
                decoded.cells_left -= sum(prod(shape_of(box)) for box in boxes)

    @contextmanager
    def _joined(self) -> Iterator[_Decoded]:
        """Join the other readers of the band in this process. The last to leave frees it."""
        with _lock:
            if self.key not in _bands:
                for key in [key for key, other in _bands.items() if not other.readers]:
                    del _bands[key]
                _bands[self.key] = _Decoded(self.reader, self.band)
            decoded = _bands[self.key]
            decoded.readers += 1
            if decoded.timer:
                decoded.timer.cancel()
        try:
            yield decoded
        finally:
            with _lock:
                decoded.readers -= 1
                if decoded.cells_left <= 0 or decoded.has_failed:
                    _bands.pop(self.key, None)
                elif not decoded.readers:
                    patience = max(_IDLE_SECONDS, _IDLE_DECODINGS * decoded.seconds)
                    decoded.timer = threading.Timer(patience, _drop_if_idle, [self.key])
                    decoded.timer.daemon = True
                    decoded.timer.start()


def _drop_if_idle(key: str) -> None:
    with _lock:
        if key in _bands and not _bands[key].readers:
            del _bands[key]


class _Decoded:
    """The stack of a band's chunks, and who decodes which."""

    def __init__(self, reader: ChunkReader, band: Box) -> None:
        layout = reader.layout
        self._indexes = chunks_in(band, layout.chunks)
        self.stack = np.empty((len(self._indexes), layout.chunk_bytes), np.uint8)
        self.cells_left = prod(shape_of(band))
        self.readers = 0
        self.seconds = 0.0  # that the slowest thread took to decode its shares
        self.timer: threading.Timer | None = None
        self.has_failed = False
        (first,) = reader.places.wanted(self._indexes[:1])
        share_bytes = _LOCAL_SHARE_BYTES if first and first.location.local else _REMOTE_SHARE_BYTES
        step = max(share_bytes // layout.chunk_bytes, 1)
        self._shares: list[tuple[slice, Future[list[Index]]]] = [
            (slice(start, start + step), Future()) for start in range(0, len(self._indexes), step)
        ]
        self._untaken = iter(self._shares)

    def complete(self, reader: ChunkReader) -> list[Index]:
        """Decode the shares that are left, wait for the others, and return the absent chunks."""
        begun = time.monotonic()
        while share := self._take_share():
            rows, outcome = share
            try:
                with reader.filler([self._indexes[rows]]) as fill:
                    outcome.set_result(fill(self.stack[rows], self._indexes[rows]))
            except BaseException as error:
                self.has_failed = True
                outcome.set_exception(error)
                raise
        self.seconds = max(self.seconds, time.monotonic() - begun)
        return [index for _, outcome in self._shares for index in outcome.result()]

    def _take_share(self) -> tuple[slice, Future[list[Index]]] | None:
        with _lock:
            return next(self._untaken, None)
