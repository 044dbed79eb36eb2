"""The files in the folder of a Zarr array."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streampca.formats.arrays.boxes import Index
from streampca.fs.locations import Location

# The size and the stamp of each file below a folder, by its relative path.
Members = Mapping[str, tuple[int, str]]

_CHUNK_FILE = re.compile(r"(c[/.])?\d+([/.]\d+)*")


@dataclass(frozen=True, kw_only=True)
class ArrayFiles:
    """Names the file of each chunk, or of each shard if there are shards."""

    folder: Location
    metadata_file: str
    key_format: str

    @classmethod
    def of(cls, array: Any, folder: Location) -> ArrayFiles:
        """Describe an open array that lies in this folder."""
        key = array.metadata.encode_chunk_key((0,) * array.ndim)
        return cls(
            folder=folder,
            metadata_file=".zarray" if array.metadata.zarr_format == 2 else "zarr.json",
            key_format=key.replace("0", "{}", array.ndim),
        )

    def key(self, index: Index) -> str:
        """Return the path of a file within the folder."""
        return self.key_format.format(*index)

    def check_still_there(self) -> None:
        """Refuse an array that is gone, which must not read as fill values."""
        if not (self.folder / self.metadata_file).is_file():
            raise FileNotFoundError("the array is no longer there")


def is_complete(members: Members | None, folder: Location) -> bool:
    """Tell whether a file that is not listed is absent. A web server's index may omit some."""
    return bool(members) and folder.protocol != "http"


def members_below(members: Members, inside: str) -> Members:
    """Return the files of one folder of a listing, by their paths within that."""
    if not inside:
        return members
    prefix = f"{inside}/"
    return {path[len(prefix) :]: file for path, file in members.items() if path.startswith(prefix)}


def chunk_files(
    folder: Location, members: Members | None, counts: Sequence[int]
) -> Iterator[tuple[Index, str, str]]:
    """Yield the index, path and stamp of each chunk or shard that lies within the counts."""
    files = ((path, *file) for path, file in members.items()) if members else folder.walk()
    for path, _, stamp in files:
        index = tuple(map(int, re.findall(r"\d+", path))) if _CHUNK_FILE.fullmatch(path) else ()
        if len(index) == len(counts) and all(map(int.__lt__, index, counts)):
            yield index, path, stamp
