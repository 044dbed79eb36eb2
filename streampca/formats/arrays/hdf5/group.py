"""An HDF5 file, or a node of one, as a Group."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import h5py
import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.source import IN_FILES, IN_THIS_PROCESS, Capabilities
from streampca.errors import InputError
from streampca.formats.arrays.absent import AbsentChunks
from streampca.formats.arrays.groups.cf import (
    Attributes,
    coding_of,
    netcdf_fill,
    text_of,
)
from streampca.formats.arrays.groups.group import Group, is_array
from streampca.formats.arrays.hdf5.direct import direct_reader
from streampca.formats.arrays.hdf5.elsewhere import OtherFiles, is_provided, other_files
from streampca.formats.arrays.hdf5.handles import NodeOpener, file_of, load_filters, path_of
from streampca.formats.arrays.hdf5.reader import LibraryReader
from streampca.formats.arrays.hdf5.unwritten import has_unwritten
from streampca.formats.arrays.stored import StoredArray
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_BOOKKEEPING = ("CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS")


@dataclass(frozen=True, kw_only=True)
class Hdf5Group(Group):
    """A node of an open HDF5 file. See Group for its methods."""

    node: Any
    name: str
    reading: ReadOptions
    file: Location | None  # None if no path leads to it
    # The file's stamp. None if this process is writing to it, or `file` is None.
    dependency: Dependency | None
    _others: dict[Any, OtherFiles] = field(default_factory=dict)

    @classmethod
    def of_handle(cls, node: Any, reading: ReadOptions) -> "Hdf5Group":
        """Wrap a dataset or group that the user opened."""
        if not node:
            raise InputError("The HDF5 file of this array is closed. Open it, or pass its path.")
        file = file_of(node)
        dependency = Dependency.on(file) if file and node.file.mode == "r" else None
        name = str(file or "the HDF5 array")
        return cls(node=node, name=name, reading=reading, file=file, dependency=dependency)

    def arrays(self) -> dict[str, Any]:
        found: dict[Any, tuple[str, Any]] = {}
        for path, dataset in self._walk(self.node, "", visited={self.node.id}):
            is_text = text_of(dataset.attrs.get("MATLAB_class")) == "char"
            if not is_text:
                found.setdefault(dataset.id, (path, dataset))  # links may give it several names
        return dict(found.values())

    def stored(self, array: Any, name: str) -> StoredArray:
        load_filters(array)
        opener, capabilities = self._opener(array)
        others, dtype = self._other_files(array), np.dtype(array.dtype)
        if others.incomplete:
            self._check_incomplete_source(array, name, others)
        shape, reader = _shape(array), None
        if capabilities.travels and opener.file and shape == array.shape:
            reader = direct_reader(array, name, opener.file)
        through_h5py = LibraryReader(
            name=name, opener=opener, dtype=dtype, chunks=array.chunks, provided=others.provided
        )
        stored = StoredArray(
            name=name,
            shape=shape,
            dtype=dtype,
            reader=reader or through_h5py,
            capabilities=capabilities,
            chunks=array.chunks,
            fill=self.fill(array),
        )
        # MATLAB writes its arrays column by column, and HDF5 takes that for the transpose.
        return stored.transposed() if "MATLAB_class" in array.attrs else stored

    def coding(self, array: Any, name: str) -> Coding:
        attributes, dtype = array.attrs, np.dtype(array.dtype)
        fills: tuple[Any, ...] = ()
        if "_NCProperties" in array.file.attrs or "_Netcdf4Coordinates" in attributes:
            fills = netcdf_fill(attributes, dtype)
        elif dtype.kind in "iuf":  # zero is every dataset's default, so it marks nothing
            fills = tuple(filter(None, (array.fillvalue, *self._other_files(array).fills)))
        return coding_of(attributes, dtype, name, fills)

    def dimensions(self, array: Any) -> Sequence[str] | None:
        if array.is_scale:  # a coordinate; a second dimension holds the letters of its labels
            name = self.variable_name(array)
            return [name, *(f"{name}_{axis}" for axis in range(1, array.ndim))]
        return [self.variable_name(scale) for scale in _scales(array)] or None

    def parent(self, array: Any) -> Any:
        path = path_of(array)
        return array.file[posixpath.dirname(path)] if path else None

    def coordinates(self, array: Any) -> dict[str, Any]:
        # A dimension may belong to a group further up.
        scales = {self.variable_name(scale): scale for scale in _scales(array)}
        return {
            name: coordinate
            for name, coordinate in (super().coordinates(array) | scales).items()
            if not text_of(coordinate.attrs.get("NAME")).startswith(_BARE_DIMENSION)
        }

    def label_values(self, array: Any) -> Array:
        load_filters(array)
        text = h5py.check_string_dtype(array.dtype)
        if text and text.length is None:
            return np.asarray(array.asstr("utf-8", "replace")[...], object)
        return np.asarray(array[...])

    def label_attributes(self, array: Any) -> Attributes:
        keys = [key for key in array.attrs if key not in _BOOKKEEPING and "Netcdf4" not in key]
        attributes = {}
        for key in keys:
            with suppress(OSError, TypeError):  # HDF5 has types that NumPy lacks
                attributes[key] = _plain_attribute(array.attrs[key])
        return attributes

    def provenance(self, *arrays: Any) -> Provenance:
        datasets = [
            each for node in arrays for each in ([node] if is_array(node) else node.values())
        ]
        files = [self._file_of(dataset) for dataset in datasets]
        for dataset in filter(is_array, datasets):
            files += self._other_files(dataset).files
        others = {file.path: file for file in files if file and file != self.file}
        watched = [Dependency.on(file) for file in others.values()]
        if self.dependency:
            return Provenance.of_files([self.dependency, *watched])
        return replace(Provenance.unknown(watched), unwatched=[self.file] if self.file else [])

    def node_opener(self) -> NodeOpener:
        return self._opener(self.node)[0]

    def has_absent(self, array: Any) -> bool:
        return has_unwritten(array) or not is_provided(array, self._other_files(array))

    def fill(self, array: Any) -> Any:
        return array.fillvalue

    def choose(self, reading: ReadOptions) -> tuple[Any, str]:
        if reading.key and not is_array(self.node):
            self._member(self.node, reading.key.strip("/") or ".")
        return super().choose(reading)

    def _opener(self, node: Any) -> tuple[NodeOpener, Capabilities]:
        path = path_of(node)
        file = self._file_of(node) if path else None
        if self.dependency is None or file is None:
            return NodeOpener(file=file, path=path, handle=node), IN_THIS_PROCESS
        size = self.dependency.size if file == self.file else None
        return NodeOpener(file=file, path=path, size=size), IN_FILES

    def _file_of(self, node: Any) -> Location | None:
        """Return the file that holds a node, which is another behind an external link."""
        return self.file if node.id.fileno == self.node.id.fileno else file_of(node)

    def _other_files(self, dataset: Any) -> OtherFiles:
        if dataset.id not in self._others:
            self._others[dataset.id] = other_files(dataset, self._file_of(dataset))
        return self._others[dataset.id]

    def _check_incomplete_source(self, array: Any, name: str, others: OtherFiles) -> None:
        """Refuse a virtual dataset over unwritten chunks, unless their fill values will do."""
        for fill in others.fills:
            absent = AbsentChunks.of(name, fill, self.coding(array, name), self.reading)
            if absent.rule != "fill":
                raise absent.error_in_unknown_place(f"its source {others.incomplete}")

    def _walk(self, group: Any, prefix: str, visited: set[Any]) -> Iterator[tuple[str, Any]]:
        """Yield the datasets below a group, through soft and external links too."""
        for key in group:
            member = None if key.startswith("#") else self._member(group, key)  # MATLAB's own
            if isinstance(member, h5py.Dataset):
                yield prefix + key, member
            elif isinstance(member, h5py.Group) and member.id not in visited:
                visited.add(member.id)
                yield from self._walk(member, f"{prefix}{key}/", visited)

    def _member(self, group: Any, key: str) -> Any:
        """Return a member. One that cannot be read is refused, since it may be the data."""
        link = group.get(key, getlink=True) if key in group else None
        if not isinstance(link, h5py.ExternalLink):
            member = group.get(key)
            if isinstance(member, h5py.Group) and "MATLAB_sparse" in member.attrs:
                raise InputError(
                    f'{self.name}: "{key}" is a sparse MATLAB matrix, which cannot be read. Save '
                    "it with full(), load it as a SciPy matrix, or choose another with key (--key)."
                )
            return member
        member = group.get(key) if self.file is None or self.file.local else None
        if member is None:
            raise InputError(
                f'{self.name}: "{key}" is a link to {link.filename}, which is absent or not on a '
                "local disk. Pass that file itself, or choose another array with key (--key)."
            )
        return member


def _scales(array: Any) -> list[Any]:
    """Return the dataset that names each dimension, or none unless all have one."""
    if "DIMENSION_LIST" not in array.attrs or not all(len(dim) for dim in array.dims):
        return []
    return [dim[0] for dim in array.dims]


def _shape(array: Any) -> tuple[int, ...]:
    """Return the shape as NetCDF sees it: a variable is as long as a dimension that grows."""
    shape = list(array.shape or ())
    for axis, scale in enumerate(_scales(array)):
        if array.maxshape[axis] is None:
            shape[axis] = max(shape[axis], scale.shape[0])
    return tuple(shape)


def _plain_attribute(value: Any) -> Any:
    """Return text as str, and one number as a scalar. NetCDF stores them as bytes and arrays."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    return text_of(value) if isinstance(value, bytes | h5py.Empty) else value
