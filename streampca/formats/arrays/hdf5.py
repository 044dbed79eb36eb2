"""Arrays in HDF5 files, NetCDF-4 included. Handles do not pickle, so each part opens the file."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import h5py
import numpy as np

from streampca.core.tiles import Array
from streampca.data.buffers import borrowed
from streampca.data.provenance import Provenance
from streampca.data.source import (
    IN_FILES,
    IN_THIS_PROCESS,
    Capabilities,
)
from streampca.formats.arrays.groups import Group
from streampca.formats.arrays.stored import Axes, Box, StoredArray
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency


@contextmanager
def opened(file: Location, inside: str = "/") -> Iterator[Any]:
    with explain_read_errors(file), ExitStack() as stack:
        stream = file.path if file.local else stack.enter_context(file.open())
        yield stack.enter_context(h5py.File(stream, "r"))[inside]


@dataclass(frozen=True)
class Hdf5Group(Group):
    """`file` is None for a handle that only this process can use."""

    node: Any
    name: str
    file: Location | None

    def arrays(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        self.node.visititems(
            lambda key, item: found.update({key: item}) if isinstance(item, h5py.Dataset) else None
        )
        return found

    def opener(self, node: Any) -> tuple[Any, Capabilities]:
        if self.file is None:
            return partial(nullcontext, node), IN_THIS_PROCESS
        return partial(opened, self.file, node.name), IN_FILES

    def provenance(self, *arrays: Any) -> Provenance:
        if self.file:
            return Provenance.of_files([Dependency.on(self.file)])
        handle = self.node.file
        on_disk = handle.driver in ("sec2", "windows")
        return Provenance(complete=False, unwatched=[Location.of(handle.filename)] * on_disk)

    def stored(self, array: Any, name: str, axes: Axes) -> StoredArray:
        opener, capabilities = self.opener(array)
        overhead = 2 * prod(array.chunks or (0,)) * array.dtype.itemsize + (8 << 20)
        return StoredArray(
            name,
            array.dtype,
            axes,
            partial(_fetch, opener),
            capabilities,
            array.chunks,
            overhead=overhead,
            least_bytes=4 << 20,
        )

    def dimensions(self, array: Any) -> Sequence[str] | None:
        if "DIMENSION_LIST" not in array.attrs or not all(len(dim) for dim in array.dims):
            return None
        return [dim[0].name.rpartition("/")[2] for dim in array.dims]

    @contextmanager
    def dataset(self, array: Any, **options: Any) -> Iterator[Any]:
        import xarray

        file = self.file or Location.of(array.file.filename)
        with (
            nullcontext(file.path) if file.local else file.open() as stream,
            xarray.open_dataset(
                stream, engine="h5netcdf", group=array.parent.name, phony_dims="sort", **options
            ) as found,
        ):
            yield found


def _fetch(opener: Any, boxes: Sequence[Box]) -> Iterator[Array]:
    with opener() as array, borrowed() as buffer:
        for box in boxes:
            values = buffer.take(
                tuple(side.stop - side.start for side in box), np.dtype(array.dtype)
            )
            array.read_direct(values, box)
            yield values
