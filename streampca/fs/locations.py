"""Paths and URLs behind one small type, on fsspec."""

from __future__ import annotations

import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any, cast

from streampca.errors import InputError
from streampca.fs.atomic import create_on_disk
from streampca.fs.failures import changed_while_read, without_credentials
from streampca.fs.paths import normal_path, resolve
from streampca.fs.seekable import OneBlock, seekable_file
from streampca.fs.stores import protocol_of, store_of
from streampca.fs.stores.store import NO_BYTES, Listed, Stat, Store
from streampca.fs.walk import local_stat, walk_local

PathLike = str | os.PathLike[str]

# What an open file fetches at a time: long enough to outweigh a request's delay.
_BLOCK_BYTES = 8 << 20
# What opening a file of unknown size fetches. Most models and summaries are smaller.
_FIRST_BYTES = 1 << 20
_DIGITS = re.compile(r"(\d+)")


@dataclass(frozen=True, repr=False)
class Location:
    """A file or folder, on a disk or in a store. It can be sent to a worker."""

    fs: Any
    path: str  # absolute, because a worker may have another working directory
    shown: str  # as the user wrote it, less any credentials
    # The path, size and stamp of the remote file whose bytes are meant. See `as_seen`.
    seen: Listed | None = field(default=None, compare=False)

    @classmethod
    def of(cls, path: PathLike, storage_options: Mapping[str, Any] | None = None) -> Location:
        """Return the location that a path or URL names."""
        text = os.fspath(path)
        fs, inner = resolve(text, storage_options)
        return cls(fs, inner, without_credentials(text).replace(os.sep, "/"))

    def __str__(self) -> str:
        return self.shown

    def __repr__(self) -> str:
        return f"Location({self.shown!r})"

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, _joined(self.path, name), _joined(self.shown, name))

    @property
    def protocol(self) -> str:
        """The usual name of its file system, such as "file", "s3" or "http"."""
        return protocol_of(self.fs)

    @property
    def store(self) -> Store:
        """The requests that can be sent about a location that is not local."""
        return store_of(self.fs)

    @property
    def local(self) -> bool:
        """Whether the operating system can open `path`."""
        return self.protocol == "file"

    @property
    def name(self) -> str:
        """The last part of the path, without the query of a web address."""
        has_query = "?" in self.path and self.protocol == "http"
        return (self.path.partition("?")[0] if has_query else self.path).rpartition("/")[2]

    @property
    def parent(self) -> Location:
        """The folder that holds it. The root is its own parent."""
        # Only the system knows where a drive or a network share begins.
        path = os.path.dirname(self.path) if self.local else posixpath.dirname(self.path)
        return Location(self.fs, path, posixpath.dirname(self.shown.rstrip("/")) or ".")

    @property
    def real(self) -> Location:
        """The place that its links lead to, shown under the same name."""
        return replace(self, path=normal_path(os.path.realpath(self.path))) if self.local else self

    @property
    def identity(self) -> str:
        """A text that is the same for every spelling of one place."""
        return self.real.path if self.local else str(self.fs.unstrip_protocol(self.path))

    def as_seen(self, size: int, stamp: str) -> Location:
        """Return the file as it was listed. Bytes of any other version of it are then refused."""
        if self.local:
            return self
        return Location(self.fs, self.path, self.shown, (self.path, size, stamp))

    @property
    def is_pinned(self) -> bool:
        """Whether each download proves that its bytes are of the file `as_seen`."""
        return self._seen_stat() is not None and self.store.tells_stamps

    def exists(self) -> bool:
        """Tell whether a file or folder is there."""
        return os.path.exists(self.path) if self.local else self.is_file() or self.is_folder()

    def is_file(self) -> bool:
        """Tell whether a file is there."""
        return os.path.isfile(self.path) if self.local else bool(self.store.stat(self.path))

    def is_folder(self) -> bool:
        """Tell whether it is a folder, or in a store the prefix of some keys."""
        return os.path.isdir(self.path) if self.local else self.store.is_folder(self.path)

    def overlaps(self, other: Location) -> bool:
        """Tell whether the two are one place, or one lies inside the other."""
        with suppress(OSError):
            if self.local and other.local and os.path.samefile(self.path, other.path):
                return True
        mine, theirs = self.identity.rstrip("/") + "/", other.identity.rstrip("/") + "/"
        return mine.startswith(theirs) or theirs.startswith(mine)

    def stat(self) -> Stat:
        """Return the size, and a stamp that changes when the file is written."""
        if self.local:
            return local_stat(os.stat(self.path))
        if stat := self.store.stat(self.path):
            return stat
        raise FileNotFoundError(self.path)

    def walk(self) -> Iterator[Listed]:
        """Yield the relative path, size and stamp of every file below a folder, in no order."""
        yield from walk_local(self.path) if self.local else self.store.walk(self.path)

    def names(self) -> list[str]:
        """Return the names of what lies directly in a folder, which need not exist."""
        if not self.local:
            return self.store.names_in(self.path)
        with suppress(FileNotFoundError):
            return os.listdir(self.path)
        return []

    def open(self, cache: bool = True) -> IO[bytes]:
        """Open a file for reading. Without `cache`, a store is asked for no more than is read."""
        if not self.local:
            return self._open_remote(cache)
        if not os.path.isfile(self.path) and os.path.exists(self.path):
            if self.is_folder():
                raise InputError(f"{self}: is a folder. Give the name of a file.")
            # Each reader of a pipe would take its start away from the next.
            raise InputError(
                f"{self}: is a pipe or a device, which cannot be read twice. Give the name of "
                "a file (it may be compressed), or pass batches from Python."
            )
        return open(self.path, "rb")

    def download(self, start: int, stop: int | None) -> memoryview:
        """Return a range of a remote file, or with no `stop` the rest of it, in one request.

        A failed request is tried again. A file that is no longer `as_seen` is refused.
        """
        if start == stop:
            return NO_BYTES
        reply, seen = self.store.get(self.path, start, stop), self._seen_stat()
        if seen and reply.stat and reply.stat != seen:
            raise changed_while_read(self)
        if stop is not None and len(reply.data) != stop - start:
            raise EOFError("it is truncated, or was cut short while being read")
        return reply.data

    def read_bytes(self) -> bytes:
        """Return all of a file."""
        if not self.local:
            return bytes(self.download(0, None))
        with self.open() as file:
            return file.read()

    def write_bytes(self, data: bytes, durable: bool = True) -> None:
        """Write or replace a file, which appears whole or not at all."""
        if not self.local:
            self.store.put(self.path, data)
            return
        with self.create(durable) as file:
            file.write(data)

    def create(
        self, durable: bool = True, *, may_replace: Callable[[], bool] = lambda: True
    ) -> AbstractContextManager[IO[bytes]]:
        """Write a file that appears whole or not at all: if `durable`, even after a power cut.

        `may_replace` is asked just before it appears. If it says no and the name is taken,
        FileExistsError is raised.
        """
        if self.local:
            return create_on_disk(self.path, durable=durable, may_replace=may_replace)
        return self.store.upload(self.path, may_replace=may_replace)

    def remove(self) -> None:
        """Remove one file, if it is there. A folder is never removed with what it holds."""
        with suppress(FileNotFoundError):
            if self.local:
                os.unlink(self.path)
            else:
                self.store.delete([self.path])

    def _seen_stat(self) -> Stat | None:
        """Return what `as_seen` was told, unless this is a copy with another path."""
        return self.seen[1:] if self.seen and self.seen[0] == self.path else None

    def _open_remote(self, cache: bool) -> IO[bytes]:
        stat, start = self._seen_stat(), NO_BYTES
        if stat is None and cache:
            reply = self.store.get(self.path, 0, _FIRST_BYTES)
            stat, start = reply.stat, reply.data
            if len(start) < _FIRST_BYTES:
                return io.BytesIO(start)
        size, stamp = stat or self.stat()
        if size is None:  # a web server that does not tell it can only be read as a stream
            return cast(IO[bytes], self.fs.open(self.path, "rb"))
        block = OneBlock(
            self.as_seen(size, stamp).download,
            size=size,
            block_bytes=_BLOCK_BYTES if cache else 0,
            start=start if stat else NO_BYTES,
        )
        return seekable_file(block.read_into, size)


def _joined(folder: str, name: str) -> str:
    """Join as `posixpath.join` does, which is slow for thousands of ordinary names."""
    is_ordinary = folder and folder[-1] != "/" and name[:1] != "/"
    return f"{folder}/{name}" if is_ordinary else posixpath.join(folder, name)


def natural_order(name: str) -> tuple[str | int, ...]:
    """Return a sort key that puts part.2 before part.10: texts and numbers in turn."""
    runs: list[Any] = _DIGITS.split(name)
    runs[1::2] = map(int, runs[1::2])
    return tuple(runs)
