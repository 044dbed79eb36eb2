"""Which bytes of a text file hold whole rows. Nothing here parses a cell."""

import codecs
import lzma
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import pyarrow as pa

from streampca.errors import InputError
from streampca.formats.tables.csv.steps import Steps
from streampca.fs.failures import explain_read_errors
from streampca.fs.fetch.ahead import fetch_present
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location
from streampca.fs.seekable import OneBlock, seekable_file

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4", "xz": "xz"}
# How far ahead a row's end is looked for. It is also the longest quoted field over several lines.
LOOKAHEAD = 1 << 20
_LONGEST_ROW = 64 << 20  # the most columns that are allowed, with room to spare
USUAL_ROW = 1 << 16
# So many bytes nearly always show where the next row starts.
ROW_SEARCH_BYTES = LOOKAHEAD + USUAL_ROW
# The head grows until it has enough lines, or is as large as is worth splitting into cells.
_HEAD_BYTES, _HEAD_LINES, _LARGE_HEAD_BYTES = 1 << 17, 24, 4 << 20
_COPY_BYTES = 4 << 20

# Opens the bytes of a file as they are stored, at the top.
Opener = Callable[[], IO[bytes]]


@dataclass(frozen=True, kw_only=True)
class Head:
    """A file's first lines, of which the last may be cut."""

    data: bytes
    is_whole_file: bool


def compression(file: Location) -> str | None:
    """Return the codec that a file's suffix names, if any."""
    return _CODECS.get(file.name.lower().rpartition(".")[2])


def is_wide(encoding: str) -> bool:
    """Tell whether a byte can look like a line end without being one."""
    return codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))


@contextmanager
def fetching(file: Location, size: int, wanted: Sequence[Wanted]) -> Iterator[Opener]:
    """Give an opener of a file. If that is remote, `wanted` is fetched ahead, and only once."""
    if file.local:
        yield file.open
        return
    with closing(fetch_present(wanted)) as fetches:  # type: ignore[type-var]
        yield partial(seekable_file, Steps(file, size, wanted, fetches).read_into, size)


@contextmanager
def opened(file: Location, opener: Opener, encoding: str = "utf-8") -> Iterator[Any]:
    """Open a file's decompressed bytes. Wide encodings become UTF-8 here, and others by piece."""
    with explain_read_errors(file), ExitStack() as stack:
        stream: Any = stack.enter_context(opener())
        codec = compression(file)
        if codec == "xz":
            stream = stack.enter_context(lzma.open(stream))
        elif codec:
            stream = stack.enter_context(pa.CompressedInputStream(stream, codec))
        if is_wide(encoding):
            stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        yield stream


def fetch_head(file: Location, size: int) -> Head:
    """Return the head of a file that is not being read otherwise."""
    # Some codecs give nothing until they have read a block of up to a megabyte.
    guess = LOOKAHEAD if compression(file) else _HEAD_BYTES
    if file.local:
        return head(file, file.open)
    # Heads are fetched from the pool of requests, which must not wait for other requests in it.
    block = OneBlock(file.download, size=size, block_bytes=guess)
    return head(file, partial(seekable_file, block.read_into, size))


def head(file: Location, opener: Opener) -> Head:
    """Read a file's first lines."""
    size, data = _HEAD_BYTES, b""
    with opened(file, opener) as stream:
        while more := stream.read(size - len(data)):
            data += more
            if len(data) < size:
                continue
            lines = max(data.count(b"\n"), data.count(b"\r"))
            enough = lines >= _HEAD_LINES or size >= _LARGE_HEAD_BYTES
            if enough and lines >= 2 and re.search(rb"[\r\n][^\r\n]++[\r\n]", data):
                return Head(data=data, is_whole_file=False)
            size = _longer(size, file)
    return Head(data=data, is_whole_file=True)


def between(file: Location, encoding: str, start: int, stop: int) -> Iterator[bytes]:
    """Yield a range of bytes for a message. It reads from the top, as not every stream can seek."""
    with opened(file, file.open, encoding) as stream:
        position = 0
        while position < stop and (data := stream.read(min(stop - position, _COPY_BYTES))):
            yield data[max(start - position, 0) :]
            position += len(data)


@dataclass(frozen=True, kw_only=True)
class RowCutter:
    """Finds the ends of rows in a stream, passing over line ends that are inside quotes."""

    file: Location
    stream: Any
    separator: bytes
    newline: bytes

    def next_row(self, position: int, file_size: int) -> int:
        """Return where the first row after `position` starts. Parts that meet there agree on it."""
        length = ROW_SEARCH_BYTES
        while position < file_size:
            self.stream.seek(position - 1)
            end = self._row_end(self.stream.read(length), 1)
            if end is not None:
                return position - 1 + end
            if position + length > file_size:
                break
            length = _longer(length, self.file)
        return file_size

    def pieces(self, length: int | None, size: int) -> Iterator[tuple[memoryview, bool]]:
        """Yield the next `length` bytes, or all, in pieces of whole rows of about `size`.

        Each comes with whether it is the last, and is valid until the next is asked for.
        """
        data, filled = bytearray(size + USUAL_ROW), 0
        while True:
            room = memoryview(data)[filled : None if length is None else filled + length]
            more = self.stream.readinto(room) if len(room) else 0
            filled += more
            length = None if length is None else length - more
            if not more or length == 0:
                yield memoryview(data)[:filled], True
                return
            if filled < len(data):
                continue
            # Only with quotes does it take a long look to tell where a row ends.
            if filled < size + 2 * LOOKAHEAD and b'"' in data:
                data = data + bytes(size + 2 * LOOKAHEAD - filled)
            elif (end := self._row_end(data, size)) is None:
                data = data + bytes(_longer(filled, self.file) - filled)
            else:
                yield memoryview(data)[:end], False
                filled -= end
                data[:filled] = data[end:]

    def _row_end(self, data: bytes | bytearray, position: int) -> int | None:
        """Return the offset just past the first line end from `position` that is not in quotes."""
        limit, inside = position + LOOKAHEAD, self._is_in_quotes(data, position)
        first_end = None
        while end := data.find(self.newline, position) + 1:
            if data.count(b'"', position, end) % 2:
                inside = not inside
            if not inside:
                return end
            first_end, position = first_end or end, end
            if end > limit:
                return first_end  # a quote that never closes, such as an inch mark
        return None

    def _is_in_quotes(self, data: bytes | bytearray, position: int) -> bool:
        """Judge by the next quote that can only open a field, or only close one."""
        limit, edges = position + LOOKAHEAD, self.separator + b'\r\n"'
        passed = 0
        while (quote := data.find(b'"', position, limit)) >= 0:
            before, after = data[quote - 1 : quote], data[quote + 1 : quote + 2]
            if (before in edges) != (after in edges) and b'"' not in before + after:
                closes = after in edges
                return closes if passed % 2 == 0 else not closes
            position, passed = quote + 1, passed + 1
        return False


def _longer(length: int, file: Location) -> int:
    if length > _LONGEST_ROW:
        raise InputError(
            f"{file}: has a line of more than {_LONGEST_ROW >> 20} MB, which is the most that "
            "streampca reads as text. Store so wide a matrix as Zarr or .npy."
        )
    return 2 * length
