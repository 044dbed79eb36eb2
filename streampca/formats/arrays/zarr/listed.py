"""A read-only store for zarr that knows its listing, so that zarr need not probe for files."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from typing import Any

from zarr.abc.store import Store

from streampca.formats.arrays.zarr.files import Members, is_complete, members_below
from streampca.fs.failures import changed_while_read
from streampca.fs.fetch.ahead import fetch_each
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location
from streampca.fs.stamps import MembersWithContents

_METADATA = re.compile(r"(^|/)(zarr\.json|\.zarray|\.zgroup|\.zattrs|\.zmetadata)$")
# The first chunk of an array of one dimension, or of none, is mostly all of a coordinate.
_FIRST_LABELS = re.compile(r"(^|/)(?!c/|\d+/)[^/]+/(c|c/0|0)$")
_MOST_LABEL_BYTES = 256 << 10
# What is fetched on opening, in two round trips at most. Any more is fetched when it is asked for.
_MOST_FILES, _MOST_BYTES = 256, 8 << 20


class ListedStore(Store):
    """Serves a folder's files to zarr. Metadata and small labels are fetched all at once."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, folder: Location, members: Members | None) -> None:
        """`members` is the folder's listing. With none, every file is asked for."""
        super().__init__(read_only=True)
        self.folder, self._members = folder, members
        self._held = dict(members.contents) if isinstance(members, MembersWithContents) else {}
        if members and not folder.local:
            keys = [key for key in _needed_on_opening(members) if key not in self._held]
            wanted = [Wanted.whole(self._file(key), about_bytes=members[key][0]) for key in keys]
            for key, fetched in zip(keys, fetch_each(wanted, absent_ok=True), strict=True):
                if fetched is not None:
                    self._held[key] = bytes(fetched.read(0, fetched.size))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ListedStore) and other.folder == self.folder

    def __str__(self) -> str:
        return str(self.folder)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the listing behind, which a task that reads chunks has no use for."""
        return ListedStore, (self.folder, None)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        """Return a file or some of it, or None if it is absent."""
        if self._is_unlisted(key):
            return None
        if key in self._held and byte_range is None:
            data: bytes | memoryview | None = self._held[key]
        elif self.folder.local and _METADATA.search(key):  # quicker than a thread's start
            data = self._read(key, byte_range)
        else:
            data = await asyncio.to_thread(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> list[Any]:
        """Return some ranges of files."""
        return await asyncio.gather(*(self.get(key, prototype, each) for key, each in key_ranges))

    async def exists(self, key: str) -> bool:
        """Tell whether a file is there."""
        return not self._is_unlisted(key) and await asyncio.to_thread((self.folder / key).is_file)

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        """Yield the path of each file below a folder."""
        inside = prefix.strip("/")
        if self._members:
            paths: Iterable[str] = members_below(self._members, inside)
        else:
            paths = await asyncio.to_thread(_paths_below, self.folder / inside)
        for path in paths:
            yield f"{inside}/{path}".lstrip("/")

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """Yield the names in a folder."""
        inside = prefix.strip("/")
        if self._members:
            names = [path.partition("/")[0] for path in members_below(self._members, inside)]
        else:
            folder = self.folder / inside if inside else self.folder
            names = await asyncio.to_thread(folder.names)
        for name in dict.fromkeys(names):
            yield name

    def list(self) -> AsyncIterator[str]:
        """Yield the path of every file."""
        return self.list_prefix("")

    async def set(self, key: str, value: Any) -> None:
        """Refuse to write."""
        self._check_writable()

    async def delete(self, key: str) -> None:
        """Refuse to delete."""
        self._check_writable()

    def _is_unlisted(self, key: str) -> bool:
        return is_complete(self._members, self.folder) and key not in (self._members or ())

    def _file(self, key: str) -> Location:
        """Return a file, as it was listed if it was."""
        seen = (self._members or {}).get(key)
        return (self.folder / key).as_seen(*seen) if seen else self.folder / key

    def _read(self, key: str, byte_range: Any) -> bytes | memoryview | None:
        file = self._file(key)
        try:
            start, stop = _start_and_stop(file, byte_range)
            if not file.local:
                return file.download(start, stop)
            with open(file.path, "rb") as stream:
                stream.seek(start)
                return stream.read(-1 if stop is None else stop - start)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            if file.seen:
                raise changed_while_read(file) from None
            return None


def _needed_on_opening(members: Members) -> list[str]:
    """Return the files that opening is likely to read, metadata and the shallowest first."""
    metadata = sorted(filter(_METADATA.search, members), key=lambda key: key.count("/"))
    labels = filter(_FIRST_LABELS.search, members)
    keys: list[str] = []
    total = 0
    for key in [*metadata, *(key for key in labels if members[key][0] <= _MOST_LABEL_BYTES)]:
        if len(keys) < _MOST_FILES and total + members[key][0] <= _MOST_BYTES:
            keys.append(key)
            total += members[key][0]
    return keys


def _paths_below(folder: Location) -> list[str]:
    return [path for path, _, _ in folder.walk()]


def _start_and_stop(file: Location, byte_range: Any) -> tuple[int, int | None]:
    """Return the bounds of one of zarr's three kinds of range, or of the whole file."""
    if byte_range is None:
        return 0, None
    if hasattr(byte_range, "start"):
        return byte_range.start, byte_range.end
    size = file.stat()[0]
    if hasattr(byte_range, "suffix"):
        return max(size - byte_range.suffix, 0), size
    return byte_range.offset, size
