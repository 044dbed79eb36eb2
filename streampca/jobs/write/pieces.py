"""The pass that writes a piece for each part, and its summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, cast

import numpy as np

from streampca.core.tiles import Array
from streampca.data.source import Part
from streampca.errors import OutputError
from streampca.fs.failures import explain_write_errors
from streampca.fs.outputs.staging import Staging
from streampca.fs.outputs.writers import BackgroundWrites, spooled
from streampca.jobs.map_rows import Results
from streampca.sinks.pieces import Held, Piece, find_pieces, piece_location
from streampca.sinks.protocol import Sink


@dataclass(frozen=True, kw_only=True)
class Written:
    """The summary of a pass that writes pieces. It is all that a checkpoint needs to find them."""

    rows: Array  # of each part
    attempts: Array  # which attempt wrote each part's piece
    escaped: int  # cells of text
    held: Held | None = None  # never under a checkpoint

    def __add__(self, other: "Written") -> "Written":
        return Written(
            rows=np.concatenate([self.rows, other.rows]),
            attempts=np.concatenate([self.attempts, other.attempts]),
            escaped=self.escaped + other.escaped,
            held={**(self.held or {}), **(other.held or {})} or None,
        )

    def pieces(self, staging: Staging) -> list[Piece] | None:
        """Return the pieces that were written, or None if any is no longer there."""
        with explain_write_errors(staging.target):
            return find_pieces(staging.work, rows=self.rows, attempts=self.attempts, held=self.held)


def all_pieces(written: Written, staging: Staging) -> list[Piece]:
    """Return the pieces that were written, and refuse to go on if any is lost."""
    pieces = written.pieces(staging)
    if pieces is None:
        raise OutputError(
            f"{staging.target}: some of its pieces are missing from {staging.folder}. Check that "
            "all workers share that folder, and that no other run writes the same output."
        )
    return pieces


@dataclass(frozen=True, kw_only=True)
class PieceWriter:
    """What a worker needs to turn parts into pieces."""

    sink: Sink
    results: Results
    staging: Staging
    resumable: bool  # whether a later run may rely on the pieces
    held_per_byte: float  # a piece stays in memory up to this size for each byte of its part
    room: int  # for pieces that are still being sent

    def write(self, attempt: int, parts: Sequence[Part]) -> Written:
        """Write one piece for each part, whole or not at all."""
        durable = self.resumable or self.sink.pieces_are_final
        rows, escaped, held = [], 0, {}
        with explain_write_errors(self.staging.target), BackgroundWrites(self.room) as writes:
            for part in parts:
                lengths: list[int] = []
                results = self._measured(part, lengths)
                piece = piece_location(self.staging.work, attempt, part)
                file = writes.create(piece, durable=durable)
                if self.held_per_byte:
                    with spooled(int(self.held_per_byte * part.nbytes), file) as spool:
                        escaped += self.sink.write_piece(cast(IO[bytes], spool), part, results)
                    if (data := spool.held) is not None:
                        held[part.number] = part.folder, data
                else:
                    with file as out:
                        escaped += self.sink.write_piece(out, part, results)
                rows.append(sum(lengths))
        return Written(
            rows=np.array(rows, np.int64),
            attempts=np.full(len(parts), attempt, np.int64),
            escaped=escaped,
            held=held or None,
        )

    def _measured(self, part: Part, lengths: list[int]) -> Iterator[tuple[Array, Any]]:
        """Yield a part's results, and note the length of each block in `lengths`."""
        for values, keep in self.results([part]):
            lengths.append(len(values))
            yield values, keep
