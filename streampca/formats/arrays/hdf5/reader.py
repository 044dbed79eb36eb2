"""Reading boxes of an HDF5 dataset, with what is absent masked."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from streampca.core.tiles import Array, Buffer
from streampca.data.buffers import borrowed
from streampca.formats.arrays.boxes import Box, equals_fill, masked_at, shape_of, whole_box
from streampca.formats.arrays.hdf5.elsewhere import Slab, unprovided
from streampca.formats.arrays.hdf5.handles import NodeOpener, load_filters
from streampca.formats.arrays.hdf5.unwritten import unwritten_places
from streampca.fs.failures import explain_read_errors


class DatasetReader:
    """An open dataset, indexed by boxes."""

    def __init__(
        self, dataset: Any, provided: tuple[Slab, ...] | None, *, masks_absent: bool = True
    ) -> None:
        """Prepare to read. `provided` says which cells of a virtual dataset have a source."""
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

    def __getitem__(self, box: Box) -> Array:
        return self.read(box, Buffer())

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
        padded[whole_box(shape_of(inside))] = self[inside]
        return padded


def fetch_boxes(
    boxes: Sequence[Box],
    *,
    opener: NodeOpener,
    name: str,
    provided: tuple[Slab, ...] | None,
    masks_absent: bool = True,
) -> Iterator[Array]:
    """Open a dataset once, and yield the values of each box."""
    with explain_read_errors(name), opener() as dataset, borrowed() as buffer:
        reader = DatasetReader(dataset, provided, masks_absent=masks_absent)
        for box in boxes:
            yield reader.read(box, buffer)


@contextmanager
def opened_members(
    opener: NodeOpener, provided: Mapping[str, tuple[Slab, ...] | None]
) -> Iterator[dict[str, DatasetReader]]:
    """Open a group once, and give readers of the datasets that `provided` names."""
    with opener() as group:
        yield {name: DatasetReader(group[name], slabs) for name, slabs in provided.items()}
