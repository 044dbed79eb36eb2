"""Reading the footers of many files: from a store side by side, and small files whole."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from streampca.errors import InputError
from streampca.formats.listing import File
from streampca.formats.tables.parquet.footer import (
    MAGIC,
    SMALL_FILE_BYTES,
    TRAILER_BYTES,
    Footer,
    FooterParser,
)
from streampca.formats.tables.parquet.held import MOST_HELD_BYTES, HeldTails
from streampca.fs.failures import explain_read_errors
from streampca.fs.fetch.ahead import fetch_present
from streampca.fs.fetch.fetched import Fetched
from streampca.fs.fetch.wanted import Wanted

# A guess at what holds the footer. That of a large file is worth some more bytes, as it may have
# many row groups and a wrong guess costs a round trip.
_USUAL_TAIL_BYTES, _LONG_TAIL_BYTES = 64 << 10, 512 << 10
_FILE_BYTES_PER_TAIL_BYTE = 512
# A footer of the most chunks that are allowed is shorter than this.
_LARGEST_FOOTER = 1 << 30


def read_footers(files: Sequence[File]) -> list[Footer]:
    """Return each file's footer. It takes one request, or two if the footer is unusually long."""
    footers: dict[int, Footer] = {}
    parser = FooterParser()
    for is_local in {file.location.local for file in files}:
        alike = {index: file for index, file in enumerate(files) if file.location.local == is_local}
        lengths = dict(zip(alike, _first_guesses(list(alike.values())), strict=True))
        held = HeldTails(0 if is_local else sum(lengths.values()))
        while lengths:
            asked, lengths = lengths, {}
            wanted = [_last_bytes(files[index], length) for index, length in asked.items()]
            with closing(fetch_present(wanted)) as tails:
                for index, length in asked.items():
                    file = files[index]
                    with explain_read_errors(file.location):
                        fetched = next(tails)
                        needed = _footer_length(file, fetched) + TRAILER_BYTES
                        if needed > length and not is_local:
                            lengths[index] = needed
                            continue
                        data = fetched.read(file.size - needed, file.size - TRAILER_BYTES)
                        footer = parser.describe(file.location, file.size, bytes(data))
                        if not is_local:
                            footer = _with_tail(footer, fetched, held, is_whole=length == file.size)
                    footers[index] = footer
    return [footers[index] for index in range(len(files))]


def _first_guesses(files: Sequence[File]) -> Iterator[int]:
    """Yield how many of each file's last bytes to ask for: all of a small one that can be held."""
    room = MOST_HELD_BYTES
    for file in files:
        if file.size <= min(SMALL_FILE_BYTES, room):
            room -= file.size
            yield file.size
        else:
            guess = min(file.size // _FILE_BYTES_PER_TAIL_BYTE, _LONG_TAIL_BYTES)
            yield min(max(guess, _USUAL_TAIL_BYTES), file.size)


def _last_bytes(file: File, length: int) -> Wanted:
    return Wanted(location=file.location, ranges=((file.size - length, file.size),), nbytes=length)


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
