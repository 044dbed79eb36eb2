"""Telling the files that streampca wrote in a folder from all others, and removing only those."""

import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from streampca.errors import listed
from streampca.fs.locations import Location
from streampca.fs.outputs import sealed

# A folder is complete once it has its marker, and the marker or the names say which files are ours.
ZARR_MARKER, FOLDER_MARKER = "zarr.json", "_SUCCESS"
MARKERS = (ZARR_MARKER, FOLDER_MARKER)
SIGNATURE = {"written_by": "streampca"}

# The relative paths of some files, with their sizes.
Sizes = Mapping[str, int]

_LINK = -1  # stands for the size of a link, which streampca never writes
_PART = re.compile(r"(.*/)?part-\d{6,}\.(parquet|csv)")
_CHUNK = re.compile(r"c/(\d+)/0")
_ZARR_ATTRIBUTES = {*SIGNATURE, "columns", "n_samples", "streampca_model", "streampca_axes"}


def files_in(folder: Location) -> dict[str, int]:
    """List the files below a folder, if there is one, without following links."""
    if not folder.local:
        return {name: size for name, size, _ in folder.walk() if name}
    sizes, unvisited = {}, [""]
    while unvisited:
        prefix = unvisited.pop()
        # Any other error is raised: a folder that cannot be listed must not pass for an empty one.
        with suppress(FileNotFoundError, NotADirectoryError):
            for child in list(os.scandir(f"{folder.path}/{prefix}")):
                if child.is_symlink():
                    sizes[prefix + child.name] = _LINK
                elif child.is_dir():
                    unvisited.append(f"{prefix}{child.name}/")
                else:
                    with suppress(FileNotFoundError):
                        sizes[prefix + child.name] = child.stat().st_size
    return sizes


def folder_marker(files: Sizes, model_id: str) -> bytes:
    """Return the content of the marker for a folder in which streampca wrote these files."""
    return json.dumps({**SIGNATURE, "model_id": model_id, "files": files}).encode()


def vouched_for(folder: Location, files: Sizes) -> set[str]:
    """Return those of a folder's files that its marker or their names show to be streampca's."""
    if marker := _signed_marker(folder, FOLDER_MARKER, files):
        if "files" not in marker:  # streampca 0.2.0 listed none
            return {FOLDER_MARKER} | {name for name in named_like_ours(files) if _PART.match(name)}
        return {FOLDER_MARKER} | same_size(files, marker["files"])
    if metadata := _signed_marker(folder, ZARR_MARKER, files):
        return _zarr_files(metadata, files)
    ours = {path for path, size in files.items() if sealed.SealedName.of(path, size)}
    return ours | {FOLDER_MARKER} if ours and files.get(FOLDER_MARKER) == 0 else ours


def is_named_as_a_part(name: str) -> bool:
    """Tell whether a file is named as those of streampca's folders of tables are."""
    return name.startswith("part-") and bool(_PART.fullmatch(name) or sealed.NAME.fullmatch(name))


def same_size(files: Sizes, recorded: Sizes) -> set[str]:
    """Return the files that are on record, unless they have visibly been written again."""
    return {name for name, size in files.items() if recorded.get(name) == size}


def named_like_ours(files: Sizes) -> set[str]:
    """Return the files that have a name from one of streampca's layouts."""
    return {
        name
        for name, size in files.items()
        if size != _LINK and (name in MARKERS or _PART.fullmatch(name) or _CHUNK.fullmatch(name))
    }


def remove_files(folder: Location, names: Collection[str]) -> None:
    """Remove these files of a folder and no others, or raise OSError."""
    if not names:
        return
    if folder.local:
        for name in names:
            (folder / name).remove()
        return
    if refused := folder.store.delete([(folder / name).path for name in names]):
        left = sorted(path.removeprefix(f"{folder.path}/") for path in refused)
        raise PermissionError(f"the store did not remove {listed(left, 3)}")


def remove_empty_folders(folder: Location) -> None:
    """Remove a local folder and those in it, as far as they hold no file."""
    if folder.local:
        for path, _, _ in os.walk(folder.path, topdown=False):
            with suppress(OSError):
                os.rmdir(path)


def _signed_marker(folder: Location, name: str, files: Sizes) -> dict[str, Any] | None:
    if files.get(name, 0) <= 0:
        return None
    with suppress(FileNotFoundError, ValueError, AttributeError):
        marker: dict[str, Any] = json.loads((folder / name).read_bytes())
        if SIGNATURE.items() <= marker.get("attributes", marker).items():
            return marker
    return None


def _zarr_files(metadata: Mapping[str, Any], files: Sizes) -> set[str]:
    """Return the metadata, unless attributes or rows were added, and the chunks that it implies."""
    try:
        attributes, rows = metadata["attributes"], metadata["shape"][0]
        chunk_rows = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
    except (KeyError, IndexError):
        return set()
    chunks = {
        name
        for name in named_like_ours(files)
        if (chunk := _CHUNK.fullmatch(name)) and int(chunk[1]) * chunk_rows < max(rows, 1)
    }
    untouched = attributes.keys() <= _ZARR_ATTRIBUTES and attributes.get("n_samples", rows) == rows
    return chunks | {ZARR_MARKER} if untouched else chunks
