"""The stored arrays and files behind a Dask array or an xarray object, as far as they show."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streampca.data.derived.gaps import AS_STORED, Coding
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.formats.arrays.absent import AbsentChunks
from streampca.formats.arrays.groups.cf import coding_of
from streampca.formats.arrays.groups.group import Group
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency


def provenance_behind(held: Iterable[Any], reading: ReadOptions, subject: str) -> Provenance:
    """Return the files behind these objects, and refuse absent chunks that would pass as numbers.

    `held` is the data in a Dask graph, or what a lazy xarray variable wraps.
    """
    found, has_chunks = [Provenance.unknown()], False
    for stored, is_decoded in _unwrapped(held):
        if isinstance(stored, np.memmap) and stored.filename:
            found.append(_of_file(str(stored.filename), watched=stored.mode == "r"))
        elif isinstance(stored, os.PathLike):
            found.append(_of_file(os.fspath(stored), watched=True))
            has_chunks = True
        elif group := group_of(stored, reading):
            with explain_read_errors(group.name):
                found.append(group.provenance(stored))
                coding = _as_xarray_decodes(group, stored) if is_decoded else AS_STORED
                _check_absent(group, stored, coding, reading, subject)
            has_chunks = True
    if not has_chunks:
        reading.refuse(subject, "an array with no stored chunks to be seen behind it", "absent")
    return Provenance.joined(found)


def group_of(stored: Any, reading: ReadOptions) -> Group | None:
    """Wrap a numeric array of zarr or h5py. Anything else gives None."""
    library = type(stored).__module__.partition(".")[0]
    if library not in ("zarr", "h5py") or not hasattr(type(stored), "shape"):
        return None
    if library == "h5py":
        from streampca.formats.arrays.hdf5.group import Hdf5Group

        group: Group = Hdf5Group.of_handle(stored, reading)
    else:
        from streampca.formats.arrays.zarr.group import ZarrGroup

        group = ZarrGroup(node=stored, name=str(stored.store_path))
    return group if stored.shape and np.dtype(stored.dtype).kind in "biuf" else None


def _check_absent(
    group: Group, stored: Any, coding: Coding, reading: ReadOptions, subject: str
) -> None:
    fill = group.stored(stored, group.name).fill
    absent = AbsentChunks.of(subject, fill, coding, reading)
    if absent.rule != "fill" and group.has_absent(stored):
        raise absent.error_in_unknown_place(group.name)


def _as_xarray_decodes(group: Group, stored: Any) -> Coding:
    """Return the markers that xarray turns into NaN, which are those in the attributes."""
    declared = coding_of(group.label_attributes(stored), np.dtype(stored.dtype), group.name)
    return replace(AS_STORED, markers=declared.markers)


def _of_file(path: str, *, watched: bool) -> Provenance:
    file = Location.of(path)
    if watched:
        return Provenance.unknown([Dependency.on(file)])
    return replace(Provenance.unknown(), unwatched=[file])


def _unwrapped(held: Iterable[Any]) -> Iterator[tuple[Any, bool]]:
    """Yield each object, or what xarray reads for it, and whether xarray decodes that."""
    for each in held:
        if type(each).__module__.startswith("xarray."):
            yield _read_by_xarray(each), True
        elif not isinstance(each, os.PathLike):  # a path in a graph may as well be an output
            yield each, False


def _read_by_xarray(wrapper: Any) -> Any:
    """Upstream: return the Zarr array or the local path under xarray's layers of lazy indexing."""
    while type(wrapper).__module__.startswith("xarray.") and hasattr(wrapper, "array"):
        wrapper = wrapper.array
    store = getattr(wrapper, "datastore", None)
    if store is None:
        return getattr(wrapper, "_array", wrapper)
    path = getattr(store, "_filename", None) or getattr(store.ds, "filename", None)
    return Path(path) if isinstance(path, str) and os.path.isfile(path) else None


def lazily_indexed(variable: Any) -> Any:
    """Upstream: return what an xarray Variable wraps, without loading it."""
    return variable._data
