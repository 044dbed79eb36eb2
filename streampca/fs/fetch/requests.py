"""A request to a store, sent in the background."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from streampca.fs.locations import Location
from streampca.fs.pool import Begun

# Signing a request and parsing its reply cost the client as much as receiving 3 MB. At a store's
# 80 MB/s for each connection, a longer one would keep the decoders waiting.
REQUEST_BYTES = 8 << 20

# `Location.download`, or what stands in for it.
Download = Callable[[Location, int, int | None], memoryview]


@dataclass(kw_only=True, eq=False)
class Request:
    """One range of one file, which may serve several neighbouring reads."""

    location: Location
    start: int
    stop: int
    whole: bool = False  # whether it is for all of the file, and `stop` only a guess
    readers: int = 0  # how many reads still need it
    reply: Begun[memoryview] | None = None

    @property
    def nbytes(self) -> int:
        return self.stop - self.start

    def send(self, download: Download) -> Begun[memoryview]:
        """Start the request in the background."""
        stop = None if self.whole else self.stop
        self.reply = Begun(partial(download, self.location, self.start, stop))
        return self.reply
