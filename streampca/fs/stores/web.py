"""Web servers. fsspec takes any failure for a missing file, and lists what it can in silence."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from streampca.fs.pool import at_once
from streampca.fs.stores.bodies import Room, receive, room_for
from streampca.fs.stores.globs import is_one_level, matcher, matches_among
from streampca.fs.stores.retries import retried, status_of
from streampca.fs.stores.store import NO_BYTES, Found, Listed, Reply, Stat, Store, stat_from

# The step of an HTTP date, and a little for the lag of the clock that dates files.
_DATE_SECONDS = 1.02
_PARTIAL, _RANGE_NOT_SATISFIABLE = 206, 416


class WebStore(Store):
    """Files by their URLs. A folder is a page with links to what lies below it."""

    def stat(self, path: str) -> Stat | None:
        info = self._info(path)
        return _settled_stat(info) if info else None

    def is_folder(self, path: str) -> bool:
        return bool(self._links(path))

    def look(self, path: str) -> Found:
        info = self._info(path)
        if info is None:
            return Found()
        if info.get("mimetype") == "text/html" and (below := self.walk(path)):
            return Found(below=below)
        return Found(file=_settled_stat(info))

    def walk(self, folder: str) -> list[Listed]:
        """Look at each link, since an index tells neither sizes nor, always, what is a folder."""
        top = f"{folder.rstrip('/')}/"
        files: dict[str, Stat] = {}
        links = self._links(folder)
        for link, found in zip(links, at_once(self.look, links), strict=True):
            name = link[len(top) :].rstrip("/")
            if found.below is not None:
                files |= {f"{name}/{path}": (size, stamp) for path, size, stamp in found.below}
            elif found.file is None:
                raise OSError(f"its index has a link to {link}, which is not there")
            elif not link.endswith("/"):  # else it is an empty folder
                files[name] = found.file
        return [(name, *stat) for name, stat in files.items()]

    def glob(self, top: str, pattern: str) -> dict[str, Found]:
        if not is_one_level(pattern):
            return matches_among(self.walk(top), pattern)
        names = (link[len(top) :].rstrip("/") for link in self._links(top))
        matches = list(filter(matcher(pattern), names))
        found = at_once(self.look, [top + name for name in matches])
        return dict(zip(matches, found, strict=True))

    def get(self, path: str, start: int, stop: int | None) -> Reply:
        from fsspec.asyn import sync

        room = room_for(start, stop)
        with _statuses_as_errors(path):
            reply: Reply = retried(sync, self.fs.loop, self._get, path, start, stop, room)
        return reply

    async def _get(self, url: str, start: int, stop: int | None, room: Room | None) -> Reply:
        """Upstream: fsspec's own read hides the headers, so this uses its session and options."""
        options = dict(self.fs.kwargs)
        headers = {**options.pop("headers", {}), "Accept-Encoding": "identity"}
        if start or stop:
            headers["Range"] = f"bytes={start}-{'' if stop is None else stop - 1}"
        session = await self.fs.set_session()
        async with session.get(self.fs.encode_url(url), headers=headers, **options) as reply:
            if reply.status == _RANGE_NOT_SATISFIABLE:
                return Reply(data=NO_BYTES)
            reply.raise_for_status()
            is_plain = reply.headers.get("Content-Encoding", "identity") == "identity"
            if reply.status == _PARTIAL:
                size = reply.headers.get("Content-Range", "").rpartition("/")[2]
                length = reply.content_length if is_plain else None
                data = await receive(reply.content, length, room)
            else:  # a simple server knows no ranges
                size = reply.headers.get("Content-Length", "")
                data = await _part_of(reply.content, start, stop)
        if not size.isdecimal() or not is_plain:
            return Reply(data=data)
        if len(data) < min(int(size), stop or int(size)) - start:
            raise ConnectionError("the reply was cut short")
        version = {name: reply.headers.get(name) for name in ("ETag", "Last-Modified")}
        # The digests in these headers are of the reply, and so not those of the whole file.
        is_comparable = version["ETag"] or not reply.headers.keys() & {"Content-MD5", "Digest"}
        return Reply(
            data=data, stat=stat_from({"size": int(size), **version}) if is_comparable else None
        )

    def _info(self, path: str) -> Mapping[str, Any] | None:
        with suppress(FileNotFoundError), _statuses_as_errors(path):
            return retried(self._info_once, path)
        return None

    def _info_once(self, url: str) -> Mapping[str, Any]:
        try:
            return dict(self.fs.info(url))
        except FileNotFoundError as error:
            raise error.__cause__ or error from None

    def _links(self, page: str) -> list[str]:
        """Return the links of an index to what lies below it, but not those that sort it."""
        top = f"{page.rstrip('/')}/"
        with suppress(FileNotFoundError), _statuses_as_errors(page):
            links = retried(self.fs.ls, page, detail=False)
            names = (link[len(top) :] for link in links if link.startswith(top))
            return [top + name for name in names if _leads_down(name)]
        return []


def _leads_down(name: str) -> bool:
    return name[:1] not in ("", "?", "#") and not {".", ".."} & set(name.split("/"))


async def _part_of(stream: Any, start: int, stop: int | None) -> memoryview:
    """Return a range of a whole file's stream, without holding what comes before it."""
    pieces, position = [], 0
    async for piece in stream.iter_any():
        pieces.append(piece[max(start - position, 0) : None if stop is None else stop - position])
        position += len(piece)
        if stop is not None and position >= stop:
            break
    return memoryview(b"".join(pieces))


@contextmanager
def _statuses_as_errors(url: str) -> Iterator[None]:
    """Raise Python's own errors for a file that is missing or forbidden."""
    try:
        yield
    except Exception as error:
        status = status_of(error)
        if status in (404, 410):
            raise FileNotFoundError(url) from error
        if status in (401, 403):
            raise PermissionError(f"the server's status is {status}") from error
        raise


def _settled_stat(info: Mapping[str, Any]) -> Stat:
    """Return a file's size and stamp, once no further write could get the same whole second."""
    from email.utils import parsedate_to_datetime

    size, stamp = stat_from(info)
    date = info.get("Last-Modified")
    if date and stamp.endswith(date):
        with suppress(ValueError):
            left = parsedate_to_datetime(date).timestamp() + _DATE_SECONDS - time.time()
            if 0 < left <= _DATE_SECONDS:
                time.sleep(left)
    return size, stamp
