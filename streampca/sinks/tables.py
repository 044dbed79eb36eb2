"""What the sinks for tables share: kept columns, and a folder for input with partitions."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import IO, ClassVar

from streampca.data.source import Part
from streampca.errors import OutputError
from streampca.fs.outputs.publishing import Result
from streampca.fs.outputs.sealed import MODEL_DIGITS, SealedName
from streampca.sinks.pieces import Piece
from streampca.sinks.protocol import Layout, Sink


class TableSink(Sink):
    """Writes one file, or for input with partitions a folder in which each piece is a file."""

    keeps_columns = True
    suffix: ClassVar[str]

    def __init__(self, layout: Layout, parts: Iterable[Part]) -> None:
        super().__init__(layout, parts)
        self.kept = list(layout.keep or ())
        self.partitioned = any(part.folder for part in parts)
        self.pieces_are_final = self.partitioned
        if layout.columns.count(layout.vector or "") > 1:
            raise OutputError(f'The vector cannot be named "{layout.vector}": a statistic is.')
        names = set(layout.columns)
        for column in self.kept:
            if column.name in names:
                raise OutputError(f'"{column.name}" cannot be kept: a result has that name too.')

    def finish(self, pieces: Sequence[Piece], result: Result) -> int:
        if not self.partitioned:
            with result.create() as out:
                return self.join_pieces(pieces, out)
        for piece in pieces:
            name = SealedName(
                folder=piece.folder,
                number=piece.number,
                count=len(pieces),
                model=self.layout.model_id[:MODEL_DIGITS],
                suffix=self.suffix,
            )
            result.adopt(name.path(piece.size), piece.content, piece.size)
        return 0

    @abstractmethod
    def join_pieces(self, pieces: Sequence[Piece], out: IO[bytes]) -> int:
        """Write all pieces as one file, and return how many cells of text were escaped."""
