"""Paths and URLs behind one small type, on fsspec."""

from __future__ import annotations

import os
import posixpath
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, cast

from streampca.errors import InputError, MissingExtraError
from streampca.fs.failures import needs_extra
from streampca.fs.walk import local_stat, walk_local

PathLike = str | os.PathLike[str]
_REQUEST_BYTES = 4 << 20


@dataclass(frozen=True)
class Location:
    fs: Any
    path: str  # absolute, because a worker may have another working directory
    shown: str  # as the user wrote it, less any credentials

    @classmethod
    def of(cls, path: PathLike, storage_options: Mapping[str, Any] | None = None) -> Location:
        from fsspec.core import url_to_fs

        text = os.fspath(path)
        if "://" not in text:
            return cls(url_to_fs("/")[0], os.path.abspath(os.path.expanduser(text)), text)
        shown = re.sub(r"(?<=://)[^/@]*:[^/]*@|\?[^/]*=.*", "", text)
        options = dict(storage_options or {})
        if text.startswith(("s3://", "s3a://")):
            options["use_listings_cache"] = False  # a cached listing would hide a change
        try:
            fs, inner = url_to_fs(text, **options)
            return cls(fs, inner, shown)
        except ImportError as error:
            if text.startswith("s3"):
                raise MissingExtraError(f"{shown}: {needs_extra('s3')}") from error
            raise MissingExtraError(f"{shown}: {error}") from error
        except ValueError as error:
            raise InputError(f"{shown}: {error}") from error

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, posixpath.join(self.path, name), posixpath.join(self.shown, name))

    @property
    def local(self) -> bool:
        return "file" in self.fs.protocol

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        shown = posixpath.dirname(self.shown.rstrip("/")) or "."
        return Location(self.fs, posixpath.dirname(self.path), shown)

    @property
    def identity(self) -> str:
        """The same for every spelling of one place."""
        return os.path.realpath(self.path) if self.local else self.fs.unstrip_protocol(self.path)

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_folder(self) -> bool:
        return os.path.isdir(self.path) if self.local else bool(self.fs.isdir(self.path))

    def overlaps(self, other: Location) -> bool:
        mine, theirs = self.identity.rstrip("/") + "/", other.identity.rstrip("/") + "/"
        return mine.startswith(theirs) or theirs.startswith(mine)

    def stat(self) -> tuple[int, str]:
        """The size, and a stamp that changes when the file is written."""
        return local_stat(os.stat(self.path)) if self.local else _stat(self.fs.info(self.path))

    def walk(self) -> Iterator[tuple[str, int, str]]:
        """Relative path, size and stamp of every file below a folder, in no order."""
        if self.local:
            yield from walk_local(self.path, "")
        else:
            for path, info in self.fs.find(self.path, detail=True).items():
                if not path.endswith("/"):
                    yield path[len(self.path) :].lstrip("/"), *_stat(info)

    def children(self) -> list[Location]:
        with suppress(FileNotFoundError):
            paths = self.fs.ls(self.path, detail=False)
            return [self / posixpath.basename(path.rstrip("/")) for path in paths]
        return []

    def open(self, cache: bool = True) -> IO[bytes]:
        """Without `cache`, a store is asked for no more than is read."""
        if self.local:
            # Each reader of a pipe would take its start away from the next.
            if not os.path.isfile(self.path) and os.path.exists(self.path):
                if self.is_folder():
                    raise InputError(f"{self}: is a folder. Give the name of a file.")
                raise InputError(
                    f"{self}: is a pipe or a device, which cannot be read twice. Give the name of "
                    "a file (it may be compressed), or pass batches from Python."
                )
            return open(self.path, "rb")
        ahead = {"block_size": 2 * _REQUEST_BYTES} if cache else {"cache_type": "none"}
        return cast(IO[bytes], self.fs.open(self.path, "rb", **ahead))

    def read(self, ranges: Iterable[tuple[int, int]]) -> bytes:
        """Byte ranges within the file, joined. A store gets several requests at once."""
        if self.local:
            return b"".join(self.fs.cat_file(self.path, start, stop) for start, stop in ranges)
        cuts = [
            (at, min(at + _REQUEST_BYTES, stop))
            for start, stop in ranges
            for at in range(start, stop, _REQUEST_BYTES)
        ]
        starts, stops = [start for start, _ in cuts], [stop for _, stop in cuts]
        pieces = self.fs.cat_ranges([self.path] * len(cuts), starts, stops)
        for piece in pieces:
            if isinstance(piece, BaseException):
                raise piece
        return b"".join(pieces)

    @contextmanager
    def create(self, durable: bool = True) -> Iterator[IO[bytes]]:
        """Write a file that appears whole or not at all: if `durable`, even after a power cut."""
        if not self.local:
            stream = self.fs.open(self.path, "wb", autocommit=False, block_size=8 << 20)
            try:
                with stream:
                    yield stream
                stream.commit()
            except BaseException:
                with suppress(Exception):
                    stream.discard()
                raise
            return
        folder = os.path.dirname(self.path)
        os.makedirs(folder, exist_ok=True)
        draft = os.path.join(folder, f".{self.name[:200]}.{uuid.uuid4().hex[:12]}.tmp")
        try:
            with open(draft, "wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(draft, self.path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.fs.rm(self.path, recursive=True)


def _stat(info: Mapping[str, Any]) -> tuple[int, str]:
    marks = (info.get(key) for key in ("ETag", "etag", "md5Hash", "mtime", "created"))
    return info["size"], f"{info['size']}-{next(filter(None, marks), '')}"


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts part.2 before part.10."""
    return [(int(run), "") if run.isdecimal() else (-1, run) for run in re.split(r"(\d+)", name)]
