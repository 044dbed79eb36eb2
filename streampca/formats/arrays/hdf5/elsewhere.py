"""Datasets whose values lie in other files: virtual datasets, and external storage."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from streampca.core.tiles import Array
from streampca.errors import InputError
from streampca.formats.arrays.boxes import Box, shape_of
from streampca.formats.arrays.hdf5.handles import load_filters, opened
from streampca.formats.arrays.hdf5.unwritten import has_unwritten
from streampca.fs.locations import Location

# Virtual datasets may be made of others. Deeper than this, they are taken to form a circle.
_MOST_LEVELS = 8


@dataclass(frozen=True, kw_only=True)
class Slab:
    """HDF5's regular selection: along each axis, `count` blocks that begin `stride` apart."""

    start: tuple[int, ...]
    stride: tuple[int, ...]
    count: tuple[int, ...]
    block: tuple[int, ...]

    def cells_in(self, box: Box) -> tuple[Array, ...]:
        """Return an index of the box's cells that are selected."""
        selected = []
        for axis, side in enumerate(box):
            offsets = np.arange(side.start, side.stop) - self.start[axis]
            stride = self.stride[axis] if self.count[axis] > 1 else self.block[axis]
            number, within = np.divmod(offsets, min(stride, np.iinfo(np.int64).max))
            inside = (offsets >= 0) & (number < self.count[axis]) & (within < self.block[axis])
            selected.append(np.flatnonzero(inside))
        return np.ix_(*selected)


@dataclass(frozen=True, kw_only=True)
class OtherFiles:
    """What a dataset reads from elsewhere."""

    files: tuple[Location, ...] = ()  # those that are lost too, since they may come back
    # Of a virtual dataset: the cells that come from a source that is there.
    provided: tuple[Slab, ...] | None = None
    # A source that itself lacks chunks or sources. Which of our cells those are is not known.
    incomplete: str | None = None
    fills: tuple[Any, ...] = ()  # the fill values of the sources


def other_files(dataset: Any, file: Location | None, level: int = 0) -> OtherFiles:
    """Follow a dataset to the files that hold its values."""
    if not (dataset.is_virtual or dataset.external):
        return OtherFiles()
    subject = f"{file or dataset.file.filename}, {dataset.name}"
    if file is None or not file.local:
        raise InputError(
            f"{subject}: takes its values from other files, which HDF5 finds only on a local "
            "disk. Here they would be absent. Download the file with its sources, or pass those."
        )
    if level > _MOST_LEVELS:
        raise InputError(f"{subject}: is a virtual dataset that is made of itself.")
    if dataset.external:
        return OtherFiles(files=tuple(_external_files(dataset, subject)))
    return _virtual_sources(dataset, file, subject, level)


def unprovided(box: Box, provided: tuple[Slab, ...]) -> Array:
    """Return a mask of the box's cells that no source provides."""
    mask = np.ones(shape_of(box), bool)
    for slab in provided:
        mask[slab.cells_in(box)] = False
    return mask


def _virtual_sources(dataset: Any, file: Location, subject: str, level: int) -> OtherFiles:
    files, provided, fills, incomplete = [], [], [], None
    for source in dataset.virtual_sources():
        if "%b" in source.file_name + source.dset_name:
            raise InputError(
                f"{subject}: names its sources by a pattern, so that absent ones cannot be "
                "noticed. Pass the source files themselves."
            )
        location = _find_source(source.file_name, file, dataset)
        files.append(location)
        if not location.exists():
            continue
        with opened(location) as root:
            member = root.get(source.dset_name)
            if not isinstance(member, h5py.Dataset):
                continue
            load_filters(member)
            deeper = other_files(member, location, level + 1)
            if deeper.incomplete or has_unwritten(member) or not is_provided(member, deeper):
                incomplete = f"{location}, {source.dset_name}"
            files += deeper.files
            fills += [member.fillvalue, *deeper.fills]
        provided += _slabs(source.vspace, dataset.shape)
    return OtherFiles(
        files=tuple(files), provided=tuple(provided), incomplete=incomplete, fills=tuple(fills)
    )


def is_provided(dataset: Any, others: OtherFiles) -> bool:
    """Tell whether the sources that are there add up to all of a virtual dataset."""
    if others.provided is None:
        return True
    cells = sum(np.prod(slab.count + slab.block, dtype=float) for slab in others.provided)
    return bool(cells >= dataset.size)


def _find_source(name: str, file: Location, dataset: Any) -> Location:
    """Return the file that HDF5 opens for a source, trying the places in HDF5's order."""
    if name == ".":
        return file
    folder = os.path.dirname(file.path)
    candidates = [name] if os.path.isabs(name) else []
    relative = os.path.basename(name) if candidates else name
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(os.pathsep)
    prefixes.append(os.fsdecode(dataset.id.get_access_plist().get_virtual_prefix()))
    candidates += [os.path.join(prefix, relative) for prefix in (*prefixes, folder) if prefix]
    candidates += [relative, os.path.join(os.path.dirname(os.path.realpath(file.path)), relative)]
    return Location.of(next(filter(os.path.exists, candidates), candidates[0]))


def _slabs(space: Any, shape: tuple[int, ...]) -> list[Slab]:
    ones = (1,) * len(shape)
    if space.get_select_type() == h5py.h5s.SEL_ALL:
        return [Slab(start=(0,) * len(shape), stride=ones, count=ones, block=shape)]
    if space.get_select_type() == h5py.h5s.SEL_NONE:
        return []
    if space.is_regular_hyperslab():
        start, stride, count, block = space.get_regular_hyperslab()
        return [Slab(start=start, stride=stride, count=count, block=block)]
    return [
        Slab(start=tuple(first), stride=ones, count=ones, block=tuple(last - first + 1))
        for first, last in space.get_select_hyper_blocklist().astype(np.int64)
    ]


def _external_files(dataset: Any, subject: str) -> Iterator[Location]:
    """Yield the raw files of a dataset, and refuse a short one, which HDF5 would pad with zeros."""
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    left = dataset.nbytes
    for name, offset, size in dataset.external:
        location, used = Location.of(os.path.join(prefix, name)), min(size, left)
        left -= used
        if used and (not location.exists() or location.stat()[0] < offset + used):
            raise InputError(
                f"{subject}: keeps its values in {location}, which is absent or truncated. HDF5 "
                "looks for it in the working directory, or under HDF5_EXTFILE_PREFIX."
            )
        yield location
