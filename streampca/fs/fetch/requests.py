"""Requests to a store: sent in the background, checked, and tried again when they fail."""

from __future__ import annotations

import time
from concurrent.futures import Future
from dataclasses import dataclass

from streampca.fs.locations import Location
from streampca.fs.pool import request_pool

# At a store's 80 MB/s for each connection, this takes about as long as the wait for it.
REQUEST_BYTES = 4 << 20

_PAUSES_SECONDS = (0.1, 0.4, 1.6)  # before each further attempt
# An attempt that took longer was a stall that the client has retried itself.
_PATIENCE_SECONDS = 30.0
# Trying these again would give the same answer.
_FINAL_ERRORS = (FileNotFoundError, PermissionError, IsADirectoryError)


@dataclass(kw_only=True, eq=False)
class Request:
    """One range of one file, which may serve several neighbouring reads."""

    location: Location
    start: int
    stop: int
    whole: bool = False  # whether it is for all of the file, and `stop` only a guess
    readers: int = 0  # how many reads still need it
    reply: Future[bytes] | None = None

    @property
    def nbytes(self) -> int:
        return self.stop - self.start

    def send(self) -> Future[bytes]:
        """Start the request in the background."""
        stop = None if self.whole else self.stop
        self.reply = request_pool().submit(download, self.location, self.start, stop)
        return self.reply


def download(location: Location, start: int, stop: int | None) -> bytes:
    """Return a range of a remote file, or with no `stop` all of it, trying a few times."""
    begun = time.monotonic()
    for pause in _PAUSES_SECONDS:
        try:
            return _download_once(location, start, stop)
        except _FINAL_ERRORS:
            raise
        except Exception:  # each client has its own classes for a failed connection
            if time.monotonic() - begun > _PATIENCE_SECONDS:
                raise
        time.sleep(pause)
    return _download_once(location, start, stop)


def _download_once(location: Location, start: int, stop: int | None) -> bytes:
    data: bytes = location.fs.cat_file(location.path, start=start, end=stop)
    if stop is None:
        return data
    if len(data) > stop - start and len(data) >= stop:  # a simple web server ignores ranges
        return data[start:stop]
    if len(data) != stop - start:
        raise ConnectionError(f"the connection gave {len(data):,} of {stop - start:,} bytes")
    return data
