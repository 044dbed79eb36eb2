"""NumPy's .npy files, read into a reused buffer: mapped pages would count against the limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from streampca.core.tiles import Array
from streampca.data.buffers import borrowed
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.source import Source
from streampca.data.values import check_real
from streampca.errors import InputError
from streampca.formats.arrays.stored import Axes, Box, StoredArray
from streampca.fs.failures import changed, explain_read_errors
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency

_REMOTE_BYTES = 16 << 20


def open_npy(file: Location, reading: ReadOptions) -> Source:
    reading.refuse(file, "a .npy file", "key")
    with explain_read_errors(file), file.open() as stream:
        old = np.lib.format.read_magic(stream) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read(stream)
        offset, size = stream.tell(), stream.seek(0, 2)
        stream.seek(0)
        header = stream.read(offset)
    check_real(dtype, file)
    if size < (needed := offset + prod(shape) * dtype.itemsize):
        raise InputError(
            f"{file}: is truncated: it has {size:,} bytes and its shape {shape} needs {needed:,}. "
            "Copy or write it again."
        )
    axes = Axes.of(shape, reading, file)
    # Rows that are not contiguous cost one read for each column, so take many at a time.
    scattered = axes.row_axes[0] != (len(shape) - 1 if by_column else 0)
    return StoredArray(
        str(file),
        dtype,
        axes,
        _Reader(file, header, shape, dtype, by_column),
        copies=1 if file.local else 3,
        least_bytes=_REMOTE_BYTES if scattered or not file.local else 0,
    ).source(Provenance.of_files([Dependency.on(file)]))


@dataclass(frozen=True)
class _Reader:
    file: Location
    header: bytes
    shape: tuple[int, ...]
    dtype: np.dtype
    by_column: bool

    def __call__(self, boxes: Sequence[Box]) -> Iterator[Array]:
        step = -1 if self.by_column else 1
        with borrowed() as buffer, explain_read_errors(self.file), self.file.open() as stream:
            if self.file.local and stream.read(len(self.header)) != self.header:
                raise changed(self.file)
            for box in boxes:
                sides = box[::step]
                values = buffer.take(tuple(side.stop - side.start for side in sides), self.dtype)
                starts = self._run_starts(sides, self.shape[::step])
                runs = values.reshape(len(starts), -1).view(np.uint8)
                if self.file.local:
                    for start, run in zip(starts, runs, strict=True):
                        stream.seek(start)
                        if stream.readinto(run) != len(run):  # type: ignore[attr-defined]
                            raise EOFError("it was cut short while being read")
                else:
                    fetched = self.file.read([(start, start + runs.shape[1]) for start in starts])
                    runs[:] = np.frombuffer(fetched, np.uint8).reshape(runs.shape)
                yield values.T if self.by_column else values

    def _run_starts(self, box: Box, shape: tuple[int, ...]) -> list[int]:
        """Where each contiguous stretch of the box begins in the file."""
        cut = [axis for axis, side in enumerate(box) if side.stop - side.start < shape[axis]]
        last = max(cut, default=0)
        steps = [prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(last + 1)]
        outer = [
            range(side.start * step, side.stop * step, step)
            for side, step in zip(box[:last], steps, strict=False)
        ]
        first = len(self.header) + box[last].start * steps[last]
        return [first + sum(offsets) for offsets in product(*outer)]
