"""The pieces of an input that can arrive, change and vanish on their own."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from streampca.data.options import Input
from streampca.data.source import Band, Source
from streampca.formats.listing import File, Listing
from streampca.formats.opening import open_source
from streampca.fs import hive
from streampca.fs.digests import content_digest, digest
from streampca.fs.failures import without_credentials
from streampca.fs.locations import natural_order
from streampca.store.schema import encode_schema


@dataclass(frozen=True, kw_only=True)
class Partition:
    """A hive leaf folder, a file, or a band of a lone Zarr array."""

    name: str  # relative to the input, so that it can be mounted elsewhere
    stamp: str
    files: Sequence[File]
    band: Band | None = None
    waiting: bool = False  # still being written


def is_lone_zarr(listing: Listing) -> bool:
    """Tell whether the input is one Zarr store, given by its own path."""
    files = listing.files
    return len(files) == 1 and files[0].kind == "zarr" and files[0].location == listing.roots[0]


def partitions_of(given: Input) -> list[Partition]:
    """Return the partitions of a listed input. Nothing is opened but a lone Zarr array."""
    listing: Listing = given.data
    if is_lone_zarr(listing):
        source = open_source(given)
        if source.bands is not None:
            return [_band_partition(band, listing) for band in _stamped_bands(source)]
    return _file_partitions(listing)


def input_of(given: Input, partitions: Sequence[Partition]) -> Input:
    """Return a listed input with only the files of these partitions. Bands share their one."""
    files = {file.location.path: file for partition in partitions for file in partition.files}
    return replace(given, data=replace(given.data, files=list(files.values())))


def _stamped_bands(source: Source) -> list[Band]:
    """Return the bands, with stamps that also change when the grid or its coordinates do."""
    header, arrays = encode_schema(source.schema)
    grid = digest(header["dims"], header["units"], content_digest(*arrays.values()))
    bands = source.bands() if source.bands else []
    return [replace(band, stamp=digest(band.stamp, grid)) for band in bands]


def _band_partition(band: Band, listing: Listing) -> Partition:
    name = f"rows from {band.span.start}"
    return Partition(name=name, stamp=band.stamp, files=listing.files, band=band)


def _file_partitions(listing: Listing) -> list[Partition]:
    files_by_path: dict[str, list[File]] = defaultdict(list)
    folders = {}  # where each partition's marker would be
    for file in listing.files:
        leaf = _hive_leaf(file.location.path, listing.base)
        path = leaf or file.location.path
        files_by_path[path].append(file)
        folders[path] = leaf or posixpath.dirname(path)
    unfinished = _unfinished(set(folders.values()), listing)

    partitions = []
    for path, files in files_by_path.items():
        stamps = sorted((file.location.path.removeprefix(path), file.stamp) for file in files)
        waiting = folders[path] in unfinished
        name = _name(path, listing)
        partitions.append(Partition(name=name, stamp=digest(stamps), files=files, waiting=waiting))
    # A folder that is being written again may have no finished file at all.
    for path in listing.busy - files_by_path.keys():
        if hive.split_key(posixpath.basename(path)):
            partitions.append(
                Partition(name=_name(path, listing), stamp="", files=(), waiting=True)
            )
    return partitions


def _hive_leaf(path: str, base: str) -> str | None:
    """Return the innermost key=value folder above a file and below `base`."""
    folders = path.removeprefix(base).split("/")[:-1]
    while folders and not hive.split_key(folders[-1]):
        folders.pop()
    return base + "/".join(folders) if folders else None


def _name(path: str, listing: Listing) -> str:
    """Return a partition's name. A digest stands for any part of its URL that may be secret."""
    public = without_credentials(path)
    name = public.removeprefix(without_credentials(listing.base)).lstrip("/")
    _, _, query = path.partition("?")
    return f"{name}#{digest(query)}" if query and public != path else name


def _unfinished(folders: set[str], listing: Listing) -> set[str]:
    """Return those with no _SUCCESS, where their siblings, or the folders before them, have one."""
    markers = listing.finished - {listing.base}  # one at the top stays from an earlier night
    if not markers:
        return set()
    marked = {folder for folder in folders if _is_within(folder, markers)}
    if not marked:
        return set()
    parents = set(map(posixpath.dirname, marked))
    last = max(map(natural_order, marked))
    return {
        folder
        for folder in folders - marked
        if posixpath.dirname(folder) in parents or natural_order(folder) > last
    }


def _is_within(folder: str, others: frozenset[str]) -> bool:
    """Tell whether a folder is one of the others, or lies below one."""
    while folder not in others:
        parent = posixpath.dirname(folder)
        if parent == folder:
            return False
        folder = parent
    return True
