"""The files behind lazy frames, so that they are not written over and their changes are seen."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from streampca.data.provenance import Provenance
from streampca.fs import hive
from streampca.fs.failures import without_credentials
from streampca.fs.locations import Location
from streampca.fs.pool import at_once
from streampca.fs.stamps import Dependency
from streampca.upstream import files_of_dask_frame


def watching(files: Iterable[Location], unwatched: Sequence[Location] = ()) -> Provenance:
    """Describe a frame that reads these files, and may depend on more."""
    distinct = list({(file.protocol, file.path): file for file in files}.values())
    if all(file.local for file in distinct):
        stamped = list(map(Dependency.on, distinct))
    else:
        stamped = at_once(Dependency.on, distinct)
    return Provenance(
        complete=False, files=tuple(stamped), unwatched=(*unwatched, *_table_folders(distinct))
    )


def _table_folders(files: Sequence[Location]) -> list[Location]:
    """Return the folders that these files show to be tables, in which any new file is data too.

    Those are the folders above partitions in which the files differ.
    """
    tables: dict[str, list[Location]] = defaultdict(list)
    for file in files:
        tables[hive.table_folder(file.parent.path)].append(file)
    return [
        Location(own[0].fs, path, path)
        for path, own in tables.items()
        if varying_keys([file.path for file in own])
    ]


def key_names(paths: Iterable[str]) -> set[str]:
    """Return the names of the hive partition keys in these paths."""
    return {name for path in paths for name in hive.file_keys(path)}


def varying_keys(paths: Sequence[str]) -> set[str]:
    """Return the keys in which these paths differ. The others may lie above the table."""
    found = list(map(hive.file_keys, paths))
    return {name for name in key_names(paths) if len({keys.get(name) for keys in found}) > 1}


def protected(urls: Iterable[str]) -> list[Location]:
    """Return the places that an output must keep clear of. No request is made.

    A store whose library is not installed cannot be written to either, and is left out.
    """
    locations = []
    for url in urls:
        with suppress(ImportError, ValueError):
            locations.append(Location.of(url))
    return locations


def located(filesystem: Any, paths: Iterable[str]) -> list[Location]:
    """Return paths on a file system of Arrow or fsspec as locations, with its credentials."""
    from fsspec.implementations.arrow import ArrowFSWrapper
    from pyarrow import fs as arrow_fs

    if isinstance(filesystem, arrow_fs.SubTreeFileSystem):
        return located(filesystem.base_fs, (filesystem.base_path + path for path in paths))
    if isinstance(getattr(filesystem, "handler", None), arrow_fs.FSSpecHandler):
        return located(filesystem.handler.fs, paths)
    if isinstance(filesystem, arrow_fs.FileSystem):
        if filesystem.type_name == "local":
            return list(map(Location.of, paths))
        filesystem = ArrowFSWrapper(filesystem, skip_instance_cache=True)
    if "file" in filesystem.protocol or filesystem.protocol == "local":
        return list(map(Location.of, paths))
    return [
        Location(filesystem, path, without_credentials(filesystem.unstrip_protocol(path)))
        for path in paths
    ]


def dask_files(frame: Any) -> Iterator[Location]:
    """Yield the files that a Dask frame reads."""
    for filesystem, paths in files_of_dask_frame(frame):
        yield from located(filesystem, paths)
