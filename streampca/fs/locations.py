"""Paths and URLs behind one small type, on fsspec."""

from __future__ import annotations

import os
import posixpath
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any, cast

from streampca.errors import InputError
from streampca.fs.atomic import create_in_store, create_on_disk
from streampca.fs.failures import without_credentials
from streampca.fs.paths import normal_path, resolve
from streampca.fs.pool import REQUESTS_AT_ONCE as REQUESTS_AT_ONCE
from streampca.fs.pool import at_once
from streampca.fs.walk import local_stat, walk_local

PathLike = str | os.PathLike[str]

# Long enough to outweigh a request's delay, and short enough that a part makes several.
_REQUEST_BYTES = 4 << 20
# The step of an HTTP date, and a little for the lag of the clock that dates files.
_DATE_SECONDS = 1.02
# What stores and servers call the thing that changes with a file's content, best first.
_VERSION_KEYS = (
    *("ETag", "etag", "md5Hash", "Content-MD5", "Digest", "CRC", "sha"),
    *("mtime", "Last-Modified", "last_modified", "modify", "modificationTime", "created"),
)


@dataclass(frozen=True, repr=False)
class Location:
    """A file or folder, on a disk or in a store. It can be sent to a worker."""

    fs: Any
    path: str  # absolute, because a worker may have another working directory
    shown: str  # as the user wrote it, less any credentials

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
        return Location(self.fs, posixpath.join(self.path, name), posixpath.join(self.shown, name))

    @property
    def protocol(self) -> str:
        """The usual name of its file system, such as "file", "s3" or "http"."""
        names = self.fs.protocol
        return str(names if isinstance(names, str) else names[0])

    @property
    def local(self) -> bool:
        """Whether the operating system can open `path`."""
        return self.protocol == "file"

    @property
    def name(self) -> str:
        """The last part of the path, without the query of a web address."""
        is_web = self.protocol == "http"
        return posixpath.basename(self.path.partition("?")[0] if is_web else self.path)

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

    def exists(self) -> bool:
        """Tell whether a file or folder is there."""
        return bool(self.fs.exists(self.path))

    def is_folder(self) -> bool:
        """Tell whether it is a folder, or in a store the prefix of some keys."""
        return os.path.isdir(self.path) if self.local else bool(self.fs.isdir(self.path))

    def overlaps(self, other: Location) -> bool:
        """Tell whether the two are one place, or one lies inside the other."""
        with suppress(OSError):
            if self.local and other.local and os.path.samefile(self.path, other.path):
                return True
        mine, theirs = self.identity.rstrip("/") + "/", other.identity.rstrip("/") + "/"
        return mine.startswith(theirs) or theirs.startswith(mine)

    def stat(self) -> tuple[int, str]:
        """Return the size, and a stamp that changes when the file is written."""
        if self.local:
            return local_stat(os.stat(self.path))
        return _size_and_stamp(self.fs.info(self.path))

    def walk(self) -> Iterator[tuple[str, int, str]]:
        """Yield the relative path, size and stamp of every file below a folder, in no order."""
        if self.local:
            yield from walk_local(self.path, "")
            return
        found = self.fs.find(self.path, detail=True)
        files = {path: info for path, info in found.items() if not path.endswith("/")}
        # A web server's index gives nothing but names.
        bare = [path for path, info in files.items() if info["size"] is None]
        files.update(zip(bare, at_once(self.fs.info, bare), strict=True))
        for path, info in files.items():
            yield path[len(self.path) :].lstrip("/"), *_size_and_stamp(info)

    def children(self) -> list[Location]:
        """Return what lies directly in a folder, which need not exist."""
        with suppress(FileNotFoundError):
            paths = self.fs.ls(self.path, detail=False)
            return [self / posixpath.basename(path.rstrip("/")) for path in paths]
        return []

    def open(self, cache: bool = True) -> IO[bytes]:
        """Open a file for reading. Without `cache`, a store is asked for no more than is read."""
        if not self.local:
            ahead = {"block_size": 2 * _REQUEST_BYTES} if cache else {"cache_type": "none"}
            return cast(IO[bytes], self.fs.open(self.path, "rb", **ahead))
        if not os.path.isfile(self.path) and os.path.exists(self.path):
            if self.is_folder():
                raise InputError(f"{self}: is a folder. Give the name of a file.")
            # Each reader of a pipe would take its start away from the next.
            raise InputError(
                f"{self}: is a pipe or a device, which cannot be read twice. Give the name of "
                "a file (it may be compressed), or pass batches from Python."
            )
        return open(self.path, "rb")

    def read(self, ranges: Iterable[tuple[int, int]]) -> bytes:
        """Return byte ranges of the file, joined. A store gets several requests at once."""
        if self.local:
            return b"".join(self.fs.cat_file(self.path, start, stop) for start, stop in ranges)
        starts, stops = [], []
        for start, stop in ranges:
            for offset in range(start, stop, _REQUEST_BYTES):
                starts.append(offset)
                stops.append(min(offset + _REQUEST_BYTES, stop))
        replies = self.fs.cat_ranges([self.path] * len(starts), starts, stops)
        return b"".join(map(_requested_bytes, replies, starts, stops))

    def create(
        self, durable: bool = True, *, may_replace: Callable[[], bool] = lambda: True
    ) -> AbstractContextManager[IO[bytes]]:
        """Write a file that appears whole or not at all: if `durable`, even after a power cut.

        `may_replace` is asked just before it appears. If it says no and the name is taken,
        FileExistsError is raised.
        """
        if self.local:
            return create_on_disk(self.path, durable=durable, may_replace=may_replace)
        return create_in_store(self.fs, self.path, may_replace=may_replace)

    def remove(self) -> None:
        """Remove one file, if it is there. A folder is never removed with what it holds."""
        with suppress(FileNotFoundError):
            self.fs.rm_file(self.path)


def natural_order(name: str) -> list[tuple[int, str]]:
    """Return a sort key that puts part.2 before part.10."""
    return [(int(run), "") if run.isdecimal() else (-1, run) for run in re.split(r"(\d+)", name)]


def _size_and_stamp(info: Mapping[str, Any]) -> tuple[int, str]:
    """Read what a store says of a file. The stamp ends in "-" if that is only the size."""
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
    if version == info.get("Last-Modified"):
        _wait_out_the_second(version)
    return info["size"], f"{info['size']}-{version}"


def _wait_out_the_second(date: str) -> None:
    """Wait while another write could still get the same HTTP date, which counts whole seconds."""
    from email.utils import parsedate_to_datetime

    with suppress(ValueError):
        left = parsedate_to_datetime(date).timestamp() + _DATE_SECONDS - time.time()
        if 0 < left <= _DATE_SECONDS:
            time.sleep(left)


def _requested_bytes(reply: bytes | BaseException, start: int, stop: int) -> bytes:
    if isinstance(reply, BaseException):
        raise reply
    # A web server that knows no ranges sends the whole file.
    return reply[start:stop] if len(reply) > stop - start else reply
