"""Reading the footers of many files: from a store side by side, and small files whole."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby

from streampca.data.where import Condition
from streampca.errors import InputError
from streampca.formats.listing import File
from streampca.formats.tables.parquet.footer import (
    MAGIC,
    SMALL_FILE_BYTES,
    TRAILER_BYTES,
    Footer,
    FooterParser,
)
from streampca.formats.tables.parquet.held import HeldTails
from streampca.fs.failures import explain_read_errors
from streampca.fs.fetch.ahead import fetch_present
from streampca.fs.fetch.fetched import Fetched, OnDisk
from streampca.fs.fetch.wanted import Wanted

# A guess at what holds the footer. That of a large file is worth some more bytes, as it may have
# many row groups and a wrong guess costs a round trip.
_USUAL_TAIL_BYTES, _LONG_TAIL_BYTES = 64 << 10, 512 << 10
_FILE_BYTES_PER_TAIL_BYTE = 512
_LONGEST_HELD_TAIL = 2 << 20  # a longer footer is mapped
# A footer of the most chunks that are allowed is shorter than this.
_LARGEST_FOOTER = 1 << 30


def read_footers(files: Sequence[File], conditions: Sequence[Condition] = ()) -> list[Footer]:
    """Return each file's footer. It takes one request, or two if the footer is unusually long."""
    parser = FooterParser(conditions)
    footers: list[Footer] = []
    for is_local, run in groupby(files, lambda file: file.location.local):
        read = _from_disk if is_local else _from_store
        footers += read(list(run), parser)
    return footers


def _from_disk(files: Sequence[File], parser: FooterParser) -> Iterator[Footer]:
    for file in files:
        with explain_read_errors(file.location), open(file.location.path, "rb", 0) as stream:
            yield _footer(file, OnDisk(stream), parser)


def _from_store(files: Sequence[File], parser: FooterParser) -> list[Footer]:
    """Fetch the files' tails side by side, and then those again that were too short."""
    held = HeldTails(sum(min(file.size, _LONGEST_HELD_TAIL) for file in files))
    # A file that its statistics may rule out is not fetched whole.
    lengths = dict(enumerate(_first_guesses(files, room=0 if parser.conditions else held.room)))
    footers = {}
    while lengths:
        asked, lengths = lengths, {}
        wanted = [_last_bytes(files[index], length) for index, length in asked.items()]
        with closing(fetch_present(wanted)) as tails:  # type: ignore[type-var]
            for index, length in asked.items():
                file = files[index]
                with explain_read_errors(file.location):
                    fetched = next(tails)
                    needed = _footer_length(file, fetched) + TRAILER_BYTES
                    if needed > length:
                        lengths[index] = needed
                        continue
                    footer = _footer(file, fetched, parser)
                    footers[index] = _with_tail(footer, fetched, held, is_whole=length == file.size)
    return [footers[index] for index in range(len(files))]


def _first_guesses(files: Sequence[File], *, room: int) -> Iterator[int]:
    """Yield how many of each file's last bytes to ask for: all of a small one that can be held."""
    for file in files:
        if file.size <= min(SMALL_FILE_BYTES, room):
            room -= file.size
            yield file.size
        else:
            guess = min(file.size // _FILE_BYTES_PER_TAIL_BYTE, _LONG_TAIL_BYTES)
            yield min(max(guess, _USUAL_TAIL_BYTES), file.size)


def _footer(file: File, fetched: Fetched, parser: FooterParser) -> Footer:
    stop = file.size - TRAILER_BYTES
    data = bytes(fetched.read(stop - _footer_length(file, fetched), stop))
    return parser.describe(file.location, file.size, data)


def _last_bytes(file: File, length: int) -> Wanted:
    return Wanted.of(file.location, (file.size - length, file.size))


def _footer_length(file: File, fetched: Fetched) -> int:
    """Read the trailer, and refuse a file whose footer cannot be read."""
    trailer = (
        bytes(fetched.read(file.size - TRAILER_BYTES, file.size))
        if file.size > TRAILER_BYTES
        else b""
    )
    length = int.from_bytes(trailer[: -len(MAGIC)], "little")
    if trailer.endswith(b"PARE"):
        raise InputError(
            f"{file.location}: is encrypted. Pass its Arrow dataset from Python instead."
        )
    if not trailer.endswith(MAGIC) or length > file.size - TRAILER_BYTES:
        raise ValueError("it does not end as a Parquet file does")
    if length > _LARGEST_FOOTER:
        raise InputError(
            f"{file.location}: has a footer of {length:,} bytes, and streampca reads at most "
            f"{_LARGEST_FOOTER:,}. Write it with larger row groups, or as several files."
        )
    return length


def _with_tail(footer: Footer, fetched: Fetched, held: HeldTails, *, is_whole: bool) -> Footer:
    """Hold what the file's parts would fetch again: all of a small file, or a whole footer."""
    size = footer.file_size
    if size <= SMALL_FILE_BYTES:
        return replace(footer, tail=held.hold(fetched.read(0, size))) if is_whole else footer
    if footer.map:  # each part fetches its own excerpt
        return footer
    return replace(footer, tail=held.hold(fetched.read(size - footer.nbytes - TRAILER_BYTES, size)))
