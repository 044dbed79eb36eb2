"""Files that hold several arrays: Zarr, HDF5 and NetCDF, behind one small interface."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.data.source import (
    Capabilities,
)
from streampca.errors import InputError, listed
from streampca.formats.arrays.stored import Axes, StoredArray

# The attributes by which xarray decodes stored values.
SCALING, MARKERS = ("scale_factor", "add_offset"), ("_FillValue", "missing_value")
BOUNDS = re.compile(r"(^|[/_])(bounds|bnds)($|_)")


class Group(ABC):
    node: Any  # has `attrs`, and is a mapping unless it is a lone array
    name: str

    @abstractmethod
    def arrays(self) -> Mapping[str, Any]:
        """At any depth, by path."""

    @abstractmethod
    def stored(self, array: Any, name: str, axes: Axes) -> StoredArray: ...

    @abstractmethod
    def dimensions(self, array: Any) -> Sequence[str] | None:
        """Their names, if xarray or NetCDF wrote the array."""

    @abstractmethod
    def dataset(self, array: Any, **options: Any) -> AbstractContextManager[Any]:
        """The xarray Dataset that holds the array and its coordinates, or None."""

    def opener(self, node: Any) -> tuple[Callable[[], AbstractContextManager[Any]], Capabilities]:
        """How a task gets at a node."""
        raise InputError(f"{self.name}: this format holds no sparse matrices.")

    def key(self, array: Any) -> str:
        """Its name in that Dataset."""
        return str(array.name).rpartition("/")[2]

    def attributes(self, array: Any) -> Mapping[str, Any]:
        return dict(array.attrs)

    @abstractmethod
    def provenance(self, *arrays: Any) -> Provenance:
        """Return what the values of these arrays depend on."""

    def choose(self, reading: ReadOptions) -> tuple[Any, str]:
        """The array that is meant, and its name for messages."""
        if hasattr(self.node, "shape"):
            reading.refuse(self.name, "a single array", "key")
            return self.node, self.name
        arrays = self.arrays()
        key = (reading.key or "").strip("/")
        if key not in arrays:
            described = self._describing(arrays)
            candidates = [
                path
                for path, array in arrays.items()
                if len(array.shape) >= 2
                and np.dtype(array.dtype).kind in "biuf"
                and path.rpartition("/")[2] not in described
                and not BOUNDS.search(path)
            ]
            key = choose_key(candidates, self.name, reading)
        return arrays[key], f"{self.name}, {key}"

    def _describing(self, arrays: Mapping[str, Any]) -> set[str]:
        """Bounds and coordinates, which describe data and are none."""
        words = (
            self.attributes(array).get(link, "")
            for array in arrays.values()
            for link in ("bounds", "coordinates", "climatology")
        )
        return {name for word in words for name in text_of(word).split()}


def text_of(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def choose_key(candidates: Sequence[str], subject: object, reading: ReadOptions) -> str:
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
