"""Some whole rows of a text file: parsing them, and naming the line of what is wrong."""

import logging
import re
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from streampca.errors import InputError
from streampca.formats.tables import numbers
from streampca.formats.tables.csv import text_bytes
from streampca.formats.tables.csv.dialect import Layout
from streampca.formats.tables.csv.rows import Row, is_remark, parse_rows, runaway_quote
from streampca.fs.locations import Location

log = logging.getLogger("streampca")
_TOTALS = re.compile(r"(grand )?(totals?|sum):?", re.I)


def place_in(file: Location, layout: Layout, offset: int, length: int, row: int) -> str:
    """Reads the piece again, so that a block need not keep its text alive."""
    raw = b"".join(text_bytes.between(file, layout.encoding, offset, offset + length))
    return Piece.of(file, layout, offset, raw).place(row)


@dataclass(frozen=True)
class Piece:
    file: Location
    layout: Layout
    offset: int
    data: Any

    @classmethod
    def of(cls, file: Location, layout: Layout, offset: int, raw: Any) -> "Piece":
        return cls(file, layout, offset, text_bytes.to_utf8(raw, layout.encoding, file))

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
                use_threads=False,
                block_size=len(data) + 1,
                column_names=[str(at) for at in range(len(layout.schema))],
            ),
            csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            csv.ConvertOptions(
                column_types=kinds,
                include_columns=list(kinds),
                decimal_point=layout.notation.decimal or ".",
                null_values=numbers.spellings(numbers.MISSING_WORDS),
            ),
        )

    def _check_quotes(self, data: Any, rows: int) -> None:
        """pyarrow lets a quote that is never closed take in the rows that follow."""
        if b'"' not in getattr(data, "obj", data):  # a view cannot be searched quickly
            return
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
        earlier = text_bytes.between(self.file, self.layout.encoding, 0, self.offset)
        before = sum(data.count(self.layout.newline) for data in earlier)
        return f"{self.file}, line {before + within + 1:,}"
