"""What is asked of a store, in the calls that every fsspec file system has."""

import errno
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from streampca.fs.pool import at_once
from streampca.fs.stores.retries import retried

Stat = tuple[int, str]  # a file's size, and a stamp that changes when it is written
Listed = tuple[str, int, str]  # a file's path within a folder, its size and its stamp

# What stores and servers call the thing that changes with a file's content, best first.
_VERSION_KEYS = (
    *("ETag", "etag", "md5Hash", "Content-MD5", "Digest", "CRC", "sha"),
    *("mtime", "Last-Modified", "last_modified", "modify", "modificationTime", "created"),
)

NO_BYTES = memoryview(b"")


@dataclass(frozen=True, kw_only=True)
class Found:
    """What has a name: a file, a folder, or nothing. In a store it can be both."""

    file: Stat | None = None
    below: Sequence[Listed] | None = None  # the files of a folder, at any depth


@dataclass(frozen=True, kw_only=True)
class Reply:
    """Some bytes of a file. There are fewer than were asked for only at its end."""

    data: memoryview
    stat: Stat | None = None  # of the file that they came from, if the reply tells


class Store:
    """Any file system of fsspec. Its subclasses do the same in fewer requests, or more surely.

    No method takes a failed request for a file that is not there.
    """

    tells_stamps = False  # whether every Reply has a `stat`

    def __init__(self, fs: Any) -> None:
        self.fs = fs

    def stat(self, path: str) -> Stat | None:
        """Describe the file of this name, if there is one."""
        info = self._info(path)
        return stat_from(info) if info and info["type"] != "directory" else None

    def is_folder(self, path: str) -> bool:
        """Tell whether it is a folder, or the prefix of some keys."""
        info = self._info(path)
        return bool(info and info["type"] == "directory")

    def look(self, path: str) -> Found:
        """Return what has this name."""
        info = self._info(path)
        if info is None:
            return Found()
        if info["type"] == "directory":
            return Found(below=self.walk(path))
        return Found(file=stat_from(info))

    def walk(self, folder: str) -> list[Listed]:
        """Return the files below a folder, which need not exist."""
        top = f"{folder.rstrip('/')}/" if folder else ""
        found = retried(self.fs.find, folder, detail=True)
        return [
            (path[len(top) :], *stat_from(info))
            for path, info in found.items()
            if path.startswith(top) and not path.endswith("/")
        ]

    def names_in(self, folder: str) -> list[str]:
        """Return the names of the files and folders directly in a folder, which need not exist."""
        with suppress(FileNotFoundError):
            paths = retried(self.fs.ls, folder, detail=False)
            return [path.rstrip("/").rpartition("/")[2] for path in paths]
        return []

    def glob(self, top: str, pattern: str) -> dict[str, Found]:
        """Return the matches of `top + pattern` by their paths after `top`, which ends in "/"."""
        matches = retried(self.fs.glob, top + pattern, detail=True)

        def describe(path: str) -> Found:
            info = matches[path]
            is_known = info["type"] != "directory" and info["size"] is not None
            return Found(file=stat_from(info)) if is_known else self.look(path)

        names = (path[len(top) :].rstrip("/") for path in matches)
        return dict(zip(names, at_once(describe, matches), strict=True))

    def stamps(self, paths: Sequence[str], folders: Sequence[str]) -> dict[str, str]:
        """Return the stamps of as many files as a few listings show. Some lie in `folders`."""
        return {
            f"{folder.rstrip('/')}/{name}": stamp
            for folder, files in zip(folders, at_once(self.walk, folders), strict=True)
            for name, _, stamp in files
        }

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        """Return a range of a file, or with no `stop` all from `start` on."""
        data = retried(self.fs.cat_file, path, start=start or None, end=stop)
        return Reply(data=memoryview(data))

    def put(self, path: str, data: bytes) -> None:
        """Write a file that is in memory, whole or not at all."""
        with self.upload(path, may_replace=lambda: True) as file:
            file.write(data)

    @contextmanager
    def upload(self, path: str, *, may_replace: Callable[[], bool]) -> Iterator[IO[bytes]]:
        """Write a file that appears if the block succeeds. See `Location.create`."""
        stream = self.fs.open(path, "wb", autocommit=False)
        try:
            with stream:
                yield stream
            if not may_replace() and self.stat(path):
                raise name_is_taken()
            stream.commit()
        except BaseException:
            with suppress(Exception):
                stream.discard()
            raise

    def copy(self, source: str, path: str, size: int) -> None:
        """Copy a file of this size within the store."""
        retried(self.fs.cp_file, source, path)

    def delete(self, paths: Sequence[str]) -> list[str]:
        """Remove these files and never a folder. Return those that the store refused."""

        def remove(path: str) -> None:
            with suppress(FileNotFoundError):
                retried(self.fs.rm_file, path)

        at_once(remove, paths)
        return []

    def _info(self, path: str) -> Mapping[str, Any] | None:
        with suppress(FileNotFoundError):
            return dict(retried(self.fs.info, path))
        return None


def stat_from(info: Mapping[str, Any]) -> Stat:
    """Read what a store says of a file. The stamp ends in "-" if that is only the size."""
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
    if version == info.get("etag"):  # Azure leaves out the quotes in listings
        version = version.strip('"')
    return info["size"], f"{info['size']}-{version}"


def name_is_taken() -> FileExistsError:
    """Return the error for a file that appeared just before ours was to."""
    return FileExistsError(errno.EEXIST, "something else has taken the name")
