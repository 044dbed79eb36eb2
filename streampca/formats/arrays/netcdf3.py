"""NetCDF-3, which is not HDF5, through SciPy's memory map."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray

from streampca.core.tiles import Array
from streampca.data.provenance import Provenance
from streampca.errors import InputError
from streampca.formats.arrays.groups import Group
from streampca.formats.arrays.stored import Axes, Box, StoredArray
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency


@contextmanager
def opened(file: Location, **options: Any) -> Iterator[Any]:
    if not file.local:
        raise InputError(f"{file}: NetCDF-3 must be local. Download it, or convert it to NetCDF-4.")
    with (
        explain_read_errors(file),
        xarray.open_dataset(file.path, engine="scipy", cache=False, **options) as found,
    ):
        yield found


@dataclass(frozen=True)
class Netcdf3Group(Group):
    node: Any  # a Dataset with nothing decoded
    name: str
    file: Location

    def arrays(self) -> Mapping[str, Any]:
        return dict(self.node.data_vars)

    def provenance(self, *arrays: Any) -> Provenance:
        return Provenance.of_files([Dependency.on(self.file)])

    def stored(self, array: Any, name: str, axes: Axes) -> StoredArray:
        fetch = partial(_fetch, self.file, array.name)
        return StoredArray(name, array.dtype, axes, fetch, copies=3, least_bytes=8 << 20)

    def dimensions(self, array: Any) -> Sequence[str]:
        return list(array.dims)

    def dataset(self, array: Any, **options: Any) -> Any:
        return opened(self.file, **options)


def _fetch(file: Location, key: str, boxes: Sequence[Box]) -> Iterator[Array]:
    for box in boxes:  # closing the file gives its mapped pages back
        with opened(file, decode_cf=False, create_default_indexes=False) as dataset:
            values = np.array(dataset[key].variable[box])
        yield values
