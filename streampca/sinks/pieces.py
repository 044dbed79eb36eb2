"""The files in which workers leave the results of each part."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from streampca.core.tiles import Array
from streampca.data.source import Part
from streampca.fs.locations import Location
from streampca.fs.outputs.ownership import files_in

# Small enough to stay in cache between the read and the write.
COPY_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Piece:
    """The stored results of one part."""

    location: Location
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


def find_pieces(work: Location, *, rows: Array, attempts: Array) -> list[Piece] | None:
    """Return the piece of each part, given its rows and its attempt, or None if any is lost."""
    folder = work / "pieces"
    sizes = files_in(folder)
    names = {(name.partition("/")[0], name.rpartition("/")[2]): name for name in sizes}
    pieces = []
    for number, attempt in enumerate(attempts):
        name = names.get((str(attempt), str(number)))
        if name is None:
            return None
        piece = Piece(
            location=folder / name,
            number=number,
            folder="/".join(name.split("/")[1:-1]),
            rows=int(rows[number]),
            size=sizes[name],
        )
        pieces.append(piece)
    return pieces


def join(pieces: Sequence[Piece], out: IO[bytes]) -> None:
    """Write the bytes of the pieces one after another."""
    for piece in pieces:
        with piece.location.open() as file:
            shutil.copyfileobj(file, out, COPY_BYTES)
