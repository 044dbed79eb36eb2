"""From paths, globs and folders to the data files, in natural order."""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streampca.errors import InputError, PathError
from streampca.fs.digests import digest_unordered
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location, PathLike, natural_order
from streampca.fs.stamps import Dependency

log = logging.getLogger("streampca")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".lz4")
_KINDS = {
    "npy": (".npy",),
    "moments": (".npz",),
    "zarr": (".zip",),
    "parquet": (".parquet", ".parq", ".pq"),
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".nc", ".nc4", ".cdf"),
    "text": (".csv", ".tsv"),
}
_KIND_OF_SUFFIX = {suffix: kind for kind, suffixes in _KINDS.items() for suffix in suffixes}
# In a folder, these are data only if nothing else is.
_PERHAPS_TEXT = (".txt", ".tab", ".dat", ".data")
_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_NEVER_DATA = re.compile(
    r"(^|/)[._][^/=]*(/|$)|(^|/)(readme|licen[cs]e)(\.(md|txt|rst))?$", re.IGNORECASE
)


@dataclass(frozen=True)
class File:
    location: Location
    kind: str
    size: int
    stamp: str
    folder: str = ""  # relative to the input, with any hive keys
    listed_under: Location | None = None  # the input folder that it was found in

    @property
    def dependency(self) -> Dependency:
        return Dependency(location=self.location, stamp=self.stamp, listed_under=self.listed_under)

    def keys(self) -> dict[str, str]:
        """The hive partition keys in its path, as they are written there."""
        return dict(re.findall(r"(?<=/)([^/=]+)=([^/]*)(?=/)", self.location.path))


@dataclass(frozen=True)
class Listing:
    files: list[File]
    roots: list[Location]
    # Folders, as paths, that hold a _SUCCESS marker.
    finished: frozenset[str]
    # Folders in which Spark or Hadoop is writing.
    busy: frozenset[str]
    base: str  # the folder that the input starts from; empty if there are several inputs


def list_inputs(paths: Sequence[PathLike], options: Mapping[str, Any] | None) -> Listing:
    files: list[File] = []
    roots: list[Location] = []
    marks: list[str] = []
    for path in paths:
        given = Location.of(path, options)
        with explain_read_errors(given):
            for root, folder in _expand(given):
                roots.append(root)
                if root.is_folder():
                    inside = _in_folder(root, folder, marks)
                    files += [
                        file if file.location == root else replace(file, listed_under=root)
                        for file in inside
                    ]
                else:
                    kind = _kind(root) or _kind_by_content(root) or "text"
                    files.append(File(root, kind, *root.stat(), posixpath.dirname(folder)))
    if len(paths) > 1:
        counts = Counter(file.location.path for file in files)
        if twice := next((file for file in files if counts[file.location.path] > 1), None):
            raise InputError(f"{twice.location}: is named twice, so its rows would count twice.")
    base = ""
    if len(paths) == 1:
        start = re.split(r"[*?\[]", given.path, maxsplit=1)[0] if roots != [given] else given.path
        is_folder = roots == [given] and files[0].location != given
        base = start if is_folder else posixpath.dirname(start)
        base = re.sub(r"(/[^/=]+=[^/]*)+$", "", base)  # events/day=1 is a partition of events
    finished = frozenset(
        posixpath.dirname(m) for m in marks if m.endswith("/_SUCCESS") and "/_temporary/" not in m
    )
    busy = frozenset(m.partition("/_temporary/")[0] for m in marks if "/_temporary/" in m)
    return Listing(files, roots, finished, busy, base)


def _expand(given: Location) -> list[tuple[Location, str]]:
    """Each match of a glob, with the part of its path that the glob chose."""
    if given.shown and given.exists():
        return [(given, "")]
    matches = []
    if wild := re.search(r"[^/]*[*?\[]", given.path):
        fixed = given.path[: wild.start()]
        shown = re.split(r"[^/]*[*?\[]", given.shown, maxsplit=1)[0]
        chosen = [path[len(fixed) :] for path in given.fs.glob(given.path)]
        matches = [
            (Location(given.fs, fixed + name, shown + name), name)
            for name in sorted(chosen, key=natural_order)
            if not _NEVER_DATA.search(name)
        ]
    if not matches:
        problem = "matches no file" if wild else "no such file or folder"
        raise PathError(f"{given}: {problem}. Check the path, and that its disk is mounted.")
    return matches


def _in_folder(root: Location, prefix: str, marks: list[str]) -> list[File]:
    if is_store(root):
        return [_zarr_store(root, posixpath.dirname(prefix))]
    entries = sorted(root.walk(), key=lambda entry: natural_order(entry[0]))
    _refuse_table_formats(root, [path for path, _, _ in entries])
    found: list[File] = []
    perhaps: list[File] = []
    stores = {p.rpartition("/")[0] for p, _, _ in entries if p.rpartition("/")[2] in _ZARR_MARKS}
    store = None
    for path, size, stamp in entries:
        inner, _, name = path.rpartition("/")
        if name == "_SUCCESS" or "_temporary/" in path:
            marks.append((root / path).path)
        if _NEVER_DATA.search(path) or (store and path.startswith(store + "/")):
            continue
        if store := min((s for s in stores if path.startswith(s + "/")), key=len, default=None):
            found.append(
                _zarr_store(root / store, posixpath.join(prefix, posixpath.dirname(store)))
            )
            continue
        location, folder = root / path, posixpath.join(prefix, inner).rstrip("/")
        suffix = _suffix(location)
        kind = _kind(location) or (None if suffix in _PERHAPS_TEXT else _kind_by_content(location))
        if kind in (None, "moments", "zarr"):
            if kind == "moments" or suffix in _PERHAPS_TEXT:
                perhaps.append(File(location, kind or "text", size, stamp, folder))
        else:
            found.append(File(location, kind or "", size, stamp, folder))
    if found and found[0].kind == "text" and (others := [f for f in perhaps if f.kind == "text"]):
        log.warning("%s is passed over. If it is data, name it as an input.", others[0].location)
    found = found or perhaps
    if not found:
        raise PathError(
            f"{root}: holds no data files. Check the path, and that its disk is mounted."
        )
    if other := next((file for file in found if file.kind != found[0].kind), None):
        raise InputError(
            f"{root}: holds data of two kinds, {found[0].location} and {other.location}. "
            "Choose the files with a glob, such as 'folder/**/*.parquet'."
        )
    return found


def is_store(folder: Location) -> bool:
    return any((folder / mark).exists() for mark in _ZARR_MARKS)


def _zarr_store(store: Location, folder: str) -> File:
    return File(store, "zarr", 0, digest_unordered(store.walk()), folder)


def _refuse_table_formats(root: Location, paths: list[str]) -> None:
    for path in paths:
        delta = "_delta_log/" in path
        if delta or (path.endswith(".metadata.json") and "metadata/" in path):
            name, reading = (
                ("Delta", "deltalake.DeltaTable(path).to_pyarrow_dataset()")
                if delta
                else ("Iceberg", "table.scan().to_arrow_batch_reader()")
            )
            raise InputError(
                f"{root}: is a table in the {name} format, whose folder also holds superseded "
                f"files. Pass its Arrow dataset from Python instead: {reading}."
            )


def _suffix(location: Location) -> str:
    stem, suffix = posixpath.splitext(location.name.lower())
    return posixpath.splitext(stem)[1] if suffix in COMPRESSED else suffix


def _kind(location: Location) -> str | None:
    return _KIND_OF_SUFFIX.get(_suffix(location))


def _kind_by_content(location: Location) -> str | None:
    """Hive and Athena write Parquet with no suffix."""
    with location.open() as file:
        start = file.read(4)
    return {
        b"PAR1": "parquet",
        b"\x93NUM": "npy",
        b"\x89HDF": "hdf5",
        b"CDF\x01": "hdf5",
        b"CDF\x02": "hdf5",
    }.get(start)
