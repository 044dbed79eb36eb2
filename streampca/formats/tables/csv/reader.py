"""Reading one part of a text file: from its byte range to pieces, and from those to blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from streampca.data.options import ReadOptions
from streampca.data.source import Block
from streampca.errors import InputError
from streampca.formats.tables.csv import text_bytes
from streampca.formats.tables.csv.dialect import Dialect, sniff_later
from streampca.formats.tables.csv.parser import Parser
from streampca.formats.tables.csv.piece import Piece, end_of_values
from streampca.formats.tables.csv.steps import in_steps
from streampca.formats.tables.csv.text_bytes import ROW_SEARCH_BYTES, USUAL_ROW, RowCutter
from streampca.formats.tables.header import Header
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.selection import Selection
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location

_GLANCE_BYTES = 1 << 16  # the very next row usually shows that the table goes on


def header_of(file: Location, dialect: Dialect, keys: Keys) -> Header:
    """Describe the columns of a text file."""
    stored = Header(
        name=str(file),
        names=dialect.names,
        kinds=dialect.kinds,
        peek=partial(_examples, dialect),
        named=dialect.named,
        blank=dialect.blank,
    )
    return keys.added_to(stored)


@dataclass(frozen=True, kw_only=True)
class Reader:
    """Reads the rows that start within a range of bytes, when it is called."""

    file: Location
    file_size: int
    span: range | None  # None for the whole file, which then need not be able to seek
    dialect: Dialect | None  # None until the file has been looked at
    first_dialect: Dialect  # of the file that the columns were chosen from
    reading: ReadOptions
    selection: Selection
    keys: Keys
    piece_bytes: int
    scans: bool  # whether the input is large enough for the compiled loop

    def wanted(self) -> list[Wanted]:
        """Name the bytes that are read, in the order in which they are."""
        file, size = self.file, self.file_size
        if file.local:
            return []
        if self.span is None:
            return in_steps(file, 0, size)
        start, stop = self.span.start, self.span.stop
        rows = in_steps(file, max(start - 1, 0), min(stop + USUAL_ROW, size))
        if stop == size:
            return rows
        return [Wanted.of(file, (stop - 1, min(stop - 1 + ROW_SEARCH_BYTES, size))), *rows]

    def __call__(self) -> Iterator[Block]:
        with text_bytes.fetching(self.file, self.file_size, self.wanted()) as opener:
            dialect = self.dialect or sniff_later(
                self.file, text_bytes.head(self.file, opener), self.reading, self.first_dialect
            )
            if dialect.has_rows:
                yield from self._blocks(opener, dialect)

    def _blocks(self, opener: text_bytes.Opener, dialect: Dialect) -> Iterator[Block]:
        parser = self._parser(dialect)
        with text_bytes.opened(self.file, opener, dialect.encoding) as stream:
            cutter = RowCutter(
                file=self.file,
                stream=stream,
                separator=dialect.separator.encode(),
                newline=dialect.newline,
            )
            for piece in self._pieces(cutter, parser):
                yield from parser.blocks(piece)

    def _parser(self, dialect: Dialect) -> Parser:
        first, selection = self.first_dialect, self.selection
        if not first.named and len(dialect.names) != len(first.names):
            raise InputError(
                f"{self.file}: has {len(dialect.names)} columns, but {selection.origin} has "
                f"{len(first.names)}. Without a header they cannot be matched."
            )
        header = header_of(self.file, dialect, self.keys)
        names = selection.locate(header)
        unread = sorted(dialect.blank.difference(names))
        blank = [name for name in unread if not header.is_label(name)]
        filters = (
            each.in_text_file(header.kind_of.get(names[position], pa.null()), header.name)
            for each, position in zip(selection.filters, selection.compared, strict=True)
        )
        return Parser(
            dialect=dialect,
            selection=replace(selection, filters=tuple(filters)),
            names=names,
            keys=self.keys,
            watched=[] if selection.passes_over_new_columns else selection.unsettled(header, blank),
            expects_gaps=dialect.has_gaps,
            scans=self.scans,
        )

    def _pieces(self, cutter: RowCutter, parser: Parser) -> Iterator[Piece]:
        """Yield the part's pieces, less the padding under the table.

        Empty rows are gaps if values follow them anywhere in the file, so they wait until that
        is known.
        """
        dialect = parser.dialect
        offset, length = self._go_to_start(cutter, dialect)
        ends_file = length is None or offset + length == self.file_size
        piece_at = partial(Piece, file=self.file, dialect=dialect)
        waiting: list[Piece] = []
        for raw, is_last in cutter.pieces(length, self.piece_bytes):
            end = end_of_values(raw, dialect)
            if end:
                yield from waiting
                waiting = []
                piece = piece_at(offset=offset, raw=raw[:end])
                if end < len(raw) or (is_last and ends_file):
                    piece.refuse_total_row(partial(parser.is_ruled_out, piece))
                yield piece
            if end < len(raw):
                waiting.append(piece_at(offset=offset + end, raw=bytes(raw[end:])))
            offset += len(raw)
        if waiting and not ends_file:
            rest = cutter.pieces(None, _GLANCE_BYTES)
            if any(end_of_values(raw, dialect) for raw, _ in rest):
                yield from waiting

    def _go_to_start(self, cutter: RowCutter, dialect: Dialect) -> tuple[int, int | None]:
        """Move to the part's first row. Return its offset, and the part's length if it is cut."""
        if self.span is None:
            cutter.stream.read(dialect.start)
            return dialect.start, None
        stop, start = (  # the start last, so that a remote file need not go back to it
            cutter.next_row(cut, self.file_size) if cut > dialect.start else dialect.start
            for cut in (self.span.stop, self.span.start)
        )
        cutter.stream.seek(start)
        return start, max(stop - start, 0)


def _examples(dialect: Dialect, names: list[str], rows: int) -> dict[str, Any]:
    return {name: dialect.examples.get(name, [])[:rows] for name in names}
