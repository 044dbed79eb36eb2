"""The first rows of a text file as cells, and what their columns hold."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from streampca.formats.tables.csv.text_bytes import LONGEST_ROW
from streampca.formats.tables.numbers import is_missing, is_number, is_truth

INTEGER = re.compile(r"[+-]?\d+")
_WHOLE = re.compile(r"[+-]?\d+([.,]0)?")
# It is process-wide, so it is only ever raised: lowering it again could break another thread.
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))


class Row(NamedTuple):
    line: int  # where it starts, from 0
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def is_remark(self) -> bool:
        return is_remark(self.cells[0], len(self.cells))


def is_remark(text: str, fields: int) -> bool:
    """Not "#N/A" or a hashtag at the start of a ragged row."""
    return text.startswith(("# ", "##")) or text == "#" or (text.startswith("#") and fields == 1)


def runaway_quote(lines: Sequence[str], separator: str) -> int | None:
    """The line, from 0, of a quote that swallows the lines after it without closing properly."""
    reader, start = csv.reader(lines, delimiter=separator, strict=True), 0
    while True:
        try:
            next(reader)
        except StopIteration:
            return None
        except csv.Error as error:
            if reader.line_num > start + 1 or "end of data" in str(error):
                return start
        start = reader.line_num


def parse_rows(lines: Sequence[str], separator: str, first: int = 0) -> list[Row]:
    """Every row that is not blank."""
    aligned = separator == " "
    text = (line.strip().replace("\t", " ") + "\n" if aligned else line for line in lines[first:])
    reader = csv.reader(text, delimiter=separator, skipinitialspace=aligned)
    rows, line = [], first
    for cells in reader:
        if any(cell.strip() for cell in cells):
            rows.append(Row(line, [cell.strip() for cell in cells]))
        line = first + reader.line_num
    return rows


def usual_width(rows: Sequence[Row]) -> int:
    """In a tie the wider rows are right, since a last row may be cut short."""
    counts = Counter(len(row.cells) for row in rows[len(rows) // 3 :])
    return max(counts, key=lambda width: (counts[width], width))


def columns_of(rows: Sequence[Row], width: int) -> list[list[str]]:
    """The cells that hold something."""
    whole = [row.cells for row in rows if len(row.cells) == width]
    return [[cells[at] for cells in whole if not is_missing(cells[at])] for at in range(width)]


def kind_of(cells: Sequence[str]) -> Any:
    """By majority, so that a stray word is reported and does not turn a column into text."""
    if not cells:
        return None
    numbers = list(filter(is_number, cells))
    if 2 * len(numbers) >= len(cells):
        if not all(map(_WHOLE.fullmatch, numbers)):
            return pa.float64()
        code = any(cell.startswith("0") and cell[1:2].isdecimal() for cell in numbers)
        return pa.string() if code else pa.int64()
    return pa.bool_() if 2 * sum(map(is_truth, cells)) > len(cells) else pa.string()
