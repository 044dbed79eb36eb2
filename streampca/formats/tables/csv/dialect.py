"""How a text file writes its table, judged from its first rows. `sniff` is the only guess made."""

import codecs
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import pyarrow as pa

from streampca.data.options import ReadOptions
from streampca.errors import InputError
from streampca.formats.registry import refuse_other_format
from streampca.formats.tables import numbers
from streampca.formats.tables.csv import text_bytes
from streampca.formats.tables.csv.headings import fit_names, split_header
from streampca.formats.tables.csv.rows import (
    ALIGNED,
    Row,
    below_titles,
    columns_of,
    kind_of,
    split_rows,
    usual_width,
)
from streampca.formats.tables.header import check_column_count
from streampca.formats.tables.index import UNNAMED
from streampca.formats.tables.numbers import Notation, is_number
from streampca.fs.locations import Location

_ENCODINGS = ("utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be")
_SEPARATORS = (",", ";", "\t", "|")
_SPELT_SEPARATORS = {r"\t": "\t", "tab": "\t", "space": ALIGNED, r"\s+": ALIGNED}
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")
_QUOTED_CELL = re.compile(r'(?<![^,;|\s])"(?:[^"]++|"")*+(?:"(?![^,;|\s])|\Z)')
_PERHAPS_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# Each cell that is judged costs microseconds in Python, for each file of a folder.
_SAMPLE_CELLS = 3000
_FEWEST_ROWS_TO_THIN = 48
_SEPARATOR_LINES, _SEPARATOR_CHARACTERS = 12, 2000
_TEXT_EXAMPLES = 3
_MOST_NULS = 8  # text has none, and binary files many


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """All that is needed to parse any whole rows of one file."""

    encoding: str
    newline: bytes
    separator: str
    notation: Notation
    start: int  # the offset of the first row of data
    names: Sequence[str]  # positions, if the file has no header
    kinds: Sequence[Any]  # int64 only marks whole numbers; they are read as float64
    named: bool
    has_rows: bool
    has_gaps: bool  # whether a number is missing in the first rows
    titles: int  # rows passed over above the table
    blank: frozenset[str]  # the columns with no value in the first rows
    examples: Mapping[str, list[str]]  # the first cells of each column of text


def sniff(
    file: Location, head: text_bytes.Head, reading: ReadOptions, named: bool | None = None
) -> Dialect:
    """Find what `reading` does not state. `named` says whether related files had a header."""
    refuse_other_format(file, head.data)
    encoding, text = _decode(file, head.data, reading.encoding)
    byte_order_mark = "\ufeff" if text.startswith("\ufeff") else ""
    text = text.removeprefix(byte_order_mark)
    if not head.is_whole_file:  # leave out the last line, which may be cut short
        text = text[: max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1]
    skipped = reading.skip_rows or 0
    top = sum(len(line[0]) for line in islice(_LINE.finditer(text), skipped))
    separator = _stated_separator(reading) or _find_separator(text[top:])

    filled: list[Row] = []
    starts, position = {}, top
    for row in split_rows(text, separator, start=top, line=skipped):
        check_column_count(file, len(row.cells))
        starts[row.line], position = position, row.stop
        if not row.is_empty:
            filled.append(row._replace(cells=list(map(str.strip, row.cells))))
    heading, rows = split_header(file, filled, reading, named) if filled else (None, filled)
    if not rows and not head.is_whole_file:
        raise InputError(
            f"{file}: has no row of data in its first {len(head.data):,} bytes. "
            "Say where the table starts, with --skip-rows."
        )
    first_values = starts[rows[0].line] if rows else len(text)
    start = heading.stop if heading else first_values  # an empty row under the names is a gap

    width = usual_width(rows) if rows else len(heading.cells if heading else ())
    stride = len(rows) * width // _SAMPLE_CELLS if len(rows) > _FEWEST_ROWS_TO_THIN else 1
    sample = rows[:: max(stride, 1)]
    columns = columns_of(sample, width)
    if heading is None:
        names = [str(position) for position in range(width)]
    else:
        names = fit_names(file, heading.cells, columns, rows[0].line) if rows else heading.cells
    if names and not names[0]:  # row names, to be told from what a separator at a line's end makes
        names = [
            "",
            *(name or f"Unnamed: {position}" for position, name in enumerate(names[1:], 1)),
        ]
    found = dict(enumerate(map(kind_of, columns)))
    texts = {position for position, kind in found.items() if kind == pa.string()}
    numeric = (cell for position in found.keys() - texts for cell in columns[position])
    # A named column with no value yet is a feature with gaps. One with no name comes from a
    # separator at the end of each line.
    kinds = [
        kind or (pa.float64() if heading and not UNNAMED.fullmatch(names[position]) else pa.null())
        for position, kind in found.items()
    ]
    # Offsets count the bytes of the opened stream, in which a wide encoding has become UTF-8.
    stream_encoding = "utf-8" if text_bytes.is_wide(encoding) else encoding
    return Dialect(
        encoding=encoding,
        newline=b"\r" if "\r" in text and "\n" not in text else b"\n",
        separator=separator,
        notation=_notation(file, list(numeric), separator, reading.decimal),
        start=len((byte_order_mark + text[:start]).encode(stream_encoding)),
        names=names,
        kinds=kinds,
        named=heading is not None,
        has_rows=bool(rows),
        has_gaps=any(len(columns[position]) < len(sample) for position in found.keys() - texts),
        titles=len(filled) - len(rows) - (1 if heading else 0),
        blank=frozenset(names[position] for position, kind in found.items() if kind is None),
        examples={names[position]: columns[position][:_TEXT_EXAMPLES] for position in texts},
    )


def sniff_later(
    file: Location, head: text_bytes.Head, reading: ReadOptions, first: Dialect
) -> Dialect:
    """Return a later file's dialect. Where it alone is ambiguous, the first file settles it."""
    if first.notation.decimal == "," and reading.decimal is None:
        with suppress(InputError):
            dialect = sniff(file, head, replace(reading, decimal=","), first.named)
            if dialect.separator == first.separator:
                return replace(dialect, notation=first.notation)
    return sniff(file, head, reading, first.named)


def _decode(file: Location, head: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the encoding, and the head as text."""
    # Plain ASCII needs no detector, whose import takes longer than a small fit. UTF-16 has NULs.
    if encoding is None and (b"\0" in head or not head.isascii()):
        import chardet

        found = chardet.detect(head, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
        encoding = found["encoding"]
    try:
        encoding = codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
        text = codecs.getincrementaldecoder(encoding)().decode(head)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{file}: is not text as expected ({error}). See --encoding.") from error
    if text.count("\0") > _MOST_NULS:
        raise InputError(
            f"{file}: is not in a format that streampca reads. Save it as CSV or Parquet."
        )
    return encoding, text


def _stated_separator(reading: ReadOptions) -> str | None:
    separator = _SPELT_SEPARATORS.get(reading.sep or "", reading.sep)
    if separator and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n'):
        raise InputError(f"sep (--sep) must be one character, not {reading.sep!r}.")
    return separator


def _find_separator(text: str) -> str:
    """Return the mark that most lines hold and that cuts them most evenly into numbers."""
    unquoted = _QUOTED_CELL.sub('""', text) if '"' in text else text
    lines = [line for line in unquoted.replace("\r", "\n").split("\n") if line.strip()]
    body = [line[:_SEPARATOR_CHARACTERS] for line in below_titles(lines)[:_SEPARATOR_LINES]]
    marks = [mark for mark in _SEPARATORS if 2 * sum(mark in line for line in body) > len(body)]
    if "," in marks and _comma_is_decimal(lines, body, "".join(marks[1:])):
        marks.remove(",")
    if len(marks) > 1:
        return max(marks, key=lambda mark: _fitness(text, mark))
    if marks:
        return marks[0]
    # One column has no separator. With ";", a comma is free to be a decimal mark.
    return ALIGNED if any(len(line.split()) > 1 for line in body) else ";"


def _fitness(text: str, separator: str) -> tuple[bool, int]:
    """Say whether a separator gives rows of one width, and how many numbers it brings out."""
    rows = [row for row in split_rows(text, separator) if not row.is_empty]
    width, sample = usual_width(rows), below_titles(rows)[:_SEPARATOR_LINES]
    even = [row for row in sample if len(row.cells) == width]
    found = sum(is_number(cell.strip()) for row in even for cell in row.cells[:_SAMPLE_CELLS])
    return width > 1 and 4 * len(even) > 3 * len(sample), found


def _comma_is_decimal(lines: Sequence[str], body: Sequence[str], other_marks: str) -> bool:
    """Tell whether the commas stand inside numbers. They give even rows in that case, too."""
    if not other_marks and any(len(line.split()) == 1 for line in body):
        # Only a heading of one word tells one column of "1,5" from two columns.
        heading, *rows = (line.strip() for line in lines)
        return (heading.isidentifier() or heading == '""') and all(is_number(row) for row in rows)
    between = f"[{other_marks or ' '}]"
    cells = (cell.strip(' "') for line in body for cell in re.split(between, line))
    with_comma = [is_number(cell) for cell in cells if "," in cell]
    return 2 * sum(with_comma) > len(with_comma)


def _notation(file: Location, cells: list[str], separator: str, stated: str | None) -> Notation:
    """Find the decimal mark from the cells of the numeric columns."""
    if stated is not None:
        if stated not in (".", ","):
            raise InputError(f'decimal must be "." or ",", not {stated!r}.')
        return Notation(decimal=stated, grouped=True, in_text_file=True)
    commas = [cell for cell in cells if "," in cell and numbers.COMMA_NUMBER.fullmatch(cell)]
    if not commas and separator != ";":
        return Notation(decimal=".", in_text_file=True)
    points = [cell for cell in cells if "." in cell and numbers.POINT_NUMBER.fullmatch(cell)]
    decimal, evidence = (",", commas) if len(commas) > len(points) else (".", points)
    # Semicolons go with decimal commas, and other separators with decimal points.
    unusual = (decimal == ",") != (separator == ";")
    if evidence and unusual and all(_PERHAPS_THOUSANDS.fullmatch(cell) for cell in evidence):
        raise InputError(
            f"{file}: in {evidence[0]!r} the {decimal!r} could mark decimals or thousands. "
            'State the decimal mark: --decimal "," or --decimal ".".'
        )
    known = bool(evidence) or separator != ";"
    return Notation(decimal=decimal if known else None, in_text_file=True)
