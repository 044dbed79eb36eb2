"""Parsing a piece of text into blocks: by the compiled loop, by Arrow, or else cell by cell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from streampca.core.tiles import Array
from streampca.data.source import Block, Place, further_on, place_among
from streampca.errors import InputError
from streampca.formats.tables.cells import FIRST_ROUNDED, as_floats
from streampca.formats.tables.csv.dialect import Dialect
from streampca.formats.tables.csv.piece import Piece
from streampca.formats.tables.csv.rows import ALIGNED, Row, kind_of
from streampca.formats.tables.decoding import decode, decode_features, with_other_columns
from streampca.formats.tables.filtering import passing_rows
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.numbers import MISSING_SPELLINGS, is_missing
from streampca.formats.tables.scanning import spellings
from streampca.formats.tables.scanning.layout import NO_COLUMN, Cell, Layout, reads_only_features
from streampca.formats.tables.selection import Selection

# Arrow takes some ten kilobytes for each column of each piece, however few its rows.
_MOST_COLUMNS_FOR_ARROW = 4000
# Arrow splits a block into cells, and then goes through them once for each column. That is a third
# faster while they stay in the cache. In a wide table, the work for each column would outweigh it.
_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 1 << 20, 4 << 10
# As Python strings, this many cells take a few megabytes.
_CELLS_AT_ONCE = 65_536
# Any other separator could be part of a number, or of the spelling of a gap.
_SCANNED_SEPARATORS = (",", ";", "\t", "|", ALIGNED)


@dataclass(kw_only=True)
class Parser:
    """Parses the pieces of one file."""

    dialect: Dialect
    selection: Selection
    names: list[str]  # this file's spelling of the selected columns
    keys: Keys
    # Columns that are no features, and were empty in the first rows. Numbers there are refused.
    watched: list[str]
    # Comparing each cell with the spellings of a gap takes a tenth of the time, so it waits until
    # one has been met.
    expects_gaps: bool
    scans: bool  # whether the input is large enough for the compiled loop

    def blocks(self, piece: Piece) -> Iterator[Block]:
        """Yield a piece's rows."""
        values = self._layout.read(piece.as_utf8()) if self._layout else None
        if values is not None:
            yield Block(values=self.selection.coding.decode(values), place=piece.place)
            return
        table = self._parse_with_arrow(piece)
        piece.refuse_runaway_quote(0 if table is None else len(table))
        if table is None:
            yield from self._parse_cells(piece)
            return
        start = 0
        for batch in filter(len, table.to_batches()):
            columns, place = self.keys.columns(batch, self.names), further_on(piece.place, start)
            yield from decode(self.selection, columns, place, self.dialect.notation)
            start += len(batch)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.dialect.names)}

    @cached_property
    def _kinds(self) -> dict[str, Any]:
        """What Arrow parses each column as. All but numbers stay text, so leading zeros last."""
        kept = set(self.names[len(self.selection.numeric) :])
        kinds = {}
        for name in filter(self._positions.__contains__, self.names):
            if name in kept:
                kinds[name] = pa.string()
            elif self.dialect.kinds[self._positions[name]] == pa.bool_():
                kinds[name] = pa.bool_()
            else:
                kinds[name] = pa.float64()
        return kinds | dict.fromkeys(self.watched, pa.null())

    @cached_property
    def _layout(self) -> Layout | None:
        """The layout of a line, if all that is read of it are features that it holds."""
        selection, separator = self.selection, self.dialect.separator
        decimal = self.dialect.notation.decimal or "."
        if not self.scans or separator not in _SCANNED_SEPARATORS or separator == decimal:
            return None
        if not reads_only_features(selection) or self._unstored or any(selection.shapes):
            return None
        columns = {name: column for column, name in enumerate(self.names)}
        gap, anything = spellings.csv_gap(separator), spellings.csv_cell(separator)
        cells = [
            Cell(
                before=separator.encode() if position else b"",
                column=columns.get(name, NO_COLUMN),
                spelling=gap if name in self._kinds else anything,
            )
            for position, name in enumerate(self.dialect.names)
        ]
        return Layout(cells, decimal=decimal)

    @cached_property
    def _maybe_long(self) -> list[str]:
        """The features that could be integers with more digits than float64 has."""
        whole = {
            name
            for name, kind in zip(self.dialect.names, self.dialect.kinds, strict=True)
            if kind == pa.int64() or name in self.dialect.blank
        }
        return [
            name for name, kind in self._kinds.items() if name in whole and kind == pa.float64()
        ]

    def _parse_with_arrow(self, piece: Piece) -> Any:
        """Return a table of the columns to read, or None if Arrow cannot parse them."""
        if len(self.dialect.names) > _MOST_COLUMNS_FOR_ARROW or not self._kinds:
            return None
        data = piece.as_utf8()
        if self.dialect.separator == ALIGNED:
            data = _single_spaced(data)
        try:
            table = self._read_csv(data, self._kinds, piece.may_have_quotes)
            if rounded := [name for name in self._maybe_long if _may_be_rounded(table[name])]:
                kinds = self._kinds | dict.fromkeys(rounded, pa.string())
                table = self._read_csv(data, kinds, piece.may_have_quotes)
        except pa.ArrowInvalid:
            if self.expects_gaps:
                return None
            self.expects_gaps = True
            return self._parse_with_arrow(piece)
        return table

    def _read_csv(self, data: Any, kinds: dict[str, Any], has_quotes: bool) -> Any:
        dialect, width = self.dialect, len(self.dialect.names)
        by_position = {str(self._positions[name]): kind for name, kind in kinds.items()}
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(
                use_threads=False,
                block_size=max(_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * width),
                column_names=[str(position) for position in range(width)],
            ),
            csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=width > 1,
            ),
            csv.ConvertOptions(
                column_types=by_position,
                include_columns=list(by_position),
                decimal_point=dialect.notation.decimal or ".",
                null_values=MISSING_SPELLINGS if self.expects_gaps else [],
            ),
        )
        return table.rename_columns(list(kinds))

    def is_ruled_out(self, piece: Piece, row: Row) -> bool:
        """Tell whether `where` leaves a row out."""
        if not self.selection.filters or len(row.cells) != len(self.dialect.names):
            return False
        cells = [row.cells + list(self._unstored.values())]
        return not self._passing(piece, cells, lambda _: piece.line(row.line))[0]

    @cached_property
    def _unstored(self) -> dict[str, str | None]:
        """The text of partition keys, and None for what the file lacks. It follows each row."""
        names = (name for name in self.names if name not in self._positions)
        return {name: self.keys.texts.get(name) for name in names}

    @cached_property
    def _cell_positions(self) -> list[int]:
        """Where each of the selected columns is among a row's cells."""
        further = enumerate(self._unstored, len(self.dialect.names))
        positions = self._positions | {name: position for position, name in further}
        return [positions[name] for name in self.names]

    def _passing(self, piece: Piece, rows: list[list[Any]], place: Place) -> Array:
        positions = (self._cell_positions[position] for position in self.selection.compared)
        columns = [_as_arrow(piece, rows, [position]) for position in positions]
        return passing_rows(self.selection.filters, columns, place, self.dialect.notation)

    def _parse_cells(self, piece: Piece) -> Iterator[Block]:
        """Split the rows in Python, and leave out those that `where` does."""
        stop = 0
        for rows in self._runs_of_rows(piece, list(self._unstored.values())):
            place, stop = further_on(piece.place, stop), stop + len(rows)
            if self.selection.filters:
                passing = self._passing(piece, rows, place)
                rows, place = list(compress(rows, passing)), place_among(place, passing)
            if rows:
                self._refuse_numbers_in_watched(piece, rows)
                yield from self._decode_cells(piece, rows, place)

    def _decode_cells(self, piece: Piece, rows: list[list[Any]], place: Place) -> Iterator[Block]:
        """Parse all the features of some rows as one long column."""
        selection, notation = self.selection, self.dialect.notation
        count, used = len(selection.columns), len(selection.numeric) + len(selection.kept)
        features, others = self._cell_positions[:count], self._cell_positions[count:used]
        if any(selection.shapes):  # a model's vector, which the file lacks
            columns = [_as_arrow(piece, rows, [position]) for position in features]
            batch = pa.RecordBatch.from_arrays(columns, self.names[:count])
            values = decode_features(selection, batch, place, notation)
        else:
            cells = _as_arrow(piece, rows, features)
            values = notation.parse(cells, partial(_locate, place, selection.columns))
            values = selection.coding.decode(values.reshape(len(rows), -1))
        columns = [_as_arrow(piece, rows, [position]) for position in others]
        yield from with_other_columns(
            selection, Block(values=values, place=place), columns, notation
        )

    def _runs_of_rows(self, piece: Piece, keys: list[Any]) -> Iterator[list[list[Any]]]:
        """Yield the cells of a few rows at a time, and refuse a row of another width."""
        width = len(self.dialect.names)
        run: list[list[Any]] = []
        for row in piece.rows():
            cells = row.cells
            if len(cells) != width and row.is_empty:
                cells = [""] * width
            if len(cells) != width:
                raise InputError(
                    f"{piece.line(row.line)}: has {len(cells)} fields where other rows "
                    f"have {width}. Correct or remove the line; is the file cut short?"
                )
            run.append(cells + keys)
            if len(run) * width >= _CELLS_AT_ONCE:
                yield run
                run = []
        if run:
            yield run

    def _refuse_numbers_in_watched(self, piece: Piece, rows: list[list[Any]]) -> None:
        for name in self.watched:
            cells = (row[self._positions[name]].strip() for row in rows)
            if kind_of([cell for cell in cells if not is_missing(cell)]) not in (None, pa.string()):
                raise self.selection.new_column(piece.file, name)


def _as_arrow(piece: Piece, rows: list[list[Any]], positions: list[int]) -> Any:
    """Return some cells of each row, one row after another."""
    try:
        return pa.array([row[position] for row in rows for position in positions], pa.string())
    except UnicodeEncodeError as error:
        raise piece.wrong_encoding() from error


def _locate(place: Place, names: Sequence[str], cell: int) -> str:
    row, column = divmod(cell, len(names))
    return f'{place(row)}: column "{names[column]}"'


def _may_be_rounded(column: Any) -> bool:
    chunks = filter(len, column.chunks)
    return any((np.abs(as_floats(chunk)) >= FIRST_ROUNDED).any() for chunk in chunks)


def _single_spaced(data: Any) -> bytes:
    """Rewrite aligned columns as columns that are separated by one space."""
    letters = np.frombuffer(data, np.uint8)
    blank = (letters == ord(" ")) | (letters == ord("\t"))
    if (quotes := letters == ord('"')).any():
        blank &= ~np.logical_xor.accumulate(quotes)
    # Drop the blanks that follow a blank or a line end, and then those that precede a line end.
    for direction in (1, -1):
        edge = blank | (letters == ord("\n")) | (letters == ord("\r"))
        beside_edge = np.concatenate([[True], edge[::direction][:-1]])[::direction][: len(blank)]
        stays = ~(blank & beside_edge)
        letters, blank = np.where(blank, np.uint8(ord(" ")), letters)[stays], blank[stays]
    return letters.tobytes()
