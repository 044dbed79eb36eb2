"""Telling titles, column names and data apart at the top of a text file."""

import re
from contextlib import suppress
from itertools import pairwise, takewhile

import pyarrow as pa

from streampca.data.options import ReadOptions
from streampca.errors import InputError
from streampca.formats.tables.csv.rows import Row, columns_of, kind_of, usual_width
from streampca.formats.tables.numbers import is_missing, is_number, is_truth
from streampca.fs.locations import Location

# Enough for a majority in each column.
_SAMPLE_ROWS = 24
# A number this many times a column's range away from it is hardly one of its values.
_FAR_APART = 6
# Among this many numbers, perfect order is no accident.
_LONG_RUN = 8
_YEARS = (1800, 2200)
_INTEGER = re.compile(r"[+-]?\d+")


def split_header(
    file: Location, rows: list[Row], reading: ReadOptions, named: bool | None
) -> tuple[Row | None, list[Row]]:
    """Return the row of names, if there is one, and the rows of data. None of `rows` is empty.

    `named` says whether related files had names. It settles a first row of numbers.
    """
    body = _Body(rows)
    if reading.skip_rows is None:
        rows = rows[_table_start(rows, body) :]
    has_names = reading.header
    if has_names is None and body.is_heading(rows[0]):
        has_names = True
    elif has_names is None:
        has_names = False if named is False else _numbers_are_names(rows, body.numeric)
    if has_names is None and named is None:
        raise InputError(
            f"{file}, line {rows[0].line + 1}: these numbers could be column names or data. "
            "Say which, with --header or --no-header (header=True or False)."
        )
    return (None, rows) if has_names is False else (rows[0], rows[1:])


def fit_names(file: Location, names: list[str], columns: list[list[str]], line: int) -> list[str]:
    """Return one name for each column, where a missing or extra one has a known cause."""
    first = names[0].removeprefix("# ").strip()  # as NumPy writes a header
    names = [name.strip('"') for name in (first, *names[1:])]
    if len(names) == len(columns) + 1 and names[0] == "#":
        return names[1:]
    if len(names) == len(columns) + 1 and not names[-1]:
        return names[:-1]
    if len(names) == len(columns) - 1:
        if not columns[-1]:
            return [*names, ""]
        labels = len(set(columns[0])) == len(columns[0]) and kind_of(columns[0]) != pa.float64()
        if labels and 2 * len(columns[-1]) > len(columns[0]):
            return ["", *names]  # R leaves out the name of its row labels
    if len(names) != len(columns):
        raise InputError(
            f"{file}, line {line + 1}: has {len(columns)} fields, but the header has {len(names)}. "
            "Correct the file, or see --sep and --skip-rows."
        )
    return names


class _Body:
    """What the rows of data look like. The rows at the top are compared with that."""

    def __init__(self, rows: list[Row]) -> None:
        self.width = usual_width(rows)
        sample = rows[max(len(rows) // 3, 1) :][:_SAMPLE_ROWS]
        kinds = [kind_of(column) for column in columns_of(sample, self.width)]
        others = (None, pa.string())
        self.numeric = [position for position, kind in enumerate(kinds) if kind not in others]
        self.filled = sum(kind is not None for kind in kinds)

    def count_numbers(self, row: Row) -> int:
        """Count a row's numbers in the columns where the data has numbers."""
        return sum(is_number(cell) or is_truth(cell) for cell in self._numeric_cells(row))

    def is_heading(self, row: Row) -> bool:
        """Tell whether a row is a title, a comment or names: mostly words above the numbers."""
        if not self.numeric or (row.is_remark and len(row.cells) != self.width):
            return True
        numbers = self.count_numbers(row)
        values = sum(not is_missing(cell) for cell in self._numeric_cells(row))
        return values - numbers > numbers

    def could_be_above_data(self, row: Row) -> bool:
        """A title may hold a number too, but it does not fill the table's width."""
        return self.is_heading(row) or not self.count_numbers(row) or row.filled < self.filled

    def _numeric_cells(self, row: Row) -> list[str]:
        return [row.cells[position] for position in self.numeric if position < len(row.cells)]


def _table_start(rows: list[Row], body: _Body) -> int:
    """Return the position of the first row that is no title."""
    top = list(takewhile(body.could_be_above_data, rows))
    below = rows[len(top) :]
    fewest_names = max(body.filled - 1, min(body.filled, 2))
    candidates = [row for row in top if body.is_heading(row) and _count_names(row) >= fewest_names]
    names_all = any(_count_names(row) >= body.filled for row in candidates)
    if names_all or (candidates and not (below and _numbers_are_names(below, body.numeric))):
        data_lines = [row.line for row in top if not body.is_heading(row)]
        return rows.index(_names_among(candidates, body.filled, data_lines))
    for position, row in enumerate(rows):
        like_data = len(row.cells) == body.width or body.count_numbers(row) > 1
        if like_data and not body.is_heading(row):
            return position
    return 0


def _count_names(row: Row) -> int:
    """Count the columns that a row would name. Row labels often have an empty name."""
    return row.filled if row.cells[0] else row.filled + 1


def _names_among(candidates: list[Row], filled: int, data_lines: list[int]) -> Row:
    """Return the first row of the last unbroken run of full rows.

    A second one, of units, is then refused by its line and not silently taken for the names.
    """
    fullest = min(max(map(_count_names, candidates)), filled)
    full = [row for row in candidates if _count_names(row) >= fullest]
    later_data = (line for line in data_lines if line > full[0].line)
    first_data_line = min(later_data, default=full[-1].line + 1)
    *earlier, chosen = (row for row in full if row.line < first_data_line)
    for row in reversed(earlier):
        if row.line + 1 != chosen.line or row.is_remark or len(row.cells) != len(chosen.cells):
            break
        chosen = row
    return chosen


def _numbers_are_names(rows: list[Row], numeric: list[int]) -> bool | None:
    """Tell whether the first row is pandas' 0,1,2, years or wavelengths. None if it could be."""
    first = rows[0].cells
    positions = [column for column in numeric if column < len(first) and is_number(first[column])]
    values = []
    for row in rows[:_SAMPLE_ROWS]:
        with suppress(ValueError, IndexError):
            values.append([float(row.cells[column].replace(",", ".")) for column in positions])
        if not values:
            return False
    top, *rest = values
    if not rest or len(top) < 2 or len(set(top)) < len(top):
        return False

    # The signs of names, each of which is rare in a row of data.
    whole = all(_INTEGER.fullmatch(first[column]) for column in positions)
    fractions_below = any(value % 1 for row in rest for value in row)
    even = len(top) > 2 and len(_steps(top)) == 1 and any(len(_steps(row)) > 1 for row in rest)
    from_zero = whole and top == list(range(len(top)))
    years = whole and _could_be_years(top) and not any(map(_could_be_years, rest))
    apart = len(rest) > 2 and all(
        abs(value - column[0]) > _FAR_APART * (max(column) - min(column))
        for value, column in zip(top, zip(*rest, strict=True), strict=True)
    )
    unnamed_labels = not first[0] and all(row.cells[0] for row in rows[1:_SAMPLE_ROWS])

    if not _in_order(top):  # codes or years, perhaps
        return None if whole and (apart or years or unnamed_labels) else False
    counting = from_zero and (fractions_below or even)
    if counting or (even and whole and apart) or (years and apart) or (unnamed_labels and whole):
        return True
    long_run = len(top) >= _LONG_RUN and not any(map(_in_order, rest))
    only_whole_row = whole and fractions_below and len(top) > 2
    return None if any((apart, from_zero, even, years, long_run, only_whole_row)) else False


def _in_order(values: list[float]) -> bool:
    return min(_steps(values)) > 0 or max(_steps(values)) < 0


def _could_be_years(values: list[float]) -> bool:
    return all(_YEARS[0] <= value <= _YEARS[1] for value in values)


def _steps(values: list[float]) -> set[float]:
    return {round(later - earlier, 6) for earlier, later in pairwise(values)}
