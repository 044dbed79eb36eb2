"""Files that hold several arrays: Zarr, HDF5 and NetCDF, behind one small interface."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.errors import InputError, listed
from streampca.formats.arrays.groups.cf import Attributes, grid_mappings, text_of
from streampca.formats.arrays.stored import StoredArray
from streampca.fs.outputs import SIGNATURE

# The names of variables that give the edges of cells, and are no data.
BOUNDS = re.compile(r"(^|[/_])(bounds|bnds)($|_)")
# The variable of a dataset that streampca wrote, which is meant where no `key` is given.
SCORES = "scores"


class Group(ABC):
    """An open file or store. Its arrays are the format's own, with `shape`, `dtype` and `attrs`."""

    node: Any  # has `attrs`, and is a mapping unless it is a lone array
    name: str

    @abstractmethod
    def arrays(self) -> Mapping[str, Any]:
        """Return the arrays at any depth, by path."""

    @abstractmethod
    def stored(self, array: Any, name: str) -> StoredArray:
        """Describe how an array's values are read."""

    @abstractmethod
    def coding(self, array: Any, name: str) -> Coding:
        """Return the markers and the packing that an array declares."""

    @abstractmethod
    def dimensions(self, array: Any) -> Sequence[str] | None:
        """Return the names of an array's dimensions, if it has them."""

    @abstractmethod
    def parent(self, array: Any) -> Any:
        """Return the mapping that holds an array and its coordinates, or None."""

    @abstractmethod
    def provenance(self, *arrays: Any) -> Provenance:
        """Return what these arrays depend on. The first holds the values, and the rest labels."""

    def node_opener(self) -> Callable[[], AbstractContextManager[Any]]:
        """Return a way to have the node again, after the source has been opened."""
        return partial(nullcontext, self.node)

    def has_absent(self, array: Any) -> bool:
        """Tell, without reading its values, whether any of an array is unwritten or lost."""
        return False

    def fill(self, array: Any) -> Any:
        """Return what an absent chunk reads as, or None if nothing can be absent."""
        return None

    def variable_name(self, array: Any) -> str:
        """Return an array's name within its parent."""
        return str(array.name).rpartition("/")[2]

    def label_values(self, array: Any) -> Array:
        """Read all of a small array, such as a coordinate."""
        return np.asarray(array[...])

    def label_attributes(self, array: Any) -> Attributes:
        """Return the attributes by which xarray decodes a coordinate."""
        return dict(array.attrs)

    def coordinates(self, array: Any) -> dict[str, Any]:
        """Return the arrays that may label an array, by name. No other sibling is looked at."""
        parent = self.parent(array)
        if parent is None:
            return {}
        names = [*(self.dimensions(array) or ()), "time"]
        for holder in (array, parent):
            names += text_of(holder.attrs.get("coordinates", "")).split()
        names += grid_mappings(array.attrs)
        found = {name: parent.get(name) for name in names if name != self.variable_name(array)}
        return {name: member for name, member in found.items() if is_array(member)}

    def declared_coordinates(self, array: Any) -> dict[str, Any]:
        """Return, as xarray Variables, the coordinates that only metadata gives an array."""
        return {}

    def holds(self, key: str) -> bool:
        """Tell whether there is an array at a path."""
        path = key.strip("/")
        return bool(path) and not is_array(self.node) and is_array(self.node.get(path))

    def default_key(self) -> str:
        """Return the path of the array that is meant if none is named, or "" if none stands out."""
        return SCORES if is_ours(self.node.attrs) and self.holds(SCORES) else ""

    def choose(self, reading: ReadOptions) -> tuple[Any, str]:
        """Return the array that is meant, and its name for messages."""
        if is_array(self.node):
            reading.refuse(self.name, "a single array", "key")
            return self.node, self.name
        key = (reading.key or "").strip("/") or self.default_key()
        array = self.node.get(key) if key else None
        if not is_array(array):
            arrays = self.arrays()
            key = choose_key(_data_arrays(arrays), self.name, reading)
            array = arrays[key]
        return array, f"{self.name}, {key}"


def is_array(node: Any) -> bool:
    """Tell an array from a group, and from None."""
    return hasattr(node, "shape")


def is_ours(attributes: Attributes) -> bool:
    """Tell whether streampca wrote the array or the dataset that has these attributes."""
    return text_of(attributes.get("written_by")) == SIGNATURE["written_by"]


def choose_key(candidates: Sequence[str], subject: object, reading: ReadOptions) -> str:
    """Return the candidate that `key` names, or the only one."""
    if reading.key in candidates:
        return str(reading.key)
    if not candidates:
        raise InputError(f"{subject}: holds no numeric array of two or more dimensions.")
    there = listed(sorted(candidates), 30)
    if reading.key:
        raise InputError(f'{subject}: has no array "{reading.key}" (key, --key). It has: {there}.')
    if len(candidates) > 1:
        raise InputError(f"{subject}: holds several arrays: {there}. Choose one with key (--key).")
    return candidates[0]


def _data_arrays(arrays: Mapping[str, Any]) -> list[str]:
    """Return the paths of numeric matrices and cubes, but for bounds and coordinates."""
    describing = {
        name
        for array in arrays.values()
        for link in ("bounds", "coordinates", "climatology")
        for name in text_of(array.attrs.get(link, "")).split()
    }
    return [
        path
        for path, array in arrays.items()
        if len(array.shape or ()) >= 2
        and np.dtype(array.dtype).kind in "biuf"
        and path.rpartition("/")[2] not in describing
        and not BOUNDS.search(path)
    ]
