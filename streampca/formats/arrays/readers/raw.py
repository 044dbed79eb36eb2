"""Arrays that lie uncompressed in a file: .npy, NetCDF-3, and contiguous HDF5 datasets.

They are read into a reused buffer, because mapped pages would count against the memory limit.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from math import prod

import numpy as np

from streampca.core.tiles import Array, RowsInFile
from streampca.data.memory.buffers import borrowed
from streampca.formats.arrays.boxes import Box, shape_of
from streampca.formats.arrays.readers.reader import SCATTERED_BOX_BYTES, Reader
from streampca.fs.failures import changed, explain_read_errors
from streampca.fs.fetch.ahead import fetch_present
from streampca.fs.fetch.fetched import Fetched, OnDisk
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location

# Runs of values that begin this close together cost less to read through than to pick one by one.
_SHORT_STRIDE_BYTES = 16 << 10
_READ_THROUGH_BYTES = 2 << 20
# Runs this close would be fetched as one anyway, so they are named as one.
_FETCHED_THROUGH_BYTES = 128 << 10


@dataclass(frozen=True, kw_only=True)
class RawArray(Reader):
    """Where the values of an array in C order lie in a file. See Reader for its methods."""

    file: Location
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    # The bytes from one index of the first axis to the next, if something else lies between.
    record_bytes: int | None = None
    header: bytes = b""  # how the file began when it was opened

    @property
    def end(self) -> int:
        """The position after the last value."""
        return self.offset + self._span(self.shape)

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        wanted = self.wanted(boxes)
        with borrowed() as buffer, explain_read_errors(self.file):
            for box, named, fetched in zip(boxes, wanted, fetch_present(wanted), strict=True):
                if box is boxes[0] and self.file.local:
                    self._check_header(fetched)
                values = buffer.take(shape_of(box), self.dtype)
                if named.ranges and len(named.ranges) == 1 and named.nbytes == values.nbytes:
                    fetched.read_into(named.ranges[0][0], values.reshape(-1).view(np.uint8))
                elif values.size:
                    self._read_scattered(values, box, fetched)
                yield values

    def wanted(self, boxes: Sequence[Box]) -> list[Wanted]:
        return [self._wanted(box) for box in boxes]

    def memory(self, box: Box) -> int:
        lengths = shape_of(box)
        nbytes = prod(lengths) * self.dtype.itemsize
        outer = self._outer_axes(lengths)
        if outer and self._strides[outer - 1] < _SHORT_STRIDE_BYTES:
            return nbytes + min(self._span(lengths), _READ_THROUGH_BYTES)
        return nbytes

    def least_bytes(self, row_axis: int) -> int:
        return SCATTERED_BOX_BYTES if row_axis % len(self.shape) else 0

    def in_file(self, box: Box) -> Callable[[], AbstractContextManager[RowsInFile]] | None:
        is_one_piece = self.file.local and not self._outer_axes(shape_of(box))
        return partial(self._opened, box) if is_one_piece else None

    @contextmanager
    def _opened(self, box: Box) -> Iterator[RowsInFile]:
        count, *row_shape = shape_of(box)
        with ExitStack() as stack:
            with explain_read_errors(self.file):
                file = stack.enter_context(io.FileIO(self.file.path))
                self._check_header(OnDisk(file))
            yield RowsInFile(
                descriptor=file.fileno(),
                offset=self._first(box),
                count=count,
                width=prod(row_shape),
                dtype=self.dtype,
            )

    def _check_header(self, fetched: Fetched) -> None:
        if self.header and fetched.read(0, len(self.header)) != self.header:
            raise changed(self.file)

    def _read_scattered(self, values: Array, box: Box, fetched: Fetched) -> None:
        """Fill `values` with a box: run by run, or through what lies between close runs."""
        outer = self._outer_axes(values.shape)
        apart = self._axes_apart(outer, _SHORT_STRIDE_BYTES)
        pieces = values.reshape(-1, *values.shape[apart:] or (1,))
        for start, piece in zip(self._starts(box, apart), pieces, strict=True):
            if apart == outer:
                fetched.read_into(start, piece.reshape(-1).view(np.uint8))
            else:
                self._read_through(piece, start, fetched)

    def _read_through(self, values: Array, start: int, fetched: Fetched) -> None:
        """Fill an array that has the last axes of a box, from long stretches of the file."""
        strides = self._strides[-values.ndim :]
        step = _READ_THROUGH_BYTES // strides[0]
        for done in range(0, len(values), step):
            some, first = values[done : done + step], start + done * strides[0]
            stretch = fetched.read(first, first + self._span(some.shape))
            some[...] = np.ndarray(some.shape, self.dtype, stretch, strides=strides)

    def _wanted(self, box: Box) -> Wanted:
        lengths = shape_of(box)
        if self.file.local:  # nothing is fetched, so where it begins and ends will do
            first = self._first(box)
            return Wanted.of(self.file, (first, first + self._span(lengths)))
        apart = self._axes_apart(self._outer_axes(lengths), _FETCHED_THROUGH_BYTES)
        span = self._span(lengths[apart:])
        return Wanted.of(self.file, *((start, start + span) for start in self._starts(box, apart)))

    @cached_property
    def _strides(self) -> tuple[int, ...]:
        """The bytes from one index of each axis to the next."""
        axes = range(len(self.shape))
        strides = [prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in axes]
        return (self.record_bytes, *strides[1:]) if self.record_bytes else tuple(strides)

    def _span(self, lengths: Sequence[int]) -> int:
        """Return the bytes that a piece reaches over, given its lengths on the last axes."""
        if 0 in lengths:
            return 0
        steps = zip(reversed(lengths), reversed(self._strides), strict=False)
        return sum((length - 1) * stride for length, stride in steps) + self.dtype.itemsize

    def _outer_axes(self, lengths: Sequence[int]) -> int:
        """Return how many axes of a box come before those along which its values are contiguous."""
        outer = 0
        while self._span(lengths[outer:]) > prod(lengths[outer:]) * self.dtype.itemsize:
            outer += 1
        return outer

    def _axes_apart(self, outer: int, least_stride: int) -> int:
        """Return how many of the outer axes have steps of at least so many bytes."""
        return sum(stride >= least_stride for stride in self._strides[:outer])

    def _first(self, box: Box) -> int:
        sides = zip(box, self._strides, strict=True)
        return self.offset + sum([side.start * stride for side, stride in sides])

    def _starts(self, box: Box, axes: int) -> list[int]:
        """Return where the box begins at each index of its first few axes."""
        sides = zip(shape_of(box)[:axes], self._strides, strict=False)
        steps = [range(0, length * stride, stride) for length, stride in sides]
        first = self._first(box)
        return [first + sum(offsets) for offsets in product(*steps)]
