"""Arrays that lie uncompressed in a file, as in .npy and NetCDF-3.

They are read into a reused buffer, because mapped pages would count against the memory limit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.buffers import borrowed
from streampca.formats.arrays.boxes import Box, shape_of
from streampca.formats.arrays.stored import StoredArray
from streampca.fs.failures import changed, explain_read_errors
from streampca.fs.locations import Location

# Where a box takes many reads or requests, it is at least this large, so that each is worth it.
_SCATTERED_BOX_BYTES = 16 << 20
# A download is held as its pieces, as their join, and in the buffer.
_REMOTE_COPIES = 3
# Records under this size cost less to read whole, many at a time, than to pick our values from.
_SMALL_RECORD_BYTES = 16 << 10
_RECORD_RUN_BYTES = 2 << 20


@dataclass(frozen=True, kw_only=True)
class RawArray:
    """Where the values of an array in C order lie in a file."""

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
        if self.record_bytes is None or not self.shape[0]:
            return self.offset + prod(self.shape) * self.dtype.itemsize
        last_record = self.offset + (self.shape[0] - 1) * self.record_bytes
        return last_record + prod(self.shape[1:]) * self.dtype.itemsize

    def stored(self, name: str) -> StoredArray:
        """Describe the array for reading."""
        return StoredArray(
            name=name,
            shape=self.shape,
            dtype=self.dtype,
            fetch=self.fetch,
            copies=1 if self.file.local else _REMOTE_COPIES,
            overhead=_REMOTE_COPIES * _RECORD_RUN_BYTES if self._has_small_records else 0,
        )

    def least_bytes(self, row_axis: int) -> int:
        """Return how large a box must be, given the stored axis along which boxes are cut."""
        return 0 if row_axis == 0 and self.file.local else _SCATTERED_BOX_BYTES

    def fetch(self, boxes: Sequence[Box]) -> Iterator[Array]:
        """Yield the values of each box."""
        with borrowed() as buffer, explain_read_errors(self.file), self.file.open() as stream:
            if self.file.local and stream.read(len(self.header)) != self.header:
                raise changed(self.file)
            for box in boxes:
                values = buffer.take(shape_of(box), self.dtype)
                if values.size and self._has_small_records:
                    self._read_through_records(stream, box, values)
                elif values.size:
                    starts = self._run_starts(box)
                    self._read_runs(stream, starts, values.reshape(len(starts), -1).view(np.uint8))
                yield values

    @property
    def _has_small_records(self) -> bool:
        return self.record_bytes is not None and self.record_bytes < _SMALL_RECORD_BYTES

    def _read_through_records(self, stream: Any, box: Box, values: Array) -> None:
        """Read runs of whole records, and keep this array's share of each."""
        record_bytes = self.record_bytes or 1
        one_step = np.empty(self.shape[1:], self.dtype)
        run_records = _RECORD_RUN_BYTES // record_bytes
        for done in range(0, len(values), run_records):
            count = min(run_records, len(values) - done)
            run = np.empty((1, (count - 1) * record_bytes + one_step.nbytes), np.uint8)
            self._read_runs(stream, [self.offset + (box[0].start + done) * record_bytes], run)
            shape, strides = (count, *one_step.shape), (record_bytes, *one_step.strides)
            steps = np.ndarray(shape, self.dtype, run.data, strides=strides)
            values[done : done + count] = steps[(slice(None), *box[1:])]

    def _run_starts(self, box: Box) -> list[int]:
        """Return where each contiguous run of the box begins. The runs are of one length."""
        if not box:
            return [self.offset]
        strides = [prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(box))]
        cut = [axis for axis, length in enumerate(shape_of(box)) if length < self.shape[axis]]
        # Runs go along the last axis that is cut, and take in all the axes after it.
        outer_axes = max(cut, default=0)
        if self.record_bytes not in (None, strides[0]):
            strides[0] = self.record_bytes or 0
            outer_axes = max(outer_axes, 1)
        first = self.offset + sum(
            side.start * stride for side, stride in zip(box, strides, strict=True)
        )
        steps = [
            range(0, length * stride, stride)
            for length, stride in zip(shape_of(box)[:outer_axes], strides, strict=False)
        ]
        return [first + sum(offsets) for offsets in product(*steps)]

    def _read_runs(self, stream: Any, starts: list[int], runs: Array) -> None:
        if not self.file.local:
            fetched = self.file.read([(start, start + runs.shape[1]) for start in starts])
            runs[:] = np.frombuffer(fetched, np.uint8).reshape(runs.shape)
            return
        for start, run in zip(starts, runs, strict=True):
            stream.seek(start)
            if stream.readinto(run) != len(run):
                raise EOFError("it was cut short while being read")
