"""A Zarr array or group as a Group."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.data.derived.gaps import Coding
from streampca.data.provenance import Provenance
from streampca.data.source import IN_FILES, IN_THIS_PROCESS
from streampca.data.values import check_real
from streampca.errors import InputError
from streampca.formats.arrays.groups import ome
from streampca.formats.arrays.groups.cf import Attributes, coding_of
from streampca.formats.arrays.groups.group import Group
from streampca.formats.arrays.stored import StoredArray
from streampca.formats.arrays.zarr import layout, stores
from streampca.formats.arrays.zarr.chunks import chunk_reader
from streampca.formats.arrays.zarr.files import Members, members_below
from streampca.formats.arrays.zarr.pipeline import PipelineReader
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency


@dataclass(frozen=True, kw_only=True)
class ZarrGroup(Group):
    """An open Zarr array or group. See Group for its methods."""

    node: Any
    name: str
    listed: Dependency | None = None  # the stamp of all of it, if a listing has taken that
    _stamped: dict[str, Dependency] = field(default_factory=dict)
    _parents: dict[int, Any] = field(default_factory=dict)

    def arrays(self) -> dict[str, Any]:
        arrays = stores.member_arrays(self.node)
        if not arrays and self.listed and not self.listed.is_verifiable:
            raise InputError(
                f"{self.name}: its server lists no files, and it has no consolidated metadata. "
                "Name the array with key (--key)."
            )
        return arrays

    def stored(self, array: Any, name: str) -> StoredArray:
        layout.check_no_pickle(array, name)
        check_real(np.dtype(array.dtype), name)
        array = stores.with_absolute_path(array)
        folder, reader, bands = stores.folder_of(array), None, None
        if folder:
            members = self._members(folder)
            reader = chunk_reader(array, name, folder, members)
            if layout.is_regular(array) and (self.listed is None or self.listed.is_verifiable):
                bands = partial(layout.bands_of, array, folder, members)
        return StoredArray(
            name=name,
            shape=array.shape,
            dtype=np.dtype(array.dtype),
            reader=reader or PipelineReader(array, name),
            capabilities=IN_FILES if stores.location_of(array) else IN_THIS_PROCESS,
            chunks=layout.chunk_shape(array),
            fill=self.fill(array),
            bands=bands,
        )

    def fill(self, array: Any) -> Any:
        return layout.fill_of(array)

    def coding(self, array: Any, name: str) -> Coding:
        dtype, fill = np.dtype(array.dtype), array.fill_value
        # Zero is every array's default, so it marks nothing unless xarray declares it below.
        fills = (fill,) if fill and dtype.kind != "b" else ()
        return coding_of(self.label_attributes(array), dtype, name, fills)

    def dimensions(self, array: Any) -> Sequence[str] | None:
        names = array.attrs.get("_ARRAY_DIMENSIONS")
        names = names or getattr(array.metadata, "dimension_names", None)
        if not names and (level := self._level(array)):
            names = level.dims
        return list(names) if names and all(names) and len(set(names)) == array.ndim else None

    def default_key(self) -> str:
        levels = ome.levels_in(self.node.attrs)
        return levels[0].path if levels else super().default_key()

    def declared_coordinates(self, array: Any) -> dict[str, Any]:
        level = self._level(array)
        return level.coordinates(array.shape) if level else {}

    def parent(self, array: Any) -> Any:
        if id(array) not in self._parents:
            self._parents[id(array)] = stores.parent_of(array)
        return self._parents[id(array)]

    def variable_name(self, array: Any) -> str:
        folder = stores.folder_of(array)
        return folder.name if folder else super().variable_name(array)

    def label_values(self, array: Any) -> Array:
        layout.check_no_pickle(array, f"{self.name}, {array.path}")
        return super().label_values(array)

    def label_attributes(self, array: Any) -> Attributes:
        """Return the attributes, with `_FillValue` taken from wherever xarray keeps it."""
        attributes, kind = dict(array.attrs), np.dtype(array.dtype).kind
        by_xarray = attributes.pop("_ARRAY_DIMENSIONS", None) is not None
        marker = attributes.get("_FillValue")
        if by_xarray and array.metadata.zarr_format == 2:
            if array.fill_value is not None and kind in "iuf":
                attributes.setdefault("_FillValue", array.fill_value)
        elif kind == "f" and isinstance(marker, str) and marker.endswith("="):  # Zarr 3: base64
            attributes["_FillValue"] = np.frombuffer(base64.b64decode(marker), "<f8")[0]
        return attributes

    def provenance(self, *arrays: Any) -> Provenance:
        places = [stores.location_of(array) for array in arrays]
        found = {place.path: place for place in places if place}
        files = [self.listed] if self.listed else []
        files += [self._stamp(place) for place in found.values() if not self._is_listed(place)]
        # An array may be a link out of its store, so an output must keep clear of each by itself.
        unwatched = list(found.values())
        return Provenance(
            complete=all(places), files=files, unwatched=unwatched, labels=unwatched[1:]
        )

    def has_absent(self, array: Any) -> bool:
        folder = stores.folder_of(array)
        members = self._members(folder) if folder else None
        return layout.has_absent_chunks(array, self.name, folder, members)

    def _level(self, array: Any) -> ome.Level | None:
        """Return what an OME-Zarr image says about an array, if it is one of its resolutions."""
        path = array.path.removeprefix(self.node.path).strip("/")
        levels = ome.levels_in(self.node.attrs)
        return next(
            (each for each in levels if (each.path, len(each.axes)) == (path, array.ndim)), None
        )

    def _is_listed(self, place: Location) -> bool:
        return bool(self.listed and f"{place.path}/".startswith(f"{self.listed.location.path}/"))

    def _stamp(self, place: Location) -> Dependency:
        """Return the stamp of the listed store, or of the outermost folder stamped so far."""
        if self.listed and self._is_listed(place):
            return self.listed
        for path, dependency in self._stamped.items():
            if f"{place.path}/".startswith(f"{path}/"):
                return dependency
        return self._stamped.setdefault(place.path, Dependency.on(place))

    def _members(self, folder: Location) -> Members | None:
        """Return an array's files, from the one listing that stamps it."""
        stamped = self._stamp(folder)
        inside = folder.path.removeprefix(stamped.location.path).strip("/")
        return members_below(stamped.members, inside) if stamped.members else None
