"""Reading the lines that start in a range of a file's bytes."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from streampca.data.source import Block, Place
from streampca.errors import InputError
from streampca.formats.tables.csv import text_bytes
from streampca.formats.tables.csv.steps import in_steps
from streampca.formats.tables.decoding import decode
from streampca.formats.tables.header import Header
from streampca.formats.tables.hive import Keys
from streampca.formats.tables.json_lines.layout import layout_of
from streampca.formats.tables.json_lines.objects import column_of, objects_in, schema_of
from streampca.formats.tables.json_lines.spellings import Spellings, respellings, respelt
from streampca.formats.tables.scanning.layout import Layout, reads_only_features
from streampca.formats.tables.selection import Selection
from streampca.fs.fetch.wanted import Wanted
from streampca.fs.locations import Location

_ENDLESS = 1 << 62


@dataclass(frozen=True, kw_only=True)
class Reader:
    """Reads one part when it is called."""

    file: Location
    file_size: int
    span: range  # all of a compressed file
    selection: Selection
    names: list[str]  # the selected columns, with any partition keys
    schema: Any  # of those that are in the lines
    spellings: Spellings  # of the same
    keys: Keys
    piece_bytes: int
    scans: bool  # whether the input is large enough for the compiled loop

    def wanted(self) -> list[Wanted]:
        """Name what must come from a store."""
        return _wanted(self.file, self.file_size, self.span)

    def __call__(self) -> Iterator[Block]:
        layout, had_gaps = None, False
        for position, piece in pieces(self.file, self.file_size, self.span, self.piece_bytes):
            place = partial(line_place, self.file, range(position, position + len(piece)))
            layout = layout or self._layout(piece, place)
            values = layout.read(piece) if layout else None
            if values is not None and _is_utf8(piece):  # the loop passes over any bytes in a string
                yield Block(values=self.selection.coding.decode(values), place=place)
                continue
            layout = None  # the next piece may have another
            if (text := piece.tobytes()).isspace():
                continue
            table = self._table(text, place, expects_gaps=had_gaps)
            had_gaps = _has_gaps(table)
            for batch in table.combine_chunks().to_batches():
                yield from decode(self.selection, self.keys.columns(batch, self.names), place)

    @property
    def _minds_others(self) -> bool:
        """Whether numbers under a new key are refused."""
        return self.selection.settled is not None and not self.selection.passes_over_new_columns

    def _layout(self, piece: memoryview, place: Place) -> Layout | None:
        """Return the layout of a piece's first line, if all that is read of it are floats."""
        only_features = reads_only_features(self.selection) and self.schema.names == self.names
        if not (self.scans and only_features and all(map(_holds_floats, self.schema.types))):
            return None
        line = next(re.finditer(rb"[^\r\n]*", piece))[0]
        try:
            objects = objects_in(line, place)
        except InputError:
            return None
        read = set(self.names)
        others = [{key: each[key] for key in each.keys() - read} for each in objects]
        if self._has_unforeseen(schema_of(others)):
            return None
        return layout_of(line, self.names, self.selection.shapes)

    def _table(self, piece: bytes, place: Place, *, expects_gaps: bool) -> Any:
        """Parse a piece with Arrow. Python looks at one that Arrow refuses, as it does NaN."""
        with suppress(pa.ArrowException):
            table = self._parsed_by_arrow(piece, expects_gaps=expects_gaps)
            read = table.select(self.schema.names)
            if read.schema == self.schema and not self._has_unforeseen(table.schema):
                return read
        objects = respelt(objects_in(piece, place), self.spellings)
        columns = [column_of(objects, field, place) for field in self.schema]
        if self._minds_others and (new := self._new_numbers(schema_of(objects))):
            name = new[0]
            row = next(
                row
                for row, each in enumerate(objects)
                if not isinstance(each.get(name, ""), str | None)
            )
            raise self.selection.new_column(place(row), name)
        return pa.Table.from_arrays(columns, schema=self.schema)

    def _parsed_by_arrow(self, piece: bytes, *, expects_gaps: bool) -> Any:
        """Return the columns to read, and the other keys too wherever they could matter."""

        def parse(others: str) -> Any:
            return arrow_json.read_json(
                pa.BufferReader(piece),
                arrow_json.ReadOptions(use_threads=False, block_size=len(piece) + 1),
                arrow_json.ParseOptions(
                    explicit_schema=self.schema, unexpected_field_behavior=others
                ),
            )

        # A new key inside a kept object would be dropped unseen.
        if self._minds_others or any("struct<" in str(kind) for kind in self.schema.types):
            return parse("infer")
        if not expects_gaps and not _has_gaps(table := parse("ignore")):
            return table
        return parse("infer")  # what looks like a gap may stand under another spelling

    def _has_unforeseen(self, schema: Any) -> bool:
        """Tell whether some keys include another spelling of one that is read, or new numbers."""
        if respellings(schema.names, self.spellings):
            return True
        return self._minds_others and bool(self._new_numbers(schema))

    def _new_numbers(self, schema: Any) -> list[str]:
        """Return the columns of numbers that the first lines did not have."""
        read = set(self.schema.names)
        # A key that is left out may change its spelling from one line to the next.
        left_out = (self.selection.settled or frozenset()) - read
        others = pa.schema(field for field in schema if field.name not in left_out)
        header = Header.of_arrow(others, name=str(self.file))
        new = [name for name in header.default_features() if name not in read]
        return self.selection.unsettled(header, new)


def pieces(
    file: Location, file_size: int, span: range, piece_bytes: int
) -> Iterator[tuple[int, memoryview]]:
    """Yield runs of whole lines, each with its position in the decompressed file."""
    with (
        text_bytes.fetching(file, file_size, _wanted(file, file_size, span)) as opener,
        text_bytes.opened(file, opener) as stream,
    ):
        position = span.start
        stop = _ENDLESS if text_bytes.compression(file) else span.stop
        if position:
            stream.seek(position - 1)
        lines = io.BufferedReader(stream)
        if position:  # the part before has the line that reaches into this one
            position += len(lines.readline()) - 1
        while position < stop and (piece := _read_lines(lines, min(piece_bytes, stop - position))):
            yield position, piece
            position += len(piece)


def _read_lines(lines: io.BufferedReader, size: int) -> memoryview:
    """Read so many bytes and the rest of their line, into Arrow's pool, which reuses its pages."""
    buffer = pa.allocate_buffer(size, resizable=True)
    length = lines.readinto(buffer)
    rest = lines.readline() if length and buffer[length - 1] != ord("\n") else b""
    buffer.resize(length + len(rest))
    piece = memoryview(buffer).cast("B")
    piece[length:] = rest
    return piece


def line_place(file: Location, piece: range, row: int) -> str:
    """Word the place of a row of a piece. The file is read again, to count its lines."""
    before = sum(data.count(b"\n") for data in text_bytes.between(file, "utf-8", 0, piece.start))
    lines = b"".join(text_bytes.between(file, "utf-8", piece.start, piece.stop)).split(b"\n")
    filled = [number for number, line in enumerate(lines, before + 1) if line.strip()]
    return f"{file}, line {filled[min(row, len(filled) - 1)]:,}"


def _has_gaps(table: Any) -> bool:
    return any(column.null_count for column in table.columns)


def _is_utf8(piece: memoryview) -> bool:
    """Tell whether some bytes are valid UTF-8, without a copy and without the GIL."""
    if np.frombuffer(piece, np.int8).min() >= 0:  # ASCII, which this finds three times as fast
        return True
    offsets = pa.py_buffer(np.array([0, len(piece)], np.int64))
    try:
        pa.LargeStringArray.from_buffers(1, offsets, pa.py_buffer(piece)).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _holds_floats(kind: Any) -> bool:
    """Tell whether a column is parsed as floats, which all vectors are."""
    return bool(kind == pa.float64() or pa.types.is_list(kind))


def _wanted(file: Location, file_size: int, span: range) -> list[Wanted]:
    """Name the bytes of a span in a store. Its last line ends a little after it."""
    stop = min(span.stop + text_bytes.USUAL_ROW, file_size)
    return [] if file.local else in_steps(file, max(span.start - 1, 0), stop)
