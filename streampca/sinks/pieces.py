"""What workers leave of the results of each part: a staged file, or a few bytes in memory."""

import io
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import IO

from streampca.core.tiles import Array
from streampca.data.source import Part
from streampca.fs.fetch.ahead import fetch_present
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location
from streampca.fs.outputs.ownership import files_in

# Small enough to stay in cache between the read and the write.
COPY_BYTES = 1 << 20

# By their numbers, the partitions and the bytes of the pieces that were never stored.
Held = Mapping[int, tuple[str, bytes]]


@dataclass(frozen=True, kw_only=True)
class Piece:
    """The results of one part."""

    content: Location | bytes
    number: int
    folder: str  # the part's partition
    rows: int
    size: int


def piece_location(work: Location, attempt: int, part: Part) -> Location:
    """Return where a part's results go.

    A resumed run may cut the input in another way, so each attempt has its own names. A piece
    that an earlier one left, or is still writing, is then never taken for one of this attempt.
    """
    return work / "pieces" / str(attempt) / part.folder / str(part.number)


def find_pieces(
    work: Location, *, rows: Array, attempts: Array, held: Held | None = None
) -> list[Piece] | None:
    """Return the piece of each part, given its rows and its attempt, or None if any is lost."""
    top, held = work / "pieces", held or {}
    sizes = files_in(top) if len(held) < len(rows) else {}
    names = {(name.partition("/")[0], name.rpartition("/")[2]): name for name in sizes}
    pieces = []
    for number, attempt in enumerate(attempts):
        content: Location | bytes
        if number in held:
            folder, content = held[number]
            size = len(content)
        elif name := names.get((str(attempt), str(number))):
            folder, content, size = "/".join(name.split("/")[1:-1]), top / name, sizes[name]
        else:
            return None
        count = int(rows[number])
        pieces.append(Piece(content=content, number=number, folder=folder, rows=count, size=size))
    return pieces


def each_opened(pieces: Sequence[Piece]) -> Iterator[tuple[Piece, IO[bytes]]]:
    """Yield each piece with its bytes as a file. Those in a store are fetched ahead."""
    wanted = {
        piece.number: Wanted.of(piece.content, (0, piece.size))
        for piece in pieces
        if isinstance(piece.content, Location) and not piece.content.local
    }
    with closing(fetch_present(list(wanted.values()))) as fetched:  # type: ignore[type-var]
        for piece in pieces:
            if piece.number in wanted:
                yield piece, next(fetched).as_file(piece.size)
            elif isinstance(piece.content, Location):
                with piece.content.open() as file:
                    yield piece, file
            else:
                yield piece, io.BytesIO(piece.content)


def join(pieces: Sequence[Piece], out: IO[bytes]) -> None:
    """Write the bytes of the pieces one after another."""
    for _, file in each_opened(pieces):
        shutil.copyfileobj(file, out, COPY_BYTES)
