"""CSV and its kin. A plain file is cut into byte ranges that are parsed in parallel."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streampca.errors import InputError
from streampca.io.features import Features
from streampca.io.listing import File
from streampca.io.locations import Location
from streampca.io.reading import Reading
from streampca.io.source import Block, Grain, Part, Source, Storage
from streampca.io.tables import numbers, text_bytes
from streampca.io.tables.hive import Keys
from streampca.io.tables.selection import Header, Selection, select
from streampca.io.tables.text_layout import Layout, find_layout
from streampca.io.tables.text_rows import Row, is_remark, parse_rows, runaway_quote

log = logging.getLogger("streampca")
_PIECE_BYTES = 4 << 20
# A piece as read and as parsed, and its one-digit cells as two copies in float64.
_GROWTH = 14
_TOTALS = re.compile(r"(grand )?(totals?|sum):?", re.I)


def open_text(files: Sequence[File], how: Reading, like: Features | None) -> Source:
    keys = Keys.of_each(files)
    named = bool(like.names) if like is not None and like.table else None
    layouts = ((at, find_layout(file.location, how, named)) for at, file in enumerate(files))
    first, layout = next(((at, found) for at, found in layouts if found.has_rows), (0, None))
    if layout is None:
        layout = find_layout(files[0].location, how)
        if like is None or not layout.named:
            raise InputError(f"{files[0].location}: has no rows of data.")
    if named and not layout.named and how.header is None:
        raise InputError(
            f"{files[first].location}: has no header, but the model's features have names. "
            "To match them by position, pass --no-header (header=False)."
        )
    selection, features, note = select(
        _header(files[first].location, layout, keys[first]), how, like
    )
    if layout.titles:
        note += f" Lines passed over above the table: {layout.titles}."
    if selection.keep:  # as text, so that leading zeros and long ids survive
        stored = [
            (f.name, pa.string()) if f.name in layout.schema.names else f for f in selection.keep
        ]
        selection = replace(selection, keep=pa.schema(stored))
    options = replace(how, preprocess=None).remembered()

    def parts(grain: Grain) -> Iterator[Part]:
        piece = max(min(_PIECE_BYTES, grain.room // 8), 1 << 18)
        span = max(grain.part_bytes, 4 * piece)
        for at, file in enumerate(files):
            reader = _Reader(file.location, selection, keys[at], options, layout, piece)
            memory = _GROWTH * piece + 8 * text_bytes.LOOKAHEAD
            own, cuts = layout if at == first else None, [0, file.size]
            if not text_bytes.compression(file.location):
                memory = min(memory, _GROWTH * file.size + text_bytes.LOOKAHEAD)
                if file.size > 1.5 * span:
                    own = own or reader.find_layout()
                    count = 1 if text_bytes.is_wide(own.encoding) else round(file.size / span)
                    cuts = [file.size * index // count for index in range(count + 1)]
            for start, stop in pairwise(cuts):
                read = partial(reader, own, (start, stop, file.size) if len(cuts) > 2 else None)
                yield Part(read, stop - start, memory, None, folder=file.folder)

    return Source(
        str(files[0].location), features, np.dtype(np.float64), None,
        sum(file.size for file in files), Storage.FILES, parts, notes=(note,), keep=selection.keep,
    )  # fmt: skip


def _header(file: Location, layout: Layout, keys: Keys) -> Header:
    return Header(
        str(file),
        keys.extend(layout.schema),
        None,
        keys.labels(layout.schema),
        layout.named,
        layout.blank,
    )


@dataclass(frozen=True)
class _Reader:
    file: Location
    selection: Selection
    keys: Keys
    how: Reading
    first: Layout  # of the file that the columns were chosen from
    piece_bytes: int

    def find_layout(self) -> Layout:
        """Where a file alone is ambiguous, the first one settles it."""
        how = self.how
        if self.first.notation.decimal == "," and how.decimal is None:
            with suppress(InputError):
                layout = find_layout(self.file, replace(how, decimal=","), self.first.named)
                if layout.separator == self.first.separator:
                    return replace(layout, notation=self.first.notation)
        return find_layout(self.file, how, self.first.named)

    def __call__(self, layout: Layout | None, span: tuple[int, int, int] | None) -> Iterator[Block]:
        layout = layout or self.find_layout()
        if not layout.has_rows:
            return
        if not self.first.named and len(layout.schema) != len(self.first.schema):
            raise InputError(
                f"{self.file}: has {len(layout.schema)} columns, but {self.selection.origin} has "
                f"{len(self.first.schema)}. Without a header they cannot be matched."
            )
        names = self.selection.locate(_header(self.file, layout, self.keys))
        marks = (layout.separator.encode(), layout.newline)
        with text_bytes.opened(self.file, layout.encoding) as stream:
            offset, length, ends_file = layout.start, None, True
            if span:
                start, stop = (
                    text_bytes.next_row(stream, at, span[2], *marks) if at > offset else offset
                    for at in span[:2]
                )
                offset, length, ends_file = (
                    stream.seek(start),
                    max(stop - start, 0),
                    stop == span[2],
                )
            else:
                stream.read(offset)
            for raw, last in text_bytes.pieces(stream, length, self.piece_bytes, *marks):
                piece = _Piece(
                    self.file, layout, offset, text_bytes.to_utf8(raw, layout.encoding, self.file)
                )
                if last and ends_file:
                    piece.refuse_total_row()
                for batch in piece.parse(names, len(self.selection.numeric)):
                    columns = self.keys.columns(batch, names)
                    yield self.selection.block(columns, piece.place, layout.notation)
                offset += len(raw)


@dataclass(frozen=True)
class _Piece:
    file: Location
    layout: Layout
    offset: int
    data: Any

    def parse(self, names: list[str], numeric: int) -> list[Any]:
        """One batch, or none. Whatever the fast way cannot read is passed on as text."""
        stored = self.layout.schema
        position = {name: str(at) for at, name in enumerate(stored.names)}
        wanted = [name for name in dict.fromkeys(names) if name in position]
        kinds = {position[name]: pa.string() for name in wanted}
        for name in set(names[:numeric]) & position.keys() - set(names[numeric:]):
            truth = stored.field(name).type == pa.bool_()
            kinds[position[name]] = pa.bool_() if truth else pa.float64()
        data = text_bytes.single_spaced(self.data) if self.layout.separator == " " else self.data
        if not len(data):
            return []
        try:
            table = self._read(data, kinds)
            gaps = [column for column in table.columns if column.type != pa.string()]
            if all(column.null_count for column in gaps) and self._has_blank_row(data):
                table = self._read_carefully(data, list(kinds))
        except pa.ArrowInvalid:
            table = self._read_carefully(data, list(kinds))
        self._check_quotes(data, len(table))
        return (
            list(table.rename_columns(wanted).combine_chunks().to_batches()) if len(table) else []
        )

    def place(self, row: int) -> str:
        rows = [found for found in self._rows() if not self._is_comment(found)]
        return self._line(rows[row].line)

    def refuse_total_row(self) -> None:
        tail = b" ".join(bytes(self.data[-1 << 16 :]).lower().splitlines()[-12:])
        if b"total" not in tail and b"sum" not in tail:
            return
        rows = [row for row in self._rows()[-6:] if any(map(numbers.is_number, row.cells))]
        if rows and _TOTALS.fullmatch(next(filter(None, rows[-1].cells))):
            raise InputError(
                f"{self._line(rows[-1].line)}: this is a row of totals, which would count "
                "as one more observation. Remove it."
            )

    def _read(self, data: Any, kinds: dict[str, Any], on_ragged: Any = None) -> Any:
        layout = self.layout
        return csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1,
                column_names=[str(at) for at in range(len(layout.schema))],
            ),
            csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            csv.ConvertOptions(
                column_types=kinds, include_columns=list(kinds),
                decimal_point=layout.notation.decimal or ".",
                null_values=numbers.spellings(numbers.MISSING_WORDS),
            ),
        )  # fmt: skip

    def _check_quotes(self, data: Any, rows: int) -> None:
        """pyarrow lets a quote that is never closed take in the rows that follow."""
        letters = np.frombuffer(data, np.uint8)
        if not (quotes := np.count_nonzero(letters == ord('"'))):
            return
        lines = 1 + np.count_nonzero(letters[:-1] == self.layout.newline[0])
        if rows < lines or quotes % 2:
            text = text_bytes.lines(str(data, "utf-8", "replace"))
            if (line := runaway_quote(text, self.layout.separator)) is not None:
                raise InputError(
                    f"{self._line(line)}: a quote opens here and is not closed, so the rows after "
                    "it would be lost. Close or remove it; is the file cut short?"
                )

    def _has_blank_row(self, data: Any) -> bool:
        mark = re.escape(self.layout.separator.encode())
        return bool(re.search(rb'(?:\A|[\r\n])[ \t"' + mark + rb"]+(?:[\r\n]|\Z)", data))

    def _read_carefully(self, data: Any, wanted: list[str]) -> Any:
        separator, width = self.layout.separator, len(self.layout.schema)

        def on_ragged(row: Any) -> str:
            blank = not row.text.strip(f'{separator} \t"')
            return "skip" if blank or is_remark(row.text.lstrip(), row.actual_columns) else "error"

        try:
            table = self._read(data, {str(at): pa.binary() for at in range(width)}, on_ragged)
        except pa.ArrowInvalid as error:
            self._check_quotes(data, 0)
            for row in self._rows():
                if len(row.cells) != width and not self._is_comment(row):
                    raise InputError(
                        f"{self._line(row.line)}: has {len(row.cells)} fields where other rows "
                        f"have {width}. Correct or remove the line; is the file cut short?"
                    ) from error
            raise
        filled = reduce(pc.or_, (pc.match_substring_regex(cells, r"\S") for cells in table.columns))
        if skipped := len(table) - pc.sum(filled, min_count=0).as_py():
            log.warning("%s: rows of only separators, skipped as blank: %d", self.file, skipped)
        try:
            return (
                table.filter(filled)
                .select(wanted)
                .cast(pa.schema((n, pa.string()) for n in wanted))
            )
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{self.file}: is not UTF-8 throughout. State its encoding (--encoding)."
            ) from error

    def _is_comment(self, row: Row) -> bool:
        return row.is_remark and len(row.cells) != len(self.layout.schema)

    def _rows(self) -> list[Row]:
        return parse_rows(
            text_bytes.lines(str(self.data, "utf-8", "replace")), self.layout.separator
        )

    def _line(self, within: int) -> str:
        layout = self.layout
        before = text_bytes.count_lines(self.file, layout.encoding, layout.newline, self.offset)
        return f"{self.file}, line {before + within + 1:,}"
