"""From paths, globs and folders to the data files: each once, and in natural order."""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from streampca.errors import InputError, PathError
from streampca.formats.builtin import ZARR_MARKERS
from streampca.formats.format import REFUSED, File
from streampca.formats.registry import kind_by_name, refused
from streampca.formats.sorting import data_files, is_marker, named_file
from streampca.formats.table_logs import live_files, location_of, refuse_log_above, refuse_log_below
from streampca.fs import entries, hive
from streampca.fs.entries import Root
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location, PathLike
from streampca.fs.outputs import is_named_as_a_part, is_unfinished
from streampca.fs.pool import at_once
from streampca.fs.stamps import Dependency, MembersWithContents
from streampca.fs.stores.store import Listed
from streampca.fs.walk import Entry

__all__ = ["File", "Listing", "is_store", "list_inputs"]

log = logging.getLogger("streampca")
_CHECK_THE_PATH = "Check the path and, if it is on a disk, that the disk is mounted."
_ZARR_CHUNK = re.compile(r"(^|/)(c(/\d+)+|\d+(\.\d+)+)$")
_LOST_METADATA = (
    "seems to be part of a Zarr store that has lost its zarr.json, .zarray or .zgroup, or that is "
    "still being written. Copy or write the store again."
)


@dataclass(frozen=True, kw_only=True)
class Listing:
    """The files of an input, and what the markers among them say."""

    files: list[File]
    roots: list[Location]  # the paths that were given, with each glob replaced by its matches
    finished: frozenset[str]  # folders, as paths, that hold a _SUCCESS marker
    busy: frozenset[str]  # folders in which Spark or Hadoop is writing
    base: str  # the folder that the input starts from; empty if there are several inputs
    globs: Sequence[Location] = ()  # those among the paths that were given


@dataclass(kw_only=True)
class _Seen:
    """What is gathered beside the files while an input is listed."""

    roots: list[Location] = field(default_factory=list)
    finished: set[str] = field(default_factory=set)
    busy: set[str] = field(default_factory=set)


def list_inputs(paths: Sequence[PathLike], options: Mapping[str, Any] | None) -> Listing:
    """List the files that some paths, globs, URLs or tables mean. `options` go to fsspec."""
    located = [(location_of(path, options), path) for path in paths]
    located = [(location, path) for location, path in located if not is_marker(location)] or located
    given = [location for location, _ in located]
    files: list[File] = []
    seen = _Seen()
    roots = at_once(_root_at, given, remote=not all(location.local for location in given))
    for (location, path), root in zip(located, roots, strict=True):
        with explain_read_errors(location):
            if root and (live := live_files(root, path)):
                seen.roots.append(location)
                files += live
            else:
                files += _files_of(location, root, seen)
    _refuse_named_twice(files)
    _refuse_unfinished_output(files, seen.finished)
    refuse_log_above([file for file in files if file.kind in ("parquet", "text")])
    unfound = [location for location, root in zip(given, roots, strict=True) if root is None]
    return Listing(
        files=_without_second_names(files),
        roots=seen.roots,
        finished=frozenset(seen.finished),
        busy=frozenset(seen.busy),
        base=_base(given[0], seen.roots, files[0]) if len(given) == 1 else "",
        globs=list(filter(entries.is_glob, unfound)),
    )


def is_store(folder: Location) -> bool:
    """Tell whether a folder is a Zarr array or group."""
    markers = [folder / name for name in ZARR_MARKERS]
    return any(at_once(Location.is_file, markers, remote=not folder.local))


def _root_at(given: Location) -> Root | None:
    with explain_read_errors(given):
        try:
            likely = "zarr.json" if given.name.endswith(".zarr") else ""
            return Root.at(given, likely) if given.shown else None
        except PermissionError:
            # So a store answers for a name that is not there, and a server for a hidden index.
            if given.local or not (entries.is_glob(given) or is_store(given)):
                raise
    return None


def _files_of(given: Location, root: Root | None, seen: _Seen) -> list[File]:
    """Return the files of one path, folder or glob. `root` is what has that very name."""
    if root:
        found = _everything_at(root, "", seen)
        is_lone = len(found) == 1 and found[0].listed_under is None
        files = [named_file(found[0])] if is_lone else data_files(found)
    elif entries.is_glob(given):
        matches = entries.matches_of(given)
        if not matches:
            raise PathError(f"{given}: matches no file. {_CHECK_THE_PATH}")
        files = data_files(
            [file for name, each in matches.items() for file in _everything_at(each, name, seen)]
        )
    elif given.protocol == "http" and is_store(given):  # a web server need not show its folders
        seen.roots.append(given)
        files = [File(location=given, kind="zarr", size=0, stamp="")]
    else:
        raise PathError(f"{given}: no such file or folder. {_CHECK_THE_PATH}")
    if not files:
        raise PathError(f"{given}: holds no data files. {_CHECK_THE_PATH}")
    _refuse_two_kinds(files)
    return [_explain_stray_chunk(file) for file in files]


def _everything_at(given: Root, chosen: str, seen: _Seen) -> list[File]:
    """Return the file or store at a root, or all that are below it. A glob `chosen` that name."""
    root = given.location
    seen.roots.append(root)
    if given.file:
        return [_file(root, given.file, posixpath.dirname(chosen), None)]
    if given.holds_any(ZARR_MARKERS):
        store = _store(root, given.walk(), posixpath.dirname(chosen), None)
        if store.members and given.replies:
            store = replace(store, members=MembersWithContents(store.members, given.replies))
        return [store]
    below = given.entries()
    if not below and not root.name.startswith((".", "_")):
        raise PathError(f"{root}: holds no data files. {_CHECK_THE_PATH}")
    paths = [entry.path for entry in below]
    refuse_log_below(root, paths)
    _note_markers(root, paths, seen)
    outside, stores = _apart_from_stores(below)
    name, found = root.name, []
    for path, entry in outside.items():
        folder = f"{chosen}/{path}".rpartition("/")[0].lstrip("/")
        if path in stores:
            file = _store(root / path, stores[path], folder, root)
        elif path.endswith("/_SUCCESS"):
            continue
        else:
            file = _file(root / path, entry, folder, root)
        found.append(_checked_for_lost_metadata(file, f"{name}/{path}"))
    return found


def _apart_from_stores(below: list[Entry]) -> tuple[dict[str, Entry], dict[str, list[Listed]]]:
    """Return one entry for each file and each outermost Zarr store, and each store's files."""
    names = (entry.path.rpartition("/") for entry in below)
    nodes = {folder for folder, _, name in names if name in ZARR_MARKERS}
    outside: dict[str, Entry] = {}
    stores: dict[str, list[Listed]] = {}
    for entry in below:
        path = entry.path
        if nodes and (holders := nodes.intersection(entries.folders_above(path))):
            path = min(holders, key=len)
            members = stores.setdefault(path, [])
            if not entry.problem:
                members.append((entry.path[len(path) + 1 :], entry.size, entry.stamp))
        outside.setdefault(path, entry)
    return outside, stores


def _file(location: Location, entry: Entry, folder: str, listed_under: Location | None) -> File:
    return File(
        location=location.as_seen(entry.size, entry.stamp),
        kind=REFUSED if entry.problem else kind_by_name(location.name),
        size=entry.size,
        stamp=entry.stamp,
        folder=folder,
        listed_under=listed_under,
        problem=entry.problem,
        inode=entry.inode,
        linked=entry.linked,
    )


def _store(
    location: Location,
    files: Iterable[Listed],
    folder: str,
    listed_under: Location | None,
) -> File:
    listed, inode = Dependency.on_folder(location, files), None
    if location.local:
        marker = next(filter(None, (Root.at(location / name) for name in ZARR_MARKERS)))
        if marker.file and marker.file.inode:
            inode = (marker.file.inode, listed.stamp)
    return File(
        location=location,
        kind="zarr",
        size=0,
        stamp=listed.stamp,
        folder=folder,
        listed_under=listed_under,
        inode=inode,
        members=listed.members,
    )


def _note_markers(root: Location, paths: Sequence[str], seen: _Seen) -> None:
    """Record which folders Spark or Hadoop has finished, and which it is writing."""
    for relative in paths:
        path = f"{root.path.rstrip('/')}/{relative}"
        if "/_temporary/" in path:
            seen.busy.add(path.partition("/_temporary/")[0])
        elif path.endswith("/_SUCCESS"):
            seen.finished.add(path.removesuffix("/_SUCCESS"))


def _checked_for_lost_metadata(file: File, path: str) -> File:
    """Refuse what is left of a store. The arrays of a group would else be stacked as rows."""
    if path.endswith(("/.zattrs", "/.zmetadata")):
        return refused(replace(file, location=file.location.parent), _LOST_METADATA)
    is_inside = ".zarr/" in path and not path.endswith(".zarr")
    if is_inside and (file.kind == "zarr" or _ZARR_CHUNK.search(path)):
        return refused(file, _LOST_METADATA)
    return file


def _explain_stray_chunk(file: File) -> File:
    if file.kind == REFUSED and _ZARR_CHUNK.search(file.location.path):
        return refused(file, _LOST_METADATA)
    return file


def _refuse_two_kinds(files: Sequence[File]) -> None:
    first_in: dict[str, File] = {}
    for file in files:
        if file.listed_under and file.kind != REFUSED:
            first = first_in.setdefault(file.listed_under.path, file)
            if file.kind != first.kind:
                raise InputError(
                    f"{file.listed_under}: holds data of two kinds, {first.location} and "
                    f"{file.location}. Choose the files with a glob, such as "
                    "'folder/**/*.parquet'."
                )


def _refuse_named_twice(files: Sequence[File]) -> None:
    if len({file.location.path for file in files}) == len(files):
        return
    named = set()
    for file in files:
        place = (file.location.fs.protocol, file.location.path)
        if place in named and file.kind != REFUSED:
            raise InputError(f"{file.location}: is named twice, so its rows would count twice.")
        named.add(place)


def _refuse_unfinished_output(files: Sequence[File], finished: set[str]) -> None:
    """Refuse scores whose publishing was cut short, or is going on."""
    folders = {}
    for file in files:
        if is_named_as_a_part(file.location.name):
            for folder in filter(None, (file.location.parent, file.listed_under)):
                folders[hive.table_folder(folder.path)] = folder

    def refuse(folder: Location) -> None:
        with explain_read_errors(folder):
            if is_unfinished(folder):
                raise InputError(
                    f"{folder}: streampca has not finished writing this output, so rows are "
                    "missing. Wait for the command that writes it, or run that again."
                )

    at_once(refuse, [folder for path, folder in folders.items() if path not in finished])


def _without_second_names(files: list[File]) -> list[File]:
    """Keep one name of each file: the real one, as far as that can be told."""
    counts = Counter(file.inode for file in files)
    names: dict[Any, list[File]] = {}
    for file in files:
        if file.inode is not None and counts[file.inode] > 1:
            names.setdefault(file.inode, []).append(file)
    second_names: set[str] = set()
    for same in names.values():
        same.sort(key=_indirectness)
        second_names.update(file.location.path for file in same[1:])
        log.info("%s is the same file as %s. It is read once.", same[1].location, same[0].location)
    return [file for file in files if file.location.path not in second_names]


def _indirectness(file: File) -> tuple[int, int]:
    """Rank the names of one file. Among hard links, "day=3" outlasts "latest"."""
    return entries.count_links(file.location), -len(hive.file_keys(file.location.path))


def _base(given: Location, roots: Sequence[Location], first: File) -> str:
    """Return the folder that names of partitions are relative to."""
    if roots != [given]:
        start = posixpath.dirname(entries.before_wildcards(given.path))
    elif first.listed_under:
        start = given.path
    else:
        start = posixpath.dirname(given.path)
    return hive.table_folder(start)  # events/day=1 is a partition of events
