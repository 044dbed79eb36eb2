"""Chunks inside shards, found by each shard's index. An index is read once, when parts are cut."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from streampca.core.tiles import Array
from streampca.formats.arrays.boxes import (
    Box,
    Index,
    chunk_counts,
    chunks_in,
    overlap,
    shape_of,
    whole_box,
    with_side,
)
from streampca.formats.arrays.readers.codecs import Decoder
from streampca.formats.arrays.readers.places import ABSENT, Extents, Places
from streampca.formats.arrays.zarr.files import ArrayFiles, Members, is_complete
from streampca.fs.failures import explain_read_errors
from streampca.fs.fetch.ahead import fetch_each
from streampca.fs.fetch.fetched import Fetched
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location
from streampca.fs.pool import REQUESTS_AT_ONCE, at_once

# An index has an offset and a length for each chunk. Both are all ones if the chunk is absent.
_ENTRY_BYTES = 16
_CHECKSUM_BYTES = 4
# Indexes are kept for the next pass up to this size, and half of it is fetched ahead at most.
_KEPT_BYTES = 16 << 20
_BOOKKEEPING_BYTES = 1024  # for each index; it outweighs a short one


@dataclass(frozen=True, kw_only=True)
class _InShards(Places):
    """Some chunks whose places in their shards are known. See Places for its methods."""

    files: ArrayFiles
    per_shard: tuple[int, ...]  # the chunks along each axis
    extents: Extents
    shards: Mapping[Index, Location]  # each as it was when its index was read

    def within(self, grid: Box) -> Places:
        return replace(self, extents=self.extents.within(grid))

    def wanted(self, indexes: Sequence[Index]) -> list[Wanted | None]:
        return [self.extents.wanted(index, self.shards[self._shard(index)]) for index in indexes]

    def describe(self, index: Index) -> str:
        return f"shard {self.files.key(self._shard(index))}"

    def check_still_there(self) -> None:
        self.files.check_still_there()

    def _shard(self, index: Index) -> Index:
        return tuple(map(int.__floordiv__, index, self.per_shard))


@dataclass(frozen=True, kw_only=True)
class Shards(Places):
    """All the chunks of a sharded array. See Places for its methods."""

    name: str
    files: ArrayFiles
    members: Members | None
    counts: tuple[int, ...]  # of the array's chunks
    per_shard: tuple[int, ...]
    index_is_first: bool
    has_checksum: bool
    _read: dict[Index, tuple[Location, Array]] = field(default_factory=dict)

    @classmethod
    def of(cls, array: Any, name: str, files: ArrayFiles, members: Members | None) -> Shards | None:
        """Describe an open array's shards, or return None if only zarr can decode their index."""
        sharding, *further = array.metadata.to_dict()["codecs"]
        settings = sharding["configuration"]
        names = [codec["name"] for codec in settings["index_codecs"]]
        endian = settings["index_codecs"][0].get("configuration", {}).get("endian")
        if further or names not in (["bytes"], ["bytes", "crc32c"]) or endian == "big":
            return None
        return cls(
            name=name,
            files=files,
            members=members,
            counts=chunk_counts(array.shape, array.chunks),
            per_shard=chunk_counts(array.shards, array.chunks),
            index_is_first=settings.get("index_location") == "start",
            has_checksum="crc32c" in names,
        )

    def within(self, grid: Box) -> _InShards:
        table = np.empty((*shape_of(grid), 2), np.int64)
        shards, files = chunks_in(grid, self.per_shard), {}
        for number, shard in enumerate(shards):
            if shard not in self._read:
                self._read_indexes(shards[number : number + REQUESTS_AT_ONCE])
            files[shard], entries = self._read[shard]
            in_shard, in_grid = overlap(grid, shard, self.per_shard)
            table[in_grid] = entries[in_shard]
        extents = Extents(grid=grid, table=table)
        return _InShards(files=self.files, per_shard=self.per_shard, extents=extents, shards=files)

    def wanted(self, indexes: Sequence[Index]) -> list[Wanted | None]:
        return self.within(whole_box(self.counts)).wanted(indexes)

    def lacks_any(self) -> bool:
        """Tell whether any chunk is absent. This reads every index."""
        whole, length, step = whole_box(self.counts), self.counts[0], self.per_shard[0]
        rows = (with_side(whole, 0, at, min(at + step, length)) for at in range(0, length, step))
        return any(self.within(row).extents.lacks_any for row in rows)

    @property
    def _index_bytes(self) -> int:
        return _ENTRY_BYTES * prod(self.per_shard) + (_CHECKSUM_BYTES if self.has_checksum else 0)

    def _read_indexes(self, needed: list[Index]) -> None:
        """Read the indexes of these shards side by side, and of those that are likely next."""
        most = min(max(_KEPT_BYTES // 2 // self._index_bytes, 1), REQUESTS_AT_ONCE)
        if len(self._read) * max(self._index_bytes, _BOOKKEEPING_BYTES) > _KEPT_BYTES // 2:
            self._read.clear()
        likely = dict.fromkeys(needed + self._shards_after(needed[-1], most))
        shards = [shard for shard in likely if shard not in self._read][:most]
        with explain_read_errors(self.name):
            must_ask = not (self.members or self.files.folder.local)
            found = at_once(self._find, shards, remote=must_ask)
            wanted = [
                Wanted.of(file, self._index_range(size)) for file, size in found if size is not None
            ]
            replies = fetch_each(wanted, absent_ok=True)
        for shard, (file, size) in zip(shards, found, strict=True):
            with explain_read_errors(f"{self.name}, shard {self.files.key(shard)}"):
                fetched = None if size is None else next(replies)
                self._read[shard] = file, self._table(fetched, size or 0)

    def _shards_after(self, shard: Index, most: int) -> list[Index]:
        counts = chunk_counts(self.counts, self.per_shard)
        first = int(np.ravel_multi_index(shard, counts))
        numbers = np.unravel_index(np.arange(first, min(first + most, prod(counts))), counts)
        return list(map(tuple, np.transpose(numbers).tolist()))

    def _find(self, shard: Index) -> tuple[Location, int | None]:
        """Return a shard's file as it is now, and its size, which is None if it is absent."""
        key = self.files.key(shard)
        file, seen = self.files.folder / key, (self.members or {}).get(key)
        if seen is None and not is_complete(self.members, self.files.folder):
            with suppress(FileNotFoundError):
                seen = file.stat()
        return (file.as_seen(*seen), seen[0]) if seen else (file, None)

    def _index_range(self, size: int) -> tuple[int, int]:
        length = min(self._index_bytes, size)
        return (0, length) if self.index_is_first else (size - length, size)

    def _table(self, fetched: Fetched | None, size: int) -> Array:
        """Decode and check one index."""
        if fetched is None:
            return np.broadcast_to(ABSENT, (*self.per_shard, 2))
        if size < self._index_bytes:
            raise EOFError("it is truncated" if size else "it is empty")
        table = np.empty((*self.per_shard, 2), "<i8")
        decoder = Decoder([{"id": "crc32c"}] if self.has_checksum else [])
        decoder.decode_into(
            fetched.read(*self._index_range(size)), table.reshape(-1).view(np.uint8)
        )
        present = table[(table != ABSENT).any(axis=-1)]
        if ((present < 0) | (present > size)).any() or (present.sum(axis=1) > size).any():
            raise EOFError("its index points past its end")
        return table
