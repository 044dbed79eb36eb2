"""Fetching ahead of decoding, within a set amount of memory.

A reader goes through `fetch_each`, which runs ahead within the reader's own list. The engine goes
further: with `reading_ahead` it names the lists of all the parts of a task before the first is
read, so that small files are fetched side by side.
"""

from __future__ import annotations

import io
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from streampca.fs.failures import changed_while_read
from streampca.fs.fetch.fetched import Downloaded, Fetched, OnDisk, OnScratch
from streampca.fs.fetch.requests import REQUEST_BYTES, Download, Request
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location
from streampca.fs.pool import REQUESTS_AT_ONCE

# Ranges this close are fetched as one. The bytes between them cost less than a request would.
_NEIGHBOUR_BYTES = 128 << 10
# For a reader outside a task, such as one that fetches footers, or in one with no room set.
_DEFAULT_ROOM = 32 << 20
# Less room means a tight limit, which the holes that long replies leave in the heap would break.
AMPLE_ROOM = 10 * REQUEST_BYTES

_path_of = attrgetter("location.path")
_active: ContextVar[ReadAhead | None] = ContextVar("read_ahead", default=None)


def fetch_each(wanted: Sequence[Wanted], *, absent_ok: bool = False) -> Iterator[Fetched | None]:
    """Yield the bytes of each in turn, valid until the next.

    A file that is not there raises FileNotFoundError, or with `absent_ok` gives None. The files
    are all local or all remote.
    """
    if not wanted or wanted[0].location.local:
        yield from _open_each(wanted, absent_ok)
        return
    with ExitStack() as stack:
        ahead = _active.get()
        if ahead is None or not ahead.expects(wanted):
            room = ahead.room if ahead and ahead.room else _DEFAULT_ROOM
            download = ahead.download if ahead else Location.download
            ahead = stack.enter_context(closing(ReadAhead([wanted], room, download)))
        for each in wanted:
            with ahead.take(each, absent_ok) as fetched:
                yield fetched


def fetch_present(wanted: Sequence[Wanted]) -> Iterator[Fetched]:
    """Yield the bytes of each in turn, as `fetch_each` does, from files that must be there."""
    yield from filter(None, fetch_each(wanted))


@contextmanager
def reading_ahead(
    lists: Iterable[Sequence[Wanted]], room: int, download: Download = Location.download
) -> Iterator[None]:
    """Start fetching what the readers in this block will ask for, holding at most `room` bytes."""
    remote = [wanted for wanted in lists if wanted and not wanted[0].location.local]
    with closing(ReadAhead(remote, room, download)) as ahead:
        token = _active.set(ahead)
        try:
            yield
        finally:
            _active.reset(token)


@dataclass(kw_only=True, eq=False)
class _Read:
    """One Wanted that was named, and the requests that cover it."""

    wanted: Wanted
    list_number: int
    requests: list[Request]


class ReadAhead:
    """Sends the requests for some lists of Wanted, in order, as far ahead as `room` allows."""

    def __init__(self, lists: Iterable[Sequence[Wanted]], room: int, download: Download) -> None:
        self.room, self.download = room, download
        # Several requests must fit, or none could be under way while another is decoded.
        longest = REQUEST_BYTES if room >= AMPLE_ROOM else REQUEST_BYTES // 2
        self._request_bytes = max(min(longest, room // 4), 1)
        self._unsent: deque[Request] = deque()
        self._sent: set[Request] = set()
        self._sent_bytes = 0
        self._in_order: deque[_Read] = deque()
        self._untaken: dict[Wanted, deque[_Read]] = defaultdict(deque)
        self._ending_at: dict[tuple[str, int], Request] = {}  # by path and stop
        for number, wanted in enumerate(lists):
            for each in wanted:
                read = _Read(wanted=each, list_number=number, requests=self._cover(each))
                self._in_order.append(read)
                self._untaken[each].append(read)
        self._ending_at.clear()
        self._send_more()

    def expects(self, wanted: Sequence[Wanted]) -> bool:
        """Tell whether all of these were named and not yet taken."""
        return all(self._untaken.get(each) for each in wanted)

    @contextmanager
    def take(self, wanted: Wanted, absent_ok: bool) -> Iterator[Fetched | None]:
        """Wait for the bytes, and give their memory to later requests when the block ends."""
        read = self._untaken[wanted].popleft()
        self._forget_lists_before(read.list_number)
        with ExitStack() as stack:
            stack.callback(self._send_more)
            stack.callback(self._release, read)
            try:
                fetched: Fetched | None = self._collect(read, stack)
            except FileNotFoundError:
                if not absent_ok:
                    raise
                if wanted.location.seen:  # it was there, so it must not pass for absent
                    raise changed_while_read(wanted.location) from None
                fetched = None
            yield fetched

    def close(self) -> None:
        """Cancel what has not begun."""
        self._unsent.clear()
        for request in self._sent:
            if request.reply:
                request.reply.cancel()

    def _cover(self, wanted: Wanted) -> list[Request]:
        """Queue the requests for one Wanted, extending the last request where it is a neighbour."""
        if wanted.ranges is None:
            whole = Request(location=wanted.location, start=0, stop=wanted.nbytes, whole=True)
            self._unsent.append(whole)
            requests = [whole]
        else:
            requests = []
            for start, stop in wanted.ranges:
                while start < stop:
                    request = self._request_from(wanted, start, stop)
                    requests.append(request)
                    start = request.stop
                    self._ending_at[wanted.location.path, start] = request
            requests = sorted(dict.fromkeys(requests), key=lambda request: request.start)
        for request in requests:
            request.readers += 1
        return requests

    def _request_from(self, wanted: Wanted, start: int, stop: int) -> Request:
        """Return a queued request that holds `start`, and as much up to `stop` as it can."""
        # A slab goes on, row by row, where the slab before it ended. All the rows' requests
        # are then held together, so they share half of the room.
        earlier = self._ending_at.get((wanted.location.path, start))
        most = min(self._request_bytes, self.room // (2 * len(wanted.ranges or ())))
        if earlier and earlier.stop == start and stop - earlier.start <= most:
            earlier.stop = stop
            return earlier
        last = self._unsent[-1] if self._unsent else None
        if last and not last.whole and last.location.path == wanted.location.path:
            is_neighbour = last.start <= start <= last.stop + _NEIGHBOUR_BYTES
            if is_neighbour and stop - last.start <= self._request_bytes:
                last.stop = max(last.stop, stop)
                return last
            if last.start <= start < last.stop:
                return last
        # Even lengths, so that no request is left with a sliver.
        count = -(-(stop - start) // self._request_bytes)
        length = -(-(stop - start) // count)
        self._unsent.append(Request(location=wanted.location, start=start, stop=start + length))
        return self._unsent[-1]

    def _send_more(self) -> None:
        while self._unsent and len(self._sent) < REQUESTS_AT_ONCE:
            request = self._unsent[0]
            if request.readers and not request.reply:
                if self._sent_bytes + request.nbytes > self.room:
                    return
                self._send(request)
            self._unsent.popleft()

    def _send(self, request: Request) -> None:
        if not request.reply:
            request.send(self.download)
            self._sent.add(request)
            self._sent_bytes += request.nbytes

    def _wait_for(self, request: Request) -> memoryview:
        self._send(request)
        assert request.reply
        return request.reply.result()

    def _collect(self, read: _Read, stack: ExitStack) -> Fetched:
        location = read.wanted.location
        if len(read.requests) > 1 and sum(each.nbytes for each in read.requests) > self.room:
            return self._collect_on_scratch(read, stack)
        for request in read.requests:
            self._send(request)
        return Downloaded(location, [(each.start, self._wait_for(each)) for each in read.requests])

    def _collect_on_scratch(self, read: _Read, stack: ExitStack) -> Fetched:
        """Pass the replies on to a file that has no name, so that no exit can leave it behind."""
        location, stretches = read.wanted.location, []
        try:
            file = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        except OSError:
            return Downloaded(location, [])
        while read.requests:
            request = read.requests[0]
            data = self._wait_for(request)
            try:
                file.seek(request.start)
                if file.write(data) < len(data):
                    break
            except OSError:  # the disk is full, so the rest is fetched as it is read
                break
            stretches.append((request.start, request.stop))
            self._release_request(read.requests.pop(0))
            self._send_more()
        return OnScratch(location, file, stretches)

    def _forget_lists_before(self, list_number: int) -> None:
        """Give up what earlier readers named but never asked for."""
        while self._in_order and self._in_order[0].list_number < list_number:
            read = self._in_order.popleft()
            if read in self._untaken[read.wanted]:
                self._untaken[read.wanted].remove(read)
                self._release(read)

    def _release(self, read: _Read) -> None:
        while read.requests:
            self._release_request(read.requests.pop())

    def _release_request(self, request: Request) -> None:
        request.readers -= 1
        if request.reply and not request.readers:
            request.reply.cancel()
            request.reply = None
            self._sent.remove(request)
            self._sent_bytes -= request.nbytes


def _open_each(wanted: Sequence[Wanted], absent_ok: bool) -> Iterator[Fetched | None]:
    """Open local files in turn, each once for all its neighbours in the list."""
    for path, neighbours in groupby(wanted, _path_of):
        try:
            file = io.FileIO(path)
        except FileNotFoundError:
            if not absent_ok:
                raise
            yield from (None for _ in neighbours)
            continue
        with file:
            fetched = OnDisk(file)
            for _ in neighbours:
                yield fetched
