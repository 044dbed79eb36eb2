"""A text file as pieces of UTF-8 that each hold whole rows."""

import codecs
import io
import lzma
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from streampca.errors import InputError
from streampca.fs.failures import explain_read_errors
from streampca.fs.locations import Location

_CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4", "xz": "xz"}
# How far ahead a row's end is looked for. It is also the longest quoted field over several lines.
LOOKAHEAD = 1 << 20
LONGEST_ROW = 64 << 20
_USUAL_ROW = 1 << 16


def compression(file: Location) -> str | None:
    return _CODECS.get(file.name.lower().rpartition(".")[2])


def is_wide(encoding: str) -> bool:
    """Whether a byte can look like a line end without being one."""
    return codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))


@contextmanager
def opened(file: Location, encoding: str = "utf-8") -> Iterator[Any]:
    """Decompressed bytes. Wide encodings become UTF-8 here, and others piece by piece."""
    with explain_read_errors(file), ExitStack() as stack:
        stream: Any = stack.enter_context(file.open())
        if (codec := compression(file)) == "xz":
            stream = stack.enter_context(lzma.open(stream))
        elif codec:
            stream = stack.enter_context(pa.CompressedInputStream(stream, codec))
        if is_wide(encoding):
            stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        yield stream


def row_end(data: bytes | bytearray, position: int, separator: bytes, newline: bytes) -> int | None:
    """Just past the first line end from `position` that is not inside quotes.

    Whether `position` is inside quotes shows at the next quote that can only open a field, or
    only close one.
    """
    limit, edges = position + LOOKAHEAD, separator + b'\r\n"'
    inside, at, passed = False, position, 0
    while (at := data.find(b'"', at, limit)) >= 0:
        before, after = data[at - 1 : at], data[at + 1 : at + 2]
        if (before in edges) != (after in edges) and b'"' not in before + after:
            inside = (after in edges) != (passed % 2 == 1)
            break
        at, passed = at + 1, passed + 1
    first = None
    while end := data.find(newline, position) + 1:
        inside ^= data.count(b'"', position, end) % 2 == 1
        if not inside:
            return end
        first, position = first or end, end
        if end > limit:
            return first  # a quote that never closes, such as an inch mark
    return None


def next_row(stream: Any, position: int, size: int, separator: bytes, newline: bytes) -> int:
    """The same for a position in a file. Two parts that meet there agree on the answer."""
    length = 2 * LOOKAHEAD
    while position < size:
        stream.seek(position - 1)
        end = row_end(stream.read(length), 1, separator, newline)
        if end is not None:
            return position - 1 + end
        if position + length > size:
            break
        length = _longer(length)
    return size


def pieces(
    stream: Any, length: int | None, size: int, separator: bytes, newline: bytes
) -> Iterator[tuple[memoryview, bool]]:
    """The next `length` bytes, or all, in pieces of about `size`, and whether each is the last.

    A piece is valid until the next.
    """
    data, filled = bytearray(size + _USUAL_ROW), 0
    while True:
        room = memoryview(data)[filled : None if length is None else filled + length]
        more = stream.readinto(room) if len(room) else 0
        filled, length = filled + more, None if length is None else length - more
        if not more or length == 0:
            yield memoryview(data)[:filled], True
            return
        if filled < len(data):
            continue
        # Only with quotes does it take a long look to tell where a row ends.
        if filled < size + 2 * LOOKAHEAD and b'"' in data:
            data = data + bytes(size + 2 * LOOKAHEAD - filled)
        elif (end := row_end(data, size, separator, newline)) is None:
            data = data + bytes(_longer(filled) - filled)
        else:
            yield memoryview(data)[:end], False
            filled -= end
            data[:filled] = data[end:]


def _longer(length: int) -> int:
    if length > LONGEST_ROW:
        raise ValueError(f"it has a row longer than {LONGEST_ROW >> 20} MB")
    return 2 * length


def to_utf8(piece: Any, encoding: str, file: Location) -> Any:
    if is_wide(encoding) or codecs.lookup(encoding).name.startswith("utf-8"):
        return piece
    try:
        return str(piece, encoding).encode()
    except UnicodeDecodeError as error:
        raise InputError(
            f"{file}: is not {encoding} text. State its encoding (--encoding)."
        ) from error


def single_spaced(piece: Any) -> bytes:
    """Aligned columns as columns separated by one space."""
    letters = np.frombuffer(piece, np.uint8)
    blank = (letters == ord(" ")) | (letters == ord("\t"))
    if (quotes := letters == ord('"')).any():
        blank &= ~np.logical_xor.accumulate(quotes)
    for step in (1, -1):  # what follows a blank or a line end, then what precedes a line end
        edge = blank | (letters == ord("\n")) | (letters == ord("\r"))
        drop = blank & np.concatenate([[True], edge[::step][:-1]])[::step][: len(blank)]
        letters, blank = np.where(blank, np.uint8(ord(" ")), letters)[~drop], blank[~drop]
    return letters.tobytes()


def lines(text: str) -> list[str]:
    """Unlike str.splitlines, this ends a line only where a CSV reader does."""
    return io.StringIO(text, newline="").readlines()


def between(file: Location, encoding: str, start: int, stop: int) -> Iterator[bytes]:
    """Slowly, from the top, since not every stream can seek. It is for messages."""
    with opened(file, encoding) as stream:
        at = 0
        while at < stop and (data := stream.read(min(stop - at, 1 << 22))):
            yield data[max(start - at, 0) :]
            at += len(data)
