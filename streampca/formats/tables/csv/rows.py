"""Splitting text into rows of cells, and telling what their columns hold.

Python's csv module is not used: it refuses long cells unless a process-wide limit is raised.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from streampca.formats.tables.numbers import is_code, is_missing, is_number, is_truth

ALIGNED = " "  # as a separator, any run of spaces and tabs
_WHOLE = re.compile(r"[+-]?\d+([.,]0)?")
_PLAIN_NUMBERS = re.compile(r"(?:-?\d++(?:\.\d++)?+(?:\n|\Z))++")
_LINE_END = re.compile(r"\r\n?|\n")
_IN_QUOTES = r'(?:[^"]++|"")*+'


class Row(NamedTuple):
    """The cells of one row, without their quotes."""

    line: int  # where it starts, from 0
    stop: int  # the position in the text just past its line end
    cells: list[str]

    @property
    def filled(self) -> int:
        """How many cells hold something."""
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def is_empty(self) -> bool:
        """Whether it holds nothing but separators and spaces."""
        return not any(map(str.strip, self.cells))

    @property
    def is_remark(self) -> bool:
        """Whether it starts like a comment, and not like "#N/A" or a hashtag."""
        first = self.cells[0].strip()
        alone = len(self.cells) == 1
        return first.startswith(("# ", "##")) or first == "#" or (alone and first.startswith("#"))

    def is_in_table(self, width: int) -> bool:
        """Tell a row of values or gaps from a comment or a blank line.

        In a table of one column, a blank line is how a gap is written.
        """
        if len(self.cells) == width:
            return True
        return len(self.cells) > 1 if self.is_empty else not self.is_remark


def split_rows(text: str, separator: str, *, start: int = 0, line: int = 0) -> Iterator[Row]:
    """Yield every row from position `start` on, which lies in line number `line`."""
    mark = _mark(separator)
    # A quote is special only at the start of a cell.
    row = re.compile(rf'((?:[^"\r\n]++|(?<=[^{mark}\r\n])"|"{_IN_QUOTES}"?)*+)(?:\r\n?|\n|\Z)')
    cell_start = f"(?=[^{mark}])" if separator == ALIGNED else f"[{mark}]"
    cell = re.compile(rf'{cell_start}(?:"({_IN_QUOTES})"?)?([^{mark}]*)')
    for found in row.finditer(text, start):
        if not found[0]:
            return
        content, breaks = found[1], 0
        if '"' in content or separator == ALIGNED:
            pairs = cell.findall(separator + content)
            cells = [quoted.replace('""', '"') + bare for quoted, bare in pairs] or [""]
            breaks = len(_LINE_END.findall(content))
        else:
            cells = content.split(separator)
        yield Row(line, found.end(), cells)
        line += 1 + breaks


def runaway_quote(data: Any, separator: str) -> int | None:
    """Return the line, from 0, of a quote that takes in later lines and is not properly closed."""
    edge = rf"{_mark(separator)}\r\n"
    within_line = r'"(?:[^"\r\n]++|"")*+"'
    sound = rf'(?:[^"]++|(?<=[^{edge}])"|"{_IN_QUOTES}"(?![^{edge}])|{within_line})*+'
    found = re.match(sound.encode(), data)
    if found is None or found.end() == len(data):
        return None
    return len(re.findall(_LINE_END.pattern.encode(), data[: found.end()]))


def usual_width(rows: Sequence[Row]) -> int:
    """Return the table's width. In a tie the wider rows are right: the last may be cut short."""
    counts = Counter(len(row.cells) for row in below_titles(rows))
    return max(counts, key=lambda width: (counts[width], width))


def below_titles(rows: Sequence[Any]) -> Sequence[Any]:
    """Return the rows after the first third, which are mostly data whatever stands above it."""
    return rows[len(rows) // 3 :]


def columns_of(rows: Sequence[Row], width: int) -> list[list[str]]:
    """Return each column's cells that hold a value."""
    whole = [row.cells for row in rows if len(row.cells) == width]
    return [
        [cells[column] for cells in whole if not is_missing(cells[column])]
        for column in range(width)
    ]


def kind_of(cells: Sequence[str]) -> Any:
    """Return the Arrow type of most cells, or None if there are none.

    Going by the majority means that a stray word is reported, and does not make its column text.
    """
    if not cells:
        return None
    all_plain = _PLAIN_NUMBERS.fullmatch("\n".join(cells))  # far quicker than one by one
    numbers = cells if all_plain else list(filter(is_number, cells))
    if 2 * len(numbers) < len(cells):
        return pa.bool_() if 2 * sum(map(is_truth, cells)) > len(cells) else pa.string()
    if not all(map(_WHOLE.fullmatch, numbers)):
        return pa.float64()
    return pa.string() if any(map(is_code, numbers)) else pa.int64()


def _mark(separator: str) -> str:
    """Return what separates cells, as it is written inside a character class."""
    return r" \t" if separator == ALIGNED else re.escape(separator)
