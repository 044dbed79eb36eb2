"""Telling titles, column names and data apart at the top of a text file."""

from contextlib import suppress
from itertools import pairwise, takewhile

import pyarrow as pa

from streampca.data.options import ReadOptions
from streampca.errors import InputError
from streampca.formats.tables.csv.rows import INTEGER, Row, columns_of, kind_of, usual_width
from streampca.formats.tables.numbers import is_missing, is_number, is_truth
from streampca.fs.locations import Location

_SAMPLE_ROWS = 24


def split_header(
    file: Location, rows: list[Row], reading: ReadOptions, named: bool | None
) -> tuple[list[str] | None, list[Row]]:
    """The names, if there are any, and the rows of data.

    `named` says whether related files had names. It settles a first row of numbers.
    """
    width = usual_width(rows)
    sample = rows[max(len(rows) // 3, 1) :][:_SAMPLE_ROWS]
    kinds = [kind_of(column) for column in columns_of(sample, width)]
    numeric = [at for at, kind in enumerate(kinds) if kind not in (None, pa.string())]
    used = sum(kind is not None for kind in kinds)

    def tally(row: Row) -> tuple[int, int]:
        """Numbers and words, where the rows below have numbers."""
        cells = [row.cells[at] for at in numeric if at < len(row.cells)]
        values = sum(is_number(cell) or is_truth(cell) for cell in cells)
        return values, len(cells) - values - sum(map(is_missing, cells))

    def is_heading(row: Row) -> bool:
        values, words = tally(row)
        return words > values or not numeric or (row.is_remark and len(row.cells) != width)

    at = 0
    if reading.skip_rows is None:
        # A title may hold a number too, but it does not fill the table's width.
        top = list(takewhile(lambda r: is_heading(r) or not tally(r)[0] or r.filled < used, rows))
        words = [
            row for row in top if is_heading(row) and _named(row) >= max(used - 1, min(used, 2))
        ]
        full, below = any(_named(row) >= used for row in words), rows[len(top) :]
        if full or (words and not (below and _numbers_as_names(below, numeric))):
            data_lines = [row.line for row in top if not is_heading(row)]
            at = rows.index(_names_among(words, used, data_lines))
        else:
            starts = (len(r.cells) == width or tally(r)[0] > 1 for r in rows)
            at = next((at for at, s in enumerate(starts) if s and not is_heading(rows[at])), 0)
    header = reading.header
    if header is None:
        header = is_heading(rows[at]) or (
            named is not False and _numbers_as_names(rows[at:], numeric)
        )
    if header is None and named is None:
        raise InputError(
            f"{file}, line {rows[at].line + 1}: these numbers could be column names or data. "
            "Say which, with --header or --no-header (header=True or False)."
        )
    return (None, rows[at:]) if header is False else (rows[at].cells, rows[at + 1 :])


def _named(row: Row) -> int:
    """Row labels often have no name."""
    return row.filled + (not row.cells[0])


def _names_among(words: list[Row], used: int, data_lines: list[int]) -> Row:
    """The first of the last unbroken run of full rows. A second, of units, then fails by name."""
    fullest = min(max(map(_named, words)), used)
    full = [row for row in words if _named(row) >= fullest]
    data = min((line for line in data_lines if line > full[0].line), default=full[-1].line + 1)
    full = [row for row in full if row.line < data]
    chosen = full.pop()
    while full and full[-1].line + 1 == chosen.line and not full[-1].is_remark:
        if len(full[-1].cells) != len(chosen.cells):
            break
        chosen = full.pop()
    return chosen


def _numbers_as_names(rows: list[Row], numeric: list[int]) -> bool | None:
    """Whether the first row is pandas' 0,1,2, years or wavelengths. None if it could be."""
    first = rows[0].cells
    places = [at for at in numeric if at < len(first) and is_number(first[at])]
    values = []
    for row in rows[:_SAMPLE_ROWS]:
        with suppress(ValueError, IndexError):
            values.append([float(row.cells[at].replace(",", ".")) for at in places])
        if not values:
            return False
    top, *rest = values
    if not rest or len(top) < 2 or len(set(top)) < len(top):
        return False
    whole = all(INTEGER.fullmatch(first[at]) for at in places)
    fractions = any(value % 1 for row in rest for value in row)
    even = len(top) > 2 and len(_steps(top)) == 1 and any(len(_steps(row)) > 1 for row in rest)
    from_zero = whole and top == list(range(len(top)))
    years = whole and _could_be_years(top) and not any(map(_could_be_years, rest))
    apart = len(rest) > 2 and all(
        abs(value - column[0]) > 6 * (max(column) - min(column))
        for value, column in zip(top, zip(*rest, strict=True), strict=True)
    )
    unnamed_labels = not first[0] and all(row.cells[0] for row in rows[1:_SAMPLE_ROWS])
    if not _in_order(top):  # codes or years, perhaps
        return None if whole and (apart or years or unnamed_labels) else False
    counting = from_zero and (fractions or even)
    if counting or (even and whole and apart) or (years and apart) or (unnamed_labels and whole):
        return True
    long_run = len(top) >= 8 and not any(map(_in_order, rest))
    doubtful = (
        apart or from_zero or even or years or long_run or (whole and fractions and len(top) > 2)
    )
    return None if doubtful else False


def _in_order(values: list[float]) -> bool:
    return min(_steps(values)) > 0 or max(_steps(values)) < 0


def _could_be_years(values: list[float]) -> bool:
    return all(1800 <= value <= 2200 for value in values)


def _steps(values: list[float]) -> set[float]:
    return {round(later - earlier, 6) for earlier, later in pairwise(values)}


def fit_names(file: Location, names: list[str], columns: list[list[str]], line: int) -> list[str]:
    """One name for each column, where a missing or extra one has a known cause."""
    names = [name.strip('"') for name in (names[0].removeprefix("# ").strip(), *names[1:])]
    if len(names) == len(columns) + 1 and (names[0] == "#" or not names[-1]):
        return names[1:] if names[0] == "#" else names[:-1]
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
