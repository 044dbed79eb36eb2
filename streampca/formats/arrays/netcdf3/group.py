"""A NetCDF-3 file as a Group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.provenance import Provenance
from streampca.errors import InputError
from streampca.formats.arrays.boxes import whole_box
from streampca.formats.arrays.groups.cf import coding_of, netcdf_fill
from streampca.formats.arrays.groups.group import Group
from streampca.formats.arrays.netcdf3.header import Variable, Variables
from streampca.formats.arrays.stored import StoredArray
from streampca.fs.stamps import Dependency


@dataclass(frozen=True, kw_only=True)
class Netcdf3Group(Group):
    """The variables of one file. See Group for its methods."""

    node: Variables
    name: str
    file: Dependency
    stream: IO[bytes]  # from which the header was read

    def arrays(self) -> Mapping[str, Variable]:
        return self.node

    def stored(self, array: Variable, name: str) -> StoredArray:
        if array.raw.end > self.node.file_bytes:
            raise InputError(
                f"{name}: is truncated: the file has {self.node.file_bytes:,} bytes and needs "
                f"{array.raw.end:,}. Copy or write it again."
            )
        return StoredArray(name=name, shape=array.shape, dtype=array.dtype, reader=array.raw)

    def coding(self, array: Variable, name: str) -> Coding:
        return coding_of(array.attrs, array.dtype, name, netcdf_fill(array.attrs, array.dtype))

    def dimensions(self, array: Variable) -> Sequence[str]:
        return array.dims

    def parent(self, array: Variable) -> Variables:
        return self.node

    def provenance(self, *arrays: Any) -> Provenance:
        return Provenance.of_files([self.file])

    def label_values(self, array: Variable) -> Array:
        stored, raw = self.stored(array, f"{self.name}, {array.name}"), array.raw
        if raw.record_bytes:
            values = stored.reader.read_one(whole_box(array.shape))
        else:  # such labels mostly follow the header, and have come with it
            self.stream.seek(raw.offset)
            values = np.frombuffer(self.stream.read(raw.end - raw.offset), raw.dtype)
        return values.reshape(array.shape).astype(array.dtype.newbyteorder("="))
