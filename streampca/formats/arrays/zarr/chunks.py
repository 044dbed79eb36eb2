"""What a Zarr array's metadata says of its chunks: their files, their layout and their codecs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.formats.arrays.boxes import Box, Index, indexes_in
from streampca.formats.arrays.readers.chunks import ChunkReader
from streampca.formats.arrays.readers.places import Places
from streampca.formats.arrays.readers.stacks import ChunkLayout
from streampca.formats.arrays.zarr.files import ArrayFiles, Members
from streampca.formats.arrays.zarr.layout import fill_of, is_regular
from streampca.formats.arrays.zarr.shards import Shards
from streampca.fs.fetch.requests import REQUEST_BYTES
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location

_BYTE_CODECS = ("zstd", "blosc", "gzip", "crc32c")


def chunk_reader(
    array: Any, name: str, folder: Location, members: Members | None
) -> ChunkReader | None:
    """Return a reader, or None for uneven chunks and for codecs that only zarr knows."""
    metadata = array.metadata.to_dict()
    if not is_regular(array) or metadata.get("storage_transformers"):
        return None
    files, axes = ArrayFiles.of(array, folder), tuple(range(array.ndim))
    layout = ChunkLayout(chunks=array.chunks, dtype=np.dtype(array.dtype), stored_axes=axes)
    places: Places | None = _ChunkFiles(files=files, about_bytes=layout.chunk_bytes, known=members)
    if metadata["zarr_format"] == 2:
        layout = replace(layout, stored_axes=axes[::-1] if metadata["order"] == "F" else axes)
        chain = layout, [codec.get_config() for codec in (*array.filters, *array.compressors)]
        steps: tuple[ChunkLayout, list[Any]] | None = chain
    elif array.shards:
        places = Shards.of(array, name, files, members)
        steps = _understood(metadata["codecs"][0]["configuration"]["codecs"], layout)
    else:
        steps = _understood(metadata["codecs"], layout)
    if places is None or steps is None:
        return None
    layout, codecs = steps
    return ChunkReader(
        name=name, layout=layout, places=places, fill=fill_of(array), codecs=tuple(codecs[::-1])
    )


def _understood(
    codecs: Sequence[Mapping[str, Any]], layout: ChunkLayout
) -> tuple[ChunkLayout, list[Any]] | None:
    """Split the codecs of Zarr 3 into a layout and numcodecs' codecs, if all of them are known."""
    of_bytes = []
    for codec in codecs:
        settings = codec.get("configuration", {})
        if codec["name"] == "transpose":
            axes = tuple(layout.stored_axes[axis] for axis in settings["order"])
            layout = replace(layout, stored_axes=axes)
        elif codec["name"] == "bytes":
            is_big = settings.get("endian") == "big"
            layout = replace(layout, dtype=layout.dtype.newbyteorder(">" if is_big else "<"))
        elif codec["name"] in _BYTE_CODECS:
            of_bytes.append({"id": codec["name"]})
        else:
            return None
    return layout, of_bytes


@dataclass(frozen=True, kw_only=True)
class _ChunkFiles(Places):
    """A file for each chunk. See Places for its methods."""

    files: ArrayFiles
    about_bytes: int
    known: Members | None  # what a listing found. Only a store's requests gain by the sizes.

    def within(self, grid: Box) -> Places:
        known = None
        if self.known and not self.files.folder.local:
            keys = map(self.files.key, indexes_in(grid))
            known = {key: self.known[key] for key in keys if key in self.known}
        return replace(self, known=known)

    def wanted(self, indexes: Sequence[Index]) -> list[Wanted | None]:
        return [self._wanted(self.files.key(index)) for index in indexes]

    @property
    def path_on_disk(self) -> Callable[[Index], str] | None:
        folder, key = self.files.folder, self.files.key
        return (lambda index: f"{folder.path}/{key(index)}") if folder.local else None

    def describe(self, index: Index) -> str:
        return f"chunk {self.files.key(index)}"

    def check_still_there(self) -> None:
        self.files.check_still_there()

    def _wanted(self, key: str) -> Wanted:
        file, seen = self.files.folder / key, (self.known or {}).get(key)
        if seen is None:
            return Wanted.whole(file, about_bytes=self.about_bytes)
        if seen[0] > REQUEST_BYTES:  # its pieces then come side by side
            return Wanted.of(file.as_seen(*seen), (0, seen[0]))
        return Wanted.whole(file.as_seen(*seen), about_bytes=seen[0])
