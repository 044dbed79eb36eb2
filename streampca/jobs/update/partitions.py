"""The pieces of an input that can arrive, change and vanish on their own."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from streampca.data.options import Input
from streampca.data.source import Band, Source
from streampca.data.where import Condition
from streampca.errors import InputError
from streampca.formats.listing import File, Listing
from streampca.formats.opening import open_source
from streampca.formats.partitions import files_where
from streampca.formats.snapshots import LoggedFile
from streampca.fs import hive
from streampca.fs.digests import content_digest, digest
from streampca.fs.failures import without_credentials
from streampca.fs.locations import natural_order
from streampca.store.schema import encode_schema

# Raise this when a release reads the same bytes as other rows. Every partition that is still there
# is then read once more.
READING_RULES = 3


@dataclass(frozen=True, kw_only=True)
class Partition:
    """A hive leaf folder, a partition in a table's log, a file, or a band of a lone Zarr array."""

    name: str  # relative to the input, so that it can be mounted elsewhere
    stamp: str
    files: Sequence[File]
    band: Band | None = None
    is_folder: bool = False  # whether its name ends in a key, and is not that of a file
    waiting: bool = False  # still being written
    # The conditions of `where` that are left for its rows, when the keys have settled theirs.
    where: Sequence[Condition] | None = None


def is_lone_zarr(listing: Listing) -> bool:
    """Tell whether the input is one Zarr store, given by its own path."""
    files = listing.files
    return len(files) == 1 and files[0].kind == "zarr" and files[0].location == listing.roots[0]


def partitions_of(given: Input) -> list[Partition]:
    """Return the partitions of a listed input. Nothing is opened but a lone Zarr array."""
    listing: Listing = given.data
    if is_lone_zarr(listing) and not given.reading.mask:
        source = open_source(given)
        if source.bands is not None:
            return [_band_partition(band, given) for band in _stamped_bands(source)]
    return file_partitions(given)


def file_partitions(given: Input) -> list[Partition]:
    """Return the folders and files of a listed input whose keys `where` does not rule out."""
    listing: Listing = given.data
    if given.reading.mask:
        raise InputError(
            f"{listing.roots[0]}: a mask in where counts the rows of one night, and partitions "
            "come and go. Give conditions instead, such as [('day', '>=', '2025-01-01')]."
        )
    files, where = files_where(listing.files, given.reading.where)
    passing = {file.location.path for file in files}
    return [
        replace(partition, where=where) if where else partition
        for partition in _every_partition(listing)
        if not partition.files or partition.files[0].location.path in passing
    ]


def input_of(given: Input, partitions: Sequence[Partition]) -> Input:
    """Return a listed input with only the files of these partitions. Bands share their one."""
    files = {file.location.path: file for partition in partitions for file in partition.files}
    listing, reading = replace(given.data, files=list(files.values())), given.reading
    if reading.where:
        reading = replace(reading, where=partitions[0].where)
    return replace(given, data=listing, reading=reading)


def _stamped_bands(source: Source) -> list[Band]:
    """Return the bands, with stamps that also change when the grid or its coordinates do."""
    header, arrays = encode_schema(source.schema)
    grid = digest(header["dims"], header["units"], content_digest(*arrays.values()))
    bands = source.bands() if source.bands else []
    return [replace(band, stamp=digest(band.stamp, grid)) for band in bands]


def _band_partition(band: Band, given: Input) -> Partition:
    return Partition(
        name=f"rows from {band.span.start}",
        stamp=band.stamp,
        files=given.data.files,
        band=band,
        where=given.reading.where,
    )


def _every_partition(listing: Listing) -> list[Partition]:
    files_by_path: dict[str, list[File]] = defaultdict(list)
    folders = {}  # where each partition's marker would be
    for file in listing.files:
        leaf = _leaf(file, listing.base)
        path = leaf or file.location.path
        files_by_path[path].append(file)
        folders[path] = leaf or posixpath.dirname(path)
    unfinished = _unfinished(set(folders.values()), listing)

    partitions = []
    for path, files in files_by_path.items():
        stamps = sorted(_stamp_within(path, file) for file in files)
        partition = Partition(
            name=_name(path, listing),
            stamp=digest(stamps),
            files=files,
            is_folder=path == folders[path],
            waiting=folders[path] in unfinished,
        )
        partitions.append(partition)
    # A folder that is being written again may have no finished file at all.
    for path in listing.busy - files_by_path.keys():
        if hive.split_key(posixpath.basename(path)):
            name = _name(path, listing)
            partitions.append(
                Partition(name=name, stamp="", files=(), is_folder=True, waiting=True)
            )
    return partitions


def _stamp_within(partition: str, file: File) -> tuple[str, str]:
    """Return a file's path less its partition's, and a stamp of its rows."""
    if isinstance(file, LoggedFile):  # which may lie elsewhere, and lose rows without a change
        return file.location.name, file.stamp + (file.deleted.stamp if file.deleted else "")
    return file.location.path.removeprefix(partition), file.stamp


def _leaf(file: File, base: str) -> str | None:
    """Return the innermost key=value folder above a file and below `base`, or its log's."""
    if isinstance(file, LoggedFile) and file.listed_under:
        return (file.listed_under / file.folder).path if file.folder else None
    folders = file.location.path.removeprefix(base).split("/")[:-1]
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
