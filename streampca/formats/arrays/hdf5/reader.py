"""Reading boxes of an HDF5 dataset through h5py, with what is absent masked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import h5py
import numpy as np

from streampca.core.tiles import Array, Buffer
from streampca.data.memory.buffers import borrowed
from streampca.formats.arrays.boxes import Box, equals_fill, masked_at, shape_of, whole_box
from streampca.formats.arrays.hdf5.elsewhere import Slab, unprovided
from streampca.formats.arrays.hdf5.handles import NodeOpener, load_filters
from streampca.formats.arrays.hdf5.unwritten import unwritten_places
from streampca.formats.arrays.readers.headers import KEPT_BYTES
from streampca.formats.arrays.readers.reader import SCATTERED_BOX_BYTES, Reader
from streampca.fs.failures import explain_read_errors

# HDF5's caches of chunks and of metadata, for one open file.
_CACHE_BYTES = 8 << 20
# Each read takes h5py's global lock, so a box is at least this large.
_LEAST_BOX_BYTES = 4 << 20


@dataclass(frozen=True, kw_only=True)
class LibraryReader(Reader):
    """Opens a dataset once for each part. See Reader for its methods."""

    name: str
    opener: NodeOpener
    dtype: np.dtype
    chunks: tuple[int, ...] | None
    provided: tuple[Slab, ...] | None  # the cells of a virtual dataset that have a source
    masks_absent: bool = True

    def read(self, boxes: Sequence[Box]) -> Iterator[Array]:
        with explain_read_errors(self.name), self.opener() as dataset, borrowed() as buffer:
            reader = _OpenDataset(dataset, self.provided, masks_absent=self.masks_absent)
            for box in boxes:
                yield reader.read(box, buffer)

    def memory(self, box: Box) -> int:
        cells = prod(shape_of(box)) + 3 * prod(self.chunks or (0,))
        is_remote = self.opener.file and not self.opener.file.local
        return cells * self.dtype.itemsize + _CACHE_BYTES + (2 * KEPT_BYTES if is_remote else 0)

    def least_bytes(self, row_axis: int) -> int:
        return SCATTERED_BOX_BYTES if row_axis and not self.chunks else _LEAST_BOX_BYTES

    def unmasked(self) -> Reader:
        return replace(self, masks_absent=False)


class _OpenDataset:
    """Reads boxes of an open dataset."""

    def __init__(
        self, dataset: Any, provided: tuple[Slab, ...] | None, *, masks_absent: bool
    ) -> None:
        load_filters(dataset)
        self.shape, self.dtype = dataset.shape, np.dtype(dataset.dtype)
        self._dataset, self._provided = dataset, provided
        self._masks_absent = masks_absent
        self._fill = np.array(dataset.fillvalue, self.dtype)
        settings = dataset.id.get_create_plist()
        # HDF5 then leaves the memory as it finds it where nothing was written.
        self._never_fills = (
            settings.get_fill_time() == h5py.h5d.FILL_TIME_NEVER
            or settings.fill_value_defined() == h5py.h5d.FILL_VALUE_UNDEFINED
        )

    def read(self, box: Box, buffer: Buffer) -> Array:
        """Read a box into the buffer. It may reach past a NetCDF variable's last record."""
        values = buffer.take(shape_of(box), self.dtype)
        if not values.size:
            return values
        inside = tuple(
            slice(min(side.start, length), min(side.stop, length))
            for side, length in zip(box, self.shape, strict=True)
        )
        if inside != box:
            return self._padded(inside, values)
        if self._never_fills:
            values[...] = self._fill
        self._dataset.read_direct(values, box)
        if not self._masks_absent:
            return values
        if self._provided is None:
            return masked_at(unwritten_places(self._dataset, box, values, self._fill), values)
        if not equals_fill(values, self._fill).any():
            return values
        mask = unprovided(box, self._provided)
        return np.ma.masked_array(values, mask) if mask.any() else values

    def _padded(self, inside: Box, values: Array) -> Array:
        values[...] = self._fill
        padded = np.ma.masked_array(values, True)
        padded[whole_box(shape_of(inside))] = self.read(inside, Buffer())
        return padded
