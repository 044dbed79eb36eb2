"""A NetCDF-3 file as a Group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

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

    def arrays(self) -> Mapping[str, Variable]:
        return self.node

    def stored(self, array: Variable, name: str) -> StoredArray:
        if array.raw.end > self.node.file_bytes:
            raise InputError(
                f"{name}: is truncated: the file has {self.node.file_bytes:,} bytes and needs "
                f"{array.raw.end:,}. Copy or write it again."
            )
        return replace(array.raw.stored(name), least_bytes=array.raw.least_bytes(row_axis=0))

    def coding(self, array: Variable, name: str) -> Coding:
        return coding_of(array.attrs, array.dtype, name, netcdf_fill(array.attrs, array.dtype))

    def dimensions(self, array: Variable) -> Sequence[str]:
        return array.dims

    def parent(self, array: Variable) -> Variables:
        return self.node

    def provenance(self, *arrays: Any) -> Provenance:
        return Provenance.of_files([self.file])

    def label_values(self, array: Variable) -> Array:
        fetch = self.stored(array, f"{self.name}, {array.name}").fetch
        native = array.dtype.newbyteorder("=")
        (values,) = (each.astype(native) for each in fetch([whole_box(array.shape)]))
        return values
