"""S3 and the stores that copy it. fsspec's general calls take several round trips for each."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from streampca.fs.pool import Begun, at_once
from streampca.fs.stores.bodies import room_for
from streampca.fs.stores.globs import is_one_level, matcher, matches_among
from streampca.fs.stores.retries import retried, status_of
from streampca.fs.stores.s3_calls import call
from streampca.fs.stores.s3_upload import Upload
from streampca.fs.stores.store import NO_BYTES, Found, Listed, Reply, Stat, Store

_PAGE_KEYS = 1000  # the most that one request lists or removes
# Files are stamped by listing runs of this many. The rest of a page is for keys between them.
_RUN_KEYS = 500
# Asking for so few files one by one costs less than a listing.
_FEW_KEYS = 4
# Larger keys are copied in parts, side by side.
_ONE_COPY_BYTES = 128 << 20
_RANGE_NOT_SATISFIABLE = 416


class S3Store(Store):
    """A store of keys in order, which one request lists by the thousand."""

    tells_stamps = True

    def stat(self, path: str) -> Stat | None:
        if "/" in path.strip("/"):  # else it is a bucket
            with suppress(FileNotFoundError):
                reply = call(self.fs, "head_object", path)
                return _stat(reply["ContentLength"], reply)
        return None

    def is_folder(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            page = self._page(_as_prefix(path), MaxKeys=1)
            return bool(page.get("Contents")) or "/" not in path.strip("/")
        return False

    def look(self, path: str) -> Found:
        """Ask for the key and for the folder at once. A policy may allow only one of them."""
        asking = Begun(lambda: self.stat(path))
        try:
            keys = self._keys(_as_prefix(path))
        except PermissionError:
            if file := asking.result():
                return Found(file=file)
            raise
        if not keys:
            return Found(file=asking.result())
        file = None
        with suppress(PermissionError):
            file = asking.result()
        return Found(file=file, below=_files(keys, _as_prefix(path)))

    def walk(self, folder: str) -> list[Listed]:
        return _files(self._keys(_as_prefix(folder)), _as_prefix(folder))

    def names_in(self, folder: str) -> list[str]:
        top = _as_prefix(folder)
        return [key[len(top) :].rstrip("/") for key in self._keys(top, Delimiter="/") if key != top]

    def glob(self, top: str, pattern: str) -> dict[str, Found]:
        """Match the keys of one listing, which starts at the letters before the first wildcard."""
        if not top:
            raise ValueError("the name of a bucket may hold no wildcard")
        prefix = top + re.split(r"[*?\[]", pattern)[0]
        if is_one_level(pattern):  # the folders beside the files may be vast
            keys = self._keys(prefix, Delimiter="/")
            folders = (key[len(top) : -1] for key in keys if key.endswith("/"))
            if not any(map(matcher(pattern), folders)):
                return matches_among(_files(keys, top), pattern)
        return matches_among(_files(self._keys(prefix), top), pattern)

    def stamps(self, paths: Sequence[str], folders: Sequence[str]) -> dict[str, str]:
        """List just the stretches of keys that the files lie in, side by side."""
        ordered = sorted(paths)
        runs = [ordered[first : first + _RUN_KEYS] for first in range(0, len(ordered), _RUN_KEYS)]
        listed = at_once(self._stretch, [run for run in runs if len(run) > _FEW_KEYS])
        return {key: stamp for keys in listed for key, (_, stamp) in keys.items()}

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        span = {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"}
        room = room_for(start, stop)
        try:
            reply = call(self.fs, "get_object", path, room, **(span if start or stop else {}))
        except OSError as error:
            if status_of(error) != _RANGE_NOT_SATISFIABLE:
                raise
            return Reply(data=NO_BYTES, stat=self.stat(path))
        data = reply["Body"]
        if "ContentRange" not in reply:
            # A store that ignores ranges has sent it all, which a view would keep in memory.
            part = memoryview(bytes(data[start:stop])) if start or stop else data
            return Reply(data=part, stat=_stat(len(data), reply))
        return Reply(data=data, stat=_stat(int(reply["ContentRange"].rpartition("/")[2]), reply))

    def get_tagged(self, path: str) -> tuple[bytes, str]:
        """Return all of a key, and the ETag on which a later `put` can depend."""
        reply = call(self.fs, "get_object", path)
        return bytes(reply["Body"]), reply.get("ETag", "")

    def put(self, path: str, data: bytes, **condition: str) -> None:
        """Write a key. The `condition` is S3's IfMatch or IfNoneMatch."""
        call(self.fs, "put_object", path, Body=data, **condition)

    @contextmanager
    def upload(self, path: str, *, may_replace: Callable[[], bool]) -> Iterator[IO[bytes]]:
        upload = Upload(self.fs, path)
        try:
            yield cast(IO[bytes], upload)
            upload.flush_parts()
            upload.commit(replace=may_replace())
        except BaseException:
            upload.discard()
            raise

    def copy(self, source: str, path: str, size: int) -> None:
        if size > _ONE_COPY_BYTES:
            retried(self.fs.cp_file, source, path)
            return
        bucket, key, _ = self.fs.split_path(source)
        call(self.fs, "copy_object", path, CopySource={"Bucket": bucket, "Key": key})

    def delete(self, paths: Sequence[str]) -> list[str]:
        if len(paths) == 1:
            call(self.fs, "delete_object", paths[0])
            return []
        runs = [paths[first : first + _PAGE_KEYS] for first in range(0, len(paths), _PAGE_KEYS)]
        return [path for refused in at_once(self._delete_run, runs) for path in refused]

    def _delete_run(self, paths: Sequence[str]) -> list[str]:
        bucket = self.fs.split_path(paths[0])[0]
        keys = [{"Key": self.fs.split_path(path)[1]} for path in paths]
        reply = call(self.fs, "delete_objects", bucket, Delete={"Objects": keys, "Quiet": True})
        return [f"{bucket}/{error['Key']}" for error in reply.get("Errors", ())]

    def _page(self, prefix: str, **parameters: Any) -> dict[str, Any]:
        bucket, start = self._split_prefix(prefix)
        return call(self.fs, "list_objects_v2", bucket, Prefix=start, **parameters)

    def _keys(self, prefix: str, **parameters: Any) -> dict[str, Stat]:
        """Return all keys that start so, bucket first. Those of folders end in a slash."""
        keys: dict[str, Stat] = {}
        with suppress(FileNotFoundError):  # there is no such bucket
            while True:
                page = self._page(prefix, **parameters)
                keys |= self._keys_on(page, prefix)
                if not page.get("IsTruncated"):
                    return keys
                parameters["ContinuationToken"] = page["NextContinuationToken"]
        return {}

    def _keys_on(self, page: Mapping[str, Any], prefix: str) -> dict[str, Stat]:
        bucket = self._split_prefix(prefix)[0]
        files = {f"{bucket}/{f['Key']}": _stat(f["Size"], f) for f in page.get("Contents", ())}
        return files | {f"{bucket}/{f['Prefix']}": (0, "") for f in page.get("CommonPrefixes", ())}

    def _stretch(self, paths: Sequence[str]) -> dict[str, Stat]:
        """List from the first of some keys in order, for as long as that finds many of them."""
        prefix = os.path.commonprefix(paths)  # noqa: RUF071 (keys have no folders)
        keys: dict[str, Stat] = {}
        left, after = set(paths), paths[0][:-1]
        while "/" in prefix and len(left) > _FEW_KEYS:
            count, start = min(2 * len(left), _PAGE_KEYS), self._split_prefix(after)[1]
            try:
                listed = self._keys_on(self._page(prefix, MaxKeys=count, StartAfter=start), prefix)
            except ConnectionError:
                raise
            except OSError:  # there is no right to list, or the store cannot start at a key
                break
            keys |= listed
            if len(left & listed.keys()) <= _FEW_KEYS or max(listed) >= paths[-1]:
                break
            left, after = left - listed.keys(), max(listed)
        return keys

    def _split_prefix(self, prefix: str) -> tuple[str, str]:
        """Return the bucket, and the start of some keys just as it is written."""
        bucket = self.fs.split_path(f"{prefix}x")[0]
        return bucket, prefix[len(bucket) + 1 :]


def _as_prefix(folder: str) -> str:
    return f"{folder.rstrip('/')}/"


def _files(keys: Mapping[str, Stat], top: str) -> list[Listed]:
    return [(key[len(top) :], *stat) for key, stat in keys.items() if not key.endswith("/")]


def _stat(size: int, reply: Mapping[str, Any]) -> Stat:
    """Some stores leave out the quotes of an ETag in listings."""
    tag = reply.get("ETag", "").strip('"')
    return size, f'{size}-"{tag}"' if tag else f"{size}-"
