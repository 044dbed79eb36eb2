"""The stored arrays and files behind a Dask array or an xarray object, as far as they show."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from streampca.data.derived.gaps import Coding
from streampca.data.options import ReadOptions
from streampca.data.provenance import Provenance
from streampca.errors import InputError
from streampca.formats.arrays.absent import AbsentChunks
from streampca.formats.arrays.groups.cf import coding_of
from streampca.formats.arrays.groups.group import Group
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location
from streampca.fs.stamps import Dependency
from streampca.upstream import read_by_xarray


@dataclass(frozen=True, kw_only=True)
class _FileVariable:
    """A variable of a local NetCDF file that xarray has open."""

    file: Location
    path: str


def provenance_behind(
    held: Iterable[Any],
    reading: ReadOptions,
    subject: str,
    coding: Coding,
    *,
    computes: bool = False,
) -> Provenance:
    """Return the files behind these objects, and refuse absent chunks that would pass as numbers.

    `held` is the data in a Dask graph, or what a lazy xarray variable wraps. `coding` is what
    will be applied to the values that come out. `computes` says that arithmetic is done on them
    before, with nothing masked.
    """
    found, has_chunks = [Provenance.unknown()], False
    for each in held:
        through_xarray = type(each).__module__.startswith("xarray.")
        origin = _read_by_xarray(each) if through_xarray else each
        found.append(_of_file(origin))
        with _as_array(origin) as stored:
            group = group_of(stored, reading)
            if group is None:
                continue
            has_chunks = True
            with explain_read_errors(group.name):
                found.append(group.provenance(stored))
                if through_xarray and computes and reading.na_values is None:
                    _refuse_undecoded_marker(group, stored, subject)
                decoded = _markers_decoded(group, stored, coding) if through_xarray else coding
                absent = AbsentChunks.of(subject, group.fill(stored), decoded, reading)
                if absent.rule != "fill" and group.has_absent(stored):
                    raise absent.error_in_unknown_place(group.name)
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


def _read_by_xarray(wrapper: Any) -> Any:
    """Return the Zarr array or the _FileVariable under xarray's lazy indexing."""
    found = read_by_xarray(wrapper)
    if not isinstance(found, tuple):
        return found
    name, path = found
    return _FileVariable(file=Location.of(name), path=path)


def _of_file(origin: Any) -> Provenance:
    """Return the file behind an array or a handle. Whoever may write to a map or a handle, may."""
    unknown, library = Provenance.unknown(), type(origin).__module__.partition(".")[0]
    file = None
    if isinstance(origin, _FileVariable):
        return Provenance.unknown([Dependency.on(origin.file)])
    if isinstance(origin, np.memmap) and origin.filename:
        file = Location.of(str(origin.filename))
        if origin.mode == "r":
            return Provenance.unknown([Dependency.on(file)])
    elif isinstance(origin, np.ndarray):
        return replace(unknown, copies=[origin] if origin.ndim > 1 else [])
    elif library == "h5py" and hasattr(type(origin), "create_group") and origin:  # if still open
        from streampca.formats.arrays.hdf5.handles import file_of

        file = file_of(origin)
    elif library == "netCDF4":
        with suppress(AttributeError, RuntimeError, ValueError):  # closed, or only a part of one
            file = Location.of((origin.group() if hasattr(origin, "group") else origin).filepath())
    return replace(unknown, unwatched=[file] if file else [])


@contextmanager
def _as_array(origin: Any) -> Iterator[Any]:
    """Give the HDF5 dataset of a NetCDF-4 variable, and anything else as it is."""
    if isinstance(origin, _FileVariable) and find_spec("h5py"):
        from streampca.formats.arrays.hdf5.handles import opened_if_possible

        with opened_if_possible(origin.file) as root:
            yield root.get(origin.path)
    else:
        yield origin


def computed_with_marker(subject: str, stored: str, gaps: Coding) -> InputError:
    """Return the error for arithmetic on values among which some mark gaps."""
    return InputError(
        f"{subject} is computed from {stored}, in which {gaps.describe()} marks a gap, but "
        "Dask computes with it as a number. Replace it with NaN first (with where), or if "
        "there is none, pass streampca.open(X, na_values=[])."
    )


def _refuse_undecoded_marker(group: Group, stored: Any, subject: str) -> None:
    """Refuse an array with a marker that xarray leaves a number: `nodata`, or Zarr's fill value.

    NetCDF's default fill and valid ranges are declared by most files, and met in few.
    """
    attributes, dtype = dict(group.label_attributes(stored)), np.dtype(stored.dtype)
    is_zarr = type(stored).__module__.startswith("zarr.")
    declared = (
        group.coding(stored, group.name) if is_zarr else coding_of(attributes, dtype, subject)
    )
    attributes.pop("nodata", None)
    decoded = coding_of(attributes, dtype, subject).markers
    if left := tuple(marker for marker in declared.markers if marker not in decoded):
        raise computed_with_marker(subject, group.name, Coding(markers=left))


def _markers_decoded(group: Group, stored: Any, coding: Coding) -> Coding:
    """Return the markers that become gaps: xarray decodes those in attributes, and we the rest."""
    if coding.markers:
        return Coding(markers=group.coding(stored, group.name).markers)
    attributes = group.label_attributes(stored)
    return Coding(markers=coding_of(attributes, np.dtype(stored.dtype), group.name).markers)
