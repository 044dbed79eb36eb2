"""Some whole rows of a text file, and the place in that file of whatever is wrong with them."""

import codecs
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from streampca.data.source import Place
from streampca.errors import InputError
from streampca.formats.tables.csv import text_bytes
from streampca.formats.tables.csv.dialect import Dialect
from streampca.formats.tables.csv.rows import Row, runaway_quote, split_rows
from streampca.formats.tables.numbers import is_number
from streampca.fs.locations import Location

_TOTALS = re.compile(r"(grand )?(totals?|sum):?", re.I)
# A row of totals may have a few lines of notes under it.
_LAST_ROWS, _LAST_BYTES = 6, 1 << 16


@dataclass(frozen=True, kw_only=True)
class Piece:
    """Bytes that start and end where rows do."""

    file: Location
    dialect: Dialect
    offset: int
    raw: Any

    def as_utf8(self) -> Any:
        """Return the bytes in UTF-8, without a copy if they are that already."""
        encoding = self.dialect.encoding
        if text_bytes.is_wide(encoding) or codecs.lookup(encoding).name == "utf-8":
            return self.raw
        try:
            return str(self.raw, encoding).encode()
        except UnicodeDecodeError as error:
            raise self.wrong_encoding() from error

    def rows(self) -> Iterator[Row]:
        """Yield the table's rows, leaving out comments and blank lines."""
        # Only in the columns that are read does it matter whether the bytes are valid.
        text = str(self.as_utf8(), "utf-8", "surrogateescape")
        rows = split_rows(text, self.dialect.separator)
        return (row for row in rows if row.is_in_table(len(self.dialect.names)))

    @property
    def place(self) -> Place:
        """The Place of its rows. That reads them again, so a block need not keep them alive."""
        return partial(_place, self.file, self.dialect, self.offset, len(self.raw))

    @cached_property
    def may_have_quotes(self) -> bool:
        """Whether its buffer holds a quote. A view of part of that cannot be searched quickly."""
        return b'"' in getattr(self.raw, "obj", self.raw)

    def line(self, within: int) -> str:
        """Name the line of the file that is so many lines into this piece."""
        earlier = text_bytes.between(self.file, self.dialect.encoding, 0, self.offset)
        before = sum(data.count(self.dialect.newline) for data in earlier)
        return f"{self.file}, line {before + within + 1:,}"

    def wrong_encoding(self) -> InputError:
        """Return the error for bytes that the file's first lines gave no sign of."""
        return InputError(
            f"{self.file}: is not {self.dialect.encoding.upper()} throughout. "
            "State its encoding (--encoding)."
        )

    def refuse_runaway_quote(self, rows_found: int = 0) -> None:
        """Refuse a quote that is never closed, and so takes in the rows that follow."""
        if not self.may_have_quotes:
            return
        letters = np.frombuffer(self.raw, np.uint8)
        quotes = np.count_nonzero(letters == ord('"'))
        lines = 1 + np.count_nonzero(letters[:-1] == self.dialect.newline[0])
        if quotes == 0 or (rows_found >= lines and quotes % 2 == 0):
            return
        if (line := runaway_quote(self.raw, self.dialect.separator)) is not None:
            raise InputError(
                f"{self.line(line)}: a quote opens here and is not closed, so the rows after "
                "it would be lost. Close or remove it; is the file cut short?"
            )

    def refuse_total_row(self, is_ruled_out: Callable[[Row], bool]) -> None:
        """Refuse a last row of numbers that is labelled as the total of the others, and is used."""
        tail = b" ".join(bytes(self.raw[-_LAST_BYTES:]).lower().splitlines()[-2 * _LAST_ROWS :])
        if b"total" not in tail and b"sum" not in tail:
            return
        for row in reversed(deque((row for row in self.rows() if not row.is_empty), _LAST_ROWS)):
            cells = [cell.strip() for cell in row.cells if cell.strip()]
            if not any(map(is_number, cells)):
                continue
            if _TOTALS.fullmatch(cells[0]) and not is_ruled_out(row):
                raise InputError(
                    f"{self.line(row.line)}: this is a row of totals, which would count "
                    "as one more observation. Remove it."
                )
            return


def end_of_values(raw: memoryview, dialect: Dialect) -> int:
    """Return the offset just past the last row that holds something. `raw` starts its buffer."""
    buffer: Any = raw.obj
    stop, padding = len(raw), None
    while stop:
        start = buffer.rfind(dialect.newline, 0, stop - 1) + 1
        line = bytes(raw[start:stop])
        if line != padding:  # a spreadsheet may repeat one empty row a million times
            if line.count(b'"') % 2:  # the end of a quoted field
                return stop
            for row in split_rows(line.decode("latin-1"), dialect.separator):
                if not row.is_empty and row.is_in_table(len(dialect.names)):
                    return stop
        stop, padding = start, line
    return 0


def _place(file: Location, dialect: Dialect, offset: int, length: int, position: int) -> str:
    raw = b"".join(text_bytes.between(file, dialect.encoding, offset, offset + length))
    piece = Piece(file=file, dialect=dialect, offset=offset, raw=raw)
    row = next(islice(piece.rows(), position, None))
    if row.is_empty:
        return f"{piece.line(row.line)} (the whole row is empty; --missing drop passes over it)"
    return piece.line(row.line)
